"""Whether a group's pods all exist, and so which are to be planned. Quota and queues have admitted a pod that does."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.manifests import MAX_TASKS
from webhook.model.workloads import POD, Ref, Workload
from webhook.placement.pods import PodInfo
from webhook.scheduling.group import Group
from webhook.scheduling.waits import Reason, Wait, counted
from webhook.training.assembly import Disagreement, Missing, assemble
from webhook.training.runs import current_run


@dataclass
class Batch:
    """Each list is in rank order."""

    required: list[PodInfo]
    optional: list[PodInfo]  # they may start without the rest
    futures: list[PodInfo] = field(default_factory=list)  # an OrderedReady StatefulSet's pods to come
    expected: list[PodInfo] = field(default_factory=list)  # optional pods to come, which only guide the choice


def future_uid(namespace: str, name: str) -> str:
    return f"future {namespace}/{name}"


def batch_of(group: Group) -> Batch | Wait:
    if group.broken and group.has_inherited:  # a new plan must know which of its pods are being bound
        return Wait(Reason.Unconfirmed, "The plan from before closeknit's restart no longer holds, and is taken back.")
    released = {uid for uid, hold in group.holds.items() if hold.released_at is not None}
    pending = sorted((pod for pod in group.pending if pod.uid not in released), key=lambda pod: pod.asked.rank)
    for pod in pending:
        if pod.asked.fault:
            return Wait(Reason.Invalid, f"Pod {pod.name}: {pod.asked.fault}")
    batch = Batch(
        required=[pod for pod in pending if pod.asked.intent.all_or_nothing],
        optional=[pod for pod in pending if not pod.asked.intent.all_or_nothing],
    )
    if not group.is_job:
        return batch

    run = current_run(group.workloads.values())
    present: defaultdict[Ref, list[PodInfo]] = defaultdict(list)
    for pod in group.pods.values():
        if not pod.leaving and not pod.asked.gated:
            present[pod.owner].append(pod)
    known = {workload.ref for workload in run}
    for pod in pending:
        if pod.owner not in known:
            return Wait(Reason.WaitingForPods, f"Pod {pod.name} belongs to {pod.owner}, which is not part of the job.")
    if batch.required and isinstance(job := assemble(run), Missing | Disagreement):
        return Wait(Reason.WaitingForPods, f"The job is not complete: {job.message}.")
    for workload in run:
        if wait := _add_missing(batch, workload, present[workload.ref], group):
            return wait
    return batch


def is_stranded(group: Group) -> bool:
    """Whether part of the job has nodes and can do nothing with them. A job that only failed to grow can."""
    bound = [pod for pod in group.pods.values() if pod.node and not pod.leaving and pod.asked.intent.all_or_nothing]
    running = {pod.asked.digest for pod in bound}
    wanted = {workload.ref: workload.wanted for workload in group.workloads.values()}
    if running == {None}:  # no webhook has noted which cluster they were given
        wanted = {ref: min(size, group.grew_from.get(ref, size)) for ref, size in wanted.items()}
    counts = Counter(pod.owner for pod in bound)
    # A rollout of a template that no node can run: the others' replacements would be as stuck.
    hopeless = group.wait is not None and group.wait.reason in (Reason.NoNode, Reason.Invalid)
    shapes = {pod.asked.shape.rules for pod in bound}
    return any(
        pod.asked.intent.all_or_nothing and pod.asked.digest in running and counts[pod.owner] < wanted.get(pod.owner, 0)
        for pod in group.pending
        if not (hopeless and counts[pod.owner] and pod.asked.shape.rules not in shapes)
    )


def _add_missing(batch: Batch, workload: Workload, present: list[PodInfo], group: Group) -> Wait | None:
    missing = min(workload.wanted, MAX_TASKS) - len(present)
    optional = workload.template.metadata.annotations.get(keys.ALL_OR_NOTHING, "").strip().lower() == "false"
    if workload.suspended and (present or not optional):
        return Wait(Reason.WaitingForPods, f"{workload.ref} is suspended.")
    if missing <= 0:
        return None
    if optional:
        batch.expected += [_like(sample, f"{sample.name}+{n}") for sample in present[-1:] for n in range(missing)]
    elif workload.ordered and present:
        taken, first = {pod.name for pod in present}, workload.first_ordinal
        names = (f"{workload.ref.name}-{ordinal}" for ordinal in range(first, first + len(present) + missing))
        if present[-1].scheduler in group.schedulers:
            batch.futures += [_like(present[-1], name) for name in names if name not in taken]
    else:
        which = f"all {counted(workload.wanted, 'pod')} of {workload.ref}" if workload.ref.kind != POD else workload.ref
        return Wait(Reason.WaitingForPods, f"Waiting for {which} to exist with no scheduling gate.")
    return None


def _like(sample: PodInfo, name: str) -> PodInfo:
    """A sibling shows what admission will make of a pod, which a template does not."""
    ask = sample.asked
    number = name.rpartition("-")[2]
    rank = (*ask.rank[:3], int(number) if number.isdecimal() else MAX_TASKS, name)
    ask = replace(ask, shape=ask.shape._replace(claims=()), rank=rank, nominated="", planned=None)
    return replace(sample, uid=future_uid(sample.namespace, name), name=name, node="", ask=ask)
