"""Whether and when a pod on a node that is down will be replaced."""

import dataclasses
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from webhook.inspection.state import ClusterState
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.model.workloads import JOB, STATEFUL_SET, is_replaceable
from webhook.placement.nodes import node_info
from webhook.placement.pods import NodeRules, PodInfo, pod_info
from webhook.placement.rules import taints
from webhook.views.words import age

_OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
_LONGEST_WAIT = 10**9  # seconds. A toleration can be set to what is past any date


class Outlook(NamedTuple):
    message: str
    at: datetime | None = None  # when the pod is due to be deleted, where that is known and gets it replaced


def outlook(snapshot: ClusterState, pod: Pod) -> Outlook:
    """For a pod whose node is down or gone."""
    info = pod_info(pod)
    assert info is not None
    if not info.controller:
        return Outlook("It has no controller, so nothing will replace it.")
    if not info.is_replaceable:
        return Outlook(f"Its {info.controller} ties it to that node, so it will not be replaced on another.")
    told = _replacement(snapshot, pod, info)
    if node := _replacement_node(info):
        return told._replace(message=f"{told.message} Capacity for its replacement is reserved on node {node}.")
    return told


def holds_up_replacement(pod: Pod) -> bool:
    """A StatefulSet makes no pod while the old one of that name exists."""
    controller = pod.metadata.controller
    return controller is not None and controller.kind == STATEFUL_SET and not pod.finished


def remedies(snapshot: ClusterState, pod: Pod) -> list[str]:
    node = pod.spec.node_name
    if snapshot.nodes and node not in snapshot.cache.nodes:
        return [] if pod.metadata.controller else ["Create the pod again."]
    found = [f"Bring node {node} back."]
    if is_replaceable(pod.metadata) and (pod.is_live or holds_up_replacement(pod)):
        found.append(
            f"If the node is off for good, have the pod replaced now: kubectl taint node {node} "
            f"{_OUT_OF_SERVICE}=nodeshutdown:NoExecute"
        )
    return found


def _replacement(snapshot: ClusterState, pod: Pod, info: PodInfo) -> Outlook:
    node = next((each for each in snapshot.nodes if each.metadata.name == info.node), None)
    if snapshot.nodes and node is None:
        return Outlook("Kubernetes removes such a pod within about a minute, and its controller then replaces it.")
    if node and any(taint.key == _OUT_OF_SERVICE and taint.effect == "NoExecute" for taint in node.spec.taints):
        return Outlook("The node is out of service, so Kubernetes removes the pod, and its controller replaces it.")
    if info.scheduling and info.spec.intent.restarts_job:
        return Outlook("Once Kubernetes has evicted it, closeknit deletes it by force and restarts its job.")
    if holds_up_replacement(pod):
        return Outlook(
            "It will not be replaced until the node is back, deleted or out of service: "
            "a StatefulSet makes no new pod while the old one exists, even as Terminating."
        )
    unless = ", unless its podReplacementPolicy is Failed" if info.controller == JOB else ""
    if info.terminating:
        return Outlook(f"It has been deleted, so its controller replaces it{unless}.")
    if node is None:
        return Outlook("You may not read the node, so the time of its replacement is unknown.")
    return _eviction(snapshot, pod, info, node, f", and its controller then replaces it{unless}.")


def _eviction(snapshot: ClusterState, pod: Pod, info: PodInfo, node: Node, then: str) -> Outlook:
    if not any(taint.effect == "NoExecute" for taint in node.spec.taints):
        return Outlook(
            "It is evicted only after Kubernetes has given the node a NoExecute taint, "
            "which it puts off while many nodes are down."
        )
    early = info.spec.intent.failover_after if info.scheduling and snapshot.installation.has_scheduler else None
    tolerated, first = _tolerated_seconds(pod, node), ""
    if early is not None and (tolerated is None or early < tolerated):
        first = _why_no_failover(snapshot, info)
        if not first:
            when, at = _when(snapshot, node, early)
            return Outlook(f"closeknit deletes it {when}{then}", at)
    if tolerated is None:
        return Outlook(f"{first}Kubernetes will not evict it: it tolerates the node's taints for ever.")
    when, at = _when(snapshot, node, tolerated)
    return Outlook(f"{first}Kubernetes evicts it {when}{then}", at)


def _replacement_node(pod: PodInfo) -> str:
    record = pod.scheduling.replacement if pod.scheduling else None
    return record.node if record and record.status == "True" else ""


def _why_no_failover(snapshot: ClusterState, pod: PodInfo) -> str:
    """The extender fails a pod over only while its replacement would start at once. Empty if it would."""
    cache, node = snapshot.cache, _replacement_node(pod)
    unusable = "It has no backup room that it could use now, so closeknit does not fail it over. "
    if not cache.is_up(node) or node not in cache.admitting(pod.spec.node_rules):
        return unusable
    for bound in pod.spec.intent.anchored:
        if not cache.anchors.nodes(bound, pod):
            return f"closeknit fails it over only once its anchor {bound.anchor} is back. Failing that, "
    return "" if node in (cache.reach(pod) or ()) else unusable


def _tolerated_seconds(pod: Pod, node: Node) -> int | None:
    """As for Kubernetes, the first toleration of each NoExecute taint counts. None is for ever."""
    limits, info = [], node_info(node)
    for taint in (taint for taint in info.taints if taint.effect == "NoExecute"):
        alone = dataclasses.replace(info, taints=(taint,))
        matching = (each for each in pod.spec.tolerations if not taints.why_not(NodeRules((), None, (each,)), alone))
        first = next(matching, None)
        if first is None:
            return 0
        if first.toleration_seconds is not None and first.toleration_seconds < _LONGEST_WAIT:
            limits.append(max(first.toleration_seconds, 0))
    return min(limits, default=None)


def _when(snapshot: ClusterState, node: Node, seconds: int) -> tuple[str, datetime | None]:
    ready = next((each for each in node.status.conditions if each.type == "Ready" and each.status != "True"), None)
    if ready is None or ready.last_transition_time is None or seconds >= _LONGEST_WAIT:
        return f"{age(seconds)} after the node went down", None
    at = ready.last_transition_time.astimezone(UTC) + timedelta(seconds=seconds)
    left = at.timestamp() - snapshot.now
    return f"in about {age(left)}" if left >= 1 else f"at any moment (it was due {age(-left)} ago)", at
