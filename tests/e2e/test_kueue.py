"""A stand-in makes the writes that Kueue 0.14 and later makes, with its default features."""

import pytest

from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, pod, racks, stateful_set
from tests.e2e.kueue_controller import ADMISSION, TOPOLOGY
from tests.e2e.other_webhook import ORDERS, other_webhook

UNCONSTRAINED = {"annotations": {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}}
RACKED = {"job": "w", "gpus": 1, "within": "rack"}
CHOICES = pytest.mark.parametrize("nodes", [["r2-1", "r2-0"], ["r1-0", "r2-0"]], ids=["one rack", "two racks"])


@pytest.fixture(autouse=True)
def _nodes(tenant):
    tenant.cluster.add_nodes(racks(r1=1, r2=2, r3=1))


@pytest.fixture(params=ORDERS)
def _pod_integration(request, tenant, tmp_path):
    def gates(made):
        return "/spec/schedulingGates", [*made["spec"].get("schedulingGates", ()), ADMISSION, TOPOLOGY]

    with other_webhook(tenant, request.param, tmp_path, gates):
        yield


def queued(tenant, count):
    return wait_for(lambda: len(pods := tenant.pods()) == count and pods, f"{count} pods")


def assign(tenant, nodes):
    """Kueue lifts the topology gate in the write that adds its nodeSelector."""
    for made, name in zip(queued(tenant, len(nodes)), nodes, strict=True):
        spec = {"schedulingGates": None, "nodeSelector": {"kubernetes.io/hostname": name}}
        tenant.patch("Pod", made["metadata"]["name"], {"spec": spec})


def assert_the_rule_holds(tenant, nodes):
    if nodes[0].startswith("r2"):
        assert tenant.bound("w", 2) == nodes
    else:
        assert "in one rack" in tenant.waiting("w", "NoDomain")
        assert tenant.nodes_of("w") == []


@pytest.mark.usefixtures("_pod_integration")
def test_queued_pods_are_placed_by_their_hard_rules_once_the_gates_are_lifted(tenant):
    applied = tenant.apply(
        stateful_set("w", 2, **RACKED),
        deployment("near", max_delay="node/r1-0=0us", backup="false"),
        pod("bare", max_delay="node/r3-0=0us", labels={"app": "bare"}),
    )
    assert not applied.stderr
    for made in queued(tenant, 4):
        assert (made["spec"]["schedulerName"], made["spec"]["schedulingGates"]) == ("closeknit", [ADMISSION, TOPOLOGY])
        tenant.patch("Pod", made["metadata"]["name"], {"spec": {"schedulingGates": None}})
    assert sorted(tenant.bound("w", 2)) == ["r2-0", "r2-1"]
    assert tenant.bound("near", 1) + tenant.bound("bare", 1) == ["r1-0", "r3-0"]


@CHOICES
@pytest.mark.usefixtures("_pod_integration")
def test_a_topology_that_is_assigned_to_queued_pods_breaks_no_hard_rule(tenant, nodes):
    tenant.create(stateful_set("w", 2, **RACKED))
    for made in queued(tenant, 2):
        admitted = {"metadata": UNCONSTRAINED, "spec": {"schedulingGates": [TOPOLOGY]}}
        tenant.patch("Pod", made["metadata"]["name"], admitted)
    assign(tenant, nodes)
    assert_the_rule_holds(tenant, nodes)


@CHOICES
def test_a_job_can_be_unsuspended_with_a_topology_and_keeps_its_hard_rule(tenant, nodes):
    tenant.create(indexed_job("w", 2, extra={"suspend": True}, **RACKED))
    template = {"metadata": UNCONSTRAINED, "spec": {"schedulingGates": [TOPOLOGY]}}
    tenant.patch("Job", "w", {"spec": {"suspend": False, "template": template}})
    assign(tenant, nodes)
    assert_the_rule_holds(tenant, nodes)
