"""Keeps groups' holds and the room's accounts in step, and notes where room comes free."""

from webhook.placement.pods import PodInfo
from webhook.scheduling.group import Group, Hold
from webhook.scheduling.readiness import future_uid
from webhook.scheduling.site import Site


class Holds:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._room = site.room

    def add(self, group: Group, hold: Hold) -> None:
        group.holds[hold.pod.uid] = hold
        self._room.hold(hold.pod, hold.node)

    def remove(self, group: Group, uid: str) -> Hold | None:
        """For a hold that turns into something else, and so frees nothing."""
        hold = group.holds.pop(uid, None)
        if hold:
            self._room.release(hold.pod, hold.node)
        return hold

    def drop(self, group: Group, uid: str) -> None:
        if hold := self.remove(group, uid):
            self._site.freed.add(hold.node)

    def drop_open(self, group: Group) -> None:
        for hold in group.open_holds:
            self.drop(group, hold.pod.uid)
        group.confirmed.clear()
        group.takeover, group.broken = None, group.broken and group.has_inherited

    def inherit_future(self, group: Group, pod: PodInfo) -> None:
        if future := self.remove(group, future_uid(pod.owner, pod.asked.ordinal)):
            self.add(group, Hold(pod, future.node))
            group.confirmed.discard(pod.asked.shape)
            group.broken |= not self._suits(future, pod)

    def _suits(self, future: Hold, pod: PodInfo) -> bool:
        """A follower in a JobSet has a nodeSelector in place of its leader's affinity, and fits the same node."""
        planned, ask = future.pod, pod.asked
        if planned.asked.shape.rules == ask.shape.rules:
            return True
        is_alike = (planned.request, planned.ports, planned.repels) == (pod.request, pod.ports, pod.repels)
        has_no_new_rule = planned.asked.intent == ask.intent and not ask.follows_pods
        return is_alike and has_no_new_rule and future.node in self._site.admitting(ask.node_rules)
