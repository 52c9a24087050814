"""The capacity of a job that is between two attempts. The webhook restarts it; this only keeps its nodes."""

from collections.abc import Iterator

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import DepartedTask
from webhook.scheduling.podgroup.group import PodGroup


def ends_attempt(pod: PodInfo) -> bool:
    return pod.spec.intent.restarts_job and bool(pod.node) and (pod.terminating or pod.spec.has_crashed)


def is_restarting(cache: ClusterCache, group: PodGroup) -> bool:
    """For a group whose attempt has ended: until the next has its nodes, or has none to keep."""
    if not any(each.wanted and not (each.suspended or each.deleting) for each in group.workloads.values()):
        return False
    departed = cache.reservations.of(DepartedTask, group.key)
    if group.plan or departed:
        return True
    return any(ends_attempt(pod) and pod.uid not in cache.stuck for pod in group.pods.values())


def kept_pods(cache: ClusterCache, group: PodGroup) -> Iterator[tuple[PodInfo, str]]:
    """The pods, old or new, whose capacity other schedulers have to leave alone."""
    pods = [(row.pod, row.node) for row in cache.reservations.of(DepartedTask, group.key).values()]
    pods += [(planned.pod, planned.node) for planned in group.plan.values()]
    pods += [(pod, pod.node) for pod in group.pods.values() if pod.node]
    return ((pod, node) for pod, node in pods if node in cache.admitting(pod.spec.node_rules) and cache.is_up(node))
