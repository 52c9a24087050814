"""How far a job has come, and why it is no further."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.model import keys, roles
from webhook.model.layout import Layout
from webhook.model.resources import gpus
from webhook.model.words import counted
from webhook.model.workloads import Workload
from webhook.training.assembly import Conflict
from webhook.training.endings import ending_of, is_finishing
from webhook.training.reachability import service_faults
from webhook.training.restarts import current_pods
from webhook.views.jobs.members import Job
from webhook.views.jobs.tasks import TaskView
from webhook.views.pod_causes import Cause, GivingBack, giving_back, lost_node, no_volume, wait_of
from webhook.views.words import some

QUOTA, FAILED_CREATE, NO_POD = "QuotaWait", "FailedCreate", "NoPod"


class State(NamedTuple):
    name: str
    reason: str | None = None
    is_easily_missed: bool = False  # the name alone would suggest that nothing has to be done


def state_of(job: Job, tasks: Sequence[TaskView]) -> State:
    if ended := _ending(job):
        return ended
    if job.cluster is not None and not isinstance(job.cluster, Layout):
        return State("Invalid" if isinstance(job.cluster, Conflict) else "Incomplete", _sentence(job.cluster.message))
    if any(workload.suspended for workload in job.run):
        return State("Suspended")
    if not tasks:
        return State("Stopped", "Its workloads are scaled to zero.")
    if restart := _restart(job):
        return State("Restarting", restart)
    lost = _lost_task(job, tasks)
    if missing_pods(job) or any(not pod.spec.node_name for pod in job.live):
        cause = cause_of_wait(job)
        return State("Waiting", " ".join(filter(None, (lost, cause and cause.message))) or None)
    if trouble := lost or _failure(job, job.run):
        return State("Degraded", trouble)
    return _progress(job, tasks)


def cause_of_wait(job: Job) -> Cause | None:
    """Pods that exist wait for those that do not, so the missing ones come first."""
    unplaced = [pod for pod in job.live if not pod.spec.node_name]
    return missing_pods(job) or no_volume(job.snapshot, unplaced) or next(filter(None, map(wait_of, unplaced)), None)


def missing_pods(job: Job) -> Cause | None:
    """Why a controller cannot create the job's pods."""
    if waiting := next((workload for workload in job.short if workload.quota_wait), None):
        return Cause(QUOTA, waiting.quota_wait)
    refusals = job.snapshot.refusals
    if refused := next((workload.ref for workload in job.short if workload.ref in refusals), None):
        return Cause(FAILED_CREATE, f"{refused} cannot create a pod: {refusals[refused].rstrip('.')}.")
    return None


def gives_back(job: Job) -> GivingBack | None:
    return next(filter(None, map(giving_back, job.live)), None)


def name_faults(job: Job) -> list[str]:
    """The faults of Services that keep a job's tasks from reaching each other, though the pods look healthy."""
    snapshot = job.snapshot
    if sum(workload.size for workload in job.run) < 2:
        return []
    services = {(service.metadata.namespace, service.metadata.name): service for service in snapshot.services}
    return [f"{fault}." for fault in service_faults(job.run, services, has_all="Service" not in snapshot.unread)]


def _progress(job: Job, tasks: Sequence[TaskView]) -> State:
    """For a job whose pods all have nodes."""
    attempt = job.observed.status.attempt if job.observed else 0
    is_counted = any(workload.succeeded for workload in job.run)
    # The pods of earlier attempts stay for their logs.
    earlier = {task.ref.name for task, _ in job.pods if task.finished and task.attempt not in (None, attempt)}
    earlier -= {task.ref.name for task, _ in job.pods if task.succeeded and is_counted}
    earlier = earlier if job.observed else set()
    # A kubelet fails pods for too many reasons, such as OutOfcpu, to list them, so go by the phase.
    failed = {pod.metadata.name for _, pod in job.pods if pod.status.phase == "Failed"}
    starting = []
    for task in tasks:
        pod = task.pod if task.pod and task.pod.name not in earlier else None
        if task.ready or (pod and pod.status == "Completed"):
            continue
        text = f"Task {task.title} is not ready: {pod.status}." if pod else f"Task {task.title} has no pod yet."
        if pod and (pod.is_failing or pod.name in failed):
            return State("Degraded", text)
        if pod or not _has_succeeded(job, task):
            starting.append(text)
    if not job.live:
        return State("Waiting", "It has no pod yet.")
    if starting:
        return State("Degraded" if gives_back(job) else "Starting", starting[0])
    remark = _outlives_chief(job) or next(iter(name_faults(job)), None)
    return State("Running", remark, is_easily_missed=remark is not None)


def _has_succeeded(job: Job, task: TaskView) -> bool:
    """A Job's pods may be deleted once it is complete."""
    done = (job.members[each.ref] for each in job.run if each.outcome == "Succeeded" and each.ref in job.members)
    return any(member.role == task.role and task.index in member.indexes for member in done)


def _ending(job: Job) -> State | None:
    if not job.run and job.cluster is not None:
        return State("Terminating" if not job.live else "Incomplete", "It has no workload.")
    policy = job.observed.policy if job.observed else None
    if job.observed and policy and (policy.restarts_job or policy.ends_with):
        if ending := ending_of(job.observed):
            # closeknit fails the other Jobs itself, and only repeats the message there.
            own = [workload for workload in job.run if ending.message == f"{workload.ref} has failed."]
            message = _failure(job, own) or ending.message
            stopping = f" Still to stop: {_holders(job)}." if job.holding else ""
            return State("Succeeded" if ending.succeeded else "Failed", message + stopping)
        if policy.ends_with:
            return None
    left = f"Still running: {_holders(job)}." if job.holding else ""
    holds_gpus = any(map(gpus, job.holding.values()))
    if failure := _failure(job, job.run):
        return State("Failed", f"{failure.rstrip('.')}. {left}" if left else failure, holds_gpus)
    # Parameter servers, and often an evaluator, run until they are deleted.
    helpers = {ref for ref, member in job.members.items() if member.role in (roles.PS, roles.EVALUATOR)}
    training = [workload for workload in job.run if workload.ref not in helpers]
    if training and all(workload.finished for workload in training):
        unfinished = [workload for workload in job.run if not workload.finished]
        return State("Succeeded", f"Still running: {_holders(job, unfinished)}." if unfinished else None, holds_gpus)
    return None


def _failure(job: Job, workloads: Sequence[Workload]) -> str | None:
    failures = job.snapshot.failures
    failed = next((each.ref for each in workloads if each.finished and each.ref in failures), None)
    return f"{failed} failed: {failures[failed]}" if failed else None


def _restart(job: Job) -> str | None:
    """From a crash until the next attempt's gates may be lifted."""
    if job.observed is None or job.hold is None:
        return None
    # The gates are held too before the first attempt, and once a task has finished, when no restart is possible.
    is_restart = job.observed.status.attempt > 0 or bool(current_pods(job.observed))
    return job.hold.message if is_restart and not is_finishing(job.observed) else None


def _lost_task(job: Job, tasks: Sequence[TaskView]) -> str | None:
    titles = {task.pod.name: task.title for task in tasks if task.pod}
    for _, pod in job.pods:
        if pod.metadata.name in titles and (lost := lost_node(job.snapshot, pod)):
            return f"{lost} Task {titles[pod.metadata.name]} is on it."
    return None


def _outlives_chief(job: Job) -> str | None:
    """With parameter servers the workers are servers too, and never end."""
    chiefs = [each for each in job.run if each.ref in job.members and job.members[each.ref].role == roles.CHIEF]
    if not chiefs or any(chief.outcome != "Succeeded" for chief in chiefs) or not job.holding:
        return None
    if any(member.policy.ends_with for member in job.members.values()):
        return None
    return (
        f"The chief has succeeded. Still running: {_holders(job)}. "
        f"Delete them if the job is done. With {keys.ENDS_WITH}: chief, the next run stops them itself."
    )


def _holders(job: Job, workloads: Sequence[Workload] = ()) -> str:
    """Those with the most GPUs first."""
    counts = {ref: gpus(job.holding.get(ref, {})) for ref in [each.ref for each in workloads] or job.holding}
    order = sorted(counts, key=lambda ref: (-counts[ref], ref))
    return some((f"{ref} ({counted(counts[ref], 'GPU')})" if counts[ref] else str(ref) for ref in order), 5)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
