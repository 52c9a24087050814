"""Merge demands whose pods are interchangeable, so that a chief and workers of one size are planned exactly."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from webhook.placement.packing.inputs import Demand


def merge_alike(demands: Sequence[Demand]) -> tuple[list[Demand], list[list[int]]]:
    """The merged demands, none empty and none with `groups`, and for each the indexes of those that it stands for."""
    avoids = {index: set[int]() for index, demand in enumerate(demands) if demand.count}
    for index in avoids:
        for other in demands[index].avoids & avoids.keys():
            avoids[index].add(other)
            avoids[other].add(index)

    groups = _interchangeable(demands, avoids)
    group_of = {index: position for position, group in enumerate(groups) for index in group}
    merged = [
        replace(
            demands[group[0]],
            count=sum(demands[index].count for index in group),
            avoids=frozenset(group_of[other] for other in avoids[group[0]]),
            groups=None,
        )
        for group in groups
    ]
    return merged, groups


def _interchangeable(demands: Sequence[Demand], avoids: dict[int, set[int]]) -> list[list[int]]:
    """A group's pods avoid the same outsiders, and among themselves either all keep apart or all may share."""
    shapes = {}
    for index in avoids:
        demand = demands[index]
        rules = (demand.within, demand.groups.rule if demand.groups else None)
        shapes[index] = (frozenset(demand.request.items()), frozenset(demand.allowed), rules)
        if demand.count == 1:
            avoids[index].discard(index)  # A single pod has no twin to avoid, so it can join either kind of group.

    apart: dict[Hashable, list[int]] = defaultdict(list)
    for index, avoided in avoids.items():
        if index in avoided or demands[index].count == 1:
            apart[shapes[index], frozenset(avoided | {index})].append(index)
    groups = [group for group in apart.values() if len(group) > 1 or group[0] in avoids[group[0]]]

    sharing: dict[Hashable, list[int]] = defaultdict(list)
    for index in sorted(avoids.keys() - {index for group in groups for index in group}):
        sharing[shapes[index], frozenset(avoids[index])].append(index)
    return sorted([*groups, *sharing.values()])
