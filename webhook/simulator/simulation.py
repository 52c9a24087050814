"""Runs the extender's ledger on a simulated clock, playing kube-scheduler and the API server, until nothing changes."""

import dataclasses
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Condition, Meta
from webhook.model.pods import Container, Pod, PodSpec, PodStatus, Requirements
from webhook.model.quantity import written
from webhook.model.records import ANNOTATION_OF
from webhook.model.refusal import Refusal
from webhook.model.routing import routed
from webhook.placement.nodes import node_info
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.actions import Actions, Placeholder
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings
from webhook.simulator.applying import Entry
from webhook.simulator.defaults import BUILT_IN_CLASSES
from webhook.simulator.kube_scheduler import KubeScheduler
from webhook.simulator.world import World

_TICK = 0.25
# With nothing happening the clock leaps, past the ledger's pauses and short of the expiry of any hold.
_QUIET_TICKS = (_TICK, 1.0, 2.0, 3.0, 4.0)
_MAX_ROUNDS = 400
_UNSCHEDULABLE = Condition("PodScheduled", "False", "Unschedulable")


class Departure(NamedTuple):
    pod: Pod
    cause: str
    heir: Entry | None


class Simulation:
    def __init__(self, world: World, entries: Sequence[Entry], settings: Settings) -> None:
        self._now = world.now
        self._scheduler = Scheduler(settings, self)
        self.cache = self._scheduler.cache
        self.departures: list[Departure] = []
        self._entries: dict[str, Entry] = {}
        self._infos: dict[str, PodInfo] = {}
        self._pending: dict[str, Entry] = {}
        self._next = {entry.after: entry for entry in entries if entry.after}
        self._queue: deque[Entry] = deque()
        self._changes = 0
        self._see_world(world)
        self.kube = KubeScheduler(self.cache)
        for entry in entries:
            if entry.obstacle is None and entry.after is None:
                self._create(entry)
        self._scheduler.resume()

    def monotonic(self) -> float:
        return self._now

    def time(self) -> float:
        return self._now

    def run(self) -> None:
        quiet = 0
        for _ in range(_MAX_ROUNDS):
            before = self._changes
            if quiet == 0:
                self._schedule_all()
            self._now += _QUIET_TICKS[quiet]
            self._background()
            quiet = 0 if self._changes > before else quiet + 1
            if quiet == len(_QUIET_TICKS):
                return

    def _see_world(self, world: World) -> None:
        scheduler = self._scheduler
        for node in world.nodes.values():
            scheduler.see_node(None, node_info(node))
        for workload in world.workloads.values():
            if workload.job:
                # An evicted pod comes back here as it was, so replacing outdated ones would never end.
                scheduler.see_workload(None, dataclasses.replace(workload, rollout=None))
        for (namespace, name), service in world.services.items():
            scheduler.see_service(namespace, name, service)
        for (namespace, name), budget in world.budgets.items():
            scheduler.see_budget(namespace, name, budget)
        for name, report in world.reports.items():
            scheduler.see_node_delay(name, report)

    # The API server and the controllers.

    def _create(self, entry: Entry) -> None:
        pod = entry.pod
        if not pod.spec.node_name:
            if pod.metadata.labels.get(keys.MANAGED_BY) == keys.MANAGER:
                return  # a guard, or a placeholder on its way: the ledger orders its own
            entry.pod = pod = replace(pod, status=PodStatus(pod.status.phase))
            if not pod.finished and not pod.spec.scheduling_gates:
                self._pending[pod.metadata.uid] = entry
        self._entries[pod.metadata.uid] = entry
        self._store(entry, pod)

    def _store(self, entry: Entry, pod: Pod) -> None:
        uid, entry.pod = pod.metadata.uid, pod
        self._tell(uid, pod_info(pod))

    def _tell(self, uid: str, new: PodInfo | None) -> None:
        old = self._infos.pop(uid, None)
        if old and old.node and not old.finished:
            self.kube.usage.unbind(old)
        if new:
            self._infos[uid] = new
            if new.node and not new.finished:
                self.kube.usage.bind(new)
        self._scheduler.see_pod(old, new)

    def _bind(self, entry: Entry, node: str) -> None:
        self._changes += 1
        del self._pending[entry.pod.metadata.uid]
        self._store(entry, replace(entry.pod, spec=replace(entry.pod.spec, node_name=node)))
        if (following := self._next.pop(entry, None)) and following.obstacle is None:
            following.after = None
            self._create(following)
            self._queue.appendleft(following)

    def _delete(self, uid: str, cause: str | None = None) -> None:
        """A controller replaces an evicted pod at once."""
        if (entry := self._entries.pop(uid, None)) is None:
            return
        self._changes += 1
        pod, is_replaced = entry.pod, self._infos[uid].is_replaceable
        self._tell(uid, None)
        if cause is None:
            return
        self.departures.append(Departure(pod, cause, entry if is_replaced else None))
        entry.is_listed &= entry.raw is not None
        entry.pod = replace(pod, metadata=replace(pod.metadata, uid=uid + "+"), spec=replace(pod.spec, node_name=""))
        if is_replaced:
            with suppress(Refusal):  # the new pod passes through the webhook, even if the old one never did
                entry.pod = routed(entry.pod, ())
            self._create(entry)
        else:
            entry.obstacle = cause

    def _set_condition(self, entry: Entry, condition: Condition | None, nominated: str | None = None) -> None:
        status = entry.pod.status
        if condition:
            others = (other for other in status.conditions if other.type != condition.type)
            status = replace(status, conditions=(*others, condition))
        if nominated is not None:
            status = replace(status, nominated_node_name=nominated)
        self._store(entry, replace(entry.pod, status=status))

    # kube-scheduler.

    def _schedule_all(self) -> None:
        waiting = self._pending.values()
        self._queue = deque(sorted(waiting, key=lambda e: (-e.pod.spec.priority, e.pod.metadata.created)))
        failed, reported = set(), set()
        while self._queue:
            entry = self._queue.popleft()
            if entry.pod.metadata.uid not in self._pending:
                continue
            info = footprint(entry.pod)
            like = (info.job, info.spec.signature) if info.job and info.scheduling else info.uid
            # One failure speaks for a job's other pods of that shape, which saves a pass over all nodes for each.
            if (like not in failed or entry.pod.status.nominated_node_name) and self._try(entry, info):
                if info.job and info.job not in reported:
                    reported.add(info.job)
                    self._write_reports()
                continue
            failed.add(like)
            if entry.pod.condition(_UNSCHEDULABLE.type) is None:
                self._set_condition(entry, _UNSCHEDULABLE)

    def _try(self, entry: Entry, info: PodInfo) -> bool:
        spec, nominated = entry.pod.spec, entry.pod.status.nominated_node_name
        is_ours = spec.scheduler_name == keys.SCHEDULER
        passed = self._filter(info, self.kube.candidates(info, entry.pod, {nominated}), is_ours)
        passed = passed or self._filter(info, self.kube.candidates(info, entry.pod), is_ours)
        if len(passed) > 1 and is_ours:
            scores = self._scheduler.prioritize(info, passed)
            top = max(scores.values())
            passed = [node for node in passed if scores[node] == top]
        if passed:
            self._bind(entry, self.kube.best(info, passed))
            return True
        return spec.preemption_policy != "Never" and self._preempt(entry, info, is_ours)

    def _filter(self, info: PodInfo, nodes: list[str], is_ours: bool) -> list[str]:
        return self._scheduler.filter(info, nodes)[0].passed if nodes and is_ours else nodes

    def _preempt(self, entry: Entry, info: PodInfo, is_ours: bool) -> bool:
        offers = self.kube.victims(info, entry.pod)
        if offers and is_ours:
            offers = self._scheduler.preempt(info, offers)
        if not offers:
            return False
        harm = {node: (max(self._infos[uid].priority for uid in v.uids), len(v.uids)) for node, v in offers.items()}
        node = min(offers, key=harm.__getitem__)
        for uid in offers[node].uids:
            self._delete(uid, f"Preempted on node {node} by pod {info.name}.")
        self._set_condition(entry, None, node)
        return False

    # The extender's writers.

    def _background(self) -> None:
        scheduler = self._scheduler
        while scheduler.step():
            pass
        self._write_reports()
        actions = scheduler.actions()
        self._place_guards(actions)
        for eviction in (order for due in actions.evictions.values() for order in due.victims):
            self._delete(eviction.pod.uid, eviction.message)
        for pod in actions.removals:
            self._delete(pod.uid)
        for placeholder in actions.additions:
            made = _placeholder(placeholder, self.cache.settings.namespace)
            if self.kube.has_capacity(footprint(made), placeholder.node):
                self._changes += 1
                self._entries[made.metadata.uid] = entry = Entry(made, is_listed=False)
                self._store(entry, made)
        for pod, node in actions.bindings:
            if pod.uid in self._pending:
                self._bind(self._pending[pod.uid], node)

    def _place_guards(self, actions: Actions) -> None:
        """No other scheduler races for the room here, but the ledger evicts only once it has seen its guards."""
        for name in actions.surplus_guards:
            self._tell(name, None)
        for guard in actions.missing_guards:
            self._changes += 1
            labels = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.GUARD}
            meta = Meta(name=guard.name, namespace=self.cache.settings.namespace, uid=guard.name, labels=labels)
            self._tell(guard.name, pod_info(Pod(meta, status=PodStatus(nominated_node_name=guard.node))))

    def _write_reports(self) -> None:
        for key in self._scheduler.take_stale_statuses():
            if (update := self._scheduler.status_update(key)) and (entry := self._entries.get(key[0])):
                self._changes += update.wakes or update.nominated not in (None, entry.pod.status.nominated_node_name)
                if record := update.record:
                    annotations = entry.pod.metadata.annotations | {ANNOTATION_OF[record.type]: record.node}
                    entry.pod = replace(entry.pod, metadata=replace(entry.pod.metadata, annotations=annotations))
                self._set_condition(entry, record.condition if record else None, update.nominated)
                self._scheduler.status_written(update)


def footprint(pod: Pod) -> PodInfo:
    """The ledger keeps nothing of another scheduler's pod until it has a node."""
    info = pod_info(pod) or pod_info(replace(pod, spec=replace(pod.spec, node_name="-")))
    assert info is not None
    return info


def _placeholder(order: Placeholder, namespace: str) -> Pod:
    labels = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.PLACEHOLDER}
    requests = Requirements({name: written(name, units) for name, units in order.request.items() if name != "pods"})
    spec = PodSpec(
        containers=(Container(resources=requests),),
        node_name=order.node,
        scheduler_name=keys.SCHEDULER,
        priority=BUILT_IN_CLASSES[keys.PLACEHOLDER_CLASS].value,
    )
    return Pod(Meta(name=order.name, namespace=namespace, uid=order.name, labels=labels), spec)
