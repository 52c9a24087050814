"""A job of pods that differ on a given cluster: where each demand can go, and what a placement costs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from typing import NamedTuple

from webhook.placement.packing.inputs import Demand, Host, Path, slots
from webhook.placement.packing.prices import Prices

# For each demand, its pods per host name.
Placement = list[dict[str, int]]


class TooLargeError(Exception):
    """An exact search would not finish within its budget."""


class Budget:
    """Work that may still be done, in steps of roughly 0.2 microseconds. Counted, not timed, so plans repeat."""

    def __init__(self, steps: int) -> None:
        self.steps = steps

    def spend(self, steps: int) -> bool:
        """Charge the steps, and say whether they could be afforded."""
        self.steps -= steps
        return self.steps >= 0

    def spend_or_give_up(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise TooLargeError

    @property
    def is_spent(self) -> bool:
        return self.steps <= 0

    @contextmanager
    def share(self, parts: int) -> Iterator["Budget"]:
        """One part of what is left, so that a hopeless search leaves something for the next."""
        allowance = max(self.steps, 0) // parts
        part = Budget(allowance)
        yield part
        self.steps -= allowance - part.steps


class Scope(NamedTuple):
    """Part of the cluster, with a domain chosen for every `within` rule."""

    names: list[str]  # In tree order, unless a search has ranked them.
    usable: Mapping[int, Set[str]]  # For each demand to place, the names that can take one of its pods.

    def on(self, names: Iterable[str]) -> "Scope":
        """The part that lies on these hosts, in the order given."""
        names = list(names)
        kept = frozenset(names)
        return Scope(names, {index: kept & usable for index, usable in self.usable.items()})


class Job:
    """Merged demands, and the hosts, in tree order, that can take any of their pods."""

    def __init__(self, hosts: Sequence[Host], demands: Sequence[Demand], occupied: Set[Path]) -> None:
        self.demands = demands
        self.occupied = occupied
        self.levels = len(hosts[0].path)

        by_request: dict[frozenset[tuple[str, int]], dict[str, int]] = {}
        # For each demand and host, the pods that fit on it if nothing else comes.
        self.slots: list[dict[str, int]] = []
        usable: list[Set[str]] = []
        for demand in demands:
            key = frozenset(demand.request.items())
            if key not in by_request:
                by_request[key] = {
                    host.name: capacity for host in hosts if (capacity := slots(host.free, demand.request))
                }
            self.slots.append(by_request[key])
            usable.append(frozenset(demand.allowed).intersection(by_request[key]))
        useful = set[str]().union(*usable)
        self.hosts = {host.name: host for host in hosts if host.name in useful}
        self.everywhere = Scope(list(self.hosts), dict(enumerate(usable)))

        # The share of an average host that one pod takes.
        self.sizes = [
            1.0 if index in demand.avoids else len(self.slots[index]) / (sum(self.slots[index].values()) or 1)
            for index, demand in enumerate(demands)
        ]
        self.by_bulk = sorted(range(len(demands)), key=lambda index: -self.sizes[index] * demands[index].count)

        # Capacity is counted in the pods of the bulkiest demand.
        bulk_slots = self.slots[self.by_bulk[0]]
        level = {host.path: bulk_slots.get(name, 0) for name, host in self.hosts.items()}
        self.capacity: dict[Path, int] = {(): 0, **level}
        for _ in range(self.levels):
            finer, level = level, defaultdict(int)
            for path, capacity in finer.items():
                level[path[:-1]] += capacity
            self.capacity.update(level)
        penalty = sum(host.penalty for host in self.hosts.values())
        self.prices = Prices(self.levels, hosts=len(self.hosts), penalty=penalty, capacity=self.capacity[()])

    def max_pods(self, index: int, names: Set[str]) -> int:
        """How many of a demand's pods these usable hosts take if nothing else comes."""
        if index in self.demands[index].avoids:
            return len(names)
        return sum(map(self.slots[index].__getitem__, names))

    def needs(self, indexes: Iterable[int]) -> Counter[str]:
        """The total request of these demands."""
        needs: Counter[str] = Counter()
        for index in indexes:
            for resource, amount in self.demands[index].request.items():
                needs[resource] += self.demands[index].count * amount
        return needs

    def free(self, resource: str, names: Iterable[str]) -> dict[str, int]:
        return {name: max(0, self.hosts[name].free.get(resource, 0)) for name in names}

    def domains(self, names: Iterable[str], depth: int) -> dict[Path, list[str]]:
        members = defaultdict(list)
        for name in names:
            members[self.hosts[name].path[:depth]].append(name)
        return members

    def price(self, domain: Path) -> int:
        return 0 if domain in self.occupied else self.prices.of_domain(len(domain), self.capacity[domain])

    def cost(self, placement: Placement, depth: int) -> int:
        """The price of the hosts used, and of their domains from `depth` down."""
        hosts = [self.hosts[name] for name in hosts_of(placement)]
        domains = {host.path[:finer] for host in hosts for finer in range(depth, self.levels + 1)}
        return sum(map(self.price, domains)) + self.prices.penalty * sum(host.penalty for host in hosts)

    def around(self, placement: Placement, scope: Scope, depth: int) -> Scope:
        """The part of a scope in the domains, at one depth, that are occupied or used by the placement."""
        paid = self.occupied | {self.hosts[name].path[:depth] for name in hosts_of(placement)}
        return scope.on(name for name in scope.names if self.hosts[name].path[:depth] in paid)


def hosts_of(placement: Placement) -> set[str]:
    return set[str]().union(*placement)
