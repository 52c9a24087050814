"""What to do about an anchor that has no pod on a working node."""

from webhook.inspection.state import ClusterState
from webhook.model.bounds import Bound
from webhook.placement.pods import PodInfo
from webhook.views import anchors
from webhook.views.explain.edits import edit
from webhook.views.lost_pods import holds_up_replacement, outlook, remedies
from webhook.views.pod_causes import lost_node


def anchor_advice(snapshot: ClusterState, pod: PodInfo, bound: Bound) -> list[str]:
    members = anchors.members(snapshot, bound, pod.namespace)
    others = [member for member in members if member.info.uid != pod.uid]
    lost = [member.pod for member in others if member.state == anchors.NODE_LOST]
    pending = [member.info for member in others if member.state == anchors.PENDING]
    if members and not lost and all(member.info.owner == pod.owner for member in members):
        text = f"Name another anchor: {bound.anchor} stands only for its own workload, which has no other placed pod."
        return [edit(pod, text)]
    if pending and all(_waits_for(snapshot, other, pod) for other in pending):
        return [f"Remove one of the bounds by which this pod and pod {pending[0].name} wait for each other."]
    if pending:
        name = pending[0].name
        return [f"Pod {name} of {bound.anchor} has no node. To see why: closeknit explain -n {pod.namespace} {name}"]
    if lost:
        first = min(lost, key=lambda other: (holds_up_replacement(other), not other.is_live))
        told = f"{lost_node(snapshot, first)} Pod {first.metadata.name} of {bound.anchor} is on it."
        return [f"{told} {outlook(snapshot, first).message}", *remedies(snapshot, first)]
    if others:
        return [f"Wait for pod {others[0].info.name} of {bound.anchor} to be replaced: it is terminating."]
    return [_no_pod(snapshot, pod, bound)]


def _no_pod(snapshot: ClusterState, pod: PodInfo, bound: Bound) -> str:
    where = f"in namespace {pod.namespace}"
    if bound.kind == "serving":
        return f"Start a pod {where} with the label servingName={bound.name}. To list the models: closeknit serving"
    if bound.kind == "pod":
        return f"Create {bound.anchor} {where}: no pod of that name is running or pending."
    look = f"kubectl describe -n {pod.namespace} {bound.anchor}"
    if bound.kind != "service":
        return f"No pod {where} belongs to {bound.anchor}. See whether it exists, and why it has none: {look}"
    named = (each for each in snapshot.services if each.metadata.name == bound.name)
    service = next((each for each in named if each.metadata.namespace == pod.namespace), None)
    if service is None and "Service" in snapshot.unread:
        return f"See whether {bound.anchor} exists, and selects a pod: {look}"
    if service is None:
        return f"Create {bound.anchor} {where}."
    if not service.spec.selector:
        return edit(pod, f"Name a node or a workload in place of {bound.anchor}, which has no selector and so no pods.")
    selector = ",".join(f"{key}={value}" for key, value in sorted(service.spec.selector.items()))
    return f"Start the pods of {bound.anchor}, or correct its selector: no pod {where} has the labels {selector}."


def _waits_for(snapshot: ClusterState, first: PodInfo, last: PodInfo) -> bool:
    """Whether a chain of anchors that have no placed pod leads from one pod to the other."""
    seen, asked, due = {first.uid}, set(), [first]
    while due:
        pod = due.pop()
        for bound in pod.spec.intent.anchored if pod.scheduling else ():
            if bound.anchor not in asked and not snapshot.cache.anchors.nodes(bound, pod):
                asked.add(bound.anchor)
                new = [each.info for each in anchors.members(snapshot, bound, pod.namespace)]
                due += [other for other in new if other.uid not in seen]
                seen.update(other.uid for other in new)
    return last.uid in seen
