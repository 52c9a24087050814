"""Finds the Jobs that wait for one which its CronJob has skipped. A *tick* is one of a CronJob's scheduled times.

A CronJob only ever makes the Job of its latest scheduled time. So once a later time has come, nothing can complete an
earlier run. Its Jobs would stay for good, and with `Forbid` each would keep its own CronJob from making another.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from webhook.model.job_status import Ending
from webhook.model.workloads import JobKey, Workload
from webhook.training.assembly import Missing, assemble
from webhook.training.runs import current_run
from webhook.training.tasks import Task


def tick_of(workload: Workload) -> str:
    """Empty for a Job that was not made on schedule, or whose run does not come from its time."""
    job = workload.job
    return workload.implied_run if workload.is_cron and job and job.run in ("", workload.implied_run) else ""


def skipped(
    runs: Mapping[JobKey, Sequence[Workload]], tasks_of: Callable[[JobKey], Sequence[Task]], now: float
) -> Iterator[tuple[Workload, Ending]]:
    """Takes the runs of one job name, and gives the Jobs to fail."""
    latest = max((tick_of(workload) for workloads in runs.values() for workload in workloads), default="")
    for key, workloads in runs.items():
        shared = [workload for workload in workloads if not tick_of(workload)]
        for tick in sorted({tick_of(workload) for workload in workloads if not workload.outcome} - {"", latest}):
            jobs = [workload for workload in workloads if tick_of(workload) == tick]
            cluster = assemble(current_run([*shared, *jobs]))
            if isinstance(cluster, Missing) and not _has_started(jobs, tasks_of(key)):
                text = f"The run of {tick} never started, because {cluster.message}. The run of {latest} replaces it."
                yield from ((job, Ending(False, text, now, job.created)) for job in jobs if not job.outcome)


def _has_started(jobs: Sequence[Workload], tasks: Sequence[Task]) -> bool:
    """A run that has started is incomplete too once a finished Job has been removed, and its other tasks go on."""
    uids = {job.uid for job in jobs}
    has_pod = any(task.owner_uid in uids and not task.gated for task in tasks)
    return has_pod or any(job.succeeded or job.status for job in jobs)
