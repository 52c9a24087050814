"""Runs the simulated cluster for `plan`, with no faults and no lag, until nothing changes. It plays the controllers."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Sequence, Set
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.measurements import STALE_SECONDS
from webhook.model.meta import Condition
from webhook.model.objects import Taint
from webhook.model.pods import Pod, PodStatus
from webhook.model.refusal import Refusal
from webhook.model.routing import routed
from webhook.model.workloads import DEPLOYMENT, STATEFUL_SET
from webhook.placement.devices.index import DeviceIndex
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.settings import Settings
from webhook.simulator.api import ApiServer, footprint
from webhook.simulator.applying import Entry
from webhook.simulator.defaults import classes_shown_by
from webhook.simulator.kube_scheduler import KubeScheduler
from webhook.simulator.replica import Replica, SimulatedClock
from webhook.simulator.world import World

# With nothing happening the clock leaps, past the scheduler's pauses and short of the expiry of any reservation.
_QUIET_TICKS = (0.25, 1.0, 2.0, 3.0, 4.0)
_MAX_ROUNDS = 400
_READY = Condition("Ready", "True")


class Departure(NamedTuple):
    pod: Pod
    cause: str
    replacement: Entry | None


class Simulation:
    def __init__(
        self, world: World, entries: Sequence[Entry], settings: Settings, dormant: Set[str] = frozenset()
    ) -> None:
        """The extender takes the `dormant` pods for ordinary ones, and so spends no time on their backup room."""
        self.world = world
        self._dormant = set(dormant)
        self.clock = SimulatedClock(world.now)
        classes = classes_shown_by(entry.pod for entry in entries) | world.classes
        devices = DeviceIndex(world.devices, (footprint(each.pod) for each in entries if each.pod.spec.resource_claims))
        self.api = ApiServer(settings.namespace, classes, self.clock, devices)
        self._extender = Replica(world, self.api, settings, self.clock)
        self.cache = self._extender.scheduler.cache
        self.kube = KubeScheduler(self.api, map(devices.node, self.cache.nodes.values()), world.storage)
        self.departures: list[Departure] = []
        self.entries: dict[str, Entry] = {}  # by the UID of the pod that each has now
        self.silent_nodes: set[str] = set()  # no kubelet confirms that a pod there has ended
        self.forced: set[str] = set()  # the pods that are removed without that
        self._reports = {name: report for name, report in world.reports.items() if not report.is_stale(world.now)}
        self._stale_at = min((each.measured_at for each in self._reports.values()), default=math.inf) + STALE_SECONDS
        self._next = {entry.after: entry for entry in entries if entry.after}
        self._queue: deque[str] = deque()
        self.api.watchers.append(self._tell_extender)
        for entry in entries:
            if entry.obstacle is None and entry.after is None:
                self._create(entry)
        self._has_changed = False
        self.api.watchers.append(self._see_pod)

    def copy(self, dormant: Set[str]) -> "Simulation":
        """The cluster as it is now, with a new extender, which reads its state back from the pods."""
        now = self.clock.time()
        renewed = {name: report._replace(measured_at=now) for name, report in self._reports.items()}
        devices = [*self.world.devices, *self.api.templates.values()]
        world = dataclasses.replace(self.world, now=now, reports=self.world.reports | renewed, devices=devices)
        made = Simulation(world, [Entry(pod) for pod in self.api.pods.values()], self.cache.settings, dormant)
        made.api.serials = count(next(self.api.serials))
        return made

    def rouse(self, uids: Iterable[str]) -> None:
        """Makes dormant pods known for what they are. Only before the first run."""
        for uid in uids:
            self._dormant.remove(uid)
            self._tell_extender(self.api.infos[uid], self.api.infos[uid])

    def run(self) -> None:
        if not self._extender.has_lease:
            self._extender.take_lease()
        quiet, executor = 0, self._extender.executor
        for _ in range(_MAX_ROUNDS):
            self._has_changed = False
            self.api.woken.clear()
            self._replace_evicted()
            if quiet == 0:
                self._schedule_all()
            self.wait(_QUIET_TICKS[quiet])
            self._extender.decide()
            while executor.statuses.run_next() or executor.pods.run_next() or executor.evictions.run_next():
                pass
            self._replace_evicted()
            quiet = 0 if self._has_changed or self.api.woken else quiet + 1
            if quiet == len(_QUIET_TICKS):
                return

    def wait(self, seconds: float) -> None:
        """Moves the clock on. The agents report the same delays again, in time."""
        self.clock.elapsed += max(0.0, seconds)
        now = self.clock.time()
        if now + 1 < self._stale_at:
            return
        self._stale_at = now + STALE_SECONDS
        for name, report in self._reports.items():
            self._reports[name] = report._replace(measured_at=now)
            self._extender.scheduler.see_node_delay(name, self._reports[name])

    def cut_off(self, name: str, taints: tuple[Taint, ...]) -> None:
        """What the node lifecycle controller does when a kubelet falls silent."""
        old = self.cache.nodes[name]
        new = dataclasses.replace(old, taints=(*old.taints, *taints), down=True)
        self.silent_nodes.add(name)
        self.kube.cache.set_node(name, self.api.devices.node(new))
        self._extender.scheduler.see_node(old, new)
        for pod in list(self.kube.usage.bound(name)):
            self.api.patch_status(pod.uid, {"conditions": [{"type": "Ready", "status": "False"}]}, {})

    def is_own(self, pod: PodInfo) -> bool:
        return self.cache.is_ours(pod, keys.PLACEHOLDER) or self.cache.is_ours(pod, keys.GUARD)

    def _schedule_all(self) -> None:
        api, executor = self.api, self._extender.executor
        waiting = sorted(self.kube.pending.values(), key=lambda pod: (-pod.priority, pod.created))
        self._queue = deque(pod.uid for pod in waiting)
        failed, reported = set(), set()
        while self._queue:
            if (pod := self.kube.pending.get(self._queue.popleft())) is None:
                continue
            shape = _shape_of(pod)
            if shape in failed and not pod.nominated:
                self.kube.mark_unschedulable(pod.uid, "")
                continue
            self.kube.attempt(pod, self._extender)
            if not api.infos[pod.uid].node:
                failed.add(shape)
                self._replace_evicted()
            elif pod.job and pod.job not in reported:  # the nominations of its other pods save such passes too
                reported.add(pod.job)
                executor.collect_statuses()
                while executor.statuses.run_next():
                    pass

    def _tell_extender(self, old: PodInfo | None, new: PodInfo | None) -> None:
        self._extender.scheduler.see_pod(old and self._as_shown(old), new and self._as_shown(new))

    def _as_shown(self, pod: PodInfo) -> PodInfo:
        if pod.uid not in self._dormant:
            return pod
        return replace(pod, scheduling=None, labels={} if self.is_own(pod) else pod.labels)

    def _see_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if not (old and new and (old.node, old.nominated) == (new.node, new.nominated)):
            self._has_changed = True
        if new and (entry := self.entries.get(new.uid)):
            entry.pod = self.api.pods[new.uid]
            if new.node and (following := self._next.pop(entry, None)) and following.obstacle is None:
                following.after = None
                self._create(following)
                self._queue.appendleft(following.pod.metadata.uid)

    def _create(self, entry: Entry) -> None:
        pod = entry.pod
        if pod.finished and pod_info(pod) is None:
            return
        if not pod.spec.node_name:
            if pod.metadata.labels.get(keys.MANAGED_BY) == keys.MANAGER:
                return  # a guard pod, or a placeholder on its way: the extender makes its own
            pod = replace(pod, status=PodStatus(pod.status.phase))
        if pod.condition("Ready") is None:  # so a new pod is ready as soon as it has a node
            pod = replace(pod, status=replace(pod.status, conditions=(*pod.status.conditions, _READY)))
        entry.pod = pod
        self.entries[pod.metadata.uid] = entry
        self.api.put(pod)

    def _replace_evicted(self) -> None:
        """An evicted pod goes at once, unless its node is silent, and its controller replaces it."""
        leaving = [self.api.infos[uid] for uid in self.api.terminating]
        departed = []
        for pod in leaving:
            source, stays = self.api.pods[pod.uid], pod.node in self.silent_nodes and pod.uid not in self.forced
            if not stays:
                self.api.remove(pod.uid)
            # A StatefulSet makes no replacement while the old pod exists.
            if not (self.is_own(pod) or self.has_left(pod.uid) or (stays and pod.controller == STATEFUL_SET)):
                departed.append((source, pod.is_replaceable))
        for source, is_replaced in departed:
            self._replace(source, is_replaced=is_replaced)

    def has_left(self, uid: str) -> bool:
        """Whether the pod's controller has given it up."""
        return uid not in self.entries

    def _replace(self, pod: Pod, *, is_replaced: bool) -> None:
        uid = pod.metadata.uid
        entry, cause = self.entries.pop(uid), self.api.events.get(uid, "")
        self.departures.append(Departure(pod, cause, entry if is_replaced else None))
        entry.is_listed &= entry.raw is not None
        meta = replace(pod.metadata, uid=uid + "+", deletion_timestamp=None)
        entry.pod = replace(pod, metadata=meta, spec=replace(pod.spec, node_name=""))
        if is_replaced:
            with suppress(Refusal):  # the new pod passes through the webhook, even if the old one never did
                entry.pod = routed(entry.pod, ())
            self._create(entry)
        else:
            entry.obstacle = cause


def _shape_of(pod: PodInfo) -> object:
    """One failure speaks for the other pods of that shape, which saves a pass over all nodes for each."""
    if pod.job and pod.scheduling and pod.spec.spreads:  # it may be the turn of another workload, or group
        return pod.owner, pod.spec.signature, pod.spec.task_group, pod.spread_labels
    if pod.job and pod.scheduling:
        return pod.job, pod.spec.signature
    if pod.owner.kind == DEPLOYMENT and not pod.scheduling:
        return pod.owner, pod.labels.get("pod-template-hash")
    return pod.uid
