"""Pack a job whose pods have affinity or anti-affinity to each other over domains of nodes.

`pack` keeps `within` and `groups`, and nothing else about domains. So it first packs the job roughly, with as much of
the affinity as that can express. If the answer breaks a rule, the job is packed again part by part, near that answer.
Then the answer is valid but may not be the tightest, and a job that only just fits may be refused.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from webhook.placement.packing.inputs import Demand, Groups, Host, Path, domains_of, left_after, names_by_domain, slots
from webhook.placement.packing.planner import pack

Answer = list[list[str]]

_MAX_TRIES = 8  # of a `within` domain, of an order of the parts, and of a domain for one part
_ONE_OF_ITS_KIND = "anti-affinity"  # a made-up resource, which limits a host to one pod


def pack_with_affinity(hosts: Sequence[Host], demands: Sequence[Demand], occupied: Collection[Path]) -> Answer | None:
    """As `pack`, and also keeps each demand's `together` and `apart`."""
    if not any(demand.together or demand.apart for demand in demands):
        return pack(hosts, demands, occupied)
    by_name = {host.name: host for host in hosts}
    rough_demands = _with_affinity_as_within(demands)
    rough = _pack_one_per_domain(hosts, rough_demands, occupied)
    if rough is None:
        return None
    if answer := _refined(by_name, demands, rough_demands, rough, occupied):
        return answer
    for narrowed in _in_each_domain(by_name, rough_demands):
        usable = [by_name[name] for name in by_name.keys() & set[str]().union(*(each.allowed for each in narrowed))]
        rough = _pack_one_per_domain(usable, narrowed, occupied)
        if rough and (answer := _refined(by_name, demands, narrowed, rough, occupied)):
            return answer
    return None


def _refined(
    hosts: Mapping[str, Host],
    demands: Sequence[Demand],
    rough_demands: Sequence[Demand],
    rough: Answer,
    occupied: Collection[Path],
) -> Answer | None:
    """An answer that keeps every rule, in the `within` domains of the rough one."""
    if _keeps_rules(hosts, demands, rough):
        return rough
    confined = []
    for demand, rough_demand, names in zip(demands, rough_demands, rough, strict=True):
        allowed = demand.allowed & hosts.keys()
        if rule := rough_demand.within:
            allowed = {name for name in allowed if hosts[name].domains.get(rule) == hosts[names[0]].domains[rule]}
        confined.append(replace(demand, allowed=allowed, within=None))
    return _in_parts(hosts, confined, [*occupied, *(hosts[name].path for names in rough for name in names)])


def _in_each_domain(hosts: Mapping[str, Host], demands: Sequence[Demand]) -> Iterator[list[Demand]]:
    """The demands, confined to one domain of a `within` rule: the cheapest and fullest, then the largest."""
    rule = next((demand.within for demand in demands if demand.within), None)
    if rule is None:
        return
    bound = [demand for demand in demands if demand.within == rule]
    found = _domains_with_capacity(hosts, rule, bound)
    cheapest = sorted(found, key=lambda domain: (domain.penalty, domain.capacity, min(domain.names)))
    largest = sorted(cheapest[_MAX_TRIES:], key=lambda domain: -domain.capacity)
    for domain in (*cheapest[:_MAX_TRIES], *largest[:_MAX_TRIES]):
        yield [replace(each, allowed=each.allowed & domain.names) if each.within == rule else each for each in demands]


class _Domain(NamedTuple):
    names: set[str]
    capacity: int
    penalty: int  # of the cheapest hosts that would hold the pods


def _domains_with_capacity(hosts: Mapping[str, Host], rule: str, demands: Sequence[Demand]) -> list[_Domain]:
    """The domains that have capacity for each of the demands alone."""
    usable = hosts.keys() & set[str]().union(*(demand.allowed for demand in demands))
    found = []
    for names in names_by_domain((hosts[name] for name in usable), rule).values():
        domain = sorted((hosts[name] for name in names), key=lambda host: (host.penalty, host.name))
        capacity = [[slots(h.free, each.request) if h.name in each.allowed else 0 for h in domain] for each in demands]
        if any(sum(counts) < each.count for counts, each in zip(capacity, demands, strict=True)):
            continue
        needed, penalty = sum(each.count for each in demands), 0
        for host, *counts in zip(domain, *capacity, strict=True):
            if needed > 0 and any(counts):
                needed, penalty = needed - max(counts), penalty + host.penalty
        found.append(_Domain(set(names), sum(map(sum, capacity)), penalty))
    return found


def _with_affinity_as_within(demands: Sequence[Demand]) -> Sequence[Demand]:
    """A single group's affinity is a `within` rule, if its demands have no other."""
    grouped = [demand for demand in demands if demand.together]
    if len({demand.together for demand in grouped}) != 1 or any(demand.within for demand in grouped):
        return demands
    return [replace(demand, within=demand.together.rule) if demand.together else demand for demand in demands]


def _pack_one_per_domain(hosts: Sequence[Host], demands: Sequence[Demand], occupied: Collection[Path]) -> Answer | None:
    """A single demand that is apart from itself gets only the best host of each domain, for one pod."""
    rules = sorted(rule for _, rule in demands[0].apart) if len(demands) == 1 else []
    if not rules:
        return pack(hosts, demands, occupied)
    (demand,) = demands
    usable = [host for host in hosts if host.name in demand.allowed and slots(host.free, demand.request)]
    best_first = sorted(usable, key=lambda host: (host.penalty, slots(host.free, demand.request), host.name))
    kept, taken = [], set[Hashable]()
    for host in best_first:
        within = host.domains.get(demand.within or "")
        domains = {(within, rule, host.domains[rule]) for rule in rules if rule in host.domains}
        if taken.isdisjoint(domains):
            taken |= domains
            kept.append(replace(host, free={**host.free, _ONE_OF_ITS_KIND: 1 if domains else demand.count}))
    return pack(kept, [replace(demand, request={**demand.request, _ONE_OF_ITS_KIND: 1})], occupied)


def _keeps_rules(hosts: Mapping[str, Host], demands: Sequence[Demand], answer: Answer) -> bool:
    used: defaultdict[Hashable, set[Hashable]] = defaultdict(set)
    for index, demand in enumerate(demands):
        if demand.together:
            used[demand.together].update(hosts[name].domains.get(demand.together.rule) for name in answer[index])
        for other, rule in demand.apart:
            own, theirs = _domains(hosts, answer[index], rule), _domains(hosts, answer[other], rule)
            if other == index and len(set(own)) < len(own):
                return False
            if other != index and not set(own).isdisjoint(theirs):
                return False
    return all(len(domains) == 1 and None not in domains for domains in used.values())


def _domains(hosts: Mapping[str, Host], names: Sequence[str], rule: str) -> list[Hashable]:
    return [hosts[name].domains[rule] for name in names if rule in hosts[name].domains]


def _in_parts(hosts: Mapping[str, Host], demands: Sequence[Demand], near: Sequence[Path]) -> Answer | None:
    """The most constrained part goes first. One that finds no capacity goes first in the next try."""
    parts: defaultdict[Hashable, list[int]] = defaultdict(list)
    for index, demand in enumerate(demands):
        parts[demand.together or (index if demand.apart else None)].append(index)
    ranked = sorted(parts, key=lambda key: (key is None, -sum(demands[index].count for index in parts[key])))
    order = [parts[key] for key in ranked]
    for _ in range(_MAX_TRIES):
        progress = _Progress(hosts, demands, near)
        stuck = next((part for part in order if not progress.add(part)), None)
        if stuck is None:
            return [progress.answer[index] for index in range(len(demands))]
        if stuck == order[0]:
            break
        order = [stuck, *(part for part in order if part != stuck)]
    return None


class _Progress:
    """The parts that have been packed so far, and the capacity that they leave."""

    def __init__(self, hosts: Mapping[str, Host], demands: Sequence[Demand], near: Sequence[Path]) -> None:
        self._hosts = dict(hosts)
        self._demands = demands
        self._near = near
        self._near_domains = domains_of(near)
        self.answer: dict[int, list[str]] = {}

    def add(self, part: list[int]) -> bool:
        has_inner_rules = any(other in part for index in part for other, _ in self._demands[index].apart)
        steps = [[index] for index in part] if has_inner_rules else [part]
        for names in islice(self._candidates(part), _MAX_TRIES):
            before = dict(self._hosts), dict(self.answer)
            if all(self._pack(step, names) for step in steps):
                return True
            self._hosts, self.answer = before
        return False

    def _candidates(self, part: list[int]) -> Iterator[Set[str]]:
        """The domains that can take each of the part's demands: the nearest first, then the cheapest and fullest."""
        together = self._demands[part[0]].together
        if together is None:
            yield self._hosts.keys()
            return
        demands = [replace(self._demands[index], allowed=self._allowed(index, self._hosts.keys())) for index in part]

        def rank(domain: _Domain) -> tuple[int, int, int, str]:
            paths = (self._hosts[name].path for name in domain.names)
            shared = max(len(prefix) for prefix in domains_of(paths) & self._near_domains)
            return -shared, domain.penalty, domain.capacity, min(domain.names)

        for domain in sorted(_domains_with_capacity(self._hosts, together.rule, demands), key=rank):
            yield domain.names

    def _allowed(self, index: int, names: Set[str]) -> Set[str]:
        demand = self._demands[index]
        allowed = set(names & demand.allowed)
        for other in demand.avoids & self.answer.keys():
            allowed.difference_update(self.answer[other])
        taken: defaultdict[str, set[Hashable]] = defaultdict(set)
        for other, rule in demand.apart:
            taken[rule].update(_domains(self._hosts, self.answer.get(other, ()), rule))
        for rule, domains in taken.items():
            allowed = {name for name in allowed if self._hosts[name].domains.get(rule) not in domains}
        return allowed

    def _groups(self, index: int) -> Groups | None:
        """A group that has pods in an earlier part is pinned by them."""
        groups = self._demands[index].groups
        if groups is None:
            return None
        pinned = dict(groups.pinned)
        for other, names in self.answer.items():
            if theirs := self._demands[other].groups:
                domains = (self._hosts[name].domains.get(theirs.rule) for name in names)
                pinned.update(zip(theirs.of_pods, domains, strict=True))
        return groups._replace(pinned=pinned)

    def _pack(self, step: list[int], names: Set[str]) -> bool:
        demands = [
            Demand(
                self._demands[index].count,
                self._demands[index].request,
                self._allowed(index, names),
                avoids=frozenset(place for place, other in enumerate(step) if other in self._demands[index].avoids),
                groups=self._groups(index),
                apart=frozenset((0, rule) for other, rule in self._demands[index].apart if other == index),
            )
            for index in step
        ]
        hosts = [self._hosts[name] for name in set[str]().union(*(demand.allowed for demand in demands))]
        answer = _pack_one_per_domain(hosts, demands, self._near) if hosts else None
        if answer is None:
            return False
        for index, chosen in zip(step, answer, strict=True):
            self.answer[index] = chosen
            for name in chosen:
                host = self._hosts[name]
                self._hosts[name] = replace(host, free=left_after(host.free, self._demands[index].request, 1))
        return True
