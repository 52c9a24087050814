"""Where each delay-bound pod could go if its node failed."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from webhook.model.bounds import Bound
from webhook.placement.cover import Need
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache


def is_entitled(pod: PodInfo) -> bool:
    return pod.is_replaceable and pod.spec.intent.wants_backup(pod.request)


def needs_of(
    cache: ClusterCache, pods: Sequence[PodInfo], current: Mapping[str, str], trusted: Callable[[str], bool]
) -> list[Need]:
    """`trusted` says, by UID, whether a pod's present backup node still counts though a delay to it is unknown."""
    reachable: dict[object, frozenset[str]] = {}
    needs, dependants = [], _dependants(cache, pods)
    for pod in filter(is_entitled, pods):
        limits = tuple(
            (_surviving_anchors(cache, pod, bound, current), bound.limit) for bound in pod.spec.intent.anchored
        )
        key = (pod.spec.node_rules, limits)
        if key not in reachable:
            near = cache.admitting(pod.spec.node_rules).intersection(cache.within_bounds(limits) or ())
            reachable[key] = frozenset(filter(cache.is_up, near))
        options = reachable[key] - {pod.node}
        present = current.get(pod.uid)
        if present and present not in options and _is_only_unknown(cache, pod, present, limits) and trusted(pod.uid):
            options |= {present}
        if cache.usage.may_clash(pod):
            options = frozenset(node for node in options if not any(cache.usage.clashing(pod, node)))
        # Where it can, an anchor comes back near the pods that have no other.
        options = options.intersection(cache.within_bounds(dependants.get(pod.uid, ())) or ()) or options
        needs.append(Need(pod.uid, pod.namespace, pod.node, pod.request, options, current.get(pod.uid)))
    return needs


def _dependants(cache: ClusterCache, pods: Iterable[PodInfo]) -> dict[str, set[tuple[frozenset[str], int]]]:
    """By an anchor pod's UID: the nodes and limits of the pods elsewhere whose bound would fail with its node."""
    found: dict[str, set[tuple[frozenset[str], int]]] = {}
    for pod in pods:
        for bound in (bound for bound in pod.spec.intent.anchored if not cache.names_node(bound, pod.namespace)):
            here = frozenset([pod.node])
            delays = cache.nearest(here)
            anchors = (other for other in cache.anchor_pods(bound, pod.namespace) if other.uid != pod.uid)
            near = [other for other in anchors if delays.get(other.node, bound.limit + 1) <= bound.limit]
            if len({other.node for other in near}) == 1 and near[0].node != pod.node:
                found.setdefault(near[0].uid, set()).add((here, bound.limit))
    return found


def _is_only_unknown(
    cache: ClusterCache, pod: PodInfo, node: str, limits: Iterable[tuple[frozenset[str], int]]
) -> bool:
    delays = [(cache.nearest(anchors).get(node), limit) for anchors, limit in limits]
    usable = cache.is_up(node) and node in cache.admitting(pod.spec.node_rules)
    return usable and any(d is None for d, _ in delays) and all(d is None or d <= limit for d, limit in delays)


def _surviving_anchors(cache: ClusterCache, pod: PodInfo, bound: Bound, current: Mapping[str, str]) -> frozenset[str]:
    """An anchor's pods on the same node fail with it. If that is all, they come back in their own backup room."""
    nodes = cache.anchor_nodes(bound, pod)
    if cache.names_node(bound, pod.namespace) or pod.node not in nodes:
        return nodes
    anchors = (other for other in cache.anchor_pods(bound, pod.namespace) if other.uid != pod.uid)
    return nodes - {pod.node} or frozenset(current[other.uid] for other in anchors if other.uid in current) or nodes
