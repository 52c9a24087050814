"""Chooses the victims that must leave so that a whole pod group fits."""

import functools
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from webhook.model.objects import DisruptionBudget
from webhook.model.resources import Resources, add, less, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import Nodes

_MAX_BUDGET_ROUNDS = 8


class Displacement(NamedTuple):
    nodes: Nodes
    victims: tuple[PodInfo, ...]


def preempt(
    problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot, others_victims: Sequence[PodInfo]
) -> Displacement | None:
    """A DaemonSet's pod can run nowhere else, so it is taken only if no other pods will do.

    Other groups' victims have the first call on their disruption budgets.
    """
    cache, priority = problem.cache, min(pod.priority for pod in pods)
    nodes = frozenset().union(
        *(
            problem.allowed[each].intersection(cache.usage.slots(pod.request, priority))
            for each, pod in problem.samples.items()
        )
    )
    lower = [
        other
        for node in nodes
        for other in cache.usage.bound(node)
        if other.priority < priority and (other.job is None or other.job != pods[0].job) and is_evictable(cache, other)
    ]
    others = [other for other in lower if not is_daemon(other)]
    found = _among(problem, pods, snapshot, others, others_victims)
    return found if found or len(others) == len(lower) else _among(problem, pods, snapshot, lower, others_victims)


def other_victims(pod: PodInfo, node: str, offered: Sequence[PodInfo], snapshot: Snapshot) -> tuple[PodInfo, ...]:
    """For a pod with no job: victims to take in place of kube-scheduler's, if it chose some that should be spared."""
    cache = snapshot.cache
    if not any(is_daemon(other) or is_exempt(cache, other) for other in offered) or not cache.is_predictable(pod):
        return ()
    lower = [other for other in cache.usage.bound(node) if other.priority < pod.priority and is_evictable(cache, other)]
    victims = _must_leave([pod], lower, snapshot.without(lower).free(node))
    if not snapshot.without(victims).has_capacity(pod, node) or exceeds_budget(cache, victims):
        return ()
    return tuple(sorted(victims, key=lambda victim: -victim.priority))


def _among(
    problem: FitProblem,
    pods: Sequence[PodInfo],
    snapshot: Snapshot,
    lower: Sequence[PodInfo],
    others_victims: Sequence[PodInfo],
) -> Displacement | None:
    """Takes from the lowest priorities that suffice, and never past a disruption budget."""
    cache = problem.cache
    barred = {
        signature: {
            node
            for node in seen.refused_after_preemption
            if not snapshot.has_capacity(problem.samples[signature], node)
        }
        for signature, seen in problem.filter_results.items()
        if signature in problem.samples
    }

    @functools.cache
    def up_to(highest: int, tasks: bool = True) -> Displacement | None:
        candidates = [o for o in lower if o.terminating or (o.priority <= highest and (tasks or o.job is None))]
        for _ in range(_MAX_BUDGET_ROUNDS):
            found = displace(problem, pods, snapshot, candidates, barred)
            protected = _past_budget(cache, found.victims, candidates, others_victims) if found else None
            if not protected:
                return found
            candidates = [other for other in candidates if other.uid not in protected]
        return None

    tiers = sorted({other.priority for other in lower})
    if not tiers or up_to(tiers[-1]) is None:
        return None
    highest = tiers[bisect_left(tiers[:-1], True, key=lambda tier: up_to(tier) is not None)]
    found = up_to(highest)
    # Evicting one task stops a whole job, which is worse than a looser fit for this one.
    return (up_to(highest, tasks=False) or found) if found and any(victim.job for victim in found.victims) else found


def displace(
    problem: FitProblem,
    pods: Sequence[PodInfo],
    snapshot: Snapshot,
    candidates: Sequence[PodInfo],
    barred: dict[PodSignature, set[str]] | None = None,
) -> Displacement | None:
    """Places the pods as if the candidates were gone, then spares all that can stay."""
    by_node: dict[str, list[PodInfo]] = {}
    for other in candidates:
        by_node.setdefault(other.node, []).append(other)
    emptied = snapshot.without(candidates)

    def cost(node: str) -> int:
        incoming = [pods[-1]] * max(1, min(len(pods), slots(emptied.free(node), pods[-1].request)))
        return sum(_harm(victim) for victim in victims(incoming, node))

    def victims(incoming: Sequence[PodInfo], node: str) -> list[PodInfo]:
        return _must_leave(incoming, by_node[node], emptied.free(node)) if node in by_node else []

    nodes = problem.place(pods, emptied, barred=barred, cost=cost) if candidates else None
    if nodes is None:
        return None
    arriving: dict[str, list[PodInfo]] = {}
    for pod in pods:
        arriving.setdefault(nodes[pod.uid], []).append(pod)
    return Displacement(
        nodes, tuple(victim for node, incoming in arriving.items() for victim in victims(incoming, node))
    )


def is_daemon(pod: PodInfo) -> bool:
    return pod.controller == "DaemonSet" and not pod.terminating


def is_exempt(cache: ClusterCache, pod: PodInfo) -> bool:
    """closeknit's own servers are needed to finish the preemption, and evicting a static pod does not stop it."""
    return not pod.terminating and (cache.is_server(pod) or pod.controller == "Node")


def is_evictable(cache: ClusterCache, pod: PodInfo) -> bool:
    if pod.terminating:
        return pod.uid not in cache.stuck
    if is_exempt(cache, pod):
        return False
    budgets = _budgets_of(cache, pod)
    # The Eviction API refuses a pod that has two budgets.
    return not budgets or (len(budgets) == 1 and budgets[0].status.disruptions_allowed > 0)


def exceeds_budget(cache: ClusterCache, victims: Sequence[PodInfo], others_victims: Sequence[PodInfo] = ()) -> bool:
    return bool(_past_budget(cache, victims, victims, others_victims))


def _harm(victim: PodInfo) -> int:
    """Evicting one task stops a whole job."""
    if victim.terminating:
        return 0
    if is_daemon(victim):
        return 16
    return 4 if victim.job else 1


def _must_leave(incoming: Sequence[PodInfo], candidates: Iterable[PodInfo], free: Resources) -> list[PodInfo]:
    needed = total(pod.request for pod in incoming)
    spare = less(free, needed)
    samples = {pod.spec.signature: pod for pod in incoming}.values()
    victims = []
    for other in sorted(candidates, key=_spared_first):
        stays = all(amount <= spare[resource] for resource, amount in other.request.items() if resource in needed)
        if stays and not any(clash(pod, other) for pod in samples):
            add(spare, other.request, -1)
        else:
            victims.append(other)
    return victims


def _spared_first(pod: PodInfo) -> tuple[bool, bool, int, bool, float, str]:
    return pod.terminating, not is_daemon(pod), -pod.priority, pod.job is None, pod.created, pod.name


def _past_budget(
    cache: ClusterCache, victims: Sequence[PodInfo], candidates: Sequence[PodInfo], others_victims: Sequence[PodInfo]
) -> set[str]:
    """For each budget that the victims exceed, all of its candidates but as many victims as it allows."""
    own = {victim.uid for victim in victims}
    others = (other for other in others_victims if other.uid not in own)
    spent = Counter((other.namespace, budget.metadata.name) for other in others for budget in _budgets_of(cache, other))
    exceeded, allowed = set(), set()
    for victim in victims:
        for budget in () if victim.terminating else _budgets_of(cache, victim):
            key = (victim.namespace, budget.metadata.name)
            spent[key] += 1
            if spent[key] <= budget.status.disruptions_allowed:
                allowed.add(victim.uid)
            else:
                exceeded.add(key)
    return {
        other.uid
        for other in (candidates if exceeded else ())
        if not other.terminating and other.uid not in allowed
        if any((other.namespace, budget.metadata.name) in exceeded for budget in _budgets_of(cache, other))
    }


def _budgets_of(cache: ClusterCache, pod: PodInfo) -> list[DisruptionBudget]:
    budgets = cache.budgets.get(pod.namespace, {}).values()
    return [budget for budget in budgets if budget.spec.selector and budget.spec.selector.matches(pod.labels)]
