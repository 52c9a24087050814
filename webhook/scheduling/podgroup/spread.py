"""Follows a plan in an order that the pods' hard topology spread admits, whichever pod kube-scheduler tries first."""

from collections.abc import Collection, Set
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import PlannedPod
from webhook.scheduling.cache.spread import within_skew
from webhook.scheduling.planner.spread_order import Spreading, Step, own_constraints
from webhook.scheduling.podgroup.group import PodGroup


def admitted_now(cache: ClusterCache, pod: PodInfo, nodes: Set[str]) -> Set[str]:
    return within_skew(cache, pod, own_constraints(pod), _landed(cache, pod.namespace), nodes)


class Turn(NamedTuple):
    place: PlannedPod | None  # the pod's own if its turn has come, or else that of an identical pod whose turn has
    is_stuck: bool  # it is no pod's turn


def turn_of(cache: ClusterCache, group: PodGroup, pod: PodInfo, offered: Collection[str]) -> Turn:
    steps = _to_land(group)
    pods = [other for other, _ in steps]
    spreading = Spreading(cache, pods, _landed(cache, pod.namespace))
    kinds, admitted = spreading.kinds(pods), spreading.next_steps(steps)
    ready = (group.plan[other.uid] for other, node in admitted if node in offered)
    places = [place for place in ready if kinds[place.name] == kinds[pod.uid] and not place.is_assumed]
    own = group.plan[pod.uid]
    best = min(places, key=lambda place: (place is not own, place.node != own.node, place.pod.spec.rank), default=None)
    return Turn(best, is_stuck=not admitted)


def can_finish(cache: ClusterCache, group: PodGroup) -> bool:
    """Whether the rest of the plan still keeps the constraints, once other groups' planned pods have landed too."""
    steps = _to_land(group)
    if not any(pod.spec.spreads for pod, _ in steps):
        return True
    planned = ((each.pod, each.node) for each in cache.reservations.all(PlannedPod))
    landed = _landed(cache, steps[0][0].namespace)
    # An earlier group's plan did not count this one's, so it is enough that either view has an order.
    views = (Spreading(cache, [pod for pod, _ in steps], others) for others in (landed, [*landed, *planned]))
    return any(view.order(steps) is not None for view in views)


def _has_landed(planned: PlannedPod) -> bool:
    return planned.is_assumed and not planned.is_recovered


def _to_land(group: PodGroup) -> list[Step]:
    return [(planned.pod, planned.node) for planned in group.plan.values() if not _has_landed(planned)]


def _landed(cache: ClusterCache, namespace: str) -> list[Step]:
    """The pods that kube-scheduler counts."""
    assumed = [(each.pod, each.node) for each in cache.reservations.all(PlannedPod) if _has_landed(each)]
    return [*((pod, pod.node) for pod in cache.bound_in(namespace).values()), *assumed]
