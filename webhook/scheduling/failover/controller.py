"""Keeps each running delay-bound pod covered by backup room, and tells it when its bounds no longer hold.

It looks at the pods only after a change that could alter what they have, or give one what it lacks. More choice for a
pod that is covered already is no such change: the next look makes use of it.
"""

import math
from collections import Counter
from collections.abc import Iterable, Set

from webhook.model import keys
from webhook.model.records import Record
from webhook.model.workloads import Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Event, StatusKey, StatusUpdate
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.delays import DelayChange
from webhook.scheduling.cache.reservations import PendingPlaceholder, Replacement, Reservation
from webhook.scheduling.failover.backups import BackupProblem, Backups
from webhook.scheduling.failover.moves import Moves
from webhook.scheduling.failover.needs import Limit, is_entitled
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.violations import violations

_INTERVAL = 0.2
_NOT_WANTED = Record(keys.BACKUP_CONDITION, "False", "NotWanted", "No backup room is kept for the pod any longer.")


class FailoverController:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.replacements = Replacements(cache)
        self.moves = Moves(cache, self.replacements)
        self.backups = Backups(cache, self.replacements)
        self.broken: dict[str, str] = {}
        self._pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self._is_stale = True
        self._limits: set[Limit] = set()  # all that the last look rested on
        self._unmet: set[Limit] = set()  # of those, the limits of pods that lack something
        self._nodes: set[str] = set()  # where the pods and their backup room were then
        self._in_progress: object = None  # the replacements, their nodes' capacity and the busy nodes then
        self._last = -math.inf
        self._told: dict[StatusKey, Record] = {}  # it counts before the pod's own, as the watch may lag
        self._updates: dict[StatusKey, StatusUpdate] = {}
        self._untaken: dict[StatusKey, None] = {}

    def see_pod(self, uid: str, pod: PodInfo | None) -> None:
        new = pod if pod and pod.scheduling and pod.spec.intent.bounds else None
        old = self._pods.get(uid)
        if new:
            self._pods[uid] = new
        elif self._pods.pop(uid, None) is None:
            return
        if not (old and new and _standing(old) == _standing(new)):
            self._is_stale |= any(each and each.node for each in (old, new))
        elif new.spec.replacement not in (old.spec.replacement, self.replacements.record(new)):
            self._is_stale = True
        elif new.spec.backed_up != old.spec.backed_up and (uid, keys.BACKUP_CONDITION) not in self._told:
            self._is_stale = True  # another extender has written it

    def see_placeholder(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self.backups.see_placeholder(old, new)
        self._is_stale = True

    def see_usage(self, pod: PodInfo, *, has_departed: bool, is_gone: bool) -> None:
        """Any pod has been bound, resized, relabelled or deleted, or has begun to terminate."""
        node = self._cache.nodes.get(pod.node)
        if has_departed and node and node.cordoned:
            self.backups.fail_over(pod)  # a drain is a failure with notice
        if is_gone:
            self.replacements.forget(pod.uid)
        is_wanted = bool(self.backups.uncovered) and pod.node in self.backups.needs.candidates
        is_held = pod.node in self._cache.placeholders or self._cache.reservations.is_withholding(pod.node)
        self._is_stale |= is_wanted or is_held

    def see_node(self, name: str) -> None:
        if not self._cache.is_up(name):
            for pod in self._cache.usage.bound(name):
                self.backups.fail_over(pod)
        self._is_stale |= name in self._nodes or bool(self._unmet)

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
            self.backups.avoid(reservation.node, "it was not scheduled in time")
        self._is_stale = True

    def placeholder_refused(self, name: str, cause: str) -> None:
        self.backups.refused(name, cause)
        self._is_stale = True

    def resume(self) -> None:
        cache, pods = self._cache, self._pods.values()
        self.backups.resume(pods)
        self.replacements.resume(pods)
        for pod in pods:
            if pod.node and (not cache.is_up(pod.node) or (pod.terminating and cache.nodes[pod.node].cordoned)):
                self.backups.fail_over(pod)
        self.replacements.resume_assigned(pods)
        for told in (self._told, self._updates, self._untaken, self.broken):
            told.clear()
        self._is_stale = True

    def expire(self, being_moved: Set[str]) -> None:
        self.replacements.reconcile(being_moved)

    def problem(self, preempting: Set[str]) -> BackupProblem | None:
        """None while there is nothing to look at. `preempting` nodes are in the middle of a preemption."""
        cache, busy = self._cache, self.replacements.busy_nodes() | preempting
        owed = cache.reservations.for_replacements()
        # A plan that is withdrawn frees capacity, though no pod leaves.
        planned = self.backups.needs.candidates.intersection(
            cache.usage.planned_nodes if self.backups.uncovered else ()
        )
        free = {node: dict(cache.usage.free(node)) for node in planned.union(owed)}
        in_progress = self.replacements.all(), busy & self._nodes, free
        self._is_stale |= in_progress != self._in_progress or cache.now >= self.backups.due_at
        if not self._is_stale or cache.now < self._last + _INTERVAL:
            return None
        self._is_stale, self._last, self._in_progress = False, cache.now, in_progress
        running = [pod for pod in self._pods.values() if pod.node and not pod.terminating and cache.is_up(pod.node)]
        self._told = {key: record for key, record in self._told.items() if key[0] in self._pods}
        found, self._limits = violations(cache, running)
        for uid, (bound, message) in found.items():
            if self.broken.get(uid) != bound:
                self._add(StatusUpdate(self._pods[uid], "DelayBoundBroken", event=Event("DelayBoundBroken", message)))
        self.broken = {uid: bound for uid, (bound, _) in found.items()}
        for pod in self._pods.values():
            if record := self.replacements.record(pod):
                self._tell(pod, record, pod.spec.replacement)
            if pod.spec.backed_up and not is_entitled(pod):
                self._tell(pod, _NOT_WANTED, pod.spec.backed_up)
        problem = self.backups.problem([pod for pod in running if self.replacements.of(pod.uid) is None])
        self._limits.update(*self.backups.needs.limits.values())
        self._nodes = {pod.node for pod in self._pods.values()}.union(owed, cache.placeholders)
        self._nodes.update(self.backups.target.values())
        return problem

    def apply(self, problem: BackupProblem, target: dict[str, str], preempting: Set[str]) -> None:
        """`target` is the solver's backup node for each pod."""
        backups, busy = self.backups, self.replacements.busy_nodes() | preempting
        has_new_target = target != backups.target
        records = backups.apply(problem, target, busy)
        lacking = (records.keys() - backups.cover.keys()) | backups.needs.cut_off
        unmet = {limit for uid in lacking for limit in backups.needs.limits[uid]}
        # New targets and newly unmet limits were not watched while the solver ran, so look once more.
        self._is_stale |= has_new_target or not unmet <= self._unmet
        self._unmet = unmet
        for uid, record in records.items():
            pod = self._pods.get(uid)
            # Most pods are covered a moment after they start, so the first word is the outcome.
            if pod and (record.reason != "Arranging" or (uid, record.type) in self._told or pod.spec.backed_up):
                self._tell(pod, record, pod.spec.backed_up)

    def count_by_workload(self, uids: Iterable[str]) -> Counter[Ref]:
        return Counter(self._pods[uid].spec.family for uid in uids if uid in self._pods)

    def take_stale_statuses(self) -> list[StatusKey]:
        untaken, self._untaken = list(self._untaken), {}
        return untaken

    def status_update(self, key: StatusKey) -> StatusUpdate | None:
        return self._updates.get(key)

    def status_written(self, update: StatusUpdate) -> None:
        if self._updates.get(update.key) is update:
            del self._updates[update.key]

    def _tell(self, pod: PodInfo, record: Record, seen: Record | None) -> None:
        if record != self._told.get((pod.uid, record.type), seen):
            self._told[pod.uid, record.type] = record
            event = Event(record.reason, record.message) if record.reason == "NoBackup" else None
            self._add(StatusUpdate(pod, record.type, record, seen, event=event))

    def _add(self, update: StatusUpdate) -> None:
        self._updates[update.key] = update
        self._untaken[update.key] = None


def _standing(pod: PodInfo) -> object:
    """All that the controller reads of a pod, but for its records."""
    spec = pod.spec
    return pod.node, pod.terminating, pod.is_replaceable, pod.labels, spec.signature, spec.intent
