"""The objective as one integer, so that costs add and compare at the speed of plain numbers.

From the most significant digit down: new domains at each level, coarse to fine; penalty; capacity in those domains at
each level, coarse to fine. Every base exceeds any total that the digit below can reach, so nothing carries, and
integer order is lexicographic order.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import TypeVar

_Item = TypeVar("_Item")
_Cost = TypeVar("_Cost", int, tuple[int, ...])


class Prices:
    """The weight of each digit. Lists are indexed by depth: 0 is the cluster, `levels` a node."""

    def __init__(self, levels: int, *, hosts: int, penalty: int, capacity: int, horizon: int | None = None) -> None:
        """The keywords are totals over all hosts. With a `horizon`, only domains down to that depth have a price."""
        self.horizon = horizon
        self.domain: list[int]
        self.capacity: list[int]
        self.penalty: int
        depths = range(levels + 1)
        if horizon is None:
            self.capacity = [(capacity + 1) ** (levels - depth) for depth in depths]
            self.penalty = (capacity + 1) ** (levels + 1)
            node = self.penalty * (penalty + 1)
            self.domain = [node * (hosts + 1) ** (levels - depth) for depth in depths]
        else:
            self.capacity = [0 for _ in depths]
            self.penalty = 0
            self.domain = [(hosts + 1) ** (horizon - depth) if depth <= horizon else 0 for depth in depths]
        self._domains_from = [*accumulate(reversed(self.domain), initial=0)][::-1]
        self._capacity_from = [*accumulate(reversed(self.capacity), initial=0)][::-1]

    def of_domain(self, depth: int, capacity: int) -> int:
        """The cost of entering a new domain."""
        return self.domain[depth] + capacity * self.capacity[depth]

    def of_single_host(self, new_from: int, capacity: int, penalty: int) -> int:
        """The cost of a host, with the domains from depth `new_from` down that contain nothing else."""
        return self._domains_from[new_from] + capacity * self._capacity_from[new_from] + penalty * self.penalty


def lowest(items: Sequence[_Item], costs: Sequence[_Cost]) -> list[_Item]:
    """All the items that tie for the least cost."""
    least = min(costs)
    return [item for item, cost in zip(items, costs, strict=True) if cost == least]
