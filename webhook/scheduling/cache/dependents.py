"""Where the running pods that depend on each anchor are, so that placing the anchor need not look at every pod."""

from collections import Counter
from collections.abc import Mapping

from webhook.model import bounds
from webhook.placement.pods import PodInfo

Dependents = Mapping[tuple[str, int], int]  # how many pods, by their node and their bound's limit


class DependentIndex:
    def __init__(self) -> None:
        self._pods: dict[str, PodInfo] = {}
        self._counts: dict[str, dict[tuple[str, str], Counter[tuple[str, int]]]] = {}

    def see(self, uid: str, pod: PodInfo | None) -> None:
        """Takes the pod as it is now bound, or None."""
        if old := self._pods.pop(uid, None):
            self._count(old, -1)
        if pod and pod.scheduling and pod.spec.intent.bounds and not pod.terminating:
            self._pods[uid] = pod
            self._count(pod, 1)

    def within(self, namespace: str) -> Mapping[tuple[str, str], Dependents]:
        """By the anchor's kind and name."""
        return self._counts.get(namespace, {})

    def _count(self, pod: PodInfo, change: int) -> None:
        anchors = self._counts.setdefault(pod.namespace, {})
        for kind, name, limit in pod.spec.intent.anchored:
            if kind == bounds.NODE:
                continue
            counts = anchors.setdefault((kind, name), Counter())
            counts[pod.node, limit] += change
            if not counts[pod.node, limit]:
                del counts[pod.node, limit]
            if not counts:
                del anchors[kind, name]
        if not anchors:
            del self._counts[pod.namespace]
