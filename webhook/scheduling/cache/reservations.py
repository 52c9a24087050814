"""The one table of capacity that is free in the cluster's eyes, but reserved for something."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from webhook.model.resources import Resources, add, lacking
from webhook.placement.placeholders import Room, at_least, room_of, widest
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.freed import FreedCapacity
from webhook.scheduling.cache.usage import NodeUsage
from webhook.scheduling.clock import Deadlines

Rank = tuple[int, float, int]  # a pod group's place in the queue. The lowest goes first
ByNode = dict[str, dict[str, int]]


@dataclass(frozen=True)
class Reservation:
    """Its class, owner and name identify it."""

    owner: Hashable
    name: str
    node: str
    request: Resources
    expires: float = field(default=math.inf, kw_only=True)


@dataclass(frozen=True)
class PlannedPod(Reservation):
    """A pod of a group's plan. It counts in the node's usage, so no other pod may have the capacity."""

    pod: PodInfo
    is_future: bool = False  # the pod's controller has yet to create it
    is_assumed: bool = False  # kube-scheduler has been given the node, so a binding may be on its way
    is_recovered: bool = False  # read from the pod after a restart, so it is assumed only to be safe


@dataclass(frozen=True)
class StarvedJob(Reservation):
    """Capacity that newer jobs free, for an older job that they block. Groups ahead of that job may use it."""

    rank: Rank


@dataclass(frozen=True)
class DepartedTask(Reservation):
    """What a running job's task left, until its replacement is planned. A higher priority may use it."""

    pod: PodInfo


@dataclass(frozen=True)
class Replacement(Reservation):
    """Backup room for the replacement of a pod whose node is lost, or that is being moved. The pod's UID owns it."""

    pod: PodInfo
    is_move: bool = False
    assignee: str | None = None  # the UID of the replacement, which alone may use it


@dataclass(frozen=True)
class VacatedCapacity(Reservation):
    """What a delay-bound pod leaves on a working node, for its successor. The pod's UID owns it."""

    pod: PodInfo
    backup: str | None  # the node that has the pod's backup room
    assignee: str | None = None  # the UID of the successor
    is_settled: bool = True  # otherwise another scheduler may be binding a pod there, so the successor must wait too


@dataclass(frozen=True)
class PendingPlaceholder(Reservation):
    """A placeholder that is not bound yet. Its node owns it."""

    priority: int
    priority_class: str


@dataclass(frozen=True)
class KeptRoom(Reservation):
    """A node's backup room at one priority, while its placeholders hold less than all of it. The node owns it."""

    priority: int


@dataclass(frozen=True)
class NominatedPod(Reservation):
    """Another scheduler's pod, for which it is preempting. Its node owns it."""


R = TypeVar("R", bound=Reservation)


@dataclass(frozen=True)
class Withheld:
    """The reservations that one pod group must respect, by node. Planned pods are in the nodes' usage already."""

    for_older_jobs: Mapping[str, Resources] = field(default_factory=dict)
    for_pods: Mapping[str, Resources] = field(default_factory=dict)
    backup_room: Mapping[str, Resources] = field(default_factory=dict)  # it counts as far as placeholders lack it
    departed_tasks: Mapping[str, Sequence[PodInfo]] = field(default_factory=dict)  # for their ports and anti-affinity


class ReservationTable:
    """Removing a reservation is what reports its capacity as freed."""

    def __init__(self, usage: NodeUsage, freed: FreedCapacity) -> None:
        self._usage = usage
        self._freed = freed
        self._rows: defaultdict[type, dict[Hashable, dict[str, Any]]] = defaultdict(dict)
        self._deadlines: Deadlines[tuple[type, Hashable, str]] = Deadlines()
        self._withholding: Counter[str] = Counter()

    def of(self, kind: type[R], owner: Hashable) -> Mapping[str, R]:
        return self._rows[kind].get(owner, {})

    def by_owner(self, kind: type[R]) -> Mapping[Hashable, Mapping[str, R]]:
        """A live view."""
        return self._rows[kind]

    def owners(self, kind: type[R]) -> list[Any]:
        return list(self._rows[kind])

    def all(self, kind: type[R]) -> list[R]:
        return [row for rows in self._rows[kind].values() for row in rows.values()]

    def is_withholding(self, node: str) -> bool:
        """Whether the node has a reservation that its usage does not show."""
        return node in self._withholding

    def put(self, row: Reservation) -> None:
        """Adds it, or updates the one of that identity, which must be on the same node."""
        kind = type(row)
        rows = self._rows[kind].setdefault(row.owner, {})
        old = rows.get(row.name)
        assert old is None or old.node == row.node
        rows[row.name] = row
        self._deadlines.set((kind, row.owner, row.name), row.expires)
        if old is None and isinstance(row, PlannedPod):
            self._usage.plan(row.pod, row.node)
        elif old is None:
            self._withholding[row.node] += 1

    def remove(self, *rows: Reservation) -> None:
        for row in rows:
            self.consume(row)
            self._report_freed(row)

    def consume(self, row: Reservation) -> None:
        """Removes a reservation whose capacity is now used as intended, so that nothing is freed."""
        kind = type(row)
        del self._rows[kind][row.owner][row.name]
        if not self._rows[kind][row.owner]:
            del self._rows[kind][row.owner]
        self._deadlines.discard((kind, row.owner, row.name))
        if isinstance(row, PlannedPod):
            self._usage.unplan(row.pod, row.node)
        elif self._withholding[row.node] == 1:
            del self._withholding[row.node]
        else:
            self._withholding[row.node] -= 1

    @contextmanager
    def replacing(self, rows: Iterable[Reservation]) -> Iterator[None]:
        """Removes one owner's reservations of one kind. Only what the block does not reserve again counts as freed."""
        old = list(rows)
        for row in old:
            self.consume(row)
        untouched = set(self.of(type(old[0]), old[0].owner)) if old else set()
        try:
            yield
        finally:
            current = self.of(type(old[0]), old[0].owner) if old else {}
            again = Counter(_extent(row) for name, row in current.items() if name not in untouched)
            for row in old:
                again[_extent(row)] -= 1
                if again[_extent(row)] < 0:
                    self._report_freed(row)

    def remove_expired(self, now: float) -> list[Reservation]:
        expired = [self._rows[kind][owner][name] for kind, owner, name in self._deadlines.pop_due(now)]
        self.remove(*expired)
        return expired

    def withheld_from(self, owner: Hashable, rank: Rank, *, has_started: bool) -> Withheld:
        """A job that has started holds its nodes for nothing until it is whole, so it never yields to an older one."""
        older = () if has_started else (row for row in self.all(StarvedJob) if row.rank < rank)
        tasks = [row for row in self.all(DepartedTask) if row.owner != owner and row.pod.priority >= -rank[0]]
        departed: dict[str, list[PodInfo]] = {}
        for row in tasks:
            departed.setdefault(row.node, []).append(row.pod)
        failover = self.withheld_for_failover(owner, -rank[0])
        unplanned = (row for row in self._vacated_for_others(owner, -rank[0]) if not self.is_planned(row))
        pods = by_node([*tasks, *unplanned, *self.all(PendingPlaceholder), *self.all(NominatedPod)])
        return Withheld(by_node(older), pods, failover.backup_room, departed)

    def _vacated_for_others(self, asking: Hashable, priority: float) -> list[VacatedCapacity]:
        """A workload's successors share what it has left on a node, or with too little for all, none would start."""
        rows = self.all(VacatedCapacity)
        own = [(row.node, row.pod.spec.family) for row in rows if row.assignee == asking]
        usable = {row.name for row in rows if row.assignee and (row.node, row.pod.spec.family) in own}
        others = (row for row in rows if not (row.is_settled and row.name in usable))
        return [row for row in others if row.pod.priority >= priority]

    def withheld_for_failover(self, asking: Hashable = "", priority: float = -math.inf) -> Withheld:
        pending = by_node(self.all(PendingPlaceholder))
        kept = {node: at_least(room, priority) for node, room in self.backup_room(asking).items()}
        return Withheld({}, pending, {node: lacking(kept[node], pending.get(node, {})) for node in kept})

    def backup_room(self, asking: Hashable = "") -> dict[str, Room]:
        """What must stay reserved on each node, whether or not placeholders hold it. A replacement uses its node's."""
        rooms = self.for_replacements(asking)
        own = {row.node for row in self.all(Replacement) if row.assignee == asking}
        for node in set(self.owners(KeptRoom)) - own:
            kept = {row.priority: row.request for row in self.of(KeptRoom, node).values()}
            rooms[node] = widest([rooms[node], kept]) if node in rooms else kept
        return rooms

    def for_replacements(self, asking: Hashable = "") -> dict[str, Room]:
        """Leaves out what is `asking`'s own, and what a replacement's plan already counts."""
        pods: dict[str, list[PodInfo]] = {}
        for row in self.all(Replacement):
            if row.assignee != asking and not self.is_planned(row):
                pods.setdefault(row.node, []).append(row.pod)
        return {node: room_of(each) for node, each in pods.items()}

    def is_planned(self, row: Replacement | VacatedCapacity) -> bool:
        """Whether the pod that it is for is planned on its node."""
        return any(pod.uid == row.assignee for pod in self._usage.planned(row.node))

    def _report_freed(self, row: Reservation) -> None:
        if isinstance(row, PlannedPod | DepartedTask):
            self._freed.add_pod(row.pod, row.node)
        else:
            self._freed.add(row.node, row.request)


def by_node(rows: Iterable[Reservation]) -> ByNode:
    amounts: ByNode = {}
    for row in rows:
        add(amounts.setdefault(row.node, {}), row.request)
    return amounts


def _extent(row: Reservation) -> Hashable:
    return row.node, frozenset(row.request.items())
