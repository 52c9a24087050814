"""/mutate: routes an opted-in pod to closeknit's scheduler, and has `tasks.py` give a job's pod its variables.

A Job goes to `jobs.py`, a pod's status to `failures.py`, and an Event to `events.py`.
"""

import random
from functools import partial

from msgspec.structs import replace

from webhook.admission.claims import ClaimedGpus, ClaimSource
from webhook.admission.copies import ServicesIn, is_copy, set_free
from webhook.admission.events import soften_event
from webhook.admission.failures import excuse_failure
from webhook.admission.inputs import AdmissionSettings, JobSource
from webhook.admission.jobs import admit_job
from webhook.admission.neighbours import Neighbours, stays_with_group, stays_with_queue
from webhook.admission.patching import Patch
from webhook.admission.review import Answer, Request
from webhook.admission.scale_down import spare_from_scale_down
from webhook.admission.spelling import check_keys
from webhook.admission.tasks import admit_task
from webhook.admission.tolerations import TemplateOf, mark_for_failover
from webhook.model import keys, kueue, names
from webhook.model.intent import check_irreplaceable, intent_of
from webhook.model.meta import Meta, typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, bad_value
from webhook.model.resources import effective_request
from webhook.model.routing import has_opted_in, routed
from webhook.model.workloads import JOB, POD, Controller, from_job, is_replaceable, job_of, owner_of
from webhook.training.variables import check_containers

_NAME_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # the API server's
_RANDOM_LETTERS = 5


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
        return admit_job(Patch(request.object), from_job(typed(request.in_namespace(request.object), Controller)), jobs)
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
    if replaceable and intent.wants_backup(effective_request(pod)):
        mark_for_failover(patch, pod, request.object, template_of, settings.failover_after)
    else:
        patch.drop_keys("annotations", [keys.FAILOVER_AFTER])  # its template may hold a copy
    pod = _named(patch, pod)
    if key := job_of(pod.metadata):
        claimed = ClaimedGpus(pod, claims)
        warnings += admit_task(patch, pod, key, request, jobs, settings, claimed.of)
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


def _named(patch: Patch, pod: Pod) -> Pod:
    """The API server expands generateName only after /mutate, which is too late for a job that takes the pod's name."""
    meta = pod.metadata
    if meta.name or not meta.generate_name or meta.labels.get(keys.JOB) != "" or owner_of(meta).kind != POD:
        return pod
    ending = "".join(random.choices(_NAME_LETTERS, k=_RANDOM_LETTERS))
    name = meta.generate_name[: names.LONGEST_LABEL - _RANDOM_LETTERS] + ending
    patch.set(("metadata", "name"), name)
    return replace(pod, metadata=replace(meta, name=name))


def _check_owner(meta: Meta) -> None:
    """The API server lets an owner reference hold any text, and we look the owner up and name it in messages."""
    if (owner := meta.controller) is None:
        return
    for field, text in (("kind", owner.kind), ("name", owner.name)):
        if not names.is_object_name(text):
            raise bad_value(f"metadata.ownerReferences.{field}", text, f"the {field} of a Kubernetes object")


def _route(patch: Patch, pod: Pod) -> None:
    if pod.spec.scheduler_name != keys.SCHEDULER or pod.spec.node_name:
        return
    patch.set(("spec", "schedulerName"), keys.SCHEDULER)
    if keys.ROUTED in pod.metadata.annotations:
        patch.set(("metadata", "annotations", keys.ROUTED), "true")
    if not any(keys.MARKER_RESOURCE in container.resources.limits for container in pod.spec.containers):
        patch.set(("spec", "containers", 0, "resources", "limits", keys.MARKER_RESOURCE), "0")
