"""The soak's checks find what they are for, in histories that a working closeknit would not give them."""

import io
import json

import pytest

from tests.builders import pod
from tests.soak.checks import admission, at_rest, bindings
from tests.soak.checks.evictions import Evictions
from tests.soak.checks.waits import Waits
from tests.soak.pods import PLAIN, TASKS, Pod
from tests.soak.report import Report
from tests.soak.state import State

EVICTED = {"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}
NO_ROOM = {"type": "closeknit.io/Planned", "reason": "NoRoom"}
NO_BACKUP = {"type": "closeknit.io/BackedUp", "status": "False", "reason": "NoBackup"}
NEAR = "node/edge-0=4ms"


def seen(name, node=None, *conditions, priority=0, labels=None, **options):
    spec = {"nodeName": node, "priority": priority, "schedulerName": "closeknit"}
    made = pod(name, spec=spec, labels={"app": name, TASKS: "2"} | (labels or {}), **options)
    made["metadata"] |= {"uid": name, "namespace": "team-a"}
    return Pod(made | {"status": {"phase": "Pending", "conditions": conditions}})


def backed_up_on(node):
    return {"type": "closeknit.io/BackedUp", "status": "True", "message": f"Backup room is kept on {node}."}


def state_of(pods):
    state = State()
    for each in pods:
        state.update(0, each.uid, each)
    return state


def rules(violations):
    return sorted({rule for rule, _ in violations})


@pytest.fixture
def report():
    return Report(io.StringIO())


@pytest.mark.parametrize(
    ("pods", "broken"),
    [
        ([seen("a", "r0-0", cpu=4), seen("b", "r0-0", cpu=4)], []),
        ([seen("a", "r0-0", cpu=4), seen("b", "r0-0", cpu=5)], ["overcommit"]),
        ([seen("a", "r7-0")], ["closed-node"]),
        ([seen("a", "r0-0", job="j", within="block"), seen("b", "r1-0", job="j", within="block")], []),
        ([seen("a", "r0-0", job="j", within="rack"), seen("b", "r1-0", job="j", within="rack")], ["within"]),
        ([seen("a", "edge-1", max_delay=NEAR)], []),
        ([seen("a", "edge-2", max_delay=NEAR)], ["max-delay"]),
        ([seen("a", "r0-0", job="j"), seen("b", "r4-0", job="j", max_delay="peers=0.5ms")], ["max-delay"]),
        ([seen("a", "edge-0"), seen("b", "edge-3", max_delay="deployment/a=8ms")], ["max-delay"]),
    ],
)
def test_the_last_pods_binding(report, pods, broken):
    state = state_of(pods)
    state.closed_at["r7-0"] = 0

    bindings.check(10, pods[-1], state, report, "second")

    assert rules(report.violations) == broken


@pytest.mark.parametrize(
    ("victim", "pending", "bound_later", "broken"),
    [
        ({}, seen("p"), None, ["needless-eviction"]),
        ({}, seen("p", priority=1), seen("p", "edge-0", priority=1), []),
        ({}, seen("p", priority=1), seen("p", "edge-1", priority=1), ["wasted-preemption"]),
        ({"job": "j"}, seen("p", job="j"), None, []),
        ({"max_delay": NEAR}, seen("p", max_delay=NEAR), seen("v", "edge-1"), []),
        ({"max_delay": NEAR}, seen("p", max_delay=NEAR), None, ["lost-by-move"]),
        ({"max_delay": NEAR, "movable": "false"}, seen("p", max_delay=NEAR), None, ["needless-eviction"]),
    ],
)
def test_an_eviction(report, victim, pending, bound_later, broken):
    state = state_of([pending])
    evictions = Evictions(state, report)

    evictions.check_cause(0, seen("v", "edge-0", EVICTED, **victim))
    if bound_later:
        state.bindings.append((1, bound_later))
    evictions.check_outcomes()

    assert rules(report.violations) == broken


@pytest.mark.parametrize(
    ("pods", "broken"),
    [
        ([seen(name, None, NO_ROOM, job="j", cpu=9) for name in "ab"], []),
        ([seen(name, None, NO_ROOM, job="j", cpu=8) for name in "ab"], ["fits-but-waits"]),
        ([seen("g", labels={"app.kubernetes.io/component": "guard"})], ["guard"]),
        ([seen("a", "edge-0", NO_BACKUP, max_delay=NEAR)], []),
        ([seen("a", "edge-0", max_delay=NEAR)], ["backup-unsettled"]),
        ([seen("a", "edge-0", backed_up_on("edge-2"), max_delay=NEAR)], ["backup-bound"]),
        ([seen("a", "edge-0", backed_up_on("edge-1"), max_delay=NEAR, cpu=1)], ["backup-room"]),
    ],
)
def test_a_cluster_at_rest(pods, broken):
    assert rules(at_rest.unsettled(state_of(pods))) == broken


@pytest.mark.parametrize(("killed_at", "broken"), [(-100, ["no-reason", "part-bound"]), (100, [])])
def test_a_long_wait_counts_only_while_the_scheduler_is_up(report, killed_at, broken):
    state = state_of([seen("a", "r0-0", job="j"), seen("b", job="j")])
    state.scheduler_killed_at = killed_at
    waits = Waits(state, report)

    waits.check(0)
    waits.check(130)

    assert rules(report.violations) == broken


def test_admission(report):
    config = {"cluster": {"worker": ["one:2222", "two:2222"]}, "task": {"type": "worker", "index": 0}}
    variables = {"env": [{"name": "TF_CONFIG", "value": json.dumps(config)}]}

    admission.check_untouched(seen("a", labels={PLAIN: ""}), report)
    admission.TFConfigs(report).check(seen("b", job="j", container=variables))

    assert rules(report.violations) == ["changed", "tf-config"]
