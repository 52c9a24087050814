"""The pods whose Job would not count how they end, because an eviction was prepared that has not followed."""

from webhook.placement.pods import PodInfo

_SECONDS = 10.0  # an eviction follows within moments, unless the extender has died in between


class UntrackedPods:
    def __init__(self) -> None:
        self._pods: dict[str, tuple[PodInfo, float]] = {}

    def see(self, uid: str, pod: PodInfo | None, now: float) -> None:
        old = self._pods.pop(uid, None)
        if pod and pod.is_untracked and not pod.terminating:
            self._pods[uid] = pod, old[1] if old else now

    def overdue(self, now: float) -> list[PodInfo]:
        """A pod that has succeeded cannot wait: its Job would run it again."""
        return [pod for pod, since in self._pods.values() if pod.finished or now >= since + _SECONDS]
