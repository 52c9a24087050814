"""What `jobs` prints of a job."""

from collections.abc import Sequence
from datetime import UTC, datetime
from math import isfinite

from webhook.inspection.state import ClusterState
from webhook.model import roles
from webhook.model.job_status import JobStatus
from webhook.model.resources import gpus, total
from webhook.placement.distances import diameter
from webhook.training.observed import stored_status
from webhook.training.restarts import max_restarts
from webhook.views.groups import GroupRule, group_rules
from webhook.views.jobs.members import Job, gather
from webhook.views.jobs.states import gives_back, state_of
from webhook.views.jobs.tasks import TaskView, intents_of, notice_of, tasks_of
from webhook.views.view import View
from webhook.views.words import bound_text, natural


class RoleView(View, frozen=True):
    role: str
    desired: int
    ready: int


class JobView(View, frozen=True):
    namespace: str
    name: str
    run: str | None
    unique_name: str  # NAME, or NAME@RUN if the namespace has several jobs of that name
    framework: str | None
    state: str
    reason: str | None
    warnings: list[str]  # what the state alone does not give away
    desired: int
    ready: int
    roles: list[RoleView]
    gpus: int  # that its tasks request
    gpus_held: int
    priority: int | None
    priority_class: str | None
    restart: str  # job or task
    restarts: int  # crashes: those counted for the job, or else those that its pods show
    max_restarts: int | None
    restart_cause: str | None
    crash_log: str | None
    gives_back_at: datetime | None
    within: list[str]
    groups: list[GroupRule]
    max_delay: list[str]
    domains: dict[str, list[str]]  # by level, coarse to fine
    worst_delay_ms: float | None
    tf_config: str | None
    tf_config_reason: str | None
    workloads: list[str]
    created: datetime | None
    tasks: list[TaskView]


def jobs(snapshot: ClusterState) -> list[JobView]:
    return [view_of(job) for job in gather(snapshot)]


def view_of(job: Job) -> JobView:
    tasks = tasks_of(job)
    by_role = {role: [task for task in tasks if task.role == role] for role in roles.ROLES}
    intents = list(intents_of(job.templates))
    declared = {role: count or 0 for intent in intents for role, count in intent.roles or ()}
    counts = [
        RoleView(role, max(len(own), declared.get(role, 0)), sum(task.ready for task in own))
        for role, own in by_role.items()
        if own or declared.get(role)
    ]
    nodes = sorted({pod.spec.node_name for pod in job.live} - {""})
    worst = diameter(job.snapshot.cache.delays, nodes) if nodes else None
    state, leaving = state_of(job, tasks), gives_back(job)
    warnings = [state.reason] if state.reason and state.is_easily_missed else []
    notices = [notice for task, _ in job.pods if (notice := notice_of(job, task))]
    current = "Current" if any(task.tf_config for task in tasks) else None
    born = min([w.created for w in job.run] + [pod.metadata.created for _, pod in job.pods], default=None)
    as_group = any(intent.restarts_job for intent in intents) or any(
        member.policy.restarts_job for member in job.members.values()
    )
    status = stored_status(job.run) if as_group else JobStatus()
    return JobView(
        namespace=job.key.namespace,
        name=job.key.name,
        run=job.key.run or None,
        unique_name=job.snapshot.job_names[job.key],
        framework=intents[0].framework if intents else None,
        state=state.name,
        reason=state.reason,
        warnings=warnings + ([leaving.message] if leaving else []),
        desired=sum(count.desired for count in counts),
        ready=sum(count.ready for count in counts),
        roles=counts,
        gpus=gpus(job.requests),
        gpus_held=gpus(total(job.holding.values())),
        priority=job.priority,
        priority_class=_priority_class(job),
        restart="job" if as_group else "task",
        restarts=status.restarts if as_group else _task_restarts(job, tasks),
        max_restarts=max_restarts(job.observed) if job.observed and as_group else None,
        restart_cause=status.cause or None,
        crash_log=status.log or None,
        gives_back_at=leaving.at if leaving else None,
        within=sorted({intent.within for intent in intents if intent.within}),
        groups=group_rules(intents),
        max_delay=sorted({bound_text(bound) for intent in intents for bound in intent.bounds}),
        domains=_domains(job.snapshot, nodes),
        worst_delay_ms=None if worst is None else worst / 1000,
        tf_config=notices[0].reason if notices else current,
        tf_config_reason=notices[0].message if notices else None,
        workloads=[f"{each.ref.stored.kind}/{each.ref.stored.name}" for each in job.run if not each.is_expected],
        created=datetime.fromtimestamp(born, UTC) if born is not None and isfinite(born) else None,
        tasks=tasks,
    )


def _priority_class(job: Job) -> str | None:
    pods = sorted(job.live, key=lambda pod: -pod.spec.priority) or job.templates
    return next((pod.spec.priority_class_name for pod in pods if pod.spec.priority_class_name), None)


def _task_restarts(job: Job, tasks: Sequence[TaskView]) -> int:
    """Containers that were restarted in place, and failed pods that have been replaced."""
    shown = {task.pod.name: task.pod for task in tasks if task.pod}
    replaced = [pod for task, pod in job.pods if task.finished and not task.succeeded and task.ref.name not in shown]
    return sum(pod.restarts for pod in shown.values()) + len(replaced)


def _domains(snapshot: ClusterState, nodes: Sequence[str]) -> dict[str, list[str]]:
    """A level counts only if every one of the nodes has it."""
    topology, spanned = snapshot.cache.topology, {}
    for level in topology.levels[:-1]:
        paths = [topology.domains(level).get(node) for node in nodes]
        if nodes and all(paths):
            spanned[level] = sorted({"/".join(path or ()) for path in paths}, key=natural)
    return spanned | ({"node": sorted(nodes, key=natural)} if nodes else {})
