"""Pack pods of several kinds. That is bin packing, so the work is bounded and the answer may not be the best.

Fitting in one finer domain beats everything else, so levels are searched from nodes up to the whole cluster, and the
first with a fit wins. Within a level, domains are tried in order of a lower bound on their cost. A job that already
has pods has one candidate per level: all of its occupied domains together.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set

from webhook.placement.packing.bounds import Bounds
from webhook.placement.packing.fitting import Fitter
from webhook.placement.packing.inputs import Demand, Host, Path, names_by_domain
from webhook.placement.packing.job import Budget, Job, Placement, Scope
from webhook.placement.packing.tightening import tighten

STEPS_TO_FIT = 500_000  # For each level.
STEPS_BEFORE_REFUSING = 2_000_000  # For the whole cluster, after which there is nothing left to try.
STEPS_TO_TIGHTEN = 1_000_000
MOST_TIGHTENED = 8
# The most promising candidates are also the fullest. When this many have been tried, the largest gets its turn.
PROMISING = 8

# Places the job in a scope that begins at a depth, with one budget for fitting and one for tightening.
Solve = Callable[[Fitter, Scope, int, Budget, Budget], Placement | None]


def fit_tightly(fitter: Fitter, scope: Scope, depth: int, fitting: Budget, tightening: Budget) -> Placement | None:
    placement = fitter.fit(scope, fitting)
    return tighten(fitter, scope, depth, placement, tightening) if placement else None


def pack_differing(
    hosts: Sequence[Host], demands: Sequence[Demand], occupied: Set[Path], solve: Solve = fit_tightly
) -> Placement | None:
    """Hosts come in tree order, and demands merged."""
    if not hosts:
        return None
    search = _Search(Job(hosts, demands, occupied), solve)
    return next(filter(None, map(search.at, range(len(hosts[0].path), -1, -1))), None)


class _Search:
    def __init__(self, job: Job, solve: Solve) -> None:
        self._job = job
        self._solve = solve
        self._fitter = Fitter(job)
        self._bounds = Bounds(job, job.everywhere)
        self._rules: dict[str, list[int]] = defaultdict(list)
        for index, demand in enumerate(job.demands):
            if demand.within is not None:
                self._rules[demand.within].append(index)

    def at(self, depth: int) -> Placement | None:
        """The best placement found inside one candidate of this level."""
        job = self._job
        if job.occupied:
            candidates = [job.around([], job.everywhere, depth).names]
        else:
            candidates = list(job.domains(job.hosts, depth).values())
        whole = any(len(names) == len(job.hosts) for names in candidates)
        if whole and depth < job.levels and self._is_whole(depth + 1):
            return None  # The same hosts have just failed.
        fitting, tightening = Budget(STEPS_BEFORE_REFUSING if whole else STEPS_TO_FIT), Budget(STEPS_TO_TIGHTEN)

        found: list[tuple[int, Placement]] = []
        for least_cost, names in _ranked(self._bounds, candidates, depth):
            if found and least_cost >= min(cost for cost, _ in found):
                continue
            for scope in self._obeying(job.everywhere.on(names), sorted(self._rules), depth, fitting):
                if placement := self._solve(self._fitter, scope, depth, fitting, tightening):
                    found.append((job.cost(placement, depth), placement))
                if len(found) == MOST_TIGHTENED or fitting.is_spent or tightening.is_spent:
                    return _cheapest(found)
            if fitting.is_spent:
                break
        return _cheapest(found)

    def _is_whole(self, depth: int) -> bool:
        domains = self._job.domains(self._job.hosts, depth).keys()
        return domains <= self._job.occupied if self._job.occupied else len(domains) == 1

    def _obeying(self, scope: Scope, rules: list[str], depth: int, budget: Budget) -> Iterator[Scope]:
        """The scope under each choice of a domain for every rule, where the rule's own demands fit in it."""
        if not rules:
            useful = set[str]().union(*scope.usable.values())
            yield Scope([name for name in scope.names if name in useful], scope.usable)
            return
        job, rule = self._job, rules[0]
        members = names_by_domain((job.hosts[name] for name in scope.names), rule)
        bound = Scope(scope.names, {index: scope.usable[index] for index in self._rules[rule]})
        budget.spend(20 * len(scope.names))
        for _, names in _ranked(Bounds(job, bound), list(members.values()), depth):
            part = bound.on(names)
            if len(part.usable) == len(scope.usable) or self._fitter.fit(part, budget):
                yield from self._obeying(Scope(scope.names, {**scope.usable, **part.usable}), rules[1:], depth, budget)
            if budget.is_spent:
                return


def _ranked(bounds: Bounds, candidates: list[list[str]], depth: int) -> list[tuple[int, list[str]]]:
    """The candidates that may hold the demands, each with its least cost, in the order to try them."""
    ranked = [(bounds.least_cost(names, depth), names) for names in candidates if bounds.may_hold(names)]
    ranked.sort(key=lambda candidate: candidate[0])
    if len(ranked) > PROMISING:
        largest = max(range(PROMISING, len(ranked)), key=lambda position: bounds.headroom(ranked[position][1]))
        ranked.insert(PROMISING, ranked.pop(largest))
    return ranked


def _cheapest(found: list[tuple[int, Placement]]) -> Placement | None:
    return min(found, key=lambda candidate: candidate[0])[1] if found else None
