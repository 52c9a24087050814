"""/mutate, for a pod of a job: finds which task it is, and gives it its hostname, variables, port and gate."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from webhook.admission.inputs import AdmissionSettings, JobSource
from webhook.admission.patching import Patch
from webhook.admission.review import Request
from webhook.admission.spelling import check_keys, check_template
from webhook.admission.tolerations import default_positions
from webhook.model import keys
from webhook.model.framework import Framework, GpuCount
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.intent import intent_of, own_containers
from webhook.model.layout import Layout
from webhook.model.meta import Meta
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.workloads import (
    DEPLOYMENT,
    LEADER,
    POD,
    JobKey,
    Ref,
    Workload,
    from_pod,
    ordinal_of,
    owner_of,
)
from webhook.model.workloads.leader_worker_set import as_made, check_leader
from webhook.training.assembly import Conflict, Missing, Unsettled, assemble
from webhook.training.hazards import hazards
from webhook.training.members import Member, member_of
from webhook.training.ports import missing_host_port, task_port
from webhook.training.reachability import is_controllers_label
from webhook.training.runs import current_run
from webhook.training.variables import variables


class _Place(NamedTuple):
    """Where a pod stands in its job."""

    workload: Workload
    member: Member
    task: int
    job: Layout | Unsettled


def admit_task(
    patch: Patch,
    pod: Pod,
    key: JobKey,
    request: Request,
    jobs: JobSource,
    settings: AdmissionSettings,
    claimed: GpuCount,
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


def _was_mutated(pod: Pod) -> bool:
    return keys.OWN_CONTAINERS in pod.metadata.annotations and _has_variable(pod, "POD_INDEX")


def _has_variable(pod: Pod, name: str) -> bool:
    return any(container.variable(name) for container in pod.spec.containers + pod.spec.init_containers)


def _prepare_for_restarts(patch: Patch, pod: Pod, place: _Place, settings: AdmissionSettings) -> None:
    # The whole job waits for a task on a failed node.
    for position in default_positions(pod, place.workload.template, settings.failover_after):
        patch.set(("spec", "tolerations", position, "tolerationSeconds"), settings.failover_after)
    # A task that restarted in place would run beside its old peers, count against its Job, and take its log with it.
    if pod.spec.restart_policy == "OnFailure":
        patch.set(("spec", "restartPolicy"), "Never")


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
        own = as_made(next((each for each in workloads if each.ref == owner), None), pod)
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
        raise Refusal(f"this pod's {owner} is gone, or its pod template lacks the label {keys.JOB}: {label}{run}")
    check_keys(own.template.metadata)
    check_template(own.template.metadata)
    return own


def _inject(patch: Patch, pod: Pod, place: _Place, claimed: GpuCount) -> None:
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
