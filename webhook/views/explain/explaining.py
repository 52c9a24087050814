"""Puts together what the pod's status, its Events and the cluster's present state say."""

from collections.abc import Iterable

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.quantity import written
from webhook.model.resources import effective_request
from webhook.model.routing import unread_edge_labels
from webhook.model.workloads import POD, job_of, owner_of
from webhook.placement.pods import pod_info
from webhook.training.runs import current_run
from webhook.views.explain.events import Event, latest_of_each_reason
from webhook.views.explain.placed import explain_placed
from webhook.views.explain.report import Explanation
from webhook.views.explain.waiting import explain_waiting
from webhook.views.jobs import name_faults


def explain(snapshot: ClusterState, pod: Pod, events: Iterable[Event]) -> Explanation:
    meta, owner, key = pod.metadata, owner_of(pod.metadata), job_of(pod.metadata)
    said = Explanation(
        namespace=meta.namespace,
        name=meta.name,
        owner=None if owner.kind == POD else str(owner),
        job=key.name if key else None,
        task=meta.annotations.get(keys.TASK),
        scheduler=pod.spec.scheduler_name,
        request={name: written(name, units) for name, units in effective_request(pod).items() if name != "pods"},
    )
    if pod.spec.node_name:
        explain_placed(said, snapshot, pod, pod_info(pod))
    else:
        explain_waiting(said, snapshot, pod, pod_info(pod))
    if key and not pod.finished:
        bare = [other.workload for other in snapshot.pod_infos if other.workload]
        said.changes += name_faults(snapshot, current_run([w for w in (*snapshot.workloads, *bare) if w.job == key]))
    said.changes += [f"The label {remark}." for remark in unread_edge_labels(pod)]
    if (notice := pod.condition(keys.TF_CONFIG_CONDITION)) and notice.message != said.why:
        said.tf_config = notice.message
    said.events = latest_of_each_reason(events)
    return said
