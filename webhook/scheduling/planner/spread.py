"""Packs a job whose pods have hard topology spread constraints.

If the tightest packing breaks them, the pods are dealt out one by one, each to the nearest domain that admits it. For
identical pods with one constraint, that finds a placement if there is one. Others that only just fit may be refused.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

from webhook.placement.packing import Demand, Host, pack, pack_with_followers, slots
from webhook.placement.packing.affinity import Answer
from webhook.placement.packing.inputs import Path, domains_of, left_after, names_by_domain
from webhook.placement.pods import PodInfo
from webhook.scheduling.planner.spread_order import Cell, Spreading

_SHARE = "topology spread"  # a made-up resource, which limits a host to its share of its cell
_MAX_COMPARED = 32  # of the cells that admit a pod


@dataclass
class SpreadPacker:
    spreading: Spreading
    kinds: Sequence[Sequence[PodInfo]]  # the pods of each demand
    demands: Sequence[Demand]
    occupied: Sequence[Path]

    def pack(self, hosts: Sequence[Host]) -> Answer | None:
        """As `pack_with_followers`."""
        tightest = pack_with_followers(hosts, self.demands, self.occupied)
        if tightest is None:
            return None
        if answer := self._in_order(tightest):
            return answer
        by_name = {host.name: host for host in hosts}

        def cost(answer: Answer) -> tuple[int, ...]:
            used = [by_name[name] for name in set(chain(*answer))]
            new = Counter(map(len, domains_of(host.path for host in used) - domains_of(self.occupied)))
            return (*(new[depth + 1] for depth in range(len(used[0].path))), sum(host.penalty for host in used))

        dealt = [answer for demands in self._in_each_domain(hosts) for answer in self._deals(by_name, demands)]
        return next(filter(None, map(self._in_order, sorted(dealt, key=cost))), None)

    def _deals(self, hosts: dict[str, Host], demands: Sequence[Demand]) -> Iterator[Answer]:
        """The first deal shows how far the least counts can rise, and so how many pods each domain could get."""
        first = _Dealer(self, hosts, demands, self.spreading)
        if answer := first.deal():
            yield answer
        has_risen = [skew.least for skew in first.state.skews] != [skew.least for skew in self.spreading.skews]
        if has_risen and (answer := _Dealer(self, hosts, demands, first.state).deal()):
            yield answer
        has_followers = any(demand.follows for demand in demands)
        if has_followers and (answer := _Dealer(self, hosts, demands, self.spreading).deal(scatters_leaders=True)):
            yield answer
        if len(demands) == 1 and (answer := _Dealer(self, hosts, demands, first.state).pack_to_limits()):
            yield answer

    def _in_each_domain(self, hosts: Sequence[Host]) -> Iterator[Sequence[Demand]]:
        """The demands, confined to each domain in turn that `within` or their affinity could choose."""
        shared = next(chain.from_iterable(map(_shared, self.demands)), None)
        if shared is None:
            yield self.demands
            return
        for names in sorted(map(sorted, names_by_domain(hosts, shared[1]).values())):
            yield [replace(d, allowed=d.allowed & set(names)) if shared in _shared(d) else d for d in self.demands]

    def _in_order(self, answer: Answer) -> Answer | None:
        """With the nodes given out by rank in an order that can be bound, as some pods are created in rank order."""
        pods = list(chain(*self.kinds))
        steps = self.spreading.order(zip(pods, chain(*answer), strict=True))
        if steps is None:
            return None
        kinds, queues = self.spreading.kinds(pods), defaultdict[Hashable, deque[str]](deque)
        for pod, node in steps:
            queues[kinds[pod.uid]].append(node)
        return [
            [queues[kinds[pod.uid]].popleft() for pod in alike] if alike[0].spec.spreads else nodes
            for alike, nodes in zip(self.kinds, answer, strict=True)
        ]


def _shared(demand: Demand, position: int | None = None) -> list[tuple[Hashable, str]]:
    """The sets of pods with which the demand's, or one of them, must share a domain. Each comes with its rule."""
    found: list[tuple[Hashable, str]] = [(None, demand.within)] if demand.within else []
    found += [demand.together] if demand.together else []
    if position is not None and demand.groups and demand.groups.of_pods[position] is not None:
        found.append((demand.groups.of_pods[position], demand.groups.rule))
    return found


class _Dealer:
    def __init__(
        self, packer: SpreadPacker, hosts: dict[str, Host], demands: Sequence[Demand], goal: Spreading
    ) -> None:
        self._packer, self._hosts, self._demands = packer, hosts, demands
        self._goals = [skew.least for skew in goal.skews]
        self.state = packer.spreading.copy()
        self._free = {name: hosts[name].free for name in set[str]().union(*(d.allowed for d in demands)) & hosts.keys()}
        self._used = domains_of(packer.occupied)
        self._taken: set[tuple[int, str, Hashable]] = set()  # by demand and rule. The rule "" is for hosts
        self._sizes = Counter(each for d in demands for at in range(d.count) for each in _shared(d, at))
        self._pinned = {
            (group, d.groups.rule): domain for d in demands if d.groups for group, domain in d.groups.pinned.items()
        }

    def deal(self, *, scatters_leaders: bool = False) -> Answer | None:
        """Pods that follow others go last. Otherwise those that fit the fewest places go first."""
        answer: Answer = [[] for _ in self._demands]
        places = [sum(self._slots(index, name) for name in self._free) for index in range(len(self._demands))]
        for index in sorted(range(len(self._demands)), key=lambda at: (bool(self._demands[at].follows), places[at])):
            if places[index] < self._demands[index].count:
                return None
            cells = self._cells(index)
            for position, pod in enumerate(self._packer.kinds[index]):
                host = self._choose(index, position, self._unled(index, cells)) if scatters_leaders else None
                host = host or self._choose(index, position, cells)
                if host is None:
                    return None
                answer[index].append(host.name)
                self.state.land(pod, host.name)
                self._take(index, position, host)
        return self._repacked(answer)

    def pack_to_limits(self) -> Answer | None:
        """For identical pods, the exact packer on as much of each cell as it admits. It may leave a cell too empty."""
        demand, hosts = self._demands[0], []
        for cell in self._cells(0):
            left = self._limit(0, cell[0].name)
            for host in cell:
                if share := min(left, self._slots(0, host.name)):
                    hosts.append(replace(host, free={**host.free, _SHARE: share}))
                    left -= share
        limited = replace(demand, request={**demand.request, _SHARE: 1}, allowed={host.name for host in hosts})
        return pack_with_followers(hosts, [limited], self._packer.occupied) if hosts else None

    def _slots(self, index: int, name: str) -> int:
        demand, domains = self._demands[index], self._hosts[name].domains
        if name not in demand.allowed or any((other, "", name) in self._taken for other in demand.avoids):
            return 0
        if any((other, rule, domains.get(rule)) in self._taken for other, rule in demand.apart):
            return 0
        return min(slots(self._free[name], demand.request), 1 if index in demand.avoids else demand.count)

    def _limit(self, index: int, name: str) -> int:
        """How many more pods the host's cell admits, once the least counts have reached their goals."""
        skews = ((skew, goal) for skew, goal in zip(self.state.skews, self._goals, strict=True) if name in skew.domains)
        limits = [skew.headroom(name) + max(0, goal - skew.least) for skew, goal in skews]
        return max(0, min(limits, default=self._demands[index].count))

    def _is_led(self, index: int, name: str) -> bool:
        follows = self._demands[index].follows
        if follows is None or name in follows.settled:
            return True
        domain = self._hosts[name].domains.get(follows.rule)
        return any((leader, follows.rule, domain) in self._taken for leader in follows.leaders)

    def _unled(self, leader: int, cells: Sequence[deque[Host]]) -> list[deque[Host]]:
        """The cells that one of the demand's pods would open to its followers, whose spread may need them."""
        followers = [at for at, each in enumerate(self._demands) if each.follows and leader in each.follows.leaders]
        return [cell for cell in cells if cell and any(not self._is_led(at, cell[0].name) for at in followers)]

    def _cells(self, index: int) -> list[deque[Host]]:
        """The hosts of each cell. At each level, first the domain that the job is in, or that can take the most."""
        held = {name: count for name in self._free if (count := self._slots(index, name)) and self._is_led(index, name)}
        cell_of = {name: self.state.cell(name) for name in held}
        parts, most, usable, penalty = Counter[tuple[Path, Cell]](), Counter[Path](), Counter[Path](), dict[Path, int]()
        for name, count in held.items():
            host = self._hosts[name]
            limit = self._limit(index, name)
            for domain in domains_of([host.path]):
                added = min(count, max(0, limit - parts[domain, cell_of[name]]))
                parts[domain, cell_of[name]] += added
                usable[domain] += added
                most[domain] = max(most[domain], min(count, limit))
                penalty[domain] = min(penalty.get(domain, host.penalty), host.penalty)

        def rank(name: str) -> list[tuple[bool, int, int, int, str]]:
            path, wanted = self._hosts[name].path, self._demands[index].count
            domains = (path[: depth + 1] for depth in range(len(path)))
            return [(d not in self._used, -min(usable[d], wanted), -most[d], penalty[d], d[-1]) for d in domains]

        cells = defaultdict[Cell, deque[Host]](deque)
        for name in sorted(held, key=rank):
            cells[cell_of[name]].append(self._hosts[name])
        return list(cells.values())

    def _choose(self, index: int, position: int, cells: Sequence[deque[Host]]) -> Host | None:
        """A group may break a constraint for now, since the groups after it can make up for that."""
        pod, shared = self._packer.kinds[index][position], _shared(self._demands[index], position)
        possible = [(rule, self._domains_for(index, (group, rule))) for group, rule in shared]

        def firsts(among: Iterable[deque[Host]]) -> Iterator[Host]:
            for cell in among:
                while cell and not self._slots(index, cell[0].name):
                    cell.popleft()
                fitting = (h for h in cell if all(h.domains.get(rule) in domains for rule, domains in possible))
                yield from islice((host for host in fitting if self._slots(index, host.name)), 1)

        def rank(host: Host) -> tuple[int, int]:
            return self.state.excess(pod, host.name), len(domains_of([host.path]) - self._used)

        admitting = (cell for cell in cells if cell and not self.state.excess(pod, cell[0].name))
        return min(list(islice(firsts(admitting), _MAX_COMPARED)) or firsts(cells), key=rank, default=None)

    def _domains_for(self, index: int, shared: tuple[Hashable, str]) -> set[Hashable]:
        """The domain that those pods have, or else each that has capacity for them."""
        if shared in self._pinned:
            return {self._pinned[shared]}
        capacity = Counter[Hashable]()
        for name in self._free:
            capacity[self._hosts[name].domains.get(shared[1])] += self._slots(index, name)
        needed = min(self._sizes[shared], self._demands[index].count)
        return {domain for domain, count in capacity.items() if domain is not None and count >= needed}

    def _take(self, index: int, position: int, host: Host) -> None:
        self._free[host.name] = left_after(self._free[host.name], self._demands[index].request, 1)
        self._used |= domains_of([host.path])
        self._taken |= {(index, rule, domain) for rule, domain in (("", host.name), *host.domains.items())}
        self._pinned |= {each: host.domains[each[1]] for each in _shared(self._demands[index], position)}

    def _repacked(self, answer: Answer) -> Answer:
        """Identical pods keep their cells, and the exact packer chooses the hosts in each."""
        demand, cell = self._demands[0], self.state.cell
        if len(answer) > 1 or demand.groups or demand.apart or demand.follows or len(_shared(demand)) > 1:
            return answer
        members, names = defaultdict[Cell, list[Host]](list), list[str]()
        for name in self._free:
            members[cell(name)].append(self._hosts[name])
        for each, count in Counter(map(cell, answer[0])).items():
            near = [*self._packer.occupied, *(self._hosts[name].path for name in set(names))]
            packed = pack(members[each], [replace(demand, count=count, within=None)], near)
            assert packed is not None  # they have just been dealt there
            names += packed[0]
        return [names]
