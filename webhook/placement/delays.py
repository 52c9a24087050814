"""The round trip between two nodes, from the first source that has the pair."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

from webhook.model.delay_table import DelayTable
from webhook.model.measurements import pair_of
from webhook.placement.nodes import NodeInfo
from webhook.placement.topology import Path, Topology

# From node, to node: microseconds, or None where a live agent gets no answer.
Measured = Mapping[str, Mapping[str, int | None]]
# What the table calls a node and its domains: each name's coarseness, the name, and the domain.
Names = tuple[tuple[int, str, Path], ...]

_NO_READINGS: Mapping[str, int | None] = {}
_RTT_LABEL = re.compile(r"rtt-([0-9]{1,9}(?:\.[0-9]{1,9})?)")


class Delay(NamedTuple):
    microseconds: int
    source: str


def labelled_pairs(nodes: Iterable[NodeInfo]) -> DelayTable:
    """`rtt-5: a_b` puts a and b 5 ms from the labelled node. A pair is sorted, so either end's label has one key."""
    pairs: DelayTable = {}
    for node in nodes:
        for key, value in node.labels.items():
            if key.startswith("rtt-") and (match := _RTT_LABEL.fullmatch(key)):
                delay = math.ceil(Decimal(match[1]) * 1000)
                for other in set(value.split("_")) - {node.name, ""}:
                    pair = pair_of(node.name, other)
                    pairs[pair] = max(pairs.get(pair, 0), delay)
    return pairs


class Delays:
    """Of two directions the larger counts.

    Nodes that the table calls by the same names are of one *kind*. They are equally far from any node, unless they
    are its *partners*: nodes that share a reading or a label with it. So most questions need one look-up for a kind.
    """

    def __init__(self, topology: Topology, measured: Measured, labelled: DelayTable, declared: DelayTable) -> None:
        self.nodes: set[str] = set()
        self.partners: dict[str, set[str]] = {}
        self._topology = topology
        self._measured = measured
        self._labelled = labelled
        self._declared = declared
        self._rows: dict[str, list[str]] = {}  # for each name in the table, the names that it has a delay to
        for one, other in declared:
            self._rows.setdefault(one, []).append(other)
            self._rows.setdefault(other, []).append(one)
        self._named: dict[str, set[str]] = {}  # the nodes that each name stands for
        self._kind_of: dict[str, int] = {}
        self._kinds: dict[Names, int] = {}
        self._names: list[Names] = []  # by kind
        self.between_kinds = lru_cache(maxsize=1 << 16)(self._between_kinds)

    def place_node(self, node: str, *, is_present: bool) -> bool:
        """Reads the node's place again. Returns whether the node has come, gone, or changed its kind."""
        old = self._kind_of.pop(node, None)
        if old is not None:
            self.nodes.discard(node)
            for _, name, _ in self._names[old]:
                discard(self._named, name, node)
        if is_present:
            self.nodes.add(node)
            self._kind_of[node] = self.kind(node)
            for _, name, _ in self._names[self.kind(node)]:
                self._named.setdefault(name, set()).add(node)
        return old != self._kind_of.get(node)

    @property
    def any_known(self) -> bool:
        return bool(self._measured or self._labelled or self._declared)

    def between(self, one: str, other: str) -> int | None:
        return self._lookup(one, other)[0]

    def sourced(self, one: str, other: str) -> Delay | None:
        microseconds, source = self._lookup(one, other)
        return None if microseconds is None else Delay(microseconds, source)

    def maybe_within(self, nodes: Iterable[str], limit: float) -> set[str]:
        """Every node that is within the limit of any of these, and perhaps more. The table is read by its rows."""
        found, names = set(nodes), set[str]()
        for node in list(found):
            found.update(self.partners.get(node, ()))
            names.update(name for _, name, _ in self._names[self.kind(node)])
        rows = ((name, other) for name in names for other in self._rows[name])
        near = {other for name, other in rows if (_either_way(self._declared, name, other) or 0) <= limit}
        return found.union(*(self._named.get(name, ()) for name in near))

    def declared_within(self, node: str, limit: float, most: int) -> set[str]:
        """The nodes that labels put within the limit, and those of the table's names that have at most `most`."""
        labelled = ((other, _either_way(self._labelled, node, other)) for other in self._labelled_partners(node))
        found = {other for other, delay in labelled if delay is not None and delay <= limit}
        for name, other in self._rows_of(node):
            named = self._named.get(other, ())
            if len(named) <= most and (_either_way(self._declared, name, other) or 0) <= limit:
                found.update(named)
        return found

    def knows_any(self, node: str) -> bool:
        """Whether its delay to any other node is known."""
        in_table = (each for _, name in self._rows_of(node) for each in self._named.get(name, ()))
        others = chain(self.partners.get(node, ()), in_table)
        return any(other != node and self.between(node, other) is not None for other in others)

    def unmatched_names(self) -> set[str]:
        """The names in the declared table that stand for no node."""
        return self._rows.keys() - self._named.keys()

    def kind(self, node: str) -> int:
        """A domain may be named by its value, or by a/path/too."""
        if node in self._kind_of:
            return self._kind_of[node]
        values = tuple(step.value.lower() for step in self._topology.place(node))
        entries = [(0, node, (*values, node))] + [
            (2 * (len(values) - end + 1) + (start == end - 1), "/".join(values[start:end]), values[:end])
            for end in range(1, len(values) + 1)
            for start in range(end)
        ]
        names = tuple(entry for entry in entries if entry[1] in self._rows)
        if names not in self._kinds:
            self._kinds[names] = len(self._names)
            self._names.append(names)
        return self._kinds[names]

    def _labelled_partners(self, node: str) -> Iterable[str]:
        return self.partners.get(node, ()) if self._labelled else ()

    def _rows_of(self, node: str) -> Iterator[tuple[str, str]]:
        """The table's cells for the node: a name of its own, and another."""
        return ((name, other) for _, name, _ in self._names[self.kind(node)] for other in self._rows[name])

    def _lookup(self, one: str, other: str) -> tuple[int | None, str]:
        if one == other:
            return 0, "same node"
        there, back = self._measured.get(one, _NO_READINGS), self._measured.get(other, _NO_READINGS)
        if other in there or one in back:
            out, home = there.get(other, 0), back.get(one, 0)
            return None if out is None or home is None else max(out, home), "measured"
        if self._labelled and (labelled := _either_way(self._labelled, one, other)) is not None:
            return labelled, "label"
        return self.between_kinds(self.kind(one), self.kind(other)) if self._declared else None, "table"

    def _between_kinds(self, one: int, other: int) -> int | None:
        matches = [
            (-(coarseness + other_coarseness), delay)
            for coarseness, name, domain in self._names[one]
            for other_coarseness, other_name, other_domain in self._names[other]
            # The diagonal is the delay inside one domain, not between two that share a name.
            if (name != other_name or domain == other_domain)
            and (delay := _either_way(self._declared, name, other_name)) is not None
        ]
        return max(matches)[1] if matches else None


def discard(index: dict[str, set[str]], key: str, member: str) -> None:
    if key in index:
        index[key].discard(member)
        if not index[key]:
            del index[key]


def _either_way(table: DelayTable, one: str, other: str) -> int | None:
    there, back = table.get((one, other)), table.get((other, one))
    if there is None or back is None:
        return back if there is None else there
    return max(there, back)
