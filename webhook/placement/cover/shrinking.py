"""Covering the same pods with less room.

A node's room is a maximum over homes, so moving one pod seldom saves anything: all the homes at the peak have to give
way together. Each try therefore shaves the top off a few neighbouring nodes and covers the lifted pods afresh.
"""

from collections.abc import Sequence

from webhook.placement.cover.choosing import choose
from webhook.placement.cover.effort import Effort
from webhook.placement.cover.layout import Layout, Pod

_TOL = 0.1
_MOVE = 0.005
_MOST = 40
_SIB = 2
_FORCE = 4
_NODES = 3


def shrink(layout: Layout, steps: int, pinned: frozenset[Pod] = frozenset()) -> Layout:
    """The best layout found, which depends on nothing but the arguments."""
    covered = [pod for pod in layout.pods if layout.where[pod.index] is not None]
    if not covered:
        return layout
    typical = sum(pod.size for pod in covered) / len(covered)
    effort = Effort(steps, seed=layout.cost + len(covered))
    start = layout.where
    best = layout
    moved, least = 0, float(layout.cost)
    price = _MOVE * typical * (not pinned and steps < 100000)
    while effort.left > 0:
        lifted = [pod for pod in _shaved(layout, effort) if pod not in pinned]
        limit = layout.cost + int(_TOL * typical * effort.left / steps * effort.below(200) / 100)
        if (trial := _covered_afresh(layout, lifted, start, limit, effort)) is None:
            continue
        change = sum(
            (trial.where[pod.index] != start[pod.index]) - (layout.where[pod.index] != start[pod.index])
            for pod in lifted
        )
        if trial.cost + price * change <= limit:
            layout, moved = trial, moved + change
            if layout.cost + price * moved < least:
                best, least = layout, layout.cost + price * moved
    return best


def _shaved(layout: Layout, effort: Effort) -> list[Pod]:
    node = effort.pick(sorted(layout.nodes.peak))
    lifted = _top(layout, node, effort)
    for _ in range(effort.below(_NODES)):
        near = sorted(effort.pick(lifted).options.intersection(layout.nodes.peak))
        lifted += _top(layout, effort.pick(near), effort)
    for _ in range(effort.below(_SIB + 1)):
        lifted += layout.by_home[effort.pick(lifted).home]
    effort.left -= 30 + 2 * len(lifted)
    return sorted({pod for pod in lifted if layout.where[pod.index] is not None}, key=lambda pod: pod.index)


def _top(layout: Layout, node: str, effort: Effort) -> list[Pod]:
    loads, cost = layout.nodes.loads[node], layout.lanes.cost
    homes = sorted(loads, key=lambda home: (-cost(loads[home]), home))
    effort.left -= len(homes)
    count = 1 + effort.below(min(_MOST, 2 * len(homes)))
    if effort.below(2):
        count = 1 + effort.below(count)
    return [pod for home in homes[:count] for pod in layout.covered_on(node, home)]


def _covered_afresh(
    layout: Layout, pods: list[Pod], start: Sequence[str | None], limit: int, effort: Effort
) -> Layout | None:
    trial = layout.copy()
    trial.lift(pods)
    if effort.below(2):
        pods = sorted(pods, key=lambda pod: -pod.size * (50 + effort.below(100)))
    for position, pod in enumerate(pods):
        node = choose(trial, pod, effort, pods[position + 1 : position + 13], start[pod.index])
        if position == 0 and not effort.below(_FORCE) and trial.allows(pod, other := effort.pick(pod.sorted_options)):
            node = other
        if node is None:
            return None
        trial.put(pod, node)
        if trial.cost > limit:
            return None
    return trial
