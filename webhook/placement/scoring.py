"""Turns an order of preference into the extender's scores."""

from collections.abc import Mapping

MAX_SCORE = 10


def scores(costs: Mapping[str, tuple[float, ...]]) -> dict[str, int]:
    """Only the cheapest nodes get the top score, however many steps there are below it."""
    steps = sorted(set(costs.values()))
    if len(steps) <= 1:
        return dict.fromkeys(costs, MAX_SCORE)
    last = len(steps) - 1
    by_cost = {cost: MAX_SCORE * (last - position) // last for position, cost in enumerate(steps)}
    return {node: by_cost[cost] for node, cost in costs.items()}
