"""Keeps each running delay-bound pod covered by backup room, and tells it whether its bounds hold.

A *look* is one round of that: it gathers the pods' needs, runs the solver, and applies the answer. It follows only a
change that could alter what a pod has, or give one what it lacks. More choice for a covered pod is no such change.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence, Set

from webhook.model import keys
from webhook.model.records import Record
from webhook.model.resources import add
from webhook.model.workloads import JOB, Ref
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Eviction, GuardedCapacity, Placeholder
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.delays import DelayChange
from webhook.scheduling.cache.reservations import PendingPlaceholder, Replacement, Reservation, VacatedCapacity
from webhook.scheduling.failover.backups import Answer, BackupProblem, Backups
from webhook.scheduling.failover.conditions import Conditions
from webhook.scheduling.failover.departures import Departures
from webhook.scheduling.failover.failovers import Failovers
from webhook.scheduling.failover.healing import Healing
from webhook.scheduling.failover.moves import Moves
from webhook.scheduling.failover.needs import Limit, is_entitled
from webhook.scheduling.failover.placeholders import Placeholders
from webhook.scheduling.failover.preemption import BackupPreemptions
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.violations import HOLDS, Violation, violations

_INTERVAL = 0.2
_NOT_WANTED = Record(keys.BACKUP_CONDITION, "False", "NotWanted", "No backup room is kept for the pod any longer.")


class FailoverController:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self.replacements = Replacements(cache)
        self.departures = Departures(cache)
        self.moves = Moves(cache, self.replacements)
        self.placeholders = Placeholders(cache)
        self.backups = Backups(cache, self._pods, self.placeholders)
        self.conditions = Conditions()
        self._failovers = Failovers(cache, self.replacements)
        self._healing = Healing(cache, self.replacements, self.moves, self.backups)
        self._preemptions = BackupPreemptions(cache, self.replacements)
        self.broken: dict[str, tuple[Violation, float]] = {}  # by UID, each with since when any bound has been broken
        self._broken_before: dict[str, float] = {}  # by UID, until the first look after a restart: since when
        self._is_stale = True
        self._limits: set[Limit] = set()  # all that the last look rested on
        self._unmet: set[Limit] = set()  # of those, the limits of pods that lack something
        self._nodes: set[str] = set()  # where the pods and their backup room were then
        self._busy: Set[str] = frozenset()  # the nodes that were in a handover or a preemption then
        self._in_progress: object = None  # the replacements, their nodes' capacity and the busy nodes then
        self._last = self._due_at = -math.inf

    # What has changed.

    def see_pod(self, uid: str, pod: PodInfo | None) -> None:
        new = pod if pod and pod.scheduling and pod.spec.intent.bounds else None
        old = self._pods.get(uid)
        if new:
            self._pods[uid] = new
            self.placeholders.classes[new.priority] = new.priority_class
        elif self._pods.pop(uid, None) is None:
            return
        if old and new:
            for before, after in zip(_records(old), _records(new), strict=True):
                self._is_stale |= self.conditions.see(uid, before, after)
        if not (old and new and _standing(old) == _standing(new)):
            self._is_stale |= any(each and each.node for each in (old, new))
        elif new.spec.replacement not in (old.spec.replacement, self.replacements.record(new)):
            self._is_stale = True

    def see_placeholder(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self.placeholders.see(old, new)
        self._is_stale = True

    def see_usage(self, pod: PodInfo, *, has_departed: bool, is_gone: bool) -> None:
        """Any pod has been bound, resized, relabelled or deleted, or has begun to terminate."""
        if has_departed and pod.scheduling and is_entitled(pod):
            self._see_departure(pod, is_repeated=is_gone and pod.terminating)
        if is_gone:
            for part in (self.replacements, self.departures, self.backups):
                part.forget(pod.uid)
            self._preemptions.evicted.discard(pod.uid)
        self.see_capacity(pod.node)
        self._is_stale |= self.backups.needs.rules.is_concerned_by(pod)

    def see_capacity(self, node: str) -> None:
        is_wanted = bool(self.backups.uncovered) and node in self.backups.candidates
        self._is_stale |= is_wanted or node in self._cache.placeholders or self._cache.reservations.is_withholding(node)

    def see_placed(self, uid: str, node: str) -> None:
        """A pending pod has been bound to the node or, with none, deleted."""
        replacement = self.replacements.unassign(uid, is_bound=bool(node))
        if replacement and self.replacements.has_left_room(replacement) and node != replacement.pod.node:
            self._keep_for_backups(replacement.pod)
        if row := self.departures.unassign(uid, node):
            self.backups.suggest(uid, row.backup if row.backup and row.backup != node else row.node)
            if node != row.node:
                self._keep_for_backups(row.pod)

    def see_node(self, name: str, old: NodeInfo | None) -> None:
        if name not in self._cache.nodes:
            self.departures.forget_node(name)
            self.placeholders.forget_node(name)
        elif old and old.down and self._cache.is_up(name):
            self._failovers.note_recovered(name)
        if not self._cache.is_up(name):
            for pod in self._cache.usage.bound(name):
                self._fail_over(pod)
        self._is_stale |= name in self._nodes or bool(self._unmet) or self.backups.needs.rules.reads_all_nodes

    def see_delays(self, change: DelayChange) -> None:
        if not self._is_stale:
            anywhere = (change.crosses(limit, nodes) for nodes, limit in self._unmet)
            in_use = (change.crosses(limit, nodes, self._nodes) for nodes, limit in self._limits)
            self._is_stale = any(anywhere) or any(in_use)

    def is_crossed_by(self, change: DelayChange) -> bool:
        """Whether any node has entered or left some running pod's bounds."""
        return any(change.crosses(limit, nodes) for nodes, limit in self._limits)

    def see_volumes(self) -> None:
        self._is_stale |= any(pod.spec.signature.claims for pod in self._pods.values())

    def see_anchors(self) -> None:
        self._is_stale = True

    def see_expired(self, reservation: Reservation) -> None:
        if isinstance(reservation, Replacement):
            self.replacements.note_ended(reservation)
        elif isinstance(reservation, PendingPlaceholder):
            self.placeholders.avoid(reservation.node, "it was not scheduled in time")
        elif isinstance(reservation, VacatedCapacity) and self.backups.uncovered:
            self._keep_for_backups(reservation.pod)
        self._is_stale = True

    def placeholder_refused(self, placeholder: Placeholder, cause: str) -> None:
        self.placeholders.avoid(placeholder.node, cause.replace(placeholder.name, "backup"))
        self._is_stale = True

    def resume(self) -> None:
        pods = self._pods.values()
        for part in (self.placeholders, self.backups, self.departures):
            part.resume()
        self.replacements.resume(pods)
        for pod in pods:
            if pod.node and pod.terminating and is_entitled(pod):
                self._see_departure(pod, is_repeated=self.replacements.is_replaced(pod.uid))
            elif pod.node and not self._cache.is_up(pod.node):
                self._fail_over(pod)
        self.replacements.resume_assigned(pods)
        self.moves.resume(pods)
        self.conditions = Conditions()
        for state in (self.broken, self._healing.moving, self._preemptions.by_node):
            state.clear()
        ages = ((pod.uid, self._cache.wall_time - at) for pod in pods if (at := pod.spec.broken_at) is not None)
        self._broken_before = {uid: self._cache.now - max(0.0, age) for uid, age in ages}
        self._is_stale = True

    def expire(self, being_moved: Set[str]) -> None:
        self.replacements.reconcile(being_moved | self._healing.moving.keys())
        for row in self.departures.all():
            if not self._cache.is_available(row.node) and row.backup and self._reserve(row.pod, row.backup):
                self.departures.give_up(row)
        self.departures.reconcile()
        self._failovers.reconcile()

    # The look: a problem for the solver, and what follows from its answer.

    def problem(self, preempting: Set[str]) -> BackupProblem | None:
        """None while there is nothing to look at. `preempting` nodes are in the middle of a preemption."""
        cache, busy = self._cache, self.replacements.busy_nodes() | preempting
        owed = cache.reservations.for_replacements()
        # A plan that is withdrawn frees capacity, though no pod leaves.
        planned = self.backups.candidates.intersection(cache.usage.planned_nodes if self.backups.uncovered else ())
        free = {node: dict(cache.usage.free(node)) for node in planned.union(owed, busy)}
        in_progress = self.replacements.all(), busy & self._nodes, free
        self._is_stale |= in_progress != self._in_progress or cache.now >= self._due_at
        if not self._is_stale or cache.now < self._last + _INTERVAL:
            return None
        self._is_stale, self._last, self._in_progress, self._due_at = False, cache.now, in_progress, math.inf
        self._busy = busy
        self.conditions.keep_only(self._pods)
        self.placeholders.expire()
        self.replacements.give_up(self.backups.overbooked() - busy)
        staying = [pod for pod in self._pods.values() if pod.node and not pod.terminating]
        self._check_bounds([pod for pod in staying if cache.is_up(pod.node)])
        for pod in self._pods.values():
            if record := self.replacements.record(pod):
                self.conditions.tell(pod, record, pod.spec.replacement)
            if pod.spec.backed_up and not is_entitled(pod):
                self.conditions.tell(pod, _NOT_WANTED, pod.spec.backed_up)
        # A pod on a node that is down keeps its backup room too, because a site that is cut off comes back.
        unreplaced = [pod for pod in staying if self.replacements.of(pod.uid) is None]
        problem = self.backups.problem(unreplaced, self._preemptions.victims())
        self._limits.update(*self.backups.needs.limits.values())
        self._nodes = {pod.node for pod in self._pods.values()}.union(owed, self.placeholders.nodes)
        return problem

    def apply(self, problem: BackupProblem, answer: Answer, preempting: Set[str]) -> None:
        backups, busy = self.backups, self.replacements.busy_nodes() | preempting | self._busy
        is_new = answer != backups.answer
        records = backups.apply(problem, answer, busy)
        wishing = {need.uid for need in problem.needs if any(answer.now.get(need.uid) not in p for p in need.preferred)}
        unmet = {limit for uid in backups.uncovered | wishing for limit in backups.needs.limits[uid]}
        before = self._preemptions.victims()
        begun = self._preemptions.reconcile(problem, answer, self._pods, busy | self.placeholders.avoided.keys())
        for uid, node in begun.items():
            backups.suggest(uid, node)
        # New nodes and newly unmet limits were not watched while the solver ran, so look once more.
        self._is_stale |= is_new or before != self._preemptions.victims() or not unmet <= self._unmet
        self._unmet = unmet
        self._due_at = min(part.due_at for part in (backups, self.placeholders, self._healing, self._preemptions))
        for uid, record in records.items():
            if (pod := self._pods.get(uid)) is None:
                continue
            # Most pods are covered a moment after they start, so the first word is the outcome.
            if record.reason != "Arranging" or self.conditions.was_told(uid, record.type) or pod.spec.backed_up:
                self.conditions.tell(pod, record, pod.spec.backed_up)
            if not self._cache.is_up(pod.node):
                self._fail_over(pod)

    def _check_bounds(self, running: Sequence[PodInfo]) -> None:
        found, self._limits = violations(self._cache, running)
        before, self.broken = self.broken, {}
        for uid in found:
            violation = found[uid]
            old, since = before.get(uid, (None, self._cache.now))
            if old and (old.bound, old.reason) == (violation.bound, violation.reason):
                violation = violation._replace(message=old.message)
            else:
                self.conditions.warn(self._pods[uid], "DelayBoundBroken", violation.message)
            if not (old and old.is_certain):
                since = self._broken_before.get(uid, self._cache.now)
            self.broken[uid] = violation, since
        self._broken_before = {}
        certain = {uid: since for uid, (violation, since) in self.broken.items() if violation.is_certain}
        obstacles = self._healing.reconcile(certain, self._pods)
        for pod in running:
            record = self.broken[pod.uid][0].record(obstacles.get(pod.uid, "")) if pod.uid in found else HOLDS
            self.conditions.tell(pod, record, pod.spec.within_bounds)

    # What is to be done.

    def guarded(self, victims: Iterable[PodInfo]) -> GuardedCapacity:
        """The capacity that only guards can keep from other schedulers' pods."""
        guarded: GuardedCapacity = {}
        for node, room in self.placeholders.exposed(victims).items():
            for priority, amount in room.items():
                # Only placeholders from before a restart can have a priority that no pod has.
                priority_class = self.placeholders.classes.get(priority, keys.GUARD_CLASS)
                add(guarded.setdefault((node, priority_class), {}), amount)
        returned = filter(self.replacements.has_left_room, self.replacements.all())
        for pod in (row.pod for rows in (self.departures.guarded(), returned) for row in rows):
            add(guarded.setdefault((pod.node, pod.priority_class), {}), pod.request)
        return guarded

    def evictions(self, unguarded: Set[str]) -> dict[str, Eviction]:
        """By UID. `unguarded` nodes lack some of their guards."""
        due = (*self._failovers.evictions(), *self._healing.evictions(), *self._preemptions.evictions(unguarded))
        return {eviction.pod.uid: eviction for eviction in due}

    @property
    def out_of_bounds(self) -> list[str]:
        """The UIDs of the pods that are known to be. A delay that is not measured has a metric of its own."""
        return [uid for uid, (violation, _) in self.broken.items() if violation.record().status == "False"]

    def count_by_workload(self, uids: Iterable[str]) -> Counter[Ref]:
        return Counter(self._pods[uid].spec.family for uid in uids if uid in self._pods)

    def _see_departure(self, pod: PodInfo, *, is_repeated: bool) -> None:
        """A pod departs when it begins to terminate, and again when it is gone."""
        self._preemptions.see_departure(pod)
        may_return = pod.node in self._cache.nodes and pod.uid not in self._preemptions.evicted
        is_available = self._cache.is_available(pod.node)
        if not (may_return and is_available):
            self._fail_over(pod)  # a drain is a failure with notice
        is_finished = pod.owner.kind == JOB and not pod.terminating  # most likely, as it was not deleted
        if may_return and (is_available or not is_repeated) and not (is_finished or self.replacements.of(pod.uid)):
            self.departures.reserve(pod, self.backups.node_of(pod.uid))
        self.backups.forget(pod.uid)

    def _fail_over(self, pod: PodInfo) -> None:
        if (node := self.backups.node_of(pod.uid)) and is_entitled(pod):
            self._reserve(pod, node)

    def _reserve(self, pod: PodInfo, node: str) -> bool:
        """A failing anchor is silent well before its node is marked down, and only then are its delays known again."""
        if not self._cache.is_available(node):
            return False
        if pod.uid not in self.backups.cover and node not in (self._cache.reach(pod) or ()):
            return False
        if self.replacements.of(pod.uid) is None and self.backups.is_taken(node, pod):
            return False
        self.replacements.reserve(pod, node)
        self.placeholders.inherit(node)
        return True

    def _keep_for_backups(self, old: PodInfo) -> None:
        """Capacity that a successor has not taken may become its backup room."""
        self.placeholders.keep_more(old.node, {old.priority: old.request})


def _standing(pod: PodInfo) -> object:
    """All that the controller reads of a pod, but for its records."""
    spec = pod.spec
    return pod.node, pod.terminating, pod.is_replaceable, pod.labels, spec.signature, spec.intent


def _records(pod: PodInfo) -> tuple[Record | None, ...]:
    return pod.spec.backed_up, pod.spec.replacement, pod.spec.within_bounds
