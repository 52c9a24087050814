"""Which workload and which job a pod belongs to, from its metadata alone."""

from typing import NamedTuple

from webhook.model import keys, names
from webhook.model.meta import Meta
from webhook.model.refusal import quoted

STATEFUL_SET, JOB, DEPLOYMENT, POD = "StatefulSet", "Job", "Deployment", "Pod"
DAEMON_SET = "DaemonSet"
LEADER_WORKER_SET = "LeaderWorkerSet"
LEADER = "Leader"  # one pod of a LeaderWorkerSet's StatefulSet of leaders. No object has this kind
LWS_PREFIX = "leaderworkerset.sigs.k8s.io/"
LWS_NAME = LWS_PREFIX + "name"
LWS_WORKER_INDEX = LWS_PREFIX + "worker-index"
JOBSET_PREFIX = "jobset.sigs.k8s.io/"
JOBSET_NAME = JOBSET_PREFIX + "jobset-name"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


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

    @property
    def stored(self) -> "Ref":
        """The object that stands for it in the API."""
        return Ref(STATEFUL_SET, self.namespace, self.name.rpartition("-")[0]) if self.kind == LEADER else self


class JobKey(NamedTuple):
    """What makes pods and workloads one job. Only `job_of` makes one, and two jobs can have the same name."""

    namespace: str
    name: str
    run: str = ""
    kind: str = ""  # of the workload, JobSet or LeaderWorkerSet whose name it took, if its label is empty

    @property
    def namespaced_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.name} (run {quoted(self.run)})" if self.run else self.name

    @property
    def suffix(self) -> str:
        """Sets its DNS names apart from those of other jobs with the same label. Empty if it is that label's own."""
        return f"-{names.digest((self.name, self.run, self.kind), 10)}" if self.run or self.kind else ""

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


def owner_of(meta: Meta) -> Ref:
    """A pod's workload. A pod of any other controller is a workload by itself."""
    owner = meta.controller
    if owner is not None and owner.api_version.partition("/")[0] in ("apps", "batch", ""):
        if owner.kind == STATEFUL_SET and is_leader(meta):
            return Ref(LEADER, meta.namespace, meta.name)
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
    if is_in_group(meta, owner):  # a leader and its workers' StatefulSet have one name
        return JobKey(owner.namespace, owner.name, run, LEADER_WORKER_SET)
    return JobKey(owner.namespace, owner.name, run, owner.kind)


def is_leader(meta: Meta) -> bool:
    """Whether a StatefulSet's pod or template leads a LeaderWorkerSet's group that is a job."""
    return meta.labels.get(LWS_WORKER_INDEX) == "0" and LWS_NAME in meta.labels and keys.JOB in meta.labels


def is_in_group(meta: Meta, workload: Ref) -> bool:
    """Whether a pod or a template is a LeaderWorkerSet's."""
    return LWS_NAME in meta.labels and workload.kind in (LEADER, STATEFUL_SET)


def is_replaceable(meta: Meta) -> bool:
    """Whether a controller would replace this pod, and could do so on another node."""
    return meta.controller is not None and meta.controller.kind not in (DAEMON_SET, "Node")


def ordinal_of(meta: Meta, kind: str) -> int | None:
    """The number that a StatefulSet or an Indexed Job gave this pod."""
    if kind == STATEFUL_SET:
        return names.whole_number(meta.name.rpartition("-")[2])
    return names.whole_number(meta.annotations.get(COMPLETION_INDEX) or meta.labels.get(COMPLETION_INDEX, ""))
