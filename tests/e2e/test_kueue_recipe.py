"""The files in examples/kueue, and what docs/kueue.md says of them."""

import json

import pytest
import yaml

from sandbox.environment import resolve_env
from sandbox.paths import REPOSITORY
from sandbox.waiting import wait_for
from tests.builders import indexed_job, racks
from tests.e2e.kueue_controller import ADMISSION, KINDS, QUEUE, kueue_controller
from tests.e2e.other_kinds import other_kinds

RECIPE = REPOSITORY / "examples" / "kueue"


@pytest.fixture(scope="module")
def _kinds(installed):
    with other_kinds(installed.api, "kueue.x-k8s.io/v1beta2", KINDS):
        yield


@pytest.fixture
def _controller(_kinds, tenant, tmp_path):
    with kueue_controller(tenant, tmp_path):
        yield


@pytest.fixture(autouse=True)
def _queues(_controller, tenant):
    """The nodes would hold both examples at once, and the quota does not."""
    tenant.cluster.add_nodes(racks(gpus=4, r1=1, r2=2, r3=3))
    apply(tenant, "queues.yaml")


def apply(tenant, name):
    assert not tenant.cluster.kubectl("apply", "-n", tenant.namespace, "-f", RECIPE / name).stderr


def pods(tenant, job):
    return [made for made in tenant.pods() if made["metadata"]["labels"]["closeknit.io/job"] == job]


def racks_of(tenant, job, size):
    """Waits until the job runs."""

    def running():
        found = [made for made in pods(tenant, job) if made["status"]["phase"] == "Running"]
        return len(found) == size and found

    tasks = wait_for(running, f"job {job} to run", 30)
    assert sorted(resolve_env(made, made["spec"]["containers"][0])["POD_RANK"] for made in tasks) == list("0123")[:size]
    return {made["spec"]["nodeName"][:2] for made in tasks}


def wait_until_queued(tenant, kind, name):
    def is_queued():
        if kind == "Job":
            return tenant.api.get(kind, name, tenant.namespace)["spec"]["suspend"] and not pods(tenant, name)
        return [ADMISSION in made["spec"].get("schedulingGates", ()) for made in pods(tenant, name)] == [True] * 2

    wait_for(is_queued, f"{name} to wait for quota", 30)


def finish(tenant, job):
    for made in pods(tenant, job):
        tenant.cluster.finish_pod(tenant.namespace, made["metadata"]["name"])


def test_the_examples_wait_for_quota_and_then_run_in_one_rack(tenant):
    apply(tenant, "job.yaml")
    assert racks_of(tenant, "queued-job", 3) == {"r3"}
    apply(tenant, "stateful-set.yaml")
    wait_until_queued(tenant, "StatefulSet", "queued-set")

    finish(tenant, "queued-job")

    assert racks_of(tenant, "queued-set", 2) == {"r2"}


@pytest.mark.parametrize(
    ("file", "size", "rack"),
    [("job.yaml", 3, "r3"), pytest.param("stateful-set.yaml", 2, "r2", marks=pytest.mark.slow)],
)
def test_a_job_that_kueue_preempts_starts_again_and_counts_no_crash(tenant, priority_class, file, size, rack):
    example = yaml.safe_load((RECIPE / file).read_text())
    kind, name = example["kind"], example["metadata"]["name"]
    apply(tenant, file)
    assert racks_of(tenant, name, size) == {rack}

    urgent = indexed_job("urgent", 3, job="urgent", gpus=4, spec={"priorityClassName": priority_class(100)})
    tenant.create(queued(urgent))
    wait_until_queued(tenant, kind, name)
    racks_of(tenant, "urgent", 3)
    finish(tenant, "urgent")

    assert racks_of(tenant, name, size) == {rack}
    stored = tenant.api.get(kind, name, tenant.namespace)
    assert not json.loads(stored["metadata"]["annotations"]["closeknit.io/job-status"]).get("restarts")
    assert not stored["status"].get("failed")


def queued(workload):
    return workload | {"metadata": workload["metadata"] | {"labels": {QUEUE: "training"}}}


def chief_and_workers(job):
    keys = {"job": job, "roles": "chief,worker"}
    return indexed_job(f"{job}-chief", 1, role="chief", **keys), indexed_job(f"{job}-workers", 3, gpus=4, **keys)


@pytest.mark.slow
def test_jobs_that_queue_only_their_workers_run_one_after_the_other(tenant):
    (chief_a, workers_a), (chief_b, workers_b) = chief_and_workers("a"), chief_and_workers("b")
    assert not tenant.apply(chief_b, chief_a, queued(workers_a)).stderr
    racks_of(tenant, "a", 4)
    assert not tenant.apply(queued(workers_b)).stderr
    assert "b-workers is suspended" in tenant.waiting("b-chief", "WaitingForPods")
    assert tenant.nodes_of("b-chief") == []

    finish(tenant, "a")

    wait_for(lambda: len(tenant.nodes_of("b-chief") + tenant.nodes_of("b-workers")) == 4, "job b to be placed", 30)


def test_a_queue_whose_flavors_all_have_a_topology_is_reported_at_apply(tenant):
    def warnings():
        job = RECIPE / "job.yaml"
        return tenant.cluster.kubectl("apply", "--dry-run=server", "-n", tenant.namespace, "-f", job).stderr

    def use_flavors(*names):
        [group] = tenant.api.get("ClusterQueue", "training")["spec"]["resourceGroups"]
        flavors = [group["flavors"][0] | {"name": name} for name in names]
        tenant.api.patch("ClusterQueue", "training", {"spec": {"resourceGroups": [group | {"flavors": flavors}]}})

    spec = {"topologyName": "racks", "nodeLabels": {"kubernetes.io/os": "linux"}}
    flavor = {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": "ResourceFlavor", "metadata": {"name": "racked"}}
    tenant.api.create(flavor | {"spec": spec})

    use_flavors("racked")
    assert "has a topologyName. If its choice breaks closeknit.io/within, they wait" in warnings()
    use_flavors("racked", "gpus")
    assert not warnings()
