"""The answers to kube-scheduler's three questions about one pod."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.placement.scoring import scores
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.preemption import is_daemon, is_exempt, other_victims
from webhook.scheduling.podgroup import timeouts as timers
from webhook.scheduling.podgroup.group import Hold, PodGroup, Preemption, PreemptionKind
from webhook.scheduling.protocol.feasibility import is_displacing, learn_from_filter, learn_from_preempt
from webhook.scheduling.queue import Waitlist
from webhook.scheduling.waits import PASSING, Reason

_RELEARN_SECONDS = 1.0
_IN_FLIGHT_SECONDS = 5.0
# Naming 5,000 nodes costs kube-scheduler more than the rest of the call. A node that is left out is refused too.
_MAX_NAMED = 200


class FilterResponse(NamedTuple):
    passed: list[str]
    refused: dict[str, Reason]


class Victims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int


def filter_nodes(
    waitlist: Waitlist, group: PodGroup, pod: PodInfo, nodes: Sequence[str], probe: bool, now: float
) -> FilterResponse:
    """`probe` marks the call that offers only the pod's nominated node, which says nothing about the others."""
    cache, signature = waitlist.cache, pod.spec.signature
    _asked_about(waitlist, group, pod, now)
    if group.refused and group.refused.is_binding:
        waitlist.decide_now(group, now)
        return FilterResponse([], dict.fromkeys(nodes, Reason.BindingRefused))
    hold = group.holds.get(pod.uid)
    if not (hold and group.is_firm and signature in group.confirmed and hold.node in nodes):
        if not group.is_firm and not waitlist.replacements.for_heir(pod):
            return _filter_alone(waitlist, group, pod, nodes, probe, now)
        seen = group.filter_results.get(signature)
        informative = not probe and (
            group.whole or group in waitlist.stale or not seen or now > seen.at + _RELEARN_SECONDS
        )
        if informative and learn_from_filter(cache, group, pod, frozenset(nodes), now):
            waitlist.touch(group, now)
    if hold and (reach := cache.reach(pod)) is not None and hold.node not in reach:
        group.broken = True
    if group.broken:
        waitlist.touch(group, now)
    waitlist.decide_now(group, now)

    hold = group.holds.get(pod.uid)
    if hold and not probe and _offers_all(group, pod, nodes, now):
        waitlist.confirm(group, pod.spec.signature, now)
    elif hold and not probe and is_displacing(group, now):
        group.filter_results.pop(signature, None)  # its nodes are still unchecked, so the other roles must wait
    timers.clear_takeover(group, cache, now)
    if hold and signature in group.confirmed and group.may_bind and hold.node in nodes:
        hold.assumed_at = now
        if group.preemption:
            group.preemption.is_visible = True
        return FilterResponse([hold.node], {n: Reason.PlannedElsewhere for n in nodes[:_MAX_NAMED] if n != hold.node})
    if not group.is_job and (group.preemption is None or group.preemption.means is PreemptionKind.SCHEDULER):
        return _filter_alone(waitlist, group, pod, nodes, probe, now)
    reason = _reason(group, hold)
    return FilterResponse([], dict.fromkeys(nodes[:_MAX_NAMED] if reason in PASSING else nodes, reason))


def score_nodes(waitlist: Waitlist, group: PodGroup, pod: PodInfo, nodes: Sequence[str]) -> dict[str, int]:
    """Hard rules, then the plan, then nearness to the job's other pods, then delay."""
    topology = waitlist.cache.topology
    others = [(other, node) for other, node in group.placed if other.uid != pod.uid]
    problem = FitProblem(waitlist.cache, [pod], others)
    permitted = problem.permitted(pod, frozenset(nodes))
    hold = group.holds.get(pod.uid) if group.is_firm else None
    depths = range(1, len(topology.levels) + 1) if others else ()
    company = Counter(topology.path(node)[:depth] for _, node in others for depth in depths)

    def cost(node: str) -> tuple[float, ...]:
        path = topology.path(node)
        # The finer the level that it shares with a pod, the more levels count that pod.
        nearness = sum(company[path[:depth]] for depth in depths)
        return (node not in permitted, not (hold and hold.node == node), -nearness, problem.penalty(node))

    return scores({node: cost(node) for node in nodes})


def choose_victims(
    waitlist: Waitlist, group: PodGroup, pod: PodInfo, offered: Mapping[str, Victims], now: float
) -> dict[str, Victims]:
    """kube-scheduler evicts for one pod at a time. A job needs all its room at once, so it gets none: we evict."""
    _asked_about(waitlist, group, pod, now)
    if not group.is_job:
        return _preempt_alone(waitlist, group, pod, offered, now)
    if learn_from_preempt(waitlist.cache, group, pod, offered.keys(), now) or group.broken:
        waitlist.touch(group, now)
    waitlist.decide_now(group, now)
    if group.preemption and pod.uid in group.holds:
        waitlist.confirm(group, pod.spec.signature, now)
    return {}


def _asked_about(waitlist: Waitlist, group: PodGroup, pod: PodInfo, now: float) -> None:
    if hold := group.holds.get(pod.uid):
        has_failed = hold.assumed_at is not None and bool(pod.spec.bind_error)
        hold.assumed_at, hold.is_inherited = None, False  # asked again, so the last attempt failed
        if has_failed and group.is_firm and not group.refused and timers.is_binding_hopeless(group, now):
            timers.note_refusal(
                group, f"pod {pod.name} could not be bound: {pod.spec.bind_error}", now, is_binding=True
            )
        if group.refused:
            waitlist.touch(group, now)
    group.is_early = False
    wakes = group.not_before > now and (not group.doubted or pod.spec.signature in group.doubted)
    if wakes:
        group.not_before = 0.0
    if wakes or not group.asked or pod.scheduler not in group.schedulers or (hold is None and group.wait is None):
        group.asked = True
        group.schedulers.add(pod.scheduler)
        waitlist.touch(group, now)


def _offers_all(group: PodGroup, pod: PodInfo, offered: Sequence[str], now: float) -> bool:
    """A plan that needs no eviction has just been checked against this call. Any other needs /preempt's word too."""
    if group.broken or (group.preemption is None and not is_displacing(group, now)):
        return not group.broken
    return {hold.node for hold in group.open_holds if hold.pod.spec.signature == pod.spec.signature}.issubset(offered)


def _reason(group: PodGroup, hold: Hold | None) -> Reason:
    if group.wait and (hold is None or not group.whole):
        return group.wait.reason
    if group.preemption and group.preemption.cleared_at is None:
        return Reason.MakingRoom
    return Reason.PlannedElsewhere if hold and group.may_bind else Reason.Unconfirmed


def _filter_alone(
    waitlist: Waitlist, group: PodGroup, pod: PodInfo, nodes: Sequence[str], probe: bool, now: float
) -> FilterResponse:
    """A lone pod may go to any node that keeps its rules, so that kube-scheduler's own scoring still has a say."""
    if pod.spec.fault:
        waitlist.decide_now(group, now)
        return FilterResponse([], dict.fromkeys(nodes, Reason.Invalid))
    waitlist.settle(now, before=group)
    snapshot = waitlist.snapshot(group).without((), ((hold.pod, hold.node) for hold in group.holds.values()))
    problem = FitProblem(waitlist.cache, [pod])
    permitted = problem.permitted(pod, frozenset(nodes))
    broken_rule = Reason.OutOfBounds if pod.spec.intent.bounds else Reason.NoNode
    refused = {node: broken_rule for node in nodes if node not in permitted}
    refused |= {
        node: Reason.RoomKept for node in snapshot.contested & permitted if not snapshot.has_capacity(pod, node)
    }
    # kube-scheduler may see a task go before we do, and its room is for its replacement.
    for node in permitted - problem.slots(pod.spec.signature, snapshot).keys():
        tasks = [other for other in waitlist.cache.usage.bound(node) if other.job]
        if tasks and not snapshot.has_capacity(pod, node) and snapshot.without(tasks).has_capacity(pod, node):
            refused[node] = Reason.RoomKept
    passed = [node for node in nodes if node not in refused]
    if passed:
        waitlist.holds.drop_open(group)
        # Where room is kept for others, the next pod must see this one, so the choice cannot be left open.
        if contested := snapshot.contested.intersection(passed):
            best = min(passed, key=lambda node: (problem.penalty(node), node in contested, node))
            if best in contested:
                waitlist.holds.add(group, Hold(pod, best, assumed_at=now))
            refused |= dict.fromkeys(set(passed) - {best} if best in contested else contested, Reason.PlannedElsewhere)
            passed = [node for node in passed if node not in refused]
        group.wait, group.doubted, group.not_before = None, set(), now + _IN_FLIGHT_SECONDS
        waitlist.touch(group, now)
    elif not probe and group.preemption is None:
        if learn_from_filter(waitlist.cache, group, pod, frozenset(nodes), now):
            waitlist.touch(group, now)
        waitlist.decide_now(group, now)
        if group.wait and group.wait.reason is Reason.NoAnchor:
            refused = dict.fromkeys(nodes, Reason.NoAnchor)
    return FilterResponse(passed, refused)


def _preempt_alone(
    waitlist: Waitlist, group: PodGroup, pod: PodInfo, offered: Mapping[str, Victims], now: float
) -> dict[str, Victims]:
    """One node is chosen here, as kube-scheduler would choose it, so that its room can be held and guarded."""
    cache = waitlist.cache
    waitlist.decide_now(group, now)
    if pod.spec.fault or group.refused or now < group.preempt_from:
        return {}
    if group.holds and not _is_scheduler_takeover(group):
        return {}
    snapshot = waitlist.snapshot(group).without((), ((hold.pod, hold.node) for hold in group.holds.values()))
    choices = []
    for node in FitProblem(cache, [pod]).permitted(pod, frozenset(offered)):
        offer = offered[node]
        victims = tuple(other for other in cache.usage.bound(node) if other.uid in offer.uids)
        if others := other_victims(pod, node, victims, snapshot):
            victims, offer = others, Victims(tuple(victim.uid for victim in others), 0)
        if not offer.uids or any(is_exempt(cache, victim) for victim in victims):
            continue
        if node not in snapshot.contested or snapshot.without(victims).has_capacity(pod, node):
            priority = max((victim.priority for victim in victims), default=0)
            harm = (offer.budget_violations, any(map(is_daemon, victims)), priority, len(victims))
            choices.append((harm, node, victims, offer))
    if not choices:
        return {}
    _, node, victims, offer = min(choices, key=lambda choice: choice[:2])
    waitlist.holds.drop_open(group)
    waitlist.holds.add(group, Hold(pod, node))
    group.preemption, group.wait = Preemption(PreemptionKind.SCHEDULER, victims), None
    waitlist.confirm(group, pod.spec.signature, now)
    return {node: offer}


def _is_scheduler_takeover(group: PodGroup) -> bool:
    return group.preemption is not None and group.preemption.means is PreemptionKind.SCHEDULER
