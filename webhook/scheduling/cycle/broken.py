"""Whether a running job lacks a task, so that its other tasks do no work."""

from collections import Counter

from webhook.scheduling.podgroup.group import PodGroup


def is_broken(group: PodGroup) -> bool:
    """A task that terminates because its workload was made smaller breaks nothing."""
    if group.state.stranded_at is not None or group.state.releasing:
        return True
    tasks = [pod for pod in group.pods.values() if pod.node and pod.spec.intent.all_or_nothing]
    leaving = {pod.owner for pod in tasks if pod.terminating}
    if not leaving:
        return False
    staying = Counter(pod.owner for pod in tasks if not pod.terminating)
    wanted = {workload.ref: workload.wanted for workload in group.workloads.values()}
    return any(owner not in wanted or staying[owner] < wanted[owner] for owner in leaving)
