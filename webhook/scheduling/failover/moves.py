"""Which pods are being moved, and how soon more may be."""

import math
from collections.abc import Collection, Iterable

from webhook.model.workloads import Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.planner.inputs import Preemption

_INTERVAL_SECONDS = 10.0  # between moves in one namespace
REST_SECONDS = 600.0  # before a workload that was moved takes part in another move


class Moves:
    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._replacements = replacements
        self._moved_at: dict[Ref, float] = {}

    def resume(self, pods: Iterable[PodInfo]) -> None:
        """The replacements have resumed already, so they know which pods were moved, and when."""
        being_moved = self._replacements.being_moved()
        for pod in pods:
            at = self._replacements.arrived_at(pod.uid, is_move=True)
            if pod.uid in being_moved and pod.terminating:  # a move that has evicted nobody is planned afresh
                at = self._cache.now
            if at > self._moved_at.get(pod.spec.family, -math.inf):
                self._moved_at[pod.spec.family] = at

    def begin(self, preemption: Preemption) -> None:
        for pod, node in preemption.moves:
            self.reserve(pod, node)

    def reserve(self, pod: PodInfo, node: str) -> None:
        self._replacements.reserve(pod, node, is_move=True)
        self._moved_at[pod.spec.family] = self._cache.now

    def cancel(self, preemption: Preemption) -> None:
        for pod, _ in preemption.moves:
            self._replacements.cancel(pod.uid)
            self._moved_at.pop(pod.spec.family, None)

    def lately_moved(self) -> Collection[Ref]:
        self._moved_at = {ref: at for ref, at in self._moved_at.items() if self._cache.now < at + REST_SECONDS}
        return self._moved_at.keys()

    def next_move_at(self, pod: PodInfo) -> float:
        times = (at for ref, at in self._moved_at.items() if ref.namespace == pod.namespace)
        return max(times, default=-math.inf) + _INTERVAL_SECONDS
