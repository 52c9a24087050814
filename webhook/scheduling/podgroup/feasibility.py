"""Compares the nodes that kube-scheduler offers with the predicted ones.

It knows rules that closeknit does not: volumes, and affinity to other jobs' pods.
"""

from collections.abc import Set

from webhook.model.resources import add, fits
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.rules.affinity import beside
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.planner.inputs import FilterResult
from webhook.scheduling.planner.relations import is_led_by
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.spread import admitted_now
from webhook.scheduling.podgroup.status import StatusTracker

CACHE_LAG_SECONDS = 3.0  # how far kube-scheduler's cache and ours may differ
_SAME_ATTEMPT_SECONDS = 1.0


def after_filter(
    cache: ClusterCache, statuses: StatusTracker, group: PodGroup, pod: PodInfo, offered: Set[str]
) -> FilterResult:
    admitting = cache.admitting(pod.spec.node_rules)
    refused = _with_capacity(cache, statuses, group, pod, admitting - offered) - _being_cleared(group, cache.now)
    # A pod's devices are free a moment after the pod has gone, and kube-scheduler then tries again by itself.
    refused -= {node for node in refused if cache.allocates(node, pod.request) and cache.has_leftover_claim(node)}
    if awaits_leaders(group, pod):  # kube-scheduler withholds the domains that have no leader yet
        near = beside(pod.spec.affinity, pod.namespace, group.placed, cache.nodes, refused)
        if near is not None or not pod.spec.together:
            refused = frozenset(near or ())
    if group.is_job and pod.spec.spreads:  # the plan counts on nodes that the skew rules out only for now
        refused = frozenset(admitted_now(cache, pod, refused))
    unpredicted = frozenset(node for node in offered - admitting if node in cache.nodes)
    old = group.state.filter_results.get(pod.spec.signature) or FilterResult(cache.now, pod.uid)
    return old._replace(at=cache.now, uid=pod.uid, refused=refused, unpredicted=unpredicted, presumed=frozenset())


def after_preempt(
    cache: ClusterCache, statuses: StatusTracker, group: PodGroup, pod: PodInfo, offered: Set[str]
) -> FilterResult:
    """`offered` are the nodes on which the pod would fit after evictions."""
    result = group.state.filter_results.get(pod.spec.signature)
    if result is None or result.uid != pod.uid or cache.now >= result.at + _SAME_ATTEMPT_SECONDS:
        # With no candidate at all, kube-scheduler skips the filter call.
        result = after_filter(cache, statuses, group, pod, frozenset())
    others = cache.admitting(pod.spec.node_rules) - offered
    if cache.devices.has_classes and cache.is_predictable(pod):  # it offers no node whose devices a victim would free
        others = frozenset(node for node in others if not cache.allocates(node, pod.request))
    return result._replace(
        uid="",
        refused=result.refused - offered,
        refused_after_preemption=others - _with_capacity(cache, statuses, group, pod, others),
        offered_after_preemption=frozenset(offered),
    )


def offered_before(cache: ClusterCache, statuses: StatusTracker, group: PodGroup) -> set[PodSignature]:
    """The signatures whose planned nodes kube-scheduler all offered in its last call."""
    distinct = {(each.pod.spec.signature, each.node): each.pod for each in group.unassumed if not each.is_future}
    samples = {signature: pod for (signature, _), pod in distinct.items() if signature in group.state.filter_results}
    signatures = {signature for signature, pod in samples.items() if not awaits_leaders(group, pod)}
    for (signature, node), pod in distinct.items():
        result = group.state.filter_results.get(signature)
        if result is None or node in result.offered_after_preemption:
            continue
        if node in result.refused or not _with_capacity(cache, statuses, group, pod, {node}):
            signatures.discard(signature)
    return signatures


def without_node(result: FilterResult, node: str) -> FilterResult:
    sets = (result.refused, result.unpredicted, result.refused_after_preemption, result.offered_after_preemption)
    rest = (nodes - {node} if node in nodes else nodes for nodes in (*sets, result.presumed))
    return FilterResult(result.at, result.uid, *rest)


def has_capacity(cache: ClusterCache, group: PodGroup, signature: PodSignature, node: str) -> bool:
    """Whether we know of nothing that keeps such a pod of the group off the node."""
    pod = next((pod for pod in group.pending if pod.spec.signature == signature), None)
    if pod is None or node not in cache.admitting(pod.spec.node_rules):
        return False
    return fits(pod.request, cache.usage.free(node)) and not any(cache.usage.clashing(pod, node))


def is_displacing(group: PodGroup, now: float) -> bool:
    """kube-scheduler withholds the nodes of a speculative plan until it has seen that plan's nominations go."""
    return now < group.history.displaced_at + CACHE_LAG_SECONDS


def awaits_leaders(group: PodGroup, pod: PodInfo) -> bool:
    """Whether its affinity selects a pod of its job that has yet to get its node."""
    if not pod.spec.affinity:
        return False
    others = (*group.unbound.values(), *(planned.pod for planned in group.unassumed if planned.is_future))
    return any(is_led_by(pod, other) for other in others if not group.is_assumed(other.uid))


def _with_capacity(
    cache: ClusterCache, statuses: StatusTracker, group: PodGroup, pod: PodInfo, nodes: Set[str]
) -> frozenset[str]:
    """The nodes that should fit the pod in kube-scheduler's eyes: it sees the group's nominations, not its plan."""
    free: dict[str, dict[str, int]] = {}
    for planned in group.unassumed:
        add(free.setdefault(planned.node, dict(cache.usage.free(planned.node))), planned.request)
    nominated: dict[str, PodInfo] = {}
    for other in group.unbound.values():
        if other.uid != pod.uid and not group.is_assumed(other.uid):
            for node in {other.nominated, statuses.nomination(group, other.uid)} - {""}:
                add(free.setdefault(node, dict(cache.usage.free(node))), other.request, -1)
                nominated[node] = other

    def is_clear(node: str) -> bool:
        if node in nominated and clash(pod, nominated[node]):
            return False
        clashing = cache.usage.clashing(pod, node)
        return all(other.uid in group.plan and not group.is_assumed(other.uid) for other in clashing)

    fitting = (nodes - free.keys()) & cache.usage.slots(pod.request).keys()
    return frozenset(
        filter(is_clear, fitting | {node for node in nodes & free.keys() if fits(pod.request, free[node])})
    )


def _being_cleared(group: PodGroup, now: float) -> set[str]:
    """The planned nodes, while a guard or kube-scheduler's lag may hide them from it."""
    cleared_at = group.state.assignment.cleared_at
    is_recent = cleared_at is None or now <= cleared_at + CACHE_LAG_SECONDS
    if is_displacing(group, now) or (group.preemption and not group.state.unchecked and is_recent):
        return {planned.node for planned in group.plan.values()}
    return set()
