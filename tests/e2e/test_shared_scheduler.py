"""Handovers in the cluster's own scheduler, where a guard hides the room from closeknit's pods too."""

import pytest

from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.paths import SCRIPTS
from sandbox.ports import free_port
from sandbox.waiting import wait_for
from tests.autoscaler_support import scale_up
from tests.builders import RACK, deployment, indexed_job, rack_affinity, racks, sites, stateful_set
from tests.e2e.scenes import NEAR, SPREAD, covered, crowd, evicted, fail, fill
from tests.e2e.tenant import throughout
from webhook.extender.config import default_scheduler

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def installed():
    """The chart's webhook and PriorityClasses, and an extender started by hand."""
    with Cluster() as cluster:
        cluster.install({"scheduler": {"mode": "default"}, "backup": {"failoverAfter": 1}, "webhook": {"replicas": 1}})
        address = f"127.0.0.1:{free_port()}"
        cluster.spawn("extender", [SCRIPTS / "closeknit", "extender", "--listen", address, "-n", "closeknit"])
        cluster.start_scheduler(default_scheduler(f"http://{address}", None, ""))
        yield cluster


@pytest.mark.parametrize("spec", [{}, SPREAD], ids=["bound by the extender", "bound by the scheduler"])
def test_a_replacement_gets_its_backup_room_ahead_of_queued_pods(tenant, spec):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("p", cpu=2, max_delay=NEAR, spec=spec))
    assert covered(tenant, "p", 1) == [("a", "b")]
    crowd(tenant)

    fail(tenant, "a")

    wait_for(lambda: tenant.nodes_of("p") == ["b"], "the replacement", 30)
    assert tenant.overcommitted() == []


def test_the_extender_binds_no_pod_against_anothers_anti_affinity(tenant):
    nodes = sites({("a", "b"): 2})
    for made in nodes:
        made["metadata"]["labels"][RACK] = made["metadata"]["name"]
    tenant.cluster.add_nodes(nodes)
    tenant.create(deployment("shy", spec={"nodeSelector": {RACK: "b"}} | rack_affinity("podAntiAffinity", "q")))
    tenant.bound("shy", 1)
    tenant.create(deployment("p", cpu=2, max_delay=NEAR))
    assert covered(tenant, "p", 1) == [("a", "b")]

    tenant.create(deployment("q", cpu=2, max_delay=NEAR))

    tenant.event("FailedScheduling")
    throughout(lambda: tenant.nodes_of("q") == [], 3)


def test_a_job_evicts_once(tenant, priority_class):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))
    before = fill(tenant, 5)

    tenant.create(indexed_job("w", 3, job="w", gpus=1, within="rack", spec={"priorityClassName": priority_class(1000)}))

    assert sorted(tenant.bound("w", 3)) == evicted(tenant, before) == ["r2-0", "r2-1", "r2-2"]


@pytest.mark.parametrize("policy", ["Parallel", "OrderedReady"])
def test_an_autoscaler_sees_the_nodes_that_a_job_lacks(tenant, policy):
    tenant.cluster.add_nodes(racks(r1=1))
    tenant.create(stateful_set("w", 3, job="w", gpus=1, extra={"podManagementPolicy": policy}))

    scale_up(tenant, node("template", gpus=1), 2)

    tenant.bound("w", 3)
