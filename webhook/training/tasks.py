"""A job's pod, and what is due for it: to wait, to start, or to be told that its variables are wrong."""

import dataclasses
import sys
from dataclasses import dataclass

from msgspec.structs import replace

from webhook.model import keys, names
from webhook.model.frameworks import FRAMEWORKS, framework_name
from webhook.model.layout import Layout
from webhook.model.meta import Condition, Meta
from webhook.model.pods import Container, Pod, PodSpec
from webhook.model.refusal import Refusal
from webhook.model.workloads import (
    DEPLOYMENT,
    JOB,
    LEADER,
    LEADER_WORKER_SET,
    POD,
    STATEFUL_SET,
    JobKey,
    Ref,
    Workload,
    from_pod,
    job_of,
    ordinal_of,
    owner_of,
)
from webhook.training.assembly import Missing, Unsettled
from webhook.training.crashes import Crash, crashes_of
from webhook.training.members import Member
from webhook.training.variables import late_annotations

_TEMPLATE_ANNOTATIONS = (*keys.USER_ANNOTATIONS, keys.OWN_CONTAINERS, keys.ROUTED)


@dataclass(frozen=True, slots=True)
class Task:
    ref: Ref
    uid: str
    version: str  # only while gated, so that a running pod's updates change nothing here
    job: JobKey
    owner: Ref
    ordinal: int | None
    name: tuple[str, str]  # hostname and subdomain
    identity: tuple[str, str] | None  # role and index, where closeknit set them
    framework: str
    live: bool
    gated: bool
    mutated: bool
    digest: str | None  # None where the pod sets all of its framework's variables itself
    condition: Condition | None
    workload: Workload | None  # a bare pod is its own
    owner_uid: str
    created: float
    node: str
    attempt: int | None
    finished: bool
    succeeded: bool
    deleted_at: float | None  # when its grace period ends
    has_grace: bool  # it is being deleted, and not by force
    disruption: str
    crashes: tuple[Crash, ...]
    is_exiting: bool
    restarts_in_place: bool  # its Job counts each restart of a container
    is_tracked: bool  # its Job will count how it ends
    peer_evicted_at: int | None


@dataclass(frozen=True)
class Start:
    role: str
    index: int
    job: Layout
    attempt: int | None = None

    def annotations(self, task: Task) -> dict[str, str]:
        values = {} if self.attempt is None else {keys.ATTEMPT: str(self.attempt)}
        if task.digest:  # the pod was admitted with its values, and was gated only for its turn
            return values
        if task.digest is not None:
            values[keys.CLUSTER_DIGEST] = self.job.digest(self.role)
        return values | late_annotations(FRAMEWORKS[task.framework], self.role, self.index, self.job)


def task_of(pod: Pod) -> Task:
    meta, owner = pod.metadata, owner_of(pod.metadata)
    job = job_of(meta, owner)
    assert job is not None
    role, slash, index = meta.annotations.get(keys.TASK, "").partition("/")
    return Task(
        ref=Ref(POD, sys.intern(meta.namespace), meta.name),
        uid=meta.uid,
        version=meta.resource_version if pod.spec.has_gate(keys.GATE) else "",
        job=job,
        owner=owner,
        ordinal=ordinal_of(meta, owner.kind),
        name=(pod.spec.hostname, sys.intern(pod.spec.subdomain)),
        identity=(sys.intern(role), sys.intern(index)) if slash else None,
        framework=sys.intern(framework_name(meta.annotations)),
        live=pod.is_live,
        gated=pod.spec.has_gate(keys.GATE),
        mutated=keys.OWN_CONTAINERS in meta.annotations,
        digest=meta.annotations.get(keys.CLUSTER_DIGEST),
        condition=pod.condition(keys.TF_CONFIG_CONDITION),
        workload=bare_workload(pod),
        owner_uid=sys.intern(meta.controller.uid) if meta.controller else "",
        created=meta.created,
        node=sys.intern(pod.spec.node_name),
        attempt=names.whole_number(meta.annotations.get(keys.ATTEMPT, "")),
        finished=pod.finished,
        succeeded=pod.status.phase == "Succeeded",
        deleted_at=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        has_grace=meta.deletion_grace_period_seconds > 0,
        disruption=pod.disruption,
        crashes=crashes_of(pod),
        is_exiting=pod.is_exiting,
        restarts_in_place=owner.kind == JOB and pod.spec.restart_policy == "OnFailure",
        is_tracked=keys.JOB_TRACKING in meta.finalizers,
        peer_evicted_at=names.whole_number(meta.annotations.get(keys.PEER_EVICTED, "")),
    )


def bare_workload(pod: Pod) -> Workload | None:
    """A pod that is its own workload, without its TF_CONFIG, which is large, or anything that changes as it runs."""
    if owner_of(pod.metadata).kind != POD:
        return None
    meta, spec = pod.metadata, pod.spec
    annotations = {key: value for key, value in meta.annotations.items() if key in _TEMPLATE_ANNOTATIONS}
    containers = tuple(
        replace(container, env=tuple(variable for variable in container.env if variable.name == "POD_TASK"))
        for container in spec.containers
    )
    template = Pod(
        Meta(labels=meta.labels, annotations=annotations),
        PodSpec(
            containers,
            tuple(Container(init.name) for init in spec.init_containers),
            hostname=spec.hostname,
            subdomain=spec.subdomain,
            scheduler_name=spec.scheduler_name,
        ),
    )
    return dataclasses.replace(from_pod(pod), template=template)


def due(
    task: Task, member: Member | None, job: Layout | Unsettled, attempt: int = 0, hold: Condition | None = None
) -> Start | Condition | None:
    """`member` is the pod's workload, if that is a valid part of the current run. `hold` keeps the gates in place."""
    if not task.live:
        return None
    if not task.mutated:
        return _notice(
            "Missing", f"This pod was created without closeknit's webhook, so it lacks its variables. {_fix(task)}"
        )
    if not isinstance(job, Layout):
        return _notice("JobIncomplete", f"Waiting for job {task.job}: {job.message}") if task.gated else None
    if member is None and task.gated and task.owner.kind == JOB:
        return _notice("JobIncomplete", f"Waiting for job {task.job}: {task.owner} is not in the current run")
    index = _index(task, member)
    if member is None or index is None:
        return None  # the pod's controller is about to delete it
    if _keeps_its_template(task):
        return _current(task)
    if task.framework != member.framework:
        return _out_of_date(task, f"its framework changed to {member.framework}")
    if not _is_same_task(task, member, index):
        return _out_of_date(task, "its role, index or name changed")
    if task.gated:
        return hold or Start(member.role, index, job, attempt if member.has_attempts else None)
    if task.digest not in (None, job.digest(member.role)):
        return _out_of_date(task, "the job's tasks have changed")
    return _current(task)


def stranded(task: Task, member: Member | None, job: Layout | Unsettled) -> Condition | None:
    """The condition for a running pod whose job has lost a workload since the pod started."""
    runs_with_our_config = task.live and task.mutated and not task.gated and task.digest is not None
    if not (isinstance(job, Missing) and runs_with_our_config) or _index(task, member) is None:
        return None
    if _keeps_its_template(task):
        return None
    return _out_of_date(task, f"{job.message}. Restore that, or edit {keys.ROLES}")


def _keeps_its_template(task: Task) -> bool:
    """A LeaderWorkerSet's group agrees within itself. Until an update reaches it, a restart would change nothing."""
    return task.job.kind == LEADER_WORKER_SET and not task.gated


def _current(task: Task) -> Condition | None:
    if task.condition is not None and task.condition.status != "True":
        return Condition(keys.TF_CONFIG_CONDITION, "True", "Current", "This pod's variables match its job.")
    return None


def _index(task: Task, member: Member | None) -> int | None:
    try:
        return member.index_of(task.ordinal) if member else None
    except Refusal:
        return None


def _is_same_task(task: Task, member: Member, index: int) -> bool:
    named = bool(member.service) or task.name == (member.hostname(index), member.subdomain)
    return named and task.identity == (member.role, str(index))


def _out_of_date(task: Task, cause: str) -> Condition:
    return _notice("OutOfDate", f"This pod's variables are out of date: {cause}. {_fix(task)}")


def _notice(reason: str, message: str) -> Condition:
    return Condition(keys.TF_CONFIG_CONDITION, "False", reason, message)


def _fix(task: Task) -> str:
    if task.owner.kind in (STATEFUL_SET, DEPLOYMENT, LEADER):
        return f"Restart the job: kubectl delete pods -n {task.job.namespace} -l {'='.join(task.job.selector)}"
    return f"Restart the job: delete its {'Jobs' if task.owner.kind == JOB else 'pods'} and apply them again."
