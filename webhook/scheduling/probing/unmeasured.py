"""Finds the bounds that cannot be judged, because no source has their delay."""

from collections.abc import Iterable
from functools import cache as memoized

from webhook.model.bounds import PEERS, Bound
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache


def unmeasured_bounds(cache: ClusterCache, pods: Iterable[PodInfo]) -> dict[str, Bound]:
    """By UID, the first such bound. A missing anchor is another matter, and so is a pod on a node that is down.

    For a running pod, that is the delay from its node to the anchor. For a pending one, any delay to the anchor.
    """

    @memoized
    def is_isolated(nodes: frozenset[str]) -> bool:
        return not any(map(cache.delays.knows_any, nodes))

    found: dict[str, Bound] = {}
    jobs: dict[object, list[PodInfo]] = {}
    for pod in pods:
        if pod.terminating or (pod.node and not cache.is_up(pod.node)):
            continue
        if pod.node and pod.spec.intent.peers is not None:
            jobs.setdefault(pod.job, []).append(pod)
        for bound in pod.spec.intent.anchored:
            nodes, own = cache.anchors.all_nodes(bound, pod)
            if len(nodes) <= bool(own):
                continue
            if pod.node:
                is_unknown = cache.delays.nearest(nodes).get(pod.node, without=own) is None
            else:  # a name that no node has is a missing anchor
                is_unknown = is_isolated(nodes) and next(iter(nodes)) in cache.nodes
            if is_unknown:
                found.setdefault(pod.uid, bound)
    for tasks in jobs.values():
        if cache.delays.farthest(frozenset(pod.node for pod in tasks)).diameter() is None:
            for pod in tasks:
                found.setdefault(pod.uid, Bound(PEERS, "", pod.spec.intent.peers or 0))
    return found
