"""Gives waiting groups their turn, in order of priority then age, and records what is decided for each."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import count

from webhook.model.resources import add, total
from webhook.model.workloads import Ref
from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Reserved, Snapshot
from webhook.scheduling.claims import Claims, overtakers
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.holds import Holds
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.plan import Circumstances, Decision, decide, summed
from webhook.scheduling.planner.preemption import exceeds_budget
from webhook.scheduling.podgroup.group import GroupKey, Hold, PodGroup, Preemption, PreemptionKind
from webhook.scheduling.podgroup.members import Batch, batch_of
from webhook.scheduling.podgroup.rollouts import outdated_pods
from webhook.scheduling.podgroup.timeouts import FUTURE_SECONDS, note_progress, note_refusal
from webhook.scheduling.protocol.feasibility import vouched_for
from webhook.scheduling.vacancies import Vacancies
from webhook.scheduling.waits import LACK_OF_ROOM, Reason, Wait

MAX_FUTURES_HELD = 64  # no quota has admitted them yet

# A finished job's pods go one by one. Without a pause a small job would always get in ahead of an earlier, larger one.
_QUIET_SECONDS = 1.0
_MAX_PAUSE_SECONDS = 5.0
_MOVE_INTERVAL = 10.0  # between moves in one namespace
_MOVE_REST = 600.0  # before a workload that took part in a move is moved again


class Waitlist:
    def __init__(self, cache: ClusterCache, replacements: Replacements, reserve: Callable[[str], Reserved]) -> None:
        self.cache = cache
        self.replacements = replacements
        self.holds = Holds(cache)
        self.claims = Claims(cache)
        self.vacancies = Vacancies(cache)
        self.groups: dict[GroupKey, PodGroup] = {}
        self.active: set[PodGroup] = set()  # those with an unbound pod or a hold
        self.stale: set[PodGroup] = set()  # their last decision may no longer be right
        self.changed: set[PodGroup] = set()  # their reports may be out of date
        self.last_departure = float("-inf")
        self._reserve = reserve
        self._arrivals = count()
        self._moved_at: dict[Ref, float] = {}

    def group(self, key: GroupKey) -> PodGroup:
        if key not in self.groups:
            self.groups[key] = PodGroup(key, next(self._arrivals))
        return self.groups[key]

    def touch(self, group: PodGroup, now: float) -> None:
        """Call after any change to the group, or to what it waits for."""
        self.changed.add(group)
        if group.unbound or group.holds:
            self.active.add(group)
            if group not in self.stale:
                self.stale.add(group)
                group.stale_since = now
            return
        self.claims.set(group, {}, now)
        self.active.discard(group)
        self.stale.discard(group)
        group.rest()
        if not group.pods and not group.workloads:
            self.groups.pop(group.key, None)
            self.changed.discard(group)

    def snapshot(self, group: PodGroup) -> Snapshot:
        reserved = self._reserve("" if group.is_job else str(group.key))
        vacated = self.vacancies.kept_from(group)
        promised = {node: total(task.request for task in tasks) for node, tasks in vacated.items()}
        for node, amount in reserved.promised.items():
            add(promised.setdefault(node, {}), amount)
        return Snapshot(self.cache, Reserved(self.claims.ahead_of(group), promised, reserved.backed, vacated))

    def settle(self, now: float, before: PodGroup | None = None, most: int | None = None) -> bool:
        """Decides the stale groups that are due, or those ahead of one. Returns whether `most` cut that short."""
        done: set[PodGroup] = set()
        while True:
            self._wake_for_freed_room(now)
            ahead = (g for g in self.stale - done if before is None or g.rank < before.rank)
            due = sorted((group for group in ahead if self._is_due(group, now)), key=lambda group: group.rank)
            for group in due:
                if len(done) == most:
                    return True
                done.add(group)
                self._attempt(group, now)
                if self.cache.freed:
                    break
            else:
                return False

    def decide_now(self, group: PodGroup, now: float) -> None:
        self.settle(now, before=group)
        if group in self.stale and self._is_due(group, now):
            self._attempt(group, now)

    def confirm(self, group: PodGroup, signature: PodSignature, now: float) -> None:
        """kube-scheduler accepts the nodes that are held for that shape."""
        if signature not in group.confirmed and not group.broken:
            group.confirmed.add(signature)
            note_progress(group, now)
            self.changed.add(group)

    def call_off(self, group: PodGroup, cause: str, now: float) -> None:
        """The API server has refused something without which the group's evictions would be for nothing."""
        if group.evicts:
            self._call_off_moves(group.preemption)
            self.holds.drop_open(group)
            note_refusal(group, cause, now, is_binding=False)
            self.touch(group, now)

    def check_preemption(self, group: PodGroup, now: float) -> None:
        """Until its first eviction, a preemption is dropped if the job fits without it, or a budget now forbids it."""
        cache, preemption = self.cache, group.preemption
        if (
            preemption is None
            or preemption.means is not PreemptionKind.PRIORITY
            or preemption.has_begun(cache.is_staying)
        ):
            return
        if group.broken or not preemption.victims:
            return
        held = [(hold.pod, hold.node) for hold in group.open_holds]
        pods, snapshot = [pod for pod, _ in held], self.snapshot(group).without((), held)
        is_forbidden = exceeds_budget(cache, preemption.victims, self._victims_of_others(group))
        if is_forbidden or (pods and FitProblem(cache, pods, group.placed, group.filter_results).place(pods, snapshot)):
            group.broken = True
            self.touch(group, now)

    def restore_futures(self, group: PodGroup, now: float) -> None:
        """After a restart. No pod records the room that was kept for those that do not exist yet."""
        if group.broken or not any(w.ordered or w.leader_first for w in group.workloads.values()):
            return
        last_bound = max((pod.bound_at if pod.node else now for pod, _ in group.placed), default=None)
        if last_bound is None or now > last_bound + FUTURE_SECONDS:
            return
        if isinstance(batch := batch_of(group), Batch) and batch.futures:
            group.asked = group.whole = True
            self._plan(group, batch, now)
            self.touch(group, now)

    def check_node(self, node: str, now: float, *, changed: bool = False) -> None:
        """After a pod has landed on the node, or the node has changed: is the room that is held there still good?"""
        if node not in self.cache.usage.reserved_nodes:
            return
        doomed = (victim for g in self.active if g.preemption for victim in g.preemption.victims if victim.node == node)
        snapshot = Snapshot(self.cache, Reserved()).without(
            v for v in doomed if v.uid in self.cache.bound_in(v.namespace)
        )
        for pod in list(self.cache.usage.held(node)):
            group = self.groups[pod.job or pod.uid]
            hold = group.holds[pod.uid]
            if (hold.assumed_at is None or hold.is_inherited) and (changed or not snapshot.is_intact(pod, node)):
                group.broken = True
                self.touch(group, now)

    def _is_due(self, group: PodGroup, now: float) -> bool:
        if not group.asked or now < group.not_before:
            return False
        settling = now < self.last_departure + _QUIET_SECONDS and now < group.stale_since + _MAX_PAUSE_SECONDS
        return not (
            settling and _lacks_room(group) and any(_lacks_room(g) and g.rank < group.rank for g in self.active)
        )

    def _wake_for_freed_room(self, now: float) -> None:
        freed, self.cache.freed = self.cache.freed, set()
        for group in list(self.active) if freed else ():
            self.check_preemption(group, now)
            if group.wait and group.wait.reason is not Reason.WaitingForPods and group not in self.stale:
                rules = {pod.spec.node_rules for pod in group.pending}
                if any(not self.cache.admitting(rule).isdisjoint(freed) for rule in rules) or group.filter_results:
                    self.touch(group, now)

    def _attempt(self, group: PodGroup, now: float) -> None:
        self.stale.discard(group)
        self.changed.add(group)
        group.outdated = {pod.uid for pod in outdated_pods(group)}
        batch = batch_of(group)
        group.whole = isinstance(batch, Batch)
        if isinstance(batch, Wait):
            is_suspended = any(workload.suspended for workload in group.workloads.values())
            if not group.placed or is_suspended or batch.reason is Reason.BindingRefused:
                self.holds.drop_open(group)
            group.wait = batch
            self.claims.set(group, {}, now)
        elif self._needs_plan(group, batch):
            self._plan(group, batch, now)
        elif all(pod.uid in group.holds for pod in group.pending):
            group.wait = None

    def _needs_plan(self, group: PodGroup, batch: Batch) -> bool:
        pods = {pod.uid for pod in (*batch.required, *batch.optional)}
        held = {hold.pod.uid for hold in group.open_holds}
        if group.broken or held - pods - {pod.uid for pod in batch.futures}:
            return True
        if held and any(pod.uid not in held for pod in batch.futures[: MAX_FUTURES_HELD // 2]):
            return True
        return not pods <= held and not (group.preemption and all(pod.uid in held for pod in batch.required))

    def _plan(self, group: PodGroup, batch: Batch, now: float) -> None:
        before = {hold.pod.uid: hold.node for hold in group.open_holds}
        for uid in before:
            self.holds.remove(group, uid)
        self._call_off_moves(group.preemption)
        pods = [*batch.required, *batch.optional, *batch.futures]
        decision, instead = Decision(), None
        if pods:
            given = self._circumstances(group, pods[0], now)
            decision = decide(group, batch, given)
            if decision.wait or decision.preemption:
                instead = self._instead_of_early_plans(group, batch, given, now)
            decision = instead or decision

        # Only held room is guarded, and a leader's followers all come at once.
        holds_all = decision.preemption or any(workload.leader_first for workload in group.workloads.values())
        unheld = [] if holds_all else batch.futures[MAX_FUTURES_HELD:]
        futures = {pod.uid for pod in batch.futures}
        for pod in pods[: len(pods) - len(unheld)]:
            if pod.uid in decision.nodes:
                self.holds.add(group, Hold(pod, decision.nodes[pod.uid], is_future=pod.uid in futures))
        after = {hold.pod.uid: hold.node for hold in group.open_holds}
        self.cache.freed.update(Counter(before.values()) - Counter(after.values()))
        moved = {group.holds[uid].pod.spec.signature for uid in after if before.get(uid) != after[uid]}
        group.confirmed -= moved
        self._take_over(group, decision, now)
        # kube-scheduler may not have offered nodes that others were nominated to, so this call must confirm nothing.
        group.wait, group.broken = decision.wait, bool(instead or (decision.wait and group.has_inherited))
        if group.wait and group.refused:
            text = f"{group.wait.message} No pod is evicted for it, because {group.refused.cause}."
            group.wait = group.wait._replace(message=text)
        if group.broken:
            self.touch(group, now)
        self.claims.set(group, decision.claim or summed(unheld, decision.nodes), now)
        self.vacancies.close(group)
        if moved:
            group.giving_back.clear()
            group.gave_back = False
            group.attempt += 1
            note_progress(group, now)

    def _instead_of_early_plans(
        self, group: PodGroup, batch: Batch, given: Circumstances, now: float
    ) -> Decision | None:
        """Nobody waits, or is evicted, for the sake of a later job that kube-scheduler has yet to reach."""
        later = [other for other in self.active if other.is_early and not other.preemption and other.rank > group.rank]
        held = [(hold.pod, hold.node) for other in later for hold in other.holds.values()]
        decision = (
            decide(group, batch, replace(given, snapshot=given.snapshot.without((), held))) if held else Decision()
        )
        nodes = set(decision.nodes.values())
        displaced = [other for other in later if any(hold.node in nodes for hold in other.holds.values())]
        if decision.wait or not displaced:
            return None
        for other in displaced:
            self.holds.drop_open(other)
            other.rest()
            self.touch(other, now)
        group.displaced_at = now
        return decision

    def _take_over(self, group: PodGroup, decision: Decision, now: float) -> None:
        old, new = group.preemption, decision.preemption
        evicted = old and old.means is PreemptionKind.PRIORITY and old.is_ours and old.has_begun(self.cache.is_staying)
        if evicted and old is not new:
            group.preempt_from = now + 30 * 2 ** min(group.failures, 5)  # its victims' room was lost to someone else
            group.failures += 1
        group.preemption = new
        if new and new.means is PreemptionKind.HANDOVER:
            # On full nodes kube-scheduler calls nobody, so there is no confirmation to wait for.
            group.confirmed = {hold.pod.spec.signature for hold in group.open_holds}
        elif new and new is not old:
            group.confirmed |= vouched_for(self.cache, group)
        if new and new is not old and new.moves:
            for pod, node in new.moves:
                self.replacements.keep(pod, node, moving=True)
                self._moved_at[pod.spec.family] = now

    def _call_off_moves(self, preemption: Preemption | None) -> None:
        for pod, _ in preemption.moves if preemption and not preemption.has_begun(self.cache.is_staying) else ():
            self.replacements.cancel(pod.uid)
            self._moved_at.pop(pod.spec.family, None)

    def check_takeover(self, group: PodGroup, now: float) -> None:
        """A victim may be stuck. And until the first is evicted, the room where each is to go may be lost."""
        preemption = group.preemption
        assert preemption is not None
        lost = preemption.means is PreemptionKind.PRIORITY and any(
            victim.uid in self.cache.stuck for victim in preemption.victims
        )
        if preemption.moves and not preemption.has_begun(self.cache.is_staying):
            snapshot = Snapshot(self.cache, self._reserve(""))
            lost = not all(self.cache.is_up(node) and snapshot.is_intact(pod, node) for pod, node in preemption.moves)
            preemption.is_secured = all(self.replacements.is_secured(pod.uid) for pod, _ in preemption.moves)
        if lost:
            group.broken = True
            self.touch(group, now)

    def _circumstances(self, group: PodGroup, pod: PodInfo, now: float) -> Circumstances:
        spot = None if group.is_job else self.replacements.for_heir(pod)
        self._moved_at = {owner: at for owner, at in self._moved_at.items() if now < at + _MOVE_REST}
        lately = [at for owner, at in self._moved_at.items() if owner.namespace == pod.namespace]
        move_at = max(lately, default=float("-inf")) + _MOVE_INTERVAL
        if now < move_at:
            group.look_again = move_at
        elif now < group.preempt_from:
            group.look_again = group.preempt_from
        may_evict = group.refused is None
        may_move = may_evict and self.cache.settings.moves and now >= move_at
        return Circumstances(
            snapshot=self.snapshot(group),
            spot=spot.node if spot else None,
            may_preempt=may_evict and now >= group.preempt_from,
            # A pod that was itself moved moves nobody, so there is no cascade.
            may_move=may_move and pod.spec.family not in self._moved_at,
            being_moved={uid for uid, spot in self.replacements.open.items() if spot.moving},
            resting=self._moved_at.keys(),
            overtakers=lambda: overtakers(group, self.groups.values()),
            others_victims=lambda: self._victims_of_others(group),
        )

    def _victims_of_others(self, group: PodGroup) -> list[PodInfo]:
        """Those that still run, so their disruption budgets do not show them yet."""
        takeovers = (other.preemption for other in self.active if other.preemption and other is not group)
        return [victim for preemption in takeovers for victim in preemption.victims if self.cache.is_staying(victim)]


def _lacks_room(group: PodGroup) -> bool:
    return group.wait is not None and group.wait.reason in LACK_OF_ROOM and not group.holds
