"""Which node covers each delay-bound pod, and what its condition should say."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache as memoized
from typing import NamedTuple

from webhook.model import keys
from webhook.model.records import BACKUP_UNAVAILABLE, Record
from webhook.model.resources import Resources, fits, less, total
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.cover import Need, assign, backup_room, narrowed, over_cap, restartable
from webhook.placement.placeholders import Room, shortfall, summed, widest
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Replacement, VacatedCapacity
from webhook.scheduling.failover.needs import Needs
from webhook.scheduling.failover.placeholders import Placeholders

# Backup room is kept through a spike in delay, an anchor's restart, or the time before a silent node is marked down.
_KEEP_SECONDS = 300.0

Arrival = tuple[str, str, Room]  # a backup node, the node whose failure would use it, and what its pods would need


class Answer(NamedTuple):
    """Nodes by UID."""

    now: dict[str, str]
    later: dict[str, str]  # for the other pods, where they will have a backup once a node recovers or a pod has gone


class BackupProblem(NamedTuple):
    """A copy for the solver, which runs outside the scheduler's lock."""

    needs: list[Need]
    capacity: dict[str, Resources]
    settled: dict[str, str]  # the nodes that are reserved for replacements
    later: dict[str, frozenset[str]]  # by UID: further options for a pod that gets none of its own
    terminating: dict[str, Resources]  # what such pods will free, by node
    # A pod's backup room moves between these two and `needs` at any time, so all three are read at one moment.
    owed: dict[str, Room]  # to replacements, by node
    departed: list[Need]  # pods that are being restarted, each held to its backup node

    def solve(self, cap: Resources) -> Answer:
        now = self._usable(cap)
        if not any(self.later.get(need.uid) for need in self.needs if need.uid not in now):
            return Answer(now, {})
        needs = [
            replace(need, options={now[need.uid]}, current=now[need.uid])
            if need.uid in now
            else replace(need, options=self.later.get(need.uid, frozenset()))
            for need in self.needs
        ]
        capacity = {node: total([free, self.terminating.get(node, {})]) for node, free in self.capacity.items()}
        nodes = assign(needs + self.departed, capacity, cap)
        return Answer(now, {need.uid: nodes[need.uid] for need in needs if need.uid in nodes and need.uid not in now})

    def _usable(self, cap: Resources) -> dict[str, str]:
        """A pod whose anchor gets no node would only keep capacity from others, perhaps from that anchor."""
        needs = self.needs
        while True:
            nodes = assign(needs + self.departed, self.capacity, cap)
            usable = restartable(needs, nodes, self.settled)
            rest = [need for need in needs if need.uid in usable or need.uid not in nodes]
            if len(rest) == len(needs):
                return usable
            needs = rest


class Backups:
    def __init__(self, cache: ClusterCache, pods: Mapping[str, PodInfo], placeholders: Placeholders) -> None:
        """`pods` is a live view of the delay-bound pods."""
        self._cache = cache
        self._table = cache.reservations
        self._pods = pods
        self._placeholders = placeholders
        self.cover: dict[str, str] = {}  # by UID: the node on which placeholders are bound for the pod
        self.answer = Answer({}, {})  # where they are meant to be
        self.uncovered: set[str] = set()
        self.needs = Needs(cache, (), {}, bool)  # as of the last problem
        self.candidates: set[str] = set()  # the nodes whose capacity mattered to it
        self._last: dict[str, str] = {}  # by UID: the node that the solver should try first
        self._kept_until: dict[str, float] = {}  # by UID, if that node has stopped suiting the pod

    def resume(self) -> None:
        records = [(pod.uid, record) for pod in self._pods.values() if pod.node and (record := pod.spec.backed_up)]
        self._last = {uid: record.node for uid, record in records if record.node}
        self.cover = {uid: record.node for uid, record in records if record.node and record.status == "True"}
        self.answer = Answer(dict(self.cover), {uid: n for uid, n in self._last.items() if uid not in self.cover})
        self._kept_until.clear()

    def node_of(self, uid: str) -> str | None:
        """Where backup room is held or being arranged for the pod, whether or not it could use that now."""
        return self.cover.get(uid) or self._last.get(uid)

    def forget(self, uid: str) -> None:
        self._last.pop(uid, None)

    def suggest(self, uid: str, node: str) -> None:
        self._last[uid] = node

    def kept_from(self, pod: PodInfo) -> dict[str, Resources]:
        """The backup room that the pod may not take: a higher priority's, and that of other namespaces' equals."""
        held = [(self._pods[uid], node) for uid, node in (self.answer.later | self.cover).items() if uid in self._pods]
        held += ((row.pod, row.backup) for row in self._table.all(VacatedCapacity) if row.backup)
        nodes = {other.uid: node for other, node in held if _outranks(other, pod)}
        others = {other.uid: other for other, _ in held}.values()
        return dict(backup_room((Need(o.uid, o.namespace, o.node, o.request, set()) for o in others), nodes))

    @property
    def due_at(self) -> float:
        return min((time for time in self._kept_until.values() if time > self._cache.now), default=math.inf)

    def problem(self, pods: Sequence[PodInfo], victims: Sequence[PodInfo]) -> BackupProblem:
        """`victims` are about to be evicted for backup room."""
        cache, before, self._kept_until = self._cache, self._kept_until, {}

        def is_recent(uid: str) -> bool:
            self._kept_until[uid] = before.get(uid, cache.now + _KEEP_SECONDS)
            return cache.now < self._kept_until[uid]

        self._last = {uid: node for uid, node in self._last.items() if uid in self._pods}
        self.needs = Needs(cache, pods, self._last, is_recent)
        owed = self._table.for_replacements()
        vacated, terminating = self._leaving(victims)

        @memoized
        def capacity(node: str) -> Resources:
            free = total([self._placeholders.free(node), self._placeholders.size(node)])
            return less(free, total([*owed.get(node, {}).values(), vacated.get(node, {})]))

        settled = {row.name: row.node for row in self._table.all(Replacement)}
        departed = [_departed(row, row.backup) for row in self._table.all(VacatedCapacity) if row.backup]
        needs = narrowed(self.needs.all + departed, settled, capacity, self._placeholders.size)
        needs = [need for need in needs if need.uid in self.needs.later]
        freeing = {pod.node for pod in (*cache.terminating.values(), *victims) if pod.uid not in cache.stuck}
        later = {need.uid: self.needs.later[need.uid] | _among(need, freeing, terminating.keys()) for need in needs}
        for uid, node in self._kept_for_dependants(needs, is_recent).items():
            later[uid] |= {node}
        shared = {id(need.options): need.options for need in needs + departed}.values()
        self.candidates = set(self._last.values()).union(*shared, *later.values())
        capacities = {node: capacity(node) for node in self.candidates}
        return BackupProblem(needs, capacities, settled, later, terminating, owed, departed)

    def _kept_for_dependants(self, needs: Sequence[Need], is_recent: Callable[[str], bool]) -> dict[str, str]:
        """By UID: a backup node that fails only because of the anchor's. The clock stops while that is unavailable."""
        alone = {need.uid: need.options for need in self.needs.all}
        paused = {need.uid for need in needs if need.current in self.needs.later[need.uid] & self.needs.unavailable}
        waiting = _with_dependants(needs, paused)
        kept = {}
        for need in needs:
            node = need.current
            if not need.companions or node is None or node in need.options or node not in alone[need.uid]:
                continue
            if need.uid in waiting or is_recent(need.uid):
                kept[need.uid] = node
        return kept

    def _leaving(self, victims: Sequence[PodInfo]) -> tuple[dict[str, Resources], dict[str, Resources]]:
        """By node: the free capacity that is kept for successors, and what other terminating pods will free."""
        cache, rows = self._cache, self._table.all(VacatedCapacity)
        gone = (row.pod for row in rows if not cache.is_bound(row.pod) and not self._table.is_planned(row))
        succeeded = {row.name for row in rows}
        others = (pod for pod in (*cache.terminating.values(), *victims) if pod.uid not in succeeded)
        return _by_node(gone), _by_node(pod for pod in others if not cache.is_ours(pod, keys.PLACEHOLDER))

    def apply(self, problem: BackupProblem, answer: Answer, busy: Set[str]) -> dict[str, Record]:
        """Returns what each pod's condition should say. `busy` nodes are in the middle of a handover."""
        needs, owed = self.needs.all, problem.owed
        before = {need.uid: self.cover[need.uid] for need in needs if self.cover.get(need.uid) in need.options}
        self.answer = answer
        held = self._where_held(needs, before, owed) | self._where_held(needs, answer.now, owed)
        self.cover = restartable(needs, held, problem.settled)
        self.uncovered = {need.uid for need in needs} - self.cover.keys()
        for need in needs:
            self.forget(need.uid)
        self._last |= answer.later | answer.now

        departed = _arrivals(problem.departed, {need.uid: need.current or "" for need in problem.departed})
        wanted, in_use = (
            _shared([*_arrivals(needs, nodes), *departed]) for nodes in (answer.later | answer.now, self.cover)
        )
        needed = {
            node: summed([widest([wanted.get(node, {}), in_use.get(node, {})]), owed.get(node, {})])
            for node in {*wanted, *in_use, *owed}
        }
        owing = owed.keys() | self._table.for_replacements().keys()
        self._placeholders.reconcile(needed, set(answer.later.values()), busy, owing)
        waiting = self._waiting_for_stateful_sets(needs)
        return {need.uid: self._record(need, problem, is_held_up=need.uid in waiting) for need in problem.needs}

    def _where_held(self, needs: list[Need], nodes: Mapping[str, str], owed: Mapping[str, Room]) -> dict[str, str]:
        """The pods whose backup node holds enough for them, and for all of their neighbours that it covers.

        A pod that is covered stays so while only a guard holds its backup room. To become covered takes a placeholder.
        """
        held, kept = memoized(self._placeholders.held), self._placeholders.kept
        arriving = _by_failure(_arrivals(needs, nodes))
        enough, guarded = set(), set()
        for (node, home), room in arriving.items():
            wanted = self._placeholders.on_node(node, summed([room, owed[node]]) if node in owed else room)
            if not shortfall(wanted, held(node)):
                enough.add((node, home))
            elif not shortfall(wanted, widest([held(node), kept(node)])):
                guarded.add((node, home))
        found = {}
        for need in needs:
            node = nodes.get(need.uid, "")
            stays = node == self.cover.get(need.uid) == self.answer.now.get(need.uid)
            if (node, need.home) in enough or (stays and (node, need.home) in guarded):
                found[need.uid] = node
        return found

    def _waiting_for_stateful_sets(self, needs: Sequence[Need]) -> set[str]:
        """The pods that cannot come back while a StatefulSet's pod remains on their failed node."""
        pods = (self._pods.get(need.uid) for need in needs)
        return _with_dependants(needs, {pod.uid for pod in pods if pod and pod.owner.kind == STATEFUL_SET})

    def _record(self, need: Need, problem: BackupProblem, *, is_held_up: bool) -> Record:
        if node := self.cover.get(need.uid):
            text = f"Backup room is kept on node {node}."
            if is_held_up:
                text = (
                    "If the pod's node fails, it runs again only once that Node is deleted or tainted out-of-service, "
                    f"because no StatefulSet's pod is replaced until then. {text}"
                )
            return Record(keys.BACKUP_CONDITION, "True", "Covered", text, node)
        node = self.answer.later.get(need.uid)
        if node and node not in need.options:
            state = self._state_of(node, need)
            text = f"The pod has no backup at present, because {state}. Its backup room is kept on node {node}."
            return Record(keys.BACKUP_CONDITION, "False", BACKUP_UNAVAILABLE, text, node)
        if node or need.uid in self.answer.now:
            return Record(keys.BACKUP_CONDITION, "False", "Arranging", "Backup room is being arranged.")
        text = f"The pod runs with no backup room: {self._cause(need, problem)}."
        return Record(keys.BACKUP_CONDITION, "False", "NoBackup", text)

    def _state_of(self, node: str, need: Need) -> str:
        if not self._cache.is_up(node):
            return "its backup node is down"
        if not self._cache.is_available(node):
            return "its backup node is cordoned"
        for companion in need.companions:
            if need.uid not in self.needs.causes and not companion.uids & self.answer.now.keys():
                return f"{companion.name} has none"
        return "its backup node is not known to be within its bounds"

    def _cause(self, need: Need, problem: BackupProblem) -> str:
        avoided, now = self._placeholders.avoided, self.answer.now
        if cause := self.needs.causes.get(need.uid):
            return cause
        for companion in need.companions:
            if not any(uid in now or uid in problem.settled for uid in companion.uids):
                return f"{companion.name} runs on the same node, and has no backup"
        if node := min(avoided.keys() & need.options - {need.home}, default=None):
            return f"no placeholder could be put on node {node}: {avoided[node][1]}"
        if self._cache.settings.backup_cap and over_cap(need, problem.needs, now, problem.capacity):
            return "its namespace has reached the cap on backup room"
        if need.companions:
            return f"{need.companions[0].name} runs on the same node, and no node near its backup has capacity"
        return "no other node within its bounds has capacity"

    def is_taken(self, node: str, pod: PodInfo) -> bool:
        """Whether the backup room that the pod shares there has gone to the pods of a node that failed first."""
        rows = [row for row in self._table.all(Replacement) if row.node == node and not self._table.is_planned(row)]
        if all(row.pod.node == pod.node for row in rows):
            return False
        room = total([self._placeholders.free(node), self._placeholders.size(node)])
        return not fits(total([pod.request, *(row.request for row in rows)]), room)

    def overbooked(self) -> set[str]:
        """The nodes on which a pod of higher priority has taken capacity that was reserved for a replacement."""
        free, size = self._placeholders.free, self._placeholders.size
        owed = self._table.for_replacements().items()
        return {node for node, room in owed if not fits(total(room.values()), total([free(node), size(node)]))}


def _departed(row: VacatedCapacity, backup: str) -> Need:
    return Need(row.name, row.pod.namespace, row.node, row.request, {backup}, backup, row.pod.priority)


def _with_dependants(needs: Sequence[Need], uids: set[str]) -> set[str]:
    """These pods, and those that cannot come back without them."""
    chained = [need for need in needs if need.companions]
    while more := {n.uid for n in chained if any(each.uids <= uids for each in n.companions)} - uids:
        uids = uids | more
    return uids


def _outranks(owner: PodInfo, pod: PodInfo) -> bool:
    if owner.priority != pod.priority:
        return owner.priority > pod.priority
    return owner.namespace != pod.namespace or not pod.spec.intent.bounds


def _among(need: Need, freeing: Set[str], terminating: Set[str]) -> frozenset[str]:
    """Its options on which pods are about to free capacity. Those of a node that has just recovered are overdue."""
    if not terminating:
        return frozenset()
    return frozenset((need.options & freeing) | (need.options & terminating & {need.current}))


def _by_node(pods: Iterable[PodInfo]) -> dict[str, Resources]:
    amounts: dict[str, Resources] = {}
    for pod in pods:
        amounts[pod.node] = total([amounts.get(pod.node, {}), pod.request])
    return amounts


def _arrivals(needs: Iterable[Need], nodes: Mapping[str, str]) -> list[Arrival]:
    return [(nodes[need.uid], need.home, {need.priority: need.request}) for need in needs if need.uid in nodes]


def _by_failure(arrivals: Iterable[Arrival]) -> dict[tuple[str, str], Room]:
    rooms: dict[tuple[str, str], list[Room]] = {}
    for node, home, room in arrivals:
        rooms.setdefault((node, home), []).append(room)
    return {key: summed(each) for key, each in rooms.items()}


def _shared(arrivals: Iterable[Arrival]) -> dict[str, Room]:
    """One node fails at a time, so a node holds enough for the pods of any one other."""
    rooms: dict[str, list[Room]] = {}
    for (node, _), room in _by_failure(arrivals).items():
        rooms.setdefault(node, []).append(room)
    return {node: widest(each) for node, each in rooms.items()}
