"""Whether a job is stranded: some of its pods have nodes but cannot work. A job that only failed to grow is not."""

from collections import Counter
from collections.abc import Set

from webhook.model.intent import all_or_nothing
from webhook.model.layout import Layout
from webhook.model.roles import EVALUATOR
from webhook.placement.pods import PodInfo
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.rollouts import is_rolling_out
from webhook.scheduling.waits import TRANSIENT, Reason
from webhook.training.assembly import assemble
from webhook.training.members import member_of
from webhook.training.runs import current_run


def lacks_nodes(group: PodGroup) -> bool:
    """Some of its pods wait for a node."""
    if group.wait is None:
        return False
    bound = _bound(group)
    running = {pod.spec.digest for pod in bound}
    wanted = {workload.ref: workload.wanted for workload in group.workloads.values()}
    if running == {None}:  # no webhook has noted which cluster they were given
        wanted = {ref: min(size, group.grew_from.get(ref, size)) for ref, size in wanted.items()}
    if bound and all(pod.spec.intent.role == EVALUATOR for pod in bound):  # its cluster differs from the others'
        running.update(pod.spec.digest for pod in group.pending)
    counts = Counter(pod.owner for pod in bound)
    # A rollout of a template that no node can run: the others' replacements would be as stuck.
    hopeless = group.wait.reason in (Reason.NoNode, Reason.Invalid)
    signatures = {pod.spec.signature.rules for pod in bound}
    return any(
        pod.spec.intent.all_or_nothing and pod.spec.digest in running and counts[pod.owner] < wanted.get(pod.owner, 0)
        for pod in group.pending
        if not (hopeless and counts[pod.owner] and pod.spec.signature.rules not in signatures)
    )


def lacks_pods(group: PodGroup, stuck: Set[str]) -> bool:
    """A task has no pod that could be placed: its controller backs off, or waits for a pod on a dead node."""
    if group.history.is_restarting:
        return False
    present = Counter(pod.owner for pod in group.pods.values() if pod.uid not in stuck and not pod.spec.gated)
    short = [
        workload
        for workload in group.workloads.values()
        if present[workload.ref] < min(workload.wanted, group.grew_from.get(workload.ref, workload.wanted))
        # These make their pods in turn, and would start again with the same gap.
        if not (workload.suspended or workload.ordered or workload.leader_first)
        if all_or_nothing(workload.template) is not False
        # The API server may be refusing the new template, and would refuse the others' replacements too.
        if not is_rolling_out(group, workload)
    ]
    bound = [pod for pod in _bound(group) if pod.is_replaceable and pod.scheduler in group.schedulers] if short else []
    run = current_run(group.workloads.values()) if bound else []
    if not bound or not isinstance(cluster := assemble(run), Layout):
        return False
    if any(pod.spec.count is not None and pod.spec.count < cluster.count(pod.spec.intent.role) for pod in bound):
        return False
    refs = {workload.ref for workload in run}
    return any(workload.ref in refs and member_of(workload).role != EVALUATOR for workload in short)


def is_past_hope(group: PodGroup, evicted_since: float) -> bool:
    """Whether waiting would gain nothing: the tasks all start together anyway, or a more urgent pod has the node."""
    if group.wait is None or not group.state.is_complete or group.wait.reason in TRANSIENT:
        return False
    if any(pod.spec.intent.restarts_job for pod in group.pending):
        return True
    return any(pod.spec.peer_evicted_at >= evicted_since for pod in _bound(group))


def _bound(group: PodGroup) -> list[PodInfo]:
    return [pod for pod in group.pods.values() if pod.node and not pod.terminating and pod.spec.intent.all_or_nothing]
