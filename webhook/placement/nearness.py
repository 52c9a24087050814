"""Finds nodes that are all near each other. That is a clique search, so its work is capped.

A set of nodes is an integer with a bit for each. The lowest bit is the node with the most slots.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import islice

from webhook.placement.delays import Delays
from webhook.placement.packing import Host

MAX_STEPS = 400_000  # a step is about one look-up of a delay
_MAX_SETS = 16
_STRIDE = 16
_TRIES_PER_POD = 3


def near_sets(
    delays: Delays,
    hosts: Sequence[Host],
    slots: Mapping[str, int],
    *,
    pods: int,
    limit: int,
    most: int,
    rule: str | None,
) -> Iterator[list[Host]]:
    """A few sets of hosts that are pairwise within `limit`, and in one domain of `rule`.

    In each, the slots of `most` hosts add up to `pods`. It has others too, for the packing to choose from.
    """
    ordered = sorted(hosts, key=lambda host: (-slots[host.name], host.path))
    graph = _Graph(delays, ordered, limit, rule)
    search = _Search(graph, [min(slots[host.name], pods) for host in ordered], pods, most)
    seen = set()
    for found in islice(search.sets(), _MAX_SETS):
        if found not in seen:
            seen.add(found)
            yield [ordered[node] for node in _members(found)]


class _Graph:
    """Who is near whom. The table is read once for a kind of node, and only partners are looked up one by one."""

    def __init__(self, delays: Delays, hosts: Sequence[Host], limit: int, rule: str | None) -> None:
        self.steps = MAX_STEPS
        self._delays = delays
        self._limit = limit
        self._names = [host.name for host in hosts]
        self._numbers = {name: node for node, name in enumerate(self._names)}
        self._kinds = {name: delays.kind(name) for name in self._names}
        self._domains = [host.domains.get(rule) if rule else None for host in hosts]
        self._of_kind: dict[int, int] = defaultdict(int)
        self._in_domain: dict[Hashable, int] = defaultdict(int)
        self._without_partners = 0
        for node, name in enumerate(self._names):
            self._of_kind[self._kinds[name]] |= 1 << node
            self._in_domain[self._domains[node]] |= 1 << node
            if name not in delays.partners:
                self._without_partners |= 1 << node
        self._near_kind: dict[int, int] = {}
        self._near: dict[int, int] = {}

    def near(self, node: int) -> int:
        if node not in self._near:
            name = self._names[node]
            partners = self._numbers.keys() & self._delays.partners.get(name, ())
            self.steps -= len(partners)
            near, far = self._by_table(name), 1 << node
            for other in partners:
                if self._is_within(self._delays.between(name, other)):
                    near |= 1 << self._numbers[other]
                else:
                    far |= 1 << self._numbers[other]
            self._near[node] = near & ~far & self._in_domain[self._domains[node]]
        return self._near[node]

    def no_better_than(self, node: int) -> int:
        """The node, and those with the same delays and no more slots. Where it is of no use, neither are they."""
        if not self._without_partners >> node & 1:
            return 1 << node
        same = self._of_kind[self._kinds[self._names[node]]] & self._in_domain[self._domains[node]]
        return (same & self._without_partners) >> node << node

    def _by_table(self, name: str) -> int:
        kind = self._kinds[name]
        if kind not in self._near_kind:
            maybe = self._delays.maybe_within([name], self._limit)
            kinds = {self._kinds[other] for other in self._kinds.keys() & maybe}
            self.steps -= 2 * len(kinds) + len(maybe) // 16
            near = (other for other in kinds if self._is_within(self._delays.between_kinds(kind, other)))
            self._near_kind[kind] = sum(self._of_kind[other] for other in near)
        return self._near_kind[kind]

    def _is_within(self, delay: int | None) -> bool:
        return delay is not None and delay <= self._limit


class _Search:
    def __init__(self, graph: _Graph, slots: Sequence[int], pods: int, most: int) -> None:
        self._graph = graph
        self._slots = slots
        self._pods = pods
        self._most = most
        self._useful = (1 << len(slots)) - 1  # all but the nodes that are proven to be in no set
        self._by_slots: dict[int, int] = defaultdict(int)  # the most first
        for node, count in enumerate(slots):
            self._by_slots[count] |= 1 << node

    def sets(self) -> Iterator[int]:
        """A short try from each node, all over the tree so no slow domain takes every step. Then a full search."""
        covered = 0
        for node in sorted(range(len(self._slots)), key=lambda node: node % _STRIDE):
            if (self._useful & ~covered) >> node & 1:
                for found in islice(self._containing(node, self._useful, _TRIES_PER_POD * self._pods), 1):
                    covered |= found
                    yield found
        rest = self._useful
        for node in _members(rest):
            if self._useful >> node & 1:
                yield from self._containing(node, rest & self._useful, MAX_STEPS)
            rest &= ~(1 << node)

    def _containing(self, first: int, among: int, tries: int) -> Iterator[int]:
        graph = self._graph
        if graph.steps <= 0:
            return
        is_found = False
        # Each entry has the chosen nodes, the nodes that could join them, and the pods that still lack a slot.
        stack = [(1 << first, among & graph.near(first), self._pods - self._slots[first])]
        while stack:
            chosen, options, needed = stack.pop()
            if needed <= 0:
                is_found = True
                yield self._widened(chosen)
            elif graph.steps <= 0 or tries <= 0:
                return
            elif self._could_hold(options, self._most - chosen.bit_count(), needed):
                tries -= 1
                node = _lowest(options)
                # The packing may refuse a set, and yet accept one with the same delays.
                tried = 1 << node if is_found else graph.no_better_than(node)
                stack.append((chosen, options & ~tried, needed))
                stack.append((chosen | 1 << node, options & graph.near(node), needed - self._slots[node]))
        if not is_found and among == self._useful:
            self._useful &= ~graph.no_better_than(first)

    def _could_hold(self, options: int, nodes: int, pods: int) -> bool:
        """Whether so many of the options have slots for the pods, however far apart they are."""
        for count, having in self._by_slots.items():
            self._graph.steps -= 2
            taken = min(nodes, (options & having).bit_count())
            nodes, pods = nodes - taken, pods - taken * count
            if pods <= 0 or nodes == 0:
                break
        return pods <= 0

    def _widened(self, chosen: int) -> int:
        options = self._useful
        for node in _members(chosen):
            options &= self._graph.near(node)
        while options and self._graph.steps > 0:
            node = _lowest(options)
            chosen, options = chosen | 1 << node, options & self._graph.near(node)
        return chosen


def _lowest(nodes: int) -> int:
    return (nodes & -nodes).bit_length() - 1


def _members(nodes: int) -> Iterator[int]:
    while nodes:
        yield _lowest(nodes)
        nodes &= nodes - 1
