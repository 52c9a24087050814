"""The one shape to which every kind is reduced."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from webhook.model.job_status import JobStatus, read_status
from webhook.model.meta import Meta
from webhook.model.native_groups import GroupSpec
from webhook.model.pods import Pod
from webhook.model.workloads.owners import JobKey, Ref, is_in_group, job_of

MAX_TASKS = 10_000  # well past what fits in a TF_CONFIG; it keeps a huge `replicas` from costing anything


class Replica(NamedTuple):
    """A Job's place in a JobSet's entry."""

    entry: str
    number: int
    of: int


class Rollout(NamedTuple):
    """What a StatefulSet's rolling update is heading for."""

    revision: str
    first_ordinal: int  # pods with a lower ordinal keep the old template
    updates_deleted: bool  # a pod that is deleted out of turn comes back with the new template


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Workload:
    ref: Ref
    uid: str
    created: float
    deleting: bool
    template: Pod
    size: int  # tasks declared
    wanted: int  # pods that should exist now
    indexed: bool = False
    first_ordinal: int = 0
    subdomain: str = ""
    replica: Replica | None = None
    ordered: bool = False  # each pod is created only when the one before is ready
    leader_first: bool = False  # the other pods are created only when index 0 has a node
    rollout: Rollout | None = None
    revision: str = ""  # of a StatefulSet's template, whatever its strategy
    rolling: bool = False  # an update runs the old and the new pod together
    awaits: str = ""  # a JobSet entry of the same job that must start before this Job is created
    parallelism: int | None = None
    suspended: bool = False  # a Job, or a workload that the end of its job has scaled to zero
    finished: bool = False
    finished_at: float | None = None
    outcome: str = ""  # Succeeded or Failed. A Job's is known before it has finished
    succeeded: int = 0  # tasks
    completions: int = 1  # how many of its pods have to succeed
    backoff_limit: int | None = None  # of a Job that does not have Kubernetes' default
    fails_on_any_code: bool = False  # its podFailurePolicy ends the Job for exit codes that it does not list
    status: JobStatus | None = None
    quota_wait: str = ""  # names the ResourceQuota that keeps it from making its pods, and who holds that
    queue: str = ""  # Kueue's LocalQueue
    native_group: GroupSpec | None = None  # the PodGroup that a Job has Kubernetes make for it
    implied_run: str = ""  # a CronJob's scheduled time, or a JobSet's identity and attempt
    is_cron: bool = False  # made from a CronJob, on schedule or by hand
    owner_uid: str = ""  # of a StatefulSet's controller
    workers: "Workload | None" = None  # of a LeaderWorkerSet's leader, as they will be made
    is_expected: bool = False  # it is those workers, and no object yet

    def __hash__(self) -> int:
        """A template cannot be hashed. This is enough to cache what follows from a workload."""
        return hash((self.ref, self.uid, self.size))

    @property
    def job(self) -> JobKey | None:
        return job_of(self.template.metadata, self.ref)

    @property
    def is_in_group(self) -> bool:
        return is_in_group(self.template.metadata, self.ref)


class Applied(NamedTuple):
    workload: Workload
    wrappers: tuple[Meta, ...]  # the metadata around the pod template, where keys get put by mistake
    concurrency_policy: str = ""  # of a CronJob
    copies: int = 1  # the groups of a LeaderWorkerSet that it stands for


def identity(kind: str, meta: Meta) -> tuple[Ref, str, float, bool]:
    ref = Ref(kind, meta.namespace, meta.name or meta.generate_name)
    return ref, meta.uid, meta.created, meta.deletion_timestamp is not None


def with_status(workload: Workload, meta: Meta) -> Workload:
    """A workload that its job's end has scaled to zero still declares its tasks, as a suspended Job does."""
    status = read_status(meta)
    if status and status.replicas and not workload.size:
        return dataclasses.replace(workload, status=status, size=status.replicas, suspended=True)
    return dataclasses.replace(workload, status=status) if status else workload
