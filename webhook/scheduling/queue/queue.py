"""The order in which pod groups are planned: by priority, then by age.

A group is *queued* when its last decision may be out of date. A queued group is in the active heap, or in backoff
until a deadline. Apart from that, a group that has found no plan is *unschedulable*: it is filed under its demand,
and freed capacity queues it only if a hint says that it could help.
"""

import heapq
import math
from collections.abc import Callable, Collection, Hashable
from itertools import count

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Rank
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.queue.hints import Demand, NodeHint, Unschedulable
from webhook.scheduling.waits import LACK_OF_CAPACITY

# A finished job's pods go one by one. Without a pause a small job would always get in ahead of an earlier, larger one.
_QUIET_SECONDS = 1.0
_MAX_PAUSE_SECONDS = 5.0
# A gain that is not enough still changes the figures of a wait. They are refreshed soon, but at a bounded rate.
_MIN_REFRESH_SECONDS = 2.0
_REFRESHES_PER_SECOND = 5
_MAX_UNSCHEDULABLE_SECONDS = 300.0  # as in kube-scheduler, a group is planned this often whatever the hints say


class SchedulingQueue:
    def __init__(self, cache: ClusterCache, rank_of: Callable[[PodInfo], Rank | None]) -> None:
        self._cache = cache
        self._rank_of = rank_of
        self._queued_at: dict[PodGroup, float] = {}
        self._incoming: dict[PodGroup, None] = {}  # not in the heap yet, as a rank is costly while pods arrive
        self._heap: list[tuple[Rank, int]] = []
        self._active: dict[int, PodGroup] = {}  # by the serial of its entry in the heap
        self._serial_of: dict[PodGroup, int] = {}
        self._serials = count()
        self._backoff: Deadlines[PodGroup] = Deadlines()
        self._unschedulable: dict[PodGroup, Unschedulable] = {}
        self._by_demand: dict[Demand, dict[PodGroup, None]] = {}
        self._refresh: Deadlines[PodGroup] = Deadlines()
        self._woken_for: dict[PodGroup, set[str]] = {}  # the freed nodes, for a group that only hints have queued
        self._oldest_lacking: PodGroup | None = None

    def __contains__(self, group: PodGroup) -> bool:
        return group in self._queued_at

    def add(self, group: PodGroup) -> None:
        self._woken_for.pop(group, None)
        self._enqueue(group)

    def remove(self, group: PodGroup) -> None:
        self._dequeue(group)
        self.set_demand(group, None)

    def set_demand(self, group: PodGroup, demand: Demand | None, shortfall: int = 0) -> None:
        """Files the group as unschedulable, or with None, as no longer so."""
        if old := self._unschedulable.pop(group, None):
            del self._by_demand[old.demand][group]
            if not self._by_demand[old.demand]:
                del self._by_demand[old.demand]
        self._woken_for.pop(group, None)
        self._refresh.set(group, self._cache.now + _MAX_UNSCHEDULABLE_SECONDS if demand else math.inf)
        if demand:
            self._unschedulable[group] = Unschedulable(demand, shortfall)
            self._by_demand.setdefault(demand, {})[group] = None
        self._oldest_lacking = None

    def demands(self) -> list[tuple[PodGroup, Demand]]:
        return [(group, entry.demand) for group, entry in self._unschedulable.items()]

    def wake_for_freed_capacity(self) -> None:
        changes = self._cache.freed.take()
        if not changes or not self._unschedulable:
            return
        is_overtaker = self._behind(min(group.rank for group in self._unschedulable))
        for node, freed in changes.items():
            hint = NodeHint(self._cache, node, is_overtaker)
            for demand, groups in self._by_demand.items():
                if demand.is_unpredictable:
                    for group in groups:
                        self.add(group)
                elif slots := hint.slots(demand, freed):
                    is_counted = demand.is_beyond_preemption and freed.priority < (demand.preempting or 0)
                    for group in groups:
                        self._note_gain(group, node, hint.domain(demand), 0 if is_counted else slots)

    def peek(self, skipping: Collection[PodGroup]) -> PodGroup | None:
        """The first group that is due."""
        for group in self._refresh.pop_due(self._cache.now):
            self.add(group)
        self._incoming.update(dict.fromkeys(self._backoff.pop_due(self._cache.now)))
        for group in [group for group in self._incoming if group not in skipping]:
            del self._incoming[group]
            self._active.pop(self._serial_of.get(group, -1), None)
            serial = self._serial_of[group] = next(self._serials)
            self._active[serial] = group
            heapq.heappush(self._heap, (group.rank, serial))
        while self._heap:
            first = self._active.get(self._heap[0][1])
            if first and self.is_due(first):
                return first
            self._active.pop(heapq.heappop(self._heap)[1], None)
            if first and first.state.is_attempted:  # any other is added again when kube-scheduler tries it
                self._backoff.set(first, self._due_at(first))
        return None

    def is_due(self, group: PodGroup) -> bool:
        return group in self._queued_at and group.state.is_attempted and self._due_at(group) <= self._cache.now

    def take(self, group: PodGroup) -> bool:
        """Returns whether the group needs planning: groups ahead of it may have taken what it was woken for."""
        nodes = self._woken_for.get(group)
        self._dequeue(group)
        if nodes is None:
            return True
        is_overtaker = self._behind(group.rank)
        return any(NodeHint(self._cache, node, is_overtaker).slots(self._unschedulable[group].demand) for node in nodes)

    def nodes_freed_for_others(self, group: PodGroup) -> Collection[str]:
        """The nodes that have woken groups ahead of this one, which have yet to look at them."""
        ahead = (nodes for other, nodes in self._woken_for.items() if other.rank < group.rank)
        return set().union(*ahead)

    def _note_gain(self, group: PodGroup, node: str, domain: Hashable, slots: int) -> None:
        entry = self._unschedulable[group]
        if not entry.gained:
            delay = max(_MIN_REFRESH_SECONDS, len(self._unschedulable) / _REFRESHES_PER_SECOND)
            self._refresh.set(group, min(self._refresh.get(group), self._cache.now + delay))
        gained = entry.gained[domain] = entry.gained.get(domain, 0) + slots
        if not slots or gained < entry.shortfall:
            return
        if group not in self._queued_at:
            self._woken_for[group] = set()
            self._enqueue(group)
        if group in self._woken_for:
            self._woken_for[group].add(node)

    def _enqueue(self, group: PodGroup) -> None:
        self._queued_at.setdefault(group, self._cache.now)
        self._backoff.discard(group)
        self._incoming[group] = None

    def _dequeue(self, group: PodGroup) -> None:
        self._queued_at.pop(group, None)
        self._incoming.pop(group, None)
        self._woken_for.pop(group, None)
        self._active.pop(self._serial_of.pop(group, -1), None)
        self._backoff.discard(group)

    def _due_at(self, group: PodGroup) -> float:
        pause_until = min(self._cache.last_departure + _QUIET_SECONDS, self._queued_at[group] + _MAX_PAUSE_SECONDS)
        if pause_until > self._cache.now and _lacks_capacity(group) and self._is_behind_one_that_lacks(group):
            return max(group.state.backoff_until, pause_until)
        return group.state.backoff_until

    def _is_behind_one_that_lacks(self, group: PodGroup) -> bool:
        if self._oldest_lacking is None or not _lacks_capacity(self._oldest_lacking):
            lacking = filter(_lacks_capacity, self._unschedulable)
            self._oldest_lacking = min(lacking, key=lambda other: other.rank, default=group)
        return self._oldest_lacking.rank < group.rank

    def _behind(self, rank: Rank) -> Callable[[PodInfo], bool]:
        return lambda pod: (self._rank_of(pod) or rank) > rank


def _lacks_capacity(group: PodGroup) -> bool:
    is_waiting = group.phase in (Phase.UNSCHEDULABLE, Phase.RELEASING)
    return is_waiting and group.wait is not None and group.wait.reason in LACK_OF_CAPACITY
