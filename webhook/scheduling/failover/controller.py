"""Keeps each running delay-bound pod covered by backup room, and tells it when its bounds no longer hold."""

import math
from collections import Counter
from collections.abc import Set

from webhook.model import bounds
from webhook.model.names import is_dns_name
from webhook.model.records import Record
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Event, StatusKey, StatusUpdate
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import PendingPlaceholder, Replacement, Reservation
from webhook.scheduling.failover.backups import BackupProblem, Backups
from webhook.scheduling.failover.moves import Moves
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.violations import violations

_INTERVAL = 0.2
_BUSY_INTERVAL = 1.0


class FailoverController:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.replacements = Replacements(cache)
        self.moves = Moves(cache, self.replacements)
        self.backups = Backups(cache, self.replacements)
        self.broken: dict[str, str] = {}
        self._pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self._is_stale = True
        self._namespaces: set[str] = set()  # where some bound may refer to pods
        self._last = -math.inf
        self._told: dict[StatusKey, Record] = {}  # it counts before the pod's own, as the watch may lag
        self._updates: dict[StatusKey, StatusUpdate] = {}
        self._untaken: dict[StatusKey, None] = {}

    def see_pod(self, uid: str, pod: PodInfo | None) -> None:
        if pod and pod.scheduling and pod.spec.intent.bounds:
            self._pods[uid] = pod
            if any(bound.kind != bounds.NODE for bound in pod.spec.intent.anchored):
                self._namespaces.add(pod.namespace)
        elif self._pods.pop(uid, None) is None:
            return
        self._is_stale = True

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
        self._is_stale |= self.backups.uncovered > 0 or pod.node in self._cache.placeholders

    def see_node(self, name: str) -> None:
        if not self._cache.is_up(name):
            for pod in self._cache.usage.bound(name):
                self.backups.fail_over(pod)
        self._is_stale = True

    def see_delays(self, node: str) -> None:
        """Some delays to or from the node have changed."""
        self._is_stale = True

    def see_anchors(self, namespace: str) -> None:
        self._is_stale |= namespace in self._namespaces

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
        has_open_record = any(record.reason in ("Moving", "NodeLost") for record in self._told.values())
        self._is_stale |= bool(self.replacements.all()) or has_open_record
        self.replacements.reconcile(being_moved)

    def anchor_nodes(self) -> list[str]:
        """The nodes that bounds refer to, the most used first."""
        uses: Counter[str] = Counter()
        for pod in self._pods.values():
            for bound in pod.spec.intent.bounds:
                uses.update([pod.node] if bound.kind == bounds.PEERS else self._cache.anchor_nodes(bound, pod))
        return sorted(filter(is_dns_name, uses), key=lambda node: (-uses[node], node))

    def problem(self) -> BackupProblem | None:
        """None while there is nothing to look at."""
        cache, interval = self._cache, _INTERVAL if self._is_stale else _BUSY_INTERVAL
        if cache.now < self._last + interval or not (self._is_stale or self.backups.is_busy):
            return None
        self._is_stale, self._last = False, cache.now
        running = [pod for pod in self._pods.values() if pod.node and not pod.terminating and cache.is_up(pod.node)]
        self._namespaces &= {pod.namespace for pod in self._pods.values()}
        self._told = {key: record for key, record in self._told.items() if key[0] in self._pods}
        found = violations(cache, running)
        for uid, (bound, message) in found.items():
            if self.broken.get(uid) != bound:
                self._add(StatusUpdate(self._pods[uid], "DelayBoundBroken", event=Event("DelayBoundBroken", message)))
        self.broken = {uid: bound for uid, (bound, _) in found.items()}
        for pod in self._pods.values():
            if record := self.replacements.record(pod):
                self._tell(pod, record, pod.spec.replacement)
        return self.backups.problem([pod for pod in running if self.replacements.of(pod.uid) is None])

    def apply(self, problem: BackupProblem, target: dict[str, str], busy: Set[str]) -> None:
        """`target` is the solver's backup node for each pod. `busy` nodes are in the middle of a preemption."""
        for uid, record in self.backups.apply(problem, target, self.replacements.busy_nodes() | busy).items():
            pod = self._pods.get(uid)
            # Most pods are covered a moment after they start, so the first word is the outcome.
            if pod and (record.reason != "Arranging" or (uid, record.type) in self._told or pod.spec.backed_up):
                self._tell(pod, record, pod.spec.backed_up)

    def take_stale_statuses(self) -> list[StatusKey]:
        keys, self._untaken = list(self._untaken), {}
        return keys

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
