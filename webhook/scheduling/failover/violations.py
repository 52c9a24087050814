"""Finds running pods whose bounds do not hold."""

from collections.abc import Iterable, Set
from typing import NamedTuple

from webhook.model import keys
from webhook.model.bounds import Bound, milliseconds
from webhook.model.records import Record
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.needs import Limit

HOLDS = Record(keys.BOUNDS_CONDITION, "True", "Holds", "The pod is within its bounds.")


class Violation(NamedTuple):
    bound: str
    reason: str
    message: str  # it has the delay, which changes far more often than the rest
    is_certain: bool = True  # otherwise only the measurement may be missing

    def record(self, remark: str = "") -> Record:
        status = "Unknown" if self.reason == "NotMeasured" else "False"
        return Record(keys.BOUNDS_CONDITION, status, self.reason, f"{self.message} {remark}".strip())


def violations(cache: ClusterCache, running: Iterable[PodInfo]) -> tuple[dict[str, Violation], set[Limit]]:
    """The most certain of each pod's, by UID. Also returns the limits that were checked."""
    limits = set()
    found: dict[str, list[Violation]] = {}
    jobs: dict[object, list[PodInfo]] = {}
    for pod in running:
        if pod.spec.intent.peers is not None:
            jobs.setdefault(pod.job, []).append(pod)
        for bound in pod.spec.intent.anchored:
            nodes, own = cache.anchors.all_nodes(bound, pod)
            limits.add(Limit(nodes, bound.limit))
            delay = cache.delays.nearest(nodes).get(pod.node, without=own)
            if delay is None or delay > bound.limit:
                found.setdefault(pod.uid, []).append(_violation(cache, pod, bound, nodes - {own}, delay))
    for pods in jobs.values():
        limit = min(pod.spec.intent.peers or 0 for pod in pods)
        nodes = frozenset(pod.node for pod in pods)
        limits.add(Limit(nodes, limit))
        worst = cache.delays.farthest(nodes).diameter()
        within = f"within {milliseconds(limit)} of each other"
        if worst is None:
            text = f"The job's pods are not known to be {within}: a delay is unknown."
            violation = Violation("peers", "NotMeasured", text, is_certain=False)
        elif worst > limit:
            text = f"The job's pods are no longer {within}: the delay is {milliseconds(worst)}."
            violation = Violation("peers", "TooFar", text)
        else:
            continue
        for pod in pods:
            found.setdefault(pod.uid, []).append(violation)
    return {uid: max(each, key=_certainty) for uid, each in found.items()}, limits


def _certainty(violation: Violation) -> tuple[bool, bool]:
    return violation.reason != "NotMeasured", violation.is_certain


def _violation(cache: ClusterCache, pod: PodInfo, bound: Bound, anchors: Set[str], delay: int | None) -> Violation:
    broken = f"The pod is no longer within {bound}"
    if not anchors:
        return Violation(str(bound), "NoAnchor", f"{broken}: the anchor has no pod on a working node.")
    if delay is not None:
        return Violation(str(bound), "TooFar", f"{broken}: the delay is {milliseconds(delay)}.")
    probed = cache.delays.measured.get(pod.node, ())
    is_cut_off = any(cache.delays.is_cut(pod.node, node) for node in probed if node in anchors)
    text = f"The pod is not known to be within {bound}: the delay is unknown."
    return Violation(str(bound), "NotMeasured", text, is_certain=is_cut_off)
