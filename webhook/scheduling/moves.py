"""Makes room for a delay-bound pod by moving a few others off one node, to free room within their own bounds."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

from webhook.model.bounds import Bound
from webhook.model.resources import total
from webhook.model.workloads import Ref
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


def make_room(fitting: Fitting, pod: PodInfo, view: View, resting: Collection[Ref]) -> Rearrangement | None:
    """The fewest moves, on the nearest node. `resting` are workloads that took part in a move lately."""
    site, reach = fitting.site, fitting.site.reach(pod) or {}
    if not pod.asked.is_foreseeable:
        return None
    nodes = sorted(fitting.allowed[pod.asked.shape], key=lambda node: (reach.get(node, 0), node))
    movable = {node: found for node in nodes if (found := _movable(site, pod, node, resting))}
    for count in range(1, MAX_MOVED + 1):
        for node in list(movable)[:_MAX_NODES]:
            for victims in combinations(movable[node], count):
                if not view.without(victims).has_room(pod, node) or exceeds_budget(site, victims):
                    continue
                moves = _destinations(site, victims, view, (pod, node))
                if moves:
                    return Rearrangement(node, moves)
    return None


def _movable(site: Site, pod: PodInfo, node: str, resting: Collection[Ref]) -> list[PodInfo]:
    found = [
        other
        for other in site.room.bound(node)
        if other.namespace == pod.namespace and other.priority <= pod.priority and other.owner != pod.owner
        if other.ask and other.ask.intent.bounds and other.ask.intent.movable and other.ask.is_foreseeable
        if other.is_replaceable and other.job is None and not other.leaving and other.owner not in resting
        if is_evictable(site, other)
    ]
    return sorted(found, key=lambda other: (other.priority, -other.created, other.name))[:_MAX_CONSIDERED]


def _destinations(site: Site, victims: Sequence[PodInfo], view: View, newcomer: Move) -> tuple[Move, ...] | None:
    moves: list[Move] = []
    for victim in sorted(victims, key=lambda pod: sorted(pod.request.items()), reverse=True):
        taken = dict(view.reserved.promised)
        for moved, node in moves:
            taken[node] = total([taken.get(node, {}), moved.request])
        left = View(site, replace(view.reserved, promised=taken))
        reach = site.reach(victim) or {}
        for node in sorted(site.admitting(victim.asked.node_rules).intersection(reach), key=lambda n: (reach[n], n)):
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
