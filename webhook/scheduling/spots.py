"""Places that are kept for the replacement of a pod whose node has failed, or that is being moved."""

from dataclasses import dataclass

from webhook.model.resources import Resources, add
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.pods import PodInfo
from webhook.scheduling.site import Site

# How long a controller gets to create the replacement.
_KEEP_SECONDS = 120.0
_ARRIVAL_SECONDS = 3.0


@dataclass
class Spot:
    pod: PodInfo
    node: str
    backed: bool  # it is backup room; otherwise it is free room, for a move
    left_at: float | None = None
    heir: str | None = None


class Spots:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.open: dict[str, Spot] = {}  # by the UID of the pod to be replaced
        self._closed: set[str] = set()  # a pod on a dead node lingers long after it has been replaced

    def keep(self, pod: PodInfo, node: str, *, backed: bool) -> None:
        if pod.uid not in self.open and pod.uid not in self._closed:
            self.open[pod.uid] = Spot(pod, node, backed)

    def for_heir(self, pod: PodInfo) -> Spot | None:
        """A pod inherits only from one that is leaving: a second replica or a rollout replaces nobody."""
        for spot in self.open.values():
            if spot.heir == pod.uid:
                return spot
        for spot in self.open.values():
            same = spot.pod.owner == pod.owner and (pod.owner.kind != STATEFUL_SET or spot.pod.name == pod.name)
            if same and spot.heir is None and not self._site.is_staying(spot.pod):
                spot.heir = pod.uid
                return spot
        return None

    def settled(self, uid: str, *, bound: bool) -> None:
        """A pending pod has been bound, or deleted."""
        for key, spot in list(self.open.items()):
            if spot.heir == uid:
                spot.heir = None
                if bound:
                    self._close(key)

    def cancel(self, uid: str) -> None:
        if uid in self.open:
            self._site.freed.add(self.open.pop(uid).node)

    def forget(self, uid: str) -> None:
        self._closed.discard(uid)

    def expire(self, now: float, being_moved: set[str]) -> None:
        for key, spot in list(self.open.items()):
            pod = self._site.bound_in(spot.pod.namespace).get(key)
            if not self._site.is_up(spot.node):
                self._close(key)
            elif pod and not pod.leaving:
                if self._site.is_up(pod.node) if spot.backed else key not in being_moved:
                    self.cancel(key)
            # A StatefulSet makes no replacement while the old pod exists.
            elif pod is None or pod.owner.kind != STATEFUL_SET:
                spot.left_at = spot.left_at or now
                if now > spot.left_at + _KEEP_SECONDS:
                    self._site.freed.add(self._close(key).node)

    def in_demand(self, now: float) -> set[str]:
        """The nodes to which a replacement is on its way."""
        return {s.node for s in self.open.values() if s.heir or (s.left_at and now < s.left_at + _ARRIVAL_SECONDS)}

    def room(self, *, backed: bool, asking: str = "") -> dict[str, Resources]:
        """What is kept on each node, but for the asking pod's own spot and those that their heirs already hold."""
        by_node: dict[str, dict[str, int]] = {}
        for spot in self.open.values():
            held = any(pod.uid == spot.heir for pod in self._site.room.held(spot.node))
            if spot.backed == backed and spot.heir != asking and not held:
                add(by_node.setdefault(spot.node, {}), spot.pod.request)
        return dict(by_node)

    def _close(self, key: str) -> Spot:
        spot = self.open.pop(key)
        if key in self._site.bound_in(spot.pod.namespace):
            self._closed.add(key)
        return spot
