"""Covering the same pods with less backup room.

A node's backup room is a maximum over homes, so moving one pod seldom saves anything: all the homes at the peak have to
give way together. Each try therefore shaves the top off a few neighbouring nodes and covers the lifted pods afresh. A
try that costs a little more is kept too, less often as the steps run out, which gets the search out of shallow dips.
"""

from collections.abc import Sequence

from webhook.placement.cover.choosing import LOOKAHEAD, choose
from webhook.placement.cover.effort import Effort
from webhook.placement.cover.layout import Layout, Pod

# In mean pods, tuned with benchmarks.cover: the most that a kept try may add, and the price of changing a pod's cover.
_SETBACK = 1.2
_MOVE = 0.005
# The most that one try shaves.
_NODES = 3
_HOMES = 40


def shrink(layout: Layout, steps: int, newcomers: frozenset[Pod] | None = None) -> Layout:
    """The best layout found, which depends on nothing but the arguments.

    Given `newcomers`, only they move, and for free. Otherwise any pod may, at a small price.
    """
    sizes = [pod.size for pod in layout.pods if layout.where[pod.index] is not None]
    if not layout.cost:
        return layout
    mean = sum(sizes) / len(sizes)
    price = _MOVE * mean if newcomers is None else 0
    # Seeded by the layout, so that each change in the cluster sends the search somewhere new.
    effort = Effort(steps, seed=layout.cost + len(sizes))
    start, moved = layout.where, 0
    best, least = layout, float(layout.cost)
    while effort.left > 0:
        lifted = [pod for pod in _shaved(layout, effort) if newcomers is None or pod in newcomers]
        limit = layout.cost + _SETBACK * mean * effort.below(max(0, effort.left)) / steps
        if (trial := _covered_afresh(layout, lifted, start, limit, effort)) is None:
            continue
        more_moved = _moved(trial, lifted, start) - _moved(layout, lifted, start)
        if trial.cost + price * more_moved <= limit:
            layout, moved = trial, moved + more_moved
            if layout.cost + price * moved < least:
                best, least = layout, layout.cost + price * moved
    return best if newcomers else _with_idle_moves_undone(best, start)


def _moved(layout: Layout, pods: list[Pod], start: Sequence[str | None]) -> int:
    return sum([layout.where[pod.index] != start[pod.index] for pod in pods])


def _shaved(layout: Layout, effort: Effort) -> list[Pod]:
    """The pods to lift, largest first."""
    lifted = _top(layout, effort.pick(sorted(layout.nodes.peak)), effort)
    for _ in range(effort.below(_NODES)):
        near = sorted(effort.pick(lifted).options.intersection(layout.nodes.peak))
        lifted += _top(layout, effort.pick(near), effort)
    if effort.below(2):  # Lets the pods of one home trade places.
        lifted += layout.by_home[effort.pick(lifted).home]
    effort.left -= 30 + 2 * len(lifted) + len(layout.nodes.peak) // 8
    return sorted({pod for pod in lifted if layout.where[pod.index] is not None}, key=lambda pod: pod.index)


def _top(layout: Layout, node: str, effort: Effort) -> list[Pod]:
    """The pods that a node covers for its heaviest homes: often a few homes, often all of them."""
    loads, cost = layout.nodes.loads[node], layout.lanes.cost
    homes = sorted(loads, key=lambda home: (-cost(loads[home]), home))
    effort.left -= len(homes)
    count = 1 + effort.below(min(_HOMES, 2 * len(homes)))
    if effort.below(2):
        count = 1 + effort.below(count)
    return [pod for home in homes[:count] for pod in layout.covered_on(node, home)]


def _covered_afresh(
    layout: Layout, pods: list[Pod], start: Sequence[str | None], limit: float, effort: Effort
) -> Layout | None:
    """None as soon as a pod finds no capacity, or the cost passes `limit`."""
    trial = layout.copy()
    trial.lift(pods)
    if effort.below(2):
        pods = sorted(pods, key=lambda pod: -pod.size * (50 + effort.below(100)))
    for done, pod in enumerate(pods, 1):
        node = choose(trial, pod, effort, pods[done : done + LOOKAHEAD], favourite=start[pod.index])
        # Backup room on a new node seldom pays for the first pod alone, so it has to be tried blindly.
        if done == 1 and effort.below(2) and trial.allows(pod, anywhere := effort.pick(pod.sorted_options)):
            node = anywhere
        if node is None:
            return None
        trial.put(pod, node)
        if trial.cost > limit:
            return None
    return trial


def _with_idle_moves_undone(layout: Layout, start: Sequence[str | None]) -> Layout:
    for pod, node in zip(layout.pods, start, strict=True):
        if node is not None and node != layout.where[pod.index] and not layout.nodes.growth(node, pod):
            trial = layout.copy()
            trial.lift([pod])
            if trial.within_cap(pod, node):
                trial.put(pod, node)
                layout = trial
    return layout
