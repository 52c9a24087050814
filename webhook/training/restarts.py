"""`restart: job`: when an attempt is over, and when the next may start.

Every pod is admitted with a gate, and gets the attempt's number when that is lifted. So a restart is one write, which
raises the number. Pods with any other number are then stopped, and nothing that happens to them counts again.
"""

from collections import defaultdict

from webhook.model.job_status import JobStatus
from webhook.model.workloads import JOB, Ref
from webhook.training.crashes import Crash
from webhook.training.observed import ObservedJob
from webhook.training.tasks import Task

DEFAULT_MAX_RESTARTS = 3
# A job that keeps crashing backs off as a container does.
_PROMPT_RESTARTS = 3
_FIRST_BACKOFF_SECONDS = 10.0
_MAX_BACKOFF_SECONDS = 300.0
_HEALTHY_SECONDS = 600.0
_MAX_LOG = 2048  # what a kubelet puts in a termination message
_FROM_LOG = "FallbackToLogsOnError"


def max_restarts(job: ObservedJob) -> int | None:
    if job.policy.max_restarts is not None:
        return job.policy.max_restarts
    return DEFAULT_MAX_RESTARTS if any(workload.ref.kind == JOB for workload in job.run) else None


def current_pods(job: ObservedJob) -> list[Task]:
    return [task for task in job.tasks if task.attempt == job.status.attempt]


def old_pods(job: ObservedJob) -> list[Task]:
    return [task for task in job.tasks if task.attempt not in (None, job.status.attempt)]


def is_abandoned(job: ObservedJob, task: Task) -> bool:
    """Whether a pod is past its grace period on a node that is down, whose kubelet will not confirm that it ended."""
    return task.deleted_at is not None and job.now >= task.deleted_at and job.is_down(task.node)


def overlapping(job: ObservedJob) -> list[Task]:
    """The pods that may still be running, and have no part in this attempt. A namesake's count too."""
    started = (task for task in job.pods if task.attempt is not None and task.node and not task.finished)
    leaving = (task for task in started if task.attempt != job.status.attempt or task.deleted_at is not None)
    return [task for task in leaving if not is_abandoned(job, task)]


def starts_at(status: JobStatus) -> float:
    beyond = status.quick_restarts - _PROMPT_RESTARTS
    if not status.is_counted or beyond <= 0:
        return 0.0
    return status.restarted_at + min(_MAX_BACKOFF_SECONDS, _FIRST_BACKOFF_SECONDS * 2.0 ** min(beyond - 1, 10))


def first_crash(job: ObservedJob) -> tuple[Task, Crash] | None:
    """A container that gets no variables is a sidecar."""
    found = [
        (task, crash)
        for task in current_pods(job)
        for crash in task.crashes
        if task.deleted_at is None and crash.container in ("", *job.members[task.owner].containers)
    ]
    return min(found, key=lambda pair: (pair[1].at, pair[0].ref), default=None)


def disruption(job: ObservedJob) -> str | None:
    """Why the attempt is over, if that is not the doing of its own tasks."""
    suspended = next((workload.ref for workload in job.training if workload.suspended), None)
    for task in current_pods(job):
        if _is_leaving(task) and suspended:
            return f"{suspended} was suspended."
        if _is_leaving(task):
            how = f"was evicted: {task.disruption}" if task.disruption else "was deleted"
            return f"Task {job.name_of(task)} on node {task.node} {how}."
    size, short = job.status.tasks, _short_workload(job)
    # A job that grows goes on as it is until the added tasks have nodes, which may be never.
    if size and size != _size(job) and short is None:
        return f"The job has been scaled from {size} to {_size(job)} tasks."
    if size and short and sum(map(len, _bound(job).values())) < size - sum(each.succeeded for each in job.training):
        return f"{suspended} was suspended." if suspended else f"A pod of {short} is gone."
    return None


def rests_on_absence(job: ObservedJob) -> bool:
    """Whether the attempt looks over because of a pod that is not there, as it may to a cache that is behind."""
    is_seen = any(map(_is_leaving, current_pods(job)))
    return not is_seen and disruption(job) is not None


def next_status(job: ObservedJob) -> JobStatus | None:
    """None while the stored one holds. The peers of a lost task crash too, so a disruption is looked for first."""
    status = job.status
    if status.is_counted and (node := _lost_node(job)):
        quick = max(0, status.quick_restarts - 1)
        cause = f"Node {node} was lost."
        return status.changed(restarts=max(0, status.restarts - 1), quick_restarts=quick, is_counted=False, cause=cause)
    restarted = status.changed(attempt=status.attempt + 1, tasks=0, restarted_at=job.now)
    if lost := disruption(job):
        return restarted.changed(cause=lost, is_counted=False, log="")
    if crashed := first_crash(job):
        task, crash = crashed
        was_healthy = job.now > status.restarted_at + _HEALTHY_SECONDS
        return restarted.changed(
            restarts=status.restarts + 1,
            quick_restarts=1 if was_healthy else status.quick_restarts + 1,
            cause=f"Task {job.name_of(task)} {crash.cause}.",
            is_counted=True,
            log=_kept_log(job, task, crash),
        )
    if not status.tasks and _size(job) and _short_workload(job) is None:
        return status.changed(tasks=_size(job))
    return None


def where_to_look(job: ObservedJob) -> str:
    """Where the log of the attempt's first crash is. Empty if nothing has crashed."""
    crashed = first_crash(job)
    if crashed is None:
        return ""
    task, crash = crashed
    if task.owner.kind == JOB:
        container = f"-c {crash.container}" if crash.container else "--all-containers"
        return f"For its log, run: kubectl logs -n {task.ref.namespace} {task.ref.name} {container}"
    if _kept_log(job, task, crash):
        return f"For the end of its log, run: closeknit jobs -n {task.job.namespace} {task.job.name}"
    return f"Its log goes with the pod. To keep the last lines, set terminationMessagePolicy: {_FROM_LOG}."


def _kept_log(job: ObservedJob, task: Task, crash: Crash) -> str:
    """A log can hold secrets, and more people may read a workload than its logs. So the template has to ask."""
    template = next(workload.template for workload in job.run if workload.ref == task.owner)
    asking = [each.name for each in template.spec.containers if each.termination_message_policy == _FROM_LOG]
    return crash.log[-_MAX_LOG:] if crash.container in asking else ""


def _is_leaving(task: Task) -> bool:
    return bool(task.node) and not task.succeeded and (bool(task.disruption) or task.deleted_at is not None)


def _size(job: ObservedJob) -> int:
    return sum(workload.size for workload in job.training)


def _short_workload(job: ObservedJob) -> Ref | None:
    """The first that has a task with no node in this attempt."""
    bound = _bound(job)
    return next((workload.ref for workload in job.training if len(bound[workload.ref]) < workload.wanted), None)


def _bound(job: ObservedJob) -> defaultdict[Ref, set[int | None]]:
    bound: defaultdict[Ref, set[int | None]] = defaultdict(set)
    for task in current_pods(job):
        if task.node and task.deleted_at is None:
            bound[task.owner].add(task.ordinal)
    return bound


def _lost_node(job: ObservedJob) -> str | None:
    """A task's peers notice that its node is gone well before Kubernetes does."""
    if current_pods(job):
        return None
    return next((task.node for task in old_pods(job) if not task.finished and job.is_down(task.node)), None)
