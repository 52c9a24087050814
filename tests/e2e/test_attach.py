"""Both ways of attaching the extender to the real kube-scheduler, with closeknit alive and dead."""

import pytest

from sandbox.chart import NAMESPACE, SYSTEM_NODE
from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.nodes import node
from sandbox.ports import free_port
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, pod, racks, sites
from tests.e2e.scenes import covered
from tests.e2e.tenant import Tenant, frozen, metric, throughout
from tests.views_support import run

POD_NAME = "authentication.kubernetes.io/pod-name"
CONTROL_PLANE = "node-role.kubernetes.io/control-plane"


@pytest.fixture(scope="module")
def cluster():
    with Cluster(audit=True) as cluster:
        cluster.api.create(SYSTEM_NODE)
        cluster.api.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100})
        yield cluster


@pytest.fixture(scope="module", params=["second", "default"])
def mode(cluster, request):
    """One is an upgrade of the other, so a change of mode is tested too."""
    port = free_port()
    label_control_plane(cluster, "")
    cluster.install({"webhook": {"replicas": 1}, "scheduler": {"mode": request.param, "port": port, "replicas": 2}})
    if request.param == "default":
        cluster.start_scheduler(run("scheduler-config", f"--url=http://127.0.0.1:{port}", "--default-scheduler").stdout)
    yield request.param
    if request.param == "default":
        cluster.start_scheduler()


@pytest.fixture
def tenant(cluster):
    made, seen = Tenant(cluster), len(cluster.writes())
    yield made
    made.clear()
    assert [w["responseStatus"] for w in cluster.writes()[seen:] if w["responseStatus"]["code"] == 403] == []


def label_control_plane(cluster, value):
    cluster.api.patch("Node", "system", {"metadata": {"labels": {CONTROL_PLANE: value}}})


def switch(cluster, server, mode, on):
    if server == "extender" and mode == "default":
        label_control_plane(cluster, "" if on else None)
    else:
        name = "closeknit-webhook" if server == "webhook" else "closeknit-scheduler"
        cluster.api.patch("Deployment", name, {"spec": {"replicas": int(on)}}, NAMESPACE, "scale")
    wait_for(lambda: bool(cluster.containers(server)) == on, f"the {server} to {'start' if on else 'stop'}")


@pytest.mark.parametrize("mode", ["second"], indirect=True)
def test_of_two_replicas_one_acts_until_it_leaves(cluster, mode, tenant):
    def place(name):
        tenant.create(indexed_job(name, 2, job=name), deployment(f"{name}-near", cpu="100m", max_delay="node/a=5ms"))
        tenant.bound(name, 2, timeout=90)
        covered(tenant, f"{name}-near", 1)

    def writers_for(name):
        """The scheduler pods that wrote to pods from the first time that one of them wrote to this job's."""
        place(name)
        writes = [w for w in cluster.writes() if w["user"]["username"].endswith("closeknit-scheduler")]
        about = [(w["objectRef"], w["user"]["extra"][POD_NAME][0]) for w in writes]
        start = next(i for i, (ref, _) in enumerate(about) if ref.get("name", "").startswith(f"{name}-"))
        return {writer for ref, writer in about[start:] if ref["resource"] in ("pods", "probesets")}

    cluster.add_nodes(sites({("a", "b"): 4}))
    replicas = {container.pod for container in cluster.containers("extender")}
    place("warm-up")  # the extender that is called takes over from one that only started first
    wait_for(
        lambda: sum(metric(each, "closeknit_active") for each in cluster.containers("extender")) == 1,
        "the other to stand down",
    )

    [leader] = writers_for("before")
    cluster.api.delete("Pod", leader, NAMESPACE)
    wait_for(lambda: not cluster.api.get("Pod", leader, NAMESPACE), "the leader to go")
    [successor] = writers_for("after")

    assert len(replicas) == 2
    assert leader in replicas
    assert successor != leader


def test_alive_it_packs_a_job_keeps_a_bound_and_holds_backup_room(cluster, mode, tenant):
    cluster.add_nodes(racks(r1=2, r2=3, r3=2) + sites({("edge-1", "edge-2"): 4, ("edge-1", "edge-3"): 30}))

    tenant.create(indexed_job("train", 3, job="train", gpus=1), deployment("near", cpu=1, max_delay="node/edge-1=5ms"))

    assert sorted(tenant.bound("train", 3, timeout=90)) == ["r2-0", "r2-1", "r2-2"]
    [taken] = tenant.bound("near", 1)
    [spare] = wait_for(tenant.placeholder_nodes, "cover")
    assert {taken, spare} == {"edge-1", "edge-2"}


def test_alive_it_preempts_for_a_whole_job(cluster, mode, tenant):
    cluster.add_nodes(racks(r1=2))
    tenant.create(deployment("filler", 2, gpus=1))
    tenant.bound("filler", 2)

    tenant.create(indexed_job("train", 2, job="train", gpus=1, spec={"priorityClassName": "urgent"}))

    assert sorted(tenant.bound("train", 2, timeout=90)) == ["r1-0", "r1-1"]
    assert tenant.overcommitted() == []


def test_dead_it_holds_up_only_pods_that_opted_in_and_not_its_own_return(cluster, mode, tenant):
    cluster.add_nodes([node("worker")])
    switch(cluster, "extender", mode, on=False)
    tenant.create(deployment("admitted", max_delay="node/worker=1ms", backup="false"))
    wait_for(lambda: tenant.pods("admitted"), "the opted-in pod")
    switch(cluster, "webhook", mode, on=False)

    tenant.create(deployment("plain", 3), indexed_job("later", 2, job="later"))

    assert tenant.bound("plain", 3) == ["worker"] * 3
    with pytest.raises(ApiError, match=r"mutate\.closeknit\.io"):
        tenant.create(pod("bare", max_delay="node/worker=1ms"))
    throughout(lambda: not tenant.nodes_of("admitted") and not tenant.pods("later"), seconds=1)

    switch(cluster, "extender", mode, on=True)
    switch(cluster, "webhook", mode, on=True)

    assert tenant.bound("admitted", 1, timeout=90) + tenant.bound("later", 2, timeout=90) == ["worker"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["default"], indirect=True)
def test_a_hung_extender_only_delays_other_pods(cluster, mode, tenant):
    cluster.add_nodes([node("worker")])
    [extender] = cluster.containers("extender")
    with frozen(extender):
        tenant.create(pod("opted-in", max_delay="node/worker=1ms", labels={"app": "opted-in"}), deployment("plain"))

        assert tenant.bound("plain", 1) == ["worker"]
        assert tenant.nodes_of("opted-in") == []
    assert tenant.bound("opted-in", 1, timeout=90) == ["worker"]
