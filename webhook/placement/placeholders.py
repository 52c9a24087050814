"""Backup room by priority, and the next step that brings a node's placeholders to what is wanted there.

Backup room at one priority also serves lower ones, so a node holds at each priority only what the higher ones lack.
A resize is not checked against the node, so placeholders grow by adding one and shrink by replacing one.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from webhook.model.resources import Resources, add, fits, lacking, largest, less, total
from webhook.placement.pods import PodInfo

SPARE_SLOTS = 2  # each placeholder takes a pod's slot, so more than this beyond those wanted are merged into one

Room = Mapping[int, Resources]  # the backup room on one node, by priority


@dataclass(frozen=True)
class Add:
    priority: int
    requests: tuple[Resources, ...]


@dataclass(frozen=True)
class Remove:
    pod: PodInfo
    exposes: bool = False  # some of its capacity is still wanted, and must be guarded until another has it


def room_of(pods: Iterable[PodInfo]) -> Room:
    return summed({pod.priority: pod.request} for pod in pods)


def summed(rooms: Iterable[Room]) -> Room:
    result: dict[int, dict[str, int]] = {}
    for room in rooms:
        for priority, amount in room.items():
            add(result.setdefault(priority, {}), amount)
    return result


def at_least(room: Room, priority: float) -> Resources:
    """What no pod of that priority can preempt."""
    return total(amount for level, amount in room.items() if level >= priority)


def widest(rooms: Collection[Room]) -> Room:
    """The least backup room that holds any one of them."""
    result: dict[int, Resources] = {}
    for priority in sorted({priority for room in rooms for priority in room}, reverse=True):
        if more := lacking(largest(at_least(room, priority) for room in rooms), total(result.values())):
            result[priority] = more
    return result


def shortfall(wanted: Room, held: Room) -> Room:
    result: dict[int, Resources] = {}
    for priority in sorted(wanted, reverse=True):
        if more := lacking(at_least(wanted, priority), total([at_least(held, priority), *result.values()])):
            result[priority] = more
    return result


def next_step(wanted: Room, present: Collection[PodInfo], free: Resources) -> Add | Remove | None:
    """An addition if one fits, because it exposes nothing. The highest priority comes first."""
    removals = []
    for priority in sorted({*wanted, *(pod.priority for pod in present)}, reverse=True):
        step = _step_at(priority, wanted.get(priority, {}), [pod for pod in present if pod.priority == priority], free)
        if isinstance(step, Add):
            return step
        if step:
            left = room_of(pod for pod in present if pod is not step)
            removals.append(Remove(step, exposes=bool(shortfall(wanted, left))))
    removal = min(removals, key=lambda removal: removal.exposes, default=None)
    if removal and removal.exposes:
        # Such a removal may have to wait for a failover, which itself waits until all backup room is held.
        for priority, missing in shortfall(wanted, room_of(present)).items():
            if isinstance(step := _step_at(priority, missing, (), free), Add):
                return step
    return removal


def _step_at(priority: int, wanted: Resources, present: Collection[PodInfo], free: Resources) -> Add | PodInfo | None:
    """An addition, or a placeholder to remove."""
    held = total(pod.request for pod in present)
    if missing := lacking(wanted, held):
        slots = missing.get("pods", 1)
        requests = (missing | {"pods": 1}, *({"pods": 1} for _ in range(slots - 1)))
        if fits(total(requests), free):
            return Add(priority, requests)
    oldest_first = sorted(present, key=lambda pod: (pod.created, -sum(pod.request.values()), pod.name))
    needed = [(pod, lacking(wanted, less(held, pod.request))) for pod in oldest_first]
    for pod, part in needed:
        if not part:
            return pod
    if missing:
        # What it holds of one resource beyond the need may be what another priority lacks.
        oversized = (pod for pod, part in needed if not fits(pod.request, part | {"pods": part.get("pods", 1)}))
        return next(oversized, None)
    for pod, part in needed:
        if (smaller := part | {"pods": 1}) != pod.request:
            return Add(priority, (smaller,)) if fits(smaller, free) else pod
    merged = {**wanted, "pods": 1}
    if len(present) > wanted.get("pods", 0) + SPARE_SLOTS and fits(merged, free):
        return Add(priority, (merged,))
    return None
