"""Finds running pods whose bounds no longer hold. They are told, not moved."""

from collections.abc import Iterable

from webhook.model.bounds import milliseconds
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.needs import Limit


def violations(cache: ClusterCache, running: Iterable[PodInfo]) -> tuple[dict[str, tuple[str, str]], set[Limit]]:
    """By UID: a key that changes only with the bound or the kind of cause, and a message. Also the limits checked."""
    limits = set()
    found = {}
    jobs: dict[object, list[PodInfo]] = {}
    for pod in running:
        if pod.spec.intent.peers is not None:
            jobs.setdefault(pod.job, []).append(pod)
        for bound in pod.spec.intent.anchored:
            nodes, own = cache.anchors.all_nodes(bound, pod)
            limits.add(Limit(nodes, bound.limit))
            delay = cache.delays.nearest(nodes).get(pod.node, without=own)
            if delay is None or delay > bound.limit:
                has_anchor = len(nodes) > bool(own)
                now = _described(delay) if has_anchor else "the anchor has no pod on a working node"
                found[pod.uid] = (
                    f"{bound} {has_anchor} {delay is None}",
                    f"The pod is no longer within {bound}: {now}.",
                )
    for pods in jobs.values():
        limit = min(pod.spec.intent.peers or 0 for pod in pods)
        nodes = frozenset(pod.node for pod in pods)
        limits.add(Limit(nodes, limit))
        worst = cache.delays.farthest(nodes).diameter()
        if worst is None or worst > limit:
            text = f"The job's pods are no longer within {milliseconds(limit)} of each other: {_described(worst)}."
            found |= {pod.uid: ("peers", text) for pod in pods}
    return found, limits


def _described(delay: int | None) -> str:
    return "the delay is unknown" if delay is None else f"the delay is {milliseconds(delay)}"
