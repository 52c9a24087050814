"""What the tests on real nodes share."""

import yaml

from sandbox.chart import NAMESPACE
from sandbox.paths import REPOSITORY
from sandbox.real.observing import is_true
from sandbox.waiting import wait_for
from webhook.model import keys

EXAMPLES = REPOSITORY / "examples"
IDLE = "pause"  # the image of tests.builders
RESTRICTED = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}


def example(name):
    return list(yaml.safe_load_all((EXAMPLES / name).read_text()))


def ready(tenant, app, size):
    """Waits until that many of the app's pods are ready, and returns them."""

    def find():
        pods = [pod for pod in tenant.pods(app) if is_true(pod, "Ready")]
        return len(pods) == size and pods

    return wait_for(find, f"{size} {app or 'of the'} pods to be ready", 120)


def execute(cluster, pod, *argv, check=True):
    meta = pod["metadata"]
    return cluster.kubectl("exec", "-n", meta["namespace"], meta["name"], "--", *argv, check=check)


def servers(cluster, component=None):
    """The chart's running pods, without placeholders and guards."""
    found = cluster.api.list("Pod", NAMESPACE, f"{keys.COMPONENT} in ({component or 'webhook,scheduler,agent'})")
    return [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]


def containers_of(pods):
    """It stays the same for as long as no pod is replaced and no container restarts."""
    return {status["containerID"] for pod in pods for status in pod["status"]["containerStatuses"]}
