"""A pod that is a workload by itself."""

from webhook.model.pods import Pod
from webhook.model.workloads.owners import POD
from webhook.model.workloads.workload import Workload, identity


def from_pod(pod: Pod) -> Workload:
    ends = [status.state.terminated for status in pod.status.container_statuses]
    times = [end.finished_at.timestamp() for end in ends if end and end.finished_at]
    if pod.status.phase == "Failed" and not times:  # the kubelet rejected the pod, so no container has an end time
        times = [pod.metadata.created]
    return Workload(
        *identity(POD, pod.metadata),
        template=pod,
        size=1,
        wanted=0 if pod.finished else 1,
        subdomain=pod.spec.subdomain,
        finished=pod.finished,
        finished_at=max(times, default=None) if pod.finished else None,
        outcome=pod.status.phase if pod.finished else "",
    )
