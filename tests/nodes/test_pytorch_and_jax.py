"""Real PyTorch and JAX in real containers, whose tasks find each other through cluster DNS.

They have a cluster of their own, so that they run beside the TensorFlow tests and not after them.
"""

import copy
from statistics import mean, pvariance

import pytest

from sandbox.real import images
from sandbox.real.cluster import RealCluster
from sandbox.real.observing import result
from sandbox.waiting import wait_for
from tests.e2e.tenant import throughout
from tests.e2e.test_lifecycle import attempt_of, job_status, stored
from tests.nodes.support import example, execute, ready
from tests.nodes.training import add_scripts, apply, names_withheld, printed, results, saving, start, tasks
from tests.training_support import env
from webhook.model import keys

pytestmark = pytest.mark.xdist_group("own")

STEPS = 20
# It counts from when every task has asked for the leader's name.
LATE_NAMES_SECONDS = 5


@pytest.fixture(scope="module")
def cluster():
    with RealCluster(images.pytorch_and_jax()) as made:
        made.add_nodes({name: {} for name in "abc"})
        made.install()
        yield made


@pytest.fixture
def tenant(tenant):
    for framework in ("pytorch", "jax"):
        add_scripts(tenant, f"{framework}-scripts", framework)
    yield tenant
    assert "metadata" not in queries(tenant), "something looked for a cloud's metadata server"


def queries(tenant):
    return (tenant.cluster.directory / "coredns.log").read_text()


def assert_trained_together(tenant, processes):
    """Alone, rank r would end at the slope r + 1 with no loss. Each pod reports for its first process."""
    pods = [pod for _, pod in sorted(tasks(tenant, 3).items())]
    slopes = range(1, 3 * processes + 1)
    together = {"replicas": len(slopes), "slope": mean(slopes), "loss": pvariance(slopes)}
    assert len(set(tenant.nodes_of())) == 3
    for position, pod in enumerate(pods):
        assert result(tenant.cluster, pod) == pytest.approx(together | {"rank": position * processes}, abs=1e-4)
        assert attempt_of(pod) == 0


def one_process_a_pod(launcher):
    (job,) = example("pytorch/all-reduce.yaml")
    (container,) = job["spec"]["template"]["spec"]["containers"]
    del container["env"]
    container["command"][0] = launcher
    return job


def as_master_and_workers(job):
    for role, size in (("master", 1), ("worker", 2)):
        part = copy.deepcopy(job)
        part["metadata"]["name"] = role
        part["spec"] |= {"completions": size, "parallelism": size}
        part["spec"]["template"]["metadata"]["labels"][keys.ROLE] = role
        part["spec"]["template"]["metadata"]["annotations"][keys.ROLES] = "master,worker"
        yield part


def test_torchrun_all_reduces_over_three_pods_of_two_processes(tenant):
    apply(tenant, "pytorch/all-reduce.yaml")

    assert_trained_together(tenant, processes=2)


@pytest.mark.parametrize(
    "workloads",
    [
        pytest.param([one_process_a_pod("torchrun")], id="torchrun"),
        pytest.param(list(as_master_and_workers(one_process_a_pod("python"))), id="init_process_group"),
        pytest.param(example("jax/all-reduce.yaml"), id="jax"),
    ],
)
def test_it_needs_no_flags_and_waits_for_the_leaders_name(tenant, workloads):
    with names_withheld(tenant):
        assert tenant.apply(*workloads).stderr == ""
        pods = ready(tenant, None, 3)
        leader = env(pods[0])["JOB_LEADER"]

        def has_asked(pod):
            return any(f" {pod['status']['podIP']}:" in line and leader in line for line in queries(tenant).split("\n"))

        wait_for(lambda: all(map(has_asked, pods)), "every task to look up the leader", 180)
        throughout(lambda: [pod["status"]["phase"] for pod in tenant.pods()] == ["Running"] * 3, LATE_NAMES_SECONDS)
        assert execute(tenant.cluster, pods[1], "getent", "hosts", leader, check=False).returncode == 2  # not found

    assert_trained_together(tenant, processes=1)


def slope_learnt_by(replicas):
    """What checkpoints.py computes, without PyTorch."""
    slope = momentum = 0
    for step in range(STEPS):
        momentum = 0.5 * momentum + mean(2 * (slope - (rank + 1) * (step % 7)) for rank in range(replicas))
        slope -= 0.01 * momentum
    return slope


def test_a_killed_rank_restarts_the_job_once_and_changes_no_value(tenant):
    start(tenant, "pytorch", "calm", STEPS, 0)
    (_, *_, expected), (_, *_, again) = results(tenant, "calm")
    assert again == expected == pytest.approx({"replicas": 4, "steps": STEPS, "slope": slope_learnt_by(4)}, abs=1e-4)

    start(tenant, "pytorch", "rough", STEPS, 1)
    victim = saving(tenant, 0)[1]
    _, rank = execute(tenant.cluster, victim, "cat", "/proc/1/task/1/children").stdout.split()  # torchrun's
    execute(tenant.cluster, victim, "sh", "-c", f"kill -9 {rank}", check=False)  # the container may end first
    logs = results(tenant, "rough")

    assert [lines[-1] for lines in logs] == [expected] * 2
    assert logs[0][0] == logs[1][0]
    assert logs[0][0]["from_step"] in (5, 10, 15)
    assert [attempt_of(pod) for pod in tenant.pods("rough") if pod["status"]["phase"] == "Succeeded"] == [1, 1]
    assert stored(tenant, "rough")["restarts"] == 1
    assert not job_status(tenant, "rough").get("failed")
    assert printed(tenant, victim)[0] == {"from_step": 0}
