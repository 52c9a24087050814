"""Preempts pods of lower priority for backup room: a guard first, then the evictions, then a placeholder."""

import math
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from webhook.model import keys
from webhook.model.resources import Resources, fits, less, total
from webhook.placement.cover import Need, backup_room
from webhook.placement.pods import PodInfo
from webhook.placement.rules.affinity import attracts
from webhook.scheduling.actions import Eviction
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.backups import Answer, BackupProblem
from webhook.scheduling.failover.moves import REST_SECONDS
from webhook.scheduling.failover.placeholders import placeholder_for
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.planner.budgets import Budgets
from webhook.scheduling.planner.preemption import is_evictable
from webhook.scheduling.planner.sparing import cheapest_to_leave
from webhook.scheduling.planner.work import Costs, is_daemon

_MAX_NODES = 32  # that are weighed for one pod
_MAX_PODS = 16  # for which victims are looked for in one look
_RETRY_SECONDS = 10.0  # no one watch reports that a pod may now be a victim


class Preemption(NamedTuple):
    pod: PodInfo  # that is to be covered
    victims: tuple[PodInfo, ...]
    is_confirmed: bool = False  # the solver has put backup room in the capacity that they would free


class BackupPreemptions:
    """A node's victims count as terminating for the solver, whose answer has the node guarded."""

    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._replacements = replacements
        self.by_node: dict[str, Preemption] = {}
        self.due_at = math.inf
        self.evicted: set[str] = set()  # the UIDs of the victims, until they are gone
        self._resume_at = -math.inf  # after a preemption was called off

    def victims(self) -> list[PodInfo]:
        return [pod for each in self.by_node.values() for pod in each.victims if self._cache.is_staying(pod)]

    def see_departure(self, pod: PodInfo) -> None:
        if pod.node in self.by_node and any(pod.uid == victim.uid for victim in self.by_node[pod.node].victims):
            self.evicted.add(pod.uid)

    def reconcile(
        self, problem: BackupProblem, answer: Answer, pods: Mapping[str, PodInfo], barred: Set[str]
    ) -> dict[str, str]:
        """`barred` nodes can take no placeholder. Returns the node of each pod for which a preemption has begun."""
        cache, before, self.by_node, self.due_at = self._cache, self.by_node, {}, math.inf
        for node, preemption in before.items():
            staying = list(filter(cache.is_staying, preemption.victims))
            # The solver may have given the capacity to another pod than the one that it was meant for.
            waiting = (pods[uid] for uid, later in answer.later.items() if later == node and uid in pods)
            pod = next((pod for pod in waiting if all(pod.priority > other.priority for other in staying)), None)
            if staying and pod and node not in barred and not Budgets(cache).refused(staying):
                self.by_node[node] = Preemption(pod, tuple(staying), is_confirmed=True)
            elif staying:
                self._resume_at = cache.now + _RETRY_SECONDS
        lacking = (need for need in problem.needs if need.uid in pods and need.uid not in answer.now)
        lacking = (need for need in lacking if answer.later.get(need.uid) not in need.options)
        outranking = [need for need in lacking if cache.outranks_any(pods[need.uid]) and need.options - {need.home}]
        if cache.settings.no_preemption or not outranking:
            return {}
        self.due_at = cache.now + _RETRY_SECONDS
        if cache.now < self._resume_at:
            return {}
        begun, homes, nodes = {}, set[str](), answer.later | answer.now
        for need in sorted(outranking, key=lambda need: (-need.priority, need.uid)):
            # Neighbours would count the same capacity twice, so only one of them begins in each look.
            may_begin = need.home not in homes and len(homes) < _MAX_PODS
            if may_begin and (found := self._cheapest(need, pods[need.uid], problem, nodes, barred)):
                self.by_node[found[0].node] = Preemption(pods[need.uid], tuple(found))
                begun[need.uid] = found[0].node
                homes.add(need.home)
        return begun

    def evictions(self, missing_guards: Set[str]) -> list[Eviction]:
        """Until the node is guarded, the victims' replacements would take it."""
        evictions: list[Eviction] = []
        for node, (pod, victims, is_confirmed) in self.by_node.items():
            is_guarded = is_confirmed and node not in missing_guards and self._cache.guards.is_on(node)
            if is_guarded and self._cache.is_staying(pod) and self._cache.is_available(node):
                text = f"Preempted on node {node} by the backup room of pod {pod.namespace}/{pod.name}"
                text += f", of priority {pod.priority}."
                placeholder = placeholder_for(self._cache, "backup", node, pod.request, pod.priority_class)
                staying = filter(self._cache.is_staying, victims)
                evictions += (Eviction(victim, "Preempted", text, makes_way_for=placeholder) for victim in staying)
        return evictions

    def _cheapest(
        self, need: Need, pod: PodInfo, problem: BackupProblem, nodes: Mapping[str, str], barred: Set[str]
    ) -> list[PodInfo] | None:
        cache, budgets = self._cache, Budgets(self._cache, self.victims())
        neighbours = [other for other in problem.needs if other.home == need.home and other.priority >= need.priority]
        taken = backup_room(neighbours, nodes)
        choices: list[tuple[Sequence[PodInfo], Resources]] = []
        for node in sorted(need.options - barred - self.by_node.keys() - {need.home}):
            if cache.allocates(node, need.request) and not cache.devices.can_reallocate(node):
                continue
            lower = [other for other in cache.usage.bound(node) if self._may_evict(other, pod, budgets)]
            emptied = total([problem.capacity[node], *(other.request for other in lower)])
            emptied = less(emptied, taken.get(node, {}))
            if lower and fits(need.request, emptied) and self._is_within_cap(need, node, problem, nodes):
                choices.append((lower, emptied))
            if len(choices) == _MAX_NODES:
                break
        costs = Costs(cache, (other for lower, _ in choices for other in lower), lambda _: False)
        found = (cheapest_to_leave([pod], *choice, costs, costs.of_unit.__getitem__) for choice in choices)
        return min((each for each in found if each and not budgets.refused(each)), key=costs.of, default=None)

    def _may_evict(self, other: PodInfo, pod: PodInfo, budgets: Budgets) -> bool:
        cache = self._cache
        if other.priority >= pod.priority or other.terminating or is_daemon(other):
            return False
        # The backup is of no use without the pods that it has to be near.
        if other.namespace == pod.namespace and cache.anchors.dependents_of(other):
            return False
        if pod.spec.affinity and attracts(pod.spec.affinity, pod.namespace, other):
            return False
        # Backup room is shared across priorities, and a pod that has just needed it was promised it.
        if cache.now < self._replacements.arrived_at(other.uid, is_move=False) + REST_SECONDS:
            return False
        return (
            not cache.is_ours(other, keys.PLACEHOLDER) and is_evictable(cache, other) and not budgets.refused([other])
        )

    def _is_within_cap(self, need: Need, node: str, problem: BackupProblem, nodes: Mapping[str, str]) -> bool:
        cap = self._cache.settings.backup_cap
        own = [other for other in problem.needs if other.namespace == need.namespace] if cap else []
        charged = total(backup_room(own, {**nodes, need.uid: node}).values())
        return all(charged.get(resource, 0) <= limit for resource, limit in cap.items())
