"""Covering as many pods as possible. No pod that has cover loses it here, though it may move."""

from collections.abc import Iterator, Sequence

from webhook.placement.cover.choosing import choose
from webhook.placement.cover.effort import Effort
from webhook.placement.cover.layout import Layout, Pod

# Steps for moving others aside: for one pod, and for all of them.
_STEPS_EACH = 3_000
_STEPS = 30_000
# The longest chain of pods that each take the next one's place.
_CHAIN = 2


def cover(layout: Layout, pods: Sequence[Pod]) -> Layout:
    """Returns the layout itself if none of the uncovered `pods` can be added."""
    waiting = layout.uncovered(pods)
    best = _filled(layout, waiting)
    if best is not layout and best.uncovered(waiting):
        # Large pods first share best, but when room is short small pods first cover more.
        best = min(best, _filled(layout, waiting[::-1]), key=lambda filled: filled.where.count(None))

    steps, hopeless = _STEPS, set()
    for pod in reversed(best.uncovered(waiting)):
        kind = (pod.home, pod.need.namespace, pod.amount, pod.options)
        if steps > 0 and kind not in hopeless:
            effort = Effort(_STEPS_EACH)
            if (rearranged := _squeezed_in(best, pod, effort)) is None:
                hopeless.add(kind)
            best = rearranged or best
            steps -= _STEPS_EACH - effort.left
    return best


def _filled(layout: Layout, pods: Sequence[Pod]) -> Layout:
    filled, effort = layout.copy(), Effort(0)
    for position, pod in enumerate(pods):
        if (node := choose(filled, pod, effort, pods[position + 1 : position + 13])) is not None:
            filled.put(pod, node)
    return layout if filled.where == layout.where else filled


def _squeezed_in(layout: Layout, pod: Pod, effort: Effort) -> Layout | None:
    """Shorter chains first, since they change less."""
    for length in range(1, _CHAIN + 1):
        if (found := _chain(layout, [pod], length, effort)) is not None:
            return found
    return None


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
        if blocker in chain:
            continue
        effort.left -= 30
        trial = layout.copy()
        trial.lift([blocker])
        if (target := choose(trial, pod, effort) if node is None else node) is not None and trial.allows(pod, target):
            trial.put(pod, target)
            if (found := _chain(trial, [*chain, blocker], moves - 1, effort)) is not None:
                return found
    return None


def _blockers(layout: Layout, pod: Pod, effort: Effort) -> Iterator[tuple[Pod, str | None]]:
    """Pods that may be in the way, each with the node that it would free, or None if it would free some of the cap."""
    # Pods of different homes never need their room at once, so only a pod's own neighbours can crowd it out.
    effort.left -= len(layout.by_home[pod.home])
    for other in reversed(layout.by_home[pod.home]):
        node = layout.where[other.index]
        if node in pod.options and layout.lanes.fits(
            layout.nodes.load_with(node, pod) - other.amount, layout.room[node]
        ):
            yield other, node
    if layout.cap is None or not any(layout.has_room(pod, node) for node in pod.sorted_options):
        return
    effort.left -= len(layout.pods) // 8
    for other in layout.pods:
        if other.need.namespace == pod.need.namespace and (node := layout.where[other.index]) is not None:
            share = (pod.need.namespace, node)
            effort.left -= 1
            rest = (load - other.amount * (home == other.home) for home, load in layout.shares.loads[share].items())
            if layout.lanes.largest(rest) != layout.shares.peak[share]:
                yield other, None
