"""Finds the one domain in which `pack` would put a new job of identical pods, without planning over all nodes.

A domain's cost depends only on its outline and its capacity. Those seldom change between two jobs, so it is remembered.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cache, lru_cache
from itertools import accumulate, compress, groupby, pairwise, repeat, starmap
from typing import NamedTuple

from webhook.placement.packing.identical import cheapest_leaves, leaves_for
from webhook.placement.packing.inputs import Demand, Host, Path
from webhook.placement.packing.prices import lowest
from webhook.placement.packing.tree import Grain

# For each host: its path below the domain, as positions and not names, and its penalty.
Outline = tuple[tuple[Path, int], ...]


class _Shape:
    """An outline that hashes by identity, as equal ones are shared."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline


class _Span(NamedTuple):
    """A domain's hosts, as positions in tree order."""

    start: int
    end: int


class Shortlist:
    def __init__(self, paths: Mapping[str, Path], penalty: Callable[[str], int]) -> None:
        self._names = sorted(paths, key=paths.__getitem__)
        self._paths = [paths[name] for name in self._names]
        self._penalty = penalty
        self._shapes: dict[tuple[int, _Span], _Shape] = {}
        self._shared = cache(_Shape)
        self._levels: list[list[_Span]] = []
        for depth in range(len(self._paths[0]) if paths else 0):
            runs = groupby(path[: depth + 1] for path in self._paths)
            self._levels.append(list(starmap(_Span, pairwise([0, *accumulate(len(list(run)) for _, run in runs)]))))
        self._widest = [max(span.end - span.start for span in spans) for spans in self._levels]
        self._starts = [[span.start for span in spans for _ in range(*span)] for spans in self._levels]  # by host

    def grain(self, slots: Mapping[str, int], domains: Mapping[str, Hashable], size: int) -> Grain | None:
        """For groups of that size, if the hosts with slots fall into these domains as into those of one level."""
        has_slots = tuple(map(slots.__contains__, self._names))
        own = list(map(domains.get, compress(self._names, has_slots)))
        count = len(set(own))
        for depth, starts in enumerate(self._starts, 1):
            if len(self._levels[depth - 1]) >= count and len(set(compress(starts, has_slots))) == count:
                pairs = set(zip(compress(starts, has_slots), own, strict=True))
                return Grain(depth, size) if len(pairs) == count else None
        return None

    def best(self, slots: Mapping[str, int], pods: int, grain: Grain | None = None) -> list[str] | None:
        """The hosts of that domain, given how many pods each could take. None if no one domain holds them all."""
        capacity = tuple(map(slots.get, self._names, repeat(0)))
        before, largest = [0, *accumulate(capacity)], max(capacity, default=0)
        in_groups = self._in_whole_groups(before, grain) if grain else before
        for depth in reversed(range(len(self._levels))):
            held = in_groups if grain and depth < grain.depth else before
            spans = self._levels[depth] if largest * self._widest[depth] >= pods else ()
            if holders := [span for span in spans if held[span.end] - held[span.start] >= pods]:
                break
        else:
            return None
        inner = Grain(grain.depth - depth, grain.size) if grain and depth + 1 < grain.depth else None
        for cost in (_fewest_children, _cost):
            if len(holders) > 1:
                costs = [cost(self._shape(depth, span), capacity[slice(*span)], pods, inner) for span in holders]
                holders = lowest(holders, costs)
        for spans in reversed(self._levels[:depth]):
            starts = [span.start for span in spans]
            around = (spans[bisect_right(starts, holder.start) - 1] for holder in holders)
            holders = lowest(holders, [before[span.end] - before[span.start] for span in around])
        return self._names[holders[0].start : holders[0].end]

    def _in_whole_groups(self, before: list[int], grain: Grain) -> list[int]:
        """As `before`, for the positions at which the groups' domains begin or end."""
        held = [0] * len(before)
        for start, end in self._levels[grain.depth - 1]:
            held[end] = held[start] + (before[end] - before[start]) // grain.size * grain.size
        return held

    def _shape(self, depth: int, span: _Span) -> _Shape:
        if (depth, span) not in self._shapes:
            below = _positions(self._paths[span.start : span.end], depth + 1)
            penalties = map(self._penalty, self._names[span.start : span.end])
            self._shapes[depth, span] = self._shared(tuple(zip(below, penalties, strict=True)))
        return self._shapes[depth, span]


@lru_cache(maxsize=8192)
def _fewest_children(shape: _Shape, capacity: tuple[int, ...], pods: int, grain: Grain | None) -> tuple[int, ...]:
    """The first term of `_cost`, which is far cheaper and rules out most domains."""
    depth, size = grain or (2, 1)
    children: Counter[Path] = Counter()
    for path, hosts in groupby(zip(shape.outline, capacity, strict=True), lambda host: host[0][0][:depth]):
        children[path[:2]] += sum(slots for _, slots in hosts) // size * size
    return (sum(held < pods for held in accumulate(sorted(children.values(), reverse=True))),)


@lru_cache(maxsize=8192)
def _cost(shape: _Shape, capacity: tuple[int, ...], pods: int, grain: Grain | None) -> tuple[int, ...]:
    """The terms of `pack`'s objective that lie inside the domain."""
    hosts = [
        Host(str(position), path, {"pods": slots}, penalty)
        for position, ((path, penalty), slots) in enumerate(zip(shape.outline, capacity, strict=True))
    ]
    leaves = leaves_for(hosts, Demand(pods, {"pods": 1}, {host.name for host in hosts}), False)
    used = [leaf.host for leaf in cheapest_leaves(leaves, [leaves], pods, frozenset(), grain) or ()]
    entered = [{host.path[:depth] for host in used} for depth in range(1, len(hosts[0].path) + 1)]
    capacities = (
        sum(host.free["pods"] for host in hosts if host.path[:depth] in domains)
        for depth, domains in enumerate(entered, 1)
    )
    return (*map(len, entered), sum(host.penalty for host in used), *capacities)


def _positions(paths: Sequence[Path], depth: int) -> list[Path]:
    """The paths from that depth down, with each name replaced by the position of the first host under it."""
    first: dict[Path, str] = {}
    return [
        tuple(first.setdefault(path[:end], f"{position:05}") for end in range(depth, len(path) + 1))
        for position, path in enumerate(paths)
    ]
