"""Running the training examples, whatever their framework."""

import json
from contextlib import contextmanager

from sandbox.errors import ApiError
from sandbox.real.observing import is_true
from sandbox.waiting import wait_for
from tests.e2e.test_lifecycle import attempt_of, ended
from tests.nodes.support import EXAMPLES, example
from webhook.model import keys


def add_scripts(tenant, name, framework):
    tenant.cluster.kubectl("create", "configmap", name, f"--from-file={EXAMPLES / framework}", "-n", tenant.namespace)


def apply(tenant, name):
    assert tenant.cluster.kubectl("apply", "-f", EXAMPLES / name, "-n", tenant.namespace).stderr == ""


def tasks(tenant, size):
    """By `<role>-<index>`, once all have a node."""
    tenant.bound(None, size, timeout=90)
    return {pod["metadata"]["annotations"][keys.TASK].replace("/", "-"): pod for pod in tenant.pods()}


@contextmanager
def names_withheld(tenant):
    """A quota of no EndpointSlices keeps the namespace's names out of DNS, as a slow controller would."""
    slices = "count/endpointslices.discovery.k8s.io"
    tenant.create({"kind": "ResourceQuota", "metadata": {"name": "no-names"}, "spec": {"hard": {slices: "0"}}})
    probe = {"metadata": {"name": "probe"}, "addressType": "IPv4"}

    def refused():
        try:
            tenant.api.request("POST", tenant.api.path("EndpointSlice", None, tenant.namespace) + "?dryRun=All", probe)
        except ApiError as error:
            return "exceeded quota" in error.message
        return False

    wait_for(refused, "the quota to hold")
    yield
    tenant.delete("ResourceQuota", "no-names")
    wait_for(lambda: not refused(), "the quota to go")
    for service in tenant.api.list("Service", tenant.namespace):  # cuts short the controller's backoff
        tenant.patch("Service", service["metadata"]["name"], {"metadata": {"annotations": {"retry": "now"}}})


def start(tenant, framework, name, steps, step_seconds):
    """The framework's checkpoints example, with a volume of its own."""
    claim, job = example(f"{framework}/checkpoints.yaml")
    tenant.cluster.add_volume(f"{tenant.namespace}-{name}")
    claim["spec"]["volumeName"] = f"{tenant.namespace}-{name}"
    spec = job["spec"]["template"]["spec"]
    claim["metadata"]["name"] = job["metadata"]["name"] = spec["volumes"][1]["persistentVolumeClaim"]["claimName"] = (
        name
    )
    job["spec"]["template"]["metadata"]["labels"] = {"closeknit.io/job": name, "app": name}
    variables = {"STEPS": steps, "STEP_SECONDS": step_seconds}
    spec["containers"][0]["env"] = [{"name": key, "value": str(value)} for key, value in variables.items()]
    assert tenant.apply(claim, job).stderr == ""


def printed(tenant, pod):
    return [json.loads(line) for line in tenant.cluster.logs(pod).splitlines() if line.startswith('{"')]


def results(tenant, name):
    ended(tenant, name, "Complete", timeout=300)
    return [printed(tenant, pod) for pod in tenant.pods(name) if pod["status"]["phase"] == "Succeeded"]


def saving(tenant, attempt):
    """Waits until that attempt of the job `rough` has saved a checkpoint, and returns its pods."""

    def find():
        pods = [pod for pod in tenant.pods("rough") if attempt_of(pod) == attempt and is_true(pod, "Ready")]
        return len(pods) == 2 and any("saved_step" in line for line in printed(tenant, pods[0])) and pods

    return wait_for(find, f"attempt {attempt} to save a checkpoint", 300)
