"""Looks after delay-bound pods once they run: their backup room, and whether their bounds still hold."""

from collections import Counter
from typing import NamedTuple

from webhook.model import bounds
from webhook.model.meta import Condition
from webhook.model.names import is_dns_name
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.backups import BackupProblem, Backups
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.violations import violations

_INTERVAL = 0.2
_BUSY_INTERVAL = 1.0


class Notice(NamedTuple):
    pod: PodInfo
    condition: Condition | None = None
    replaces: Condition | None = None
    event: tuple[str, str] | None = None  # reason and message


class FailoverController:
    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._replacements = replacements
        self.backups = Backups(cache, replacements)
        self.pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self.notices: dict[tuple[str, str], Notice] = {}
        self.broken: dict[str, str] = {}
        self.stale = True
        self._namespaces: set[str] = set()
        self._said_of_backups: dict[str, Condition] = {}
        self._said_of_spots: dict[str, Condition] = {}
        self._last = float("-inf")

    def see(self, uid: str, pod: PodInfo | None) -> None:
        if pod and pod.scheduling and pod.scheduling.intent.bounds:
            self.pods[uid] = pod
            if any(bound.kind != bounds.NODE for bound in pod.scheduling.intent.anchored):
                self._namespaces.add(pod.namespace)
        elif self.pods.pop(uid, None) is None:
            return
        self.stale = True

    def resume(self, now: float) -> None:
        self.backups.resume(self.pods.values(), now)
        self._replacements.resume(self.pods.values())
        for pod in self.pods.values():
            if pod.node and (
                not self._cache.is_up(pod.node) or (pod.terminating and self._cache.nodes[pod.node].cordoned)
            ):
                self.backups.fail_over(pod)
        self._replacements.resume_heirs(self.pods.values())
        self._said_of_backups.clear()
        self._said_of_spots.clear()
        self.broken.clear()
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
            for bound in pod.spec.intent.bounds:
                uses.update([pod.node] if bound.kind == bounds.PEERS else self._cache.anchor_nodes(bound, pod))
        return sorted(filter(is_dns_name, uses), key=lambda node: (-uses[node], node))

    def question(self, now: float) -> BackupProblem | None:
        """None while there is nothing to look at."""
        interval = _INTERVAL if self.stale else _BUSY_INTERVAL
        if now < self._last + interval or not (self.stale or self.backups.is_busy):
            return None
        self.stale, self._last = False, now
        running = [
            pod for pod in self.pods.values() if pod.node and not pod.terminating and self._cache.is_up(pod.node)
        ]
        self._namespaces &= {pod.namespace for pod in self.pods.values()}
        found = violations(self._cache, running)
        for uid, (bound, message) in found.items():
            if self.broken.get(uid) != bound:
                self.notices[uid, "bound"] = Notice(self.pods[uid], event=("DelayBoundBroken", message))
        self.broken = {uid: bound for uid, (bound, _) in found.items()}
        self._record_spots()
        return self.backups.question([pod for pod in running if pod.uid not in self._replacements.open], now)

    def answer(self, asked: BackupProblem, target: dict[str, str], busy: set[str], now: float) -> None:
        conditions = self.backups.answer(asked, target, busy, now)
        self._said_of_backups = {uid: said for uid, said in self._said_of_backups.items() if uid in conditions}
        for uid, condition in conditions.items():
            pod = self.pods.get(uid)
            if pod and (condition.reason != "Arranging" or uid in self._said_of_backups or pod.spec.backed_up):
                event = (condition.reason, condition.message) if condition.reason == "NoBackup" else None
                self._say(self._said_of_backups, Notice(pod, condition, pod.spec.backed_up, event))

    def _record_spots(self) -> None:
        conditions = {
            uid: condition for uid, pod in self.pods.items() if (condition := self._replacements.condition(pod))
        }
        self._said_of_spots = {uid: said for uid, said in self._said_of_spots.items() if uid in conditions}
        for uid, condition in conditions.items():
            self._say(self._said_of_spots, Notice(self.pods[uid], condition, self.pods[uid].spec.replacement))

    def _say(self, said: dict[str, Condition], notice: Notice) -> None:
        """Only on a change. Our own last word counts before the pod's, as the watch may be behind."""
        uid, condition = notice.pod.uid, notice.condition
        if condition and not condition.says_same_as(said.get(uid, notice.replaces)):
            self.notices[uid, condition.type] = notice
            said[uid] = condition
