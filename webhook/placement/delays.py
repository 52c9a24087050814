"""The round trip between two nodes, from the first source that has the pair."""

import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import NamedTuple

from webhook.model.delay_table import DelayTable
from webhook.placement.nodes import NodeInfo
from webhook.placement.topology import Path, Topology

# From node, to node: microseconds, or None where a live agent gets no answer.
Measured = Mapping[str, Mapping[str, int | None]]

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
                    pair = min(node.name, other), max(node.name, other)
                    pairs[pair] = max(pairs.get(pair, 0), delay)
    return pairs


class Delays:
    """Of two directions the larger counts."""

    def __init__(self, topology: Topology, measured: Measured, labelled: DelayTable, declared: DelayTable) -> None:
        self._topology = topology
        self._measured = measured
        self._labelled = labelled
        self._declared = declared
        self._declared_names = {name for pair in declared for name in pair}
        self._names: dict[str, list[tuple[int, str, Path]]] = {}

    @property
    def any_known(self) -> bool:
        return bool(self._measured or self._labelled or self._declared)

    def between(self, one: str, other: str) -> int | None:
        delay = self.sourced(one, other)
        return None if delay is None else delay.microseconds

    def sourced(self, one: str, other: str) -> Delay | None:
        if one == other:
            return Delay(0, "same node")
        probes = [self._measured[a][b] for a, b in ((one, other), (other, one)) if b in self._measured.get(a, ())]
        if probes:
            answered = [probe for probe in probes if probe is not None]
            return Delay(max(answered), "measured") if len(answered) == len(probes) else None
        if (labelled := _either_way(self._labelled, one, other)) is not None:
            return Delay(labelled, "label")
        matches = [
            (-(coarseness + other_coarseness), delay)
            for coarseness, name, domain in self._names_of(one)
            for other_coarseness, other_name, other_domain in self._names_of(other)
            # The diagonal is the delay inside one domain, not between two that share a name.
            if (name != other_name or domain == other_domain)
            and (delay := _either_way(self._declared, name, other_name)) is not None
        ]
        return Delay(max(matches)[1], "table") if matches else None

    def unmatched_names(self, nodes: Iterable[str]) -> set[str]:
        """The names in the declared table that stand for none of these nodes."""
        return self._declared_names - {name for node in nodes for _, name, _ in self._names_of(node)}

    def _names_of(self, node: str) -> list[tuple[int, str, Path]]:
        """What the table calls the node and its domains, each with its coarseness. A domain may be a/path/too."""
        if node not in self._names:
            values = tuple(step.value.lower() for step in self._topology.place(node))
            names = [(0, node, (*values, node))] + [
                (2 * (len(values) - end + 1) + (start == end - 1), "/".join(values[start:end]), values[:end])
                for end in range(1, len(values) + 1)
                for start in range(end)
            ]
            self._names[node] = [entry for entry in names if entry[1] in self._declared_names]
        return self._names[node]


def _either_way(table: DelayTable, one: str, other: str) -> int | None:
    there, back = table.get((one, other)), table.get((other, one))
    return back if there is None else there if back is None else max(there, back)
