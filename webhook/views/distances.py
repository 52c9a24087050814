"""How far a placed pod is from each of its anchors."""

from webhook.model.bounds import PEERS, Bound
from webhook.model.workloads import JobKey
from webhook.placement.distances import diameter
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.views.view import View


class Distance(View, frozen=True):
    anchor: str
    limit_ms: float
    delay_ms: float | None
    source: str | None

    @property
    def holds(self) -> bool:
        return self.delay_ms is not None and self.delay_ms <= self.limit_ms


class Distances:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._diameters: dict[JobKey | None, int | None] = {}

    def of(self, pod: PodInfo) -> list[Distance]:
        return [self._distance(pod, bound) for bound in pod.scheduling.intent.bounds] if pod.scheduling else []

    def _distance(self, pod: PodInfo, bound: Bound) -> Distance:
        cache, source = self._cache, None
        if bound.kind == PEERS:
            delay = self._diameter(pod)
        else:
            known = (cache.delays.sourced(pod.node, anchor) for anchor in cache.anchors.nodes(bound, pod))
            delay, source = min(filter(None, known), default=(None, None))
        return Distance(bound.anchor, bound.limit / 1000, None if delay is None else delay / 1000, source)

    def _diameter(self, pod: PodInfo) -> int | None:
        if pod.job not in self._diameters:
            peers = (other for other in self._cache.bound_in(pod.namespace).values() if other.job == pod.job)
            self._diameters[pod.job] = diameter(self._cache.delays, (peer.node for peer in peers))
        return self._diameters[pod.job]
