"""Puts together what the pod's status, its job, its Events and the cluster's present state say."""

from collections.abc import Iterable, Sequence

from webhook.inspection.events import Event
from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.quantity import written
from webhook.model.routing import unread_edge_labels
from webhook.model.workloads import POD, Workload, job_of, owner_of
from webhook.placement.pods import PodInfo
from webhook.views.anchors import anchor_rows, any_info
from webhook.views.delays import NOT_KEPT_UP, has_extender, is_backed_up
from webhook.views.explain.edits import how_to_edit
from webhook.views.explain.events import latest_of_each_reason
from webhook.views.explain.placed import explain_placed
from webhook.views.explain.podless import advice_for
from webhook.views.explain.report import Explanation
from webhook.views.explain.waiting import explain_waiting
from webhook.views.jobs.listing import view_of
from webhook.views.jobs.members import Job, gather
from webhook.views.jobs.states import NO_POD, missing_pods, name_faults
from webhook.views.words import natural, some


def explain(snapshot: ClusterState, pod: Pod, events: Iterable[Event], given_back: Sequence[Pod] = ()) -> Explanation:
    """`given_back` are the pods of its job that were evicted to release its nodes, and have yet to end."""
    meta, owner, key, info = pod.metadata, owner_of(pod.metadata), job_of(pod.metadata), snapshot.info_of(pod)
    job = next(iter(gather(snapshot, key)), None) if key else None
    said = Explanation(
        namespace=meta.namespace,
        name=meta.name,
        owner=None if owner.kind == POD else str(owner),
        job=key.name if key else None,
        task=meta.annotations.get(keys.TASK),
        scheduler=pod.spec.scheduler_name,
        request=_request(snapshot, pod, meta.namespace),
    )
    if pod.spec.node_name:
        explain_placed(said, snapshot, pod, info)
    else:
        explain_waiting(said, snapshot, pod, info, job)
    if info and info.scheduling and not pod.finished:
        _add_bounds(said, snapshot, info)
    if job:
        _add_job(said, job)
        if not pod.finished:
            said.changes += name_faults(job)
    if given_back:
        names = some(sorted((other.metadata.name for other in given_back), key=natural))
        said.warnings.append(
            f"The job has begun to release its nodes. All its pods are then scheduled again. Still to end: {names}."
        )
    said.changes += [f"The label {remark}." for remark in unread_edge_labels(pod)]
    said.changes = list(dict.fromkeys(said.changes))
    said.how = how_to_edit(edited, said.changes) if (edited := any_info(pod)) else None
    if (notice := pod.condition(keys.TF_CONFIG_CONDITION)) and notice.message != said.why:
        said.tf_config = notice.message
    said.events = latest_of_each_reason(events)
    return said


def explain_podless(snapshot: ClusterState, workloads: Sequence[Workload], events: Iterable[Event]) -> Explanation:
    """For workloads of one job that have no pod to ask."""
    first = workloads[0]
    (job,) = gather(snapshot, first.job)
    said = Explanation(
        kind="Job",
        namespace=job.key.namespace,
        name=job.key.name,
        owner=", ".join(str(workload.ref) for workload in workloads),
        job=job.key.name,
        task=None,
        scheduler=keys.SCHEDULER if snapshot.installation.has_scheduler else first.template.spec.scheduler_name,
        request=_request(snapshot, first.template, job.key.namespace),
    )
    _add_job(said, job)
    said.state, said.why = said.job_state or "", said.job_reason or "It has no pod."
    if said.state == "Waiting":
        said.reason = cause.reason if (cause := missing_pods(job)) else NO_POD
    said.changes = advice_for(job, said.reason or said.state)
    said.events = latest_of_each_reason(events)
    return said


def _add_bounds(said: Explanation, snapshot: ClusterState, pod: PodInfo) -> None:
    said.anchors = anchor_rows(snapshot, pod) if snapshot.nodes else []
    if said.reason == "NodeLost":  # its conditions are from before the failure
        return
    said.backed_up = is_backed_up(pod)
    if record := pod.spec.within_bounds:
        said.within_bounds, said.within_bounds_reason = record.reason, record.message
    if (record or pod.spec.backed_up) and not has_extender(snapshot):
        said.warnings.append(f"{NOT_KEPT_UP[:1].upper()}{NOT_KEPT_UP[1:]}.")


def _add_job(said: Explanation, job: Job) -> None:
    view = view_of(job)
    said.run, said.job_state, said.job_reason = view.run, view.state, view.reason
    said.warnings += [warning for warning in view.warnings if warning != view.reason]
    said.gives_back_at = view.gives_back_at


def _request(snapshot: ClusterState, pod: Pod, namespace: str) -> dict[str, str]:
    return {name: written(name, units) for name, units in snapshot.request_of(pod, namespace).items() if name != "pods"}
