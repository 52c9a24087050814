"""Backup room: which node covers each delay-bound pod, and the placeholders that should exist for that."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Condition
from webhook.model.resources import Resources, add, fits, lacking, largest, less, total
from webhook.placement.cover import Need, backup_room, over_cap
from webhook.placement.placeholders import Add, Remove, next_step
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Placeholder
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Reserved
from webhook.scheduling.failover.needs import needs_of
from webhook.scheduling.failover.replacements import Replacements

_COVERED = re.compile(r"Backup room is kept on node (\S+?)\.$")
_BINDING_SECONDS = 20.0  # a placeholder that takes longer is given up, and its node left alone for a while
_SHUN_SECONDS = 60.0
# A failing anchor stops answering probes well before its node is marked down. Backup room has to outlast that.
_UNSURE_SECONDS = 120.0
_RESTART_SECONDS = 5.0  # replacements get this long to claim their room after a restart, before any is let go


class BackupProblem(NamedTuple):
    """A snapshot for the solver, which runs outside the ledger's lock."""

    needs: list[Need]
    room: dict[str, Resources]


def backup_node(condition: Condition | None) -> str | None:
    match = _COVERED.match(condition.message) if condition and condition.status == "True" else None
    return match[1] if match else None


class Backups:
    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._replacements = replacements
        self.cover: dict[str, str] = {}  # by UID: where placeholders are bound for it
        self.uncovered = 0
        self._target: dict[str, str] = {}  # where they are meant to be
        self._coming: dict[str, tuple[Placeholder, float]] = {}  # by name, with a deadline
        self._unbound: dict[str, PodInfo] = {}
        self._asked: dict[str, Resources] = {}  # by name; a LimitRange or a sidecar may have added to it
        self._removing: set[str] = set()
        self._swaps: dict[str, tuple[Resources, float]] = {}
        self._shunned: dict[str, tuple[float, str]] = {}  # nodes that get no new placeholder: until when, and why
        self._unsure: dict[str, float] = {}
        self._shrink_from = 0.0
        self._serials = count()

    def resume(self, pods: Iterable[PodInfo], now: float) -> None:
        self.cover = {pod.uid: node for pod in pods if pod.node and (node := backup_node(pod.spec.backed_up))}
        self._target = dict(self.cover)
        self._coming.clear()
        self._removing.clear()
        self._swaps.clear()
        self._shrink_from = now + _RESTART_SECONDS

    def see_placeholder(self, old: PodInfo | None, new: PodInfo | None, now: float) -> None:
        if old:
            self._unbound.pop(old.name, None)
        if old and new is None:
            self._removing.discard(old.uid)
            self._asked.pop(old.name, None)
        if new and new.name in self._coming:
            self._asked[new.name] = self._coming[new.name][0].request
        if new and new.node:
            self._coming.pop(new.name, None)
        if new and new.finished:
            self._shunned[new.node] = (now + _SHUN_SECONDS, "its kubelet refused it")
        if new and (new.finished or not new.node):
            self._unbound[new.name] = new

    def refused(self, name: str, cause: str, now: float) -> None:
        """The API server will not create that placeholder."""
        if name in self._coming:
            self._shunned[self._coming[name][0].node] = (now + _SHUN_SECONDS, cause.replace(name, "backup"))

    def fail_over(self, pod: PodInfo) -> None:
        if (node := self.cover.get(pod.uid)) and self._cache.is_up(node):
            self._replacements.keep(pod, node)
            self._swaps.pop(node, None)  # it counted this pod's room, and would keep the replacement out

    @property
    def is_busy(self) -> bool:
        """Whether time alone may change something."""
        return bool(self._coming or self._swaps or self._shunned or self._unsure or self._shrink_from)

    def reserved(self, asking: str = "") -> Reserved:
        coming: dict[str, dict[str, int]] = {}
        for placeholder, _ in self._coming.values():
            add(coming.setdefault(placeholder.node, {}), placeholder.request)
        backed = {node: lacking(amount, coming.get(node, {})) for node, amount in self._kept(asking).items()}
        return Reserved({}, coming, backed)

    def exposed(self, doomed: Set[str]) -> dict[str, Resources]:
        """Kept room that no placeholder holds, or soon will not."""
        exposed: dict[str, Resources] = {}
        for node, amount in self._kept().items():
            staying = (pod for pod in self._present(node) if pod.uid not in doomed)
            if missing := lacking(amount, total(pod.request for pod in staying)):
                exposed[node] = missing
        return exposed

    def _kept(self, asking: str = "") -> dict[str, Resources]:
        kept = self._replacements.room(asking)
        return kept | {node: largest([kept.get(node, {}), amount]) for node, (amount, _) in self._swaps.items()}

    @property
    def additions(self) -> list[Placeholder]:
        return [placeholder for placeholder, _ in self._coming.values() if placeholder.name not in self._unbound]

    @property
    def removals(self) -> list[PodInfo]:
        bound = self._cache.bound_in(self._cache.settings.namespace)
        given_up = [pod for name, pod in self._unbound.items() if name not in self._coming]
        return [bound[uid] for uid in sorted(self._removing) if uid in bound] + given_up

    def question(self, pods: Sequence[PodInfo], now: float) -> BackupProblem:
        self._expire(now)
        cache = self._cache
        unsure, self._unsure = self._unsure, {}

        def trusted(uid: str) -> bool:
            self._unsure[uid] = unsure.get(uid, now)
            return now < self._unsure[uid] + _UNSURE_SECONDS

        needs = needs_of(cache, pods, self._target, trusted)
        owed = self._replacements.room()
        room: dict[str, Resources] = {}
        for node in frozenset().union(*(need.options for need in needs)):
            held = (pod.request for pod in cache.placeholders.get(node, {}).values())
            room[node] = less(total([self._free(node), *held]), owed.get(node, {}))
        return BackupProblem(needs, room)

    def answer(self, asked: BackupProblem, target: dict[str, str], busy: Set[str], now: float) -> dict[str, Condition]:
        """Returns what each pod's condition should say. `busy` nodes are in the middle of a handover."""
        needs, owed = asked.needs, self._replacements.room()
        self._target = target
        wanted = backup_room(needs, target)
        kept = {need.uid: self.cover[need.uid] for need in needs if self.cover.get(need.uid) in need.options}
        self.cover = self._where_held(needs, kept, owed) | self._where_held(needs, target, owed)
        in_use = backup_room(needs, self.cover)
        for node in {*wanted, *owed, *self._cache.placeholders, *self._swaps} - busy:
            needed = total([largest([wanted.get(node, {}), in_use.get(node, {})]), owed.get(node, {})])
            self._step(node, needed, now, may_expose=node not in owed)
        self.uncovered = sum(need.uid not in self.cover for need in needs)
        return {need.uid: self._condition(need, asked) for need in needs}

    def _where_held(self, needs: list[Need], nodes: dict[str, str], owed: Mapping[str, Resources]) -> dict[str, str]:
        """Those whose node holds room for them and for all of their neighbours that it covers."""
        arriving: dict[tuple[str, str], dict[str, int]] = {}
        for need in needs:
            if node := nodes.get(need.uid):
                add(arriving.setdefault((node, need.home), dict(owed.get(node, {}))), need.request)
        held = {node: total(pod.request for pod in self._present(node)) for node in set(nodes.values())}
        for node, (amount, _) in self._swaps.items():
            held[node] = largest([held.get(node, {}), amount])
        enough = {key for key, amount in arriving.items() if fits(amount, held[key[0]])}
        return {need.uid: nodes[need.uid] for need in needs if (nodes.get(need.uid), need.home) in enough}

    def _step(self, node: str, wanted: Resources, now: float, *, may_expose: bool) -> None:
        placeholders = self._cache.placeholders.get(node, {})
        if any(p.node == node for p, _ in self._coming.values()) or self._removing.intersection(placeholders):
            return
        free = self._free(node)
        growing = bool(lacking(wanted, total(pod.request for pod in self._present(node))))
        if not growing:
            self._swaps.pop(node, None)
        match next_step(wanted, self._present(node), free) if growing or not self._shrink_from else None:
            case Add(requests):
                for request in requests:
                    name = f"backup-{int(now * 1000):x}-{next(self._serials)}"
                    self._coming[name] = (Placeholder(name, node, request), now + _BINDING_SECONDS)
            case Remove(pod, exposes) if not exposes or (may_expose and node not in self._shunned):
                self._removing.add(pod.uid)
                if exposes:
                    self._swaps[node] = (wanted, now + _BINDING_SECONDS)

    def _free(self, node: str) -> Resources:
        return {} if node in self._shunned else self._cache.usage.free(node)

    def _present(self, node: str) -> list[PodInfo]:
        placeholders = self._cache.placeholders.get(node, {}).values()
        staying = (pod for pod in placeholders if not pod.terminating and pod.uid not in self._removing)
        return [replace(pod, request=self._asked.get(pod.name, pod.request)) for pod in staying]

    def _expire(self, now: float) -> None:
        for name, (placeholder, deadline) in list(self._coming.items()):
            if now > deadline:
                self._shunned[placeholder.node] = (now + _SHUN_SECONDS, "it was not scheduled in time")
            if not (self._cache.is_up(placeholder.node) and fits(placeholder.request, self._free(placeholder.node))):
                del self._coming[name]
                self._cache.freed.add(placeholder.node)
        self._swaps = {node: swap for node, swap in self._swaps.items() if now < swap[1]}
        self._shunned = {node: entry for node, entry in self._shunned.items() if now < entry[0]}
        if now >= self._shrink_from:
            self._shrink_from = 0.0

    def _condition(self, need: Need, asked: BackupProblem) -> Condition:
        if node := self.cover.get(need.uid):
            return Condition(keys.BACKUP_CONDITION, "True", "Covered", f"Backup room is kept on node {node}.")
        if need.uid in self._target:
            return Condition(keys.BACKUP_CONDITION, "False", "Arranging", "Backup room is being arranged.")
        if not need.options:
            cause = "no other node that it may use is within its bounds"
        elif node := min(self._shunned.keys() & need.options, default=None):
            cause = f"no placeholder could be put on node {node}: {self._shunned[node][1]}"
        elif self._cache.settings.backup_cap and over_cap(need, asked.needs, self._target, asked.room):
            cause = "its namespace has reached the cap on backup room"
        else:
            cause = "no other node within its bounds has room"
        return Condition(keys.BACKUP_CONDITION, "False", "NoBackup", f"The pod runs with no backup room: {cause}.")
