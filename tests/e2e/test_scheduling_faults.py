"""Faults in the middle of placement."""

import os
import signal
import time
from contextlib import ExitStack, contextmanager

import pytest

from sandbox.chart import NAMESPACE
from sandbox.cluster import Cluster
from sandbox.kubelet import LINGER
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, racks, sites
from tests.e2e.conftest import VALUES
from tests.e2e.scenes import NEAR, covered, crowd, denying, fail, resume, start_and_stall
from tests.e2e.tenant import Tenant, frozen

SIZE = 120


def tempting_racks():
    """A planner that forgot the first pods would put the rest in a small rack, which they fit exactly."""
    return racks(gpus=10, big=12, **{f"small{n}": n for n in range(1, 12)})


def await_pod_event(api, namespace, matches):
    """With a watch, because the moment would be over before a poll saw it."""
    assert any(map(matches, api.watch(api.path("Pod", None, namespace), resourceVersion="0", timeoutSeconds="60")))


def assert_whole_in_one_rack(tenant, rack):
    assert {node.split("-")[0] for node in tenant.bound("w", SIZE, timeout=90)} == {rack}
    assert not tenant.events("GaveBackRoom")
    assert tenant.overcommitted() == []


@contextmanager
def mid_job(tenant):
    """Begins as the job's first pod is bound. Its last pod cannot be bound until the block ends."""
    tenant.cluster.add_nodes(tempting_racks())
    with denying(tenant, "binding", f"w-{SIZE - 1}-"):
        tenant.create(indexed_job("w", SIZE, job="w", gpus=1, within="rack"))
        await_pod_event(tenant.api, tenant.namespace, lambda event: event["object"]["spec"].get("nodeName"))
        yield
        assert 0 < len(tenant.nodes_of("w")) < SIZE


@pytest.mark.slow
def test_killing_the_extender_mid_job_breaks_no_rule(tenant):
    (extender,) = tenant.cluster.containers("extender")

    with mid_job(tenant):
        extender.kill()

    assert_whole_in_one_rack(tenant, "big")
    assert tenant.cluster.containers("extender")[0].pid != extender.pid


def test_an_extender_that_finds_parts_of_two_plans_follows_neither(tenant):
    tenant.cluster.add_nodes(racks(r1=4, r2=4))
    (scheduler,), (extender,) = map(tenant.cluster.containers, ("kube-scheduler", "extender"))
    with frozen(scheduler):
        tenant.create(indexed_job("w", 4, job="w", gpus=1, within="rack"))
        pods = wait_for(lambda: len(made := tenant.pods("w")) == 4 and made, "the job's pods")
        with frozen(extender):
            for made, node in zip(pods, ["r2-0", "r1-1", "r1-2", "r1-3"], strict=True):
                tenant.patch("Pod", made["metadata"]["name"], {"status": {"nominatedNodeName": node}}, "status")
            extender.kill()

    assert len({node.split("-")[0] for node in tenant.bound("w", 4, timeout=90)}) == 1


def test_killing_the_extender_mid_failover_loses_no_backup_room(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2, ("a", "far"): 50}))
    tenant.create(deployment("p", 2, cpu=1, max_delay=NEAR))
    assert covered(tenant, "p", 2) == [("a", "b")] * 2
    crowd(tenant)
    (extender,) = tenant.cluster.containers("extender")

    fail(tenant, "a")
    await_pod_event(tenant.api, "closeknit", lambda event: event["type"] == "DELETED")
    extender.kill()

    wait_for(lambda: tenant.nodes_of("p") == ["b", "b"], "the replacements")
    assert tenant.overcommitted() == []


def test_a_node_deleted_between_plan_and_bind_has_the_job_planned_again(tenant):
    tenant.cluster.add_nodes(racks(r1=3, r2=1))
    assert start_and_stall(tenant, 3) == "r1-0"

    tenant.api.delete("Node", "r1-1")
    resume(tenant)

    assert sorted(tenant.bound("w", 3)) == ["r1-0", "r1-2", "r2-0"]


@pytest.fixture(scope="module")
def replicated():
    with Cluster() as cluster:
        cluster.install(VALUES | {"scheduler": {"replicas": 2}, "webhook": {"replicas": 1}})
        yield cluster


def leader(cluster):
    logs = {each: each.log.read_text() for each in cluster.containers("kube-scheduler")}
    return next((each for each, log in logs.items() if "successfully acquired lease" in log.lower()), None)


@pytest.mark.slow
def test_a_change_of_leader_mid_job_breaks_no_rule(replicated):
    tenant = Tenant(replicated)
    first = wait_for(lambda: leader(replicated), "a leading scheduler")

    with mid_job(tenant):
        os.kill(first.pid, signal.SIGSTOP)  # a restarted one would win its own Lease back as often as not

    assert_whole_in_one_rack(tenant, "big")
    first.kill()
    tenant.clear()


@pytest.mark.slow
def test_a_restart_of_the_api_server_mid_job_breaks_no_rule(replicated):
    tenant = Tenant(replicated)

    with mid_job(tenant):
        replicated.restart_apiserver()

    assert_whole_in_one_rack(tenant, "big")


@pytest.mark.slow
def test_by_default_a_backed_up_pod_outlives_the_node_of_the_active_scheduler():
    with Cluster() as cluster, ExitStack() as silence:
        api, tenant = cluster.api, Tenant(cluster)
        cluster.add_nodes(sites({("a", "b"): 2}, cpu="3"))
        cluster.apply_chart({})
        cluster.wait_until_working()
        nodes = {made["metadata"]["name"]: made["spec"]["nodeName"] for made in api.list("Pod", NAMESPACE)}
        lost = nodes[wait_for(lambda: leader(cluster), "a leading scheduler").pod]
        [other] = {"a", "b"} - {lost}
        tenant.create(deployment("p", cpu=1, max_delay=f"node/{lost}=5ms", annotations={LINGER: ""}))
        assert covered(tenant, "p", 1) == [(lost, other)]
        crowd(tenant)

        for name in ("kube-scheduler", "extender", "webhook"):
            [container] = (each for each in cluster.containers(name) if nodes[each.pod] == lost)
            silence.enter_context(frozen(container))  # a lost node closes no connection and gives up no Lease
        fail(tenant, lost)
        marked = time.monotonic()

        wait_for(lambda: tenant.nodes_of("p") == [other], "the replacement", 60)
        print(f"The replacement was bound {time.monotonic() - marked:.1f} s after the node was marked unreachable.")
        assert tenant.overcommitted() == []
