"""StatefulSets, Jobs, Deployments and bare pods, reduced to one shape."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.model import keys, names
from webhook.model.job_status import JobStatus, read_status
from webhook.model.meta import Condition, Meta, Object, Wire
from webhook.model.pods import Pod
from webhook.model.refusal import quoted

STATEFUL_SET, JOB, DEPLOYMENT, POD = "StatefulSet", "Job", "Deployment", "Pod"
JOBSET_PREFIX = "jobset.sigs.k8s.io/"
JOBSET_NAME = JOBSET_PREFIX + "jobset-name"
SCHEDULED_TIME = "batch.kubernetes.io/cronjob-scheduled-timestamp"
_BY_HAND = "cronjob.kubernetes.io/instantiate"  # set by kubectl create job --from
EXCLUSIVE_TOPOLOGY = "alpha." + JOBSET_PREFIX + "exclusive-topology"
_NODE_SELECTOR_STRATEGY = "alpha." + JOBSET_PREFIX + "node-selector"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_OUTCOMES = {"Complete": "Succeeded", "SuccessCriteriaMet": "Succeeded", "Failed": "Failed", "FailureTarget": "Failed"}


class Ref(NamedTuple):
    kind: str
    namespace: str
    name: str

    def __str__(self) -> str:
        # An owner reference can be edited to hold any text.
        return " ".join(part if names.is_object_name(part) else quoted(part) for part in (self.kind, self.name))

    @property
    def api_version(self) -> str:
        return {POD: "v1", JOB: "batch/v1"}.get(self.kind, "apps/v1")


class JobKey(NamedTuple):
    """What makes pods and workloads one job. Only `job_of` makes one, and two jobs can have the same name."""

    namespace: str
    name: str
    run: str = ""
    kind: str = ""  # of the workload or JobSet whose name it took, if its label is empty

    @property
    def namespaced_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.name} (run {quoted(self.run)})" if self.run else self.name

    @property
    def suffix(self) -> str:
        """Sets its DNS names apart from those of other jobs with the same label. Empty if it is that label's own."""
        return f"-{names.digest(self.name, self.run, self.kind)}" if self.run or self.kind else ""

    @property
    def selector(self) -> tuple[str, str]:
        """The label that selects its pods, and its value. With no suffix, that selects the name's other runs too."""
        if suffix := self.suffix:
            return keys.JOB_ID, names.stem(self.name, 40) + suffix
        return keys.JOB, self.name

    @property
    def service(self) -> str:
        """The name of the Service that closeknit makes for it."""
        return f"{self.selector[1]}-tasks"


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
    backoff_limit: int | None = None
    fails_on_any_code: bool = False  # its podFailurePolicy ends the Job for exit codes that it does not list
    status: JobStatus | None = None
    quota_wait: str = ""  # names the ResourceQuota that keeps it from making its pods, and who holds that
    implied_run: str = ""  # a CronJob's scheduled time, or a JobSet's identity and attempt
    is_cron: bool = False  # made from a CronJob, on schedule or by hand

    def __hash__(self) -> int:
        """A template cannot be hashed. This is enough to cache what follows from a workload."""
        return hash((self.ref, self.uid, self.size))

    @property
    def job(self) -> JobKey | None:
        return job_of(self.template.metadata, self.ref)


class _Ordinals(Wire, frozen=True):
    start: int = 0


class _RollingUpdate(Wire, frozen=True):
    partition: int = 0


class _Strategy(Wire, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: _RollingUpdate | None = None


class _ExitCodes(Wire, frozen=True):
    operator: str = ""


class _FailureRule(Wire, frozen=True):
    action: str = ""
    on_exit_codes: _ExitCodes = _ExitCodes()


class _FailurePolicy(Wire, frozen=True):
    rules: tuple[_FailureRule, ...] = ()


class Spec(Wire, frozen=True):
    """The fields of all three controllers' specs; their names do not clash."""

    template: Pod = Pod()
    replicas: int = 1
    service_name: str = ""
    ordinals: _Ordinals = _Ordinals()
    pod_management_policy: str = "OrderedReady"
    strategy: _Strategy = _Strategy()
    update_strategy: _Strategy = _Strategy()
    completions: int | None = None
    parallelism: int = 1
    completion_mode: str = ""
    suspend: bool = False
    backoff_limit: int = 6
    backoff_limit_per_index: int | None = None
    pod_failure_policy: _FailurePolicy = _FailurePolicy()


class _Status(Wire, frozen=True):
    conditions: tuple[Condition, ...] = ()
    succeeded: int = 0
    failed_indexes: str = ""
    observed_generation: int = 0
    update_revision: str = ""


class Controller(Object, frozen=True):
    spec: Spec = Spec()
    status: _Status = _Status()


def from_stateful_set(source: Controller) -> Workload:
    spec = source.spec
    workload = Workload(
        *_identity(STATEFUL_SET, source.metadata),
        template=spec.template,
        size=spec.replicas,
        wanted=spec.replicas,
        indexed=True,
        first_ordinal=spec.ordinals.start,
        subdomain=spec.service_name,
        ordered=spec.pod_management_policy != "Parallel",
        rollout=_rollout(source),
        revision=source.status.update_revision,
        quota_wait=source.metadata.annotations.get(keys.QUOTA_WAIT, ""),
    )
    return _with_status(workload, source.metadata)


def from_deployment(source: Controller) -> Workload:
    spec = source.spec
    workload = Workload(
        *_identity(DEPLOYMENT, source.metadata),
        template=spec.template,
        size=spec.replicas,
        wanted=spec.replicas,
        subdomain=spec.template.spec.subdomain,
        rolling=spec.strategy.type != "Recreate",
        quota_wait=source.metadata.annotations.get(keys.QUOTA_WAIT, ""),
    )
    return _with_status(workload, source.metadata)


def from_job(source: Controller) -> Workload:
    spec, status = source.spec, source.status
    indexed = spec.completion_mode == "Indexed"
    completions = spec.parallelism if spec.completions is None else spec.completions
    ends = [condition for condition in status.conditions if condition.type in _OUTCOMES and condition.status == "True"]
    end = next((condition for condition in ends if condition.type in ("Complete", "Failed")), None)
    rules = spec.pod_failure_policy.rules
    template_annotations = spec.template.metadata.annotations
    left = completions - status.succeeded - _count_indexes(status.failed_indexes)
    return Workload(
        *_identity(JOB, source.metadata),
        template=spec.template,
        size=completions if indexed else max(1, min(completions, spec.parallelism)),
        wanted=0 if ends else max(0, min(left, spec.parallelism)),
        indexed=indexed,
        subdomain=spec.template.spec.subdomain,
        replica=_replica(source.metadata.labels),
        leader_first=indexed and bool(exclusive_topology(source.metadata.annotations | template_annotations)),
        parallelism=spec.parallelism,
        suspended=spec.suspend and not ends,
        finished=end is not None,
        finished_at=end.last_transition_time.timestamp() if end and end.last_transition_time else None,
        outcome=_OUTCOMES[ends[0].type] if ends else "",
        succeeded=status.succeeded,
        completions=completions,
        implied_run=_tick(source.metadata) or _jobset_attempt(source.metadata.labels),
        is_cron=SCHEDULED_TIME in source.metadata.annotations or _BY_HAND in source.metadata.annotations,
        backoff_limit=spec.backoff_limit if spec.backoff_limit_per_index is None else spec.backoff_limit_per_index,
        fails_on_any_code=any((rule.action, rule.on_exit_codes.operator) == ("FailJob", "NotIn") for rule in rules),
        status=read_status(source.metadata),
        quota_wait=source.metadata.annotations.get(keys.QUOTA_WAIT, ""),
    )


def from_pod(pod: Pod) -> Workload:
    ends = [status.state.terminated for status in pod.status.container_statuses]
    times = [end.finished_at.timestamp() for end in ends if end and end.finished_at]
    if pod.status.phase == "Failed" and not times:  # the kubelet rejected the pod, so no container has an end time
        times = [pod.metadata.created]
    return Workload(
        *_identity(POD, pod.metadata),
        template=pod,
        size=1,
        wanted=0 if pod.finished else 1,
        subdomain=pod.spec.subdomain,
        finished=pod.finished,
        finished_at=max(times, default=None) if pod.finished else None,
        outcome=pod.status.phase if pod.finished else "",
    )


CONTROLLERS: dict[str, Callable[[Controller], Workload]] = {
    STATEFUL_SET: from_stateful_set,
    DEPLOYMENT: from_deployment,
    JOB: from_job,
}


def owner_of(meta: Meta) -> Ref:
    """A pod's workload. A pod of any other controller is a workload by itself."""
    owner = meta.controller
    if owner is not None and owner.api_version.partition("/")[0] in ("apps", "batch", ""):
        if owner.kind in (STATEFUL_SET, JOB):
            return Ref(owner.kind, meta.namespace, owner.name)
        # A Deployment names its ReplicaSets after itself, which saves watching them.
        suffix = "-" + meta.labels.get("pod-template-hash", "")
        if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
            return Ref(DEPLOYMENT, meta.namespace, owner.name.removesuffix(suffix))
    return Ref(POD, meta.namespace, meta.name or meta.generate_name)


def job_of(meta: Meta, workload: Ref | None = None) -> JobKey | None:
    """The job of a pod, or of the pod template of `workload`."""
    name = meta.labels.get(keys.JOB)
    if name is None:
        return None
    owner, run = workload or owner_of(meta), meta.annotations.get(keys.RUN, "")
    if name:
        return JobKey(owner.namespace, name, run)
    if owner.kind == JOB and meta.labels.get(JOBSET_NAME):
        return JobKey(owner.namespace, meta.labels[JOBSET_NAME], run, "JobSet")
    return JobKey(owner.namespace, owner.name, run, owner.kind)


def is_replaceable(meta: Meta) -> bool:
    """Whether a controller would replace this pod, and could do so on another node."""
    return meta.controller is not None and meta.controller.kind not in ("DaemonSet", "Node")


def ordinal_of(meta: Meta, kind: str) -> int | None:
    """The number that a StatefulSet or an Indexed Job gave this pod."""
    if kind == STATEFUL_SET:
        return _number(meta.name.rpartition("-")[2])
    return _number(meta.annotations.get(COMPLETION_INDEX) or meta.labels.get(COMPLETION_INDEX))


def exclusive_topology(annotations: Mapping[str, str]) -> str | None:
    """The topology key with which JobSet's webhook gives each Job a domain of its own."""
    return None if _NODE_SELECTOR_STRATEGY in annotations else annotations.get(EXCLUSIVE_TOPOLOGY)


def _with_status(workload: Workload, meta: Meta) -> Workload:
    """A workload that its job's end has scaled to zero still declares its tasks, as a suspended Job does."""
    status = read_status(meta)
    if status and status.replicas and not workload.size:
        return dataclasses.replace(workload, status=status, size=status.replicas, suspended=True)
    return dataclasses.replace(workload, status=status) if status else workload


def _rollout(source: Controller) -> Rollout | None:
    strategy, status = source.spec.update_strategy, source.status
    is_current = status.update_revision and status.observed_generation == source.metadata.generation
    if strategy.type != "RollingUpdate" or not is_current:
        return None
    # With no rollingUpdate field, the controller keeps the old template for the pods whose turn has not come.
    partition = strategy.rolling_update.partition if strategy.rolling_update else 0
    return Rollout(status.update_revision, source.spec.ordinals.start + partition, strategy.rolling_update is not None)


def _identity(kind: str, meta: Meta) -> tuple[Ref, str, float, bool]:
    ref = Ref(kind, meta.namespace, meta.name or meta.generate_name)
    return ref, meta.uid, meta.created, meta.deletion_timestamp is not None


def _tick(meta: Meta) -> str:
    """In UTC, because each CronJob writes it in its own time zone."""
    try:
        return f"{datetime.fromisoformat(meta.annotations[SCHEDULED_TIME]).astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (KeyError, ValueError, OverflowError):
        return ""


def _jobset_attempt(labels: Mapping[str, str]) -> str:
    """The attempt rises when all the Jobs are made again, and stays when only one is."""
    if not labels.get(JOBSET_NAME):
        return ""
    uid, attempt = labels.get(JOBSET_PREFIX + "jobset-uid", ""), labels.get(JOBSET_PREFIX + "restart-attempt", "0")
    return "/".join(filter(None, (labels[JOBSET_NAME], uid[:8], attempt)))


def _replica(labels: dict[str, str]) -> Replica | None:
    jobset, entry, number, of = (
        labels.get(JOBSET_PREFIX + key)
        for key in ("jobset-name", "replicatedjob-name", "job-index", "replicatedjob-replicas")
    )
    index, count = _number(number), _number(of)
    return None if index is None or count is None else Replica(f"{jobset}-{entry}", index, count)


def _number(text: str | None) -> int | None:
    return names.whole_number(text or "")


def _count_indexes(ranges: str) -> int:
    return sum(int(last or first) - int(first) + 1 for first, last in re.findall(r"([0-9]+)(?:-([0-9]+))?", ranges))
