"""Backup room that is spoken for: by the replacement of a pod whose node has failed, or that is being moved.

The old pod's condition records it, so that it outlasts a restart.
"""

import re
from collections.abc import Iterable, Set
from dataclasses import dataclass

from webhook.model import keys
from webhook.model.meta import Condition
from webhook.model.resources import Resources, add, fits, total
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.status import awaited_node

# How long a controller gets to create the replacement.
_KEEP_SECONDS = 120.0
_ARRIVAL_SECONDS = 3.0
_KEPT = re.compile(r"Room for its replacement is kept on node (\S+?)\.$")
_MOVING, _REPLACED = "Moving", "Replaced"


@dataclass
class Spot:
    pod: PodInfo
    node: str
    moving: bool  # we are moving the pod; otherwise its node has failed or is being drained
    left_at: float | None = None
    heir: str | None = None

    @property
    def condition(self) -> Condition:
        text = f"Room for its replacement is kept on node {self.node}."
        return Condition(keys.REPLACEMENT_CONDITION, "True", _MOVING if self.moving else "NodeLost", text)


class Replacements:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.open: dict[str, Spot] = {}  # by the UID of the pod to be replaced
        self._closed: set[str] = set()  # a pod on a dead node lingers long after it has been replaced

    def resume(self, pods: Iterable[PodInfo]) -> None:
        """Another extender may have acted since this one last did, so only the pods' records count."""
        self.open.clear()
        self._closed.clear()
        for pod in pods:
            said = pod.spec.replacement
            if said and said.reason == _REPLACED:
                self._closed.add(pod.uid)
            elif said and (match := _KEPT.match(said.message)):
                self.keep(pod, match[1], moving=said.reason == _MOVING)

    def resume_heirs(self, pods: Iterable[PodInfo]) -> None:
        """The pods that they replace may be gone, and their records with them."""
        for pod in pods:
            if not pod.node and not pod.job and (node := awaited_node(pod.spec.planned)) and not self.for_heir(pod):
                self.open[f"before {pod.uid}"] = Spot(pod, node, moving=False, heir=pod.uid)

    def condition(self, pod: PodInfo) -> Condition | None:
        """What the pod's status should say, if anything."""
        if pod.uid in self.open:
            return self.open[pod.uid].condition
        if pod.uid in self._closed:
            return Condition(keys.REPLACEMENT_CONDITION, "False", _REPLACED, "No room is kept any longer.")
        return pod.spec.replacement and Condition(keys.REPLACEMENT_CONDITION, "False", "Staying", "The pod stays.")

    def keep(self, pod: PodInfo, node: str, *, moving: bool = False) -> None:
        if pod.uid not in self.open and pod.uid not in self._closed:
            self.open[pod.uid] = Spot(pod, node, moving)

    def is_secured(self, uid: str) -> bool:
        """Whether the room is recorded and held by placeholders, so that the pod can safely go."""
        spot = self.open.get(uid)
        pod = spot and self._cache.bound_in(spot.pod.namespace).get(uid)
        if not (spot and pod and spot.condition.says_same_as(pod.spec.replacement)):
            return False
        held = total(
            each.request for each in self._cache.placeholders.get(spot.node, {}).values() if not each.terminating
        )
        return fits(self.room().get(spot.node, {}), held)

    def for_heir(self, pod: PodInfo) -> Spot | None:
        """A pod inherits only from one that is leaving: a second replica or a rollout replaces nobody."""
        for spot in self.open.values():
            if spot.heir == pod.uid:
                return spot
        for spot in self.open.values():
            same_slot = pod.owner.kind != STATEFUL_SET or spot.pod.name == pod.name
            is_heir = spot.pod.spec.family == pod.spec.family and same_slot
            if is_heir and spot.heir is None and not self._cache.is_staying(spot.pod):
                spot.heir = pod.uid
                return spot
        return None

    def awaits_heir(self, pod: PodInfo) -> bool:
        return any(spot.heir is None and spot.pod.spec.family == pod.spec.family for spot in self.open.values())

    def settled(self, uid: str, *, bound: bool) -> None:
        """A pending pod has been bound, or deleted."""
        for key, spot in list(self.open.items()):
            if spot.heir == uid:
                spot.heir = None
                if bound:
                    self._close(key)

    def cancel(self, uid: str) -> None:
        if uid in self.open:
            self._cache.freed.add(self.open.pop(uid).node)

    def forget(self, uid: str) -> None:
        self._closed.discard(uid)

    def expire(self, now: float, being_moved: Set[str]) -> None:
        for key, spot in list(self.open.items()):
            pod = self._cache.bound_in(spot.pod.namespace).get(key)
            if pod and not pod.terminating:
                stays = key not in being_moved if spot.moving else self._cache.is_up(pod.node)
                if stays or not self._cache.is_up(spot.node):
                    self.cancel(key)
            elif not self._cache.is_up(spot.node):
                self._close(key)
            # A StatefulSet makes no replacement while the old pod exists.
            elif pod is None or pod.owner.kind != STATEFUL_SET:
                spot.left_at = spot.left_at or now
                if now > spot.left_at + _KEEP_SECONDS:
                    self._cache.freed.add(self._close(key).node)

    def in_demand(self, now: float) -> set[str]:
        """The nodes to which a replacement is on its way."""
        return {s.node for s in self.open.values() if s.heir or (s.left_at and now < s.left_at + _ARRIVAL_SECONDS)}

    def room(self, asking: str = "") -> dict[str, Resources]:
        """What is kept on each node, but for the asking pod's own spot and those that their heirs already hold."""
        by_node: dict[str, dict[str, int]] = {}
        for spot in self.open.values():
            held = any(pod.uid == spot.heir for pod in self._cache.usage.held(spot.node))
            if spot.heir != asking and not held:
                add(by_node.setdefault(spot.node, {}), spot.pod.request)
        return dict(by_node)

    def _close(self, key: str) -> Spot:
        spot = self.open.pop(key)
        if key in self._cache.bound_in(spot.pod.namespace):
            self._closed.add(key)
        return spot
