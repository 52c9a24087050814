"""Whether a group's pods all exist, and so which are to be planned. A pod that exists has passed quotas and queues."""

from collections import defaultdict
from collections.abc import Mapping, Set
from itertools import count, islice

from msgspec.structs import replace

from webhook.model.intent import all_or_nothing
from webhook.model.manifests import MAX_TASKS
from webhook.model.workloads import LEADER, POD, Ref, Workload
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import PlannedPod
from webhook.scheduling.planner.inputs import Batch
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.rollouts import outdated_pods, superseded_pods
from webhook.scheduling.podgroup.workers import are_left_over, count_of, sample_worker
from webhook.scheduling.waits import Cause, Wait, because
from webhook.training.assembly import Disagreement, Missing, assemble
from webhook.training.runs import current_run


def future_uid(owner: Ref, ordinal: int) -> str:
    return f"future {owner.namespace}/{owner}-{ordinal}"


def suits_future(cache: ClusterCache, future: PlannedPod, pod: PodInfo) -> bool:
    """A follower in a JobSet or a LeaderWorkerSet has a nodeSelector in place of its leader's affinity."""
    old = future.pod
    if old.spec.task_group != pod.spec.task_group:
        return False
    if old.spec.signature.rules == pod.spec.signature.rules:
        return True
    is_alike = (old.request, old.ports, old.host_anti_affinity) == (pod.request, pod.ports, pod.host_anti_affinity)
    has_no_new_rule = old.spec.intent == pod.spec.intent and not pod.spec.follows_pods
    return is_alike and has_no_new_rule and future.node in cache.admitting(pod.spec.node_rules)


def batch_of(cache: ClusterCache, group: PodGroup) -> Batch | Wait:
    if group.state.is_invalid and group.has_recovered_plan:  # a new plan must know which pods are being bound
        return because(Cause.RECOVERED_PLAN_INVALID)
    if group.state.refusal and group.state.refusal.is_binding:
        return because(Cause.BINDING_REFUSED, refusal=group.state.refusal.cause)
    if outdated := outdated_pods(group):
        return because(Cause.OUTDATED_PODS, owner=outdated[0].owner)
    superseded = {pod.uid for pod in superseded_pods(group)}
    left_out = superseded | {uid for uid, planned in group.plan.items() if planned.is_assumed}
    pending = sorted((pod for pod in group.pending if pod.uid not in left_out), key=lambda pod: pod.spec.rank)
    for pod in pending:
        if pod.spec.fault:
            return because(Cause.INVALID, pod=pod.name, fault=pod.spec.fault)
        # A plan for it would only idle the nodes. Once kube-scheduler has called about it, the error is an old one.
        is_required = group.is_job and pod.spec.intent.all_or_nothing
        if is_required and pod.spec.claim_error and pod.spec.signature not in group.state.filter_results:
            return because(Cause.UNUSABLE_CLAIM, pod=pod.name, error=pod.spec.claim_error)
        if is_required and pod.spec.missing_claim:  # as when a quota refuses it
            return because(Cause.MISSING_CLAIM, pod=pod.name, template=pod.spec.missing_claim)
    batch = Batch(
        required=[pod for pod in pending if pod.spec.intent.all_or_nothing],
        optional=[pod for pod in pending if not pod.spec.intent.all_or_nothing],
    )
    return _completed(cache, batch, group, superseded) if group.is_job else batch


def _completed(cache: ClusterCache, batch: Batch, group: PodGroup, superseded: Set[str]) -> Batch | Wait:
    """The batch with the job's pods to come, if the job can be planned before they exist."""
    run = current_run(group.workloads.values())
    present: defaultdict[Ref, list[PodInfo]] = defaultdict(list)
    for pod in group.pods.values():
        if not pod.terminating and not pod.spec.gated and pod.uid not in superseded:
            present[pod.owner].append(pod)
    known = {workload.ref for workload in run}
    for pod in (*batch.required, *batch.optional):
        if pod.owner not in known:
            return because(Cause.STRAY_POD, pod=pod.name, owner=pod.owner)
    if batch.required and isinstance(job := assemble(run), Missing | Disagreement):
        return because(Cause.INCOMPLETE_JOB, fault=job.message)
    leader = next((workload for workload in run if workload.ref.kind == LEADER), None)
    for workload in run:
        if leader and present[leader.ref] and workload is not leader:
            wait = _add_workers(cache, batch, workload, present[workload.ref], leader, present[leader.ref][-1])
        else:
            wait = _add_missing(batch, workload, present[workload.ref], group, superseded)
        if wait:
            return wait
    _expect_regrouped(batch, present)
    return batch


def _expect_regrouped(batch: Batch, present: Mapping[Ref, list[PodInfo]]) -> None:
    """A rollout that changes the groups brings their pods one by one, and the first settles the domain for the rest."""
    for owner, sample in {pod.owner: pod for pod in batch.required if pod.spec.task_group}.items():
        rule = sample.spec.intent.group_within, sample.spec.grouping
        old = (pod for pod in present[owner] if pod.node and (pod.spec.intent.group_within, pod.spec.grouping) != rule)
        for pod, node in ((_like(sample, each.spec.ordinal), each.node) for each in old):
            if pod.spec.task_group == sample.spec.task_group:
                batch.expected.append(pod)
                batch.regrouped.append((pod, node))


def _add_workers(
    cache: ClusterCache, batch: Batch, workers: Workload, present: list[PodInfo], leader: Workload, leader_pod: PodInfo
) -> Wait | None:
    """For a LeaderWorkerSet's group."""
    if are_left_over(workers, present, leader_pod):
        return because(Cause.OUTDATED_PODS, owner=workers.ref)
    wanted = min(count_of(workers, leader_pod), MAX_TASKS)
    if len(present) >= wanted:
        return None
    if not leader.leader_first:
        return because(Cause.MISSING_PODS, wanted=wanted, owner=workers.ref)
    sample = present[-1] if present else sample_worker(workers, leader.template, leader_pod, cache.devices)
    taken = {pod.spec.ordinal for pod in present}
    batch.futures += [_like(sample, ordinal) for ordinal in range(1, wanted + 1) if ordinal not in taken]
    return None


def _add_missing(
    batch: Batch, workload: Workload, present: list[PodInfo], group: PodGroup, superseded: Set[str]
) -> Wait | None:
    missing = min(workload.wanted, MAX_TASKS) - len(present)
    optional = all_or_nothing(workload.template) is False
    if workload.suspended and (present or not optional):
        return because(Cause.SUSPENDED, owner=workload.ref)
    if missing <= 0:
        return None
    is_rolling = any(group.pods[uid].owner == workload.ref for uid in superseded)
    taken = {pod.spec.ordinal for pod in present}
    ordinals = (ordinal for ordinal in count(workload.first_ordinal) if ordinal not in taken)
    if optional:
        batch.expected += [_like(sample, ordinal) for sample in present[-1:] for ordinal in islice(ordinals, missing)]
    elif present and (workload.ordered or workload.leader_first or is_rolling):
        # Only a leader has the affinity that keeps its Job in one domain.
        sample = min(present, key=lambda pod: pod.spec.ordinal) if workload.leader_first else present[-1]
        if sample.scheduler in group.schedulers:
            batch.futures += [_like(sample, ordinal) for ordinal in islice(ordinals, missing)]
    elif workload.ref.kind == POD:
        return because(Cause.MISSING_POD, owner=workload.ref)
    else:
        return because(Cause.MISSING_PODS, wanted=workload.wanted, owner=workload.ref)
    return None


def _like(sample: PodInfo, ordinal: int) -> PodInfo:
    """A sibling shows what admission will make of a pod, which a template does not."""
    spec, name = sample.spec, f"{sample.owner.name}-{ordinal}"
    rank = (*spec.rank[:3], ordinal, name)
    spec = replace(spec, signature=spec.signature._replace(claims=()), rank=rank, planned=None)
    return replace(sample, uid=future_uid(sample.owner, ordinal), name=name, node="", nominated="", scheduling=spec)
