"""Room that a running job's task has left, kept until its replacement is planned.

A controller takes seconds to minutes to make one. A waiting job that got in first would cost the whole job its nodes.
"""

from collections import Counter
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import PodGroup
from webhook.training.runs import current_run

_KEEP_SECONDS = 400.0  # a Job's longest backoff is 360


class _Vacancy(NamedTuple):
    pod: PodInfo
    until: float


class Vacancies:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._open: dict[PodGroup, list[_Vacancy]] = {}

    def note(self, group: PodGroup, pod: PodInfo, now: float) -> None:
        if pod.is_replaceable and pod.spec.intent.all_or_nothing and not group.gave_back:
            self._open.setdefault(group, []).append(_Vacancy(pod, now + _KEEP_SECONDS))

    def close(self, group: PodGroup) -> None:
        self._keep(group, [])

    def expire(self, now: float) -> None:
        for group, vacancies in list(self._open.items()):
            lacking = Counter({w.ref: w.wanted for w in current_run(group.workloads.values()) if not w.suspended})
            lacking.subtract(pod.owner for pod, _ in group.placed)
            kept = []
            for vacancy in reversed(vacancies):
                lacking[vacancy.pod.owner] -= 1
                if lacking[vacancy.pod.owner] >= 0 and now < vacancy.until:
                    kept.append(vacancy)
            self._keep(group, kept[::-1])

    def kept_from(self, group: PodGroup) -> dict[str, list[PodInfo]]:
        """The tasks that have left, by node. A higher priority may take the room, as it might have evicted them."""
        gone: dict[str, list[PodInfo]] = {}
        for other, vacancies in self._open.items():
            for pod, _ in vacancies if other is not group else ():
                if pod.priority >= group.priority:
                    gone.setdefault(pod.node, []).append(pod)
        return gone

    def _keep(self, group: PodGroup, kept: list[_Vacancy]) -> None:
        before = self._open.pop(group, [])
        if len(before) > len(kept):
            self._cache.freed.update(vacancy.pod.node for vacancy in before)
        if kept:
            self._open[group] = kept
