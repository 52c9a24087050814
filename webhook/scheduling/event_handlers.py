"""Applies the cluster's changes to the ledger's parts, and marks what each may have put out of date."""

from collections import OrderedDict

from webhook.model import bounds, keys
from webhook.model.workloads import POD, Workload
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.anti_affinity import anti_affinity_selectors
from webhook.scheduling.failover.controller import FailoverController
from webhook.scheduling.podgroup import recovery as inheritance
from webhook.scheduling.podgroup import timeouts as timers
from webhook.scheduling.podgroup.group import PodGroup, group_key
from webhook.scheduling.protocol.feasibility import explain_refusal
from webhook.scheduling.queue import Waitlist

_MAX_TOMBSTONES = 4096
_INHERITED_SECONDS = 15.0  # kube-scheduler's longest backoff is 10
_ARRIVAL_SECONDS = 3.0  # for a controller to create a replacement


class Observer:
    def __init__(self, waitlist: Waitlist, failover: FailoverController) -> None:
        self._waitlist = waitlist
        self._cache = waitlist.cache
        self._failover = failover
        self.pods: dict[str, PodInfo] = {}
        self._guards: dict[str, PodInfo] = {}
        self._inherited_guards: set[str] = set()
        self._resumed_at = 0.0
        self.deleted: OrderedDict[str, None] = OrderedDict()  # kube-scheduler may still ask about one of these
        self._anchored: set[PodGroup] = set()  # those that may be waiting for another pod

    def node(self, name: str, node: NodeInfo | None, now: float) -> None:
        cache, old = self._cache, self._cache.nodes.get(name)
        if node == old:
            return
        was_up = cache.is_up(name)
        cache.set_node(name, node)
        if was_up != cache.is_up(name) and cache.measurements.node_came_or_went(name, now):
            self.readings_changed(now)
        for pod in cache.usage.bound(name) if not cache.is_up(name) else ():
            self._failover.backups.fail_over(pod)
        for group in self._waitlist.active:
            for seen in group.filter_results.values():
                seen.forget(name)
        self._waitlist.check_node(name, now, changed=True)
        self._reconsider_all(now, delays_changed=not (old and node and old.labels == node.labels))

    def readings_changed(self, now: float) -> None:
        self._cache.readings_changed()
        self._reconsider_all(now, delays_changed=True)

    def anchors_changed(self, namespace: str, now: float) -> None:
        self._anchored &= self._waitlist.active
        for group in self._anchored:
            if any(pod.namespace == namespace for pod in group.unbound.values()):
                self._waitlist.touch(group, now)
        self._failover.stale |= self._failover.watches(namespace)

    def budgets_changed(self, now: float) -> None:
        for group in list(self._waitlist.active):
            self._waitlist.check_preemption(group, now)
            if group.wait and (self._cache.settings.moves or any(map(self._cache.outranks_any, group.pending))):
                self._waitlist.touch(group, now)

    def workload(self, old: Workload | None, new: Workload | None, now: float) -> None:
        for workload, kept in ((old, False), (new, True)):
            if workload and workload.job:
                group = self._waitlist.group(workload.job)
                if kept:
                    group.workloads[workload.uid or str(workload.ref)] = workload
                else:
                    group.workloads.pop(workload.uid or str(workload.ref), None)
                group.known_rank = None
                if kept and old and old.template != workload.template and workload.ref.kind != POD:
                    group.not_before, group.doubted = 0.0, set()  # the edit may have mended what it was resting for
                if kept and old and old.wanted < workload.wanted and not group.unbound:
                    group.grew_from[old.ref] = old.wanted
                if kept or not new or new.job != workload.job:
                    self._waitlist.touch(group, now)

    def pod(self, uid: str, pod: PodInfo | None, now: float) -> None:
        old = self.pods.pop(uid, None)
        if pod:
            self.pods[uid] = pod
        elif old and old.scheduling:
            self.deleted[uid] = None
            if len(self.deleted) > _MAX_TOMBSTONES:
                self.deleted.popitem(last=False)
        was, live = (None if p is None or p.finished else p for p in (old, pod))
        before, after = (p if p and p.node else None for p in (was, live))
        self._cache.move_pod(before, after)
        known = pod or old
        if known and self._cache.is_ours(known, keys.GUARD):
            self._guards.pop(uid, None)
            self._guards |= {uid: pod} if pod else {}
        elif known and self._cache.is_ours(known, keys.PLACEHOLDER):
            self._failover.backups.see_placeholder(old, pod, now)
            self._failover.stale = True
            self._cache.freed.update([after.node] if after else [])  # a delay-bound pod may take it
        else:
            if (old and old.workload) or (pod and pod.workload):
                self.workload(old.workload if old else None, pod.workload if pod else None, now)
            self._regroup(was, live, now)
            self._failover.see(uid, live)
        if before or after:
            self._room_changed(before, after, now)

    def resume(self, now: float) -> None:
        """Forgets all plans, and takes up those that the pods' status records."""
        waitlist = self._waitlist
        self._failover.resume(now)
        self._inherited_guards, self._resumed_at = {pod.name for pod in self._guards.values()}, now
        for group in list(waitlist.groups.values()):
            waitlist.claims.set(group, {}, now)
            for uid in list(group.holds):
                waitlist.holds.drop(group, uid)
            group.rest()
            group.written.clear()
            group.attempt += 1
            group.asked = any(pod.spec.tried for pod in group.pending)
            for hold in inheritance.recorded_holds(group, now):
                waitlist.holds.add(group, hold)
                group.confirmed.add(hold.pod.spec.signature)
            timers.note_progress(group, now)
            waitlist.touch(group, now)
        for group in waitlist.active:  # once all the holds are counted
            group.broken = bool(group.holds) and not inheritance.is_sound(self._cache, group)
        for group in list(waitlist.groups.values()):
            waitlist.restore_futures(group, now)

    def removable_guards(self, now: float) -> set[str]:
        """Nobody knows whom the last extender's guards are for, so they stay until waiting pods have had their turn."""
        if now > self._resumed_at + (_INHERITED_SECONDS if self._waitlist.active else _ARRIVAL_SECONDS):
            self._inherited_guards.clear()
        return {pod.name for pod in self._guards.values()} - self._inherited_guards

    @property
    def nominated_guards(self) -> set[str]:
        return {pod.name for pod in self._guards.values() if pod.nominated and not pod.terminating}

    def _regroup(self, old: PodInfo | None, new: PodInfo | None, now: float) -> None:
        old, new = (pod if pod and pod.scheduling else None for pod in (old, new))
        if old and (new is None or group_key(new) != group_key(old)):
            self._leave(self._waitlist.group(group_key(old)), old, now)
            old = None
        if new:
            self._join(self._waitlist.group(group_key(new)), old, new, now)

    def _leave(self, group: PodGroup, pod: PodInfo, now: float) -> None:
        for index in (group.pods, group.unbound, group.written, group.unwritten):
            index.pop(pod.uid, None)
        group.giving_back.discard(pod.uid)
        group.known_rank = None
        if pod.node and group.is_job:
            self._waitlist.vacancies.note(group, pod, now)
        self._waitlist.holds.drop(group, pod.uid)
        self._waitlist.replacements.settled(pod.uid, bound=False)
        self._waitlist.touch(group, now)

    def _join(self, group: PodGroup, old: PodInfo | None, pod: PodInfo, now: float) -> None:
        waitlist = self._waitlist
        group.pods[pod.uid] = pod
        if old is None:
            group.known_rank, group.grew_at = None, now
        if pod.node or pod.terminating:
            self._stop_waiting(group, pod, now)
        else:
            group.unbound[pod.uid] = pod
            if old is None:
                waitlist.holds.inherit_future(group, pod)
            # A failed attempt clears a nomination, and in a handover that may be all that keeps the room.
            if group.preemption and old and old.nominated and not pod.nominated and pod.uid in group.written:
                group.written[pod.uid] = group.written[pod.uid]._replace(nominated="")
            group.broken |= old is not None and old.spec.signature != pod.spec.signature and pod.uid in group.holds
            if any(bound.kind != bounds.NODE for bound in pod.spec.intent.anchored):
                self._anchored.add(group)
            asked = pod.spec.tried or (not group.is_job and waitlist.replacements.for_heir(pod) is not None)
            group.is_early &= not asked
            if old and _same_standing(old, pod) and asked <= group.asked:
                waitlist.changed.add(group)
                return
            group.asked |= asked
        waitlist.touch(group, now)

    def _stop_waiting(self, group: PodGroup, pod: PodInfo, now: float) -> None:
        if pod.terminating:
            group.giving_back.discard(pod.uid)
        if group.unbound.pop(pod.uid, None) is None:
            return
        if pod.node:
            group.grew_from.pop(pod.owner, None)
        hold = self._waitlist.holds.remove(group, pod.uid)
        if hold and hold.node != pod.node:
            self._cache.freed.add(hold.node)
        group.broken |= bool(pod.node and group.open_holds) and (hold is None or hold.node != pod.node)
        self._waitlist.replacements.settled(pod.uid, bound=bool(pod.node))
        timers.note_progress(group, now)

    def _room_changed(self, old: PodInfo | None, new: PodInfo | None, now: float) -> None:
        waitlist, failover, cache = self._waitlist, self._failover, self._cache
        pod = new or old
        assert pod is not None
        departed = old is not None and (new is None or new.terminating > old.terminating)
        if departed and pod.node in cache.nodes and cache.nodes[pod.node].cordoned:
            failover.backups.fail_over(pod)  # a drain is a failure with notice
        if new is None:
            waitlist.replacements.forget(pod.uid)
        altered = old is None or new is None or (old.request, old.labels) != (new.request, new.labels)
        if departed:
            waitlist.last_departure = now
        if departed or (old and altered):
            cache.freed.add(pod.node)
        if new and altered:
            waitlist.check_node(pod.node, now)
        if new and old is None and new.domain_anti_affinity:
            self._doubt_plans_near(new, now)
        for group in list(waitlist.active) if old is None else ():
            if group.filter_results and explain_refusal(group, pod.node, now) and group.wait:
                waitlist.touch(group, now)
        if departed or altered:
            self.anchors_changed(pod.namespace, now)
            failover.stale |= failover.backups.uncovered > 0 or pod.node in cache.placeholders

    def _doubt_plans_near(self, shunning: PodInfo, now: float) -> None:
        """It may have closed a whole domain to jobs whose nodes were accepted before it came."""
        for selector in anti_affinity_selectors(shunning):
            for group in [g for g in self._waitlist.active if g.key != shunning.job and not g.preemption]:
                if any(hold.is_inherited and selector.matches(hold.pod.labels) for hold in group.holds.values()):
                    group.broken = True
                    self._waitlist.touch(group, now)
                pods = (hold.pod for hold in group.open_holds)
                for signature in {pod.spec.signature for pod in pods if selector.matches(pod.labels)} & group.confirmed:
                    group.confirmed.remove(signature)
                    group.filter_results.pop(signature, None)
                    group.attempt += 1
                    timers.note_progress(group, now)
                    self._waitlist.changed.add(group)

    def _reconsider_all(self, now: float, *, delays_changed: bool) -> None:
        self._failover.stale = True
        for group in list(self._waitlist.active):
            if delays_changed and any(hold.pod.spec.intent.peers is not None for hold in group.open_holds):
                group.broken = True
            self._waitlist.check_preemption(group, now)
            if group.wait or group.broken:
                self._waitlist.touch(group, now)


def _same_standing(old: PodInfo, new: PodInfo) -> bool:
    """Whether an update, such as our own status write, leaves the group's decision alone."""
    one, other = old.spec, new.spec
    return (one.signature, one.gated, one.fault, old.labels) == (other.signature, other.gated, other.fault, new.labels)
