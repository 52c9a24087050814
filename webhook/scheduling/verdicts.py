"""The answers to kube-scheduler's three questions about one pod."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.placement.scoring import scores
from webhook.scheduling import timers
from webhook.scheduling.evidence import is_displacing, learn_from_filter, learn_from_preempt
from webhook.scheduling.fitting import Fitting
from webhook.scheduling.group import Group, Hold, Means, Takeover
from webhook.scheduling.preemption import is_daemon, is_exempt, other_victims
from webhook.scheduling.waitlist import Waitlist
from webhook.scheduling.waits import PASSING, Reason

_RELEARN_SECONDS = 1.0
_IN_FLIGHT_SECONDS = 5.0
# Naming 5,000 nodes costs kube-scheduler more than the rest of the call. A node that is left out is refused too.
_MAX_NAMED = 200


class Verdict(NamedTuple):
    passed: list[str]
    refused: dict[str, Reason]


class Victims(NamedTuple):
    uids: tuple[str, ...]
    budget_violations: int


def filter_nodes(
    waitlist: Waitlist, group: Group, pod: PodInfo, nodes: Sequence[str], probe: bool, now: float
) -> Verdict:
    """`probe` marks the call that offers only the pod's nominated node, which says nothing about the others."""
    site, shape = waitlist.site, pod.asked.shape
    _asked_about(waitlist, group, pod, now)
    if group.refused and group.refused.is_binding:
        waitlist.decide_now(group, now)
        return Verdict([], dict.fromkeys(nodes, Reason.BindingRefused))
    hold = group.holds.get(pod.uid)
    if not (hold and group.is_firm and shape in group.confirmed and hold.node in nodes):
        if not group.is_firm and not waitlist.spots.for_heir(pod):
            return _filter_alone(waitlist, group, pod, nodes, probe, now)
        seen = group.evidence.get(shape)
        informative = not probe and (
            group.whole or group in waitlist.stale or not seen or now > seen.at + _RELEARN_SECONDS
        )
        if informative and learn_from_filter(site, group, pod, frozenset(nodes), now):
            waitlist.touch(group, now)
    if hold and (reach := site.reach(pod)) is not None and hold.node not in reach:
        group.broken = True
    if group.broken:
        waitlist.touch(group, now)
    waitlist.decide_now(group, now)

    hold = group.holds.get(pod.uid)
    if hold and not probe and _offers_all(group, pod, nodes, now):
        waitlist.confirm(group, pod.asked.shape, now)
    elif hold and not probe and is_displacing(group, now):
        group.evidence.pop(shape, None)  # its nodes are still unchecked, so the other roles must wait
    timers.clear_takeover(group, site, now)
    if hold and shape in group.confirmed and group.may_bind and hold.node in nodes:
        hold.released_at = now
        if group.takeover:
            group.takeover.is_visible = True
        return Verdict([hold.node], {n: Reason.PlannedElsewhere for n in nodes[:_MAX_NAMED] if n != hold.node})
    if not group.is_job and (group.takeover is None or group.takeover.means is Means.SCHEDULER):
        return _filter_alone(waitlist, group, pod, nodes, probe, now)
    reason = _reason(group, hold)
    return Verdict([], dict.fromkeys(nodes[:_MAX_NAMED] if reason in PASSING else nodes, reason))


def score_nodes(waitlist: Waitlist, group: Group, pod: PodInfo, nodes: Sequence[str]) -> dict[str, int]:
    """Hard rules, then the plan, then nearness to the job's other pods, then delay."""
    topology = waitlist.site.topology
    others = [(other, node) for other, node in group.placed if other.uid != pod.uid]
    fitting = Fitting(waitlist.site, [pod], others)
    permitted = fitting.permitted(pod, frozenset(nodes))
    hold = group.holds.get(pod.uid) if group.is_firm else None
    depths = range(1, len(topology.levels) + 1) if others else ()
    company = Counter(topology.path(node)[:depth] for _, node in others for depth in depths)

    def cost(node: str) -> tuple[float, ...]:
        path = topology.path(node)
        # The finer the level that it shares with a pod, the more levels count that pod.
        nearness = sum(company[path[:depth]] for depth in depths)
        return (node not in permitted, not (hold and hold.node == node), -nearness, fitting.penalty(node))

    return scores({node: cost(node) for node in nodes})


def choose_victims(
    waitlist: Waitlist, group: Group, pod: PodInfo, offered: Mapping[str, Victims], now: float
) -> dict[str, Victims]:
    """kube-scheduler evicts for one pod at a time. A job needs all its room at once, so it gets none: we evict."""
    _asked_about(waitlist, group, pod, now)
    if not group.is_job:
        return _preempt_alone(waitlist, group, pod, offered, now)
    if learn_from_preempt(waitlist.site, group, pod, offered.keys(), now) or group.broken:
        waitlist.touch(group, now)
    waitlist.decide_now(group, now)
    if group.takeover and pod.uid in group.holds:
        waitlist.confirm(group, pod.asked.shape, now)
    return {}


def _asked_about(waitlist: Waitlist, group: Group, pod: PodInfo, now: float) -> None:
    if hold := group.holds.get(pod.uid):
        has_failed = hold.released_at is not None and bool(pod.asked.bind_error)
        hold.released_at, hold.is_inherited = None, False  # asked again, so the last attempt failed
        if has_failed and group.is_firm and not group.refused and timers.is_binding_hopeless(group, now):
            timers.note_refusal(
                group, f"pod {pod.name} could not be bound: {pod.asked.bind_error}", now, is_binding=True
            )
        if group.refused:
            waitlist.touch(group, now)
    group.is_early = False
    wakes = group.not_before > now and (not group.doubted or pod.asked.shape in group.doubted)
    if wakes:
        group.not_before = 0.0
    if wakes or not group.asked or pod.scheduler not in group.schedulers or (hold is None and group.wait is None):
        group.asked = True
        group.schedulers.add(pod.scheduler)
        waitlist.touch(group, now)


def _offers_all(group: Group, pod: PodInfo, offered: Sequence[str], now: float) -> bool:
    """A plan that needs no eviction has just been checked against this call. Any other needs /preempt's word too."""
    if group.broken or (group.takeover is None and not is_displacing(group, now)):
        return not group.broken
    return {hold.node for hold in group.open_holds if hold.pod.asked.shape == pod.asked.shape}.issubset(offered)


def _reason(group: Group, hold: Hold | None) -> Reason:
    if group.wait and (hold is None or not group.whole):
        return group.wait.reason
    if group.takeover and group.takeover.cleared_at is None:
        return Reason.MakingRoom
    return Reason.PlannedElsewhere if hold and group.may_bind else Reason.Unconfirmed


def _filter_alone(
    waitlist: Waitlist, group: Group, pod: PodInfo, nodes: Sequence[str], probe: bool, now: float
) -> Verdict:
    """A lone pod may go to any node that keeps its rules, so that kube-scheduler's own scoring still has a say."""
    if pod.asked.fault:
        waitlist.decide_now(group, now)
        return Verdict([], dict.fromkeys(nodes, Reason.Invalid))
    waitlist.settle(now, before=group)
    view = waitlist.view(group).without((), ((hold.pod, hold.node) for hold in group.holds.values()))
    fitting = Fitting(waitlist.site, [pod])
    permitted = fitting.permitted(pod, frozenset(nodes))
    broken_rule = Reason.OutOfBounds if pod.asked.intent.bounds else Reason.NoNode
    refused = {node: broken_rule for node in nodes if node not in permitted}
    refused |= {node: Reason.RoomKept for node in view.contested & permitted if not view.has_room(pod, node)}
    # kube-scheduler may see a task go before we do, and its room is for its replacement.
    for node in permitted - fitting.slots(pod.asked.shape, view).keys():
        tasks = [other for other in waitlist.site.room.bound(node) if other.job]
        if tasks and not view.has_room(pod, node) and view.without(tasks).has_room(pod, node):
            refused[node] = Reason.RoomKept
    passed = [node for node in nodes if node not in refused]
    if passed:
        waitlist.holds.drop_open(group)
        # Where room is kept for others, the next pod must see this one, so the choice cannot be left open.
        if contested := view.contested.intersection(passed):
            best = min(passed, key=lambda node: (fitting.penalty(node), node in contested, node))
            if best in contested:
                waitlist.holds.add(group, Hold(pod, best, released_at=now))
            refused |= dict.fromkeys(set(passed) - {best} if best in contested else contested, Reason.PlannedElsewhere)
            passed = [node for node in passed if node not in refused]
        group.wait, group.doubted, group.not_before = None, set(), now + _IN_FLIGHT_SECONDS
        waitlist.touch(group, now)
    elif not probe and group.takeover is None:
        if learn_from_filter(waitlist.site, group, pod, frozenset(nodes), now):
            waitlist.touch(group, now)
        waitlist.decide_now(group, now)
        if group.wait and group.wait.reason is Reason.NoAnchor:
            refused = dict.fromkeys(nodes, Reason.NoAnchor)
    return Verdict(passed, refused)


def _preempt_alone(
    waitlist: Waitlist, group: Group, pod: PodInfo, offered: Mapping[str, Victims], now: float
) -> dict[str, Victims]:
    """One node is chosen here, as kube-scheduler would choose it, so that its room can be held and guarded."""
    site = waitlist.site
    waitlist.decide_now(group, now)
    if pod.asked.fault or group.refused or now < group.preempt_from:
        return {}
    if group.holds and not _is_scheduler_takeover(group):
        return {}
    view = waitlist.view(group).without((), ((hold.pod, hold.node) for hold in group.holds.values()))
    choices = []
    for node in Fitting(site, [pod]).permitted(pod, frozenset(offered)):
        offer = offered[node]
        victims = tuple(other for other in site.room.bound(node) if other.uid in offer.uids)
        if others := other_victims(pod, node, victims, view):
            victims, offer = others, Victims(tuple(victim.uid for victim in others), 0)
        if not offer.uids or any(is_exempt(site, victim) for victim in victims):
            continue
        if node not in view.contested or view.without(victims).has_room(pod, node):
            priority = max((victim.priority for victim in victims), default=0)
            harm = (offer.budget_violations, any(map(is_daemon, victims)), priority, len(victims))
            choices.append((harm, node, victims, offer))
    if not choices:
        return {}
    _, node, victims, offer = min(choices, key=lambda choice: choice[:2])
    waitlist.holds.drop_open(group)
    waitlist.holds.add(group, Hold(pod, node))
    group.takeover, group.wait = Takeover(Means.SCHEDULER, victims), None
    waitlist.confirm(group, pod.asked.shape, now)
    return {node: offer}


def _is_scheduler_takeover(group: Group) -> bool:
    return group.takeover is not None and group.takeover.means is Means.SCHEDULER
