"""Follows each plan that has victims: whether it is still needed and still possible, and when it may go on."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from msgspec import structs

from webhook.model.resources import total
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.freed import Freed
from webhook.scheduling.cache.reservations import DepartedTask
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.cycle.desired import is_bound_by_us
from webhook.scheduling.failover.controller import FailoverController
from webhook.scheduling.failover.rules import ReplacementRules
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import FilterResult, Preemption, PreemptionKind
from webhook.scheduling.planner.preemption import exceeds_budget
from webhook.scheduling.podgroup.feasibility import awaits_leaders, offered_before
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.state import PodGroups
from webhook.scheduling.podgroup.status import StatusTracker


def snapshot_for(cache: ClusterCache, group: PodGroup, freed_for_others: Collection[Freed] = ()) -> Snapshot:
    """The capacity that the group may use."""
    has_started = bool(group.placed or cache.reservations.of(DepartedTask, group.key))
    withheld = cache.reservations.withheld_from(group.key, group.rank, has_started=has_started)
    amounts = dict(withheld.for_older_jobs)
    for freed in freed_for_others:
        if node := cache.nodes.get(freed.node):
            amount = freed.amount if freed.is_amount_only else node.allocatable
            amounts[node.name] = total([amounts.get(node.name, {}), amount])
    return Snapshot(cache, replace(withheld, for_older_jobs=amounts))


@dataclass
class Preemptions:
    _cache: ClusterCache
    _groups: PodGroups
    _statuses: StatusTracker
    _failover: FailoverController

    def all(self) -> list[tuple[PodGroup, Preemption]]:
        return [(group, group.preemption) for group in self._groups.acting if group.preemption]

    def begin(self, group: PodGroup, *, is_new: bool) -> None:
        """After planning. While the nodes are full kube-scheduler does not call, so no confirmation would come."""
        preemption = group.preemption
        if preemption and preemption.kind is PreemptionKind.HANDOVER:
            self._groups.confirm(group, {planned.pod.spec.signature for planned in group.unassumed})
        elif preemption and is_new:
            self._groups.confirm(group, offered_before(self._cache, self._statuses, group))
        if preemption and is_new:
            self._failover.moves.begin(preemption)

    def cancel_moves(self, group: PodGroup) -> None:
        if group.preemption and not self._groups.has_begun(group):
            self._failover.moves.cancel(group.preemption)

    def call_off(self, group: PodGroup, cause: str) -> None:
        """The API server has refused something without which the group's evictions would be for nothing."""
        if group.evicts:
            self.cancel_moves(group)
            self._groups.refuse(group, cause, is_binding=False)

    def reconsider_all(self) -> None:
        """Until its first eviction, a preemption is dropped if the job fits without it, or a budget now forbids it."""
        for group, preemption in self.all():
            if preemption.kind is not PreemptionKind.PRIORITY or not preemption.victims:
                continue
            if group.phase is Phase.INVALIDATED or self._groups.has_begun(group):
                continue
            planned = [(each.pod, each.node) for each in group.unassumed]
            pods, snapshot = [pod for pod, _ in planned], snapshot_for(self._cache, group).without((), planned)
            problem = FitProblem(self._cache, pods, group.placed, group.state.filter_results)
            if exceeds_budget(self._cache, preemption.victims, self.victims_of_others(group)):
                self._groups.invalidate(group, "a disruption budget now forbids its evictions")
            elif pods and problem.can_place(pods, snapshot):
                self._groups.invalidate(group, "it now fits with no victims")

    def advance_all(self) -> None:
        """Cleared capacity is open to other schedulers, so this is done at every step and not on a timer."""
        for group, preemption in self.all():
            self._check_victims(group, preemption)
            for signature in group.state.unchecked:
                self._check_for_devices(group, preemption, signature)
            self._check_followers(group)
            self._groups.clear(group)
            if group.phase is Phase.BINDING and is_bound_by_us(self._cache, group):
                self._assume_all(group)

    def victims_of_others(self, group: PodGroup) -> list[PodInfo]:
        """The victims that still run, so their disruption budgets do not show them yet."""
        victims = (victim for other, preemption in self.all() if other is not group for victim in preemption.victims)
        return list(filter(self._cache.is_staying, victims))

    def _check_victims(self, group: PodGroup, preemption: Preemption) -> None:
        cache = self._cache
        if preemption.kind is PreemptionKind.PRIORITY and any(pod.uid in cache.stuck for pod in preemption.victims):
            self._groups.invalidate(group, "a victim is stuck terminating")
        if preemption.moves and not self._groups.has_begun(group):
            is_secured = all(self._failover.replacements.is_secured(pod.uid) for pod, _ in preemption.moves)
            self._groups.set_has_destinations(group, is_secured)
            snapshot = Snapshot(cache, cache.reservations.withheld_for_failover())
            if not all(cache.is_up(node) and snapshot.is_intact(pod, node) for pod, node in preemption.moves):
                self._groups.invalidate(group, "a pod that it moves has lost its destination")

    def _check_for_devices(self, group: PodGroup, preemption: Preemption, signature: PodSignature) -> None:
        """kube-scheduler preempts for no DRA device, so it never offers such nodes. We judge its rules in its place."""
        cache = self._cache
        planned = [each for each in group.unassumed if each.pod.spec.signature == signature]
        if group.state.is_invalid or not any(cache.allocates(each.node, each.request) for each in planned):
            return
        pod = next((pod for pod in group.pending if pod.spec.lacks_devices and pod.spec.signature == signature), None)
        if pod is None:
            return
        nodes = cache.admitting(pod.spec.node_rules)
        refused = (
            frozenset() if cache.is_predictable(pod) else nodes - ReplacementRules(cache).admitted(pod, nodes).nodes
        )
        cleared = {each.node for each in planned}.intersection(victim.node for victim in preemption.victims)
        self._judge(group, pod, cleared, refused, f"pod {pod.name} might not be bound even if the victims left")

    def _check_followers(self, group: PodGroup) -> None:
        """kube-scheduler offers no node for a pod whose affinity only the plan meets, so we judge its other rules."""
        if not group.state.unchecked or not group.is_clearing:
            return
        pods = {each.pod.spec.signature: each.pod for each in group.unassumed if not each.is_future}
        unchecked = [pod for signature, pod in pods.items() if signature in group.state.unchecked]
        awaiting = [pod for pod in unchecked if pod.spec.needs_other_pod and awaits_leaders(group, pod)]
        if not awaiting:
            return
        followers, rules = group.followers, ReplacementRules(self._cache)
        for pod in awaiting:
            if pod.spec.signature not in followers or group.state.is_invalid or group.preemption is None:
                continue
            cause = (
                f"kube-scheduler cannot check pod {pod.name} until a pod that its affinity selects is bound, and "
                "closeknit cannot be sure that its other rules, such as its volumes, allow the planned node"
            )
            nodes = self._cache.admitting(pod.spec.node_rules)
            alone = structs.replace(pod, scheduling=structs.replace(pod.spec, affinity=()))
            admitted = rules.admitted(alone, nodes).nodes
            if not admitted or any(term.reads_namespace_labels for term in pod.spec.affinity):
                self.call_off(group, cause)
                return
            planned = {each.node for each in group.unassumed if each.pod.spec.signature == pod.spec.signature}
            self._judge(group, pod, planned, nodes - admitted, cause)

    def _judge(self, group: PodGroup, pod: PodInfo, nodes: set[str], refused: frozenset[str], cause: str) -> None:
        """Confirms the pod's planned nodes in kube-scheduler's place, or has the group planned without the refused."""
        signature = pod.spec.signature
        if refused.isdisjoint(nodes):
            self._groups.confirm(group, {signature})
            return
        result = group.state.filter_results.get(signature) or FilterResult(self._cache.now, "")
        if refused & nodes <= result.refused_after_preemption:  # the planner knew, so it would choose them again
            self.call_off(group, cause)
            return
        self._groups.invalidate(group, cause)
        self._groups.record_filter_result(group, signature, result._replace(refused_after_preemption=refused))

    def _assume_all(self, group: PodGroup) -> None:
        for planned in group.unassumed:
            reach = self._cache.reach(planned.pod)
            if self._cache.is_up(planned.node) and (reach is None or planned.node in reach):
                self._groups.assume(group, planned, was_offered=False)
            else:
                self._groups.invalidate(group, f"node {planned.node} is down or out of bounds")
