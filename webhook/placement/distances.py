"""How far each node is from a set of nodes: from the nearest of them, or from the farthest."""

import math
from collections.abc import Iterable, Mapping
from itertools import islice

from webhook.placement.delays import Delays

Ranking = list[tuple[float, str]]  # delays, with infinity for unknown, and the members that they lead to

_RANKED = 3  # enough to leave out a pod's own node, and still know whether one member or two are near
_MAX_LIMITS = 16
_MAX_CELLS = 1 << 17
_MAX_DIFFERENCE = 8  # members by which a set may differ from one that it learns from


class Distances:
    """It works out only what it is asked, and remembers that until told to `forget`."""

    def __init__(self, delays: Delays, nodes: frozenset[str], *, is_farthest: bool) -> None:
        self.nodes = nodes
        self._rankings: dict[str, Ranking] = {}
        self._delays = delays
        self._is_farthest = is_farthest
        self._members: dict[int, list[str]] = {}  # by kind
        for node in sorted(nodes):
            self._members.setdefault(delays.kind(node), []).append(node)
        self._by_table: dict[int, list[tuple[float, int]]] = {}  # from each kind, the members' kinds in order
        self._within: dict[float, tuple[dict[str, int], set[str]]] = {}  # by limit, with the nodes to look at again

    @property
    def size(self) -> int:
        return len(self._rankings) + len(self._by_table) * len(self._members) // _RANKED

    def get(self, node: str, without: str = "") -> int | None:
        """None if unknown. For the farthest, that is if any delay is."""
        for delay, member in self.ranking(node):
            if member != without:
                return None if delay == math.inf else int(delay)
        return None

    def within(self, limit: float = math.inf) -> Mapping[str, int]:
        """The cluster's nodes whose delay is known and within the limit."""
        if limit not in self._within:
            if len(self._within) >= _MAX_LIMITS:
                self._within.clear()
            starts = islice(self.nodes, 1 if self._is_farthest else None)
            self._within[limit] = {}, self._delays.maybe_within(starts, limit)
        found, stale = self._within[limit]
        for node in stale:
            found.pop(node, None)
            if node in self._delays.nodes and (delay := self.get(node)) is not None and delay <= limit:
                found[node] = delay
        stale.clear()
        return found

    def diameter(self) -> int | None:
        """For the farthest: the worst round trip among the members. None if any is unknown."""
        worst = 0
        for node in self.nodes:
            if (delay := self.get(node)) is None:
                return None
            worst = max(worst, delay)
        return worst

    def ranking(self, node: str) -> Ranking:
        """The first few members, as seen from the node."""
        if len(self.nodes) == 1:
            return self._ranked(node, self.nodes, [])
        if node not in self._rankings:
            own = self.nodes & self._delays.partners.get(node, set()) | self.nodes & {node}
            rows = self._kinds_from(self._delays.kind(node))
            rest = ((delay, member) for delay, kind in rows for member in self._members[kind] if member not in own)
            self._rankings[node] = self._ranked(node, own, list(islice(rest, _RANKED)))
        return self._rankings[node]

    def forget(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self._rankings.pop(node, None)
            for _, stale in self._within.values():
                stale.add(node)

    def learn_from(self, other: "Distances") -> bool:
        """Takes over what still holds of another set's answers, if the two are much alike."""
        if other._is_farthest != self._is_farthest or abs(len(other.nodes) - len(self.nodes)) > _MAX_DIFFERENCE:
            return False
        added, removed = self.nodes - other.nodes, other.nodes - self.nodes
        if len(added) + len(removed) > min(_MAX_DIFFERENCE, len(self.nodes) // 4):
            return False
        for node, ranking in other._rankings.items():
            if removed.isdisjoint([member for _, member in ranking]):
                self._rankings[node] = self._ranked(node, added, ranking) if added else ranking
        return True

    def _ranked(self, node: str, members: Iterable[str], known: Ranking) -> Ranking:
        looked_up = [(_or_infinity(self._delays.between(node, member)), member) for member in members]
        return sorted(known + looked_up, reverse=self._is_farthest)[:_RANKED]

    def _kinds_from(self, kind: int) -> list[tuple[float, int]]:
        if kind not in self._by_table:
            if len(self._by_table) * len(self._members) > _MAX_CELLS:  # as with a table of single nodes
                self._by_table.clear()
            delays = ((_or_infinity(self._delays.between_kinds(kind, other)), other) for other in self._members)
            self._by_table[kind] = sorted(delays, reverse=self._is_farthest)
        return self._by_table[kind]


def diameter(delays: Delays, nodes: Iterable[str]) -> int | None:
    return Distances(delays, frozenset(nodes), is_farthest=True).diameter()


def _or_infinity(delay: int | None) -> float:
    return math.inf if delay is None else delay
