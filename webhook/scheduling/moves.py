"""Makes room for a delay-bound pod by moving a few others off one node, to free room within their own bounds."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import combinations, islice, product
from typing import NamedTuple

from webhook.model.bounds import Bound
from webhook.model.resources import total
from webhook.model.workloads import JOB, Ref
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash
from webhook.scheduling.fitting import Fitting
from webhook.scheduling.preemption import exceeds_budget, is_evictable
from webhook.scheduling.site import Site
from webhook.scheduling.view import View

MAX_MOVED = 3
_MAX_NODES = 16
_MAX_CONSIDERED = 8  # pods on one node

Move = tuple[PodInfo, str]


class Rearrangement(NamedTuple):
    node: str
    moves: tuple[Move, ...]
    placeholders: tuple[PodInfo, ...]  # on that node, which have to go too


def make_room(fitting: Fitting, pod: PodInfo, view: View, resting: Collection[Ref]) -> Rearrangement | None:
    """The fewest moves, on the nearest node, and to free room before backup room. `resting` were moved lately."""
    site, reach = fitting.site, fitting.site.reach(pod) or {}
    if not site.is_foreseeable(pod):
        return None
    nodes = sorted(fitting.allowed[pod.asked.shape], key=lambda node: (reach.get(node, 0), node))
    movable = dict(islice(((n, found) for n in nodes if (found := _movable(site, pod, n, resting))), _MAX_NODES))
    for count, into_backup, node in product(range(1, MAX_MOVED + 1), (False, True), movable):
        for victims in combinations(movable[node], count):
            gone = () if view.without(victims).has_room(pod, node) or not into_backup else _placeholders(site, [node])
            if not view.without([*victims, *gone]).has_room(pod, node) or exceeds_budget(site, victims):
                continue
            if moves := _destinations(site, victims, view, (pod, node), into_backup):
                return Rearrangement(node, moves, gone)
    return None


def _placeholders(site: Site, nodes: Iterable[str]) -> tuple[PodInfo, ...]:
    return tuple(pod for node in nodes for pod in site.placeholders.get(node, {}).values())


def _movable(site: Site, pod: PodInfo, node: str, resting: Collection[Ref]) -> list[PodInfo]:
    found = [
        other
        for other in site.room.bound(node)
        if other.namespace == pod.namespace and other.priority <= pod.priority and not other.leaving
        if other.ask and other.ask.intent.bounds and other.ask.intent.movable and site.is_foreseeable(other)
        if other.is_replaceable and other.ask.family != pod.asked.family and other.ask.family not in resting
        if other.job is None and other.owner.kind != JOB  # a Job would lose its work, and count a failure
        if is_evictable(site, other)
    ]
    return sorted(found, key=lambda other: (other.priority, -other.created, other.name))[:_MAX_CONSIDERED]


def _destinations(
    site: Site, victims: Sequence[PodInfo], view: View, newcomer: Move, into_backup: bool
) -> tuple[Move, ...] | None:
    moves: list[Move] = []
    for victim in sorted(victims, key=lambda pod: sorted(pod.request.items()), reverse=True):
        taken = dict(view.reserved.promised)
        for moved, node in moves:
            taken[node] = total([taken.get(node, {}), moved.request])
        reach = site.reach(victim) or {}
        usable = site.admitting(victim.asked.node_rules).intersection(reach) - site.down
        left = View(site, replace(view.reserved, promised=taken))
        left = left.without(_placeholders(site, usable)) if into_backup else left
        for node in sorted(usable, key=lambda node: (reach[node], node)):
            apart = not any(there == node and clash(victim, moved) for moved, there in moves)
            trial = [*moves, (victim, node)]
            if node != victim.node and apart and left.has_room(victim, node) and _bounds_hold(site, trial, newcomer):
                moves = trial
                break
        else:
            return None
    return tuple(moves)


def _bounds_hold(site: Site, moves: Sequence[Move], newcomer: Move) -> bool:
    """Whether every pod that is anchored to a moved one is still near its anchor."""
    moved = {pod.uid: node for pod, node in moves}
    neighbours = site.bound_in(newcomer[0].namespace).values()
    dependants = [(pod, moved.get(pod.uid, pod.node)) for pod in neighbours if pod.ask and not pod.leaving]
    return all(
        _holds(site, pod, node, bound, moved)
        for pod, node in (newcomer, *dependants)
        for bound in pod.asked.intent.anchored
        if not site.names_node(bound, pod.namespace)
    )


def _holds(site: Site, pod: PodInfo, node: str, bound: Bound, moved: dict[str, str]) -> bool:
    anchors = [other for other in site.anchor_pods(bound, pod.namespace) if other.uid != pod.uid]
    if not any(other.uid in moved for other in anchors):
        return True
    # A replacement has a new name, so an anchor that names the pod itself would be lost.
    lasting = [other for other in anchors if other.uid not in moved or other.name != bound.name]
    nodes = frozenset(moved.get(other.uid, other.node) for other in lasting)
    return site.nearest(nodes).get(node, bound.limit + 1) <= bound.limit
