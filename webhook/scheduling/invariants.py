"""What holds between any two of the scheduler's calls. The simulator checks it on every tick."""

from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import DepartedTask, PlannedPod, StarvedJob
from webhook.scheduling.cycle.timeouts import Timeouts
from webhook.scheduling.planner.task_groups import has_split_group
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.state import PodGroups, phase_of, unchecked_signatures
from webhook.scheduling.queue.queue import SchedulingQueue


def check(cache: ClusterCache, groups: PodGroups, queue: SchedulingQueue, timeouts: Timeouts) -> None:
    table, usage = cache.reservations, cache.usage
    counted = {(pod.uid, node) for node in usage.planned_nodes for pod in usage.planned(node)}
    assert counted == {(row.name, row.node) for row in table.all(PlannedPod)}, "usage counts exactly the planned pods"
    for kind in (PlannedPod, StarvedJob, DepartedTask):
        assert all(owner in groups.by_key for owner in table.owners(kind)), f"each {kind.__name__} has a pod group"
    unschedulable = {group for group, _ in queue.demands()}
    assert unschedulable <= groups.waiting.keys(), "the queue keeps only groups that wait"
    for group in groups.by_key.values():
        assert group.phase is phase_of(group), f"{group.key}: its phase follows from its state"
        assert (group in groups.waiting) == (group.phase is not Phase.SCHEDULED), f"{group.key}: it is indexed"
    for group in groups.waiting:
        _check_plan(cache, group)
        if group.phase is Phase.UNSCHEDULABLE:
            assert group in unschedulable or group in queue, f"{group.key}: something will plan it again"
        if group.phase is Phase.PENDING and group.state.is_attempted and any(group.pending):
            assert group in queue, f"{group.key}: a group that kube-scheduler has tried gets its turn"
        if group.phase is Phase.INVALIDATED and not group.has_recovered_plan:
            assert group in queue, f"{group.key}: an invalid plan is queued"
        if group in timeouts.deadlines:  # a standby keeps no deadlines
            assert timeouts.deadlines.get(group) <= timeouts.next_deadline(group), f"{group.key}: no timeout is missed"


def _check_plan(cache: ClusterCache, group: PodGroup) -> None:
    assert group.state.unchecked == unchecked_signatures(group), f"{group.key}: its unchecked pods are up to date"
    existing = {uid for uid, planned in group.plan.items() if not planned.is_future}
    assert existing <= group.unbound.keys(), f"{group.key}: only unbound pods are planned"
    if group.phase not in (Phase.RESERVED, Phase.PREEMPTING, Phase.BINDING):
        return
    assert all(cache.is_up(planned.node) for planned in group.unassumed), f"{group.key}: its planned nodes are up"
    for level in filter(None, {planned.pod.spec.intent.within for planned in group.unassumed}):
        domains = cache.topology.domains(level)
        used = {domains.get(each.node) for each in group.unassumed if each.pod.spec.intent.within == level}
        assert len(used) == 1, f"{group.key}: its plan keeps to one {level}"
    nodes = ((planned.pod, planned.node) for planned in group.unassumed)
    assert not has_split_group(cache.topology, nodes), f"{group.key}: its plan keeps each group of tasks in one domain"
