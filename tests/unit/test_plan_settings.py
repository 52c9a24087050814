"""`closeknit plan` with the servers' settings: levels, delays, moves, backup room and a scheduler that is off."""

from types import SimpleNamespace

import pytest

from tests.builders import RACK, deployment, indexed_job, racks, sites
from tests.plan_support import Planned, listed, run, running, stored
from tests.views_support import snapshot
from webhook.inspection.installation import Installation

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
    assert "to make way for pod tight-" in move["reason"]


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


def test_a_path_in_the_table_of_delays_that_leads_to_no_domain_is_noted(tmp_path):
    (tmp_path / "rtt.csv").write_text(",b1/r1,b2/r1,r2/b2\nb1/r1,1,2,3\n")

    plan = Planned(*racks("b1", r1=1), *racks("b2", r2=1), deployment("p"), flags=["--delays", tmp_path / "rtt.csv"])

    assert "the table of delays names b2/r1, r2/b2, which no node" in plan.stderr


def test_live_refuses_a_hard_rule_where_the_scheduler_is_off(monkeypatch):
    cluster = snapshot(*racks(r1=2), installation=Installation(has_scheduler=False))
    monkeypatch.setattr("webhook.cluster.client.Client.connect", lambda *_: SimpleNamespace(namespace="ml"))
    monkeypatch.setattr("webhook.inspection.state.read_state", lambda *_, **__: cluster)
    monkeypatch.setattr("webhook.inspection.reader.Reader.need", lambda *_: [])

    plan = Planned(indexed_job("w", 2, job="w", within="rack"), flags=["--live"])

    assert plan.of("w") == [None, None]
    assert "installed without its scheduler" in plan.reason("w")
