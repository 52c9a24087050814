"""Cheap necessary conditions, which rule out most parts of a cluster before any search."""

from bisect import bisect_left
from itertools import accumulate

from webhook.placement.packing.inputs import Path
from webhook.placement.packing.job import Job, Scope

# A job with volumes can have hundreds of demands. The bulkiest few say nearly as much as all of them.
LEADING_DEMANDS = 3


class Bounds:
    """Each resource, and each leading demand's slots, is a supply of which the demands need a known amount."""

    def __init__(self, job: Job, scope: Scope) -> None:
        self._job = job
        self._supplies: list[tuple[int, dict[str, int]]] = []
        for index in [index for index in job.by_bulk if index in scope.usable][:LEADING_DEMANDS]:
            demand, usable, slots = job.demands[index], scope.usable[index], job.slots[index]
            alone = index in demand.avoids
            held = {name: (1 if alone else slots[name]) if name in usable else 0 for name in scope.names}
            self._supplies.append((demand.count, held))

        for resource, needed in sorted(job.needs(scope.usable).items()):
            self._supplies.append((needed, job.free(resource, scope.names)))
        self._supplies.sort(key=lambda supply: sum(supply[1].values()) / supply[0])

    def may_hold(self, names: list[str]) -> bool:
        return all(sum(map(held.__getitem__, names)) >= needed for needed, held in self._supplies)

    def headroom(self, names: list[str]) -> float:
        """How many times over these hosts have the scarcest supply."""
        return min(sum(map(held.__getitem__, names)) / needed for needed, held in self._supplies)

    def least_cost(self, names: list[str], depth: int) -> int:
        """No placement on these hosts costs less, counting domains from `depth` down."""
        job = self._job
        cost = min(map(job.price, job.domains(names, depth)))
        fewest = 1
        for finer in range(depth + 1, job.levels + 1):
            if len(names) == 1:
                cost += job.price(job.hosts[names[0]].path[:finer])
                continue
            domains = job.domains(names, finer)
            fewest = max(self._fewest_new(domains, *supply) for supply in self._supplies[:2])
            cost += fewest * job.prices.domain[finer]
        return cost + job.prices.penalty * sum(sorted(job.hosts[name].penalty for name in names)[:fewest])

    def _fewest_new(self, domains: dict[Path, list[str]], needed: int, held: dict[str, int]) -> int:
        new = []
        for domain, names in domains.items():
            amount = sum(map(held.__getitem__, names))
            if domain in self._job.occupied:
                needed -= amount
            else:
                new.append(amount)
        return bisect_left(list(accumulate(sorted(new, reverse=True), initial=0)), needed)


def each_demand_fits(job: Job, scope: Scope) -> bool:
    return all(job.max_pods(index, usable) >= job.demands[index].count for index, usable in scope.usable.items())


def resources_suffice(job: Job, scope: Scope) -> bool:
    needs = job.needs(scope.usable)
    return all(sum(job.free(resource, scope.names).values()) >= needed for resource, needed in needs.items())
