"""The topology as one kind of pod sees it. Branches are built when first visited, and most never are."""

from collections.abc import Set
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from webhook.placement.packing.inputs import Host, Path


class Leaf(NamedTuple):
    path: Path
    max_pods: int  # The pods that it may take.
    capacity: int  # The pods that would fit, were they allowed to share it.
    host: Host


class Grain(NamedTuple):
    """Each domain at this depth takes pods only in whole groups of this size."""

    depth: int
    size: int


_max_pods, _capacity = itemgetter(1), itemgetter(2)


class Domain:
    """Some leaves, in tree order, whose paths agree down to `depth`."""

    __slots__ = ("_children", "_grain", "_occupied", "capacity", "depth", "is_new", "leaves", "max_pods", "step")

    def __init__(self, leaves: list[Leaf], depth: int, occupied: Set[Path], grain: Grain | None = None) -> None:
        self.leaves = leaves
        self.depth = depth
        self.is_new = not occupied or leaves[0].path[:depth] not in occupied
        if len(leaves) == 1:
            _, self.max_pods, self.capacity, _ = leaves[0]
        else:
            self.max_pods, self.capacity = sum(map(_max_pods, leaves)), sum(map(_capacity, leaves))
        self._occupied = occupied
        self._children: list[Domain] | None = None
        self._grain = None
        self.step = 1  # Its pods are rounded down to a multiple of this.
        if grain and depth == grain.depth:
            self.step = grain.size
            self.max_pods -= self.max_pods % grain.size
        elif grain:
            self._grain = grain
            self._children = [child for child in self.children if child.max_pods]
            self.max_pods = sum(child.max_pods for child in self._children)

    @property
    def children(self) -> list["Domain"]:
        if self._children is None:
            depth = self.depth
            runs = groupby(self.leaves, lambda leaf: leaf[0][depth])
            self._children = [Domain(list(run), depth + 1, self._occupied, self._grain) for _, run in runs]
        return self._children

    def first_new_depth(self) -> int:
        """Where the path to the first leaf leaves the occupied domains; past the node's depth if it never does."""
        if self.is_new:
            return self.depth
        path = self.leaves[0].path
        depths = range(self.depth + 1, len(path) + 1)
        return next((depth for depth in depths if path[:depth] not in self._occupied), len(path) + 1)


def finest_holders(roots: list[Domain], pods: int) -> list[Domain]:
    """The domains that hold all the pods, at the finest level where any does. Each root must hold them."""
    nothing: Set[Path] = frozenset()
    nodes = [Domain([leaf], len(leaf.path), nothing) for root in roots for leaf in root.leaves if leaf.max_pods >= pods]
    if nodes:
        return nodes
    holders = roots
    while finer := [child for holder in holders for child in holder.children if child.max_pods >= pods]:
        holders = finer
    return holders
