"""Backup room: which node covers each delay-bound pod, and the placeholders that should exist for that."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.records import Record
from webhook.model.resources import Resources, add, fits, lacking, largest, less, total
from webhook.placement.cover import Need, backup_room, over_cap
from webhook.placement.placeholders import Add, Remove, next_step
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Placeholder
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import PendingPlaceholder, PlaceholderResize
from webhook.scheduling.failover.needs import Needs
from webhook.scheduling.failover.replacements import Replacements

_BINDING_SECONDS = 20.0  # a placeholder that takes longer is given up, and its node avoided for a while
_AVOID_SECONDS = 60.0
# A failing anchor stops answering probes well before its node is marked down. Backup room has to outlast that.
_UNSURE_SECONDS = 120.0
_RESTART_SECONDS = 5.0  # after a restart, replacements get this long to arrive before any placeholder is removed


class BackupProblem(NamedTuple):
    """A copy for the solver, which runs outside the scheduler's lock."""

    needs: list[Need]
    capacity: dict[str, Resources]


class Backups:
    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._table = cache.reservations
        self._replacements = replacements
        self.cover: dict[str, str] = {}  # by UID: the node on which placeholders are bound for the pod
        self.uncovered: set[str] = set()
        self.target: dict[str, str] = {}  # by UID: the node on which they are meant to be
        self.needs = Needs(cache, (), {}, bool)  # as of the last problem
        self.due_at = math.inf  # when time alone will change something
        self._unbound: dict[str, PodInfo] = {}
        self._requested: dict[str, Resources] = {}  # by name; a LimitRange or a sidecar may have added to it
        self._removing: set[str] = set()
        self._avoided: dict[str, tuple[float, str]] = {}  # nodes that get no new placeholder: until when, and why
        self._unsure: dict[str, float] = {}  # by UID: until when a backup node at an unknown delay counts
        self._shrink_from = 0.0
        self._inherited: dict[str, Resources] = {}  # until then: all the backup room on nodes that pods fail over to
        self._serials = count()

    def resume(self, pods: Iterable[PodInfo]) -> None:
        records = ((pod, pod.spec.backed_up) for pod in pods if pod.node)
        self.cover = {pod.uid: record.node for pod, record in records if record and record.node}
        self.target = dict(self.cover)
        self._table.remove(*self._table.all(PendingPlaceholder), *self._table.all(PlaceholderResize))
        self._removing.clear()
        self._avoided.clear()  # a placeholder that ran out while we could not create it says nothing about its node
        self._shrink_from = self._cache.now + _RESTART_SECONDS

    def see_placeholder(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old:
            self._unbound.pop(old.name, None)
        if old and new is None:
            self._removing.discard(old.uid)
            self._requested.pop(old.name, None)
        if new is None:
            return
        if pending := self._pending().get(new.name):
            self._requested[new.name] = pending.request
            if new.node:
                self._table.consume(pending)
        if new.finished:
            self.avoid(new.node, "its kubelet refused it")
        if new.finished or not new.node:
            self._unbound[new.name] = new

    def avoid(self, node: str, cause: str) -> None:
        self._avoided[node] = (self._cache.now + _AVOID_SECONDS, cause)

    def refused(self, name: str, cause: str) -> None:
        """The API server will not create that placeholder."""
        if pending := self._pending().get(name):
            self.avoid(pending.node, cause.replace(name, "backup"))

    def fail_over(self, pod: PodInfo) -> None:
        if (node := self.cover.get(pod.uid)) and self._cache.is_up(node):
            self._replacements.reserve(pod, node)
            if self._shrink_from:  # a neighbour that was deleted before the restart has left no record of its share
                self._inherited.setdefault(node, total(held.request for held in self._present(node)))
            self._end_resize(node)  # it counted this pod, and would keep the replacement out

    def exposed(self, victims: Set[str]) -> dict[str, Resources]:
        """Reserved backup room that no placeholder holds, or soon will not."""
        exposed: dict[str, Resources] = {}
        reserved = self._table.backup_room()
        for node in reserved.keys() | self._inherited.keys():
            amount = largest([reserved.get(node, {}), self._inherited.get(node, {})])
            staying = (pod for pod in self._present(node) if pod.uid not in victims)
            if missing := lacking(amount, total(pod.request for pod in staying)):
                exposed[node] = missing
        return exposed

    @property
    def additions(self) -> list[Placeholder]:
        missing = (row for row in self._table.all(PendingPlaceholder) if row.name not in self._unbound)
        return [Placeholder(row.name, row.node, row.request) for row in missing]

    @property
    def removals(self) -> list[PodInfo]:
        bound, pending = self._cache.bound_in(self._cache.settings.namespace), self._pending()
        given_up = [pod for name, pod in self._unbound.items() if name not in pending]
        removing = [bound[uid] for uid in sorted(self._removing) if uid in bound]
        return [pod for pod in removing + given_up if not pod.terminating]

    def problem(self, pods: Sequence[PodInfo]) -> BackupProblem:
        self._expire()
        cache, now = self._cache, self._cache.now
        unsure, self._unsure = self._unsure, {}

        def is_trusted(uid: str) -> bool:
            self._unsure[uid] = unsure.get(uid, now + _UNSURE_SECONDS)
            return now < self._unsure[uid]

        self.needs = Needs(cache, pods, self.target, is_trusted)
        times = (self._shrink_from, *self._unsure.values(), *(until for until, _ in self._avoided.values()))
        self.due_at = min((time for time in times if time > now), default=math.inf)
        owed, nodes = self._table.for_replacements(), self.needs.candidates.union(self.target.values())
        capacity: dict[str, Resources] = {node: dict(self._free(node)) for node in nodes}
        for node in nodes & {*cache.placeholders, *owed}:
            held = (pod.request for pod in cache.placeholders.get(node, {}).values())
            capacity[node] = less(total([capacity[node], *held]), owed.get(node, {}))
        return BackupProblem(self.needs.all, capacity)

    def apply(self, problem: BackupProblem, target: dict[str, str], busy: Set[str]) -> dict[str, Record]:
        """Returns what each pod's condition should say. `busy` nodes are in the middle of a handover."""
        needs, owed = problem.needs, self._table.for_replacements()
        self.target = target
        wanted = backup_room(needs, target)
        kept = {need.uid: self.cover[need.uid] for need in needs if self.cover.get(need.uid) in need.options}
        self.cover = self._where_held(needs, kept, owed) | self._where_held(needs, target, owed)
        in_use = backup_room(needs, self.cover)
        for node in {*wanted, *owed, *self._cache.placeholders, *self._table.owners(PlaceholderResize)} - busy:
            needed = total([largest([wanted.get(node, {}), in_use.get(node, {})]), owed.get(node, {})])
            self._step(node, needed, may_expose=node not in owed)
        self.uncovered = {need.uid for need in needs} - self.cover.keys()
        return {need.uid: self._record(need, problem) for need in needs}

    def _where_held(self, needs: list[Need], nodes: dict[str, str], owed: Mapping[str, Resources]) -> dict[str, str]:
        """The pods whose backup node holds enough for them, and for all of their neighbours that it covers."""
        arriving: dict[tuple[str, str], dict[str, int]] = {}
        for need in needs:
            if node := nodes.get(need.uid):
                add(arriving.setdefault((node, need.home), dict(owed.get(node, {}))), need.request)
        held = {node: total(pod.request for pod in self._present(node)) for node in set(nodes.values())}
        for resize in self._table.all(PlaceholderResize):
            held[resize.node] = largest([held.get(resize.node, {}), resize.request])
        enough = {key for key, amount in arriving.items() if fits(amount, held[key[0]])}
        return {need.uid: nodes[need.uid] for need in needs if (nodes.get(need.uid), need.home) in enough}

    def _step(self, node: str, wanted: Resources, *, may_expose: bool) -> None:
        """Takes the node's placeholders one step towards `wanted`, once the last step has shown its effect."""
        cache, expires = self._cache, self._cache.now + _BINDING_SECONDS
        if self._table.of(PendingPlaceholder, node) or self._removing.intersection(cache.placeholders.get(node, ())):
            return
        growing = bool(lacking(wanted, total(pod.request for pod in self._present(node))))
        if not growing:
            self._end_resize(node)
        match next_step(wanted, self._present(node), self._free(node)) if growing or not self._shrink_from else None:
            case Add(requests):
                for request in requests:
                    name = f"backup-{int(cache.wall_time * 1000):x}-{next(self._serials)}"
                    self._table.put(PendingPlaceholder(node, name, node, request, expires=expires))
            case Remove(pod, exposes) if not exposes or (may_expose and node not in self._avoided):
                self._removing.add(pod.uid)
                if exposes:
                    self._table.put(PlaceholderResize(node, node, node, wanted, expires=expires))

    def _end_resize(self, node: str) -> None:
        self._table.remove(*self._table.of(PlaceholderResize, node).values())

    def _pending(self) -> dict[str, PendingPlaceholder]:
        return {row.name: row for row in self._table.all(PendingPlaceholder)}

    def _free(self, node: str) -> Resources:
        return {} if node in self._avoided else self._cache.usage.free(node)

    def _present(self, node: str) -> list[PodInfo]:
        placeholders = self._cache.placeholders.get(node, {}).values()
        staying = (pod for pod in placeholders if not pod.terminating and pod.uid not in self._removing)
        return [replace(pod, request=self._requested.get(pod.name, pod.request)) for pod in staying]

    def _expire(self) -> None:
        now = self._cache.now
        for row in self._table.all(PendingPlaceholder):
            if not (self._cache.is_up(row.node) and fits(row.request, self._free(row.node))):
                self._table.remove(row)
        self._avoided = {node: entry for node, entry in self._avoided.items() if now < entry[0]}
        if now >= self._shrink_from:
            self._shrink_from, self._inherited = 0.0, {}

    def _record(self, need: Need, problem: BackupProblem) -> Record:
        if node := self.cover.get(need.uid):
            return Record(keys.BACKUP_CONDITION, "True", "Covered", f"Backup room is kept on node {node}.", node)
        if need.uid in self.target:
            return Record(keys.BACKUP_CONDITION, "False", "Arranging", "Backup room is being arranged.")
        if need.options <= {need.home}:
            cause = "no other node that it may use is within its bounds"
        elif node := min(self._avoided.keys() & need.options - {need.home}, default=None):
            cause = f"no placeholder could be put on node {node}: {self._avoided[node][1]}"
        elif self._cache.settings.backup_cap and over_cap(need, problem.needs, self.target, problem.capacity):
            cause = "its namespace has reached the cap on backup room"
        else:
            cause = "no other node within its bounds has capacity"
        return Record(keys.BACKUP_CONDITION, "False", "NoBackup", f"The pod runs with no backup room: {cause}.")
