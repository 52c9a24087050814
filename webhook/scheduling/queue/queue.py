"""The order in which pod groups are planned: by priority, then by age.

A group is *queued* when its last decision may be out of date. A queued group is in the active heap, or in backoff
until a deadline. Apart from that, a group that has found no plan is *unschedulable*: it is filed under its demand,
and freed capacity queues it only if a hint says that it could help.
"""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from itertools import count

from webhook.model.resources import Resources
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.freed import Freed
from webhook.scheduling.cache.reservations import Rank
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.queue.hints import Demand, NodeHint, Unschedulable, could_fit
from webhook.scheduling.waits import LACK_OF_CAPACITY

# A finished job's pods go one by one. Without a pause a small job would always get in ahead of an earlier, larger one.
_QUIET_SECONDS = 1.0
_MAX_PAUSE_SECONDS = 5.0
# A gain that is not enough still changes the figures of a wait. They are refreshed soon, but at a bounded rate.
_MIN_REFRESH_SECONDS = 2.0
_REFRESHES_PER_SECOND = 5
# New nodes come by the hundred, and each changes several times. They have a group planned at most this often.
_NODE_PAUSE_SECONDS = 1.0
_SHORT_QUEUE = 8
_MAX_HINTS = 20_000  # nodes times groups. Past that, waking them all holds the lock for less time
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
        self._woken_for: dict[PodGroup, set[frozenset[Freed]]] = {}  # in batches that groups share
        self._hinted: set[PodGroup] = set()  # queued by hints alone, which are checked again when its turn comes
        self._changed_nodes: set[str] = set()  # since freed capacity was last looked at
        self._for_nodes: dict[PodGroup, float] = {}  # queued by changes to nodes alone, and when each is due
        self._planned_for_nodes_at: dict[PodGroup, float] = {}
        self._least: Resources | None = None
        self._oldest_lacking: PodGroup | None = None

    def __contains__(self, group: PodGroup) -> bool:
        return group in self._queued_at

    @property
    def is_short(self) -> bool:
        return len(self._active) <= _SHORT_QUEUE

    def add(self, group: PodGroup) -> None:
        self._hinted.discard(group)
        self._for_nodes.pop(group, None)
        self._enqueue(group)

    def remove(self, group: PodGroup) -> None:
        self._dequeue(group)
        self._planned_for_nodes_at.pop(group, None)
        self.set_demand(group, None)

    def set_demand(self, group: PodGroup, demand: Demand | None, shortfall: int = 0) -> None:
        """Files the group as unschedulable, or with None, as no longer so."""
        if old := self._unschedulable.pop(group, None):
            del self._by_demand[old.demand][group]
            if not self._by_demand[old.demand]:
                del self._by_demand[old.demand]
        self._hinted.discard(group)
        self._refresh.set(group, self._cache.now + _MAX_UNSCHEDULABLE_SECONDS if demand else math.inf)
        if demand:
            self._unschedulable[group] = Unschedulable(demand, shortfall)
            self._by_demand.setdefault(demand, {})[group] = None
        self._oldest_lacking = None
        if old or demand:
            self._least = None

    def demands(self) -> list[tuple[PodGroup, Demand]]:
        return [(group, entry.demand) for group, entry in self._unschedulable.items()]

    def note_bound(self, pod: PodInfo) -> None:
        """A planned pod cannot be a victim, but a bound one can."""
        if any(pod.priority < demand.preempting for demand in self._by_demand if demand.preempting is not None):
            self._cache.freed.add(pod.node)

    def note_node(self, name: str) -> None:
        """The node has come, gone or changed."""
        if self._unschedulable:
            self._changed_nodes.add(name)
            self.refresh_soon(self._unschedulable)

    def refresh_soon(self, groups: Iterable[PodGroup]) -> None:
        """For unschedulable groups that have no better chance than before, but whose waits may be out of date."""
        at = self._cache.now + max(_MIN_REFRESH_SECONDS, len(self._unschedulable) / _REFRESHES_PER_SECOND)
        for group in groups:
            self._refresh.set(group, min(self._refresh.get(group), at))

    def wake_for_freed_capacity(self) -> None:
        changes = self._cache.freed.take()
        changed, self._changed_nodes = self._changed_nodes, set()
        of_nodes = {node: changes.pop(node) for node in changed if node in changes and not changes[node].amount}
        if changes and self._unschedulable:
            self._wake_for_pods(changes)
        if of_nodes and self._unschedulable:
            self._wake_for_nodes(of_nodes)

    def _wake_for_pods(self, changes: Mapping[str, Freed]) -> None:
        everything, hints = frozenset(changes.values()), self._hints(changes)
        is_burst = len(hints) * len(self._unschedulable) > _MAX_HINTS
        for demand, groups in self._by_demand.items():
            if demand.is_woken_by_all or is_burst:
                for group in groups:
                    self._wake(group, everything, is_sure=True)
                continue
            if demand.is_withheld:
                self.refresh_soon(groups)
            for node, hint in hints.items():
                if slots := hint.slots(demand, changes[node]):
                    is_counted = demand.is_beyond_preemption and changes[node].priority < (demand.preempting or 0)
                    self._note_gain(groups, changes[node], hint.domain(demand), 0 if is_counted else slots)

    def _wake_for_nodes(self, changes: Mapping[str, Freed]) -> None:
        """If a change helps by a rule that only kube-scheduler knows, it tries the pods again, and so tells us."""
        everything, hints = frozenset(changes.values()), self._hints(changes)
        is_burst = len(hints) * len(self._unschedulable) > _MAX_HINTS
        for demand, groups in self._by_demand.items():
            is_sure = demand.is_unforeseeable or is_burst
            for group in groups if is_sure else self._helped_by(hints, demand):
                self._woken_for.setdefault(group, set()).add(everything)
                if group not in self._queued_at:
                    self._for_nodes[group] = self._planned_for_nodes_at.get(group, -math.inf) + _NODE_PAUSE_SECONDS
                    self._hinted.add(group)
                    self._enqueue(group)
                if is_sure:
                    self._hinted.discard(group)

    def _helped_by(self, hints: Mapping[str, NodeHint], demand: Demand) -> list[PodGroup]:
        gains: Counter[Hashable] = Counter()
        for hint in hints.values():
            if slots := hint.slots(demand):
                gains[hint.domain(demand)] += slots
        helped = {
            group: None
            for domain, slots in gains.items()
            for group in self._by_demand[demand]
            if self._unschedulable[group].gain(domain, slots)
        }
        return list(helped) if helped and could_fit(self._cache, demand) else []

    def peek(self, skipping: Collection[PodGroup]) -> PodGroup | None:
        """The first group that is due. It might take a new node, so it ends the pauses of the groups ahead of it."""
        first = self._first_due(skipping)
        if first is None:
            return None
        paused = [group for group, at in self._for_nodes.items() if at > self._cache.now and group.rank < first.rank]
        for group in paused:
            self._for_nodes[group] = self._cache.now
            self._enqueue(group)
        return self._first_due(skipping) if paused else first

    def _first_due(self, skipping: Collection[PodGroup]) -> PodGroup | None:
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
        batches, is_hinted = self._woken_for.get(group, ()), group in self._hinted
        is_for_nodes = group in self._for_nodes
        self._dequeue(group)
        if is_hinted:
            is_overtaker, demand = self._behind(group.rank), self._unschedulable[group].demand
            nodes = {freed.node for batch in batches for freed in batch}
            if not any(NodeHint(self._cache, node, is_overtaker).slots(demand) for node in nodes):
                return False
            if is_for_nodes and not could_fit(self._cache, demand):
                return False
        if is_for_nodes:
            self._planned_for_nodes_at[group] = self._cache.now
        return True

    def freed_for_others(self, group: PodGroup) -> frozenset[Freed]:
        """The capacity that has woken groups ahead of this one, which have yet to look at it."""
        ahead = {batch for other, batches in self._woken_for.items() if other.rank < group.rank for batch in batches}
        return frozenset().union(*ahead)

    def _hints(self, nodes: Iterable[str]) -> dict[str, NodeHint]:
        """Leaves out the nodes that could not take even a pod that asked for the least of each resource."""
        if self._least is None:
            requests = [pod.request for demand in self._by_demand for pod, _ in demand.pod_sets]
            self._least = {resource: min(each.get(resource, 0) for each in requests) for resource in requests[0]}
        least = {resource: amount for resource, amount in self._least.items() if amount}
        highest = max((demand.preempting for demand in self._by_demand if demand.preempting is not None), default=None)
        is_overtaker = self._behind(min(group.rank for group in self._unschedulable))
        hints = {node: NodeHint(self._cache, node, is_overtaker) for node in nodes}
        return {node: hint for node, hint in hints.items() if hint.could_take_any(least, highest)}

    def _note_gain(self, groups: Iterable[PodGroup], freed: Freed, domain: Hashable, slots: int) -> None:
        for group in groups:
            entry = self._unschedulable[group]
            if not entry.gained:
                self.refresh_soon([group])
            if entry.gain(domain, slots):
                self._wake(group, frozenset([freed]), is_sure=False)

    def _wake(self, group: PodGroup, batch: frozenset[Freed], *, is_sure: bool) -> None:
        self._woken_for.setdefault(group, set()).add(batch)
        if is_sure:
            self.add(group)
        elif group not in self._queued_at:
            self._hinted.add(group)
            self._enqueue(group)
        elif self._for_nodes.pop(group, None) is not None:
            self._enqueue(group)

    def _enqueue(self, group: PodGroup) -> None:
        self._queued_at.setdefault(group, self._cache.now)
        self._backoff.discard(group)
        self._incoming[group] = None

    def _dequeue(self, group: PodGroup) -> None:
        self._queued_at.pop(group, None)
        self._incoming.pop(group, None)
        self._woken_for.pop(group, None)
        self._for_nodes.pop(group, None)
        self._hinted.discard(group)
        self._active.pop(self._serial_of.pop(group, -1), None)
        self._backoff.discard(group)

    def _due_at(self, group: PodGroup) -> float:
        due_at = max(group.state.backoff_until, self._for_nodes.get(group, 0.0))
        pause_until = min(self._cache.last_departure + _QUIET_SECONDS, self._queued_at[group] + _MAX_PAUSE_SECONDS)
        if pause_until > self._cache.now and _lacks_capacity(group) and self._is_behind_one_that_lacks(group):
            return max(due_at, pause_until)
        return due_at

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
