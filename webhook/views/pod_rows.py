"""A pod's READY, STATUS and RESTARTS, by the rules of `kubectl get pods` in Kubernetes 1.34."""

from datetime import datetime

from webhook.model.listed_pods import ListedContainer, ListedPod
from webhook.model.pods import Terminated
from webhook.views.view import View
from webhook.views.words import age

_FAILURES = ("BackOff", "Err", "OOMKilled", "Invalid", "ExitCode:", "Signal:", "CannotRun", "Evicted", "Failed")


class PodRow(View, frozen=True):
    name: str
    ready: str
    status: str
    restarts: int
    restarted: datetime | None
    node: str | None
    created: datetime | None

    @property
    def is_failing(self) -> bool:
        """Whether it will take more than waiting to come up."""
        return any(word in self.status for word in _FAILURES)

    def restarts_text(self, now: float) -> str:
        ago = f" ({age(now - self.restarted.timestamp())} ago)" if self.restarts and self.restarted else ""
        return f"{self.restarts}{ago}"


def pod_row(pod: ListedPod) -> PodRow:
    sidecar_names = {container.name for container in pod.spec.sidecars}
    passed, obstacle = _initialization(pod, sidecar_names)
    sidecars = [container for container in passed if container.name in sidecar_names]
    ready = sum(sidecar.started and sidecar.ready and not _succeeded(sidecar) for sidecar in sidecars)
    status, counted = obstacle or _phase(pod), passed
    if obstacle is None or pod.holds("Initialized"):
        main = pod.status.container_statuses
        serving = sum(c.ready and c.state.running is not None and _trouble(c) is None for c in main)
        status = next(filter(None, map(_trouble, main)), status)
        if status == "Completed" and serving:
            status = "Running" if pod.holds("Ready") else "NotReady"
        ready, counted = ready + serving, [*sidecars, *main]
    if pod.metadata.deletion_timestamp:
        status = "Unknown" if pod.status.reason == "NodeLost" else status if pod.finished else "Terminating"
    return PodRow(
        name=pod.metadata.name,
        ready=f"{ready}/{len(pod.spec.containers) + len(sidecar_names)}",
        status=status,
        restarts=sum(container.restart_count for container in counted),
        restarted=max((when for container in counted if (when := container.restarted)), default=None),
        node=pod.spec.node_name or None,
        created=pod.metadata.creation_timestamp,
    )


def _phase(pod: ListedPod) -> str:
    scheduled = pod.condition("PodScheduled")
    if scheduled and scheduled.reason == "SchedulingGated":
        return scheduled.reason
    return pod.status.reason or pod.status.phase


def _initialization(pod: ListedPod, sidecars: set[str]) -> tuple[list[ListedContainer], str | None]:
    """The init containers up to the first that is not done, and the status that this one gives."""
    containers = list(pod.status.init_container_statuses)
    for done, container in enumerate(containers):
        if _succeeded(container) or (container.name in sidecars and container.started):
            continue
        trouble = _trouble(container)
        detail = f"{done}/{len(pod.spec.init_containers)}" if trouble in (None, "PodInitializing") else trouble
        return containers[: done + 1], f"Init:{detail}"
    return containers, None


def _succeeded(container: ListedContainer) -> bool:
    return container.state.terminated is not None and container.state.terminated.exit_code == 0


def _trouble(container: ListedContainer) -> str | None:
    state = container.state
    if state.waiting and state.waiting.reason:
        return state.waiting.reason
    return _ending(state.terminated) if state.terminated else None


def _ending(end: Terminated) -> str:
    return end.reason or (f"Signal:{end.signal}" if end.signal else f"ExitCode:{end.exit_code}")
