"""/mutate: routes an opted-in pod to closeknit's scheduler, and gives a job's pod its name and variables.

It also writes a CronJob's or a JobSet's run into each Job that those make, so that the Job and its pods agree on it.
"""

import random
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from webhook.admission.claims import ClaimedGpus, ClaimSource
from webhook.admission.copies import ServicesIn, is_copy, set_free
from webhook.admission.events import soften_event
from webhook.admission.failures import excuse_failure
from webhook.admission.neighbours import Neighbours, stays_with_group, stays_with_queue
from webhook.admission.patching import Patch
from webhook.admission.review import Answer, Request
from webhook.admission.scale_down import spare_from_scale_down
from webhook.admission.spelling import check_keys, check_template
from webhook.admission.tolerations import TemplateOf, default_positions, has_own_toleration
from webhook.model import keys, kueue, names
from webhook.model.framework import Claimed, Framework
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.intent import DEFAULT_FAILOVER_AFTER, check_irreplaceable, intent_of, own_containers
from webhook.model.layout import Layout
from webhook.model.meta import Meta, typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, bad_value
from webhook.model.resources import effective_request
from webhook.model.routing import has_opted_in, routed
from webhook.model.workloads import (
    DEPLOYMENT,
    JOB,
    LEADER,
    POD,
    Controller,
    JobKey,
    Ref,
    Workload,
    from_job,
    from_pod,
    is_replaceable,
    job_of,
    ordinal_of,
    owner_of,
)
from webhook.model.workloads.leader_worker_set import as_made, check_leader
from webhook.training.assembly import Conflict, Missing, Unsettled, assemble
from webhook.training.hazards import hazards
from webhook.training.members import Member, member_of
from webhook.training.ports import missing_host_port, task_port
from webhook.training.reachability import is_controllers_label
from webhook.training.runs import current_run, has_to_share
from webhook.training.variables import check_containers, variables

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # the API server's
_RANDOM_LETTERS = 5


class JobSource(Protocol):
    def confirmed(self, job: JobKey, first: Iterable[Ref] = ()) -> Sequence[Workload]: ...

    def recent(self, job: JobKey, first: Iterable[Ref] = ()) -> Sequence[Workload]: ...

    def expect(self, job: JobKey, ref: Ref) -> None: ...


@dataclass(frozen=True)
class AdmissionSettings:
    cluster_domain: str = ""
    aliases: Collection[str] = ()
    failover_after: int = DEFAULT_FAILOVER_AFTER
    has_scheduler: bool = True


class _Place(NamedTuple):
    """Where a pod stands in its job."""

    workload: Workload
    member: Member
    task: int
    job: Layout | Unsettled


def mutate(
    request: Request,
    jobs: JobSource,
    settings: AdmissionSettings,
    services_in: ServicesIn = lambda _: (),
    template_of: TemplateOf = lambda _: None,
    neighbours: Neighbours | None = None,
    claims: ClaimSource | None = None,
) -> Answer:
    if request.object_kind == "Event":
        return soften_event(request)
    if request.object_kind == POD and request.sub_resource == "status":
        return excuse_failure(request)
    if request.object_kind not in (POD, JOB) or request.operation != "CREATE" or request.sub_resource:
        return Answer()
    if request.object is None:
        raise Refusal(f"the review holds no {request.object_kind.lower()}")
    if request.object_kind == JOB:
        return _set_run(Patch(request.object), from_job(typed(request.in_namespace(request.object), Controller)), jobs)
    pod = typed(request.in_namespace(request.object), Pod)
    patch, warnings = Patch(request.object), []
    if is_copy(pod, request.object):
        warnings = set_free(patch, pod, services_in)
        pod = typed(request.in_namespace(request.object), Pod)
    if not has_opted_in(pod, settings.aliases):
        return Answer(patch.operations, warnings)
    if not pod.spec.containers:
        raise Refusal("spec.containers: a pod needs at least one")
    _check_owner(pod.metadata)
    check_containers(pod)
    check_keys(pod.metadata)
    pod = routed(pod, settings.aliases, settings.has_scheduler, partial(_is_left, jobs, neighbours))
    intent = intent_of(pod)
    replaceable = is_replaceable(pod.metadata)
    if not replaceable:
        check_irreplaceable(pod)

    _route(patch, pod)
    spare_from_scale_down(patch, pod.metadata, intent)
    wants_backup = replaceable and intent.wants_backup(effective_request(pod))
    if wants_backup and not has_own_toleration(pod, request.object, template_of):
        patch.set(("metadata", "annotations", keys.FAILOVER_AFTER), str(settings.failover_after))
    else:
        patch.drop_keys("annotations", [keys.FAILOVER_AFTER])  # its template may hold a copy
    pod = _named(patch, pod)
    if key := job_of(pod.metadata):
        claimed = ClaimedGpus(pod, claims)
        warnings += _admit_task(patch, pod, key, request, jobs, settings, claimed.of)
        warnings += [f"{name} was not found, so PET_NPROC_PER_NODE is auto: apply it first" for name in claimed.absent]
    return Answer(patch.operations, warnings)


def _is_left(jobs: JobSource, neighbours: Neighbours | None, pod: Pod) -> bool:
    if neighbours is None:
        return False
    key, owner = job_of(pod.metadata), owner_of(pod.metadata)
    workloads = jobs.recent(key, (owner,)) if key and kueue.BY_PARENT in pod.metadata.annotations else ()
    if any(workload.ref == owner and stays_with_queue(workload, neighbours) for workload in workloads):
        return True
    return stays_with_group(pod, neighbours)


def _set_run(patch: Patch, new: Workload, jobs: JobSource) -> Answer:
    key = new.job
    if key is None or not new.implied_run or keys.RUN in new.template.metadata.annotations:
        return Answer()
    # The first Job of a run decides for the rest.
    if not has_to_share(new, jobs.confirmed(key)) or jobs.confirmed(key._replace(run=new.implied_run)):
        patch.set(("spec", "template", "metadata", "annotations", keys.RUN), new.implied_run)
    return Answer(patch.operations)


def _named(patch: Patch, pod: Pod) -> Pod:
    """The API server expands generateName only after /mutate, which is too late for a job that takes the pod's name."""
    meta = pod.metadata
    if meta.name or not meta.generate_name or meta.labels.get(keys.JOB) != "" or owner_of(meta).kind != POD:
        return pod
    ending = "".join(random.choices(_NAME_LETTERS, k=_RANDOM_LETTERS))
    name = meta.generate_name[: names.LONGEST_LABEL - _RANDOM_LETTERS] + ending
    patch.set(("metadata", "name"), name)
    return replace(pod, metadata=replace(meta, name=name))


def _admit_task(
    patch: Patch,
    pod: Pod,
    key: JobKey,
    request: Request,
    jobs: JobSource,
    settings: AdmissionSettings,
    claimed: Claimed,
) -> list[str]:
    """Returns warnings."""
    owner = owner_of(pod.metadata)
    # The API server calls again after another webhook's change. Only a change to hostNetwork needs more work.
    if _was_mutated(pod):
        if owner.kind == POD:
            _check_vacant(pod, owner, key, jobs, settings)
        intent = intent_of(pod)
        _declare_port(patch, pod, task_port(pod, intent), FRAMEWORKS[intent.framework])
        return []
    place = _find_place(pod, owner, key, jobs, settings)
    _inject(patch, pod, place, claimed)
    label, value = key.selector
    patch.set(("metadata", "labels", label), value)
    if place.member.has_attempts:
        _prepare_for_restarts(patch, pod, place, settings)
    if owner.kind != POD:  # a warning would go to the pod's controller, not to the user
        return []
    if pod.metadata.name and not request.dry_run:
        jobs.expect(key, owner)
    return hazards(place.workload, place.member, place.job)


def _check_owner(meta: Meta) -> None:
    """The API server lets an owner reference hold any text, and we look the owner up and name it in messages."""
    if (owner := meta.controller) is None:
        return
    for field, text in (("kind", owner.kind), ("name", owner.name)):
        if not names.is_object_name(text):
            raise bad_value(f"metadata.ownerReferences.{field}", text, f"the {field} of a Kubernetes object")


def _was_mutated(pod: Pod) -> bool:
    return keys.OWN_CONTAINERS in pod.metadata.annotations and _has_variable(pod, "POD_INDEX")


def _has_variable(pod: Pod, name: str) -> bool:
    return any(container.variable(name) for container in pod.spec.containers + pod.spec.init_containers)


def _route(patch: Patch, pod: Pod) -> None:
    if pod.spec.scheduler_name != keys.SCHEDULER or pod.spec.node_name:
        return
    patch.set(("spec", "schedulerName"), keys.SCHEDULER)
    if keys.ROUTED in pod.metadata.annotations:
        patch.set(("metadata", "annotations", keys.ROUTED), "true")
    if not any(keys.MARKER_RESOURCE in container.resources.limits for container in pod.spec.containers):
        patch.set(("spec", "containers", 0, "resources", "limits", keys.MARKER_RESOURCE), "0")


def _prepare_for_restarts(patch: Patch, pod: Pod, place: _Place, settings: AdmissionSettings) -> None:
    # The whole job waits for a task on a failed node.
    for position in default_positions(pod, place.workload.template, settings.failover_after):
        patch.set(("spec", "tolerations", position, "tolerationSeconds"), settings.failover_after)
    # A task that restarted in place would run beside its old peers, count against its Job, and take its log with it.
    if pod.spec.restart_policy == "OnFailure":
        patch.set(("spec", "restartPolicy"), "Never")
    for position, container in enumerate(pod.spec.containers):
        if container.name in place.member.containers:
            patch.set(("spec", "containers", position, "terminationMessagePolicy"), "FallbackToLogsOnError")


def _find_place(pod: Pod, owner: Ref, key: JobKey, jobs: JobSource, settings: AdmissionSettings) -> _Place:
    """Uses the cached workloads, and reads them live if they would refuse the pod or do not match it."""
    first = () if owner.kind == POD else (owner,)
    with suppress(Refusal):
        place = _place_among(jobs.recent(key, first), pod, owner, key, settings)
        if owner.kind == POD or _is_made_from(pod.metadata, place.workload):
            return place
    return _place_among(jobs.confirmed(key, first), pod, owner, key, settings)


def _check_vacant(pod: Pod, owner: Ref, key: JobKey, jobs: JobSource, settings: AdmissionSettings) -> None:
    """A saved task can be created again, with its old node and status, but not while another pod is that task."""
    if any(map(is_controllers_label, pod.metadata.labels)):
        return  # restored or orphaned without its owner, which will adopt it
    _find_place(Pod(pod.metadata, replace(pod.spec, node_name="")), owner, key, jobs, settings)


def _is_made_from(pod: Meta, workload: Workload) -> bool:
    template, controller = workload.template.metadata, pod.controller
    return (
        (workload.ref.kind == DEPLOYMENT or (controller is not None and controller.uid == workload.uid))
        and pod.labels.get(keys.ROLE) == template.labels.get(keys.ROLE)
        and all(pod.annotations.get(key) == template.annotations.get(key) for key in keys.JOB_ANNOTATIONS)
    )


def _place_among(
    workloads: Sequence[Workload], pod: Pod, owner: Ref, key: JobKey, settings: AdmissionSettings
) -> _Place:
    if owner.kind == POD:
        own = from_pod(pod)
        workloads = [*(other for other in workloads if other.ref != owner), own]
    elif owner.kind == LEADER:
        check_leader(pod.metadata)
        own = as_made(_controller_among(workloads, owner, key), pod.metadata)
        workloads = [own]  # any workers that exist are an earlier leader's
    else:
        own = _controller_among(workloads, owner, key)
    member = member_of(own)
    index = member.index_of(ordinal_of(pod.metadata, owner.kind))
    run = current_run(workloads)
    job = assemble(run, settings.cluster_domain)
    if own.is_cron and all(workload.ref != owner for workload in run):
        job = Missing("the CronJob's run for another scheduled time goes first")
    if isinstance(job, Conflict) and owner in job.culprits and (job.is_final or owner.kind == POD):
        raise Refusal(job.message)
    if not isinstance(job, Layout) and pod.spec.node_name:
        raise Refusal(f"a pod that sets spec.nodeName cannot wait for its job, and {job.message}: use a nodeSelector")
    return _Place(own, member, index, job)


def _controller_among(workloads: Sequence[Workload], owner: Ref, job: JobKey) -> Workload:
    own = next((workload for workload in workloads if workload.ref == owner and not workload.deleting), None)
    if own is None:
        label = '""' if job.kind else job.name
        run = f", or has another {keys.RUN}" if job.run else ""
        if owner.kind == LEADER:  # a group that is down can keep the update from ever reaching it
            raise Refusal(
                f"{owner.stored} has no such group, or its pod template now lacks the label {keys.JOB}: {label}{run}. "
                "In an update, raise the LeaderWorkerSet's maxUnavailable until the update reaches this group"
            )
        raise Refusal(f"this pod's {owner} is gone, or its pod template lacks the label {keys.JOB}: {label}{run}")
    check_keys(own.template.metadata)
    check_template(own.template.metadata)
    return own


def _inject(patch: Patch, pod: Pod, place: _Place, claimed: Claimed) -> None:
    workload, member, index, job = place
    layout, framework = job if isinstance(job, Layout) else None, FRAMEWORKS[member.framework]
    # Only the controller can tell whether the job is restarting, or has ended.
    is_held = member.has_attempts or (member.policy.ends_with is not None and not pod.spec.node_name)
    if (layout is None or is_held) and not pod.spec.has_gate(keys.GATE):
        patch.prepend(("spec", "schedulingGates"), [{"name": keys.GATE}])
    if not member.service:
        if not pod.spec.hostname:
            patch.set(("spec", "hostname"), member.hostname(index))
        if not pod.spec.subdomain:
            patch.set(("spec", "subdomain"), member.subdomain)

    # One target for each container name: the API server refuses a repeated name only after admission.
    targets = {
        container.name: (("spec", field, position, "env"), container)
        for field, listed in (("containers", pod.spec.containers), ("initContainers", pod.spec.init_containers))
        for position, container in enumerate(listed)
        if container.name in member.containers
    }.values()
    containers = [container for _, container in targets]
    entries = variables(framework, containers, member.role, index, layout, claimed)
    _declare_port(patch, pod, member.port, framework, [entry["name"] for entry in entries])
    for path, container in targets:
        own = {variable.name for variable in container.env}
        patch.prepend(path, [entry for entry in entries if entry["name"] not in own])
    notes = {
        keys.OWN_CONTAINERS: ",".join(container.name for container in own_containers(workload.template)),
        keys.TASK: f"{member.role}/{index}",
    }
    are_own = [container.variable(name) for container in containers for name in framework.variables]
    if not (are_own and all(are_own)):
        notes[keys.CLUSTER_DIGEST] = layout.digest(member.role) if layout else ""
    for key, value in notes.items():
        patch.set(("metadata", "annotations", key), value)


def _declare_port(
    patch: Patch, pod: Pod, number: int | None, framework: Framework, added: Collection[str] = ()
) -> None:
    """The port can go on any container, since all of them share the node's network. `added` are its new variables."""
    if framework.variables and not any(name in added or _has_variable(pod, name) for name in framework.variables):
        return  # a TensorFlow job of one task listens nowhere
    if port := missing_host_port(pod, number):
        patch.append(("spec", "containers", 0, "ports"), port)
