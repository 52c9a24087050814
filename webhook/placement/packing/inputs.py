"""What the planner is told: where there is capacity, and what the job needs."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

Path = tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Host:
    """A node and the capacity left on it."""

    name: str
    # One value per level, coarse to fine, ending in the node's name; equally long for all hosts.
    # A domain is a whole prefix, so a rack's name may repeat under different blocks.
    path: Path
    # An absent resource is 0, an overcommitted one negative.
    free: Mapping[str, int]
    # Not negative. Paid once if the host gets any pod; decides among packings with as few domains.
    penalty: int = 0
    # The host's domain under each rule, which need not follow the tree. Absent: never satisfies the rule.
    domains: Mapping[str, Hashable] = field(default_factory=dict)


class Together(NamedTuple):
    """The demands with the same pod affinity share one domain of the rule. Others may choose another."""

    group: int
    rule: str


class Follows(NamedTuple):
    """Each of the demand's pods shares a domain of the rule with a pod of one of the leaders."""

    leaders: frozenset[int]  # Indexes of demands.
    rule: str
    settled: frozenset[str]  # The hosts whose domains have a leader already.


class Groups(NamedTuple):
    """The pods of each group share one domain of the rule. A group may have pods in several demands."""

    rule: str
    of_pods: Sequence[Hashable]  # For each of the demand's pods, its group, or None.
    pinned: Mapping[Hashable, Hashable]  # The domain of each group that has one already.


@dataclass(frozen=True, slots=True)
class Demand:
    """Some interchangeable pods."""

    count: int
    # Positive amounts, always with "pods": 1.
    request: Mapping[str, int]
    # Names of hosts.
    allowed: Set[str]
    # All demands that name the same rule share one of its domains.
    within: str | None = None
    # Indexes of the demands that it may not share a host with. Its own index means one pod per host.
    avoids: frozenset[int] = frozenset()
    groups: Groups | None = None
    follows: Follows | None = None  # Kept by `pack_with_followers` alone.
    # The next two are kept by `pack_with_affinity` alone.
    together: Together | None = None
    # Indexes of demands, each with a rule whose domains it may not share with that one. Its own: one pod per domain.
    apart: frozenset[tuple[int, str]] = frozenset()


def slots(free: Mapping[str, int], request: Mapping[str, int]) -> int:
    """How many pods with this request fit in `free`."""
    # Runs for every host of every plan, and a plain loop is twice as fast as min() over a generator.
    fewest = None
    for resource, amount in request.items():
        fitting = free.get(resource, 0) // amount
        if fitting <= 0:
            return 0
        if fewest is None or fitting < fewest:
            fewest = fitting
    if fewest is None:
        raise ValueError('a request must include "pods"')
    return fewest


def left_after(free: Mapping[str, int], request: Mapping[str, int], pods: int) -> dict[str, int]:
    """What remains of `free` once it holds that many more pods."""
    return {**free, **{resource: free.get(resource, 0) - pods * amount for resource, amount in request.items()}}


def names_by_domain(hosts: Iterable[Host], rule: str) -> dict[Hashable, list[str]]:
    """The hosts of each of the rule's domains, in the order given."""
    members = defaultdict(list)
    for host in hosts:
        if rule in host.domains:
            members[host.domains[rule]].append(host.name)
    return members


def domains_of(paths: Iterable[Path]) -> set[Path]:
    """Every domain that contains one of the paths, from the whole cluster, (), down to the nodes."""
    return {path[:depth] for path in paths for depth in range(len(path) + 1)}
