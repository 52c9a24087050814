"""Finds running pods whose bounds do not hold."""

from collections.abc import Iterable
from typing import NamedTuple

from webhook.model import keys
from webhook.model.bounds import milliseconds
from webhook.model.records import Record
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.needs import Limit

HOLDS = Record(keys.BOUNDS_CONDITION, "True", "Holds", "The pod is within its bounds.")


class Violation(NamedTuple):
    bound: str
    reason: str
    message: str  # it has the delay, which changes far more often than the rest

    def record(self, remark: str = "") -> Record:
        status = "Unknown" if self.reason == "NotMeasured" else "False"
        return Record(keys.BOUNDS_CONDITION, status, self.reason, f"{self.message} {remark}".strip())


def violations(cache: ClusterCache, running: Iterable[PodInfo]) -> tuple[dict[str, Violation], set[Limit]]:
    """By UID. Also returns the limits that were checked."""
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
                reason, now = (
                    _described(delay) if has_anchor else ("NoAnchor", "the anchor has no pod on a working node")
                )
                found[pod.uid] = Violation(str(bound), reason, f"The pod is no longer within {bound}: {now}.")
    for pods in jobs.values():
        limit = min(pod.spec.intent.peers or 0 for pod in pods)
        nodes = frozenset(pod.node for pod in pods)
        limits.add(Limit(nodes, limit))
        worst = cache.delays.farthest(nodes).diameter()
        if worst is None or worst > limit:
            reason, now = _described(worst)
            text = f"The job's pods are no longer within {milliseconds(limit)} of each other: {now}."
            found |= {pod.uid: Violation("peers", reason, text) for pod in pods}
    return found, limits


def _described(delay: int | None) -> tuple[str, str]:
    return (
        ("NotMeasured", "the delay is unknown") if delay is None else ("TooFar", f"the delay is {milliseconds(delay)}")
    )
