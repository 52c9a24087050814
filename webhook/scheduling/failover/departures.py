"""For a pod that is restarted and does not fail over, keeps both the capacity that it leaves and its backup room.

Nothing says whether a pod will be replaced, so after a scale-down they are kept for a few seconds too.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import VacatedCapacity
from webhook.scheduling.failover.replacements import is_successor

_ARRIVAL_SECONDS = 5.0  # for a controller to create the next pod, once the old ones are gone
_BINDING_SECONDS = 60.0  # for that pod to be bound
_SETTLE_SECONDS = 1.0  # for a binding that another scheduler began before it saw the guard
_GUARD_SECONDS = 3.0  # after which the successor goes ahead with no guard
_OTHERS_SECONDS = 300.0  # for the other old pods to go. No quota counts this capacity, so the wait is limited


class Departures:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._table = cache.reservations
        self._succeeded: set[str] = set()  # the UIDs of terminating pods whose successors are bound
        self._settled_at: dict[str, float] = {}  # by UID
        self._clocks: dict[str, tuple[float, float]] = {}  # by UID: when it had gone, and when its successor is due

    def all(self) -> list[VacatedCapacity]:
        return self._table.all(VacatedCapacity)

    def resume(self) -> None:
        self._table.remove(*self.all())

    def forget(self, uid: str) -> None:
        self._succeeded.discard(uid)

    def forget_node(self, name: str) -> None:
        for row in self.all():
            if row.node == name:
                self._table.remove(row)
            elif row.backup == name:
                self._table.put(replace(row, backup=None))

    def reserve(self, pod: PodInfo, backup: str | None) -> None:
        if not self._table.of(VacatedCapacity, pod.uid) and pod.uid not in self._succeeded:
            is_settled = not self._cache.settings.dedicated  # a scheduler does not race with itself
            self._table.put(
                VacatedCapacity(pod.uid, pod.uid, pod.node, pod.request, pod, backup, is_settled=is_settled)
            )

    def is_settling(self, uid: str) -> bool:
        """Whether the pending pod is about to get the capacity of the one that it succeeds."""
        return any(row.assignee == uid and not row.is_settled for row in self.all())

    def give_up(self, row: VacatedCapacity) -> None:
        """The pod fails over after all. Its successor may be waiting already."""
        self._table.remove(row)
        if row.backup:
            self._cache.freed.add(row.backup)

    def assign(self, pod: PodInfo) -> VacatedCapacity | None:
        """Gives a pending pod the capacity of a pod that it succeeds, preferring one that is already gone."""
        rows = self.all()
        if own := next((row for row in rows if row.assignee == pod.uid), None):
            return own
        free = (row for row in rows if row.assignee is None and is_successor(pod, row.pod))
        if row := min(free, key=lambda row: self._cache.is_bound(row.pod), default=None):
            row = replace(row, assignee=pod.uid)
            self._table.put(row)
        return row

    def unassign(self, uid: str, node: str) -> VacatedCapacity | None:
        """A pending pod has been bound to the node, or deleted. Returns the reservation that its binding has ended."""
        rows = self.all()
        own = next((row for row in rows if row.assignee == uid), None)
        if own and node:
            self._table.consume(own)
            if self._cache.is_bound(own.pod):
                self._succeeded.add(own.name)
            return own
        if own:
            self._table.put(replace(own, assignee=None))
        return None

    def reconcile(self) -> None:
        """Recreate makes no pod until all of the old ones are gone, so the clock starts then.

        It stands still while a successor waits for the node to come back.
        """
        self._settle()
        cache, rows = self._cache, self.all()
        stopping = {row.pod.spec.family for row in rows if self._is_stopping(row)}
        before, self._clocks = self._clocks, {}
        for row in rows:
            expires = math.inf
            if not self._is_stopping(row) and (row.assignee is None or cache.is_available(row.node)):
                gone_at, due_at = before.get(row.name, (cache.now, math.inf))
                due_at = gone_at + _OTHERS_SECONDS if row.pod.spec.family in stopping else min(due_at, cache.now)
                self._clocks[row.name] = gone_at, due_at
                expires = due_at + (_BINDING_SECONDS if row.assignee else _ARRIVAL_SECONDS)
            if expires != row.expires:
                self._table.put(replace(row, expires=expires))

    def guarded(self) -> Iterable[VacatedCapacity]:
        """In a shared scheduler a guard would stop the successor too, so its handover's guard takes over."""
        is_dedicated = self._cache.settings.dedicated
        return (row for row in self.all() if is_dedicated or not self._table.is_planned(row))

    def _settle(self) -> None:
        """A pod that stops at once leaves its capacity open to other pods until the guard is there."""
        cache, before, self._settled_at = self._cache, self._settled_at, {}
        for row in self.all():
            if row.is_settled:
                continue
            seconds = _SETTLE_SECONDS if cache.guards.is_on(row.node) else _GUARD_SECONDS
            self._settled_at[row.name] = min(before.get(row.name, math.inf), cache.now + seconds)
            if cache.now >= self._settled_at[row.name]:
                self._table.put(replace(row, is_settled=True))
                cache.freed.add(row.node)

    def _is_stopping(self, row: VacatedCapacity) -> bool:
        """A StatefulSet waits for its pod however long that takes."""
        is_awaited = row.name not in self._cache.stuck or self._cache.stateful_sets.awaits(row.pod)
        return is_awaited and self._cache.is_bound(row.pod)
