"""Finds running pods whose bounds no longer hold. They are told, not moved."""

from collections.abc import Iterable

from webhook.model.bounds import milliseconds
from webhook.placement.nearness import diameter
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache


def violations(cache: ClusterCache, running: Iterable[PodInfo]) -> dict[str, tuple[str, str]]:
    """By UID: a key that changes only with the bound or the kind of cause, and a message."""
    found = {}
    jobs: dict[object, list[PodInfo]] = {}
    for pod in running:
        if pod.spec.intent.peers is not None:
            jobs.setdefault(pod.job, []).append(pod)
        for bound in pod.spec.intent.anchored:
            anchors = cache.anchor_nodes(bound, pod)
            delay = cache.nearest(anchors).get(pod.node)
            if delay is None or delay > bound.limit:
                now = _described(delay) if anchors else "the anchor has no pod on a working node"
                found[pod.uid] = (
                    f"{bound} {bool(anchors)} {delay is None}",
                    f"The pod is no longer within {bound}: {now}.",
                )
    for pods in jobs.values():
        limit = min(pod.spec.intent.peers or 0 for pod in pods)
        worst = diameter(sorted({pod.node for pod in pods}), cache.delays.between)
        if worst is None or worst > limit:
            text = f"The job's pods are no longer within {milliseconds(limit)} of each other: {_described(worst)}."
            found |= {pod.uid: ("peers", text) for pod in pods}
    return found


def _described(delay: int | None) -> str:
    return "the delay is unknown" if delay is None else f"the delay is {milliseconds(delay)}"
