"""Runs the simulated cluster for `plan`, with no faults and no lag, until nothing changes. It plays the controllers."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.pods import Pod, PodStatus
from webhook.model.refusal import Refusal
from webhook.model.routing import routed
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.settings import Settings
from webhook.simulator.api import ApiServer
from webhook.simulator.applying import Entry
from webhook.simulator.defaults import classes_shown_by
from webhook.simulator.kube_scheduler import KubeScheduler
from webhook.simulator.replica import Replica, SimulatedClock
from webhook.simulator.world import World

# With nothing happening the clock leaps, past the scheduler's pauses and short of the expiry of any reservation.
_QUIET_TICKS = (0.25, 1.0, 2.0, 3.0, 4.0)
_MAX_ROUNDS = 400


class Departure(NamedTuple):
    pod: Pod
    cause: str
    replacement: Entry | None


class Simulation:
    def __init__(self, world: World, entries: Sequence[Entry], settings: Settings) -> None:
        self._clock = SimulatedClock(world.now)
        classes = classes_shown_by(entry.pod for entry in entries) | world.classes
        self.api = ApiServer(settings.namespace, classes, self._clock)
        self._extender = Replica(world, self.api, settings, self._clock)
        self.cache = self._extender.scheduler.cache
        self.kube = KubeScheduler(self.api, self.cache.nodes.values())
        self.departures: list[Departure] = []
        self._entries: dict[str, Entry] = {}
        self._next = {entry.after: entry for entry in entries if entry.after}
        self._queue: deque[str] = deque()
        self.api.watchers.append(self._extender.scheduler.see_pod)
        for entry in entries:
            if entry.obstacle is None and entry.after is None:
                self._create(entry)
        self._has_changed = False
        self.api.watchers.append(self._see_pod)
        self._extender.take_lease()

    def run(self) -> None:
        quiet, executor = 0, self._extender.executor
        for _ in range(_MAX_ROUNDS):
            self._has_changed = False
            self.api.woken.clear()
            if quiet == 0:
                self._schedule_all()
            self._clock.elapsed += _QUIET_TICKS[quiet]
            self._extender.decide()
            while executor.statuses.run_next() or executor.pods.run_next() or executor.evictions.run_next():
                pass
            self._replace_evicted()
            quiet = 0 if self._has_changed or self.api.woken else quiet + 1
            if quiet == len(_QUIET_TICKS):
                return

    def _schedule_all(self) -> None:
        api, executor = self.api, self._extender.executor
        waiting = sorted(self.kube.pending.values(), key=lambda pod: (-pod.priority, pod.created))
        self._queue = deque(pod.uid for pod in waiting)
        failed, reported = set(), set()
        while self._queue:
            if (pod := self.kube.pending.get(self._queue.popleft())) is None:
                continue
            like = (pod.job, pod.spec.signature) if pod.job and pod.scheduling else pod.uid
            # One failure speaks for a job's other pods of that shape, which saves a pass over all nodes for each.
            if like in failed and not pod.nominated:
                self.kube.mark_unschedulable(pod.uid, "")
                continue
            self.kube.attempt(pod, self._extender)
            if not api.infos[pod.uid].node:
                failed.add(like)
                self._replace_evicted()
            elif pod.job and pod.job not in reported:  # the nominations of its other pods save such passes too
                reported.add(pod.job)
                executor.collect_statuses()
                while executor.statuses.run_next():
                    pass

    def _see_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if not (old and new and (old.node, old.nominated) == (new.node, new.nominated)):
            self._has_changed = True
        if new and (entry := self._entries.get(new.uid)):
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
                return  # a guard, or a placeholder on its way: the extender makes its own
            entry.pod = pod = replace(pod, status=PodStatus(pod.status.phase))
        self._entries[pod.metadata.uid] = entry
        self.api.put(pod)

    def _replace_evicted(self) -> None:
        """An evicted pod goes at once, and its controller replaces it."""
        for uid in list(self.api.terminating):
            pod, is_replaced = self.api.pods[uid], self.api.infos[uid].is_replaceable
            cause = self.api.events.get(uid, "")
            self.api.remove(uid)
            entry = self._entries.pop(uid, None) or Entry(pod)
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
