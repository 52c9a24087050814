"""From the cover that pods have to the cover that they should have, changing little.

Every answer is a layout on which `_settled` found nothing to do. What it tries depends on the layout alone, and not
on how that came about, so an answer that is fed back comes out unchanged.
"""

from collections.abc import Mapping, Sequence
from types import MappingProxyType

from webhook.model.resources import Resources
from webhook.placement.cover.covering import fill, squeeze
from webhook.placement.cover.layout import Layout, Pod
from webhook.placement.cover.needs import Need
from webhook.placement.cover.shrinking import shrink

# Pods that have cover are moved only to save one part in this many of all the backup room.
_WORTHWHILE = 50
# Steps of search: about 20 ms for each round, and 400 ms at most for newcomers.
_STEPS = 30_000
_STEPS_PER_POD = 300  # A few pods have few layouts to try.
_STEPS_PER_NEWCOMER = 4_000
_MOST_NEWCOMER_STEPS = 600_000


def assign(
    needs: Sequence[Need], capacity: Mapping[str, Resources], cap: Resources = MappingProxyType({})
) -> dict[str, str]:
    """A backup node for as many pods as possible, by uid, with as little backup room as a bounded search finds.

    `capacity` is what each node has free, plus the backup room that it holds already. `cap` limits, in each resource
    that it names, the backup room that any one namespace's pods would need if they were alone.
    """
    layout = Layout(needs, capacity, cap)
    incumbents = [pod for pod in layout.pods if pod.need.current is not None]
    for pod in _kept_first(incumbents):
        if pod.need.current in pod.options and layout.allows(pod, pod.need.current):
            layout.put(pod, pod.need.current)
    layout = _joined(layout, incumbents)
    if layout.uncovered(incumbents):  # Pods that had cover get every chance before a new pod takes any capacity.
        layout = _settled(layout, incumbents)
    layout = _settled(_joined(layout, layout.pods), layout.pods)
    while (ranked := _outranked(layout)) is not layout:
        layout = _settled(ranked, layout.pods)
    return {pod.need.uid: node for pod, node in zip(layout.pods, layout.where, strict=True) if node is not None}


def _kept_first(pods: Sequence[Pod]) -> list[Pod]:
    """Where capacity has shrunk, keeping the smallest pods of a priority covers the most."""
    return sorted(pods, key=lambda pod: (-pod.need.priority, -pod.index))


def _outranked(layout: Layout) -> Layout:
    """Covers one more pod, in the place of neighbours of lower priority. Otherwise returns the layout itself."""
    for pod in _kept_first(layout.uncovered(layout.pods)):
        lower = [other for other in layout.by_home[pod.home] if other.need.priority < pod.need.priority]
        for node in sorted(pod.options.intersection(layout.where[other.index] for other in lower)):
            trial, lifted = layout.copy(), [other for other in lower if layout.where[other.index] == node]
            trial.lift(lifted)
            if trial.allows(pod, node):
                trial.put(pod, node)
                for other in _kept_first(lifted):
                    if trial.allows(other, node):
                        trial.put(other, node)
                return trial
    return layout


def _joined(layout: Layout, pods: Sequence[Pod]) -> Layout:
    """Covers more of `pods`. Their backup room does not exist yet, so any saving in it is worth having."""
    joined = fill(layout, pods)
    newcomers = frozenset(layout.uncovered(pods)).difference(joined.uncovered(pods))
    if len(newcomers) < 2:
        return joined
    return shrink(joined, min(len(newcomers) * _STEPS_PER_NEWCOMER, _MOST_NEWCOMER_STEPS), newcomers)


def _settled(layout: Layout, pods: Sequence[Pod]) -> Layout:
    """Each round covers another pod or saves a fixed share of the backup room, so rounds are few."""
    while True:
        while (fuller := squeeze(fill(layout, pods), pods)) is not layout:
            layout = fuller
        smaller = shrink(layout, min(_STEPS, _STEPS_PER_POD * len(layout.pods)))
        if (layout.cost - smaller.cost) * _WORTHWHILE <= layout.cost:
            return layout
        layout = smaller
