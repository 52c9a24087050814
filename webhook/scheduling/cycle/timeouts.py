"""What the passing of time does to a pod group. A group is looked at when it has changed, and at its next deadline."""

import math
from collections import Counter, deque

from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import DepartedTask
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.restarts import is_restarting
from webhook.scheduling.podgroup.state import PodGroups
from webhook.scheduling.podgroup.status import StatusTracker
from webhook.scheduling.podgroup.stranding import is_past_hope, lacks_nodes, lacks_pods
from webhook.scheduling.podgroup.workers import has_late_workers
from webhook.scheduling.waits import Cause, Wait, because
from webhook.training.runs import current_run

UNCONFIRMED_SECONDS = 15.0  # kube-scheduler's longest backoff is 10
BINDING_SECONDS = 60.0
FUTURE_SECONDS = 300.0  # the pod before has to pull its image and become ready
LEADER_SECONDS = 3600.0  # a LeaderWorkerSet's leader may have to fetch a model too
_MAX_GRACE_SECONDS = 600.0
_MAX_WAKE_SECONDS = 60.0
_SETTLE_SECONDS = 3.0  # for a controller to count or replace a pod, and for kube-scheduler's cache to catch up


class Timeouts:
    def __init__(self, cache: ClusterCache, groups: PodGroups, statuses: StatusTracker) -> None:
        self._cache = cache
        self._groups = groups
        self._statuses = statuses
        self.deadlines: Deadlines[PodGroup] = Deadlines()

    def note_change(self, group: PodGroup) -> None:
        self.deadlines.set(group, -math.inf if group.pods or group.workloads else math.inf)

    def run(self, *, is_active: bool) -> None:
        """A standby only lets reservations go. It starts every group afresh when it takes over."""
        due = deque(self.deadlines.pop_due(self._cache.now))
        try:
            while due:
                group = due.popleft()
                self._drop_unreplaced_tasks(group)
                if group.history.is_restarting:
                    self._groups.set_restarting(group, is_restarting(self._cache, group))
                if is_active and group.is_job:
                    self._release_if_stranded(group)
                if is_active and group.phase is not Phase.SCHEDULED:
                    self._apply(group)
                    self.deadlines.set(group, self.next_deadline(group))
        finally:  # an error in one group must not cost the others their timeouts
            for group in due:
                self.note_change(group)

    def next_deadline(self, group: PodGroup) -> float:
        state = group.state
        times = [_plan_expires_at(group), state.replan_at, state.wake_at, self._statuses.show_at(group)]
        if state.refusal:
            times.append(state.refusal.until)
        if state.stranded_at is not None and _may_release(group):
            times.append(self._releases_at(group, state.stranded_at))
            times.append(state.stranded_at + _SETTLE_SECONDS if state.releases_at is None else math.inf)
        return min(times)

    def _apply(self, group: PodGroup) -> None:
        now = self._cache.now
        if now >= _plan_expires_at(group):
            self._groups.expire_plan(group, _why_expired(group))
        if now >= min(group.state.replan_at, group.state.refusal.until if group.state.refusal else math.inf):
            self._groups.retry(group)
        self._wake_if_idle(group)
        self._statuses.show_wait(group, now)

    def _release_if_stranded(self, group: PodGroup) -> None:
        """A partly bound job releases its nodes if its other pods cannot be placed."""
        cache, state = self._cache, group.state
        if state.releasing and not group.unbound and not lacks_pods(group, cache.stuck):
            self._groups.unstrand(group)
        if not _may_release(group):
            return
        if not (lacks_nodes(group) or lacks_pods(group, cache.stuck)):
            if group.state.stranded_at is not None:
                self._groups.unstrand(group)
            return
        if group.state.stranded_at is None:
            self._groups.strand(group)
        since = group.state.stranded_at or 0.0
        if cache.now >= (at := self._releases_at(group, since)):
            self._groups.release(group)
        elif cache.now >= since + _SETTLE_SECONDS and group.state.releases_at is None:
            self._groups.announce_release(group, at)

    def _releases_at(self, group: PodGroup, since: float) -> float:
        patience = self._cache.settings.give_back_after
        # An eviction is the cause if it came about when the job was stranded.
        evicted_since = self._cache.wall_time - (self._cache.now - since) - BINDING_SECONDS
        if is_past_hope(group, evicted_since):
            return since + min(patience, _SETTLE_SECONDS)
        return since + (patience if group.wait else max(patience, _SETTLE_SECONDS))

    def _wake_if_idle(self, group: PodGroup) -> None:
        """kube-scheduler may have missed a change, or refused nodes for a cause that has passed without an event."""
        state, now = group.state, self._cache.now
        is_its_move = group.phase is Phase.BINDING or bool(state.unchecked)
        is_idle = is_its_move and any(not planned.is_future for planned in group.unassumed)
        if not is_idle and not (group.wait and group in self._groups.with_refused_nodes):
            self._groups.schedule_wake(group, math.inf)
            return
        if now >= state.wake_at:
            self._groups.wake(group)
        if state.wake_at == math.inf:
            self._groups.schedule_wake(group, now + min(_MAX_WAKE_SECONDS, 2.0 ** min(state.wakes + 1, 10)))

    def _drop_unreplaced_tasks(self, group: PodGroup) -> None:
        """A workload that has ended, shrunk or been suspended replaces none of its tasks, or only some."""
        tasks = list(self._cache.reservations.of(DepartedTask, group.key).values())
        if not tasks:
            return
        lacking = Counter(
            {each.ref: each.wanted for each in current_run(group.workloads.values()) if not each.suspended}
        )
        lacking.subtract(pod.owner for pod, _ in group.placed)
        for task in reversed(tasks):
            lacking[task.pod.owner] -= 1
            if lacking[task.pod.owner] < 0:
                self._groups.drop_departed([task])


def future_seconds(group: PodGroup) -> float:
    """How long nodes stay reserved for pods that do not exist yet."""
    return LEADER_SECONDS if has_late_workers(group) else FUTURE_SECONDS


def _may_release(group: PodGroup) -> bool:
    """A plan may yet be bound, and a pod that has no wait has yet to be planned."""
    is_undecided = group.wait is None and (bool(group.plan) or any(group.pending))
    return not (group.state.releasing or group.has_recovered_plan or group.preemption or is_undecided)


def _plan_expires_at(group: PodGroup) -> float:
    state, unassumed = group.state, group.unassumed
    if not unassumed:
        return math.inf
    if all(planned.is_future for planned in unassumed):
        return state.progress_at + future_seconds(group)
    if state.unchecked or not group.follows_plan:
        return state.progress_at + UNCONFIRMED_SECONDS
    if group.preemption and group.is_clearing:
        grace = max((victim.grace for victim in group.preemption.victims), default=0)
        return state.progress_at + BINDING_SECONDS + min(_MAX_GRACE_SECONDS, grace)
    return state.progress_at + (BINDING_SECONDS if state.assignment.confirmed else UNCONFIRMED_SECONDS)


def _why_expired(group: PodGroup) -> Wait | None:
    state, pods = group.state, [planned.pod for planned in group.unassumed if not planned.is_future]
    if not pods:
        return None
    if group.is_clearing and not state.unchecked:
        return because(Cause.VICTIMS_OVERDUE)
    if state.wait and not state.is_complete:
        return state.wait
    return because(
        Cause.NOT_TRIED, pod=next((pod for pod in pods if pod.spec.signature in state.unchecked), pods[0]).name
    )
