"""Applies each change in the cluster to the cache and the pod groups, and requeues the groups that it may concern.

Freed capacity is not handled here: the cache reports it, and the queue's hints decide whom it wakes.
"""

from webhook.model import keys
from webhook.model.objects import DisruptionBudget
from webhook.model.volumes import PersistentVolume, StorageClass, VolumeClaim
from webhook.model.workloads import POD, Workload
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.anchors import Anchor
from webhook.scheduling.cache.anti_affinity import anti_affinity_selectors
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.delays import DelayChange
from webhook.scheduling.cache.reservations import NominatedPod, PlannedPod, StarvedJob
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.cycle.preemptions import Preemptions
from webhook.scheduling.failover.controller import FailoverController
from webhook.scheduling.podgroup.feasibility import CACHE_LAG_SECONDS, has_capacity, without_node
from webhook.scheduling.podgroup.group import PodGroup, group_key
from webhook.scheduling.podgroup.restarts import ends_attempt
from webhook.scheduling.podgroup.state import PodGroups
from webhook.scheduling.podgroup.status import StatusTracker
from webhook.scheduling.probing import Probing
from webhook.scheduling.queue.queue import SchedulingQueue

_NOMINATION_SECONDS = 120.0  # by then its victims are stuck
_ASK_SECONDS = 1.0  # kube-scheduler usually comes by itself, unless it saw the node before we did


class EventHandlers:
    def __init__(
        self,
        cache: ClusterCache,
        queue: SchedulingQueue,
        groups: PodGroups,
        statuses: StatusTracker,
        preemptions: Preemptions,
        failover: FailoverController,
        probing: Probing,
    ) -> None:
        self._cache = cache
        self._queue = queue
        self._groups = groups
        self._statuses = statuses
        self._preemptions = preemptions
        self._failover = failover
        self._probing = probing
        self.pods: dict[str, PodInfo] = {}

    def node(self, name: str, node: NodeInfo | None) -> None:
        cache, old = self._cache, self._cache.nodes.get(name)
        if node == old:
            return
        delays, anchors = cache.set_node(name, node)
        for change in delays:
            self.delays(change)
        self.anchors(anchors)
        self._failover.see_node(name, old)
        self._probing.see_node(name)
        for group in list(self._groups.waiting):
            self._doubt_filter_results(group, name)
        is_same = old and node and (old.labels, old.taints, old.down) == (node.labels, node.taints, node.down)
        self._check_plans_on(name, f"node {name} has changed", is_lost=not is_same)
        self._queue.note_node(name)
        for key in list(cache.reservations.owners(StarvedJob)):
            if name in cache.reservations.of(StarvedJob, key):
                self._groups.requeue(self._groups.by_key[key], f"node {name} has changed")

    def _doubt_filter_results(self, group: PodGroup, node: str) -> None:
        """kube-scheduler may judge a changed node differently. If it has just refused others, it is asked first.

        In a burst of new nodes, each guess that it accepts them would cost a plan, and nominations to take back.
        """
        cache = self._cache
        for signature, old in list(group.state.filter_results.items()):
            new = without_node(old, node)
            is_refusing = group.wait and not group.plan and new.refused and cache.now < old.at + CACHE_LAG_SECONDS
            if is_refusing and has_capacity(cache, group, signature, node):
                self._groups.schedule_wake(group, min(group.state.wake_at, cache.now + _ASK_SECONDS))
                new = new._replace(refused=new.refused | {node}, presumed=new.presumed | {node})
                self._groups.record_filter_result(group, signature, new)
            elif new != old:
                self._groups.record_filter_result(group, signature, new)

    def delays(self, change: DelayChange) -> None:
        cause = f"delays to node {change.node} have changed"
        self._failover.see_delays(change)
        for group in self._planned_groups():
            limits = {limit for planned in group.unassumed if (limit := planned.pod.spec.intent.peers) is not None}
            if limits:
                members = [*group.placed, *((planned.pod, planned.node) for planned in group.unassumed)]
                limits.update(limit for pod, _ in group.placed if (limit := pod.spec.intent.peers) is not None)
                nodes = {node for _, node in members}
                if change.crosses(min(limits), nodes, nodes):
                    self._groups.invalidate(group, cause)
        for group, demand in self._queue.demands():
            if any(self._is_concerned(group, pod, change) for pod, _ in demand.pod_sets):
                self._groups.requeue(group, cause)

    def _is_concerned(self, group: PodGroup, pod: PodInfo, change: DelayChange) -> bool:
        intent = pod.spec.intent
        if change.pairs is None:  # the queue's hints judge the node as a place to go
            return any(change.node in self._cache.anchors.nodes(bound, pod) for bound in intent.anchored)
        if intent.bounds and self._cache.settings.moves and self._failover.is_crossed_by(change):
            return True  # a pod that it could move may have somewhere to go
        if intent.peers is not None and change.crosses(intent.peers):
            return True
        # A wait for being too far names the least delay.
        shown = group.wait.facts.get("delay") if group.wait else None
        for bound in intent.anchored:
            limits = (bound.limit,) if shown is None else (bound.limit, shown - 1, shown)
            if any(change.crosses(limit, self._cache.anchors.nodes(bound, pod)) for limit in limits):
                return True
        return False

    def anchors(self, changed: set[Anchor]) -> None:
        """These anchors now stand for other pods or nodes."""
        if not changed:
            return
        self._failover.see_anchors()
        self._probing.see_anchors()
        waiting = [(group, pod) for group, demand in self._queue.demands() for pod, _ in demand.pod_sets]
        planned = [(group, each.pod) for group in self._planned_groups() for each in group.unassumed]
        for group, pod in (*waiting, *planned):
            own = {(pod.namespace, bound.kind, bound.name) for bound in pod.spec.intent.anchored}
            if own and (self._cache.settings.moves or own & changed):
                self._groups.requeue(group, "an anchor has changed")

    def budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        old = self._cache.budgets.get(namespace, {}).get(name)
        self._cache.set_budget(namespace, name, budget)
        self._preemptions.reconsider_all()
        if old is None or (budget and _allows_no_more(old, budget)):
            return
        for group, demand in self._queue.demands():
            may_preempt = demand.preempting is not None and not demand.is_beyond_preemption
            if demand.is_woken_by_all or (may_preempt and any(map(self._cache.outranks_any, group.pending))):
                self._groups.requeue(group, f"disruption budget {name} allows more")

    def claim(self, namespace: str, name: str, claim: VolumeClaim | None) -> None:
        index = self._cache.volumes
        is_new = (namespace, name) not in index.claims
        if index.set_claim(namespace, name, claim):
            self._failover.see_volumes()
        if is_new and claim and index.awaits_volume(namespace, name, claim):  # its pod may have been seen first
            for group in self._planned_groups():
                pods = (each.pod for each in group.unassumed if each.pod.namespace == namespace and not each.is_future)
                if any(pod.job and name in pod.claim_names for pod in pods):
                    self._groups.invalidate(group, f"volume claim {name} needs a local volume")

    def volume(self, name: str, volume: PersistentVolume | None) -> None:
        if self._cache.volumes.set_volume(name, volume):
            self._failover.see_volumes()
            if volume and volume.spec.storage_class_name in self._cache.volumes.static_classes:
                self._requeue_with_volumes(f"volume {name} has changed")

    def storage_class(self, name: str, storage_class: StorageClass | None) -> None:
        static = self._cache.volumes.static_classes
        if bool(storage_class and storage_class.is_static) != (name in static):
            static ^= {name}
            self._requeue_with_volumes(f"storage class {name} has changed")

    def _requeue_with_volumes(self, cause: str) -> None:
        for group, demand in self._queue.demands():
            if group.is_job and any(pod.spec.volumes for pod, _ in demand.pod_sets):
                self._groups.requeue(group, cause)

    def workload(self, old: Workload | None, new: Workload | None) -> None:
        if old and old.job and not (new and (new.job, new.uid) == (old.job, old.uid)):
            group = self._groups.get_or_create(old.job)
            group.remove_workload(old)
            self._groups.requeue(group, f"{old.ref} is gone")
        if new and new.job:
            group = self._groups.get_or_create(new.job)
            group.set_workload(new, old)
            if old and old.template != new.template and new.ref.kind != POD:
                self._groups.end_backoff(group, f"{new.ref} has a new template")
            else:
                self._groups.requeue(group, f"{new.ref} has changed")

    def pod(self, uid: str, pod: PodInfo | None) -> None:
        old = self.pods.pop(uid, None)
        if pod:
            self.pods[uid] = pod
        known = pod or old
        if known is None:
            return
        self._cache.untracked.see(uid, pod if pod and pod.is_counted_by_job else None, self._cache.now)
        was = old if old and not old.finished else None
        live = pod if pod and not pod.finished else None
        before = was if was and was.node else None
        after = live if live and live.node else None
        anchors = self._cache.move_pod(before, after)
        if self._cache.is_ours(known, keys.GUARD):
            self._cache.guards.see(uid, pod)
        elif self._cache.is_ours(known, keys.PLACEHOLDER):
            self._failover.see_placeholder(old, pod)
        else:
            if (old and old.workload) or (pod and pod.workload):
                self.workload(old.workload if old else None, pod.workload if pod else None)
            self._member(was if was and was.scheduling else None, live if live and live.scheduling else None)
            self._nominated_pod(was, live)
            self._failover.see_pod(uid, live)
            self._probing.see_pod(uid, live)
        if before or after:
            self._bound_pod(before, after)
        self.anchors(anchors)

    def _nominated_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        """Our scheduler cannot see another's nominations, and would plan on the capacity that its victims free."""
        table, before, after = self._cache.reservations, _nomination(old), _nomination(new)
        if before == after:
            return
        if old and (row := table.of(NominatedPod, before).get(old.uid)):
            table.remove(row)
            self._failover.see_capacity(before)
        if new and after:
            # From Kubernetes 1.35 a pod is nominated just before its devices are allocated, which a guard prevents.
            if self._cache.guards.is_bound_to(after) and self._cache.allocates(after, new.request):
                return
            table.put(NominatedPod(after, new.uid, after, new.request, expires=self._cache.now + _NOMINATION_SECONDS))
            self._failover.see_capacity(after)

    def _member(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old and (new is None or group_key(new) != group_key(old)):
            group = self._groups.get_or_create(group_key(old))
            self._statuses.forget_pod(group, old.uid)
            group.remove_pod(old.uid)
            self._failover.see_placed(old.uid, "")
            self._groups.remove_pod(group, old)
            old = None
        if new is None:
            return
        group = self._groups.get_or_create(group_key(new))
        was_unbound = new.uid in group.unbound
        group.set_pod(new, self._cache.now)
        if ends_attempt(new):
            self._groups.set_restarting(group, True)
        if new.uid in group.unbound:
            self._unbound_member(group, old, new)
        elif was_unbound:
            self._failover.see_placed(new.uid, new.node)
            self._groups.stop_waiting(group, new)
        else:
            self._groups.requeue(group, f"pod {new.name} has changed")

    def _unbound_member(self, group: PodGroup, old: PodInfo | None, pod: PodInfo) -> None:
        if old is None:
            self._groups.add_pending(group, pod)
        elif old.spec.signature != pod.spec.signature and pod.uid in group.plan:
            self._groups.invalidate(group, f"pod {pod.name} has changed")
        # A failed attempt clears a nomination, which in a handover may be all that keeps the capacity.
        if group.preemption and old and old.nominated and not pod.nominated:
            self._statuses.note_nomination_cleared(group, pod.uid)

        is_replacement = not group.is_job and bool(
            self._failover.replacements.assign(pod) or self._failover.departures.assign(pod)
        )
        is_attempted = pod.spec.tried or is_replacement
        is_first_attempt = is_attempted and (not group.state.is_attempted or group.state.is_speculative)
        if old and _same_standing(old, pod) and not is_first_attempt:
            self._statuses.note_change(group)
        else:
            self._groups.requeue(group, f"pod {pod.name} is pending", is_attempted=is_attempted)

    def _bound_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        pod = new or old
        assert pod is not None
        has_departed = old is not None and (new is None or (new.terminating and not old.terminating))
        is_altered = old is None or new is None or (old.request, old.labels) != (new.request, new.labels)
        if new and is_altered:
            self._check_plans_on(pod.node, f"pod {pod.name} has taken capacity on node {pod.node}")
        if old is None:
            if pod.scheduling:
                self._queue.note_bound(pod)
            self._explain_refusals(pod.node)
            self._unconfirm_plans_near(pod)
        if has_departed or is_altered:
            self._failover.see_usage(pod, has_departed=has_departed, is_gone=new is None)

    def _check_plans_on(self, node: str, cause: str, *, is_lost: bool = False) -> None:
        """Invalidates the plans whose pods no longer fit the node. A binding that is on its way cannot be stopped."""
        cache = self._cache
        if node not in cache.usage.planned_nodes:
            return
        victims = (victim for _, preemption in self._preemptions.all() for victim in preemption.victims)
        snapshot = Snapshot(cache).without(pod for pod in victims if pod.node == node and cache.is_bound(pod))
        for pod in list(cache.usage.planned(node)):
            group = self._groups.by_key[group_key(pod)]
            planned = group.plan[pod.uid]
            if (not planned.is_assumed or planned.is_recovered) and (is_lost or not snapshot.is_intact(pod, node)):
                self._groups.invalidate(group, cause)

    def _explain_refusals(self, node: str) -> None:
        """A pod has landed on the node. If kube-scheduler has just refused the node, it only saw that pod sooner."""
        for group in list(self._groups.with_refused_nodes):
            for signature, result in list(group.state.filter_results.items()):
                is_recent = node in result.refused and self._cache.now < result.at + CACHE_LAG_SECONDS
                if is_recent and not has_capacity(self._cache, group, signature, node):
                    self._groups.record_filter_result(
                        group, signature, result._replace(refused=result.refused - {node})
                    )
                    if group.wait:
                        self._groups.requeue(group, f"a pod has landed on node {node}")

    def _unconfirm_plans_near(self, pod: PodInfo) -> None:
        """A newly bound pod's anti-affinity may rule out planned nodes. Confirm those plans again."""
        cause = f"pod {pod.name} has an anti-affinity to its pods"
        for selector in anti_affinity_selectors(pod):
            for group in self._planned_groups():
                if group.key == pod.job or group.preemption:
                    continue
                selected = [planned for planned in group.plan.values() if selector.matches(planned.pod.labels)]
                if any(planned.is_recovered for planned in selected):
                    self._groups.invalidate(group, cause)
                signatures = {planned.pod.spec.signature for planned in selected if not planned.is_assumed}
                for signature in signatures & group.state.assignment.confirmed:
                    self._groups.unconfirm(group, signature, cause)

    def _planned_groups(self) -> list[PodGroup]:
        return [self._groups.by_key[key] for key in self._cache.reservations.owners(PlannedPod)]


def _nomination(pod: PodInfo | None) -> str:
    return pod.nominated if pod and not pod.node and not pod.terminating and not pod.scheduling else ""


def _allows_no_more(old: DisruptionBudget, new: DisruptionBudget) -> bool:
    return old.spec == new.spec and new.status.disruptions_allowed <= old.status.disruptions_allowed


def _same_standing(old: PodInfo, new: PodInfo) -> bool:
    """Whether an update, such as our own status write, leaves the group's decision alone."""
    one, other = old.spec, new.spec
    if (one.fault, one.claim_error, one.missing_claim) != (other.fault, other.claim_error, other.missing_claim):
        return False
    return (one.signature, one.gated, old.labels) == (other.signature, other.gated, new.labels)
