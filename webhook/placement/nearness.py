"""Finds nodes that are all near each other. That is a clique search, so its work is capped."""

from collections.abc import Callable, Iterator, Mapping

Between = Callable[[str, str], int | None]

_MAX_LOOKUPS = 100_000


def near_sets(slots: Mapping[str, int], pods: int, limit: int, between: Between, most: int) -> Iterator[list[str]]:
    """Sets of up to `most` nodes, pairwise within `limit`, whose slots add up to `pods`. The largest come first."""
    budget = _MAX_LOOKUPS

    def grow(chosen: list[str], options: list[str], needed: int) -> Iterator[list[str]]:
        nonlocal budget
        for position, node in enumerate(options):
            rest = options[position + 1 :]
            best_case = slots[node] + sum(slots[other] for other in rest[: min(most - len(chosen), needed) - 1])
            if best_case < needed or budget <= 0:
                return
            budget -= len(rest)
            near = [other for other in rest if (delay := between(node, other)) is not None and delay <= limit]
            if slots[node] >= needed:
                yield [*chosen, node]
            elif len(chosen) + 1 < most:
                yield from grow([*chosen, node], near, needed - slots[node])

    return grow([], sorted(slots, key=lambda node: (-slots[node], node)), pods)
