"""Where the chart's pods go, and how to tell that they work."""

from sandbox.api import Api, Object
from sandbox.errors import ApiError, SandboxError, WaitTimeoutError
from sandbox.kubelet import Kubelet
from sandbox.nodes import node
from sandbox.processes import log_tail
from sandbox.running_pods import RunningPod
from sandbox.waiting import wait_for

RELEASE = NAMESPACE = "closeknit"

_RESERVED = "sandbox.closeknit.test/system"
SYSTEM_NODE = node("system", {_RESERVED: "true"}, taints=[{"key": _RESERVED, "effect": "NoSchedule"}])
PLACEMENT_VALUES = {"nodeSelector": {_RESERVED: "true"}, "tolerations": [{"key": _RESERVED, "operator": "Exists"}]}

_CRASH_LOOP = 3
_OPTED_IN_POD = {
    "metadata": {"generateName": "webhook-check-"},
    "spec": {"schedulerName": "closeknit", "containers": [{"name": "main", "image": "pause"}]},
}


def wait_until_working(api: Api, kubelet: Kubelet) -> None:
    """Waits for the rollout and then for admission. A failure says what is missing, with the logs to explain it."""
    obstacle: str | None = None

    def working() -> bool:
        nonlocal obstacle
        obstacle = _rollout_obstacle(api, kubelet) or admission_obstacle(api)
        return obstacle is None

    try:
        wait_for(working, "the chart", timeout=120)
    except WaitTimeoutError as error:
        logs = "".join(log_tail(container.log) for pod in kubelet.running_pods() for container in pod.containers)
        warnings = {event["message"] for event in api.list("Event", NAMESPACE) if event["type"] == "Warning"}
        raise WaitTimeoutError("\n".join([f"{error}: {obstacle}", *sorted(warnings)]) + logs) from None


def _rollout_obstacle(api: Api, kubelet: Kubelet) -> str | None:
    pods = [pod for pod in kubelet.running_pods() if pod.metadata["namespace"] == NAMESPACE]
    for kind in ("Deployment", "StatefulSet", "DaemonSet"):
        for workload in api.list(kind, NAMESPACE):
            if not _rolled_out(workload):
                _fail_on_crash_loop(pods)
                return f"{kind} {workload['metadata']['name']} is not ready"
    staying = {
        pod["metadata"]["uid"] for pod in api.list("Pod", NAMESPACE) if "deletionTimestamp" not in pod["metadata"]
    }
    return next((f"pod {pod.metadata['name']} is stopping" for pod in pods if pod.metadata["uid"] not in staying), None)


def _fail_on_crash_loop(pods: list[RunningPod]) -> None:
    for pod in pods:
        for container in pod.containers:
            if container.failed_starts >= _CRASH_LOOP:
                raise SandboxError(f"container {container.name} keeps exiting{log_tail(container.log)}")


def _rolled_out(workload: Object) -> bool:
    status = workload["status"]
    counts: tuple[str, ...]
    if workload["kind"] == "DaemonSet":
        wanted, counts = status["desiredNumberScheduled"], ("updatedNumberScheduled", "numberReady")
    else:
        wanted, counts = workload["spec"]["replicas"], ("replicas", "updatedReplicas", "readyReplicas")
    current = status.get("observedGeneration") == workload["metadata"]["generation"]
    return current and all(status.get(count, 0) == wanted for count in counts)


def admission_obstacle(api: Api) -> str | None:
    # A pod is also admitted while the API server has yet to load the webhook, so success alone proves nothing.
    before = _mutating_calls(api)
    try:
        api.request("POST", "/api/v1/namespaces/default/pods?dryRun=All", _OPTED_IN_POD)
    except ApiError as error:
        return f"an opted-in pod is refused: {error.message}"
    return None if _mutating_calls(api) > before else "an opted-in pod does not reach the webhook"


def _mutating_calls(api: Api) -> float:
    """How many calls mutating webhooks have answered, by the API server's own count."""
    return sum(
        float(line.rpartition(" ")[2])
        for line in api.request("GET", "/metrics").splitlines()
        if line.startswith('apiserver_admission_webhook_request_total{code="200"') and 'type="admit"' in line
    )
