"""Keeps groups' holds and the room's accounts in step, and notes where room comes free."""

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import Hold, PodGroup
from webhook.scheduling.podgroup.members import future_uid


class Holds:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._room = cache.usage

    def add(self, group: PodGroup, hold: Hold) -> None:
        group.holds[hold.pod.uid] = hold
        self._room.hold(hold.pod, hold.node)

    def remove(self, group: PodGroup, uid: str) -> Hold | None:
        """For a hold that turns into something else, and so frees nothing."""
        hold = group.holds.pop(uid, None)
        if hold:
            self._room.release(hold.pod, hold.node)
        return hold

    def drop(self, group: PodGroup, uid: str) -> None:
        if hold := self.remove(group, uid):
            self._cache.freed.add(hold.node)

    def drop_open(self, group: PodGroup) -> None:
        for hold in group.open_holds:
            self.drop(group, hold.pod.uid)
        group.confirmed.clear()
        group.preemption, group.broken = None, group.broken and group.has_inherited

    def inherit_future(self, group: PodGroup, pod: PodInfo) -> None:
        if future := self.remove(group, future_uid(pod.owner, pod.spec.ordinal)):
            self.add(group, Hold(pod, future.node))
            group.confirmed.discard(pod.spec.signature)
            group.broken |= not self._suits(future, pod)

    def _suits(self, future: Hold, pod: PodInfo) -> bool:
        """A follower in a JobSet has a nodeSelector in place of its leader's affinity, and fits the same node."""
        planned, spec = future.pod, pod.spec
        if planned.spec.signature.rules == spec.signature.rules:
            return True
        is_alike = (planned.request, planned.ports, planned.host_anti_affinity) == (
            pod.request,
            pod.ports,
            pod.host_anti_affinity,
        )
        has_no_new_rule = planned.spec.intent == spec.intent and not spec.follows_pods
        return is_alike and has_no_new_rule and future.node in self._cache.admitting(spec.node_rules)
