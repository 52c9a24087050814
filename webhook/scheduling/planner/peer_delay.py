"""Delay among a job's own pods: the `peers` bound, and packing by delay where no label says what is near."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from webhook.placement.distances import diameter
from webhook.placement.nearness import near_sets
from webhook.placement.packing import Demand, Host, slots
from webhook.placement.packing.affinity import Answer
from webhook.scheduling.cache.cache import ClusterCache

Solve = Callable[[Sequence[Host]], Answer | None]

_ANY_KNOWN = 10**12
MAX_HOSTS_TO_TIGHTEN = 256
_MAX_HALVINGS = 16


def keep_near(
    cache: ClusterCache, hosts: Sequence[Host], demands: Sequence[Demand], limit: int | None, solve: Solve
) -> Answer | None:
    answer = solve(hosts)
    if answer is None or not (limit is not None or cache.delays.any_known):
        return answer
    search = _Search(cache, hosts, demands, solve)
    if limit is not None and search.worst(answer) > limit:
        answer = min(search.answers(limit, len(hosts)), key=search.cost, default=None)
    if answer and len(hosts) <= MAX_HOSTS_TO_TIGHTEN and not all(map(cache.topology.place, chain(*answer))):
        answer = search.tightened(answer)
    return answer


class _Search:
    def __init__(self, cache: ClusterCache, hosts: Sequence[Host], demands: Sequence[Demand], solve: Solve) -> None:
        self._cache = cache
        self._hosts = {host.name: host for host in hosts}
        self._demands = demands
        self._solve = solve
        rules = {demand.within for demand in demands}
        self._shared_rule = rules.pop() if len(rules) == 1 else None

    def worst(self, answer: Answer) -> int:
        worst = diameter(self._cache.delays, chain(*answer))
        return _ANY_KNOWN + 1 if worst is None else worst

    def cost(self, answer: Answer) -> tuple[int, ...]:
        used = [self._hosts[name] for name in set(chain(*answer))]
        counts = (len({host.path[:depth] for host in used}) for depth in range(1, len(used[0].path) + 1))
        return (*counts, sum(host.penalty for host in used), self.worst(answer))

    def answers(self, limit: int, most: int) -> Iterator[Answer]:
        capacity = {
            name: max(
                min(slots(host.free, demand.request), 1 if position in demand.avoids else demand.count)
                for position, demand in enumerate(self._demands)
                if name in demand.allowed
            )
            for name, host in self._hosts.items()
        }
        if len(self._demands) > 1:  # pods that differ may share a node, so this is only an upper bound
            capacity = {name: sum(slots(self._hosts[name].free, d.request) for d in self._demands) for name in capacity}
        pods = sum(demand.count for demand in self._demands)
        delays, hosts = self._cache.delays, list(self._hosts.values())
        for near in near_sets(delays, hosts, capacity, pods=pods, limit=limit, most=most, rule=self._shared_rule):
            if answer := self._solve(near):
                yield answer

    def tightened(self, best: Answer) -> Answer:
        """Halves the range in which the least possible worst delay lies."""
        low = 0
        for _ in range(_MAX_HALVINGS):
            worst = self.worst(best)
            if worst <= low:
                break
            limit = _ANY_KNOWN if worst > _ANY_KNOWN else (low + worst - 1) // 2
            nodes = len(set(chain(*best)))
            better = next(
                (answer for answer in self.answers(limit, nodes) if self.cost(answer) < self.cost(best)), None
            )
            best, low = (better, low) if better else (best, limit + 1)
        return best
