"""Reserves backup room for the replacement of a pod whose node has failed, or that is being moved.

The old pod records the reservation, and the new pod why it came, so that both outlast a restart.
"""

import math
from collections.abc import Iterable, Set
from dataclasses import replace

from webhook.model import keys
from webhook.model.records import Record
from webhook.model.resources import fits, total
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Replacement

_KEEP_SECONDS = 120.0  # how long a controller gets to create the replacement
_ARRIVAL_SECONDS = 3.0  # how long it usually takes
_MOVING, _REPLACED = "Moving", "Replaced"
_AFTER_MOVE = Record(keys.REPLACEMENT_CONDITION, "False", "AfterMove", "The pod replaces one that was moved.")
_AFTER_FAILOVER = Record(keys.REPLACEMENT_CONDITION, "False", "AfterFailover", "The pod replaces one that failed over.")


def is_successor(pod: PodInfo, old: PodInfo) -> bool:
    return pod.spec.family == old.spec.family and (pod.owner.kind != STATEFUL_SET or pod.name == old.name)


class Replacements:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._table = cache.reservations
        self._replaced: set[str] = set()  # a pod on a dead node lingers long after it has been replaced
        self._arrived: dict[str, tuple[bool, float]] = {}  # by a replacement's UID: whether by a move, and when

    def all(self) -> list[Replacement]:
        return self._table.all(Replacement)

    def of(self, uid: str) -> Replacement | None:
        """By the UID of the pod to be replaced."""
        return self._table.of(Replacement, uid).get(uid)

    def being_moved(self) -> set[str]:
        return {row.name for row in self.all() if row.is_move}

    def resume(self, pods: Iterable[PodInfo]) -> None:
        """Another extender may have acted since this one last did, so only the pods' records count."""
        self._table.remove(*self.all())
        self._replaced.clear()
        self._arrived.clear()
        for pod in pods:
            if (record := pod.spec.replacement) is None:
                continue
            if record.reason == _REPLACED:
                self._replaced.add(pod.uid)
            elif record.reason in (_AFTER_MOVE.reason, _AFTER_FAILOVER.reason):
                age = max(0.0, self._cache.wall_time - pod.bound_at)
                self._arrived[pod.uid] = record.reason == _AFTER_MOVE.reason, self._cache.now - age
            elif record.node:
                self.reserve(pod, record.node, is_move=record.reason == _MOVING)

    def resume_assigned(self, pods: Iterable[PodInfo]) -> None:
        """A pending pod records its own node, as the pod that it replaces may be gone."""
        for pod in pods:
            record = pod.spec.planned
            if not pod.node and not pod.job and record and record.node and not self.assign(pod):
                name = f"before {pod.uid}"
                self._table.put(Replacement(name, name, record.node, pod.request, pod, assignee=pod.uid))

    def record(self, pod: PodInfo) -> Record | None:
        """What the pod's status should say, if anything."""
        if row := self.of(pod.uid):
            text = f"Capacity for its replacement is reserved on node {row.node}."
            return Record(keys.REPLACEMENT_CONDITION, "True", _MOVING if row.is_move else "NodeLost", text, row.node)
        if pod.uid in self._replaced:
            return Record(keys.REPLACEMENT_CONDITION, "False", _REPLACED, "Nothing is reserved any longer.")
        if pod.uid in self._arrived:
            is_move, _ = self._arrived[pod.uid]
            return _AFTER_MOVE if is_move else _AFTER_FAILOVER
        return pod.spec.replacement and Record(keys.REPLACEMENT_CONDITION, "False", "Staying", "The pod stays.")

    def reserve(self, pod: PodInfo, node: str, *, is_move: bool = False) -> None:
        if self.of(pod.uid) is None and pod.uid not in self._replaced:
            self._table.put(Replacement(pod.uid, pod.uid, node, pod.request, pod, is_move))

    def is_replaced(self, uid: str) -> bool:
        return uid in self._replaced

    def is_secured(self, uid: str) -> bool:
        """Whether the reservation is recorded and held by placeholders, so that the pod can safely go."""
        row = self.of(uid)
        pod = row and self._cache.bound_in(row.pod.namespace).get(uid)
        if not (row and pod and self.record(pod) == pod.spec.replacement):
            return False
        placeholders = self._cache.placeholders.get(row.node, {}).values()
        held = total(each.request for each in placeholders if not each.terminating)
        owed = total(self._table.for_replacements().get(row.node, {}).values())
        return fits(self._cache.devices.on_node(row.node, owed), held)

    def assign(self, pod: PodInfo) -> Replacement | None:
        """Gives the pod the reservation of one that is leaving. A second replica or a rollout replaces nobody."""
        rows = self.all()
        if own := next((row for row in rows if row.assignee == pod.uid), None):
            return own
        for row in rows:
            if is_successor(pod, row.pod) and row.assignee is None and not self._cache.is_staying(row.pod):
                assigned = replace(row, assignee=pod.uid)
                self._table.put(assigned)
                self._arrived[pod.uid] = row.is_move, self._cache.now
                return assigned
        return None

    def is_awaited(self, pod: PodInfo) -> bool:
        return any(row.assignee is None and row.pod.spec.family == pod.spec.family for row in self.all())

    def unassign(self, uid: str, *, is_bound: bool) -> Replacement | None:
        """A pending pod has been bound, or deleted. Returns the reservation that its binding has ended."""
        arrival = self._arrived.pop(uid, None)
        if arrival and is_bound:
            self._arrived[uid] = arrival[0], self._cache.now
        for row in self.all():
            if row.assignee == uid and is_bound:
                self._table.consume(row)
                self.note_ended(row)
                return row
            if row.assignee == uid:
                self._table.put(replace(row, assignee=None))
        return None

    def has_left_room(self, row: Replacement) -> bool:
        """Whether its pod is leaving a node that has come back, where the replacement may need a backup."""
        return not row.is_move and not self._cache.is_staying(row.pod) and self._cache.is_available(row.pod.node)

    def cancel(self, uid: str) -> None:
        if row := self.of(uid):
            self._table.remove(row)

    def note_ended(self, row: Replacement) -> None:
        if row.name in self._cache.bound_in(row.pod.namespace):
            self._replaced.add(row.name)

    def forget(self, uid: str) -> None:
        self._replaced.discard(uid)

    def arrived_at(self, uid: str, *, is_move: bool) -> float:
        """When the pod took the place of one that was moved, or else of one whose node was lost."""
        was_move, at = self._arrived.get(uid, (is_move, -math.inf))
        return at if was_move == is_move else -math.inf

    def give_up(self, nodes: Set[str]) -> None:
        """The backup room on these nodes is lost, so the pods that are still there need other backups."""
        self._table.remove(*(row for row in self.all() if row.node in nodes and self._cache.is_staying(row.pod)))

    def reconcile(self, being_moved: Set[str]) -> None:
        """Ends the reservations that are no longer needed, and starts the clock of those whose pod has left."""
        for row in self.all():
            pod = self._cache.bound_in(row.pod.namespace).get(row.name)
            if pod and not pod.terminating:
                stays = row.name not in being_moved if row.is_move else self._cache.is_up(pod.node)
                if stays or not self._cache.is_available(row.node):
                    self._table.remove(row)
            elif not self._cache.is_up(row.node):
                self._table.remove(row)
                self.note_ended(row)
            elif pod and row.assignee and not self._cache.is_up(pod.node) and self._lacks_anchor(row):
                self._table.put(replace(row, expires=math.inf))
            elif pod and self._cache.stateful_sets.awaits(pod):
                if row.expires != math.inf:  # the StatefulSet has been made again
                    self._table.put(replace(row, expires=math.inf))
            elif row.expires == math.inf:
                self._table.put(replace(row, expires=self._cache.now + _KEEP_SECONDS))

    def busy_nodes(self) -> set[str]:
        """The nodes to which a replacement is on its way."""
        soon = self._cache.now + _KEEP_SECONDS - _ARRIVAL_SECONDS
        rows = (row for row in self.all() if row.assignee or soon < row.expires < math.inf)
        return {row.node for row in rows if not self._lacks_anchor(row)}

    def _lacks_anchor(self, row: Replacement) -> bool:
        """One that has failed too may take long to come back, as a StatefulSet's pod does."""
        return row.node not in (self._cache.reach(row.pod) or ())
