"""/mutate: routes an opted-in pod to closeknit's scheduler, and gives a job's pod its name and variables."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from webhook.admission.patching import Patch
from webhook.admission.review import Answer, Request
from webhook.model import keys
from webhook.model.intent import intent_of, own_containers
from webhook.model.meta import Json, typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.resources import effective_request
from webhook.model.routing import has_opted_in, routed
from webhook.model.spelling import check_keys, check_template
from webhook.model.workloads import POD, JobKey, Ref, Workload, from_pod, is_replaceable, ordinal_of, owner_of
from webhook.training.assembly import Conflict, assemble
from webhook.training.hazards import hazards
from webhook.training.members import member_of
from webhook.training.runs import current_run
from webhook.training.tf_config import TaskCluster
from webhook.training.variables import receivers, variables

_NODE_FAILURES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_DEFAULT_TOLERANCE = 300


class JobSource(Protocol):
    def confirmed(self, job: JobKey, first: Iterable[Ref] = ()) -> list[Workload]: ...

    def expect(self, job: JobKey, ref: Ref) -> None: ...


@dataclass(frozen=True)
class Settings:
    cluster_domain: str = ""
    aliases: Collection[str] = ()
    failover_after: int = 20


def mutate(request: Request, jobs: JobSource, settings: Settings) -> Answer:
    if request.object_kind != POD or request.operation != "CREATE" or request.sub_resource:
        return Answer()
    if request.object is None:
        raise Refusal("the review holds no pod")
    pod = typed(request.in_namespace(request.object), Pod)
    if not has_opted_in(pod, settings.aliases):
        return Answer()
    if not pod.spec.containers:
        raise Refusal("spec.containers: a pod needs at least one")
    check_keys(pod.metadata)
    pod = routed(pod, settings.aliases)
    intent = intent_of(pod)
    job = intent.job

    patch = Patch(request.object)
    _route(patch, pod)
    if is_replaceable(pod.metadata) and intent.wants_backup(effective_request(pod)):
        _hasten_failover(patch, pod, settings.failover_after)
    # A second call, after some later webhook's change, finds the work done.
    if job is None or _was_mutated(pod):
        return Answer(patch.operations)
    key, owner = JobKey(pod.metadata.namespace, job), owner_of(pod.metadata)
    if owner.kind == POD:
        workload = from_pod(pod)
        others = [other for other in jobs.confirmed(key) if other.ref != owner]
    else:
        workload, others = _own_and_others(jobs.confirmed(key, [owner]), owner, key)
    warnings = _inject(patch, pod, workload, others, settings)
    if pod.metadata.name and owner.kind == POD and not request.dry_run:
        jobs.expect(key, owner)
    return Answer(patch.operations, warnings)


def _was_mutated(pod: Pod) -> bool:
    if keys.OWN_CONTAINERS not in pod.metadata.annotations:
        return False
    containers = pod.spec.containers + pod.spec.init_containers
    return any(container.variable("POD_INDEX") for container in containers)


def _route(patch: Patch, pod: Pod) -> None:
    if pod.spec.scheduler_name != keys.SCHEDULER or pod.spec.node_name:
        return
    patch.set(("spec", "schedulerName"), keys.SCHEDULER)
    if keys.ROUTED in pod.metadata.annotations:
        patch.set(("metadata", "annotations", keys.ROUTED), "true")
    if not any(keys.MARKER_RESOURCE in container.resources.limits for container in pod.spec.containers):
        patch.set(("spec", "containers", 0, "resources", "limits", keys.MARKER_RESOURCE), "0")


def _hasten_failover(patch: Patch, pod: Pod, seconds: int) -> None:
    """Shortens Kubernetes' default tolerance of a failed node. One that the user chose is kept."""
    for position, toleration in enumerate(pod.spec.tolerations):
        if toleration.key in _NODE_FAILURES and toleration.toleration_seconds == _DEFAULT_TOLERANCE:
            patch.set(("spec", "tolerations", position, "tolerationSeconds"), seconds)


def _own_and_others(workloads: list[Workload], owner: Ref, job: JobKey) -> tuple[Workload, list[Workload]]:
    own = next((workload for workload in workloads if workload.ref == owner and not workload.deleting), None)
    if own is None:
        raise Refusal(f"this pod's {owner} is gone, or its pod template lacks the label {keys.JOB}: {job.name}")
    check_template(own.template.metadata)
    return own, [workload for workload in workloads if workload is not own]


def _inject(patch: Patch, pod: Pod, workload: Workload, others: list[Workload], settings: Settings) -> list[str]:
    """Returns warnings, for a bare pod only: a controller's would never reach the user."""
    member = member_of(workload)
    index = member.index_of(ordinal_of(pod.metadata, workload.ref.kind))
    job = assemble(current_run([*others, workload]), settings.cluster_domain)
    cluster = job if isinstance(job, TaskCluster) else None
    if isinstance(job, Conflict) and workload.ref in job.culprits and (job.is_final or workload.ref.kind == POD):
        raise Refusal(job.message)
    if not isinstance(job, TaskCluster):
        if pod.spec.node_name:
            raise Refusal(
                f"a pod that sets spec.nodeName cannot wait for its job, and {job.message}: use a nodeSelector"
            )
        if not pod.spec.has_gate(keys.GATE):
            patch.prepend(("spec", "schedulingGates"), [{"name": keys.GATE}])

    if not member.service:
        if not pod.spec.hostname:
            patch.set(("spec", "hostname"), member.hostname(index))
        if not pod.spec.subdomain:
            patch.set(("spec", "subdomain"), member.subdomain)

    targets = receivers(workload.template, intent_of(workload.template))
    _add_variables(patch, pod, {container.name for container in targets}, variables(member.role, index, cluster))
    notes = {
        keys.OWN_CONTAINERS: ",".join(container.name for container in own_containers(workload.template)),
        keys.TASK: f"{member.role}/{index}",
    }
    if not all(container.variable("TF_CONFIG") for container in targets):
        notes[keys.CLUSTER_DIGEST] = cluster.digest(member.role) if cluster else ""
    for key, value in notes.items():
        patch.set(("metadata", "annotations", key), value)
    return hazards(workload, member, job) if workload.ref.kind == POD else []


def _add_variables(patch: Patch, pod: Pod, names: set[str], entries: list[Json]) -> None:
    for field, containers in (("containers", pod.spec.containers), ("initContainers", pod.spec.init_containers)):
        for position, container in enumerate(containers):
            if container.name in names:
                absent = [entry for entry in entries if container.variable(entry["name"]) is None]
                patch.prepend(("spec", field, position, "env"), absent)
