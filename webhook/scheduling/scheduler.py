"""The scheduler's public calls. Each takes the one lock, reads the clock once, and does no I/O."""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from webhook.model import keys, measurements
from webhook.model.objects import DisruptionBudget, Service
from webhook.model.volumes import PersistentVolume, StorageClass, VolumeClaim
from webhook.model.workloads import Ref, Workload
from webhook.placement.devices.objects import DeviceObjectInfo
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling import invariants
from webhook.scheduling.actions import (
    Actions,
    Eviction,
    Evictions,
    GroupKey,
    Guard,
    Placeholder,
    StatusKey,
    StatusUpdate,
)
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import DepartedTask, PlannedPod, Rank, StarvedJob
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.clock import Clock
from webhook.scheduling.cycle.cycle import SLICE_SECONDS, SchedulingCycle
from webhook.scheduling.cycle.desired import desired_actions, is_still_victim
from webhook.scheduling.cycle.preemptions import Preemptions
from webhook.scheduling.cycle.timeouts import Timeouts, future_seconds
from webhook.scheduling.device_handlers import DeviceHandlers
from webhook.scheduling.event_handlers import EventHandlers
from webhook.scheduling.failover.controller import FailoverController
from webhook.scheduling.planner.inputs import PreemptionKind
from webhook.scheduling.podgroup import recovery
from webhook.scheduling.podgroup.group import Phase, PodGroup, group_key
from webhook.scheduling.podgroup.state import PodGroups, Transition
from webhook.scheduling.podgroup.status import StatusTracker
from webhook.scheduling.probing import Probing
from webhook.scheduling.protocol.arrivals import may_await_pods
from webhook.scheduling.protocol.lookahead import Lookahead
from webhook.scheduling.protocol.responses import FilterResponse, Victims, is_full_pass, refuse_all
from webhook.scheduling.protocol.verbs import Verbs
from webhook.scheduling.queue.queue import SchedulingQueue
from webhook.scheduling.settings import Settings
from webhook.scheduling.unwatched import UnwatchedObjects
from webhook.scheduling.waits import Reason


class Metrics(NamedTuple):
    waiting: Counter[str]  # pod groups, by reason
    phases: Counter[Phase]  # pod groups
    transitions: Counter[tuple[str, Phase]]  # by name, and by the phase that they led to
    broken_bounds: Counter[Ref]  # pods, by workload
    uncovered: Counter[Ref]


class Scheduler:
    def __init__(self, settings: Settings, clock: Clock, wake: Callable[[], None] = lambda: None) -> None:
        """`wake` is called after any change that may give `step` or the executor something to do."""
        self._clock = clock
        self._wake = wake
        self._lock = threading.Lock()
        self.cache = cache = ClusterCache(settings)
        self._failover = failover = FailoverController(cache)
        self._statuses = statuses = StatusTracker()
        self._queue = queue = SchedulingQueue(cache, self._rank_of)
        self._groups = groups = PodGroups(cache, queue, self._on_change)
        self._timeouts = Timeouts(cache, groups, statuses)
        self._preemptions = Preemptions(cache, groups, statuses, failover)
        self._cycle = SchedulingCycle(cache, queue, groups, self._preemptions, failover, clock)
        self._verbs = Verbs(cache, queue, groups, statuses, self._cycle, failover.replacements)
        self._lookahead = Lookahead(cache, groups, self._cycle)
        self._probing = Probing(cache)
        self._handlers = EventHandlers(cache, queue, groups, statuses, self._preemptions, failover, self._probing)
        self._with_devices = DeviceHandlers(cache, self._handlers)
        self._unwatched = UnwatchedObjects(cache, self._with_devices)

    # What the watches report.

    def see_node(self, old: NodeInfo | None, new: NodeInfo | None) -> None:
        with self._locked(wakes=True):
            if node := new or old:
                self._unwatched.watched_node(node.name)
                self._with_devices.node(node.name, new)

    def see_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        with self._locked(wakes=True):
            if pod := new or old:
                self._unwatched.watched_pod(pod, is_deleted=new is None)
                self._with_devices.pod(pod.uid, new)

    def see_workload(self, old: Workload | None, new: Workload | None) -> None:
        with self._locked(wakes=True):
            self._with_devices.workload(old, new)

    def see_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        with self._locked(wakes=True):
            self._handlers.budget(namespace, name, budget)

    def see_service(self, namespace: str, name: str, service: Service | None) -> None:
        with self._locked(wakes=True):
            selector = service.spec.selector if service else None
            self._handlers.anchors(self.cache.anchors.set_selector(namespace, name, selector))

    def see_stateful_set(self, ref: Ref, ordinals: range | None) -> None:
        with self._locked(wakes=True):
            self.cache.stateful_sets.see(ref, ordinals)

    def see_claim(self, namespace: str, name: str, claim: VolumeClaim | None) -> None:
        with self._locked(wakes=True):
            self._handlers.claim(namespace, name, claim)

    def see_volume(self, name: str, volume: PersistentVolume | None) -> None:
        with self._locked(wakes=True):
            self._handlers.volume(name, volume)

    def see_storage_class(self, namespace: str, name: str, storage_class: StorageClass | None) -> None:
        with self._locked(wakes=True):
            self._handlers.storage_class(name, storage_class)

    def see_device_object(self, old: DeviceObjectInfo | None, new: DeviceObjectInfo | None) -> None:
        with self._locked(wakes=True):
            self._with_devices.device_object(old, new)

    def see_node_delay(self, node: str, report: measurements.Report | None) -> None:
        with self._locked(wakes=True):
            if change := self.cache.delays.set_report(node, report, self.cache.now, self.cache.wall_time):
                self._handlers.delays(change)

    # What kube-scheduler asks.

    def see_called_nodes(self, nodes: Sequence[NodeInfo]) -> None:
        with self._locked(wakes=True):
            self._unwatched.add_nodes(nodes)

    def filter(self, pod: PodInfo, nodes: Sequence[str]) -> tuple[FilterResponse, bool]:
        """Also says whether the pod's status must be written before the answer is given."""
        with self._locked(wakes=True):
            if self.cache.is_ours(pod, keys.PLACEHOLDER):
                snapshot, pod = Snapshot(self.cache), self.cache.devices.pod(pod)
                refused = {node: Reason.RoomKept for node in nodes if not snapshot.has_capacity(pod, node)}
                return FilterResponse([node for node in nodes if node not in refused], refused), False
            nominated, is_full = pod.nominated, is_full_pass(pod, nodes)
            group, pod = self._pending(pod)
            if group is None:
                return refuse_all(nodes, Reason.PlannedElsewhere), False
            if self._may_be_replacement(pod):
                return refuse_all(nodes, Reason.RoomKept), False
            response = self._verbs.filter(group, pod, nodes, is_full_pass=is_full)
            if group.is_job and is_full and len(self.cache.nodes) >= self.cache.settings.lookahead_nodes:
                self._lookahead.learn(group, pod)
                self._lookahead.plan_ahead()
            if not response.passed:
                return response, False
            return response, self._statuses.before_binding(group, pod, response.passed[0], nominated)

    def may_await_pods(self, pod: PodInfo) -> bool:
        """Whether the refusal of this pod may be held back a little longer, while the rest of its job arrives."""
        with self._locked():
            group = self._groups.by_key.get(pod.job) if pod.job else None
            if group is None or group.is_assumed(pod.uid):
                return False
            return may_await_pods(self.cache, self._groups, group, pod)

    def prioritize(self, pod: PodInfo, nodes: Sequence[str]) -> dict[str, int]:
        with self._locked():
            return self._verbs.prioritize(self._groups.by_key.get(group_key(pod)), pod, nodes)

    def preempt(self, pod: PodInfo, offered: Mapping[str, Victims]) -> dict[str, Victims]:
        with self._locked(wakes=True):
            group, pod = (None, pod) if self.cache.is_ours(pod, keys.PLACEHOLDER) else self._pending(pod)
            if group is None or self._may_be_replacement(pod) or self._failover.departures.is_settling(pod.uid):
                return {}
            return self._verbs.preempt(group, pod, offered)

    # What the background does.

    def resume(self) -> None:
        """On becoming the active extender: forgets all plans, and takes up those that the pods record."""
        with self._locked(wakes=True):
            self._failover.resume()
            self.cache.guards.inherit(self.cache.now)
            self._statuses.forget_all()
            self._lookahead.forget()
            groups = list(self._groups.by_key.values())
            for group in groups:
                self._groups.recover(group, recovery.recorded_plan(group))
            for group in groups:  # only now are all the plans counted
                if group.plan and not recovery.is_sound(self.cache, group):
                    self._groups.invalidate(group, "the plan from before the restart no longer holds")
            for group in groups:
                if batch := recovery.batch_with_futures(
                    self.cache, group, self.cache.wall_time - future_seconds(group)
                ):
                    self._cycle.plan(group, batch)
            self._expire(is_active=True)
            _ = self.cache.shortlist  # built now, or the first job would wait for it

    def step(self) -> bool:
        """Applies the timeouts, and makes the decisions that are due for a slice of time. Returns whether more are."""
        with self._locked():
            self._preemptions.advance_all()
            self._expire(is_active=True)
            deadline = self._clock.monotonic() + SLICE_SECONDS
            has_more = not self._cycle.run() or self._clock.monotonic() > deadline
            if not has_more:
                self._lookahead.plan_ahead()
            problem = self._failover.problem(self._preempting_nodes())
        if problem:
            answer = problem.solve(self.cache.settings.backup_cap)  # slow, so outside the lock
            with self._locked():
                self._failover.apply(problem, answer, self._preempting_nodes())
        return has_more

    def stand_by(self) -> None:
        """What a standby does in place of `step`. It decides nothing, but what it keeps must run out."""
        with self._locked():
            self._expire(is_active=False)
            self.cache.freed.take()

    def take_transitions(self) -> list[Transition]:
        """For the log."""
        with self._locked():
            transitions = list(self._groups.unlogged)
            self._groups.unlogged.clear()
            return transitions

    # What is to be done in the cluster, and what became of it.

    def actions(self) -> Actions:
        with self._locked():
            return self._actions()

    def evictions(self, key: GroupKey) -> Evictions:
        """What the group needs at this moment, with every change that the watches have shown taken into account."""
        with self._locked():
            return self._evictions(key)

    def begin_eviction(self, key: GroupKey, uid: str) -> bool:
        """Whether that eviction is still needed. If so, the group's plan is now kept even if a better one turns up."""
        with self._locked():
            group = self._groups.by_key.get(key)
            if group and group.state.assignment.has_evicted:
                self._cycle.run_through(group)
            if group and group.state.assignment.has_evicted:  # listing all actions for each victim would be quadratic
                return is_still_victim(self.cache, group, uid)
            if group is None or not any(eviction.pod.uid == uid for eviction in self._evictions(key).victims):
                return False
            self._groups.begin_eviction(group)
            return True

    def failover_eviction(self, uid: str) -> Eviction | None:
        """If it is still due at this moment."""
        with self._locked():
            return self._actions().failover_evictions.get(uid)

    def peers_of(self, victims: Iterable[PodInfo]) -> list[PodInfo]:
        """The running pods of the victims' jobs, the victims among them."""
        with self._locked():
            groups = (self._groups.by_key.get(job) for job in {victim.job for victim in victims} if job)
            return [pod for group in groups if group for pod, _ in group.placed if pod.node]

    def victims_of(self, key: GroupKey) -> Sequence[PodInfo]:
        with self._locked():
            group = self._groups.by_key.get(key)
            return group.preemption.victims if group and group.preemption else ()

    def take_stale_statuses(self) -> list[StatusKey]:
        """The updates that have become due since the last call. Each stays due until `status_written`."""
        with self._locked():
            return self._statuses.take_stale(self.cache.now) + self._failover.conditions.take_stale()

    def unwritten_nominations(self, per_group: int) -> list[StatusKey]:
        """Of those, the ones that spare kube-scheduler a pass over all nodes, as far as we know in its order."""
        with self._locked():
            groups = [self._groups.by_key[key] for key in self.cache.reservations.owners(PlannedPod)]
            groups.sort(key=lambda group: group.rank)
            return [key for group in groups for key in self._statuses.unwritten_nominations(group, per_group)]

    def status_update(self, key: StatusKey) -> StatusUpdate | None:
        with self._locked():
            uid, topic = key
            if topic != keys.PLACEMENT_CONDITION:
                return self._failover.conditions.update(key)
            pod = self._handlers.pods.get(uid)
            group = self._groups.by_key.get(group_key(pod)) if pod else None
            return self._statuses.update(group, pod) if pod and group and uid in group.pods else None

    def status_written(self, update: StatusUpdate) -> None:
        with self._locked(wakes=True):
            if update.topic != keys.PLACEMENT_CONDITION:
                self._failover.conditions.note_written(update)
            elif group := self._groups.by_key.get(group_key(update.pod)):
                self._statuses.note_written(group, update)

    def placeholder_refused(self, placeholder: Placeholder, cause: str) -> None:
        with self._locked(wakes=True):
            self._free_quota(cause)
            self._failover.placeholder_refused(placeholder, cause)

    def stand_in_refused(self, name: str) -> None:
        """The job's other stand-ins go too: they would bring too few nodes, and may have filled a quota."""
        with self._locked(wakes=True):
            self._groups.pause_stand_ins(group for group in self._groups.acting if name in group.state.stand_ins)

    def set_guard_deleted(self, name: str, *, is_deleted: bool) -> None:
        with self._locked():
            self.cache.guards.set_deleted(name, is_deleted)

    def guard_refused(self, guard: Guard, cause: str) -> None:
        text = f"the guard pod that would hold the capacity was refused in namespace {self.cache.settings.namespace}"
        with self._locked(wakes=True):
            self._free_quota(cause)
            for key in {group_key(pod) for pod in self.cache.usage.planned(guard.node)}:
                self._preemptions.call_off(self._groups.by_key[key], f"{text}: {cause}")

    def preemption_refused(self, key: GroupKey, cause: str) -> None:
        with self._locked(wakes=True):
            if group := self._groups.by_key.get(key):
                self._preemptions.call_off(group, cause)

    # What others may want to know.

    @contextmanager
    def probing(self) -> Iterator[Probing]:
        """Holds the lock for the block."""
        with self._locked():
            yield self._probing

    def metrics(self) -> Metrics:
        with self._locked():
            groups, failover = self._groups, self._failover
            waiting = Counter(group.wait.reason.name for group in groups.waiting if group.wait)
            phases = Counter({phase: len(members) for phase, members in groups.in_phase.items()})
            phases[Phase.SCHEDULED] = len(groups.by_key) - len(groups.waiting)
            broken, uncovered = map(failover.count_by_workload, (failover.out_of_bounds, failover.backups.uncovered))
            return Metrics(waiting, phases, groups.counts.copy(), broken, uncovered)

    def check_invariants(self) -> None:
        """Raises AssertionError. It looks at every pod group, so it is for the simulator."""
        with self._locked():
            invariants.check(self.cache, self._groups, self._queue, self._timeouts)

    @contextmanager
    def _locked(self, *, wakes: bool = False) -> Iterator[None]:
        with self._lock:
            self.cache.now, self.cache.wall_time = self._clock.monotonic(), self._clock.time()
            yield
        if wakes:
            self._wake()

    def _on_change(self, group: PodGroup) -> None:
        self._statuses.note_change(group)
        self._timeouts.note_change(group)

    def _rank_of(self, pod: PodInfo) -> Rank | None:
        group = self._groups.by_key.get(group_key(pod)) if pod.scheduling else None
        return group.rank if group else None

    def _preempting_nodes(self) -> set[str]:
        return {planned.node for group, _ in self._preemptions.all() for planned in group.plan.values()}

    def _expire(self, *, is_active: bool) -> None:
        for pod in self.cache.expire():
            if pod.job and (group := self._groups.by_key.get(pod.job)):
                self._groups.requeue(group, f"pod {pod.name} is stuck terminating")
        for reservation in self.cache.reservations.remove_expired(self.cache.now):
            group = self._groups.by_key.get(reservation.owner)  # type: ignore[call-overload]
            if group and isinstance(reservation, PlannedPod):
                self._groups.requeue(group, f"pod {reservation.pod.name} was assumed, and never bound")
            elif group and isinstance(reservation, StarvedJob):
                self._groups.lapse_starvation(group)
            elif group and isinstance(reservation, DepartedTask):
                self._groups.requeue(group, f"pod {reservation.pod.name} was not replaced in time")
            else:
                self._failover.see_expired(reservation)
        handovers = (each for _, each in self._preemptions.all() if each.kind is PreemptionKind.HANDOVER)
        self._failover.expire({victim.uid for preemption in handovers for victim in preemption.victims})
        for change in self.cache.delays.expire(self.cache.now, self.cache.wall_time):
            self._handlers.delays(change)
        self._unwatched.expire()
        self._timeouts.run(is_active=is_active)

    def _evictions(self, key: GroupKey) -> Evictions:
        if group := self._groups.by_key.get(key):
            self._cycle.run_through(group)
        return self._actions().evictions.get(key, Evictions())

    def _actions(self) -> Actions:
        cache, failover = self.cache, self._failover
        victims = (victim for _, preemption in self._preemptions.all() for victim in preemption.victims)
        actions = desired_actions(cache, self._groups.acting, failover.guarded(victims), cache.guards.nominated)
        actions.failover_evictions = failover.evictions({guard.node for guard in actions.missing_guards})
        actions.removals += failover.placeholders.removals
        actions.additions = failover.placeholders.additions
        actions.bindings += failover.placeholders.bindings
        actions.untracked = cache.untracked.overdue(cache.now)
        removable = cache.guards.removable(cache.now, are_pods_waiting=bool(self._groups.waiting))
        stand_ins = cache.guards.stand_ins
        others = stand_ins.union(guard.name for guard in actions.guards)
        actions.surplus_guards = {name: node for name, node in removable.items() if name not in others}
        actions.surplus_stand_ins = sorted(stand_ins.intersection(removable).difference(actions.stand_ins))
        return actions

    def _free_quota(self, refusal: str) -> None:
        """Guards and placeholders share a namespace with stand-ins, and come first."""
        if "exceeded quota" in refusal:
            self._groups.pause_stand_ins(self._groups.acting)

    def _may_be_replacement(self, pod: PodInfo) -> bool:
        """Our watch is behind, and may be about to show that this pod replaces another."""
        return self._unwatched.has_pod(pod.uid) and self._failover.replacements.is_awaited(pod)

    def _pending(self, pod: PodInfo) -> tuple[PodGroup | None, PodInfo]:
        """The pod as the cache has it. No group if it has been bound or deleted since kube-scheduler picked it up."""
        known = self._unwatched.add_pod(pod)
        group = self._groups.by_key.get(group_key(known)) if known else None
        return (group if group and pod.uid in group.unbound else None), known or pod
