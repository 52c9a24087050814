"""Exact answers for pods that differ, when all demands but one are small.

Walk the hosts in tree order. A state is how many pods of each minor demand have been placed; for each state keep the
frontier of the major demand's pods against cost. Counts stop at what was asked for, so only the fullest ways to load
a host matter, and the surplus is dropped at the end. A domain is either skipped, or entered at its price. With all
prices zero each frontier is one point, which makes the walk a much cheaper test of whether the job fits at all.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from itertools import product
from math import inf, prod
from operator import add, itemgetter
from typing import NamedTuple, TypeAlias

from webhook.placement.packing.inputs import Path, left_after, slots
from webhook.placement.packing.job import Budget, Job, Placement, Scope, TooLargeError

MOST_STATES = 512

Counts = tuple[int, ...]
Trail: TypeAlias = "tuple[Trail, str, Counts] | None"
# Cost, minus the major pods held (so that sorting puts the better point first), and the hosts loaded.
Point = tuple[int, int, Trail]
States = dict[int, list[Point]]

_rank = itemgetter(0, 1)


class _Load(NamedTuple):
    counts: Counts  # The minor demands, then the major.
    next_state: list[int]


class Counting:
    """The walk for one set of demands. Loads are remembered from scope to scope."""

    def __init__(self, job: Job, indexes: list[int]) -> None:
        self._job = job
        self._order = sorted(indexes, key=lambda index: job.demands[index].count)
        self._major = self._order[-1]
        self._wanted = [job.demands[index].count for index in self._order]
        self._resources = sorted({resource for index in indexes for resource in job.demands[index].request})
        ranges = [range(count + 1) for count in self._wanted[:-1]]
        self._states = list(product(*ranges)) if prod(map(len, ranges)) <= MOST_STATES else []
        self._numbers = {state: number for number, state in enumerate(self._states)}
        self._loads: dict[Hashable, list[_Load]] = {}
        self._transitions: dict[Counts, list[int]] = {}

    def any_placement(self, scope: Scope, budget: Budget) -> Placement | None:
        """Some placement, or None if there is none. The hosts may come in any order."""
        loads = self._affordable_loads(scope, budget, points=3)
        states: States = {0: [(0, 0, None)]}
        for name in scope.names:
            states = self._with_host(states, name, loads[name], 0, inf, budget)
            if placement := self._finished(states):
                return placement
        return None

    def cheaper_placement(self, scope: Scope, depth: int, ceiling: int, budget: Budget) -> Placement | None:
        """The cheapest placement if it costs less than `ceiling`, counting domains from `depth` down."""
        job = self._job
        loads = self._affordable_loads(scope, budget, points=1 + self._wanted[-1] // 3)

        def enter(states: States, domain: Path, names: list[str]) -> States:
            if len(names) == 1:
                host = job.hosts[names[0]]
                price = sum(job.price(host.path[:finer]) for finer in range(len(domain), job.levels + 1))
                price += job.prices.penalty * host.penalty
                return self._with_host(states, host.name, loads[host.name], price, ceiling, budget)
            inside = _repriced(states, job.price(domain), ceiling)
            for child in job.domains(names, len(domain) + 1).items():
                inside = enter(inside, *child)
            return {state: _frontier(states.get(state, []) + inside.get(state, [])) for state in states | inside}

        states: States = {0: [(0, 0, None)]}
        for domain in job.domains(scope.names, depth).items():
            states = enter(states, *domain)
        return self._finished(states)

    def _with_host(
        self, states: States, name: str, loads: list[_Load], price: int, ceiling: float, budget: Budget
    ) -> States:
        enough = -self._wanted[-1]
        payable = _repriced(states, price, ceiling)
        budget.spend_or_give_up(sum(len(points) + 2 for points in payable.values()) * (len(loads) + 1))
        reached: States = defaultdict(list)
        for counts, next_state in loads:
            majors = counts[-1]
            for state, points in payable.items():
                reached[next_state[state]] += [
                    (cost, held - majors if held - majors > enough else enough, (trail, name, counts))
                    for cost, held, trail in points
                ]
        return states | {state: _frontier(states.get(state, []) + points) for state, points in reached.items()}

    def _finished(self, states: States) -> Placement | None:
        points = states.get(len(self._states) - 1)
        if not points or -points[-1][1] < self._wanted[-1]:
            return None
        placement: Placement = [{} for _ in self._job.demands]
        missing = dict(zip(self._order, self._wanted, strict=True))
        trail = points[-1][2]
        while trail is not None:
            trail, name, counts = trail
            for index, count in zip(self._order, counts, strict=True):
                if pods := min(count, missing[index]):
                    placement[index][name] = pods
                    missing[index] -= pods
        return placement

    def _affordable_loads(self, scope: Scope, budget: Budget, points: int) -> dict[str, list[_Load]]:
        """Each host's loads, unless a walk with that many points a state is bound to overspend."""
        steps_per_load = len(self._states) * points
        if not self._states or steps_per_load * len(scope.names) > budget.steps:
            raise TooLargeError
        loads, estimate = {}, 0
        for name in scope.names:
            loads[name] = self._loads_of(name, scope, budget)
            estimate += steps_per_load * len(loads[name])
            if estimate > budget.steps:
                raise TooLargeError
        return loads

    def _loads_of(self, name: str, scope: Scope, budget: Budget) -> list[_Load]:
        free = self._job.hosts[name].free
        welcome = frozenset(index for index in self._order if name in scope.usable[index])
        key = (welcome, *(free.get(resource, 0) for resource in self._resources))
        budget.spend(10)
        if key not in self._loads:
            majors = {counts[:-1]: counts[-1] for counts in self._ways(free, welcome, ())}
            budget.spend(30 * len(majors))
            self._loads[key] = [
                _Load((*minors, count), self._next_states(minors, budget))
                for minors, count in majors.items()
                if all(majors.get(more) != count for more in _one_more(minors))
            ]
        return self._loads[key]

    def _ways(self, free: Mapping[str, int], welcome: frozenset[int], counts: Counts) -> Iterator[Counts]:
        """Every way to add the remaining minor demands to a host, each with as many major pods as then fit."""
        index = self._order[len(counts)]
        demand = self._job.demands[index]
        most = 0
        if index in welcome:
            most = min(slots(free, demand.request), 1 if index in demand.avoids else demand.count)
        if index == self._major:
            yield (*counts, most)
            return
        yield from self._ways(free, welcome, (*counts, 0))
        for pods in range(1, most + 1):
            yield from self._ways(left_after(free, demand.request, pods), welcome - demand.avoids, (*counts, pods))

    def _next_states(self, minors: Counts, budget: Budget) -> list[int]:
        if minors not in self._transitions:
            budget.spend(8 * len(self._states))
            self._transitions[minors] = [
                self._numbers[tuple(map(min, map(add, state, minors), self._wanted))] for state in self._states
            ]
        return self._transitions[minors]


def _one_more(counts: Counts) -> Iterator[Counts]:
    return ((*counts[:at], count + 1, *counts[at + 1 :]) for at, count in enumerate(counts))


def _repriced(states: States, price: int, ceiling: float) -> States:
    if not price:
        return states
    return {
        state: [(cost + price, held, trail) for cost, held, trail in points if cost + price < ceiling]
        for state, points in states.items()
        if points[0][0] + price < ceiling
    }


def _frontier(points: list[Point]) -> list[Point]:
    kept, best = [], 1
    for point in sorted(points, key=_rank):
        if point[1] < best:
            kept.append(point)
            best = point[1]
    return kept
