"""The answers to kube-scheduler's three questions about one pod."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

from webhook.placement.pods import PodInfo
from webhook.placement.scoring import scores
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cycle.cycle import SchedulingCycle
from webhook.scheduling.cycle.timeouts import BINDING_SECONDS, UNCONFIRMED_SECONDS
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import FilterResult, PreemptionKind
from webhook.scheduling.podgroup.feasibility import after_filter, after_preempt, is_displacing
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.spread import can_finish, turn_of
from webhook.scheduling.podgroup.state import PodGroups
from webhook.scheduling.podgroup.status import StatusTracker
from webhook.scheduling.protocol.responses import FilterResponse, Victims, refuse_all
from webhook.scheduling.protocol.single_pods import choose_node, choose_victims
from webhook.scheduling.queue.queue import SchedulingQueue
from webhook.scheduling.waits import TRANSIENT, Reason

_RELEARN_SECONDS = 1.0
# Naming 5,000 nodes costs kube-scheduler more than the rest of the call. A node that is left out is refused too.
_MAX_NAMED = 200


@dataclass
class Verbs:
    _cache: ClusterCache
    _queue: SchedulingQueue
    _groups: PodGroups
    _statuses: StatusTracker
    _cycle: SchedulingCycle
    _replacements: Replacements

    def filter(self, group: PodGroup, pod: PodInfo, nodes: Sequence[str], *, is_full_pass: bool) -> FilterResponse:
        self._note_attempt(group, pod)
        if group.state.refusal and group.state.refusal.is_binding:
            self._cycle.run_through(group)
            return refuse_all(nodes, Reason.BindingRefused)
        if not group.follows_plan and not self._replacements.assign(pod):
            return self._filter_single(group, pod, nodes, is_full_pass)

        self._check_plan(group, pod, nodes, is_full_pass)
        self._cycle.run_through(group)
        if is_full_pass and pod.uid in group.plan:
            self._confirm(group, pod, nodes)
        self._groups.clear(group)

        is_confirmed = pod.spec.signature in group.state.assignment.confirmed
        may_bind = pod.uid in group.plan and is_confirmed and group.phase is Phase.BINDING
        if may_bind and group.is_job and pod.spec.spreads:
            may_bind = self._take_turn(group, pod, nodes)
        planned = group.plan.get(pod.uid)
        if planned and may_bind and planned.node in nodes:
            self._groups.assume(group, planned)
            others = (node for node in nodes[:_MAX_NAMED] if node != planned.node)
            return FilterResponse([planned.node], dict.fromkeys(others, Reason.PlannedElsewhere))
        if not group.is_job and (group.preemption is None or group.preemption.kind is PreemptionKind.SCHEDULER):
            return self._filter_single(group, pod, nodes, is_full_pass)
        reason = _reason(group, is_planned=planned is not None)
        return refuse_all(nodes[:_MAX_NAMED] if reason in TRANSIENT else nodes, reason)

    def prioritize(self, group: PodGroup | None, pod: PodInfo, nodes: Sequence[str]) -> dict[str, int]:
        """Hard rules, then the plan, then nearness to the job's other pods, then the problem's penalty."""
        topology = self._cache.topology
        others = [(other, node) for other, node in group.placed if other.uid != pod.uid] if group else []
        problem = FitProblem(self._cache, [pod], others)
        permitted = problem.permitted(pod, frozenset(nodes))
        planned = group.plan.get(pod.uid) if group and group.follows_plan else None
        depths = range(1, len(topology.levels) + 1) if others else ()
        company = Counter(topology.path(node)[:depth] for _, node in others for depth in depths)

        def cost(node: str) -> tuple[float, ...]:
            path = topology.path(node)
            # The finer the level that the node shares with a pod, the more levels count that pod.
            nearness = sum(company[path[:depth]] for depth in depths)
            return (node not in permitted, not (planned and planned.node == node), -nearness, problem.penalty(node))

        return scores({node: cost(node) for node in nodes})

    def preempt(self, group: PodGroup, pod: PodInfo, offered: Mapping[str, Victims]) -> dict[str, Victims]:
        """kube-scheduler evicts for one pod at a time. A job needs all its nodes at once, so closeknit evicts."""
        self._note_attempt(group, pod)
        if not group.is_job:
            return self._preempt_single(group, pod, offered)
        result = after_preempt(self._cache, self._statuses, group, pod, offered.keys())
        is_checked = group.preemption is not None and not group.state.unchecked
        self._learn(group, pod, result, result.refused | (set() if is_checked else result.refused_after_preemption))
        self._cycle.run_through(group)
        if group.preemption and pod.uid in group.plan:
            self._groups.confirm(group, {pod.spec.signature})
        return {}

    def _take_turn(self, group: PodGroup, pod: PodInfo, nodes: Sequence[str]) -> bool:
        """Returns whether the pod now has a planned node that its topology spread admits next."""
        (place, is_stuck), own = turn_of(self._cache, group, pod, frozenset(nodes)), group.plan[pod.uid]
        if place and place.node != own.node:
            self._groups.exchange(group, own, place)
        if is_stuck and not can_finish(self._cache, group):
            self._groups.invalidate(group, f"the plan no longer keeps pod {pod.name}'s topology spread")
        return place is not None

    def _note_attempt(self, group: PodGroup, pod: PodInfo) -> None:
        """Bindings that keep failing end the plan. A job that is bound in part has more to lose, so it waits longer."""
        has_failed = group.is_assumed(pod.uid) and pod.spec.bind_error
        self._groups.mark_attempted(group, pod)
        if has_failed and group.follows_plan and not group.state.refusal:
            is_partly_bound = any(other.node for other in group.pods.values())
            if self._cache.now > group.state.progress_at + (
                BINDING_SECONDS if is_partly_bound else UNCONFIRMED_SECONDS
            ):
                self._groups.refuse(group, f"pod {pod.name} could not be bound: {pod.spec.bind_error}", is_binding=True)

    def _check_plan(self, group: PodGroup, pod: PodInfo, nodes: Sequence[str], is_full_pass: bool) -> None:
        state, planned, signature = group.state, group.plan.get(pod.uid), pod.spec.signature
        is_as_planned = planned and group.follows_plan and signature in state.assignment.confirmed
        if is_full_pass and not (planned and is_as_planned and planned.node in nodes):
            last = state.filter_results.get(signature)
            is_recent = last is not None and self._cache.now <= last.at + _RELEARN_SECONDS
            if state.is_complete or group in self._queue or not is_recent:
                self._learn_from_filter(group, pod, nodes)
        reach = self._cache.reach(pod) if planned else None
        if planned and reach is not None and planned.node not in reach:
            self._groups.invalidate(group, f"node {planned.node} is no longer within pod {pod.name}'s bounds")

    def _learn_from_filter(self, group: PodGroup, pod: PodInfo, nodes: Sequence[str]) -> None:
        result = after_filter(self._cache, self._statuses, group, pod, frozenset(nodes))
        self._learn(group, pod, result, result.refused)

    def _learn(self, group: PodGroup, pod: PodInfo, result: FilterResult, ruled_out: Set[str]) -> None:
        signature = pod.spec.signature
        old = group.state.filter_results.get(signature) or FilterResult(0, "")
        # Invalidating comes first, or the new result would let the plan go on to its bindings.
        if any(each.node in ruled_out and each.pod.spec.signature == signature for each in group.unassumed):
            self._groups.invalidate(group, f"kube-scheduler refuses a planned node for pod {pod.name}")
        self._groups.record_filter_result(group, signature, result)
        if pod.spec.claim_error or any(getattr(old, nodes) != getattr(result, nodes) for nodes in _DECISIVE):
            self._groups.requeue(group, "kube-scheduler offers other nodes than before")

    def _confirm(self, group: PodGroup, pod: PodInfo, offered: Sequence[str]) -> None:
        """A plan with no victims has just been checked against this call. Any other must be offered all its nodes."""
        signature, is_late = pod.spec.signature, is_displacing(group, self._cache.now)
        planned = {each.node for each in group.unassumed if each.pod.spec.signature == signature}
        if not group.state.is_invalid and (not (group.preemption or is_late) or planned.issubset(offered)):
            self._groups.confirm(group, {signature})
        elif is_late:  # its nodes are still unchecked, so the job's other roles must wait
            self._groups.record_filter_result(group, signature, None)

    def _filter_single(self, group: PodGroup, pod: PodInfo, nodes: Sequence[str], is_full_pass: bool) -> FilterResponse:
        if pod.spec.fault:
            self._cycle.run_through(group)
            return refuse_all(nodes, Reason.Invalid)
        snapshot = self._cycle.snapshot(group, is_in_turn=self._cycle.run(before=group))
        snapshot = snapshot.without((), ((planned.pod, planned.node) for planned in group.plan.values()))
        response, only_node = choose_node(snapshot, pod, nodes)
        if response.passed:
            self._queue.set_demand(group, None)
            self._groups.leave_to_scheduler(group, pod, only_node)
        elif is_full_pass and group.preemption is None:
            self._learn_from_filter(group, pod, nodes)
            self._cycle.run_through(group)
            if group.wait and group.wait.reason in (Reason.NoAnchor, Reason.NotMeasured):
                return refuse_all(nodes, group.wait.reason)
        return response

    def _preempt_single(self, group: PodGroup, pod: PodInfo, offered: Mapping[str, Victims]) -> dict[str, Victims]:
        self._cycle.run_through(group, must_decide=True)  # kube-scheduler will not ask again by itself
        if self._cache.settings.no_preemption:
            return {}
        if pod.spec.fault or group.state.refusal or self._cache.now < group.history.preempt_from:
            return {}
        if group.plan and not (group.preemption and group.preemption.kind is PreemptionKind.SCHEDULER):
            return {}
        snapshot = self._cycle.snapshot(group).without((), ((each.pod, each.node) for each in group.plan.values()))
        choice = choose_victims(snapshot, pod, offered, self._cycle.broken_jobs(group))
        if choice is None:
            return {}
        self._queue.set_demand(group, None)
        self._groups.follow_scheduler(group, pod, choice.node, choice.victims)
        return {choice.node: choice.offer}


_DECISIVE = ("refused", "unpredicted", "refused_after_preemption")


def _reason(group: PodGroup, *, is_planned: bool) -> Reason:
    if group.wait and not (is_planned and group.state.is_complete):
        return group.wait.reason
    if group.is_clearing:
        return Reason.MakingRoom
    return Reason.PlannedElsewhere if is_planned and group.phase is Phase.BINDING else Reason.Unconfirmed
