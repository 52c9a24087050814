"""The scheduling cycle: take the next pod group from the queue, plan it against a snapshot, and reserve its nodes."""

import functools
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace

from webhook.model.workloads import JobKey
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import DepartedTask, PlannedPod
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.clock import Clock
from webhook.scheduling.cycle.broken import is_broken
from webhook.scheduling.cycle.preemptions import Preemptions, snapshot_for
from webhook.scheduling.failover.controller import FailoverController
from webhook.scheduling.planner.inputs import Batch, Circumstances, Decision
from webhook.scheduling.planner.plan import decide, summed
from webhook.scheduling.planner.work import is_task
from webhook.scheduling.podgroup.group import PodGroup, group_key
from webhook.scheduling.podgroup.members import batch_of
from webhook.scheduling.podgroup.rollouts import outdated_pods
from webhook.scheduling.podgroup.stand_ins import stand_ins_for
from webhook.scheduling.podgroup.state import Outcome, PodGroups
from webhook.scheduling.podgroup.workers import awaits_workers
from webhook.scheduling.queue.hints import demand_of
from webhook.scheduling.queue.queue import SchedulingQueue
from webhook.scheduling.waits import Reason, Wait

MAX_FUTURES_PLANNED = 64  # no quota has admitted them yet

# In a long queue, the lock is let go after this long, or the call that is waiting gets its answer.
SLICE_SECONDS = 0.005
_RECOUNT_SECONDS = 10.0  # a matching pod that lands elsewhere may even out a topology spread, and frees nothing
_RECOUNTED_PODS_PER_SECOND = 50  # so that a backlog of such jobs takes little of the lock
_MIN_NEW_GROUPS = 8  # the groups with no decision yet that one slice plans in any case, to keep their order


@dataclass
class SchedulingCycle:
    _cache: ClusterCache
    _queue: SchedulingQueue
    _groups: PodGroups
    _preemptions: Preemptions
    _failover: FailoverController
    _clock: Clock

    def run(self, before: PodGroup | None = None) -> bool:
        """Plans the groups that are due, or those ahead of one, for a slice of time. Returns whether none is left."""
        deadline = self._clock.monotonic() + SLICE_SECONDS
        taken: set[PodGroup] = set()
        while True:
            # 1. Let freed capacity call off needless preemptions, and wake the groups that it could help.
            if self._cache.freed:
                self._preemptions.reconsider_all()
                self._queue.wake_for_freed_capacity()
            # 2. Find the first group that is due. One that has changed since its turn waits for the next slice.
            group = self._queue.peek(skipping=taken)
            if group is None or (before and group.rank >= before.rank):
                return True
            is_late = taken and self._clock.monotonic() > deadline and not self._queue.is_short
            if is_late and (group.wait or len(taken) >= _MIN_NEW_GROUPS):
                return False
            # 3. Plan it.
            taken.add(group)
            if self._queue.take(group):
                self._attempt(group)

    def run_through(self, group: PodGroup, *, must_decide: bool = False) -> None:
        """Decides one group now. A backlog ahead of it keeps the capacity that it was woken for, and no more."""
        is_in_turn = self.run(before=group)
        if not self._queue.is_due(group):
            return
        if is_in_turn or must_decide or group.plan:
            if self._queue.take(group):
                self._attempt(group)
        elif group.wait is None or not group.state.is_complete:
            self._queue.take(group)
            self._attempt(group, is_in_turn=False)

    def snapshot(self, group: PodGroup, *, is_in_turn: bool = True) -> Snapshot:
        freed = () if is_in_turn else self._queue.freed_for_others(group)
        return snapshot_for(self._cache, group, freed)

    def broken_jobs(self, group: PodGroup) -> Callable[[JobKey], bool]:
        """Tells whether a job has lost a task, or is about to lose one to a group other than this one."""

        @functools.cache
        def hit() -> set[JobKey | None]:
            return {victim.job for victim in self._preemptions.victims_of_others(group) if is_task(victim)}

        return lambda job: job in hit() or (job in self._groups.by_key and is_broken(self._groups.by_key[job]))

    def plan(self, group: PodGroup, batch: Batch, *, is_in_turn: bool = True) -> None:
        old = group.preemption
        self._preemptions.cancel_moves(group)
        self._groups.replan(group, lambda: self._decide(group, batch, is_in_turn))
        self._preemptions.begin(group, is_new=group.preemption is not old)
        self._groups.set_stand_ins(group, stand_ins_for(self._cache, group, batch.futures))

    def _attempt(self, group: PodGroup, *, is_in_turn: bool = True) -> None:
        batch = batch_of(self._cache, group)
        if isinstance(batch, Wait):
            is_suspended = any(workload.suspended for workload in group.workloads.values())
            keeps_plan = bool(group.placed) and not is_suspended and batch.reason is not Reason.BindingRefused
            self._queue.set_demand(group, None)
            self._groups.mark_incomplete(group, batch, {pod.uid for pod in outdated_pods(group)}, keeps_plan=keeps_plan)
            self._groups.set_stand_ins(group, {})
        elif _needs_plan(group, batch):
            self.plan(group, batch, is_in_turn=is_in_turn)
        else:
            self._groups.keep_plan(group)
            self._groups.set_stand_ins(group, stand_ins_for(self._cache, group, batch.futures))

    def _decide(self, group: PodGroup, batch: Batch, is_in_turn: bool) -> Outcome | None:
        """None if earlier groups go first: it is out of turn and would wait or evict, or it wants their new nodes."""
        pods = batch.pods
        if not pods:
            self._queue.set_demand(group, None)
            return Outcome((), None, None, {}, math.inf, has_displaced=False)
        given = self._circumstances(group, pods[0], is_in_turn)
        decision, instead = decide(batch, given), None
        if not group.plan and given.reserved_node is None and (earlier := self._yet_to_look_at(group, decision)):
            for other in earlier:
                self._groups.stop_presuming(other)
            return None
        if decision.wait or decision.preemption:
            if not is_in_turn and given.reserved_node is None:
                return None
            instead = self._instead_of_speculative_plans(group, batch, given)
        if instead is None and decision.wait and given.may_preempt:
            instead = self._instead_of_late_workers(group, batch, given)
        decision = instead or decision

        # Only planned pods are guarded, and a leader's followers all come at once.
        plans_all = decision.preemption or any(workload.leader_first for workload in group.workloads.values())
        unplanned = [] if plans_all else batch.futures[MAX_FUTURES_PLANNED:]
        futures = {pod.uid for pod in batch.futures}
        plan = [
            PlannedPod(group.key, pod.uid, decision.nodes[pod.uid], pod.request, pod, is_future=pod.uid in futures)
            for pod in pods[: len(pods) - len(unplanned)]
            if pod.uid in decision.nodes
        ]
        wait, demand = decision.wait, None
        if wait:
            demand = demand_of(self._cache, group, pods, decision)
            wait = wait._replace(preemption_refusal=group.state.refusal.cause) if group.state.refusal else wait
        self._queue.set_demand(group, demand, decision.shortfall)
        starved_of = decision.starved_of or summed(unplanned, decision.nodes)
        replan_at = self._replan_at(group, pods[0]) if wait else math.inf
        return Outcome(plan, decision.preemption, wait, starved_of, replan_at, has_displaced=instead is not None)

    def _yet_to_look_at(self, group: PodGroup, decision: Decision) -> list[PodGroup]:
        """The earlier groups that skipped one of the decision's nodes only because kube-scheduler might refuse it."""
        nodes = set(decision.nodes.values())
        return [
            other
            for other in (self._groups.with_refused_nodes if nodes else ())
            if other.rank < group.rank and any(each.presumed & nodes for each in other.state.filter_results.values())
        ]

    def _circumstances(self, group: PodGroup, pod: PodInfo, is_in_turn: bool) -> Circumstances:
        now, moves = self._cache.now, self._failover.moves
        replacement = None if group.is_job else self._failover.replacements.assign(pod)
        vacated = None if group.is_job or replacement else self._failover.departures.assign(pod)
        lately_moved = moves.lately_moved()
        may_evict = group.state.refusal is None and is_in_turn
        may_move = may_evict and self._cache.settings.moves and now >= moves.next_move_at(pod)
        return Circumstances(
            snapshot=self.snapshot(group, is_in_turn=is_in_turn or replacement is not None),
            placed=group.placed,
            filter_results=group.state.filter_results,
            begun=group.preemption if self._groups.has_begun(group) else None,
            reserved_node=replacement.node if replacement else None,
            vacated_node=vacated.node if vacated else None,
            backup_room_of_others=lambda: self._failover.backups.kept_from(pod),
            may_preempt=may_evict and now >= group.history.preempt_from,
            may_move=may_move and pod.spec.family not in lately_moved,  # a moved pod moves no other: no cascade
            being_moved=self._failover.replacements.being_moved(),
            lately_moved=lately_moved,
            overtakers=lambda: self._overtakers(group),
            others_victims=lambda: self._preemptions.victims_of_others(group),
            is_broken=self.broken_jobs(group),
        )

    def _replan_at(self, group: PodGroup, pod: PodInfo) -> float:
        """When it may next evict, if it may not now, or when its topology spread is to be counted again."""
        times = [self._failover.moves.next_move_at(pod), group.history.preempt_from]
        if group.is_job and any(other.spec.spreads for other in group.pending):
            waiting = sum(len(other.unbound) for other in self._groups.waiting)
            times.append(self._cache.now + max(_RECOUNT_SECONDS, waiting / _RECOUNTED_PODS_PER_SECOND))
        return min((time for time in times if time > self._cache.now), default=math.inf)

    def _overtakers(self, group: PodGroup) -> Iterator[tuple[PodInfo, str]]:
        """Later groups' pods that were placed while this job waited. Without them it might fit by now."""
        if not group.is_job:
            return
        since = max(group.history.overtaken_from, min((pod.created for pod in group.pending), default=math.inf))
        rank, seen_at = group.rank, min((group.seen_at[pod.uid] for pod in group.pending), default=math.inf)
        for other in self._groups.by_key.values():
            if other.rank > rank and (other.plan or len(other.pods) > len(other.unbound)):
                yield from ((planned.pod, planned.node) for planned in other.plan.values())
                ours = (pod for pod in other.pods.values() if pod.node and pod.scheduler in other.schedulers)
                # Timestamps are in whole seconds, so within one second the order of the watch decides.
                yield from (
                    (pod, pod.node) for pod in ours if (pod.bound_at, other.seen_at[pod.uid]) >= (since, seen_at)
                )
        # A task that has just finished keeps its node reserved until its Job has counted it.
        for task in self._cache.reservations.all(DepartedTask):
            is_later = self._groups.by_key[group_key(task.pod)].rank > rank
            if is_later and task.pod.bound_at >= since and task.pod.priority >= -rank[0]:
                yield task.pod, task.node

    def _instead_of_speculative_plans(self, group: PodGroup, batch: Batch, given: Circumstances) -> Decision | None:
        """No pod waits, or is evicted, for the sake of a later job that kube-scheduler has yet to reach."""
        planned = (self._groups.by_key[key] for key in self._cache.reservations.owners(PlannedPod))
        later = [each for each in planned if each.state.is_speculative and each.rank > group.rank]
        later = [each for each in later if each.preemption is None]
        if not later:
            return None
        pods = [(planned.pod, planned.node) for other in later for planned in other.plan.values()]
        decision = decide(batch, replace(given, snapshot=given.snapshot.without((), pods)))
        nodes = set(decision.nodes.values())
        displaced = [other for other in later if any(planned.node in nodes for planned in other.plan.values())]
        if decision.wait or not displaced:
            return None
        for other in displaced:
            self._groups.displace(other)
        return decision

    def _instead_of_late_workers(self, group: PodGroup, batch: Batch, given: Circumstances) -> Decision | None:
        """Workers that do not exist cannot be evicted, and their leader may keep their nodes for an hour."""
        lower = [each for each in self._groups.acting if each.rank[0] > group.rank[0] and awaits_workers(each)]
        lower = [each for each in lower if each.preemption is None and not each.unbound]
        if not lower or self._cache.settings.no_preemption or not all(pod.spec.preempts for pod in batch.pods):
            return None
        reservations = self._cache.reservations
        rows = {other: other.unassumed for other in lower}
        with ExitStack() as lifted:
            for own in rows.values():
                lifted.enter_context(reservations.replacing(own))
                for row in own:
                    lifted.callback(reservations.put, row)
            decision = decide(batch, replace(given, snapshot=self.snapshot(group)))
        if decision.wait:
            return None
        nodes = set(decision.nodes.values())
        for other, own in rows.items():
            if any(row.node in nodes for row in own):
                self._groups.displace(other)
        return decision


def _needs_plan(group: PodGroup, batch: Batch) -> bool:
    pods = {pod.uid for pod in (*batch.required, *batch.optional)}
    planned = {each.name for each in group.unassumed}
    if group.state.is_invalid or planned - pods - {pod.uid for pod in batch.futures}:
        return True
    if planned and any(pod.uid not in planned for pod in batch.futures[: MAX_FUTURES_PLANNED // 2]):
        return True
    if group.preemption and group.plan:  # optional pods do not upset a preemption
        return any(pod.uid not in planned for pod in batch.required)
    return not pods <= planned
