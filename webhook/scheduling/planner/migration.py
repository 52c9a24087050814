"""Makes way for a delay-bound pod by moving a few others off one node, to other nodes within their own bounds."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations, islice, product
from typing import NamedTuple

from webhook.model.bounds import Bound
from webhook.model.resources import total
from webhook.model.workloads import JOB, Ref
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.preemption import exceeds_budget, is_evictable

MAX_MOVED = 3
_MAX_NODES = 16
_MAX_CONSIDERED = 8  # pods on one node

Move = tuple[PodInfo, str]


class Migration(NamedTuple):
    node: str
    moves: tuple[Move, ...]
    placeholders: tuple[PodInfo, ...]  # on that node, which have to go too


def plan_migration(
    problem: FitProblem, pod: PodInfo, snapshot: Snapshot, lately_moved: Collection[Ref]
) -> Migration | None:
    """The fewest moves, on the best node, and to free capacity before backup room."""
    cache = problem.cache
    if not cache.is_predictable(pod):
        return None
    nodes = sorted(problem.allowed[pod.spec.signature], key=lambda node: (problem.penalty(node), node))
    movable = dict(islice(((n, found) for n in nodes if (found := _movable(cache, pod, n, lately_moved))), _MAX_NODES))
    for count, into_backup, node in product(range(1, MAX_MOVED + 1), (False, True), movable):
        for victims in combinations(movable[node], count):
            needs_backup_room = into_backup and not snapshot.without(victims).has_capacity(pod, node)
            gone = cache.placeholders_on([node]) if needs_backup_room else ()
            if not snapshot.without([*victims, *gone]).has_capacity(pod, node) or exceeds_budget(cache, victims):
                continue
            if moves := _destinations(cache, victims, snapshot, (pod, node), into_backup):
                return Migration(node, moves, gone)
    return None


def _movable(cache: ClusterCache, pod: PodInfo, node: str, lately_moved: Collection[Ref]) -> list[PodInfo]:
    found = [
        other
        for other in cache.usage.bound(node)
        if other.namespace == pod.namespace and other.priority <= pod.priority and _is_movable(cache, other)
        if other.spec.family != pod.spec.family and other.spec.family not in lately_moved
    ]
    return sorted(found, key=lambda other: (other.priority, -other.created, other.name))[:_MAX_CONSIDERED]


def _is_movable(cache: ClusterCache, pod: PodInfo) -> bool:
    if pod.terminating or not pod.scheduling or not pod.spec.intent.bounds or not pod.spec.intent.movable:
        return False
    if pod.job or pod.owner.kind == JOB:  # a Job would lose its work, and count a failure
        return False
    return pod.is_replaceable and cache.is_predictable(pod) and is_evictable(cache, pod)


def _destinations(
    cache: ClusterCache, victims: Sequence[PodInfo], snapshot: Snapshot, newcomer: Move, into_backup: bool
) -> tuple[Move, ...] | None:
    moves: list[Move] = []
    for victim in sorted(victims, key=lambda pod: sorted(pod.request.items()), reverse=True):
        taken = dict(snapshot.withheld.for_pods)
        for moved, node in moves:
            taken[node] = total([taken.get(node, {}), moved.request])
        problem = FitProblem(cache, [victim])
        usable = problem.allowed[victim.spec.signature]
        left = Snapshot(cache, replace(snapshot.withheld, for_pods=taken))
        left = left.without(cache.placeholders_on(usable)) if into_backup else left
        for node in sorted(usable, key=lambda node: (problem.penalty(node), node)):
            if node == victim.node or any(there == node and clash(victim, moved) for moved, there in moves):
                continue
            trial = [*moves, (victim, node)]
            if left.has_capacity(victim, node) and bounds_hold(cache, trial, newcomer):
                moves = trial
                break
        else:
            return None
    return tuple(moves)


def bounds_hold(cache: ClusterCache, moves: Sequence[Move], newcomer: Move | None = None) -> bool:
    """Whether every pod that is anchored to a moved one is still near its anchor."""
    moved = {pod.uid: node for pod, node in moves}
    neighbours = cache.bound_in(moves[0][0].namespace).values()
    dependants = [(pod, moved.get(pod.uid, pod.node)) for pod in neighbours if pod.scheduling and not pod.terminating]
    if newcomer:
        dependants.append(newcomer)
    return all(
        _holds(cache, pod, node, bound, moved)
        for pod, node in dependants
        for bound in pod.spec.intent.anchored
        if not cache.anchors.names_node(bound, pod.namespace)
    )


def _holds(cache: ClusterCache, pod: PodInfo, node: str, bound: Bound, moved: dict[str, str]) -> bool:
    anchors = [other for other in cache.anchors.of(bound, pod.namespace).pods if other.uid != pod.uid]
    if not any(other.uid in moved for other in anchors):
        return True
    # A replacement has a new name, so an anchor that names the pod itself would be lost.
    lasting = [other for other in anchors if other.uid not in moved or other.name != bound.name]
    nodes = frozenset(moved.get(other.uid, other.node) for other in lasting)
    return node in cache.delays.nearest(nodes).within(bound.limit)
