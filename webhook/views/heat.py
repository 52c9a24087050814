"""Folds pairs of nodes into a matrix that is small enough to read."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from webhook.placement.topology import Topology
from webhook.views.delays import Pair

# The upper ends, in ms, of all shades but the last. Fixed, so that a colour means the same on every cluster.
SHADES = (0.1, 0.3, 1, 3, 10, 30, 100)


class Heat(NamedTuple):
    level: str  # what a row stands for; a node that lacks this level stands for itself
    rows: list[str]
    columns: list[str]
    cells: dict[tuple[str, str], Pair]  # the worst pair between the two, either way round
    left_out: int  # of the columns

    def cell(self, row: str, column: str) -> Pair | None:
        return self.cells.get((row, column)) or self.cells.get((column, row))


def shade(ms: float) -> int:
    return bisect_left(SHADES, ms)


def heat(
    found: Sequence[Pair],
    order: Sequence[str],
    topology: Topology,
    most: int,
    level: str = "",
    only: Collection[str] = (),
) -> Heat:
    """By `level`, or else by the finest that gives `most` columns at most. `only` are the columns, and stay nodes."""
    named = {name for pair in found for name in pair.nodes}
    nodes = [name for name in order if name in named]
    options = [level] if level else ["node"] if only else list(reversed(topology.levels))
    folds = {option: _groups(nodes, topology, option, only) for option in options}
    sizes = {option: len(set(groups.values())) for option, groups in folds.items()}
    # Where nothing fits, a coarser level is worth its loss of detail only if it saves many rows.
    fewest = min(sizes.values())
    enough = most if fewest <= most else fewest + most // 2
    level = next(option for option in options if sizes[option] <= enough)
    groups = folds[level]

    cells: dict[tuple[str, str], Pair] = {}
    for pair in found:
        one, other = groups[pair.nodes[0]], groups[pair.nodes[1]]
        key = (one, other) if one <= other else (other, one)
        if key not in cells or _badness(pair) > _badness(cells[key]):
            cells[key] = pair
    rows = list(dict.fromkeys(groups.values()))
    wanted = [row for row in rows if row in only] if only else rows
    columns = _best_known(wanted, cells, most)
    return Heat(level, rows, columns, cells, len(wanted) - len(columns))


def _groups(nodes: Sequence[str], topology: Topology, level: str, apart: Collection[str]) -> dict[str, str]:
    """Each node's row: its domain, by as much of the path as it takes to tell it from the others."""
    domains = topology.domains(level)
    paths = {node: (node,) if node in apart else domains.get(node, (node,)) for node in nodes}
    distinct = set(paths.values())
    uses = Counter(path[start:] for path in distinct for start in range(len(path)))
    names = {
        path: "/".join(next((path[start:] for start in reversed(range(len(path))) if uses[path[start:]] == 1), path))
        for path in distinct
    }
    return {node: names[path] for node, path in paths.items()}


def _badness(pair: Pair) -> float:
    return -1 if pair.ms is None else pair.ms


def _best_known(names: list[str], cells: Iterable[tuple[str, str]], most: int) -> list[str]:
    """The `most` names with the most figures. In a large cluster those are the anchors, as only they are probed."""
    figures = Counter(name for key in cells for name in key)
    kept = set(sorted(names, key=lambda name: -figures[name])[:most])
    return [name for name in names if name in kept]
