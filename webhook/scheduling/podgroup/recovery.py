"""Reads the plan that a job's pods record, after a restart, and judges whether it still holds.

The last extender may have handed out any of those nodes, and the binding may still be on its way. So each pod is
assumed until kube-scheduler asks about it again.
"""

from collections.abc import Iterable

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Withheld
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import Batch
from webhook.scheduling.planner.relations import keys_of, rule_of
from webhook.scheduling.planner.task_groups import has_split_group
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.members import batch_of
from webhook.scheduling.podgroup.spread import can_finish
from webhook.scheduling.podgroup.status import planned_node


def recorded_plan(group: PodGroup) -> list[tuple[PodInfo, str]]:
    nodes = ((pod, planned_node(pod.spec.planned) or pod.nominated) for pod in group.pending if group.is_job)
    return [(pod, node) for pod, node in nodes if node]


def is_sound(cache: ClusterCache, group: PodGroup) -> bool:
    """The capacity may have gone meanwhile, or the writes of a new plan may have replaced only part of an old one."""
    plan, placed = group.plan.values(), group.placed
    for level in filter(None, {planned.pod.spec.intent.within for planned in plan}):
        domains = cache.topology.domains(level)
        if len({domains.get(node) for pod, node in placed if pod.spec.intent.within == level}) > 1:
            return False
    unbound = {planned.pod.spec.task_group for planned in plan}
    if has_split_group(cache.topology, ((pod, node) for pod, node in placed if pod.spec.task_group in unbound)):
        return False
    problem = FitProblem(cache, [planned.pod for planned in plan], placed)
    for terms in (pod.spec.affinity for pod in problem.samples.values() if pod.spec.together):
        nodes = {node for pod, node in placed if pod.spec.affinity == terms}
        if len(set(problem.label_domains(keys_of(rule_of(terms)), nodes).values())) > 1:
            return False
    snapshot = Snapshot(cache)
    for planned in plan:
        is_allowed = planned.node in problem.allowed[planned.pod.spec.signature]
        if not is_allowed or not snapshot.is_intact(planned.pod, planned.node):
            return False
    if not can_finish(cache, group):
        return False
    if len(placed) > len(plan):  # some pods are bound, so the job has to go on where it is
        return True
    return not any(cache.is_under_anti_affinity(planned.pod) for planned in plan) and not _has_tighter(cache, group)


def batch_with_futures(cache: ClusterCache, group: PodGroup, since: float) -> Batch | None:
    """No pod records the nodes that were reserved for pods to come, so a job that was starting `since` is replanned."""
    if group.state.is_invalid or not any(each.ordered or each.leader_first for each in group.workloads.values()):
        return None
    if not any(not pod.node or pod.bound_at >= since for pod, _ in group.placed):
        return None
    batch = batch_of(cache, group)
    return batch if isinstance(batch, Batch) and batch.futures else None


def _has_tighter(cache: ClusterCache, group: PodGroup) -> bool:
    def domains(nodes: Iterable[str]) -> list[int]:
        paths = set(map(cache.topology.path, nodes))
        return [len({path[: depth + 1] for path in paths}) for depth in range(len(cache.topology.levels))]

    used = domains(node for _, node in group.placed)
    if max(used, default=1) == 1:
        return False
    pods = list(group.pending)
    afresh = FitProblem(cache, pods).place(pods, Snapshot(cache, Withheld(), group.placed))
    return afresh is not None and domains(afresh.values()) < used
