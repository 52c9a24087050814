"""The best node for one pod, with the others staying where they are."""

from collections.abc import Sequence

from webhook.placement.cover.effort import Effort
from webhook.placement.cover.layout import Layout, Pod

# How many of the next pods to be covered are considered when choosing where backup room grows.
LOOKAHEAD = 12
# How many nodes are drawn as places to start new backup room.
_DRAWS = 4
# Growth that all the waiting pods could share is reckoned this many times cheaper. Tuned with benchmarks.cover.
_SHARING = 4
_NOISE_PERCENT = 20


def choose(
    layout: Layout, pod: Pod, effort: Effort, waiting: Sequence[Pod] = (), favourite: str | None = None
) -> str | None:
    """The tightest backup room that is held already, else cheap growth. None only if no node allows the pod."""
    loads, peaks, excess, cost = layout.nodes.loads, layout.nodes.peak, layout.lanes.excess, layout.lanes.cost
    holding = pod.options.intersection(peaks)
    effort.left -= 8 + len(holding) * (1 if layout.cap is None else 2)
    free, prices = [], {}
    for node in holding:
        load = loads[node].get(pod.home, 0) + pod.amount
        if growth := excess(load, peaks[node]):
            prices[node] = cost(growth)
        else:
            free.append((node != favourite, cost(peaks[node] - load), node))
    for _, _, node in sorted(free):
        if layout.within_cap(pod, node):
            return node

    if not layout.may_start_afresh(pod):
        prices = {node: price for node, price in prices.items() if layout.allows(pod, node)}
        return _ranked(prices, waiting, effort)[0] if prices else None
    if pod.options and 2 * min(prices.values(), default=pod.size) > pod.size:
        for _ in range(_DRAWS):
            prices.setdefault(effort.pick(pod.sorted_options), pod.size)
    for node in _ranked(prices, waiting, effort):
        if layout.allows(pod, node):
            return node
    effort.left -= len(pod.options)
    return next((node for node in pod.sorted_options if node not in prices and layout.allows(pod, node)), None)


def _ranked(prices: dict[str, int], waiting: Sequence[Pod], effort: Effort) -> list[str]:
    """Growth is cheaper where the waiting pods can share it. A little noise lets each try find another answer."""
    scores = []
    for node, price in sorted(prices.items()):
        share = sum([node in pod.options for pod in waiting]) / (1 + len(waiting))
        scores.append((price * (100 + effort.below(_NOISE_PERCENT)) / (1 + (_SHARING - 1) * share), node))
    effort.left -= 8 + 3 * len(scores)
    return [node for _, node in sorted(scores)]
