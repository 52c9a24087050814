"""Real TensorFlow that restarts as a group, and goes on from its checkpoints."""

from sandbox.real.observing import is_true
from sandbox.waiting import wait_for
from tests.e2e.test_lifecycle import job_status, stored
from tests.nodes.support import servers
from tests.nodes.training import add_scripts, printed, results, saving, start

STEPS = 40


def test_a_killed_worker_a_drain_and_a_power_cut_change_no_value(cluster, tenant):
    add_scripts(tenant, "scripts", "tensorflow")
    start(tenant, "tensorflow", "calm", STEPS, 0)
    (_, *_, expected), (_, *_, again) = results(tenant, "calm")
    assert (expected["replicas"], expected["steps"], again) == (2, STEPS, expected)

    start(tenant, "tensorflow", "rough", STEPS, 1)
    killed = saving(tenant, 0)[1]
    container = killed["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    cluster.nodes[killed["spec"]["nodeName"]].machine.run("ctr", "-n", "k8s.io", "tasks", "kill", "-s", "9", container)

    drained = saving(tenant, 1)[0]["spec"]["nodeName"]
    assert printed(tenant, killed)[0] == {"from_step": 0}, "the killed worker's log is still there"
    cluster.kubectl("drain", drained, "--pod-selector=app=rough")
    try:
        lost = cluster.nodes[max(pod["spec"]["nodeName"] for pod in saving(tenant, 2))]
    finally:
        cluster.kubectl("uncordon", drained)

    lost.cut_power()
    try:
        assert lost.name not in [pod["spec"]["nodeName"] for pod in saving(tenant, 3)]
        logs = results(tenant, "rough")
    finally:
        lost.power_on()
        wait_for(lambda: all(is_true(pod, "Ready") for pod in servers(cluster)), "the servers to be back", 120)

    assert [lines[-1] for lines in logs] == [expected] * 2
    assert all(lines[0]["from_step"] >= 15 for lines in logs)
    assert stored(tenant, "rough")["restarts"] == 1
    assert job_status(tenant, "rough").get("failed", 0) <= 1, "only the drain's eviction may get there first"
