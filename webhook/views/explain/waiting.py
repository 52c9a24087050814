"""What a pod with no node waits for."""

from difflib import get_close_matches

from webhook.inspection.state import ClusterState
from webhook.model import bounds, keys
from webhook.model.pods import Pod
from webhook.model.resources import described
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import PodGroup, group_key
from webhook.scheduling.podgroup.members import batch_of
from webhook.scheduling.waits import Reason, Wait
from webhook.views.explain.misses import Misses
from webhook.views.explain.report import Explanation, NodeCount

_DOCTOR = "If this lasts, run closeknit doctor."
_ADVICE = {
    Reason.RoomKept.name: "Wait for the pods that are ahead of it, or give it a higher priorityClassName.",
    Reason.MakingRoom.name: "Wait for those pods to end. A PodDisruptionBudget or a long grace period can hold them.",
    Reason.Unconfirmed.name: "Fix the cause in the FailedScheduling event, such as a volume or affinity.",
    Reason.BindingRefused.name: "Remove what refuses the binding, such as an admission policy. It is tried again.",
    Reason.Invalid.name: "Correct that key in the pod template, and recreate the pod.",
    Reason.WaitingForPods.name: "See the Events of the job's workloads: a quota or a queue may hold pods back.",
}
_NOT_FOR_ROOM = (Reason.Invalid.name, Reason.BindingRefused.name)


def explain_waiting(said: Explanation, snapshot: ClusterState, pod: Pod, info: PodInfo | None) -> None:
    planned, scheduled = pod.condition(keys.PLACEMENT_CONDITION), pod.condition("PodScheduled")
    if not pod.is_live:
        said.state, said.why = pod.status.phase if pod.finished else "Terminating", "It never had a node."
    elif pod.spec.scheduling_gates:
        _gated(said, pod)
    elif pod.spec.scheduler_name != keys.SCHEDULER or info is None or info.scheduling is None:
        said.reason = scheduled.reason if scheduled else None
        text = scheduled.message if scheduled else "It has not tried the pod yet."
        said.why = f"{pod.spec.scheduler_name} places this pod, not closeknit. {text}"
    elif planned and planned.status == "True":
        said.reason, said.why = planned.reason, f"{planned.message} kube-scheduler is about to bind it. {_DOCTOR}"
    else:
        told = planned or scheduled
        said.reason = told.reason if told else "NotTried"
        said.why = told.message if told else "closeknit's scheduler has not tried the pod yet."
        if said.reason in _ADVICE:
            said.changes.append(_ADVICE[said.reason])
        # Without every namespace's pods, nodes would look emptier than they are.
        if snapshot.nodes and "Pod" not in snapshot.unread and said.reason not in _NOT_FOR_ROOM:
            _look_for_capacity(said, snapshot, info)
        if not planned:
            # kube-scheduler's own rules, such as those for volumes, turn a pod down before closeknit is asked.
            is_its_own = said.reason == "Unschedulable" and keys.SCHEDULER not in said.why
            said.changes.append(_ADVICE[Reason.Unconfirmed.name] if is_its_own and not said.changes else _DOCTOR)


def _gated(said: Explanation, pod: Pod) -> None:
    notice = pod.condition(keys.TF_CONFIG_CONDITION)
    if pod.spec.has_gate(keys.GATE):
        said.reason = "JobIncomplete"
        said.why = notice.message if notice else f"Its job was not complete when it was made. {_DOCTOR}"
        said.changes.append(f"Apply the rest of the job, or make {keys.ROLES} match its workloads, the same on each.")
    else:
        gates = " and ".join(gate.name for gate in pod.spec.scheduling_gates)
        said.reason, said.why = "SchedulingGated", f"No scheduler looks at it while it has the gate {gates}."
        said.changes.append("Ask whatever set the gate, such as a queue, why it holds the pod.")


def _look_for_capacity(said: Explanation, snapshot: ClusterState, pod: PodInfo) -> None:
    cache, group = snapshot.cache, _group(snapshot, pod)
    batch = batch_of(group)
    if isinstance(batch, Wait):
        return
    missing = [advice for bound in pod.spec.intent.anchored if (advice := _anchor_advice(cache, pod, bound))]
    together = [*batch.required, *batch.futures] if pod.spec.intent.all_or_nothing else [pod]
    misses = Misses(cache, pod, together, group.placed)
    said.nodes = [NodeCount(*entry) for entry in misses.tally()]
    if missing:
        said.changes += missing
    elif node := misses.fits():
        said.nearest_miss = f"Counting only the pods that have a node, it would fit on node {node}."
    else:
        said.nearest_miss = misses.nearest()
        level = pod.spec.intent.within
        is_unlabelled = level is not None and not cache.topology.domains(level)
        said.changes += [
            *misses.changes(),
            f"Give the nodes a {level} label." if is_unlabelled else _more_capacity(pod),
        ]


def _group(snapshot: ClusterState, pod: PodInfo) -> PodGroup:
    group = PodGroup(group_key(pod), 0, snapshot.cache.reservations)
    related = [other for other in snapshot.pod_infos if group_key(other) == group.key and other.uid != pod.uid]
    for other in (*related, pod):
        if not other.finished:
            group.set_pod(other, now=0)
    for workload in (*snapshot.workloads, *(other.workload for other in (*related, pod) if other.workload)):
        if workload.job == group.key:
            group.set_workload(workload)
    return group


def _anchor_advice(cache: ClusterCache, pod: PodInfo, bound: bounds.Bound) -> str | None:
    anchors = cache.anchors.nodes(bound, pod)
    if not anchors:
        return f"Create {bound.anchor} in namespace {pod.namespace}, or find out why it has no running pod."
    known = cache.nearest(bound, pod).within()
    if not known:
        guesses = get_close_matches(bound.name, cache.nodes, n=1)
        return f"Correct the anchor {bound.anchor}" + (f": there is a node {guesses[0]}." if guesses else ".")
    if cache.admitting(pod.spec.node_rules) and cache.admitting(pod.spec.node_rules).isdisjoint(known):
        return f"Make the delays to {bound.anchor} known: run the agent on the nodes, or declare them in a table."
    return None


def _more_capacity(pod: PodInfo) -> str:
    intent = pod.spec.intent
    near = " and ".join(map(str, intent.anchored))
    where = f" within {near}" if near else f" in one {intent.within}" if intent.within else ""
    needs = f" Each such pod needs {amounts}." if (amounts := described(pod.request)) else ""
    return f"Free or add nodes that it may use{where}.{needs}"
