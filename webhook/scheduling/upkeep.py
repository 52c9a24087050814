"""Looks after delay-bound pods once they run: their backup room, and whether their bounds still hold."""

from collections import Counter
from typing import NamedTuple

from webhook.model import bounds
from webhook.model.meta import Condition
from webhook.model.names import is_dns_name
from webhook.placement.pods import PodInfo
from webhook.scheduling.backups import Backups, Question
from webhook.scheduling.breaches import breaches
from webhook.scheduling.site import Site
from webhook.scheduling.spots import Spots

_INTERVAL = 0.2
_BUSY_INTERVAL = 1.0


class Notice(NamedTuple):
    pod: PodInfo
    condition: Condition | None
    event: tuple[str, str] | None  # reason and message


class Upkeep:
    def __init__(self, site: Site, spots: Spots) -> None:
        self._site = site
        self._spots = spots
        self.backups = Backups(site, spots)
        self.pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self.notices: dict[tuple[str, str], Notice] = {}
        self.broken: dict[str, str] = {}
        self.stale = True
        self._namespaces: set[str] = set()
        self._said: dict[str, Condition] = {}
        self._said_of_spots: dict[str, Condition] = {}
        self._last = float("-inf")

    def see(self, uid: str, pod: PodInfo | None) -> None:
        if pod and pod.ask and pod.ask.intent.bounds:
            self.pods[uid] = pod
            if any(bound.kind != bounds.NODE for bound in pod.ask.intent.anchored):
                self._namespaces.add(pod.namespace)
        elif self.pods.pop(uid, None) is None:
            return
        self.stale = True

    def resume(self, now: float) -> None:
        self.backups.resume(self.pods.values(), now)
        self._spots.resume(self.pods.values())
        for pod in self.pods.values():
            if pod.node and (not self._site.is_up(pod.node) or (pod.leaving and self._site.nodes[pod.node].cordoned)):
                self.backups.fail_over(pod)
        self._spots.resume_heirs(self.pods.values())
        self._said.clear()
        self._said_of_spots.clear()
        self.stale = True

    @property
    def has_open_record(self) -> bool:
        return any(said.status == "True" for said in self._said_of_spots.values())

    def watches(self, namespace: str) -> bool:
        """Whether some bound there may refer to pods."""
        return namespace in self._namespaces

    def anchor_nodes(self) -> list[str]:
        """The nodes that bounds refer to, the most used first."""
        uses: Counter[str] = Counter()
        for pod in self.pods.values():
            for bound in pod.asked.intent.bounds:
                uses.update([pod.node] if bound.kind == bounds.PEERS else self._site.anchor_nodes(bound, pod))
        return sorted(filter(is_dns_name, uses), key=lambda node: (-uses[node], node))

    def question(self, now: float) -> Question | None:
        """None while there is nothing to look at."""
        interval = _INTERVAL if self.stale else _BUSY_INTERVAL
        if now < self._last + interval or not (self.stale or self.backups.is_busy):
            return None
        self.stale, self._last = False, now
        running = [pod for pod in self.pods.values() if pod.node and not pod.leaving and self._site.is_up(pod.node)]
        self._namespaces &= {pod.namespace for pod in self.pods.values()}
        found = breaches(self._site, running)
        for uid, (bound, message) in found.items():
            if self.broken.get(uid) != bound:
                self.notices[uid, "bound"] = Notice(self.pods[uid], None, ("DelayBoundBroken", message))
        self.broken = {uid: bound for uid, (bound, _) in found.items()}
        self._record_spots()
        return self.backups.question([pod for pod in running if pod.uid not in self._spots.open], now)

    def _record_spots(self) -> None:
        before, self._said_of_spots = self._said_of_spots, {}
        for uid, pod in self.pods.items():
            if condition := self._spots.condition(pod):
                self._said_of_spots[uid] = condition
                if not condition.says_same_as(before.get(uid, pod.asked.replacement)):
                    self.notices[uid, "spot"] = Notice(pod, condition, None)

    def answer(self, asked: Question, target: dict[str, str], busy: set[str], now: float) -> None:
        conditions = self.backups.answer(asked, target, busy, now)
        self._said = {uid: said for uid, said in self._said.items() if uid in conditions}
        for uid, condition in conditions.items():
            pod = self.pods.get(uid)
            old = self._said.get(uid, pod.asked.backed_up) if pod else None
            if pod and not condition.says_same_as(old) and (old or condition.reason != "Arranging"):
                event = (condition.reason, condition.message) if condition.reason == "NoBackup" else None
                self.notices[uid, "backup"] = Notice(pod, condition, event)
                self._said[uid] = condition
