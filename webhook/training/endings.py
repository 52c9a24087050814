"""Whether a job has ended: by its `ends-with` role, or because it cannot be restarted again."""

from webhook.model import keys, roles
from webhook.model.job_status import Ending
from webhook.model.workloads import Workload
from webhook.training import restarts
from webhook.training.observed import ObservedJob, newest_creation


def ending_of(job: ObservedJob) -> Ending | None:
    return job.status.ending or _success(job) or _failure(job) or _end_of_restarts(job)


def deciding_roles(job: ObservedJob) -> tuple[str, ...]:
    """Those whose failure is the job's. Without its chief no other role gets to its end."""
    if job.policy.ends_with:
        return job.policy.ends_with, roles.CHIEF
    return roles.CHIEF, roles.WORKER


def is_finishing(job: ObservedJob) -> bool:
    """Whether a task has succeeded. A Job never runs that one again, so the tasks cannot all start again."""
    has_counted = any(workload.succeeded for workload in job.training)
    return has_counted or any(task.succeeded and task.deleted_at is None for task in restarts.current_pods(job))


def _success(job: ObservedJob) -> Ending | None:
    deciding = [workload for workload in job.run if job.members[workload.ref].role == job.policy.ends_with]
    times = [_succeeded_at(job, workload) for workload in deciding if workload.size]
    known = [time for time in times if time is not None]
    if not times or len(known) < len(times) or _has_retry(job, max(known)):
        return None
    return _ending(job, f"The role {job.policy.ends_with} has succeeded.", max(known), succeeded=True)


def _has_retry(job: ObservedJob, ended_at: float) -> bool:
    """A Job that was created after the job had ended is left to run. Then the job ends again."""
    return ended_at < newest_creation([workload for workload in job.run if not workload.outcome])


def _succeeded_at(job: ObservedJob, workload: Workload) -> float | None:
    """The pods show it a second before their Job does, and in that second the other tasks may crash."""
    if workload.outcome == "Succeeded":
        return workload.finished_at or job.now
    own = (task for task in job.tasks if task.owner == workload.ref and task.attempt in (None, job.status.attempt))
    done = {task.ordinal for task in own if task.succeeded and task.deleted_at is None}
    return job.now if len(done) >= workload.completions else None


def _failure(job: ObservedJob) -> Ending | None:
    deciding = [workload for workload in job.run if job.members[workload.ref].role in deciding_roles(job)]
    for workload in (*deciding, *(job.training if job.policy.restarts_job else ())):
        at = workload.finished_at or job.now
        if workload.outcome == "Failed" and not _has_retry(job, at):
            return _ending(job, f"{workload.ref} has failed.", at)
    return None


def _end_of_restarts(job: ObservedJob) -> Ending | None:
    if not job.policy.restarts_job:
        return None
    status, limit = job.status, restarts.max_restarts(job)
    # Only once the old pods have gone is it certain that no lost node was behind the last crash.
    if limit is not None and status.restarts > limit and not restarts.overlapping(job):
        text = f"{status.cause} That was crash {status.restarts}, and {keys.MAX_RESTARTS} is {limit}."
        return _ending(job, text, job.now)
    if is_finishing(job) and not restarts.disruption(job) and (crashed := restarts.first_crash(job)):
        task, crash = crashed
        if job.members[task.owner].role in deciding_roles(job):
            text = f"Task {job.name_of(task)} {crash.cause} after another had finished, so they cannot all start again."
            return _ending(job, text, job.now)
    return None


def _ending(job: ObservedJob, message: str, at: float, *, succeeded: bool = False) -> Ending:
    return Ending(succeeded, message, min(at, job.now), newest_creation(job.run))
