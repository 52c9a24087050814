"""The guard pods and stand-in pods that the watch shows."""

from webhook.model import keys
from webhook.placement.pods import PodInfo

_INHERITED_SECONDS = 15.0  # kube-scheduler's longest backoff is 10
_ARRIVAL_SECONDS = 3.0  # for a controller to create a replacement


class GuardPods:
    def __init__(self) -> None:
        self._pods: dict[str, PodInfo] = {}
        self._inherited: set[str] = set()
        self._inherited_at = 0.0
        # A guard is named for what it holds, so a deleted one may be wanted again before the watch shows it gone.
        self._deleted: set[str] = set()

    def see(self, uid: str, pod: PodInfo | None) -> None:
        old = self._pods.pop(uid, None)
        if pod:
            self._pods[uid] = pod
        elif old:
            self._deleted.discard(old.name)

    def set_deleted(self, name: str, is_deleted: bool) -> None:
        if is_deleted and any(pod.name == name for pod in self._pods.values()):
            self._deleted.add(name)
        else:
            self._deleted.discard(name)

    def inherit(self, now: float) -> None:
        self._inherited, self._inherited_at = {pod.name for pod in self._pods.values()}, now

    def removable(self, now: float, *, are_pods_waiting: bool) -> dict[str, str]:
        """Nothing says whom the last extender's guards are for, so they stay until pending pods have been retried."""
        if now > self._inherited_at + (_INHERITED_SECONDS if are_pods_waiting else _ARRIVAL_SECONDS):
            self._inherited.clear()
        return {pod.name: pod.nominated or pod.node for pod in self._pods.values() if pod.name not in self._inherited}

    def schedulers_on(self, node: str) -> set[str]:
        return {pod.scheduler for pod in self._pods.values() if pod.nominated == node and not pod.terminating}

    def is_on(self, node: str) -> bool:
        return any(node in (pod.nominated, pod.node) and not pod.terminating for pod in self._pods.values())

    def is_bound_to(self, node: str) -> bool:
        return any(pod.node == node and not pod.terminating for pod in self._pods.values())

    @property
    def names(self) -> set[str]:
        return {pod.name for pod in self._pods.values()}

    @property
    def stand_ins(self) -> set[str]:
        """Their names. They have a guard's label, but no guard is a pod of our own scheduler."""
        return {pod.name for pod in self._pods.values() if pod.scheduler == keys.SCHEDULER}

    @property
    def nominated(self) -> set[str]:
        """The names of the guards that are nominated to a node, or bound to one."""
        placed = {pod.name for pod in self._pods.values() if (pod.nominated or pod.node) and not pod.terminating}
        return placed - self._deleted
