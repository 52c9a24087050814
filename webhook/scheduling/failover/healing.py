"""Moves a pod whose bound has been broken for as long as its `move-after` says."""

import math
from collections.abc import Callable, Mapping

from webhook.model.workloads import JOB
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Eviction
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.failover.backups import Backups
from webhook.scheduling.failover.moves import REST_SECONDS, Moves
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.rules import ReplacementRules
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.migration import bounds_hold
from webhook.scheduling.planner.preemption import exceeds_budget, is_evictable

_RETRY_SECONDS = 5.0  # no one watch reports that a pod has somewhere to go
_MOVE_SECONDS = 60.0  # for capacity to be held on the new node, and the eviction to be accepted


class Healing:
    def __init__(self, cache: ClusterCache, replacements: Replacements, moves: Moves, backups: Backups) -> None:
        self._cache = cache
        self._replacements = replacements
        self._moves = moves
        self._backups = backups
        self.moving: dict[str, float] = {}  # by UID: when the move is given up
        self.due_at = math.inf

    def reconcile(self, broken: Mapping[str, float], pods: Mapping[str, PodInfo]) -> dict[str, str]:
        """`broken` says since when. Returns a sentence for each pod that is due to be moved, and stays."""
        now = self._cache.now
        self.moving = {uid: end for uid, end in self.moving.items() if uid in broken and now < end}
        self.moving = {uid: end for uid, end in self.moving.items() if self._replacements.of(uid)}
        self.due_at, obstacles = min(self.moving.values(), default=math.inf), {}
        for uid, since in broken.items():
            pod = pods[uid]
            if pod.spec.intent.move_after is None or self._replacements.of(uid):
                continue
            due_at = max(since + pod.spec.intent.move_after, self._moves.next_move_at(pod))
            if now >= since + pod.spec.intent.move_after and (obstacle := self._try(pod, may_begin=now >= due_at)):
                obstacles[uid] = f"It is not moved, because {obstacle}."
            if uid not in self.moving:
                self.due_at = min(self.due_at, due_at if now < due_at else now + _RETRY_SECONDS)
        return obstacles

    def evictions(self) -> list[Eviction]:
        evictions = []
        for uid in self.moving:
            row = self._replacements.of(uid)
            if row and self._cache.is_staying(row.pod) and self._replacements.is_secured(uid):
                reach = self._cache.reach(row.pod) or {}
                if row.node in reach and row.pod.node not in reach and self._cache.is_available(row.node):
                    text = f"Moved off node {row.pod.node}, which is out of its bounds."
                    text += f" Capacity is reserved for it on node {row.node}."
                    evictions.append(Eviction(row.pod, "Moved", text))
        return evictions

    def _try(self, pod: PodInfo, *, may_begin: bool) -> str:
        """Returns what is in the way, if anything."""
        cache = self._cache
        if not pod.is_replaceable or pod.owner.kind == JOB:
            return "it would lose its work, or nothing would replace it on another node"
        if cache.now < self._replacements.arrived_at(pod.uid, is_move=True) + REST_SECONDS:
            return f"it was moved here less than {REST_SECONDS / 60:g} minutes ago"
        others = [row.pod for row in self._replacements.all() if row.is_move and cache.is_staying(row.pod)]
        if not is_evictable(cache, pod) or exceeds_budget(cache, [pod], others):
            return "its disruption budget does not allow that"
        reach = cache.reach(pod) or {}
        within = frozenset(filter(cache.is_available, cache.admitting(pod.spec.node_rules).intersection(reach)))
        if not within:
            return "no node that it may use is within its bounds"
        admitted = ReplacementRules(cache).admitted(pod, within)
        if not admitted.nodes or admitted.companions:
            return admitted.cause or "its pod affinity ties it to the pods on its node"
        penalty = FitProblem(cache, [pod]).penalty
        nearest = sorted(admitted.nodes, key=lambda node: (penalty(node), node))
        fitting = [node for has_capacity in self._capacities(pod) for node in nearest if has_capacity(pod, node)]
        node = next((node for node in fitting if bounds_hold(cache, [(pod, node)])), None)
        if node is None:
            return "that would break the bounds of other pods" if fitting else "no node within its bounds has capacity"
        if may_begin:
            self._moves.reserve(pod, node)
            self.moving[pod.uid] = cache.now + _MOVE_SECONDS
        return ""

    def _capacities(self, pod: PodInfo) -> tuple[Callable[[PodInfo, str], bool], ...]:
        """Free capacity first, then the backup room that the pod may take."""
        cache = self._cache
        withheld = cache.reservations.withheld_from(pod.uid, (-pod.priority, pod.created, 0), has_started=True)
        free = Snapshot(cache, withheld)
        placeholders = (each for on_node in cache.placeholders.values() for each in on_node.values())
        return free.has_capacity, free.sparing(self._backups.kept_from(pod)).without(placeholders).has_capacity
