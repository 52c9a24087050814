"""What the plans need done in the cluster, worked out afresh from their state: guards first, then evictions."""

from collections.abc import Iterable, Set

from webhook.model import keys
from webhook.model.resources import add
from webhook.scheduling.actions import Actions, Eviction, Evictions, GuardedCapacity, StandIn
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cycle.guards import for_late_worker, guards_for
from webhook.scheduling.planner.inputs import Preemption, PreemptionKind
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.restarts import kept_pods
from webhook.scheduling.podgroup.stand_ins import within_limit
from webhook.scheduling.podgroup.workers import awaits_workers

# If kube-scheduler has not bound a pod by now, it shares its process with the guard, which hides the node from it.
HANDOVER_SECONDS = 1.0


def desired_actions(
    cache: ClusterCache, groups: Iterable[PodGroup], guarded: GuardedCapacity, nominated_guards: Set[str]
) -> Actions:
    """`guarded` starts with the backup room that no placeholder holds."""
    actions, acting = Actions(), sorted(groups, key=lambda group: group.arrival)
    unguarded_groups = []  # Cluster Autoscaler counts a guard as a pod on its node, and a stand-in as one more
    for group in acting:
        if own := _own_evictions(group):
            actions.evictions[group.key] = Evictions(own)
        if is_bound_by_us(cache, group):
            actions.bindings += [(planned.pod, planned.node) for planned in group.plan.values() if planned.is_assumed]
        if group.preemption and _needs_guards(cache, group):
            priority_class = _guard_class(cache, group, group.preemption)
            for planned in group.plan.values():
                add(guarded.setdefault((planned.node, priority_class), {}), planned.request)
            _add_victims(cache, group, group.preemption, actions)
        elif group.history.is_restarting and cache.settings.dedicated:  # elsewhere a guard stops our own pods too
            for pod, node in kept_pods(cache, group):
                add(guarded.setdefault((node, pod.priority_class), {}), pod.request)
        elif awaits_workers(group) and cache.settings.dedicated:
            for planned in group.plan.values():
                request = for_late_worker(cache, planned.node, planned.request)
                add(guarded.setdefault((planned.node, planned.pod.priority_class), {}), request)
        else:
            unguarded_groups.append(group)
    actions.stand_ins = within_limit(unguarded_groups)
    missing = actions.stand_ins.keys() - cache.guards.names
    actions.missing_stand_ins = [
        StandIn(name, pod, *cache.devices.as_claim(pod.request))
        for name, pod in actions.stand_ins.items()
        if name in missing
    ]
    actions.guards = guards_for(cache, guarded)
    actions.missing_guards = {guard for guard in actions.guards if guard.name not in nominated_guards}
    # Until all of a plan's nodes are guarded, the victims' replacements would take them.
    unguarded = {guard.node for guard in actions.missing_guards}
    for group in acting:
        if group.preemption and any(planned.node in unguarded for planned in group.plan.values()):
            actions.evictions.pop(group.key, None)
    return actions


def is_bound_by_us(cache: ClusterCache, group: PodGroup) -> bool:
    return _is_hidden_by_guard(cache, group) and not group.is_job and all(map(cache.is_predictable, group.pending))


def is_still_victim(cache: ClusterCache, group: PodGroup, uid: str) -> bool:
    """For a preemption that has begun: whether it goes on, and the victim's own node is guarded."""
    if group.phase is not Phase.PREEMPTING or group.preemption is None:
        return False
    victim = next((victim for victim in group.preemption.victims if victim.uid == uid), None)
    if victim is None or not cache.is_staying(victim):
        return False
    guards = cache.guards
    return guards.is_bound_to(victim.node) or guards.schedulers_on(victim.node).issuperset(cache.other_schedulers)


def _own_evictions(group: PodGroup) -> list[Eviction]:
    text = "Evicted: the job cannot replace a lost task, so it releases its nodes and all its pods are scheduled again."
    own = [Eviction(group.pods[uid], "GaveBackRoom", text) for uid in sorted(group.state.releasing)]
    text = "Evicted: the pod has no node, and its StatefulSet's template has changed, so it is recreated from that."
    return own + [Eviction(pod, "Outdated", text) for uid, pod in group.unbound.items() if uid in group.state.outdated]


def _needs_guards(cache: ClusterCache, group: PodGroup) -> bool:
    """Once victims have left, their nodes stay guarded even while kube-scheduler checks a new kind of pod."""
    if not group.plan or (group.state.unchecked and group.is_clearing and not group.state.assignment.has_evicted):
        return False
    if is_bound_by_us(cache, group) or not _is_hidden_by_guard(cache, group):
        return True
    # Only kube-scheduler can bind these pods, so their nominations take over from the guard.
    existing = (planned for planned in group.plan.values() if not planned.is_future)
    return any(group.pods[planned.name].nominated != planned.node for planned in existing)


def _guard_class(cache: ClusterCache, group: PodGroup, preemption: Preemption) -> str:
    """In a shared scheduler a guard must not stop the pods that it is there for, so it has its victims' priority."""
    pods = [planned.pod for planned in group.plan.values()] if cache.settings.dedicated else preemption.victims
    if not pods or preemption.kind is PreemptionKind.HANDOVER:
        return keys.GUARD_CLASS
    return max(pods, key=lambda pod: pod.priority).priority_class


def _add_victims(cache: ClusterCache, group: PodGroup, preemption: Preemption, actions: Actions) -> None:
    if group.phase is not Phase.PREEMPTING or (preemption.moves and not group.state.assignment.has_destinations):
        return
    pod, evictions = next(iter(group.plan.values())).pod, []
    for victim in filter(cache.is_bound, preemption.victims):
        if cache.is_ours(victim, keys.PLACEHOLDER):
            actions.removals.append(victim)  # even if it is terminating: a deletion that was cut short leaves it so
        elif not cache.is_staying(victim):
            continue
        elif preemption.kind is PreemptionKind.PRIORITY:
            name = group.key if isinstance(group.key, str) else f"{pod.namespace}/{group.key.name}"
            text = f"Preempted on node {victim.node} by job {name}, of priority {pod.priority}."
            evictions.append(Eviction(victim, "Preempted", text))
        elif preemption.kind is PreemptionKind.HANDOVER:
            text = f"Moved off node {victim.node}, to another node within its bounds, to make way for pod {pod.name}."
            evictions.append(Eviction(victim, "Moved", text))
    bindings = [(planned.pod, planned.node) for planned in group.plan.values() if not planned.is_future]
    if evictions and bindings:
        actions.evictions[group.key] = Evictions(evictions, bindings)


def _is_hidden_by_guard(cache: ClusterCache, group: PodGroup) -> bool:
    assignment = group.state.assignment
    if group.preemption is None or group.preemption.kind is not PreemptionKind.HANDOVER:
        return False
    if assignment.cleared_at is None or assignment.is_visible or cache.settings.dedicated:
        return False
    if any(cache.allocates(planned.node, planned.request) for planned in group.plan.values()):
        return False  # its guard lets it in, and a binding of ours would give it no device
    return cache.now >= assignment.cleared_at + HANDOVER_SECONDS
