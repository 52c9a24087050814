"""What is due for a job that restarts or ends as a group, worked out from what was last seen of it.

A change of status comes alone, and all else follows from the stored status. So any step can be cut short, or be taken
by two replicas at once.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.job_status import Ending, JobStatus
from webhook.model.layout import Layout
from webhook.model.meta import Condition
from webhook.model.workloads import JOB, POD, Workload
from webhook.training import endings, restarts
from webhook.training.assembly import Missing, Unsettled
from webhook.training.crashes import follows_eviction
from webhook.training.observed import ObservedJob, holders
from webhook.training.tasks import Task

# After a success the other tasks are often about to exit too, and a pod that does so keeps its log.
EXIT_SECONDS = 10.0
_QUOTA_SECONDS = 60.0  # a restarting job keeps its share of a quota, so any other wait is over sooner


@dataclass
class Steps:
    status: JobStatus
    is_new: bool = False  # the status has to be stored first, on the first holder, and nothing else is due
    hold: Condition | None = None  # why no gate may be lifted
    copy_to: list[Workload] = field(default_factory=list)
    untrack: list[Task] = field(default_factory=list)  # all of these before any is stopped, as their peers then crash
    stop: list[Task] = field(default_factory=list)
    force: list[Task] = field(default_factory=list)  # to be deleted with no grace period
    end: list[Workload] = field(default_factory=list)
    resume: list[Workload] = field(default_factory=list)  # these were ended with an earlier run
    again_at: float = math.inf

    @property
    def has_writes(self) -> bool:
        return any((self.is_new, self.copy_to, self.untrack, self.stop, self.force, self.end, self.resume))


def has_lifecycle(job: ObservedJob, cluster: Layout | Unsettled | None) -> bool:
    """A job that lacks a workload is left alone, unless it has ended: a finished Job may be removed at once."""
    if isinstance(cluster, Missing):
        return bool(job.members) and job.status.ending is not None
    return isinstance(cluster, Layout)


def steps_for(job: ObservedJob) -> Steps:
    if not (job.policy.restarts_job or job.policy.ends_with):
        return _alone(job, Steps(job.status))
    # With the first holder up to date, its version decides between two replicas that each change the status.
    behind = [each for each in holders(job.run) if (each.status.serial if each.status else 0) < job.status.serial]
    if job.status.ending is None and (new := _next_status(job)):
        if behind:
            return Steps(job.status, hold=_restarting(job.status), copy_to=behind)
        return Steps(new, is_new=True, hold=_restarting(new))
    if ending := endings.ending_of(job):
        return _ended(job, ending, behind)
    steps = Steps(job.status, resume=[each for each in job.run if _was_scaled_down(each)])
    steps.copy_to = [workload for workload in behind if not _was_scaled_down(workload)]
    return _restarted(job, steps) if job.policy.restarts_job else _alone(job, steps)


def _next_status(job: ObservedJob) -> JobStatus | None:
    new = restarts.next_status(job) if job.policy.restarts_job else None
    if new and new.restarts < job.status.restarts:
        return new
    if ending := endings.ending_of(job):
        # Other kinds store their ending in the write that scales them down.
        return job.status.changed(ending=ending) if any(each.ref.kind == JOB for each in job.run) else None
    if new is None or new.attempt == job.status.attempt or not endings.is_finishing(job):
        return new
    # The tasks can no longer all start again. A lost one is replaced alone, unless its peers have crashed without it.
    return new if not new.is_counted and restarts.first_crash(job) else None


def _ended(job: ObservedJob, ending: Ending, behind: Sequence[Workload]) -> Steps:
    status = job.status if job.status.ending else job.status.changed(ending=ending)
    outcome = "succeeded" if ending.succeeded else "failed"
    steps = Steps(status, hold=_hold(keys.JOB_ENDED, f"The job has {outcome}, so no pod starts. {ending.message}"))
    steps.copy_to = [workload for workload in behind if workload.ref.kind == JOB]
    may_exit = any(task.live and task.owner.kind in (JOB, POD) for task in job.tasks)
    if ending.succeeded and may_exit and job.now < ending.at + EXIT_SECONDS:
        steps.again_at = ending.at + EXIT_SECONDS
        return steps
    # The Job controller would delete a pod that has just crashed, and its log with it.
    if not any(task.live and task.is_exiting and not job.is_down(task.node) for task in job.tasks):
        steps.end = [workload for workload in job.run if _has_to_end(workload, ending)]
    _stop(job, steps, [task for task in job.tasks if not task.gated and not task.finished])
    return steps


def _restarted(job: ObservedJob, steps: Steps) -> Steps:
    status, old = job.status, restarts.old_pods(job)
    _stop(job, steps, old)
    # A StatefulSet makes no replacement while the old pod exists, and neither does a Job with a podFailurePolicy.
    leaving = [task for task in job.pods if task.attempt is not None and task.deleted_at is not None]
    steps.force = [task for task in leaving if task.has_grace and restarts.is_abandoned(job, task)]
    overdue = (task.deleted_at for task in leaving if task.deleted_at and task.deleted_at > job.now)
    steps.again_at = min(overdue, default=math.inf)

    # A quota on count/pods counts the pods that were kept for their logs, so the next attempt might never fit.
    if status.is_counted and not status.tasks and any(workload.quota_wait for workload in job.run):
        if job.now < (at := status.restarted_at + _QUOTA_SECONDS):
            steps.again_at = min(steps.again_at, at)
        elif not restarts.overlapping(job):
            steps.stop += [task for task in old if task.finished and task.deleted_at is None]

    if running := restarts.overlapping(job):
        steps.hold = _restarting(status, f"Waiting for pod {min(task.ref.name for task in running)} to end.")
    elif steps.stop:
        steps.hold = _restarting(status)
    elif job.now < (at := restarts.starts_at(status)):
        steps.hold = _restarting(status, f"It keeps crashing, so it backs off for {at - status.restarted_at:.0f} s.")
        steps.again_at = min(steps.again_at, at)
    elif restarts.first_crash(job):
        steps.hold = _hold("Restarting", "Some of the job's tasks have finished, so no other is started again.")
    return steps


def _alone(job: ObservedJob, steps: Steps) -> Steps:
    """A container that restarts counts against its Job while the pod exists, even if a preemption made it crash."""
    for task in job.tasks:
        own = (crash for crash in task.crashes if crash.container in job.members[task.owner].containers)
        if task.live and task.restarts_in_place and any(follows_eviction(each, task.peer_evicted_at) for each in own):
            steps.force.append(task)
    steps.untrack = [task for task in steps.force if task.is_tracked]
    return steps


def _stop(job: ObservedJob, steps: Steps, tasks: Sequence[Task]) -> None:
    """A pod that has crashed is left for its log."""
    steps.untrack = [task for task in tasks if task.is_tracked]
    steps.stop = [task for task in tasks if task.live and (not task.is_exiting or job.is_down(task.node))]


def _has_to_end(workload: Workload, ending: Ending) -> bool:
    """A workload is scaled down only once for each ending, so that closeknit never fights with a GitOps tool."""
    if workload.ref.kind in (JOB, POD):
        return workload.ref.kind == JOB and not workload.outcome
    done = workload.status.ending if workload.status else None
    return workload.wanted > 0 and (done is None or done.newest != ending.newest)


def _was_scaled_down(workload: Workload) -> bool:
    return workload.ref.kind != JOB and workload.status is not None and workload.status.ending is not None


def resumed_status(status: JobStatus) -> JobStatus:
    return replace(status.changed(), ending=None, replicas=0)


def _restarting(status: JobStatus, detail: str = "") -> Condition:
    return _hold("Restarting", " ".join(filter(None, ("The job is restarting.", status.cause, detail))))


def _hold(reason: str, message: str) -> Condition:
    return Condition(keys.TF_CONFIG_CONDITION, "False", reason, message)
