"""Covering as many pods as possible. No pod that has cover loses it here, though it may move.

`fill` and `squeeze` return the layout itself when they can add nothing.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial

from webhook.placement.cover.choosing import LOOKAHEAD, choose
from webhook.placement.cover.effort import Effort
from webhook.placement.cover.layout import Layout, Pod

# Steps for chains of moves: for one pod, and for all of them.
_STEPS_EACH = 3_000
_STEPS = 12_000


def fill(layout: Layout, pods: Sequence[Pod]) -> Layout:
    """Covers those of `pods` that fit with nothing moved."""
    waiting = layout.uncovered(pods)
    filled = _in_order(layout, waiting)
    if filled is layout or not filled.uncovered(waiting):
        return filled
    # Large pods first share best, but when capacity is short small pods first cover more.
    return min(filled, _in_order(layout, waiting[::-1]), key=lambda tried: tried.where.count(None))


def squeeze(layout: Layout, pods: Sequence[Pod]) -> Layout:
    """Covers more of `pods` by moving others.

    Every pod that lacks capacity is tried with one move. Two moves, and moves that free some of a cap, are far more
    numerous, so they are tried for the smallest pods until the steps run out.
    """
    layout = _with_one_move(layout, pods)
    steps, hopeless = _STEPS, set()
    for pod in reversed(layout.uncovered(pods)):
        kind = (pod.home, pod.need.namespace, pod.amount, pod.options)
        if steps > 0 and kind not in hopeless:
            effort = Effort(_STEPS_EACH)
            if found := _chain(layout, [pod], 1, effort) or _chain(layout, [pod], 2, effort):
                layout = found
            else:
                hopeless.add(kind)
            steps -= _STEPS_EACH - effort.left
    return layout


def _in_order(layout: Layout, pods: Sequence[Pod]) -> Layout:
    filled, effort = layout.copy(), Effort()
    for done, pod in enumerate(pods, 1):
        if (node := choose(filled, pod, effort, pods[done : done + LOOKAHEAD])) is not None:
            filled.put(pod, node)
    return layout if filled.where == layout.where else filled


def _with_one_move(layout: Layout, pods: Sequence[Pod]) -> Layout:
    # Stale after a pod is covered, but the caller then calls this function again.
    can_move = cache(partial(_has_other_capacity, layout))
    for pod in reversed(layout.uncovered(pods)):
        for blocker, node in _crowding(layout, pod):
            if can_move(blocker) and (trial := _in_place_of(layout, pod, blocker, node)):
                trial = _in_order(trial, [blocker])
                if not trial.uncovered([blocker]):
                    layout = trial
                    break
    return layout


def _has_other_capacity(layout: Layout, pod: Pod) -> bool:
    return any(node != layout.where[pod.index] and layout.has_capacity(pod, node) for node in pod.sorted_options)


def _in_place_of(layout: Layout, pod: Pod, blocker: Pod, node: str | None) -> Layout | None:
    """Removes the blocker's cover, and covers the pod on `node`, or on any node if that is None."""
    trial = layout.copy()
    trial.lift([blocker])
    node = node or choose(trial, pod, Effort())
    if node is None or not trial.allows(pod, node):
        return None
    trial.put(pod, node)
    return trial


def _chain(layout: Layout, chain: list[Pod], moves: int, effort: Effort) -> Layout | None:
    """Covers the chain's last pod, by moving at most `moves` pods that are not in the chain."""
    pod = chain[-1]
    if (node := choose(layout, pod, effort)) is not None:
        layout = layout.copy()
        layout.put(pod, node)
        return layout
    for blocker, node in _blockers(layout, pod, effort) if moves else ():
        if effort.left <= 0:
            break
        effort.left -= 60
        trial = None if blocker in chain else _in_place_of(layout, pod, blocker, node)
        if trial and (found := _chain(trial, [*chain, blocker], moves - 1, effort)):
            return found
    return None


def _blockers(layout: Layout, pod: Pod, effort: Effort) -> Iterator[tuple[Pod, str | None]]:
    """Pods that may be in the way, each with the node that it would free, or None if it would free some of the cap."""
    effort.left -= len(layout.by_home[pod.home])
    yield from _crowding(layout, pod)
    if layout.cap is None or not _has_other_capacity(layout, pod):
        return
    effort.left -= len(layout.pods) // 8
    for other in layout.pods:
        if other.need.namespace == pod.need.namespace and (node := layout.where[other.index]) is not None:
            share = (pod.need.namespace, node)
            loads = layout.shares.loads[share]
            effort.left -= 1
            beside = other.home == pod.home and node in pod.options
            if beside or layout.lanes.reaches(loads[other.home], layout.shares.peak[share]):
                yield other, None


def _crowding(layout: Layout, pod: Pod) -> Iterator[tuple[Pod, str]]:
    """Only one node fails at a time, so only a pod that runs on the same node can take this pod's backup room."""
    for other in reversed(layout.by_home[pod.home]):
        node = layout.where[other.index]
        if node is not None and node in pod.options and not layout.has_capacity(pod, node):
            load = layout.nodes.load_with(node, pod) - other.amount
            if layout.lanes.fits(load, layout.capacity[node]):
                yield other, node
