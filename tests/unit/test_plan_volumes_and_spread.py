"""`closeknit plan` keeps kube-scheduler's rules on volumes and topology spread."""

import json
from collections import Counter

import pytest

from sandbox.nodes import node
from tests.builders import deployment, indexed_job, pod, stateful_set
from tests.plan_support import Planned, bound_volume, listed, mounting, run, running

ZONE = "topology.kubernetes.io/zone"
NODES = [node("a1", {ZONE: "a"}, cpu="64"), node("a2", {ZONE: "a"}, cpu="64"), node("b1", {ZONE: "b"}, cpu="2")]
TAINTED = node("c1", {ZONE: "c"}, taints=[{"key": "a.test/kept", "effect": "NoSchedule"}])


def spread(**fields):
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    return {"topologySpreadConstraints": [rule | {"labelSelector": {"matchLabels": {"app": "w"}}} | fields]}


@pytest.mark.parametrize(
    ("extra", "spec", "zones"),
    [
        pytest.param([], spread(), {"a": 3, "b": 2}, id="a full zone holds the others back"),
        pytest.param([], spread(maxSkew=2), {"a": 4, "b": 2}, id="a wider skew"),
        pytest.param([], spread(minDomains=3), {"a": 1, "b": 1}, id="too few domains"),
        pytest.param([TAINTED], spread(), {"a": 1, "b": 1}, id="a tainted node counts"),
        pytest.param([TAINTED], spread(nodeTaintsPolicy="Honor"), {"a": 3, "b": 2}, id="unless taints are honoured"),
        pytest.param([node("z")], spread(), {"a": 3, "b": 2}, id="a node with no zone is ruled out"),
        pytest.param([], spread() | {"nodeSelector": {ZONE: "a"}}, {"a": 7}, id="only selected nodes count"),
        pytest.param([], spread(nodeAffinityPolicy="Ignore") | {"nodeSelector": {ZONE: "a"}}, {"a": 1}, id="or all"),
    ],
)
def test_a_hard_spread_limits_each_domain(extra, spec, zones):
    plan = Planned(*NODES, *extra, deployment("w", 7, cpu=1, spec=spec))

    assert Counter(name[0] for name in plan.of("w") if name) == zones
    assert all("do not suit its topology spread" in reason for reason in plan.of("w", "reason") if reason)


@pytest.mark.parametrize(("keys", "zone"), [([], "b"), (["pod-template-hash"], "a")])
def test_match_label_keys_leave_out_the_pods_of_an_older_template(keys, zone):
    old = running("old", "a1", labels={"app": "w", "pod-template-hash": "1"})

    plan = Planned(*NODES, old, deployment("w", cpu=1, spec=spread(matchLabelKeys=keys)))

    assert plan.of("w")[0][0] == zone


@pytest.mark.parametrize("storage", [bound_volume("c", "b1"), bound_volume("c", labels={ZONE: "b__z"})])
@pytest.mark.parametrize("keys", [{}, {"job": "w"}], ids=["a plain pod", "a task"])
def test_a_pod_goes_where_its_volume_is(storage, keys):
    plan = Planned(*NODES, *storage, indexed_job("w", 1, cpu=1, spec=mounting("c"), **keys))

    assert plan.of("w") == ["b1"]
    assert "leaves out its volumes" not in plan.stderr


def test_a_pod_waits_if_its_volumes_node_is_full():
    plan = Planned(*NODES, *bound_volume("c", "b1"), deployment("w", cpu=3, spec=mounting("c")))

    assert plan.reason("w") == "None of the 3 nodes can take the pod: 2 cannot mount its volumes; 1 lack cpu."


def test_a_stateful_sets_pods_find_the_claims_of_its_template():
    made = stateful_set("w", 2, extra={"volumeClaimTemplates": [{"metadata": {"name": "data"}}]})

    plan = Planned(*NODES, *bound_volume("data-w-0", "b1"), *bound_volume("data-w-1", "a2"), made)

    assert plan.of("w") == ["b1", "a2"]


def test_a_read_write_once_pod_claim_serves_one_pod():
    plan = Planned(*NODES, *bound_volume("c", mode="ReadWriteOncePod"), deployment("w", 2, spec=mounting("c")))

    assert plan.of("w", "reason") == [None, "Its volume claim c is ReadWriteOncePod, and pod w-xxxx0 has it."]


def test_a_claim_that_was_not_given_is_noted():
    plan = Planned(*NODES, pod("w", spec=mounting("c")))

    assert (plan.status, "Pod w: the plan leaves out its volumes" in plan.stderr) == (0, True)


@pytest.mark.parametrize(
    ("made", "cause"),
    [
        (stateful_set("w", 1, extra={"volumeClaimTemplates": {"a": 1}}), "spec.volumeClaimTemplates: expected a list"),
        (bound_volume("c")[1] | {"spec": {"accessModes": "ReadWriteOnce"}}, "spec.accessModes: expected a list"),
        (bound_volume("c")[0] | {"kind": "PersistantVolume"}, "did you mean PersistentVolume?"),
        (json.loads(json.dumps(bound_volume("c", "a1")[0]).replace('"In"', '"IN"')), "operator: 'IN' is not In or"),
        (bound_volume("c", mode="RWO")[1], "accessModes: 'RWO' is not ReadWriteOnce or"),
        (pod("w", spec=spread(nodeTaintsPolicy="Honour")), "nodeTaintsPolicy: 'Honour' is not Honor or Ignore"),
    ],
)
def test_a_fault_in_a_volume_or_a_claim_is_named(made, cause):
    result = run("-f", "-", stdin=listed([*NODES, made]))

    assert (result.exit_code, cause in result.stderr) == (2, True)
