"""Nodes and pods that only kube-scheduler has mentioned. Its cache may be ahead of ours, so they count for a while."""

from collections.abc import Iterable

from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.event_handlers import Observer

_SECONDS = 30.0


class Hearsay:
    def __init__(self, cache: ClusterCache, observer: Observer) -> None:
        self._cache = cache
        self._observer = observer
        # Until when, by name and by UID. An entry goes when the watch reports the object.
        self.nodes: dict[str, float] = {}
        self.pods: dict[str, float] = {}

    def of_nodes(self, nodes: Iterable[NodeInfo], now: float) -> None:
        for node in nodes:
            if node.name not in self._cache.nodes or node.name in self.nodes:
                self.nodes[node.name] = now + _SECONDS
                self._observer.node(node.name, node, now)

    def of_pod(self, pod: PodInfo, now: float) -> PodInfo | None:
        """Returns the pod as we then know it. None if we have seen it deleted."""
        known = self._observer.pods.get(pod.uid)
        if known is None and pod.uid in self._observer.deleted:
            return None
        if known is None or pod.uid in self.pods:
            self.pods[pod.uid] = now + _SECONDS
        elif known.scheduling and not known.scheduling.gated:
            return known
        self._observer.pod(pod.uid, pod, now)
        return pod

    def expire(self, now: float) -> None:
        for name in _take_lapsed(self.nodes, now):
            self._observer.node(name, None, now)
        for uid in _take_lapsed(self.pods, now):
            self._observer.pod(uid, None, now)
            self._observer.deleted.pop(uid, None)


def _take_lapsed(entries: dict[str, float], now: float) -> list[str]:
    lapsed = [key for key, until in entries.items() if now > until]
    for key in lapsed:
        del entries[key]
    return lapsed
