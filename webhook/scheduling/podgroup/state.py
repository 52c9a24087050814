"""Every change to a pod group's state and reservations, as a named transition.

Each that can change the phase ends in `_finish`, which alone sets it, and records the transition.
"""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import count
from typing import NamedTuple, Protocol

from webhook.model.resources import Resources
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.actions import GroupKey
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import DepartedTask, PlannedPod, StarvedJob
from webhook.scheduling.planner.inputs import FilterResult, Preemption, PreemptionKind
from webhook.scheduling.podgroup.group import Assignment, GroupState, Phase, PodGroup, Refusal
from webhook.scheduling.podgroup.members import future_uid, suits_future
from webhook.scheduling.podgroup.stand_ins import PAUSE_SECONDS
from webhook.scheduling.podgroup.workers import awaits_workers
from webhook.scheduling.waits import Wait

_ASSUMED_SECONDS = 60.0
_VOLUME_BINDING_SECONDS = 630.0  # kube-scheduler waits up to 600 for volumes between choosing a node and binding
_IN_FLIGHT_SECONDS = 5.0  # for the binding of a pod whose node is kube-scheduler's choice
_MIN_DEPARTED_SECONDS = 30.0
_MAX_DEPARTED_SECONDS = 630.0  # a Job's longest backoff is 600
_RESTART_SECONDS = 400.0  # the longest backoff between a job's attempts is 300
# Some pods never end, so a starved job's reservation lapses. Each lasts twice as long, to outwait any job that ends.
_FIRST_STARVATION_SECONDS = 900.0
_MAX_BACKOFF_SECONDS = 600.0
_MAX_UNLOGGED = 4096


class Transition(NamedTuple):
    group: str
    name: str
    cause: str
    old: Phase
    new: Phase


class Queue(Protocol):
    def add(self, group: PodGroup) -> None: ...

    def remove(self, group: PodGroup) -> None: ...


class PodGroups:
    """All pod groups. `on_change` is called after every transition."""

    def __init__(self, cache: ClusterCache, queue: Queue, on_change: Callable[[PodGroup], None]) -> None:
        self._cache = cache
        self._reservations = cache.reservations
        self._queue = queue
        self._on_change = on_change
        self._arrivals = count()
        self.by_key: dict[GroupKey, PodGroup] = {}
        # Indexes. Each is a dict for its order.
        self.waiting: dict[PodGroup, None] = {}  # every group that is not scheduled
        self.in_phase: dict[Phase, dict[PodGroup, None]] = {phase: {} for phase in Phase}
        self.acting: dict[PodGroup, None] = {}  # the groups that need guards, stand-ins or evictions
        self.with_refused_nodes: dict[PodGroup, None] = {}
        self.unlogged: deque[Transition] = deque(maxlen=_MAX_UNLOGGED)
        self.counts: Counter[tuple[str, Phase]] = Counter()  # by transition and the phase that it led to

    def get_or_create(self, key: GroupKey) -> PodGroup:
        if key not in self.by_key:
            self.by_key[key] = PodGroup(key, next(self._arrivals), self._reservations)
        return self.by_key[key]

    # Changes to the members, and to what the group waits for.

    def requeue(self, group: PodGroup, cause: str, *, is_attempted: bool = False) -> None:
        """The group's last decision may no longer be right."""
        if is_attempted:
            group.state.is_attempted, group.state.is_speculative = True, False
        self._finish(group, "requeue", cause, requeue=True)

    def add_pending(self, group: PodGroup, pod: PodInfo) -> None:
        """A new pod takes over the node that was reserved for it before it existed."""
        future = group.plan.get(future_uid(pod.owner, pod.spec.ordinal))
        if future is None:
            return
        self._reservations.consume(future)
        self._reservations.put(PlannedPod(group.key, pod.uid, future.node, pod.request, pod))
        group.state.assignment.confirmed.discard(pod.spec.signature)
        if not suits_future(self._cache, future, pod):
            self.invalidate(group, f"pod {pod.name} differs from the pod that was planned in its place")

    def stop_waiting(self, group: PodGroup, pod: PodInfo) -> None:
        """A pending pod has been bound, or is terminating."""
        planned = group.plan.get(pod.uid)
        self._note_progress(group)
        if pod.node and not group.unbound:
            group.state.stranded_at = group.state.releases_at = None
        if planned and planned.node == pod.node:
            self._reservations.consume(planned)
        else:
            self._reservations.remove(*([planned] if planned else []))
            if pod.node and group.unassumed:
                self.invalidate(group, f"pod {pod.name} was bound to node {pod.node}, against the plan")
        is_on_course = group.phase is Phase.BINDING and pod.node and group.unbound.keys() <= group.plan.keys()
        cause = f"pod {pod.name} is {'bound' if pod.node else 'terminating'}"
        self._finish(group, "bind", cause, requeue=not is_on_course or group.wait is not None, has_shrunk=True)

    def remove_pod(self, group: PodGroup, pod: PodInfo) -> None:
        """A task's capacity stays reserved: a waiting job that got in first would cost the whole job its nodes."""
        is_replaced = pod.is_replaceable and pod.spec.intent.all_or_nothing and not group.history.has_released
        if pod.node and group.is_job and is_replaced:
            seconds = min(max(self._cache.settings.give_back_after, _MIN_DEPARTED_SECONDS), _MAX_DEPARTED_SECONDS)
            expires = self._cache.now + (pod.grace + _RESTART_SECONDS if pod.spec.intent.restarts_job else seconds)
            self._reservations.put(DepartedTask(group.key, pod.uid, pod.node, pod.request, pod, expires=expires))
        if planned := group.plan.get(pod.uid):
            self._reservations.remove(planned)
        self._finish(group, "requeue", f"pod {pod.name} is gone", requeue=True)

    def set_restarting(self, group: PodGroup, is_restarting: bool) -> None:
        if is_restarting != group.history.is_restarting:
            group.history.is_restarting = is_restarting
            self._finish(group, "restart", "an attempt has ended" if is_restarting else "its nodes are no longer kept")

    def drop_departed(self, tasks: Iterable[DepartedTask]) -> None:
        """These tasks will not be replaced."""
        self._reservations.remove(*tasks)

    def recover(self, group: PodGroup, nodes: Iterable[tuple[PodInfo, str]]) -> None:
        """Forgets everything, and takes up the plan that the group's pods record."""
        self._reservations.remove(*group.plan.values(), *self._reservations.of(StarvedJob, group.key).values())
        is_attempted = any(pod.spec.tried for pod in group.pending)
        group.state = GroupState(group.phase, is_attempted=is_attempted, progress_at=self._cache.now)
        group.history.wake_serial += 1
        for pod, node in nodes:
            self._assume(PlannedPod(group.key, pod.uid, node, pod.request, pod, is_recovered=True))
            group.state.assignment.confirmed.add(pod.spec.signature)
        self._finish(group, "recover", "this extender has become the active one", requeue=True)

    # What the scheduling cycle decides.

    def mark_incomplete(self, group: PodGroup, wait: Wait, outdated: Set[str], *, keeps_plan: bool) -> None:
        if not keeps_plan:
            self._drop_plan(group)
        self._reserve_for_starved(group, {})
        group.state.is_complete, group.state.wait, group.state.outdated = False, wait, set(outdated)
        self._finish(group, "mark_incomplete", wait.summary)

    def keep_plan(self, group: PodGroup) -> None:
        state = group.state
        state.is_complete, state.outdated = True, set()
        if all(pod.uid in group.plan for pod in group.pending):
            state.wait = None
        self._finish(group, "keep_plan", "the group is complete")

    def replan(self, group: PodGroup, decide: Callable[[], "Outcome | None"]) -> None:
        """Calls `decide` with the unassumed part of the plan out of the way. If that returns None, it had no plan."""
        state, before = group.state, {planned.name: planned.node for planned in group.unassumed}
        with self._reservations.replacing(group.unassumed):
            outcome = decide()
            if outcome is None:
                self._finish(group, "requeue", "older groups go first", requeue=True)
                return
            for planned in outcome.plan:
                self._reservations.put(planned)
        moved = {planned.pod.spec.signature for planned in outcome.plan if before.get(planned.name) != planned.node}
        state.assignment.confirmed -= moved
        self._set_preemption(group, outcome.preemption)
        state.is_attempted, state.is_complete, state.outdated = True, True, set()
        state.wait, state.replan_at = outcome.wait, outcome.replan_at
        # kube-scheduler does not offer nodes that displaced pods are nominated to, so this call must confirm nothing.
        state.is_invalid = outcome.has_displaced or (outcome.wait is not None and group.has_recovered_plan)
        if outcome.has_displaced:
            group.history.displaced_at = self._cache.now
        self._reserve_for_starved(group, outcome.starved_of)
        self._reservations.remove(*self._reservations.of(DepartedTask, group.key).values())
        if moved:
            state.releasing, group.history.has_released = set(), False
            group.history.wake_serial += 1
            self._note_progress(group)
        if outcome.wait and not outcome.plan:
            self._finish(group, "mark_unschedulable", outcome.wait.summary, requeue=state.is_invalid)
            return
        victims = len(outcome.preemption.victims) if outcome.preemption else 0
        cause = f"planned pods: {len(outcome.plan)}, victims: {victims}"
        self._finish(group, "reserve", cause, requeue=state.is_invalid, is_notable=bool(moved))

    def set_stand_ins(self, group: PodGroup, stand_ins: Mapping[str, PodInfo]) -> None:
        if group.phase is not Phase.SCHEDULED and (stand_ins or group.state.stand_ins):
            group.state.stand_ins = stand_ins
            self._index(group, group.phase)

    def pause_stand_ins(self, groups: Iterable[PodGroup]) -> None:
        for group in [group for group in groups if group.state.stand_ins]:
            group.state.stand_ins_from = self._cache.now + PAUSE_SECONDS
            self.set_stand_ins(group, {})

    def invalidate(self, group: PodGroup, cause: str) -> None:
        group.state.is_invalid = True
        self._finish(group, "invalidate", cause, requeue=True)

    def speculate(self, group: PodGroup) -> None:
        group.state.is_attempted = group.state.is_speculative = True
        self._finish(group, "speculate", "kube-scheduler has just offered nodes for identical pods", requeue=True)

    def displace(self, group: PodGroup) -> None:
        """A speculative plan, or one for a leader's late workers, gives way to a group that is ahead in the queue."""
        self._drop_plan(group)
        group.state = GroupState(group.phase)
        self._finish(group, "displace", "an earlier group needs its nodes", requeue=True)

    # What kube-scheduler says and does.

    def mark_attempted(self, group: PodGroup, pod: PodInfo) -> None:
        """kube-scheduler is trying the pod, so any earlier attempt has failed and the pod is no longer assumed."""
        state, planned = group.state, group.plan.get(pod.uid)
        ends_backoff = state.backoff_until > self._cache.now and (
            not state.untried or pod.spec.signature in state.untried
        )
        is_news = not state.is_attempted or pod.scheduler not in group.schedulers or not (planned or state.wait)
        was_assumed = planned is not None and planned.is_assumed
        if planned and was_assumed:
            self._reservations.put(replace(planned, is_assumed=False, is_recovered=False, expires=math.inf))
        if ends_backoff:
            state.backoff_until = 0.0
        state.is_attempted, state.is_speculative = True, False
        group.schedulers.add(pod.scheduler)
        requeue = ends_backoff or is_news or (planned is not None and state.refusal is not None) or state.is_invalid
        if requeue or was_assumed:
            self._finish(group, "attempt", f"kube-scheduler is trying pod {pod.name}", requeue=requeue)

    def record_filter_result(self, group: PodGroup, signature: PodSignature, result: FilterResult | None) -> None:
        if result is None:
            group.state.filter_results.pop(signature, None)
        else:
            group.state.filter_results[signature] = result
        self._finish(group, "confirm", "kube-scheduler has offered nodes for each kind of pod")

    def stop_presuming(self, group: PodGroup) -> None:
        """The group is planned on the new nodes after all, without waiting for kube-scheduler's word on them."""
        results = group.state.filter_results
        for signature, result in results.items():
            results[signature] = result._replace(refused=result.refused - result.presumed, presumed=frozenset())
        self.requeue(group, "a later group would take a new node")

    def confirm(self, group: PodGroup, signatures: Set[PodSignature]) -> None:
        """kube-scheduler accepts the planned nodes of these pods."""
        confirmed = group.state.assignment.confirmed
        if not signatures <= confirmed and not group.state.is_invalid:
            confirmed.update(signatures)
            self._note_progress(group)
            self._finish(group, "confirm", "kube-scheduler accepts the planned nodes")

    def unconfirm(self, group: PodGroup, signature: PodSignature, cause: str) -> None:
        group.state.assignment.confirmed.discard(signature)
        group.state.filter_results.pop(signature, None)
        group.history.wake_serial += 1
        self._note_progress(group)
        self._finish(group, "unconfirm", cause)

    def assume(self, group: PodGroup, planned: PlannedPod, *, was_offered: bool = True) -> None:
        self._assume(planned)
        if was_offered and group.preemption:
            group.state.assignment.is_visible = True
        self._finish(group, "assume", f"pod {planned.pod.name} is being bound", has_shrunk=True)

    def exchange(self, group: PodGroup, one: PlannedPod, other: PlannedPod) -> None:
        """Two identical pods take each other's nodes."""
        with self._reservations.replacing([one, other]):
            self._reservations.put(replace(one, node=other.node))
            self._reservations.put(replace(other, node=one.node))
        self._finish(group, "exchange", f"topology spread admits pod {one.pod.name} to node {other.node} first")

    def leave_to_scheduler(self, group: PodGroup, pod: PodInfo, only_node: str | None) -> None:
        """A pod with no job has been passed for some nodes. With only one, it is assumed there."""
        with self._reservations.replacing(group.unassumed):
            self._drop_plan(group)
            if only_node:
                self._assume(PlannedPod(group.key, pod.uid, only_node, pod.request, pod))
        state = group.state
        state.wait, state.untried, state.backoff_until = None, frozenset(), self._cache.now + _IN_FLIGHT_SECONDS
        self._finish(group, "pass", "kube-scheduler chooses among the pod's nodes", requeue=True)

    def follow_scheduler(self, group: PodGroup, pod: PodInfo, node: str, victims: tuple[PodInfo, ...]) -> None:
        """kube-scheduler is about to evict these victims for a pod with no job."""
        self._drop_plan(group)
        self._reservations.put(PlannedPod(group.key, pod.uid, node, pod.request, pod))
        group.state.assignment = Assignment({pod.spec.signature}, Preemption(PreemptionKind.SCHEDULER, victims))
        group.state.wait = None
        self._note_progress(group)
        self._finish(group, "reserve", f"kube-scheduler's victims: {len(victims)}", is_notable=True)

    # The course of a preemption.

    def set_has_destinations(self, group: PodGroup, has_destinations: bool) -> None:
        group.state.assignment.has_destinations = has_destinations

    def begin_eviction(self, group: PodGroup) -> None:
        """From now on the plan is kept even if a better one turns up."""
        if group.preemption and not group.state.assignment.has_evicted:
            group.state.assignment.has_evicted = True
            self._finish(group, "evict", "the first victim is being evicted", is_notable=True)

    def clear(self, group: PodGroup) -> None:
        """Moves a preemption on, if its last victim is gone."""
        if group.preemption is None or not group.is_clearing or group.state.unchecked:
            return
        if not any(map(self._cache.is_bound, group.preemption.victims)):
            group.state.assignment.cleared_at = self._cache.now
            group.history.wake_serial += 1
            self._note_progress(group)
            self._finish(group, "clear", "the victims are gone")

    def refuse(self, group: PodGroup, cause: str, *, is_binding: bool) -> None:
        """The API server has refused a binding, or something without which evictions would be for nothing."""
        if not is_binding:
            self._drop_plan(group)
        group.state.refusal = Refusal(cause.rstrip("."), self._back_off(group, 10.0), is_binding)
        self._finish(group, "refuse", cause, requeue=True, is_notable=True)

    def has_begun(self, group: PodGroup) -> bool:
        """Whether a victim of the group's preemption has left, or been told to."""
        if group.preemption is None:
            return False
        return group.state.assignment.has_evicted or not all(map(self._cache.is_staying, group.preemption.victims))

    # Timeouts.

    def expire_plan(self, group: PodGroup, wait: Wait | None) -> None:
        """The plan has made no progress. With no `wait`, it held only pods that were never created."""
        state = group.state
        if wait:
            state.untried, state.wait, state.backoff_until = state.unchecked, wait, self._back_off(group, 15.0)
            group.history.preempt_from = max(group.history.preempt_from, state.backoff_until)
        self._drop_plan(group)
        self._finish(group, "expire", wait.summary if wait else "the pods to come never came", requeue=True)

    def end_backoff(self, group: PodGroup, cause: str) -> None:
        group.state.backoff_until, group.state.untried = 0.0, frozenset()
        self.requeue(group, cause)

    def retry(self, group: PodGroup) -> None:
        """Something that kept the last plan from evicting has run out."""
        state, now = group.state, self._cache.now
        if state.refusal and now >= state.refusal.until:
            state.refusal = None
        state.replan_at = math.inf
        self.requeue(group, "a backoff has ended")

    def lapse_starvation(self, group: PodGroup) -> None:
        if group.state.starved_at is not None:
            group.state.starvation_lapses += 1
            group.history.overtaken_from = self._cache.wall_time
            self._reserve_for_starved(group, {})
            self._finish(group, "lapse", "the pods in its way have not ended", requeue=True, is_notable=True)

    def schedule_wake(self, group: PodGroup, at: float) -> None:
        group.state.wake_at = at

    def wake(self, group: PodGroup) -> None:
        """Has kube-scheduler try the pods again."""
        group.history.wake_serial += 1
        group.state.wakes, group.state.wake_at = group.state.wakes + 1, math.inf
        self._finish(group, "wake", "kube-scheduler has not come back")

    def strand(self, group: PodGroup) -> None:
        group.state.stranded_at = self._cache.now
        self._finish(group, "strand", "the job is bound in part")

    def unstrand(self, group: PodGroup) -> None:
        state = group.state
        if state.releasing:
            group.history.has_released = False
        state.stranded_at, state.releases_at, state.releasing = None, None, set()
        self._finish(group, "unstrand", "the job lacks no task")

    def announce_release(self, group: PodGroup, at: float) -> None:
        group.state.releases_at = self._cache.wall_time + at - self._cache.now
        self._finish(group, "strand", "the job is still bound in part")

    def release(self, group: PodGroup) -> None:
        state = group.state
        state.stranded_at = state.releases_at = None
        state.releasing = {pod.uid for pod, _ in group.placed if pod.node and pod.is_replaceable}
        group.history.has_released = True
        self.drop_departed(list(self._reservations.of(DepartedTask, group.key).values()))
        self._finish(group, "release", "the job's missing pods do not fit beside its bound ones", is_notable=True)

    def _assume(self, planned: PlannedPod) -> None:
        seconds = _VOLUME_BINDING_SECONDS if planned.pod.spec.signature.claims else _ASSUMED_SECONDS
        self._reservations.put(replace(planned, is_assumed=True, expires=self._cache.now + seconds))

    def _drop_plan(self, group: PodGroup) -> None:
        """Assumed pods keep their nodes, because their bindings may be on their way."""
        self._reservations.remove(*group.unassumed)
        group.state.assignment = Assignment()
        group.state.is_invalid = group.state.is_invalid and group.has_recovered_plan

    def _set_preemption(self, group: PodGroup, new: Preemption | None) -> None:
        state, old = group.state, group.preemption
        if old is new:
            return
        if old and old.kind is PreemptionKind.PRIORITY and old.is_ours and self.has_begun(group):
            # The victims' capacity was lost to someone else.
            group.history.preempt_from = self._cache.now + 30 * 2 ** min(state.failures, 5)
            state.failures += 1
        state.assignment = Assignment(state.assignment.confirmed, new)

    def _reserve_for_starved(self, group: PodGroup, amounts: Mapping[str, Resources]) -> None:
        state = group.state
        if not amounts:
            state.starved_at = None
        elif state.starved_at is None:
            state.starved_at = self._cache.now
        expires = (state.starved_at or 0) + _FIRST_STARVATION_SECONDS * 2**state.starvation_lapses
        with self._reservations.replacing(self._reservations.of(StarvedJob, group.key).values()):
            for node, amount in amounts.items():
                self._reservations.put(StarvedJob(group.key, node, node, amount, group.rank, expires=expires))

    def _back_off(self, group: PodGroup, first: float) -> float:
        seconds = min(_MAX_BACKOFF_SECONDS, first * 2.0 ** min(group.state.failures, 10))
        group.state.failures += 1
        return self._cache.now + seconds

    def _note_progress(self, group: PodGroup) -> None:
        group.state.progress_at, group.state.wakes, group.state.wake_at = self._cache.now, 0, math.inf

    def _finish(
        self,
        group: PodGroup,
        name: str,
        cause: str,
        *,
        requeue: bool = False,
        is_notable: bool = False,
        has_shrunk: bool = False,
    ) -> None:
        """`has_shrunk` says that a pod has only left the unassumed part of the plan, so none can be newly unchecked."""
        state, old = group.state, group.phase
        if state.releasing:
            state.releasing = {uid for uid in state.releasing if uid in group.pods and not group.pods[uid].terminating}
        if state.unchecked or not has_shrunk:
            state.unchecked = unchecked_signatures(group)
        state.phase = phase_of(group)
        if state.phase is not old or is_notable:
            self.counts[name, state.phase] += 1
            self.unlogged.append(Transition(_described(group), name, cause, old, state.phase))

        if state.phase is Phase.SCHEDULED:
            self._reserve_for_starved(group, {})
            group.state = state = GroupState()
            self._queue.remove(group)
        elif requeue:
            self._queue.add(group)
        self._index(group, old)
        self._on_change(group)

    def _index(self, group: PodGroup, old: Phase) -> None:
        state = group.state
        self.in_phase[old].pop(group, None)
        _include(self.in_phase[state.phase], group, state.phase is not Phase.SCHEDULED)
        _include(self.waiting, group, state.phase is not Phase.SCHEDULED)
        has_actions = group.preemption or state.releasing or state.outdated or group.history.is_restarting
        _include(self.acting, group, bool(has_actions or state.stand_ins) or awaits_workers(group))
        _include(self.with_refused_nodes, group, any(result.refused for result in state.filter_results.values()))
        if not (group.pods or group.workloads or group.plan) and self.by_key.get(group.key) is group:
            self.drop_departed(list(self._reservations.of(DepartedTask, group.key).values()))
            self.acting.pop(group, None)
            del self.by_key[group.key]


class Outcome(NamedTuple):
    """What planning a group has led to."""

    plan: Sequence[PlannedPod]
    preemption: Preemption | None
    wait: Wait | None
    starved_of: Mapping[str, Resources]
    replan_at: float
    has_displaced: bool


def phase_of(group: PodGroup) -> Phase:
    state = group.state
    if state.releasing and not group.plan and not state.is_invalid:
        return Phase.RELEASING
    if not group.unbound and not group.plan:
        return Phase.SCHEDULED if state.stranded_at is None else Phase.INCOMPLETE
    if not state.is_attempted:
        return Phase.PENDING
    if state.is_invalid:
        return Phase.INVALIDATED
    if not state.is_complete:
        return Phase.INCOMPLETE
    if not group.plan:
        return Phase.UNSCHEDULABLE if state.wait else Phase.PENDING
    if state.unchecked:
        return Phase.RESERVED
    return Phase.PREEMPTING if group.is_clearing else Phase.BINDING


def unchecked_signatures(group: PodGroup) -> frozenset[PodSignature]:
    """Before an eviction, every kind of pod must be confirmed. Otherwise it is enough that each was offered nodes."""
    state = group.state
    specs = [planned.pod.spec for planned in group.plan.values() if not planned.is_assumed and not planned.is_future]
    specs = [spec for spec in specs if spec.signature not in state.assignment.confirmed]
    if not group.is_clearing:
        specs = [spec for spec in specs if spec.signature not in state.filter_results]
        # An affinity that the job's own pods will not meet may never be met, so the other pods wait for an offer.
        needy = {spec.signature for spec in specs if spec.needs_other_pod and spec.intent.all_or_nothing}
        unmet = needy - group.followers if needy and group.is_job else set()
        specs = [spec for spec in specs if not spec.awaits_pods or spec.signature in unmet]
    return frozenset(spec.signature for spec in specs)


def _include(index: dict[PodGroup, None], group: PodGroup, belongs: bool) -> None:
    if belongs:
        index[group] = None
    else:
        index.pop(group, None)


def _described(group: PodGroup) -> str:
    if isinstance(group.key, str):
        return next((f"pod {pod.namespace}/{pod.name}" for pod in group.pods.values()), f"pod {group.key}")
    return f"job {group.key.namespace}/{group.key.name}"
