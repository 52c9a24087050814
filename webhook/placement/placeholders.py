"""The next step that brings a node's placeholders to the capacity wanted there.

A resize is not checked against the node, so placeholders grow by adding one and shrink by replacing one.
"""

from collections.abc import Collection
from dataclasses import dataclass

from webhook.model.resources import Resources, fits, lacking, less, total
from webhook.placement.pods import PodInfo

SPARE_SLOTS = 2  # each placeholder takes a pod's slot, so more than this beyond those wanted are merged into one


@dataclass(frozen=True)
class Add:
    requests: tuple[Resources, ...]


@dataclass(frozen=True)
class Remove:
    pod: PodInfo
    exposes: bool = False  # some of its capacity is still wanted, and must be guarded until a smaller one has it


def next_step(wanted: Resources, present: Collection[PodInfo], free: Resources) -> Add | Remove | None:
    held = total(pod.request for pod in present)
    if missing := lacking(wanted, held):
        slots = missing.get("pods", 1)
        requests = (missing | {"pods": 1}, *({"pods": 1} for _ in range(slots - 1)))
        return Add(requests) if fits(total(requests), free) else None
    oldest_first = sorted(present, key=lambda pod: (pod.created, -sum(pod.request.values()), pod.name))
    needed = [(pod, lacking(wanted, less(held, pod.request))) for pod in oldest_first]
    for pod, part in needed:
        if not part:
            return Remove(pod)
    for pod, part in needed:
        if (smaller := part | {"pods": 1}) != pod.request:
            return Add((smaller,)) if fits(smaller, free) else Remove(pod, exposes=True)
    merged = {**wanted, "pods": 1}
    return Add((merged,)) if len(present) > wanted.get("pods", 0) + SPARE_SLOTS and fits(merged, free) else None
