"""The one owner of placement state. Every method takes the lock, and none does I/O."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from webhook.model import keys, measurements
from webhook.model.objects import DisruptionBudget, Service
from webhook.model.workloads import Workload
from webhook.placement.cover import assign
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Actions, Evictions, Guard, plan_actions
from webhook.scheduling.cache.cache import ClusterCache, put
from webhook.scheduling.cache.snapshot import Reserved, Snapshot
from webhook.scheduling.clockwork import Clockwork
from webhook.scheduling.event_handlers import Observer
from webhook.scheduling.failover.controller import FailoverController, Notice
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.hearsay import Hearsay
from webhook.scheduling.podgroup import status as reports
from webhook.scheduling.podgroup import timeouts as timers
from webhook.scheduling.podgroup.group import GroupKey, PodGroup, Report, group_key
from webhook.scheduling.protocol import filter as verdicts
from webhook.scheduling.protocol.filter import FilterResponse, Victims
from webhook.scheduling.protocol.lookahead import Lookahead
from webhook.scheduling.queue import Waitlist
from webhook.scheduling.settings import Settings
from webhook.scheduling.waits import Reason

_DECISIONS_PER_STEP = 8  # then the lock is let go, so that kube-scheduler's calls get their turn


class Write(NamedTuple):
    pod: PodInfo
    old: Report
    new: Report


class Metrics(NamedTuple):
    waiting: Counter[str]  # groups, by reason
    broken_bounds: int
    uncovered: int


class Scheduler:
    def __init__(self, settings: Settings, clock: Callable[[], float], wake: Callable[[], None] = lambda: None) -> None:
        self._clock = clock
        self._wake = wake
        self._lock = threading.Lock()
        self.cache = ClusterCache(settings)
        self._replacements = Replacements(self.cache)
        self._failover = FailoverController(self.cache, self._replacements)
        self._waitlist = Waitlist(self.cache, self._replacements, self._failover.backups.reserved)
        self._observer = Observer(self._waitlist, self._failover)
        self._lookahead = Lookahead(self._waitlist)
        self._hearsay = Hearsay(self.cache, self._observer)
        self._clockwork = Clockwork(self._waitlist, self._failover, self._observer, self._hearsay)

    # What the watches report.

    def see_node(self, old: NodeInfo | None, new: NodeInfo | None) -> None:
        with self._change() as now:
            if new:
                self._hearsay.nodes.pop(new.name, None)
                self._observer.node(new.name, new, now)
            elif old:
                self._observer.node(old.name, None, now)

    def see_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        with self._change() as now:
            if pod := new or old:
                self._hearsay.pods.pop(pod.uid, None)
                self._observer.pod(pod.uid, new, now)

    def see_workload(self, old: Workload | None, new: Workload | None) -> None:
        with self._change() as now:
            self._observer.workload(old, new, now)

    def see_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        with self._change() as now:
            put(self.cache.budgets, namespace, name, budget)
            self._observer.budgets_changed(now)

    def see_service(self, namespace: str, name: str, service: Service | None) -> None:
        with self._change() as now:
            self.cache.set_selector(namespace, name, service.spec.selector if service else None)
            self._observer.anchors_changed(namespace, now)

    def see_node_delay(self, node: str, report: measurements.Report | None) -> None:
        with self._change() as now:
            if self.cache.measurements.see(node, report, now):
                self._observer.readings_changed(now)

    def resume(self) -> None:
        with self._change() as now:
            self._observer.resume(now)
            self._clockwork.expire(now)
            self._lookahead.forget()
            _ = self.cache.shortlist  # built now, or the first job would wait for it

    # What kube-scheduler asks.

    def hear_of(self, nodes: Sequence[NodeInfo]) -> None:
        with self._change() as now:
            self._hearsay.of_nodes(nodes, now)

    def filter(self, pod: PodInfo, nodes: Sequence[str]) -> tuple[FilterResponse, bool]:
        """Also says whether the pod's report must be written before the answer is given."""
        with self._change() as now:
            if self.cache.is_ours(pod, keys.PLACEHOLDER):
                snapshot = Snapshot(self.cache, Reserved())
                refused = {node: Reason.RoomKept for node in nodes if not snapshot.has_capacity(pod, node)}
                return FilterResponse([node for node in nodes if node not in refused], refused), False
            nominated = pod.nominated
            probe = len(nodes) == 1 and nodes[0] == nominated
            group, pod = self._pending(pod, now)
            if group is None:
                return FilterResponse([], dict.fromkeys(nodes, Reason.PlannedElsewhere)), False
            # Our watch is behind, and may be about to show that this pod replaces another.
            if pod.uid in self._hearsay.pods and self._replacements.awaits_heir(pod):
                return FilterResponse([], dict.fromkeys(nodes, Reason.RoomKept)), False
            response = verdicts.filter_nodes(self._waitlist, group, pod, nodes, probe, now)
            if group.is_job and len(self.cache.nodes) >= self.cache.settings.lookahead_nodes and not probe:
                self._lookahead.learn(group, pod, now)
                self._lookahead.plan_ahead(now)
            must_record = bool(response.passed) and reports.needs_record(group, pod, nominated)
            if must_record:
                group.unwritten[pod.uid] = reports.released_report(group, pod, response.passed[0])
            elif response.passed:
                group.unwritten.pop(pod.uid, None)
            return response, must_record

    def prioritize(self, pod: PodInfo, nodes: Sequence[str]) -> dict[str, int]:
        with self._lock:
            group = self._waitlist.groups.get(group_key(pod)) or PodGroup(group_key(pod), 0)
            return verdicts.score_nodes(self._waitlist, group, pod, nodes)

    def preempt(self, pod: PodInfo, offered: Mapping[str, Victims]) -> dict[str, Victims]:
        with self._change() as now:
            group, pod = (None, pod) if self.cache.is_ours(pod, keys.PLACEHOLDER) else self._pending(pod, now)
            return verdicts.choose_victims(self._waitlist, group, pod, offered, now) if group else {}

    # What the background does.

    def step(self) -> bool:
        """Runs the timers and makes the decisions that are due. Returns whether more are."""
        with self._lock:
            now = self._clock()
            self._clockwork.run(now)
            if self._waitlist.settle(now, most=_DECISIONS_PER_STEP):
                return True
            self._lookahead.plan_ahead(now)
            question = self._failover.question(now)
        if question:
            target = assign(question.needs, question.room, self.cache.settings.backup_cap)
            with self._lock:
                taking = [group for group in self._waitlist.active if group.preemption]
                busy = self._replacements.in_demand(now) | {
                    hold.node for group in taking for hold in group.holds.values()
                }
                self._failover.answer(question, target, busy, self._clock())
        return False

    def expire(self) -> None:
        """What a standby does in place of `step`."""
        with self._lock:
            self._clockwork.stand_by(self._clock())

    def take_unwritten(self) -> list[str]:
        """The UIDs of pods whose status is behind."""
        with self._lock:
            changed, self._waitlist.changed = self._waitlist.changed, set()
            for group in changed:
                timers.show_wait(group, self._clock())
                group.unwritten = reports.unwritten_reports(group)
            return [uid for group in sorted(changed, key=lambda group: group.arrival) for uid in group.unwritten]

    def unwritten_nominations(self, per_group: int) -> list[str]:
        """Of those, the pods that would cost kube-scheduler a pass over all nodes, as far as we know in its order."""
        with self._lock:
            groups = sorted((group for group in self._waitlist.active if group.holds), key=lambda group: group.rank)
            nominees = ((uid for uid, report in group.unwritten.items() if report.nominated) for group in groups)
            return [uid for uids in nominees for uid in islice(uids, per_group)]

    def next_write(self, uid: str) -> Write | None:
        with self._lock:
            pod = self._observer.pods.get(uid)
            group = self._waitlist.groups.get(group_key(pod)) if pod else None
            if not (pod and group and uid in group.unwritten):
                return None
            old, new = reports.last_written(group, pod), group.unwritten[uid]
            return None if old == new else Write(pod, old, new)

    def wrote(self, write: Write) -> None:
        with self._change():
            group = self._waitlist.groups.get(group_key(write.pod))
            if group and write.pod.uid in group.pods:
                group.written[write.pod.uid] = write.new
                self._waitlist.changed.add(group)

    def placeholder_refused(self, name: str, cause: str) -> None:
        with self._change() as now:
            self._failover.backups.refused(name, cause, now)
            self._failover.stale = True

    def guard_refused(self, guard: Guard, cause: str) -> None:
        text = f"the guard that would keep the room was refused in namespace {self.cache.settings.namespace}: {cause}"
        with self._change() as now:
            for key in {group_key(pod) for pod in self.cache.usage.held(guard.node)}:
                self._waitlist.call_off(self._waitlist.groups[key], text, now)

    def preemption_refused(self, key: GroupKey, cause: str) -> None:
        with self._change() as now:
            if group := self._waitlist.groups.get(key):
                self._waitlist.call_off(group, cause, now)

    def take_notices(self) -> dict[tuple[str, str], Notice]:
        with self._lock:
            notices, self._failover.notices = self._failover.notices, {}
            return notices

    def actions(self) -> Actions:
        with self._lock:
            return self._actions(self._clock())

    def evictions(self, key: GroupKey) -> Evictions:
        """What the group needs at this moment, with every change that the watches have shown taken into account."""
        with self._lock:
            return self._evictions(key)

    def begin_eviction(self, key: GroupKey, uid: str) -> bool:
        """Whether that eviction is still needed. If so, the plan is now kept even if a better one turns up."""
        with self._lock:
            if not any(order.pod.uid == uid for order in self._evictions(key).victims):
                return False
            if preemption := self._waitlist.groups[key].preemption:
                preemption.is_evicting = True
            return True

    def anchor_addresses(self) -> dict[str, str]:
        """The agents' addresses on the nodes that bounds refer to, the most used first. Empty if no agent runs."""
        with self._lock:
            known = self.cache.measurements.reports
            return {
                node: known[node].address if node in known else "" for node in self._failover.anchor_nodes() if known
            }

    def obsolete_readings(self) -> list[str]:
        """The nodes that are gone, whose agents have stopped, and that no bound refers to."""
        with self._lock:
            now, reports = self._clock(), self.cache.measurements.reports
            gone = [node for node in reports.keys() - self.cache.nodes.keys() if reports[node].is_stale(now)]
            return sorted(set(gone).difference(self._failover.anchor_nodes())) if gone else []

    def figures(self) -> Metrics:
        with self._lock:
            waiting = Counter(group.wait.reason.name for group in self._waitlist.active if group.wait)
            return Metrics(waiting, len(self._failover.broken), self._failover.backups.uncovered)

    @contextmanager
    def _change(self) -> Iterator[float]:
        with self._lock:
            yield self._clock()
        self._wake()

    def _evictions(self, key: GroupKey) -> Evictions:
        now = self._clock()
        if group := self._waitlist.groups.get(key):
            self._waitlist.decide_now(group, now)
        return self._actions(now).evictions.get(key, Evictions())

    def _actions(self, now: float) -> Actions:
        backups = self._failover.backups
        groups = [group for group in self._waitlist.active if group.preemption or group.giving_back or group.outdated]
        doomed = {victim.uid for group in groups if group.preemption for victim in group.preemption.victims}
        actions = plan_actions(self.cache, groups, backups.exposed(doomed), self._observer.nominated_guards, now)
        actions.removals += backups.removals
        actions.additions = backups.additions
        actions.surplus_guards = self._observer.removable_guards(now) - {guard.name for guard in actions.guards}
        return actions

    def _pending(self, pod: PodInfo, now: float) -> tuple[PodGroup | None, PodInfo]:
        """The pod as we know it. No group if it has been bound or deleted since kube-scheduler picked it up."""
        known = self._hearsay.of_pod(pod, now)
        group = self._waitlist.groups.get(group_key(known)) if known else None
        return (group if group and pod.uid in group.unbound else None), known or pod
