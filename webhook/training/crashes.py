"""What a pod's status says about how its containers have ended."""

from collections.abc import Iterator
from typing import NamedTuple

from webhook.model.pods import ContainerStatus, Pod

_LONGEST_TIMEOUT = 1860


class Crash(NamedTuple):
    at: float
    container: str  # empty if the pod failed as a whole
    cause: str
    log: str = ""


def crashes_of(pod: Pod) -> tuple[Crash, ...]:
    """One for each container that has crashed. A failed pod has one with no container too."""
    crashes = list(_of_containers(pod, pod.status.container_statuses))
    if pod.status.phase == "Failed":
        sidecars = {container.name for container in pod.spec.sidecars}
        initial = tuple(status for status in pod.status.init_container_statuses if status.name not in sidecars)
        unknown = Crash(pod.metadata.created, "", f"failed: {pod.status.reason or 'no reason was given'}")
        crashes.append(min([*crashes, *_of_containers(pod, initial)], default=unknown)._replace(container=""))
    return tuple(crashes)


def follows_eviction(crash: Crash, evicted_at: int | None) -> bool:
    """Whether a peer's eviction may be the cause. A collective operation can take half an hour to time out."""
    return evicted_at is not None and evicted_at <= crash.at <= evicted_at + _LONGEST_TIMEOUT


def _of_containers(pod: Pod, statuses: tuple[ContainerStatus, ...]) -> Iterator[Crash]:
    for status in statuses:
        end = status.state.terminated or status.last_state.terminated
        if end is None:
            if status.restart_count:
                yield Crash(pod.metadata.created, status.name, f"restarted its container {status.name}")
        elif end.exit_code or status.restart_count or pod.spec.restart_policy == "Always":
            reason = f" ({end.reason})" if end.reason not in ("", "Error", "Completed") else ""
            at = end.finished_at.timestamp() if end.finished_at else pod.metadata.created
            yield Crash(at, status.name, f"exited with code {end.exit_code}{reason}", end.message)
