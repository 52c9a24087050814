"""The best node for one pod, with the others staying where they are."""

from collections.abc import Sequence

from webhook.placement.cover.effort import Effort
from webhook.placement.cover.layout import Layout, Pod

# Sample sizes: nodes that hold no room yet, and the waiting pods that judge them.
_NEW_NODES = 4
_JUDGES = 12
_PULL = 1.0
_NOISE = 20


def choose(
    layout: Layout, pod: Pod, effort: Effort, waiting: Sequence[Pod] = (), favourite: str | None = None
) -> str | None:
    """Room that is held already if there is any, else the least growth. None only if no node allows the pod."""
    loads, peaks, excess, cost = layout.nodes.loads, layout.nodes.peak, layout.lanes.excess, layout.lanes.cost
    holding = pod.options.intersection(peaks)
    effort.left -= 8 + len(holding)
    free, growing = [], []
    for node in holding:
        load = loads[node].get(pod.home, 0) + pod.amount
        if growth := excess(load, peaks[node]):
            growing.append((node, growth))
        else:
            free.append((node != favourite, cost(peaks[node] - load), node))
    for _, _, node in sorted(free):
        if layout.within_cap(pod, node):
            return node

    priced = {node: cost(growth) for node, growth in growing}
    if pod.options and 2 * min(priced.values(), default=pod.size) > pod.size:
        for _ in range(_NEW_NODES):
            priced.setdefault(effort.pick(pod.sorted_options), pod.size)
    for node in _ranked(priced, waiting, effort):
        if layout.allows(pod, node):
            return node
    effort.left -= len(pod.options)
    return next((node for node in pod.sorted_options if node not in priced and layout.allows(pod, node)), None)


def _ranked(priced: dict[str, int], waiting: Sequence[Pod], effort: Effort) -> list[str]:
    """Growth is cheaper where the waiting pods can share it. A little noise lets each try find another answer."""
    judges = [pod.options for pod in waiting[:_JUDGES]]
    scores = []
    for node, price in sorted(priced.items()):
        sharers = sum([node in options for options in judges])
        scores.append((price * (100 + effort.below(_NOISE)) / (1 + _PULL * sharers / (1 + len(judges))), node))
    effort.left -= 8 + 3 * len(scores)
    return [node for _, node in sorted(scores)]
