"""/validate: checks a workload as it is applied, because a controller's refused pod never reaches the user."""

from collections.abc import Sequence

from webhook.admission.mutate import JobSource, Settings
from webhook.admission.review import Answer, Request
from webhook.model import keys
from webhook.model.intent import check_irreplaceable, intent_of
from webhook.model.manifests import Applied, workloads_in
from webhook.model.meta import Json, Object, typed
from webhook.model.refusal import Refusal, quoted
from webhook.model.routing import has_opted_in, routed, unread_edge_labels
from webhook.model.spelling import check_keys, check_template, check_wrapper, closeknit_keys, meant_level
from webhook.model.workloads import POD, JobKey, Workload
from webhook.training.assembly import Conflict, assemble
from webhook.training.hazards import hazards
from webhook.training.members import member_of
from webhook.training.runs import current_run


def validate(request: Request, jobs: JobSource, settings: Settings) -> Answer:
    kind, updating = request.object_kind, request.operation == "UPDATE"
    if request.object is None or request.sub_resource or (updating and kind == POD):
        return Answer()
    new = request.in_namespace(request.object)
    if typed(new, Object).metadata.deletion_timestamp:
        return Answer()
    try:
        return Answer(warnings=_check(kind, new, jobs, settings, remember=not request.dry_run))
    except Refusal as refusal:
        if updating and request.old_object and _is_no_worse(kind, request.in_namespace(request.old_object), new):
            return Answer(warnings=[str(refusal)])
        raise


def _is_no_worse(kind: str, old: Json, new: Json) -> bool:
    """A scale-down, or an edit that leaves all that we read alone, must not be held up by a fault."""
    try:
        before, after = workloads_in(kind, old), workloads_in(kind, new)
    except Refusal:
        return old.get("spec") == new.get("spec")

    def size(applied: list[Applied]) -> int:
        return sum(entry.workload.size for entry in applied)

    def running(applied: list[Applied]) -> int:
        return sum(entry.workload.wanted for entry in applied)

    def read(applied: list[Applied]) -> list[object]:
        return [(entry.workload.template, [closeknit_keys(meta) for meta in entry.wrappers]) for entry in applied]

    if size(after) != size(before):
        return size(after) < size(before)
    return running(after) < running(before) or read(after) == read(before)


def _check(kind: str, raw: Json, jobs: JobSource, settings: Settings, *, remember: bool) -> list[str]:
    applied = workloads_in(kind, raw)
    by_job: dict[JobKey, list[Workload]] = {}
    warnings = []
    for workload, wrappers in applied:
        (check_keys if kind == POD else check_template)(workload.template.metadata)
        for wrapper in wrappers:
            warnings += check_wrapper(wrapper, workload.template.metadata)
        template = routed(workload.template, settings.aliases, settings.has_scheduler)
        within = intent_of(template).within
        if within and (level := meant_level(within)):
            warnings.append(f"{keys.WITHIN}: {quoted(within)} is taken for a node label key: did you mean {level}?")
        if has_opted_in(template, settings.aliases):
            warnings += [f"the label {remark}" for remark in unread_edge_labels(template)]
        if kind == "DaemonSet":
            check_irreplaceable(workload.template)
        # A pod's job was checked when it was mutated.
        if workload.job and kind != POD:
            member_of(workload)
            by_job.setdefault(workload.job, []).append(workload)

    for job, own in by_job.items():
        # A CronJob's Jobs do not exist yet, and will meet some later run.
        warnings += _check_job(own, [] if kind == "CronJob" else jobs.confirmed(job), settings)
        if remember and len(applied) == 1 and kind == own[0].ref.kind:
            jobs.expect(job, own[0].ref)
    return list(dict.fromkeys(warnings))


def _check_job(own: list[Workload], existing: Sequence[Workload], settings: Settings) -> list[str]:
    refs = {workload.ref for workload in own}
    run = current_run([*own, *(workload for workload in existing if workload.ref not in refs)])
    job = assemble(run, settings.cluster_domain)
    if isinstance(job, Conflict) and refs & job.culprits:
        raise Refusal(job.message)
    current = (workload for workload in run if workload.ref in refs)
    return [warning for workload in current for warning in hazards(workload, member_of(workload), job)]
