"""Where each delay-bound pod could go if its node failed."""

from collections.abc import Callable, Iterable, Mapping, Sequence

from webhook.model.bounds import Bound
from webhook.placement.cover import Need
from webhook.placement.pods import PodInfo
from webhook.scheduling.site import Site


def is_entitled(pod: PodInfo) -> bool:
    return pod.is_replaceable and pod.asked.intent.wants_backup(pod.request)


def needs_of(
    site: Site, pods: Sequence[PodInfo], current: Mapping[str, str], trusted: Callable[[str], bool]
) -> list[Need]:
    """`trusted` says, by UID, whether a pod's present backup node still counts though a delay to it is unknown."""
    reachable: dict[object, frozenset[str]] = {}
    needs, dependants = [], _dependants(site, pods)
    for pod in filter(is_entitled, pods):
        limits = tuple(
            (_surviving_anchors(site, pod, bound, current), bound.limit) for bound in pod.asked.intent.anchored
        )
        key = (pod.asked.node_rules, limits)
        if key not in reachable:
            near = site.admitting(pod.asked.node_rules).intersection(site.within_bounds(limits) or ())
            reachable[key] = frozenset(filter(site.is_up, near))
        options = reachable[key] - {pod.node}
        present = current.get(pod.uid)
        if present and present not in options and _is_only_unknown(site, pod, present, limits) and trusted(pod.uid):
            options |= {present}
        if site.room.may_clash(pod):
            options = frozenset(node for node in options if not any(site.room.clashing(pod, node)))
        # Where it can, an anchor comes back near the pods that have no other.
        options = options.intersection(site.within_bounds(dependants.get(pod.uid, ())) or ()) or options
        needs.append(Need(pod.uid, pod.namespace, pod.node, pod.request, options, current.get(pod.uid)))
    return needs


def _dependants(site: Site, pods: Iterable[PodInfo]) -> dict[str, set[tuple[frozenset[str], int]]]:
    """By an anchor pod's UID: the nodes and limits of the pods elsewhere whose bound would fail with its node."""
    found: dict[str, set[tuple[frozenset[str], int]]] = {}
    for pod in pods:
        for bound in (bound for bound in pod.asked.intent.anchored if not site.names_node(bound, pod.namespace)):
            here = frozenset([pod.node])
            delays = site.nearest(here)
            anchors = (other for other in site.anchor_pods(bound, pod.namespace) if other.uid != pod.uid)
            near = [other for other in anchors if delays.get(other.node, bound.limit + 1) <= bound.limit]
            if len({other.node for other in near}) == 1 and near[0].node != pod.node:
                found.setdefault(near[0].uid, set()).add((here, bound.limit))
    return found


def _is_only_unknown(site: Site, pod: PodInfo, node: str, limits: Iterable[tuple[frozenset[str], int]]) -> bool:
    delays = [(site.nearest(anchors).get(node), limit) for anchors, limit in limits]
    usable = site.is_up(node) and node in site.admitting(pod.asked.node_rules)
    return usable and any(d is None for d, _ in delays) and all(d is None or d <= limit for d, limit in delays)


def _surviving_anchors(site: Site, pod: PodInfo, bound: Bound, current: Mapping[str, str]) -> frozenset[str]:
    """An anchor's pods on the same node fail with it. If that is all, they come back in their own backup room."""
    nodes = site.anchor_nodes(bound, pod)
    if site.names_node(bound, pod.namespace) or pod.node not in nodes:
        return nodes
    anchors = (other for other in site.anchor_pods(bound, pod.namespace) if other.uid != pod.uid)
    return nodes - {pod.node} or frozenset(current[other.uid] for other in anchors if other.uid in current) or nodes
