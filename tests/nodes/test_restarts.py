"""Real TensorFlow that restarts as a group, and goes on from its checkpoints."""

import json

from sandbox.real.observing import is_true
from sandbox.waiting import wait_for
from tests.e2e.test_lifecycle import attempt_of, ended, job_status, stored
from tests.nodes.support import example, servers
from tests.nodes.test_tensorflow import EXAMPLES

STEPS = 40


def start(tenant, name, step_seconds):
    """The example, with a volume of its own."""
    claim, job = example("tensorflow/checkpoints.yaml")
    tenant.cluster.add_volume(f"{tenant.namespace}-{name}")
    claim["spec"]["volumeName"] = f"{tenant.namespace}-{name}"
    spec = job["spec"]["template"]["spec"]
    claim["metadata"]["name"] = job["metadata"]["name"] = spec["volumes"][1]["persistentVolumeClaim"]["claimName"] = (
        name
    )
    job["spec"]["template"]["metadata"]["labels"] = {"closeknit.io/job": name, "app": name}
    variables = {"STEPS": STEPS, "STEP_SECONDS": step_seconds}
    spec["containers"][0]["env"] = [{"name": key, "value": str(value)} for key, value in variables.items()]
    assert tenant.apply(claim, job).stderr == ""


def printed(tenant, pod):
    return [json.loads(line) for line in tenant.cluster.logs(pod).splitlines() if line.startswith('{"')]


def results(tenant, name):
    ended(tenant, name, "Complete", timeout=300)
    return [printed(tenant, pod) for pod in tenant.pods(name) if pod["status"]["phase"] == "Succeeded"]


def saving(tenant, attempt):
    """Waits until that attempt has saved a checkpoint, and returns its pods."""

    def find():
        pods = [pod for pod in tenant.pods("rough") if attempt_of(pod) == attempt and is_true(pod, "Ready")]
        return len(pods) == 2 and any("saved_step" in line for line in printed(tenant, pods[0])) and pods

    return wait_for(find, f"attempt {attempt} to save a checkpoint", 300)


def test_a_killed_worker_a_drain_and_a_power_cut_change_no_value(cluster, tenant):
    cluster.kubectl("create", "configmap", "scripts", f"--from-file={EXAMPLES}", "-n", tenant.namespace)
    start(tenant, "calm", 0)
    (_, *_, expected), (_, *_, again) = results(tenant, "calm")
    assert (expected["replicas"], expected["steps"], again) == (2, STEPS, expected)

    start(tenant, "rough", 1)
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
