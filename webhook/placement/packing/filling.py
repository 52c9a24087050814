"""Pack many sizes of pod host by host, wasting as little of each as possible.

First fit leaves a sliver on every host, and on a nearly full cluster the slivers are what is missing. Here each host
takes the most valuable load among the pods that remain. A pod starts out worth its share of the scarce resources, and
demands that are left over are worth more in the next round: value correction, as used for cutting stock.
"""

from collections.abc import Mapping

from webhook.placement.packing.inputs import left_after, slots
from webhook.placement.packing.job import Budget, Job, Placement, Scope

ROUNDS = 30
TRIES_PER_HOST = 150
STEPS_PER_TRY = 12
RAISE = 1.04


def fill_hosts(job: Job, scope: Scope, budget: Budget) -> Placement | None:
    values = _scarcity_values(job, scope)
    # Small hosts have the fewest good loads, so they choose while every size is still on offer.
    names = sorted(scope.names, key=lambda name: sum(job.slots[index].get(name, 0) for index in job.by_bulk[:8]))
    for _ in range(ROUNDS):
        missing = {index: job.demands[index].count for index in sorted(values, key=lambda index: -values[index])}
        placement: Placement = [{} for _ in job.demands]
        for name in names:
            welcome = [index for index in missing if name in scope.usable[index]]
            search = _LoadSearch(job, missing, values)
            for index, pods in search.best(job.hosts[name].free, welcome)[1].items():
                placement[index][name] = pods
                missing[index] -= pods
            missing = {index: pods for index, pods in missing.items() if pods}
            if not missing:
                return placement
            if not budget.spend(STEPS_PER_TRY * search.tries + len(missing)):
                return None
        for index in missing:
            values[index] *= RAISE
    return None


def _scarcity_values(job: Job, scope: Scope) -> dict[int, float]:
    prices = {}
    for resource, needed in job.needs(scope.usable).items():
        supply = sum(job.free(resource, scope.names).values())
        prices[resource] = (needed / supply) ** 4 / supply  # The power lets the scarcest resource decide.
    return {
        index: sum(prices[resource] * amount for resource, amount in sorted(job.demands[index].request.items()))
        for index in scope.usable
    }


class _LoadSearch:
    """A knapsack search for one host. It meets the greedy load first, so it can be cut short at any point after."""

    def __init__(self, job: Job, missing: Mapping[int, int], values: Mapping[int, float]) -> None:
        self.tries = 0
        self._demands, self._missing, self._values = job.demands, missing, values

    def best(self, free: Mapping[str, int], welcome: list[int]) -> tuple[float, dict[int, int]]:
        best: tuple[float, dict[int, int]] = (0.0, {})
        for position, index in enumerate(welcome):
            demand = self._demands[index]
            most = min(slots(free, demand.request), 1 if index in demand.avoids else self._missing[index])
            later = [other for other in welcome[position + 1 :] if other not in demand.avoids] if most else []
            for pods in range(most, 0, -1):
                if best[1] and self.tries >= TRIES_PER_HOST:
                    return best
                self.tries += 1 + len(later) // 2
                value, load = self.best(left_after(free, demand.request, pods), later)
                value += pods * self._values[index]
                if value > best[0]:
                    best = (value, {index: pods, **load})
        return best
