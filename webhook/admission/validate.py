"""/validate: checks a workload as it is applied, because a controller's refused pod never reaches the user."""

from collections.abc import Sequence

from webhook.admission.expiry import check_expiry
from webhook.admission.inputs import AdmissionSettings, JobSource
from webhook.admission.neighbours import Neighbours, asked_of, check_neighbours, queued_apart
from webhook.admission.review import Answer, Request
from webhook.admission.spelling import check_keys, check_template, check_wrapper, closeknit_keys, user_values
from webhook.model import keys, kueue
from webhook.model.groups import check_group_size
from webhook.model.intent import check_irreplaceable, intent_of, meant_level
from webhook.model.manifests import Applied, by_template, workloads_in
from webhook.model.meta import Json, Meta, Object, typed
from webhook.model.refusal import Refusal, quoted
from webhook.model.routing import hard_rules, has_opted_in, routed, unread_edge_labels
from webhook.model.workloads import (
    DAEMON_SET,
    JOB,
    LEADER_WORKER_SET,
    POD,
    STATEFUL_SET,
    Controller,
    JobKey,
    Workload,
    owner_of,
)
from webhook.training.assembly import Conflict, assemble_once
from webhook.training.hazards import hazards
from webhook.training.members import member_of, members_of_entry
from webhook.training.runs import current_run
from webhook.training.variables import check_containers


def validate(
    request: Request, jobs: JobSource, settings: AdmissionSettings, neighbours: Neighbours | None = None
) -> Answer:
    kind, updating = request.object_kind, request.operation == "UPDATE"
    if request.operation == "DELETE":
        check_expiry(request, jobs)
    if request.object is None or request.sub_resource or (updating and kind == POD):
        return Answer()
    new = request.in_namespace(request.object)
    if typed(new, Object).metadata.deletion_timestamp:
        return Answer()
    old = request.in_namespace(request.old_object) if updating and request.old_object else None
    try:
        applied = workloads_in(kind, new)
        warnings = _check(kind, applied, jobs, settings, remember=not request.dry_run)
        # Nobody would hear of a conflict in what a controller makes, such as a CronJob's Job.
        if typed(new, Object).metadata.controller is None:
            warnings += _check_neighbours(applied, _readable(kind, old), settings, neighbours)
    except Refusal as refusal:
        if old and (_is_queueing(kind, old, new) or _is_no_worse(kind, old, new)):
            return Answer(warnings=[str(refusal)])
        raise
    if kind == STATEFUL_SET and applied and (before := _readable(kind, old)):
        warnings += _left_behind(before[0].workload, applied[0].workload)
    return Answer(warnings=warnings)


def _readable(kind: str, raw: Json | None) -> list[Applied]:
    try:
        return workloads_in(kind, raw) if raw else []
    except Refusal:
        return []


def _check_neighbours(
    applied: list[Applied], before: list[Applied], settings: AdmissionSettings, neighbours: Neighbours | None
) -> list[str]:
    """Checks only what an update has changed, because a check may read the cluster."""

    def asks(entry: Applied) -> object:
        template = entry.workload.template
        return asked_of(entry), hard_rules(template, settings.aliases), has_opted_in(template, settings.aliases)

    checked = [asks(group[0]) for group in by_template(before)]
    warnings: list[str] = []
    for entry, *_ in by_template(applied):
        template = entry.workload.template
        if has_opted_in(template, settings.aliases) and asks(entry) not in checked:
            checked.append(asks(entry))
            warnings += check_neighbours(entry, hard_rules(template, settings.aliases), neighbours)
    return list(dict.fromkeys(warnings))


def _left_behind(old: Workload, new: Workload) -> list[str]:
    """A rolling update waits for each pod to be ready, and the first waits for the rest of its new job."""
    if old.job is None or new.job in (None, old.job) or old.wanted < 2:
        return []
    return [
        f"its pods stay in job {old.job}, and a rolling update cannot move them one at a time: "
        f"kubectl delete pods -n {old.job.namespace} -l {'='.join(old.job.selector)}"
    ]


def _is_queueing(kind: str, old: Json, new: Json) -> bool:
    """A queue edits a workload as it resumes or suspends it. If that were refused, it would hold its quota for good."""

    def own_keys(raw: Json) -> list[object]:
        groups = by_template(_readable(kind, raw))
        templates = (group[0].workload.template.metadata for group in groups)
        return [user_values(meta) for meta in (*templates, *_wrappers(groups))]

    before, after = typed(old, Controller), typed(new, Controller)
    is_restored = kueue.STOPPING in before.metadata.annotations
    return (is_restored or before.spec.suspend != after.spec.suspend) and own_keys(old) == own_keys(new)


def _is_no_worse(kind: str, old: Json, new: Json) -> bool:
    """A fault must not block a scale-down, or an edit that changes nothing that closeknit reads."""
    try:
        before, after = workloads_in(kind, old), workloads_in(kind, new)
    except Refusal:
        return old.get("spec") == new.get("spec")

    def size(applied: list[Applied]) -> int:
        return sum(entry.workload.size * entry.copies for entry in applied)

    def running(applied: list[Applied]) -> int:
        return sum(entry.workload.wanted for entry in applied)

    def read(applied: list[Applied]) -> list[object]:
        groups = by_template(applied)
        templates = [(group[0].workload.template, len(group)) for group in groups]
        return [*templates, *(closeknit_keys(meta) for meta in _wrappers(groups))]

    if size(after) != size(before):
        return size(after) < size(before)
    return running(after) < running(before) or read(after) == read(before)


def _check(
    kind: str, applied: list[Applied], jobs: JobSource, settings: AdmissionSettings, *, remember: bool
) -> list[str]:
    groups = by_template(applied)
    check_keys(*(group[0].workload.template.metadata for group in groups), *_wrappers(groups))
    by_job: dict[JobKey, list[list[Workload]]] = {}
    warnings = []
    for group in groups:
        warnings += _check_pods(kind, group[0], settings)
        # A pod's job was checked when it was mutated.
        if (job := group[0].workload.job) and kind != POD:
            entry = [made.workload for made in group]
            members_of_entry(entry)
            warnings += _tick_hazards(group[0], job) if kind == "CronJob" else []
            by_job.setdefault(job, []).append(entry)

    for job, entries in by_job.items():
        # A CronJob's Jobs do not exist yet, and will meet some later run. A LeaderWorkerSet's groups meet nothing.
        existing = [] if kind in ("CronJob", LEADER_WORKER_SET) else jobs.confirmed(job)
        warnings += _check_job(entries, existing, settings)
        if remember and len(applied) == 1 and kind == applied[0].workload.ref.kind:
            jobs.expect(job, applied[0].workload.ref)
    return list(dict.fromkeys(warnings))


def _wrappers(groups: list[list[Applied]]) -> list[Meta]:
    """The metadata around the pod templates, each once, though a JobSet's own surrounds all of its entries."""
    return list({id(meta): meta for group in groups for meta in group[0].wrappers}.values())


def _check_pods(kind: str, applied: Applied, settings: AdmissionSettings) -> list[str]:
    written = applied.workload.template
    check_containers(written)
    if kind != POD:
        check_template(written.metadata)
    warnings = [warning for wrapper in applied.wrappers for warning in check_wrapper(wrapper, written.metadata)]
    template = routed(written, settings.aliases, settings.has_scheduler)
    intent = intent_of(template)
    for key, written_level in ((keys.WITHIN, intent.within), (keys.GROUP_WITHIN, intent.group_within)):
        if written_level and (level := meant_level(written_level)):
            warnings.append(f"{key}: {quoted(written_level)} is taken for a node label key: did you mean {level}?")
    if kind != POD or owner_of(written.metadata).kind == POD:  # a controller's pod does not show its workload's size
        check_group_size(applied.workload, intent)
    if has_opted_in(template, settings.aliases):
        warnings += [f"the label {remark}" for remark in unread_edge_labels(template)]
    if kind == DAEMON_SET:
        check_irreplaceable(written)
        if intent.bounds and not (written.spec.node_selector or written.spec.affinity.node_affinity.required):
            warnings.append(
                "a DaemonSet makes a pod for every node, and those outside its delay bound stay Pending and hold up "
                "its rolling updates: choose its nodes with a nodeSelector"
            )
    if intent.move_after is not None and (cause := _why_never_moved(kind, applied.workload)):
        warnings.append(f"{keys.MOVE_AFTER} has no effect, because {cause}: use a Deployment or a StatefulSet")
    return warnings


def _why_never_moved(kind: str, workload: Workload) -> str | None:
    if kind == DAEMON_SET:
        return "a DaemonSet's pod belongs to its node"
    if kind == POD and workload.template.metadata.controller is None:
        return "no controller would replace this pod"
    if workload.ref.kind == JOB:
        return "a Job's pod would lose its work"
    return None


def _tick_hazards(cron: Applied, job: JobKey) -> list[str]:
    member, spec, warnings = member_of(cron.workload), cron.workload.template.spec, []
    if job.run and not job.kind:
        warnings.append(f"{keys.RUN} puts all the CronJob's Jobs in one run, so they can mix: remove it for a run each")
    if cron.concurrency_policy == "Allow" and (member.service or (spec.hostname and spec.subdomain)):
        fixed = keys.SERVICE if member.service else "spec.hostname"
        warnings.append(f"scheduled runs that overlap would have the same address: remove {fixed}")
    return warnings


def _check_job(entries: list[list[Workload]], existing: Sequence[Workload], settings: AdmissionSettings) -> list[str]:
    own = [workload for entry in entries for workload in entry]
    refs = {workload.ref for workload in own}
    run = current_run([*own, *(workload for workload in existing if workload.ref not in refs)])
    job = assemble_once(run, settings.cluster_domain)
    if isinstance(job, Conflict) and refs & job.culprits:
        raise Refusal(job.message)
    current = {workload.ref for workload in run}
    # An entry's Jobs differ only in their indexes, so two show all of its hazards.
    samples = (workload for entry in entries for workload in entry[:2] if workload.ref in current)
    warnings = [warning for workload in samples for warning in hazards(workload, member_of(workload), job)]
    return warnings + queued_apart(own, run)
