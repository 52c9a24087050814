"""A placement under construction: first fit, then moves that make way.

A pod with no free host takes the place of others, which look for capacity in turn. For pods of one size that differ in
their allowed hosts this is the augmenting path of bipartite matching. For mixed sizes it is a heuristic.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from webhook.placement.packing.inputs import left_after, slots
from webhook.placement.packing.job import Budget, Job, Placement, Scope

# Each link is a Python frame, and the caller needs some of the default 1,000.
LONGEST_CHAIN = 200
STEPS_PER_TRY = 5


class Layout:
    """Pods go to the first host of the scope that fits them, so the order of its names is the search's preference."""

    def __init__(self, job: Job, scope: Scope, budget: Budget) -> None:
        self.placement: Placement = [{} for _ in job.demands]
        self._job, self._scope, self._budget = job, scope, budget
        self._closed: set[str] = set()
        self._free: dict[str, Mapping[str, int]] = {}
        self._tenants: dict[str, dict[int, int]] = defaultdict(dict)
        self._journal: list[tuple[int, str, int]] = []

    def load(self, placement: Placement) -> None:
        for index, pods in enumerate(placement):
            for name, count in pods.items():
                self._add(index, name, count)

    def place(self, index: int, count: int, *, shuffle: bool) -> bool:
        """Add pods of one demand, moving others if `shuffle` allows. On failure some of them may be left placed."""
        count = self._first_fit(index, count)
        return all(shuffle and self._squeeze(index, set(), LONGEST_CHAIN) for _ in range(count))

    def drain(self, names: list[str]) -> bool:
        """Empty these hosts for good, or change nothing."""
        mark = len(self._journal)
        self._closed.update(names)
        evicted: dict[int, int] = defaultdict(int)
        for name in names:
            for index, count in list(self._tenants[name].items()):
                self._add(index, name, -count)
                evicted[index] += count
        largest_first = sorted(evicted, key=lambda index: -self._job.sizes[index])
        if all(self.place(index, evicted[index], shuffle=True) for index in largest_first):
            return True
        self._undo(mark)
        self._closed.difference_update(names)
        return False

    def _first_fit(self, index: int, count: int) -> int:
        """Returns how many pods found no capacity."""
        for name in self._open_hosts(index):
            if pods := min(count, self._capacity(index, name)):
                self._add(index, name, pods)
                count -= pods
                if not count:
                    break
        return count

    def _squeeze(self, index: int, tried: set[tuple[int, str]], links: int) -> bool:
        """Add one pod, or change nothing. A demand is turned out of a host at most once in a search."""
        if not self._first_fit(index, 1):
            return True
        for name in self._open_hosts(index):
            if not links or self._budget.is_spent:
                break
            for other in list(self._tenants[name]):
                if other == index or (other, name) in tried:
                    continue
                mark = len(self._journal)
                if evicted := self._displace(index, name, other):
                    tried.add((other, name))
                    while evicted and self._squeeze(other, tried, links - 1):
                        evicted -= 1
                    if not evicted:
                        return True
                self._undo(mark)
        return False

    def _displace(self, index: int, name: str, other: int) -> int:
        """Put a pod in the place of as few of another demand's as will do. Returns how many, or 0 if none will."""
        for evicted in range(1, self._tenants[name][other] + 1):
            self._add(other, name, -1)
            if self._capacity(index, name):
                self._add(index, name, 1)
                return evicted
        return 0

    def _open_hosts(self, index: int) -> Iterator[str]:
        self._budget.spend(len(self._scope.names) // 16)
        usable = filter(self._scope.usable[index].__contains__, self._scope.names)
        return (name for name in usable if name not in self._closed)

    def _capacity(self, index: int, name: str) -> int:
        self._budget.spend(STEPS_PER_TRY)
        demand = self._job.demands[index]
        if not demand.avoids.isdisjoint(self._tenants[name]):
            return 0
        capacity = slots(self._free[name], demand.request) if name in self._free else self._job.slots[index][name]
        return min(capacity, 1) if index in demand.avoids else capacity

    def _add(self, index: int, name: str, count: int) -> None:
        self._budget.spend(3 * STEPS_PER_TRY)
        self._journal.append((index, name, count))
        free = self._free.get(name, self._job.hosts[name].free)
        self._free[name] = left_after(free, self._job.demands[index].request, count)
        if total := self.placement[index].get(name, 0) + count:
            self.placement[index][name] = self._tenants[name][index] = total
        else:
            del self.placement[index][name], self._tenants[name][index]

    def _undo(self, mark: int) -> None:
        for index, name, count in self._journal[mark:][::-1]:
            self._add(index, name, -count)
        del self._journal[mark:]
