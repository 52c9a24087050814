"""`closeknit plan` with the extender's flags for levels, moves and backup room."""

import pytest

from tests.builders import RACK, deployment, racks, sites
from tests.plan_support import Planned, listed, run, running, stored

NODES = sites({("a", "b"): 2})
NEAR = "node/a=10ms"


def crowded(scheduler="closeknit", **keys):
    """A running pod that could be on either node fills the only one on which a new pod may be."""
    loose = {"cpu": 2, "max_delay": NEAR, "backup": "false", **keys}
    old = running("loose-5d8f-x", "a", owner=("ReplicaSet", "loose-5d8f"), spec={"schedulerName": scheduler}, **loose)
    old["metadata"]["labels"] |= {"app": "loose", "pod-template-hash": "5d8f"}
    tight = deployment("tight", cpu=2, max_delay="node/a=1ms", backup="false")
    return [*NODES, stored(deployment("loose", **loose)), old, tight]


@pytest.mark.parametrize("scheduler", ["closeknit", "default-scheduler"], ids=["mutated", "older than closeknit"])
def test_allow_moves_shows_the_move_that_makes_room(scheduler):
    plan = Planned(*crowded(scheduler), flags=["--allow-moves"])

    (move,) = plan.json["evictions"]
    assert (plan.status, plan.of("tight")) == (0, ["a"])
    assert (move["name"], move["node"], move["replacement"]) == ("loose-5d8f-x", "a", "b")
    assert "to make room for pod tight-" in move["reason"]


@pytest.mark.parametrize(("keys", "flags"), [({}, []), ({"movable": "false"}, ["--allow-moves"])])
def test_nothing_is_moved_unless_both_the_flag_and_the_pod_allow_it(keys, flags):
    plan = Planned(*crowded(**keys), flags=flags)

    assert (plan.status, plan.of("tight"), "evictions" in plan.json) == (1, [None], False)


@pytest.mark.parametrize(
    ("cap", "node"),
    [("", "b"), ("cpu=1", "b"), ("cpu=999m", None), ("cpu=8, memory=512Mi", None), ("cpu=0", None)],
)
def test_backup_cap_limits_the_room_that_is_kept(cap, node):
    plan = Planned(*NODES, deployment("p", cpu=1, memory="1Gi", max_delay=NEAR), flags=["--backup-cap", cap])

    (backup,) = plan.of("p", "backup")
    assert (plan.status, plan.of("p"), backup["node"]) == (0, ["a"], node)
    assert node or "cap" in backup["reason"]


@pytest.mark.parametrize("cap", ["8", "=8", "cpu", "cpu=many", "cpu=-1", "cpus=8", "CPU=8", "gpu=1", "mem=1Gi"])
def test_a_cap_that_would_limit_nothing_is_refused(cap):
    result = run("-f", "-", "--backup-cap", cap, stdin=listed(NODES))

    assert (result.exit_code, f"{cap!r} is not resource=quantity" in result.stderr) == (2, True)


def test_a_level_that_no_node_has_is_noted():
    notes = Planned(*racks(r1=1), deployment("p"), flags=["--levels", f"zone,{RACK}"]).stderr

    assert notes.count("no node has the label") == 1
    assert "no node has the label zone: --levels takes label keys" in notes


def test_a_delay_label_that_nothing_reads_is_noted():
    assert (
        "Deployment p: the label delay_a is ignored" in Planned(*NODES, deployment("p", labels={"delay_a": "5"})).stderr
    )
