"""What has to be done in the cluster to carry out the plans: guards first, then everything that frees or takes room.

A guard is a pod of another scheduler that never runs, nominated to a node. That scheduler cannot see our holds, but it
keeps its pods of no higher priority off a nominated pod's room.
"""

import hashlib
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from webhook.model import keys
from webhook.model.resources import Resources, add
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import GroupKey, Hold, PodGroup, PreemptionKind

# If kube-scheduler has not bound a pod by now, it shares its process with the guard, which hides the room from it.
HANDOVER_SECONDS = 1.0


class Guard(NamedTuple):
    node: str
    scheduler: str
    priority_class: str
    request: tuple[tuple[str, int], ...]

    @property
    def name(self) -> str:
        return "guard-" + hashlib.sha256(repr(self).encode()).hexdigest()[:16]


class Eviction(NamedTuple):
    pod: PodInfo
    reason: str
    message: str


class Evictions(NamedTuple):
    """Those that one group needs."""

    victims: Sequence[Eviction] = ()
    bindings: Sequence[tuple[PodInfo, str]] = ()  # what they make room for, if anything


class Placeholder(NamedTuple):
    name: str
    node: str
    request: Resources


@dataclass
class Actions:
    guards: set[Guard] = field(default_factory=set)
    missing_guards: set[Guard] = field(default_factory=set)  # those that the watch does not show nominated
    surplus_guards: set[str] = field(default_factory=set)
    evictions: dict[GroupKey, Evictions] = field(default_factory=dict)
    removals: list[PodInfo] = field(default_factory=list)  # of placeholders
    additions: list[Placeholder] = field(default_factory=list)
    bindings: list[tuple[PodInfo, str]] = field(default_factory=list)


def plan_actions(
    cache: ClusterCache,
    groups: Sequence[PodGroup],
    exposed: Mapping[str, Resources],
    nominated_guards: Set[str],
    now: float,
) -> Actions:
    """`exposed` is room that is kept for someone, with no placeholder in it."""
    actions = Actions()
    guarded = {(node, keys.GUARD_CLASS): dict(amount) for node, amount in exposed.items()}
    for group in sorted(groups, key=lambda group: group.arrival):
        if own := _own_evictions(cache, group):
            actions.evictions[group.key] = Evictions(own)
        if _is_guarded(group):
            _take_over(cache, group, actions, guarded, now)
    actions.guards = {
        Guard(node, scheduler, priority_class, tuple(sorted(amount.items())))
        for (node, priority_class), amount in guarded.items()
        for scheduler in cache.other_schedulers
    }
    actions.missing_guards = {guard for guard in actions.guards if guard.name not in nominated_guards}
    # Until all of a plan's room is guarded, the victims' replacements would take it.
    unguarded = {guard.node for guard in actions.missing_guards}
    for group in groups:
        if group.preemption and any(hold.node in unguarded for hold in group.holds.values()):
            actions.evictions.pop(group.key, None)
    return actions


def _is_guarded(group: PodGroup) -> bool:
    """Once victims have left, their room stays guarded even while kube-scheduler checks a new kind of pod."""
    preemption = group.preemption
    if preemption is None or not group.holds:
        return False
    return preemption.is_evicting or preemption.cleared_at is not None or not group.unchecked


def _own_evictions(cache: ClusterCache, group: PodGroup) -> list[Eviction]:
    text = f"Giving back its node: the rest of the job has found no room for {cache.settings.give_back_after:g} s."
    own = [Eviction(group.pods[uid], "GaveBackRoom", text) for uid in sorted(group.giving_back)]
    text = "The pod has no node, and its StatefulSet's template has changed. It is made again from the new one."
    return own + [Eviction(pod, "Outdated", text) for uid, pod in group.unbound.items() if uid in group.outdated]


def is_bound_by_us(cache: ClusterCache, group: PodGroup, now: float) -> bool:
    return _is_overdue(cache, group, now) and not group.is_job and all(map(cache.is_predictable, group.pending))


def _take_over(
    cache: ClusterCache, group: PodGroup, actions: Actions, guarded: dict[tuple[str, str], dict[str, int]], now: float
) -> None:
    preemption, holds = group.preemption, list(group.holds.values())
    assert preemption is not None
    if is_bound_by_us(cache, group, now):
        actions.bindings += [(hold.pod, hold.node) for hold in holds if hold.assumed_at is not None]
    elif _is_overdue(cache, group, now) and all(_is_nominated(group, hold) for hold in holds):
        return  # only kube-scheduler can bind these pods, so their nominations take over from the guard

    # In a shared scheduler a guard must not stop the pods that it is there for, so it has its victims' priority.
    peers = [hold.pod for hold in holds] if cache.settings.dedicated else preemption.victims
    highest = max(peers, key=lambda pod: pod.priority, default=None)
    priority_class = (
        highest.priority_class if highest and preemption.means is not PreemptionKind.HANDOVER else keys.GUARD_CLASS
    )
    for hold in holds:
        add(guarded.setdefault((hold.node, priority_class), {}), hold.pod.request)

    pod = holds[0].pod
    is_checked = group.whole and not group.broken and not group.unchecked
    is_due = is_checked and (preemption.is_secured or not preemption.moves)
    victims = []
    for victim in filter(cache.is_staying, preemption.victims) if is_due else ():
        if cache.is_ours(victim, keys.PLACEHOLDER):
            actions.removals.append(victim)
        elif preemption.means is PreemptionKind.PRIORITY:
            text = f"Preempted on node {victim.node} by a job of priority {pod.priority}."
            victims.append(Eviction(victim, "Preempted", text))
        elif preemption.means is PreemptionKind.HANDOVER:
            text = f"Moved off node {victim.node}, to other room within its bounds, to make room for pod {pod.name}."
            victims.append(Eviction(victim, "Moved", text))
    bindings = [(hold.pod, hold.node) for hold in holds if not hold.is_future]
    if victims and bindings:
        actions.evictions[group.key] = Evictions(victims, bindings)


def _is_nominated(group: PodGroup, hold: Hold) -> bool:
    return hold.is_future or group.pods[hold.pod.uid].nominated == hold.node


def _is_overdue(cache: ClusterCache, group: PodGroup, now: float) -> bool:
    preemption = group.preemption
    if preemption is None or preemption.means is not PreemptionKind.HANDOVER or preemption.cleared_at is None:
        return False
    return (
        not cache.settings.dedicated and not preemption.is_visible and now >= preemption.cleared_at + HANDOVER_SECONDS
    )
