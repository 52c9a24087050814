"""GPUs that come through Dynamic Resource Allocation. The default scheduler's pods compete for every one."""

from collections import Counter

import pytest

from sandbox import pod_status
from sandbox.cluster import Cluster
from sandbox.waiting import wait_for
from tests.builders import GPU, deployment, indexed_job, pod, racks, sites, stateful_set
from tests.device_support import (
    SELECTORS,
    claim_template,
    claiming,
    device_class,
    gpu,
    of_model,
    resource_slice,
    slices,
)
from tests.e2e.conftest import VALUES
from tests.e2e.scenes import NEAR, covered, evicted, fail, fill
from tests.e2e.tenant import metric
from tests.e2e.test_lifecycle import LINGER, finish, running, uids
from tests.plan_support import Planned, mounting
from tests.slow import slow
from tests.training_support import env
from tests.views_support import shown

WAYS = {"claims": {"spec": claiming()}, "extended": {"gpus": 1}}
BOTH_WAYS = pytest.mark.parametrize("way", ["claims", slow("extended")])


@pytest.fixture(scope="module")
def installed():
    gates = {"DRAExtendedResource": True, "NominatedNodeNameForExpectation": True}  # as in later versions
    with Cluster(version="1.34", feature_gates=gates) as cluster:
        cluster.install(VALUES)
        cluster.api.create(device_class(extended=True))
        yield cluster


@pytest.fixture(autouse=True)
def _clear_devices(tenant):
    tenant.create(claim_template())
    yield
    tenant.clear()
    tenant.api.request("DELETE", tenant.api.path("ResourceSlice"))
    wait_for(lambda: not any("allocation" in c["status"] for c in tenant.api.list("ResourceClaim")), "free devices")


def asking(way, **spec):
    return {"gpus": 0} | WAYS[way] | {"spec": WAYS[way].get("spec", {}) | spec}


def add(tenant, nodes, devices, **options):
    for made in slices(nodes, devices, **options):
        tenant.api.create(made)
    tenant.cluster.add_nodes(nodes)


def allocated(tenant):
    claims = tenant.api.list("ResourceClaim", tenant.namespace)
    results = (r for c in claims for r in c["status"].get("allocation", {}).get("devices", {}).get("results", ()))
    return Counter(result["pool"] for result in results)


def tried(tenant, app, size):
    wait_for(lambda: sum("conditions" in p["status"] for p in tenant.pods(app)) == size, "each pod to be tried", 30)


@pytest.mark.parametrize("way", WAYS)
def test_a_job_is_placed_whole_in_the_tightest_rack_or_not_at_all(tenant, here, way):
    add(tenant, racks(gpus=0, r1=2, r2=3, r3=4), 2)

    tenant.create(indexed_job("w", 6, job="w", **asking(way)))

    assert Counter(tenant.bound("w", 6)) == allocated(tenant) == {"r2-0": 2, "r2-1": 2, "r2-2": 2}
    tenant.create(indexed_job("big", 13, job="big", **asking(way)))
    assert f"{GPU} 1" in tenant.waiting("big", "NoRoom")
    assert tenant.nodes_of("big") == []
    cluster = shown("topology", *here[:2])
    assert (cluster["allocatable"][GPU], cluster["used"][GPU], cluster["free"][GPU]) == (18, 6, 12)
    assert [row["gpus"] for row in shown("queue", *here)] == [13]

    tenant.delete("Job", "w")
    assert len(tenant.bound("big", 13)) == 13


def test_selectors_keep_a_job_on_its_model_and_plan_agrees(tenant, here):
    add(tenant, racks(gpus=0, r1=2), 2, model="L4")
    add(tenant, racks(gpus=0, r2=3), [gpu("big", "H100"), gpu("small", "L4")])
    selectors = [of_model("H100"), "device.capacity['gpu.nvidia.com'].memory.isGreaterThan(quantity('40Gi'))"]
    objects = claim_template("h100", selectors=selectors), indexed_job("w", 3, job="w", spec=claiming("h100"))

    planned = Planned(*objects, flags=["--live", *here])
    tenant.create(*objects)

    assert sorted(tenant.bound("w", 3)) == sorted(planned.of("w")) == ["r2-0", "r2-1", "r2-2"]


def test_a_job_starts_when_the_driver_publishes_its_devices(tenant):
    tenant.cluster.add_nodes(racks(gpus=0, r1=1))
    tenant.create(indexed_job("w", 2, job="w", spec=claiming()))
    tenant.waiting("w", "NoRoom")

    tenant.api.create(resource_slice("r1-0", 2))

    assert tenant.bound("w", 2) == ["r1-0", "r1-0"]


def test_no_task_is_bound_while_a_quota_refuses_the_claim_of_another(tenant):
    add(tenant, racks(gpus=0, r1=1), 4)
    hard = {"gpu.nvidia.com.deviceclass.resource.k8s.io/devices": "2"}
    tenant.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    wait_for(lambda: tenant.api.get("ResourceQuota", "q", tenant.namespace)["status"].get("used"), "the quota to count")

    tenant.create(indexed_job("w", 3, job="w", spec=claiming()))

    assert "has no ResourceClaim from the template gpu" in tenant.waiting("w", "Unconfirmed")
    assert tenant.nodes_of("w") == []
    tenant.delete("ResourceQuota", "q")
    tenant.bound("w", 3, 60)


@BOTH_WAYS
def test_a_job_preempts_once_and_the_victims_replacements_do_not_get_their_devices_back(tenant, priority_class, way):
    add(tenant, racks(gpus=0, r1=2, r2=1), 2)
    before = fill(tenant, 6, **asking(way))

    tenant.create(indexed_job("w", 4, job="w", within="rack", **asking(way, priorityClassName=priority_class(1000))))

    assert sorted(tenant.bound("w", 4)) == evicted(tenant, before) == ["r1-0", "r1-0", "r1-1", "r1-1"]
    wait_for(lambda: not tenant.own_pods("guard"), "the guards to go")
    assert len(tenant.events("Preempted")) == 4


def stall_a_preemption(tenant, way, priority_class):
    """Job `w` preempts for both devices of node r1-0. One is free, and pod `slow` does not let go of the other."""
    add(tenant, racks(gpus=0, r1=1), 2)
    tenant.create(pod("quick", **asking(way)), pod("slow", annotations={LINGER: ""}, **asking(way)))
    tenant.bound(None, 2)
    tenant.create(indexed_job("w", 2, job="w", **asking(way, priorityClassName=priority_class(1000), **on("r1-0"))))
    wait_for(lambda: len(tenant.events("Preempted")) == 2 and allocated(tenant) == {"r1-0": 1}, "a free device", 30)


def on(node):
    return {"nodeSelector": {"kubernetes.io/hostname": node}}


@BOTH_WAYS
def test_a_handover_holds_up_only_pods_that_want_its_devices_and_only_while_it_lasts(tenant, priority_class, way):
    stall_a_preemption(tenant, way, priority_class)

    tenant.create(deployment("plain", spec=on("r1-0")), deployment("rival", **asking(way, **on("r1-0"))))

    assert tenant.bound("plain", 1) == ["r1-0"]
    tenant.event("FailedScheduling", "keeps this device on node r1-0 for a pod that closeknit expects there")
    assert tenant.nodes_of("rival") == []
    tenant.delete("Job", "w")
    assert tenant.bound("rival", 1) == ["r1-0"]


@pytest.mark.slow
def test_a_pod_that_wants_a_device_goes_to_a_busier_node_that_is_not_guarded(tenant, priority_class):
    stall_a_preemption(tenant, "claims", priority_class)
    add(tenant, racks(gpus=0, r2=1), 1)
    tenant.create(deployment("busy", cpu=2, spec=on("r2-0")))
    tenant.bound("busy", 1)

    tenant.create(deployment("rival", spec=claiming()))

    assert tenant.bound("rival", 1) == ["r2-0"]
    tenant.patch("Pod", "slow", {"metadata": {"annotations": {LINGER: None}}})
    assert tenant.bound("w", 2) == ["r1-0", "r1-0"]


@pytest.mark.slow
def test_a_job_evicts_only_where_its_volume_can_be_mounted(tenant, priority_class):
    add(tenant, racks(gpus=0, r1=1, r2=1), 1)
    before = fill(tenant, 2, **asking("claims"))
    on_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": ["r2-0"]}
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = storage | {"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}}
    claim = storage | {"volumeName": tenant.namespace, "resources": {"requests": {"storage": "1Gi"}}}
    tenant.api.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": tenant.namespace}, "spec": volume}
    )
    tenant.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim})

    tenant.create(
        indexed_job("w", 1, job="w", spec=claiming(priorityClassName=priority_class(1000), **mounting("data")))
    )

    assert tenant.bound("w", 1) == evicted(tenant, before) == ["r2-0"]


@BOTH_WAYS
def test_a_placeholder_holds_a_device_and_hands_it_to_the_replacement(tenant, way):
    nodes = sites({("a", "b"): 2, ("a", "c"): 3})
    tenant.cluster.add_nodes(nodes[:1])
    add(tenant, nodes[1:], 1)
    tenant.create(claim_template("h100", selectors=[of_model("H100")]))
    asks = {"spec": claiming("h100")} if way == "claims" else asking(way)
    tenant.create(deployment("p", max_delay=NEAR, backup="true", **asks))
    ((home, backup),) = covered(tenant, "p", 1)
    tenant.create(deployment("crowd", 3, **asking(way)))
    tried(tenant, "crowd", 3)
    assert tenant.nodes_of("crowd") == []

    fail(tenant, home)

    wait_for(lambda: tenant.nodes_of("p") == [backup], "the replacement", 30)
    assert tenant.nodes_of("crowd") == []
    assert allocated(tenant)[backup] == 1


@pytest.mark.slow
def test_backup_room_preempts_for_a_device_and_keeps_it_through_a_drain(tenant, priority_class):
    nodes = sites({("a", "b"): 2, ("a", "c"): 3})
    tenant.cluster.add_nodes(nodes[:1])
    add(tenant, nodes[1:], 1)
    fill(tenant, 1, **asking("claims", **on("c")))

    tenant.create(deployment("p", max_delay=NEAR, backup="true", spec=claiming(priorityClassName=priority_class(10))))

    assert covered(tenant, "p", 1) == [("b", "c")]
    tenant.cluster.kubectl("drain", "c", "--timeout=30s")
    wait_for(lambda: any(made["spec"].get("nodeName") for made in tenant.own_pods("guard")), "a bound guard")
    tenant.cluster.kubectl("uncordon", "c")
    wait_for(lambda: tenant.placeholder_nodes() == ["c"], "the placeholder to be back", 30)
    assert tenant.nodes_of("filler") == []


@pytest.mark.slow
def test_a_job_that_restarts_keeps_its_devices(tenant):
    add(tenant, racks(gpus=0, r1=2), 1)
    tenant.create(indexed_job("w", 2, job="w", restart="job", annotations={LINGER: ""}, spec=claiming()))
    first = running(tenant, "w", 2, attempt=0)
    tenant.create(deployment("crowd", 2, spec=claiming()))
    tried(tenant, "crowd", 2)

    pod_status.write(tenant.api, first[0], pod_status.finished(first[0], "Failed") | {"phase": "Running"})
    wait_for(lambda: len(tenant.own_pods("guard")) == 4, "a bound and a nominated guard on each node")
    wait_for(lambda: uids(tenant.pods("w")) & uids(first) == uids(first[:1]), "the peer alone to be deleted")
    for task in first:
        finish(tenant, task)

    running(tenant, "w", 2, attempt=1)
    assert tenant.nodes_of("crowd") == []


@pytest.mark.slow
def test_a_large_job_takes_few_passes_over_the_nodes(tenant):
    add(tenant, racks(gpus=0, r1=16, r2=16, r3=12, r4=12), 8)
    (extender,) = tenant.cluster.containers("extender")
    before = metric(extender, "closeknit_full_passes_total")

    tenant.create(indexed_job("w", 256, job="w", spec=claiming()))

    nodes = tenant.bound("w", 256, 180)
    assert Counter(node.partition("-")[0] for node in nodes) == {"r1": 128, "r2": 128}
    assert allocated(tenant) == Counter(nodes)
    assert 0 < metric(extender, "closeknit_full_passes_total") - before <= 32


@pytest.mark.slow
def test_kube_scheduler_reads_selectors_as_closeknit_does(tenant):
    add(tenant, racks(gpus=0, r1=1), len(SELECTORS))
    for number, expression in enumerate(SELECTORS):
        tenant.create(
            claim_template(f"t{number}", selectors=[expression]), pod(f"p{number:02}", spec=claiming(f"t{number}"))
        )

    tried(tenant, None, len(SELECTORS))

    assert ["nodeName" in made["spec"] for made in tenant.pods()] == list(SELECTORS.values())


@pytest.mark.slow
def test_the_stand_ins_of_an_ordered_job_claim_its_devices(tenant):
    add(tenant, racks(gpus=0, r1=1), 1)
    tenant.create(stateful_set("w", 2, job="w", spec=claiming(), extra={"podManagementPolicy": "OrderedReady"}))

    (claim,) = wait_for(lambda: tenant.api.list("ResourceClaim", "closeknit"), "a stand-in's claim", 30)
    assert claim["spec"]["devices"]["requests"][0]["exactly"]["deviceClassName"] == "gpu.nvidia.com"

    add(tenant, racks(gpus=0, r2=1), 1)
    assert sorted(tenant.bound("w", 2)) == ["r1-0", "r2-0"]


def test_pytorch_gets_a_process_for_each_gpu_of_a_template_that_comes_after_its_job(tenant, here):
    add(tenant, racks(gpus=0, r1=3), 4)
    uses = {"resources": {"claims": [{"name": "gpu"}]}}
    options = {"framework": "pytorch", "spec": claiming("four"), "container": uses}
    job = indexed_job("w", 2, job="w", **options)

    tenant.create(job)
    tenant.event("FailedCreate", "ResourceClaimTemplate 'four' does not exist")
    assert "PET_NPROC_PER_NODE is auto" in tenant.apply(pod("bare", job="", **options)).stderr
    tenant.create(claim_template("four", 4))

    assert [env(made)["PET_NPROC_PER_NODE"] for made in running(tenant, "w", 2)] == ["4", "4"]
    planned = Planned(indexed_job("next", 1, job="next", **options), flags=["--live", *here])
    assert [found["PET_NPROC_PER_NODE"] for found in planned.of("next", "env")] == ["4"]
