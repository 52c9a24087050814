"""Takes up the plan that a job's pods record, after a restart.

The last extender may have handed out any of those nodes, and the binding may still be on its way. So each counts as
given until kube-scheduler asks about the pod again.
"""

from collections.abc import Iterable

from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Reserved, Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.relations import keys_of, rule_of
from webhook.scheduling.podgroup.group import Hold, PodGroup
from webhook.scheduling.podgroup.status import planned_node


def recorded_holds(group: PodGroup, now: float) -> list[Hold]:
    nodes = ((pod, planned_node(pod.spec.planned) or pod.nominated) for pod in group.pending if group.is_job)
    return [Hold(pod, node, assumed_at=now, is_inherited=True) for pod, node in nodes if node]


def is_sound(cache: ClusterCache, group: PodGroup) -> bool:
    """The room may have gone meanwhile, or the writes of a new plan may have replaced only part of an old one."""
    holds, placed = group.holds.values(), group.placed
    for level in filter(None, {hold.pod.spec.intent.within for hold in holds}):
        if (
            len({cache.topology.domains(level).get(node) for pod, node in placed if pod.spec.intent.within == level})
            > 1
        ):
            return False
    problem = FitProblem(cache, [hold.pod for hold in holds], placed)
    for terms in (pod.spec.affinity for pod in problem.samples.values() if pod.spec.together):
        nodes = {node for pod, node in placed if pod.spec.affinity == terms}
        if len(set(problem.label_domains(keys_of(rule_of(terms)), nodes).values())) > 1:
            return False
    allowed, snapshot = problem.allowed, Snapshot(cache, Reserved())
    if not all(
        hold.node in allowed[hold.pod.spec.signature] and snapshot.is_intact(hold.pod, hold.node) for hold in holds
    ):
        return False
    has_begun = len(placed) > len(holds)
    return has_begun or not (
        any(cache.is_under_anti_affinity(hold.pod) for hold in holds) or _could_be_tighter(cache, group)
    )


def _could_be_tighter(cache: ClusterCache, group: PodGroup) -> bool:
    def domains(nodes: Iterable[str]) -> list[int]:
        paths = set(map(cache.topology.path, nodes))
        return [len({path[: depth + 1] for path in paths}) for depth in range(len(cache.topology.levels))]

    used = domains(node for _, node in group.placed)
    if max(used, default=1) == 1:
        return False
    pods = list(group.pending)
    afresh = FitProblem(cache, pods).place(pods, Snapshot(cache, Reserved(), group.placed))
    return afresh is not None and domains(afresh.values()) < used
