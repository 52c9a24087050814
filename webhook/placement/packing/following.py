"""Pack a job in which some pods, the followers, must each share a domain with one of some others, their leaders.

The job is first packed without that rule. If a follower then has no leader, a few domains are chosen, one leader is
pinned to each, and the followers are kept to them. The search is bounded, so a job that only just fits may be refused.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from webhook.placement.packing.affinity import Answer, pack_with_affinity
from webhook.placement.packing.inputs import Demand, Follows, Host, Path, left_after, names_by_domain, slots
from webhook.placement.packing.job import Budget

_MAX_PACKINGS = 32
_MAX_TRIES = 4  # of the tightest choices of domains, and then of the largest


class _Domain(NamedTuple):
    names: Set[str]
    leader: int
    capacity: int  # for followers, beside the leader
    penalty: int  # of its cheapest host


def pack_with_followers(
    hosts: Sequence[Host], demands: Sequence[Demand], occupied: Collection[Path], budget: Budget | None = None
) -> Answer | None:
    """As `pack_with_affinity`, and also keeps each demand's `follows`."""
    answer = pack_with_affinity(hosts, demands, occupied)
    if answer is None or not any(demand.follows for demand in demands):
        return answer
    broken = _broken_rule({host.name: host for host in hosts}, demands, answer)
    if broken is None:
        return answer
    budget = budget or Budget(_MAX_PACKINGS)
    for domains in _choices(hosts, demands, broken):
        if not budget.spend(1):
            break
        pinned, origins = _pinned(demands, broken, domains)
        if found := pack_with_followers(hosts, pinned, occupied, budget):
            answer = [[] for _ in demands]
            for origin, names in zip(origins, found, strict=True):
                answer[origin] += names
            return answer
    return None


def _broken_rule(hosts: Mapping[str, Host], demands: Sequence[Demand], answer: Answer) -> Follows | None:
    for follows in dict.fromkeys(demand.follows for demand in demands if demand.follows):
        led = {hosts[name].domains.get(follows.rule) for index in follows.leaders for name in answer[index]} - {None}
        used = {
            name for demand, names in zip(demands, answer, strict=True) if demand.follows == follows for name in names
        }
        if any(hosts[name].domains.get(follows.rule) not in led for name in used - follows.settled):
            return follows
    return None


def _choices(hosts: Sequence[Host], demands: Sequence[Demand], follows: Follows) -> list[list[_Domain]]:
    """Sets of domains that seem to hold the followers: the fewest, cheapest and fullest, then the largest."""
    followers = [demand for demand in demands if demand.follows == follows]
    by_name, within = {host.name: host for host in hosts}, followers[0].within
    found: list[list[_Domain]] = []
    for names in names_by_domain(hosts, within).values() if within else [list(by_name)]:
        settled = sum(_capacity(by_name[name], followers) for name in follows.settled.intersection(names))
        needed = sum(demand.count for demand in followers) - settled
        others = [by_name[name] for name in names if name not in follows.settled]
        members = [[by_name[name] for name in each] for each in names_by_domain(others, follows.rule).values()]
        members.sort(key=lambda domain: (-sum(_capacity(h, followers) for h in domain), min(h.path for h in domain)))
        found += [[]] if needed <= 0 else []
        for domain in members:
            led = _with_leader(domain, demands, follows, sorted(follows.leaders))
            found += [[led]] if led and led.capacity >= needed else []
        largest = list(_with_leaders(members, demands, follows))
        totals = accumulate(domain.capacity for domain in largest)
        enough = [count for count, total in enumerate(totals, 1) if total >= needed and count > 1]
        found += [largest[:count] for count in sorted({*enough[:2], *enough[-1:]})]

    def capacity(domains: list[_Domain]) -> int:
        return sum(domain.capacity for domain in domains)

    found.sort(key=lambda domains: (len(domains), sum(domain.penalty for domain in domains), capacity(domains)))
    return found[:_MAX_TRIES] + sorted(found[_MAX_TRIES:], key=capacity, reverse=True)[:_MAX_TRIES]


def _with_leaders(members: Sequence[Sequence[Host]], demands: Sequence[Demand], follows: Follows) -> Iterator[_Domain]:
    """Gives each domain a leader while any are left. One that has few hosts to choose from goes first."""
    leaders = sorted(follows.leaders, key=lambda index: (len(demands[index].allowed), index))
    left = {index: demands[index].count for index in leaders}
    for domain in members:
        if led := _with_leader(domain, demands, follows, [index for index in leaders if left[index]]):
            left[led.leader] -= 1
            yield led


def _with_leader(
    domain: Sequence[Host], demands: Sequence[Demand], follows: Follows, leaders: Sequence[int]
) -> _Domain | None:
    """With the first of the leaders that leaves capacity for a follower."""
    followers = [demand for demand in demands if demand.follows == follows]
    for index in leaders:
        leader, sharing = demands[index], [demand for demand in followers if index not in demand.avoids]
        losses = [
            _capacity(host, followers)
            - _capacity(replace(host, free=left_after(host.free, leader.request, 1)), sharing)
            for host in domain
            if host.name in leader.allowed and slots(host.free, leader.request)
        ]
        if losses and (capacity := sum(_capacity(host, followers) for host in domain) - min(losses)):
            return _Domain({host.name for host in domain}, index, capacity, min(host.penalty for host in domain))
    return None


def _capacity(host: Host, followers: Sequence[Demand]) -> int:
    """An upper bound. The packer has the last word."""
    return max((slots(host.free, demand.request) for demand in followers if host.name in demand.allowed), default=0)


def _pinned(demands: Sequence[Demand], follows: Follows, domains: Sequence[_Domain]) -> tuple[list[Demand], list[int]]:
    """The demands with each pinned leader split off, and for each the index of the demand that it came from."""
    near = follows.settled.union(*(domain.names for domain in domains))
    parts: list[tuple[int, Demand]] = []
    kept = [replace(d, allowed=d.allowed & near, follows=None) if d.follows == follows else d for d in demands]
    for index, demand in enumerate(kept):
        homes = [domain.names for domain in domains if domain.leader == index]
        parts += [(index, _part(demand, at, at + 1, demand.allowed & names)) for at, names in enumerate(homes)]
        if len(homes) < demand.count:
            parts.append((index, _part(demand, len(homes), demand.count, demand.allowed)))
    origins = [origin for origin, _ in parts]
    moved: dict[int, list[int]] = {}
    for new, origin in enumerate(origins):
        moved.setdefault(origin, []).append(new)

    def renumbered(indexes: Set[int]) -> frozenset[int]:
        return frozenset(new for index in indexes for new in moved[index])

    return [
        replace(
            part,
            avoids=renumbered(part.avoids),
            apart=frozenset((new, rule) for index, rule in part.apart for new in moved[index]),
            follows=part.follows._replace(leaders=renumbered(part.follows.leaders)) if part.follows else None,
        )
        for _, part in parts
    ], origins


def _part(demand: Demand, start: int, stop: int, allowed: Set[str]) -> Demand:
    groups = demand.groups._replace(of_pods=demand.groups.of_pods[start:stop]) if demand.groups else None
    return replace(demand, count=stop - start, allowed=allowed, groups=groups)
