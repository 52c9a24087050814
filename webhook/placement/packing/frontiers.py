"""Pareto frontiers of pods against cost, and how a domain's follows from its children's.

Below a domain, the most significant digit of the cost (see `prices.py`) counts its new children. So an optimum for k
pods uses exactly as many as it takes when the largest go first. All pruning here follows from knowing that number.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from operator import itemgetter
from typing import NamedTuple, TypeAlias

from webhook.placement.packing.job import Budget
from webhook.placement.packing.tree import Domain

# The chosen hosts, as nested pairs so that joining two choices copies nothing.
Choice: TypeAlias = "Domain | tuple[Choice, Choice] | None"
# Pods held, cost, hosts. Along a frontier both numbers rise.
Point = tuple[int, int, Choice]
Frontier = list[Point]

_pods, _cost = itemgetter(0), itemgetter(1)
_STEPS_PER_POINT = 6


class Ask(NamedTuple):
    """If an optimum uses this domain at all, it needs between `least` and `most` pods of it."""

    domain: Domain
    least: int
    most: int


class _Step(NamedTuple):
    """One child, or several that offer the same number of pods, and the ways to use them."""

    options: Frontier
    is_new: bool
    children: int


class Split:
    """The ways to share between `least` and `most` pods among a domain's children."""

    def __init__(self, ask: Ask, budget: Budget) -> None:
        self._budget = budget
        _, self._least, self._most = ask
        self._children = sorted(ask.domain.children, key=lambda child: (child.is_new, -child.max_pods))
        new = [child.max_pods for child in self._children if child.is_new]
        # _best[n] is the most that the occupied children and n new ones hold.
        self._best = list(accumulate(new, initial=sum(child.max_pods for child in self._children) - sum(new)))
        # The most new children that any optimum uses.
        self.limit = bisect_left(self._best, self._most)

    def asks(self) -> list[Ask]:
        """Each child must hold the pods that its largest siblings cannot. Children that are too small are left out."""
        best, limit, asks = self._best, self.limit, []
        for child in self._children:
            others = best[limit] - child.max_pods
            if child.is_new:
                if not limit or best[limit - 1] + child.max_pods < self._least:
                    break
                others = min(others, best[limit - 1])
            asks.append(Ask(child, max(1, self._least - others), min(child.max_pods, self._most)))
        return asks

    def join(self, asks: Sequence[Ask], frontiers: Sequence[Frontier], child_price: int) -> Frontier:
        """The domain's frontier, its own price aside."""
        steps = _bundled(asks, _without_outbid(asks, frontiers, self.limit), self._most)
        if len(steps) == 1:
            return steps[0].options[bisect_left(steps[0].options, self._least, key=_pods) :]
        *_, frontier = self._partial_frontiers(steps, child_price)
        return frontier

    def narrow(self, asks: Sequence[Ask], frontiers: Sequence[Frontier], child_price: int) -> list[Ask]:
        """Ask only for what some optimum needs, given frontiers priced by the leading digits alone.

        A true optimum is also optimal in its leading digits. So walk back from the joined frontier along every
        route that attains it, ties included, and note what each child supplies on the way.
        """
        steps = [_Step(frontier, ask.domain.is_new, 1) for ask, frontier in zip(asks, frontiers, strict=True)]
        *partials, joined = self._partial_frontiers(steps, child_price)
        floors = [self._least, *(pods + 1 for pods, _, _ in joined)]
        wanted = {cost: floor for (_, cost, _), floor in zip(joined, floors, strict=False)}
        narrowed = []
        for ask, frontier, partial in reversed(list(zip(asks, frontiers, partials, strict=True))):
            held = {cost: pods for pods, cost, _ in partial}
            earlier = {cost: pods for cost, pods in wanted.items() if cost in held and held[cost] >= pods}
            least, most = ask.most, 0
            self._budget.spend_or_give_up(len(partial) + len(wanted) * len(frontier))
            for total, needed in wanted.items():
                for pods, cost, _ in frontier:
                    rest = total - cost
                    if rest in held and held[rest] + pods >= needed:
                        earlier[rest] = min(earlier.get(rest, needed), needed - pods)
                        least, most = min(least, needed - held[rest]), max(most, pods)
            if most:
                narrowed.append(Ask(ask.domain, max(least, ask.least), most))
            wanted = earlier
        return narrowed[::-1]

    def _partial_frontiers(self, steps: Sequence[_Step], child_price: int) -> Iterator[Frontier]:
        """The frontier before any step and after each, without the points that lead to no optimum."""
        offers = [step.options[0 if step.children > 1 else -1][0] for step in steps for _ in range(step.children)]
        occupied = sum(step.children for step in steps if not step.is_new)
        # Narrowing can cut an offer below a later one, so bound each by the largest still to come.
        offers[occupied:] = [*accumulate(reversed(offers[occupied:]), max)][::-1]
        offered = list(accumulate(offers, initial=0))

        frontier: Frontier = [(0, 0, None)]
        yield frontier
        done = 0
        for step in steps:
            done += step.children
            # floors[n]: a point with n new children must be able to reach `least`, and must beat n - 1 of them.
            last = max(done, occupied) + self.limit
            floors = [
                max(
                    self._least - offered[min(last - used, len(offers))] + offered[done],
                    self._best[used - 1] + 1 if used else 0,
                )
                for used in range(min(self.limit, max(0, done - occupied)) + 1)
            ]
            frontier = _extended(frontier, step, floors, self._most, child_price, self._budget)
            yield frontier


def _extended(
    frontier: Frontier, step: _Step, floors: list[int], most: int, child_price: int, budget: Budget
) -> Frontier:
    budget.spend_or_give_up(len(floors) + _STEPS_PER_POINT * len(frontier))
    cheapest = {point[0]: point for point in frontier}
    options = step.options
    sizes = [option[0] for option in options]
    for held, spent, chosen in frontier:
        used = spent // child_price + step.is_new
        if used >= len(floors):
            break
        first = bisect_left(sizes, floors[used] - held) if step.children == 1 else 0
        useful = options[first : bisect_left(sizes, most - held, first) + 1]
        budget.spend_or_give_up(len(useful))
        for pods, cost, choice in useful:
            pods += held
            cost += spent
            rival = cheapest.get(pods if pods < most else most)
            if rival is None or cost < rival[1]:
                pods = min(pods, most)
                cheapest[pods] = (pods, cost, (chosen, choice))

    kept: Frontier = []
    ceiling = len(floors) * child_price
    for pods in sorted(cheapest, reverse=True):
        point = cheapest[pods]
        if point[1] < ceiling:
            ceiling = point[1]
            if pods >= floors[ceiling // child_price]:
                kept.append(point)
    return kept[::-1]


def _without_outbid(asks: Sequence[Ask], frontiers: Sequence[Frontier], limit: int) -> Sequence[Frontier]:
    """Of the new children that offer the same pods, keep the `limit` cheapest: one of them is always unused."""
    if len(asks) <= limit:
        return frontiers
    bids = defaultdict(list)
    kept: list[Frontier] = [[] for _ in asks]
    for index, frontier in enumerate(frontiers):
        if asks[index].domain.is_new:
            for point in frontier:
                bids[point[0]].append((point[1], index, point))
        else:
            kept[index] = frontier
    for pods in sorted(bids):
        for _, index, point in sorted(bids[pods])[:limit]:
            kept[index].append(point)
    return kept


def _bundled(asks: Sequence[Ask], frontiers: Sequence[Frontier], most: int) -> list[_Step]:
    """Equal children that are used whole or not at all make one step: any number of them means the cheapest."""
    bundles: dict[tuple[bool, int, int], Frontier] = {}
    steps: list[tuple[Frontier, bool, bool]] = []
    for (child, _, _), frontier in zip(asks, frontiers, strict=True):
        if len(frontier) > 1:
            steps.append((frontier, child.is_new, False))
        elif frontier:
            key = (child.is_new, child.max_pods, frontier[0][0])
            if key not in bundles:
                bundles[key] = []
                steps.append((bundles[key], child.is_new, True))
            bundles[key].append(frontier[0])
    return [
        _bundle(points, is_new, most) if is_bundle else _Step(points, is_new, 1) for points, is_new, is_bundle in steps
    ]


def _bundle(points: Frontier, is_new: bool, most: int) -> _Step:
    options: Frontier = []
    held, spent = 0, 0
    chosen: Choice = None
    for pods, cost, choice in sorted(points, key=_cost):
        held, spent, chosen = min(held + pods, most), spent + cost, (chosen, choice)
        options.append((held, spent, chosen))
        if held == most:
            break
    return _Step(options, is_new, len(options))
