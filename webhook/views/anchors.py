"""The pods that an anchor stands for, and why a bound on it does not hold."""

import math
from typing import NamedTuple

from msgspec.structs import replace

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.bounds import BY_NAME, NODE, Bound
from webhook.model.pods import Pod
from webhook.model.routing import has_opted_in
from webhook.placement.anchors import anchor_pods
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.cache.cache import ClusterCache
from webhook.views.view import View
from webhook.views.words import natural

HOLDS, TOO_FAR, NO_ANCHOR, NOT_MEASURED = "Holds", "TooFar", "NoAnchor", "NotMeasured"  # as in WithinBounds
READY, NOT_READY, PENDING, TERMINATING, NODE_LOST = "Ready", "NotReady", "Pending", "Terminating", "NodeLost"


class AnchorPod(View, frozen=True):
    anchor: str
    pod: str
    node: str | None
    state: str  # Ready, NotReady, Pending, Terminating or NodeLost
    delay_ms: float | None  # from the pod that has the bound, if both have a node


class Member(NamedTuple):
    pod: Pod
    info: PodInfo
    state: str


def standing(cache: ClusterCache, pod: PodInfo, bound: Bound) -> str:
    """For a pod that has a node."""
    if not cache.anchors.nodes(bound, pod):
        return NO_ANCHOR
    delay = cache.nearest(bound, pod).get(pod.node)
    if delay is None:
        return NOT_MEASURED
    return HOLDS if delay <= bound.limit else TOO_FAR


def any_info(pod: Pod) -> PodInfo | None:
    """A pod that waits for another scheduler is read as if it were closeknit's, as placement keeps little of it."""
    if pod.spec.node_name or has_opted_in(pod):
        return pod_info(pod)
    return pod_info(replace(pod, spec=replace(pod.spec, scheduler_name=keys.SCHEDULER)))


def members(snapshot: ClusterState, bound: Bound, namespace: str) -> list[Member]:
    """Every pod that the anchor names and that has not ended, whether or not it counts."""
    pods = {pod.metadata.name: pod for pod in snapshot.pods if pod.metadata.namespace == namespace and not pod.finished}
    selectors = {s.metadata.name: s.spec.selector for s in snapshot.services if s.metadata.namespace == namespace}
    infos = filter(None, map(any_info, pods.values()))
    named = sorted(anchor_pods(bound.kind, bound.name, infos, selectors), key=lambda info: natural(info.name))
    return [Member(pods[info.name], info, _state(snapshot, info)) for info in named]


def anchor_rows(snapshot: ClusterState, pod: PodInfo) -> list[AnchorPod]:
    """For each anchor, those that keep a bound come first, by their delay."""
    cache, rows = snapshot.cache, []
    for bound in {bound.anchor: bound for bound in pod.spec.intent.anchored}.values():
        if bound.kind == NODE or (bound.kind == BY_NAME and bound.name in cache.nodes):
            continue
        found = []
        for _, other, state in members(snapshot, bound, pod.namespace):
            delay = cache.delays.between(pod.node, other.node) if pod.node and other.node else None
            if other.uid != pod.uid:
                ms = None if delay is None else delay / 1000
                found.append(AnchorPod(bound.anchor, other.name, other.node or None, state, ms))
        rows += sorted(found, key=_nearest_working_first)
    return rows


def has_ready_anchor(cache: ClusterCache, pod: PodInfo, bound: Bound) -> bool | None:
    """Whether a Ready pod of the anchor is within the bound. None for a node, or unless the bound holds."""
    if cache.anchors.names_node(bound, pod.namespace) or standing(cache, pod, bound) != HOLDS:
        return None
    placed = cache.anchors.of(bound, pod.namespace).pods
    ready = {other.node for other in placed if other.is_ready and other.uid != pod.uid}
    delay = cache.delays.nearest(frozenset(ready - cache.down)).get(pod.node)
    return delay is not None and delay <= bound.limit


def nearest_pod(cache: ClusterCache, pod: PodInfo, bound: Bound) -> PodInfo | None:
    """The anchor's pod that the delay is to. None for a node, or if no delay is known."""
    if cache.anchors.names_node(bound, pod.namespace):
        return None
    ranking = cache.nearest(bound, pod).ranking(pod.node)
    if not ranking or ranking[0][0] == math.inf:
        return None
    uids, bound_pods = cache.anchors.of(bound, pod.namespace).by_node[ranking[0][1]], cache.bound_in(pod.namespace)
    there = (bound_pods[uid] for uid in uids if uid != pod.uid)
    return min(there, key=lambda other: (not other.is_ready, other.name), default=None)


def _nearest_working_first(row: AnchorPod) -> tuple[bool, float]:
    return row.state not in (READY, NOT_READY), math.inf if row.delay_ms is None else row.delay_ms


def _state(snapshot: ClusterState, pod: PodInfo) -> str:
    if pod.node and snapshot.nodes and not snapshot.cache.is_up(pod.node):
        return NODE_LOST
    if pod.terminating:
        return TERMINATING
    if not pod.node:
        return PENDING
    return READY if pod.is_ready else NOT_READY
