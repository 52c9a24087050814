"""The pod or the job that a name stands for, written as for `kubectl logs`: NAME, pod/NAME or job/NAME."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from webhook.inspection.state import ClusterState, full_name
from webhook.model import keys
from webhook.model.meta import Meta
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import (
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    LEADER_WORKER_SET,
    POD,
    STATEFUL_SET,
    JobKey,
    Ref,
    Workload,
    job_of,
    owner_of,
)
from webhook.model.workloads.owners import LWS_NAME
from webhook.training.runs import current_run
from webhook.views.lost_pods import holds_up_replacement
from webhook.views.words import natural

_SHORT_NAMES = {
    POD: "po",
    JOB: "job",
    DEPLOYMENT: "deploy",
    STATEFUL_SET: "sts",
    DAEMON_SET: "ds",
    LEADER_WORKER_SET: "lws",
}
_KINDS = {word: kind for kind, short in _SHORT_NAMES.items() for word in (short, kind.lower(), kind.lower() + "s")}


class Named(NamedTuple):
    """What has one name."""

    pods: list[Pod]
    workloads: list[Workload]  # only those of jobs

    @property
    def namespaces(self) -> list[str]:
        return sorted({pod.metadata.namespace for pod in self.pods} | {each.ref.namespace for each in self.workloads})

    @property
    def jobs(self) -> set[JobKey]:
        found = (*(job_of(pod.metadata) for pod in self.pods), *(each.job for each in self.workloads))
        return {job for job in found if job}

    @property
    def are_groups(self) -> bool:
        """Whether its jobs are a LeaderWorkerSet's groups, which run side by side and not one after another."""
        return len(self.jobs) > 1 and all(job.kind == LEADER_WORKER_SET for job in self.jobs)


def kind_and_name(text: str) -> tuple[str, str]:
    word, _, name = text.rpartition("/")
    kind = _KINDS.get(word.lower().partition(".")[0] or "pod")  # kubectl prints job.batch/NAME
    if kind is None:
        kinds = "pod, job, deployment, statefulset, daemonset or lws"
        raise Refusal(f"{quoted(word)} is not {kinds}: a namespace goes after -n")
    return kind, name


def by_name(snapshot: ClusterState, kind: str, namespace: str) -> dict[str, Named]:
    """The kind Job stands for Jobs and for closeknit's jobs."""
    found: dict[str, Named] = {}

    def names(meta: Meta, owner: Ref, job: JobKey | None) -> set[str]:
        if kind == LEADER_WORKER_SET:
            return {meta.labels[LWS_NAME]} if LWS_NAME in meta.labels else set()
        if kind == DAEMON_SET:
            return {meta.controller.name} if meta.controller and meta.controller.kind == kind else set()
        own = {owner.stored.name} if owner.stored.kind == kind else set()
        return own | ({job.name, full_name(job)} if job and kind == JOB else set())

    for pod in snapshot.pods:
        meta = pod.metadata
        if namespace in ("", meta.namespace):
            for name in {meta.name} if kind == POD else names(meta, owner_of(meta), job_of(meta)):
                found.setdefault(name, Named([], [])).pods.append(pod)
    for workload in snapshot.workloads:
        if namespace in ("", workload.ref.namespace):
            for name in names(workload.template.metadata, workload.ref, workload.job):
                found.setdefault(name, Named([], [])).workloads.append(workload)
    return found


def subject(snapshot: ClusterState, named: Named) -> Pod | list[Workload]:
    """The pod that is worst off, or else workloads that have none. Of several runs, it takes the newest."""
    pods, workloads = named
    if named.are_groups and pods:
        return _worst_off(pods, snapshot.cache.down)
    if len(named.jobs) > 1:
        born = {job_of(pod.metadata): pod.metadata.created for pod in pods}
        born |= {workload.job: workload.created for workload in workloads}
        newest = max(named.jobs, key=lambda job: (born[job], job))
        pods = [pod for pod in pods if job_of(pod.metadata) == newest]
        workloads = [workload for workload in workloads if workload.job == newest]
    run = current_run(workloads) or workloads
    is_due = any(workload.wanted for workload in run)
    if any(pod.is_live for pod in pods) or (pods and not is_due):
        return _worst_off(pods, snapshot.cache.down)
    return run


def _worst_off(pods: Iterable[Pod], down: Container[str]) -> Pod:
    """A pending pod if there is one, or else one on a node that is down, not ready, out of bounds or not backed up."""

    def rank(pod: Pod) -> tuple[object, ...]:
        node, ready = pod.spec.node_name, pod.condition("Ready")
        is_ready = ready is not None and ready.status == "True"
        has_failed = pod.status.phase == "Failed"
        matters = pod.is_live or (node in down and holds_up_replacement(pod))
        is_well = (not _denies(pod, kind) for kind in (keys.BOUNDS_CONDITION, keys.BACKUP_CONDITION))
        return not matters, bool(node), node not in down, is_ready, not has_failed, *is_well, natural(pod.metadata.name)

    return min(pods, key=rank)


def _denies(pod: Pod, kind: str) -> bool:
    return (condition := pod.condition(kind)) is not None and condition.status != "True"
