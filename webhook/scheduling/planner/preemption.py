"""Chooses the victims that must leave so that a whole pod group fits."""

import functools
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.budgets import Budgets, budgets_of
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import Circumstances, Nodes
from webhook.scheduling.planner.sparing import Pool
from webhook.scheduling.planner.victim_search import VictimSearch
from webhook.scheduling.planner.work import Costs, is_daemon

_MAX_BUDGET_ROUNDS = 8
_MAX_WEIGHED_NODES = 500
_MAX_HARM_BITS = 256  # the packer compares its prices with floats

Harm = Callable[[Sequence[PodInfo]], int]  # of one node's victims


class Displacement(NamedTuple):
    nodes: Nodes
    victims: tuple[PodInfo, ...]


def preempt(problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances) -> Displacement | None:
    """The lowest priorities that suffice, then the least work, then the tightest place."""
    preemptor = _Preemptor(problem, pods, given.snapshot, Budgets(problem.cache, given.others_victims()))
    found = preemptor.lowest_that_suffice()
    if found is None:
        return None
    pool, tightest = found
    return preemptor.cheapest(pool, tightest, Costs(problem.cache, pool.pods, given.is_broken))


def could_preempt(problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> bool:
    if problem.shortfall(pods, min(pod.priority for pod in pods)):
        return False
    preemptor = _Preemptor(problem, pods, snapshot, Budgets(problem.cache))
    return preemptor.among(Pool(snapshot, preemptor.lower())) is not None


@dataclass
class _Preemptor:
    problem: FitProblem
    pods: Sequence[PodInfo]
    snapshot: Snapshot
    budgets: Budgets

    @functools.cached_property
    def barred(self) -> dict[PodSignature, set[str]]:
        samples = self.problem.samples
        return {
            signature: {
                node
                for node in seen.refused_after_preemption
                if not self.snapshot.has_capacity(samples[signature], node)
            }
            for signature, seen in self.problem.filter_results.items()
            if signature in samples
        }

    def lower(self) -> list[PodInfo]:
        """The pods that may be victims."""
        cache, priority, job = self.problem.cache, min(pod.priority for pod in self.pods), self.pods[0].job
        nodes = frozenset().union(
            *(
                self.problem.allowed[each].intersection(cache.usage.slots(pod.request, priority))
                for each, pod in self.problem.samples.items()
            )
        )
        if cache.devices.has_classes:  # a victim frees no device that is tainted or withdrawn
            requests = [pod.request for pod in self.problem.samples.values()]
            with_devices = (node for node in nodes if any(cache.allocates(node, request) for request in requests))
            nodes -= {node for node in with_devices if not cache.devices.can_reallocate(node)}
        lower = [
            other
            for node in sorted(nodes)
            for other in cache.usage.bound(node)
            if other.priority < priority and (job is None or other.job != job) and is_evictable(cache, other)
        ]
        return [other for other in lower if not self.budgets.refused([other])] if cache.budgets else lower

    def lowest_that_suffice(self) -> tuple[Pool, Displacement] | None:
        """The candidates, and the tightest place among them. A DaemonSet's pod can run nowhere else, so it is last."""
        lower = self.lower()
        others = [other for other in lower if not is_daemon(other)]
        found = self._lowest_of(others)
        return found if found or len(others) == len(lower) else self._lowest_of(lower)

    def _lowest_of(self, lower: Sequence[PodInfo]) -> tuple[Pool, Displacement] | None:
        @functools.cache
        def up_to(highest: int) -> tuple[Pool, Displacement] | None:
            pool = Pool(self.snapshot, [other for other in lower if other.terminating or other.priority <= highest])
            found = self.among(pool)
            return (pool, found) if found else None

        tiers = sorted({other.priority for other in lower})
        if not tiers or up_to(tiers[-1]) is None:
            return None
        return up_to(tiers[bisect_left(tiers[:-1], True, key=lambda tier: up_to(tier) is not None)])

    def among(self, pool: Pool, harm: Harm | None = None) -> Displacement | None:
        """The tightest place that it finds within the disruption budgets."""
        for _ in range(_MAX_BUDGET_ROUNDS):
            found = _displace(self.problem, self.pods, pool, self.barred, harm)
            protected = self.budgets.protected(found.victims, pool.pods) if found else None
            if not protected:
                return found
            pool = Pool(self.snapshot, [other for other in pool.pods if other.uid not in protected])
        return None

    def cheapest(self, pool: Pool, tightest: Displacement, costs: Costs) -> Displacement:
        def rank(found: Displacement) -> tuple[int, list[int], int]:
            return costs.of(found.victims), self._spread(found), _running(found.victims)

        def limit() -> int:
            """An answer that costs as much as the best is of use only if it could be tighter."""
            return best_rank[0] + (best_rank[1] > least_spread)

        leaving = [other for other in pool.pods if other.terminating]
        best, best_rank, least_spread, chosen = tightest, rank(tightest), self._spread(tightest), None
        search = VictimSearch(self.problem, self.snapshot, pool, costs, self.budgets)
        missed_a_rule = any(pod.domain_anti_affinity for pod in self.problem.samples.values())
        for answer in search.answers(self.pods, self.barred, limit):
            # The other tasks of a job that is hit are free, and may make for a tighter place.
            units = dict.fromkeys(costs.unit[victim.uid] for victim in answer.victims if not victim.terminating)
            free = [*leaving, *(other for unit in units for other in search.pods_of[unit])]
            found = self.among(Pool(self.snapshot, free), _running)
            if any(map(self.budgets.covers, free)):  # the packer may spend a budget on other pods than the search did
                exact = self.among(Pool(self.snapshot, answer.victims), _running)
                found = min(filter(None, (found, exact)), key=rank, default=None)
            missed_a_rule |= found is None
            if found and rank(found) < best_rank:
                best, best_rank, chosen = found, rank(found), answer
        # The search knows little of the tree, and not all of the rules, so the packer has the last try.
        is_weighed = True
        if search.has_run and not missed_a_rule:
            if chosen is None or best_rank[1] <= least_spread:
                return best
            nodes = chosen.as_cheap()
            pool = Pool(self.snapshot, [other for other in pool.pods if other.node in nodes])
            is_weighed = len(nodes) <= _MAX_WEIGHED_NODES  # they all cost about the same
        excess = max(0, max(costs.of_unit.values()).bit_length() - _MAX_HARM_BITS)
        found = self.among(pool, (lambda victims: costs.of(victims) >> excess) if is_weighed else None)
        return found if found and rank(found) < best_rank else best

    def _spread(self, found: Displacement) -> list[int]:
        """How many domains the job would use at each level, coarsest first."""
        topology = self.problem.cache.topology
        paths = {topology.path(node) for node in (*found.nodes.values(), *(node for _, node in self.problem.placed))}
        return [len({path[:depth] for path in paths}) for depth in range(1, len(topology.levels) + 1)]


def _running(victims: Sequence[PodInfo]) -> int:
    return sum(not victim.terminating for victim in victims)


def displace(
    problem: FitProblem,
    pods: Sequence[PodInfo],
    snapshot: Snapshot,
    candidates: Sequence[PodInfo],
    barred: Mapping[PodSignature, Set[str]] | None = None,
) -> Displacement | None:
    """Places the pods as if the candidates were gone, then spares all that can stay."""
    return _displace(problem, pods, Pool(snapshot, candidates), barred, _running)


def _displace(
    problem: FitProblem,
    pods: Sequence[PodInfo],
    pool: Pool,
    barred: Mapping[PodSignature, Set[str]] | None,
    harm: Harm | None,
) -> Displacement | None:
    """`harm` decides between places that are equally tight. Without it, a large cluster is far quicker to pack."""

    def cost(node: str) -> int:
        incoming = [pods[-1]] * max(1, min(len(pods), slots(pool.emptied.free(node), pods[-1].request)))
        return harm(pool.must_leave(incoming, node)) if harm and node in pool.on_node else 0

    nodes = problem.place(pods, pool.emptied, barred=barred, cost=cost if harm else None) if pool.pods else None
    if nodes is None:
        return None
    arriving: dict[str, list[PodInfo]] = {}
    for pod in pods:
        arriving.setdefault(nodes[pod.uid], []).append(pod)
    return Displacement(
        nodes, tuple(victim for node, incoming in arriving.items() for victim in pool.must_leave(incoming, node))
    )


def is_exempt(cache: ClusterCache, pod: PodInfo) -> bool:
    """closeknit's own servers are needed to finish the preemption, and evicting a static pod does not stop it."""
    return not pod.terminating and (cache.is_server(pod) or pod.controller == "Node")


def is_evictable(cache: ClusterCache, pod: PodInfo) -> bool:
    if pod.terminating:
        return pod.uid not in cache.stuck
    if is_exempt(cache, pod):
        return False
    budgets = budgets_of(cache, pod)
    # The Eviction API refuses a pod that has two budgets.
    return not budgets or (len(budgets) == 1 and budgets[0].status.disruptions_allowed > 0)


def exceeds_budget(cache: ClusterCache, victims: Sequence[PodInfo], others_victims: Sequence[PodInfo] = ()) -> bool:
    return bool(Budgets(cache, others_victims).refused(victims))
