"""What a pod with no node waits for."""

from difflib import get_close_matches

from webhook.inspection.state import ClusterState
from webhook.model import bounds, keys
from webhook.model.pods import Pod, claim_names
from webhook.model.resources import described
from webhook.model.words import counted
from webhook.model.workloads import DAEMON_SET
from webhook.placement.pods import PodInfo, node_rules
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.members import batch_of
from webhook.scheduling.waits import Reason, Wait
from webhook.views.anchors import any_info
from webhook.views.explain.edits import edit, fixed_kind
from webhook.views.explain.kept_out import kept_out
from webhook.views.explain.misses import Misses
from webhook.views.explain.no_anchor import anchor_advice
from webhook.views.explain.podless import advice_for, completing
from webhook.views.explain.report import Explanation, NodeCount
from webhook.views.explain.unmeasured import delay_advice, for_unknown_delays
from webhook.views.held_room import held_room
from webhook.views.jobs.members import Job
from webhook.views.jobs.states import missing_pods
from webhook.views.obstacles import Obstacles
from webhook.views.pod_causes import no_volume, wait_of
from webhook.views.words import natural, some

_DOCTOR = "If this lasts, run closeknit doctor."
_ADVICE = {
    Reason.RoomKept.name: "Wait for the pods that are ahead of it: see closeknit queue -A.",
    Reason.MakingRoom.name: "Wait for those pods to end. A PodDisruptionBudget or a long grace period can hold them.",
    Reason.Unconfirmed.name: "Fix the cause in the FailedScheduling event, such as a volume or affinity.",
    Reason.BindingRefused.name: "Remove what refuses the binding, such as an admission policy. It is tried again.",
    Reason.WaitingForPods.name: "See the Events of the job's workloads: a quota or a queue may hold pods back.",
}
_EDITS = {
    Reason.RoomKept.name: "Give it a higher priorityClassName, to go ahead of them.",
    Reason.Invalid.name: "Correct that key.",
}
_NOT_FOR_ROOM = (Reason.Invalid.name, Reason.BindingRefused.name)


def explain_waiting(said: Explanation, snapshot: ClusterState, pod: Pod, info: PodInfo | None, job: Job | None) -> None:
    planned, scheduled = pod.condition(keys.PLACEMENT_CONDITION), pod.condition("PodScheduled")
    if not pod.is_live:
        said.state, said.why = pod.status.phase if pod.finished else "Terminating", "It never had a node."
    elif info and snapshot.cache.is_ours(info, keys.GUARD) and info.scheduler == keys.SCHEDULER:
        purpose = pod.metadata.annotations.get("kubernetes.io/description", "")
        said.reason, said.why = "StandIn", f"It is there for a node autoscaler to see, and never runs. {purpose}"
    elif job and (cause := missing_pods(job)) and info and info.scheduling and info.spec.intent.all_or_nothing:
        said.reason, said.why = cause.reason, f"It waits for the job's other pods. {cause.message}"
        said.changes += advice_for(job, cause.reason)
    elif pod.spec.scheduling_gates:
        _gated(said, pod, job)
    elif pod.spec.scheduler_name != keys.SCHEDULER or info is None or info.scheduling is None:
        said.reason = scheduled.reason if scheduled else None
        text = scheduled.message if scheduled else "It has not tried the pod yet."
        said.why = f"{pod.spec.scheduler_name} places this pod, not closeknit. {text}"
        if said.reason == "Unschedulable":
            _ordinary(said, snapshot, pod)
    elif planned and planned.status == "True":
        said.reason, said.why = planned.reason, f"{planned.message} kube-scheduler is about to bind it. {_DOCTOR}"
    else:
        _unplaced(said, snapshot, pod, info, job)


def _ordinary(said: Explanation, snapshot: ClusterState, pod: Pod) -> None:
    """Its scheduler says only that nodes are full, even if it is closeknit that has filled them."""
    cache, info = snapshot.cache, any_info(pod)
    if not snapshot.nodes or "Pod" in snapshot.unread:
        if "Insufficient" in said.why:
            said.changes.append("Ask someone who may list all pods whether closeknit's backup room is in its way.")
    elif info and (kept := kept_out(snapshot, pod, info, filter(cache.is_up, cache.admitting(node_rules(pod))))):
        said.nearest_miss, said.holders = kept.message, kept.holders
        if not cache.is_predictable(info):
            said.nearest_miss += " Its volumes, pod affinity and spread were not checked against that node."
        said.changes += [*kept.changes, "Free or add nodes that it may use."]


def _gated(said: Explanation, pod: Pod, job: Job | None) -> None:
    notice = pod.condition(keys.TF_CONFIG_CONDITION)
    if not pod.spec.has_gate(keys.GATE):
        gates = " and ".join(gate.name for gate in pod.spec.scheduling_gates)
        said.reason, said.why = "SchedulingGated", f"No scheduler looks at it while it has the gate {gates}."
        said.changes.append("Ask whatever set the gate, such as a queue, why it holds the pod.")
    elif hold := job.hold if job else None:
        said.reason, said.why = hold.reason, hold.message
    elif job and job.observed and pod.metadata.name in {task.ref.name for task in job.observed.tasks}:
        said.reason, said.why = "SchedulingGated", "Its job is complete, so the webhook is about to lift its gate."
        said.changes.append(_DOCTOR)
    else:
        said.reason = notice.reason if notice and notice.status == "False" else "JobIncomplete"
        said.why = notice.message if notice else f"Its job was not complete when it was made. {_DOCTOR}"
        if said.reason == "JobIncomplete":
            said.changes += completing(job)


def _unplaced(said: Explanation, snapshot: ClusterState, pod: Pod, info: PodInfo, job: Job | None) -> None:
    group = job.group if job else PodGroup(info.uid, 0, snapshot.cache.reservations)
    group.set_pod(info, now=0)
    said.reason, said.why = wait_of(pod) or ("NotTried", "closeknit's scheduler has not tried the pod yet.")
    said.volumes = _volumes(snapshot, pod)
    if cause := no_volume(snapshot, [other for other in job.live if not other.spec.node_name] if job else [pod]):
        said.reason, said.why = cause
        said.changes += [
            f"Create that claim in namespace {info.namespace}.",
            edit(info, "Correct claimName, if that is misspelt."),
        ]
        return
    if said.reason in _ADVICE:
        said.changes.append(_ADVICE[said.reason])
    if said.reason in _EDITS:
        said.changes.append(edit(info, _EDITS[said.reason]))
    # Without every namespace's pods, nodes would look emptier than they are.
    if snapshot.nodes and "Pod" not in snapshot.unread and said.reason not in _NOT_FOR_ROOM:
        _look_for_capacity(said, snapshot, pod, info, group)
    if not pod.condition(keys.PLACEMENT_CONDITION):
        # kube-scheduler's own rules, such as those for volumes, turn a pod down before closeknit is asked.
        is_its_own = said.reason == "Unschedulable" and keys.SCHEDULER not in said.why
        said.changes.append(_ADVICE[Reason.Unconfirmed.name] if is_its_own and not said.changes else _DOCTOR)


def _volumes(snapshot: ClusterState, pod: Pod) -> list[str]:
    nodes, found = snapshot.cache.nodes, []
    for name in claim_names(pod.spec.volumes):
        claim = snapshot.claims.get((pod.metadata.namespace, name))
        if claim and claim.nodes and nodes:
            able = sorted((node for node in nodes if claim.nodes.matches(node, nodes[node].labels)), key=natural)
            listed = f": {some(able, 4)}" if able else ""
            found.append(
                f"Claim {name} has the volume {claim.volume}, which {counted(len(able), 'node')} can mount{listed}."
            )
        elif claim and claim.exists and not claim.volume:
            found.append(f"Claim {name} has no volume yet.")
        elif claim is None or (claim.exists and "PersistentVolume" in snapshot.unread):
            found.append(f"It mounts claim {name}. You may not read which nodes can mount that.")
    return found


def _look_for_capacity(said: Explanation, snapshot: ClusterState, source: Pod, pod: PodInfo, group: PodGroup) -> None:
    cache, batch = snapshot.cache, batch_of(snapshot.cache, group)
    if isinstance(batch, Wait):
        return
    missing = [advice for bound in pod.spec.intent.anchored for advice in _anchor_advice(snapshot, pod, bound)]
    together = [*batch.required, *batch.futures] if pod.spec.intent.all_or_nothing else [pod]
    if all(other.uid != pod.uid for other in together):  # a rollout is about to replace it
        return
    obstacles = Obstacles(snapshot, held_room(snapshot), together, group.placed)
    misses = Misses(obstacles, pod)
    said.nodes = [NodeCount(*entry) for entry in misses.tally()]
    if missing:
        said.changes += missing
    elif node := misses.fits():
        unseen = "rules that only kube-scheduler checks, such as those of volumes, and for "
        but = "" if cache.is_predictable(pod) else unseen
        said.nearest_miss = (
            f"It would fit on node {node}, but for {but}capacity that is reserved for other pending pods."
        )
    else:
        said.nearest_miss, said.holders = misses.nearest(), obstacles.holders()
        said.changes += for_unknown_delays(snapshot, pod, misses.with_capacity())
        if pod.job is None and (down := misses.down()):
            said.changes.append(f"Bring node {down[0]} back: the pod could run there.")
        allowed = obstacles.problem.allowed[pod.spec.signature]
        if pod.job is None and (kept := kept_out(snapshot, source, pod, allowed)):
            said.nearest_miss = kept.message
            said.changes += kept.changes
        if pod.controller == DAEMON_SET and said.reason == Reason.OutOfBounds.name:
            said.changes.append("Give the DaemonSet a nodeSelector that leaves out the nodes beyond its bounds.")
            said.changes += misses.longer_delay()
            return
        said.changes += _changes(misses, pod, group)
        levels = (pod.spec.intent.within, pod.spec.intent.group_within)
        absent = next((level for level in levels if level and not cache.topology.domains(level)), None)
        is_pinned = obstacles.problem.task_groups.pinned_domain(pod) is not None
        said.changes.append(f"Give the nodes a {absent} label." if absent else _more_capacity(pod, is_pinned))


def _changes(misses: Misses, pod: PodInfo, group: PodGroup) -> list[str]:
    changes = misses.changes()
    if not group.placed:
        return [edit(pod, change.text) if change.is_edit else change.text for change in changes]
    # The trials keep the placed pods where they are, which recreating the job would not.
    texts = [change.text for change in changes if not (change.is_edit and fixed_kind(pod))]
    if pod.spec.intent.all_or_nothing and (node := misses.fits_afresh()):
        texts.append(
            f"Recreate the job's workloads as they are: planned afresh it fits now, with this task on node {node}."
        )
    return texts


def _anchor_advice(snapshot: ClusterState, pod: PodInfo, bound: bounds.Bound) -> list[str]:
    cache = snapshot.cache
    if not cache.anchors.nodes(bound, pod):
        return anchor_advice(snapshot, pod, bound)
    known, admitting = cache.nearest(bound, pod).within(), cache.admitting(pod.spec.node_rules)
    if not known:
        guesses = get_close_matches(bound.name, cache.nodes, n=1)
        hint = f": there is a node {guesses[0]}." if guesses else "."
        return [edit(pod, f"Correct the anchor {bound.anchor}{hint}")]
    if admitting and admitting.isdisjoint(known):
        return [delay_advice(snapshot, pod, bound, admitting)]
    return []


def _more_capacity(pod: PodInfo, is_pinned: bool) -> str:
    intent = pod.spec.intent
    near = " and ".join(map(str, intent.anchored))
    where = f" within {near}" if near else f" in one {intent.within}" if intent.within else ""
    if is_pinned:
        where = f" in its group's {intent.group_within}"
    elif intent.group_within:
        where += f", so that each group fits in one {intent.group_within}"
    needs = f" Each such pod needs {amounts}." if (amounts := described(pod.request)) else ""
    return f"Free or add nodes that it may use{where}.{needs}"
