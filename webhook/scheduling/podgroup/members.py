"""Whether a group's pods all exist, and so which are to be planned. Quota and queues have admitted a pod that does."""

from collections import Counter, defaultdict
from collections.abc import Set
from dataclasses import dataclass, field
from itertools import count, islice

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.manifests import MAX_TASKS
from webhook.model.workloads import POD, Ref, Workload
from webhook.placement.pods import PodInfo
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.rollouts import outdated_pods, superseded_pods
from webhook.scheduling.waits import Reason, Wait, counted
from webhook.training.assembly import Disagreement, Missing, assemble
from webhook.training.runs import current_run


@dataclass
class Batch:
    """Each list is in rank order."""

    required: list[PodInfo]
    optional: list[PodInfo]  # they may start without the rest
    futures: list[PodInfo] = field(default_factory=list)  # pods that are created only once others have a node
    expected: list[PodInfo] = field(default_factory=list)  # optional pods to come, which only guide the choice


def future_uid(owner: Ref, ordinal: int) -> str:
    return f"future {owner.namespace}/{owner}-{ordinal}"


def batch_of(group: PodGroup) -> Batch | Wait:
    if group.broken and group.has_inherited:  # a new plan must know which of its pods are being bound
        return Wait(Reason.Unconfirmed, "The plan from before closeknit's restart no longer holds, and is taken back.")
    if group.refused and group.refused.is_binding:
        return Wait(Reason.BindingRefused, f"The room was given up for a while, because {group.refused.cause}.")
    if outdated := outdated_pods(group):
        return Wait(Reason.WaitingForPods, f"Waiting for {outdated[0].owner} to replace its pods of an old template.")
    superseded = {pod.uid for pod in superseded_pods(group)}
    left_out = superseded | {uid for uid, hold in group.holds.items() if hold.assumed_at is not None}
    pending = sorted((pod for pod in group.pending if pod.uid not in left_out), key=lambda pod: pod.spec.rank)
    for pod in pending:
        if pod.spec.fault:
            return Wait(Reason.Invalid, f"Pod {pod.name}: {pod.spec.fault}")
    batch = Batch(
        required=[pod for pod in pending if pod.spec.intent.all_or_nothing],
        optional=[pod for pod in pending if not pod.spec.intent.all_or_nothing],
    )
    return _completed(batch, group, superseded) if group.is_job else batch


def _completed(batch: Batch, group: PodGroup, superseded: Set[str]) -> Batch | Wait:
    """The batch with the job's pods to come, if the job can be planned before they exist."""
    run = current_run(group.workloads.values())
    present: defaultdict[Ref, list[PodInfo]] = defaultdict(list)
    for pod in group.pods.values():
        if not pod.terminating and not pod.spec.gated and pod.uid not in superseded:
            present[pod.owner].append(pod)
    known = {workload.ref for workload in run}
    for pod in (*batch.required, *batch.optional):
        if pod.owner not in known:
            return Wait(Reason.WaitingForPods, f"Pod {pod.name} belongs to {pod.owner}, which is not part of the job.")
    if batch.required and isinstance(job := assemble(run), Missing | Disagreement):
        return Wait(Reason.WaitingForPods, f"The job is not complete: {job.message}.")
    for workload in run:
        if wait := _add_missing(batch, workload, present[workload.ref], group, superseded):
            return wait
    return batch


def is_stranded(group: PodGroup) -> bool:
    """Whether part of the job has nodes and can do nothing with them. A job that only failed to grow can."""
    bound = [pod for pod in group.pods.values() if pod.node and not pod.terminating and pod.spec.intent.all_or_nothing]
    running = {pod.spec.digest for pod in bound}
    wanted = {workload.ref: workload.wanted for workload in group.workloads.values()}
    if running == {None}:  # no webhook has noted which cluster they were given
        wanted = {ref: min(size, group.grew_from.get(ref, size)) for ref, size in wanted.items()}
    counts = Counter(pod.owner for pod in bound)
    # A rollout of a template that no node can run: the others' replacements would be as stuck.
    hopeless = group.wait is not None and group.wait.reason in (Reason.NoNode, Reason.Invalid)
    signatures = {pod.spec.signature.rules for pod in bound}
    return any(
        pod.spec.intent.all_or_nothing and pod.spec.digest in running and counts[pod.owner] < wanted.get(pod.owner, 0)
        for pod in group.pending
        if not (hopeless and counts[pod.owner] and pod.spec.signature.rules not in signatures)
    )


def _add_missing(
    batch: Batch, workload: Workload, present: list[PodInfo], group: PodGroup, superseded: Set[str]
) -> Wait | None:
    missing = min(workload.wanted, MAX_TASKS) - len(present)
    optional = workload.template.metadata.annotations.get(keys.ALL_OR_NOTHING, "").strip().lower() == "false"
    if workload.suspended and (present or not optional):
        return Wait(Reason.WaitingForPods, f"{workload.ref} is suspended.")
    if missing <= 0:
        return None
    is_rolling = any(group.pods[uid].owner == workload.ref for uid in superseded)
    if optional:
        batch.expected += [_like(sample, MAX_TASKS + n) for sample in present[-1:] for n in range(missing)]
    elif present and (workload.ordered or workload.leader_first or is_rolling):
        # Only a leader has the affinity that keeps its Job in one domain.
        sample = min(present, key=lambda pod: pod.spec.ordinal) if workload.leader_first else present[-1]
        taken = {pod.spec.ordinal for pod in present}
        ordinals = (ordinal for ordinal in count(workload.first_ordinal) if ordinal not in taken)
        if sample.scheduler in group.schedulers:
            batch.futures += [_like(sample, ordinal) for ordinal in islice(ordinals, missing)]
    else:
        which = f"all {counted(workload.wanted, 'pod')} of {workload.ref}" if workload.ref.kind != POD else workload.ref
        return Wait(Reason.WaitingForPods, f"Waiting for {which} to exist with no scheduling gate.")
    return None


def _like(sample: PodInfo, ordinal: int) -> PodInfo:
    """A sibling shows what admission will make of a pod, which a template does not."""
    spec, name = sample.spec, f"{sample.owner.name}-{ordinal}"
    rank = (*spec.rank[:3], ordinal, name)
    spec = replace(spec, signature=spec.signature._replace(claims=()), rank=rank, planned=None)
    return replace(sample, uid=future_uid(sample.owner, ordinal), name=name, node="", nominated="", scheduling=spec)
