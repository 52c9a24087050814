"""Keeps small jobs from starving a large one: room that it could have but for them is claimed as they end."""

from collections.abc import Iterable, Iterator, Mapping

from webhook.model.resources import Resources, add
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import PodGroup

# Some pods never end, so a claim lapses. Each lasts twice as long as the last, so any job that does end is outwaited.
_FIRST_CLAIM_SECONDS = 900.0


class Claims:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._rooms: dict[PodGroup, Mapping[str, Resources]] = {}
        self._since: dict[PodGroup, float] = {}

    def set(self, group: PodGroup, claim: Mapping[str, Resources], now: float) -> None:
        old = self._rooms.pop(group, {})
        if old != claim:
            self._cache.freed.update(old)
        if claim:
            self._rooms[group] = claim
            self._since.setdefault(group, now)
        else:
            self._since.pop(group, None)

    def ahead_of(self, group: PodGroup) -> dict[str, dict[str, int]]:
        claimed: dict[str, dict[str, int]] = {}
        # Part of a job that is left waiting holds room for nothing, so no claim keeps it from finishing.
        for other, claim in self._rooms.items() if self._rooms and not group.placed else ():
            for node, amount in claim.items() if other.rank < group.rank else ():
                add(claimed.setdefault(node, {}), amount)
        return claimed

    def expire(self, now: float) -> list[PodGroup]:
        lapsed = [g for g, since in self._since.items() if now > since + _FIRST_CLAIM_SECONDS * 2**g.lapsed_claims]
        for group in lapsed:
            group.lapsed_claims, group.overtaken_from = group.lapsed_claims + 1, now
            self.set(group, {}, now)
        return lapsed


def overtakers(group: PodGroup, groups: Iterable[PodGroup]) -> Iterator[tuple[PodInfo, str]]:
    """Later groups' pods that got room while this one waited. Were it not for them it might fit by now."""
    since = max(group.overtaken_from, min((pod.created for pod in group.pending), default=float("inf")))
    for other in groups if group.is_job else ():
        if other.rank > group.rank:
            yield from ((hold.pod, hold.node) for hold in other.holds.values())
            ours = (pod for pod in other.pods.values() if pod.node and pod.scheduler in other.schedulers)
            yield from ((pod, pod.node) for pod in ours if pod.bound_at >= since)
