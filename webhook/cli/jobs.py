"""`closeknit jobs`."""

from typing import TYPE_CHECKING

import click

from webhook.cli import completion, kubectl, options, output
from webhook.cli.connection import connected
from webhook.cli.output import BAD, GOOD, WARN, Cell, Styled
from webhook.model import keys
from webhook.model.delay_table import DelayTable
from webhook.views.words import figure, some, within_text

if TYPE_CHECKING:
    from webhook.views.jobs.listing import JobView
    from webhook.views.jobs.tasks import TaskView

_COLOURS = dict.fromkeys(("Running", "Succeeded", "Current"), GOOD) | dict.fromkeys(
    ("Failed", "Invalid", "Degraded", "OutOfDate", "Missing"), BAD
)


@click.command("jobs")
@click.argument("name", required=False, shell_complete=completion.job_names)
@kubectl.all_namespaces
@kubectl.formats()
@kubectl.cluster
@options.network
def command(
    name: str | None,
    all_namespaces: bool,
    form: str | None,
    levels: tuple[str, ...],
    delays: DelayTable,
    **cluster: str | None,
) -> None:
    """List training jobs, or show one job's tasks.

    \b
    Examples:
      closeknit jobs -A
      closeknit jobs mnist -n ml
      closeknit jobs -o json
    """
    from webhook.inspection.state import read_state
    from webhook.views.jobs.listing import jobs

    with connected(**cluster) as client:
        scope = "" if all_namespaces else client.namespace
        snapshot = read_state(
            client, namespace=scope, needs=["Pod"], pod_label=keys.JOB, levels=levels, delays=delays, with_causes=True
        )
    output.notes(snapshot.notes)
    named = {snapshot.title_of(job) for job in snapshot.jobs_named(name or "")}
    every = jobs(snapshot)
    found = [job for job in every if name is None or f"{job.namespace}/{job.unique_name}" in named]
    if name is not None and not found:
        raise output.not_found("job", name, scope, [job.name for job in every])
    if output.document(form, found):
        return
    if not found:
        output.aside(f"No jobs found in {output.scope_text(scope)}. A job's pods have the label {keys.JOB}.")
    elif name is not None and len(found) == 1:
        _describe(found[0], snapshot.now)
    else:
        _list(found, snapshot.now, form == "wide", all_namespaces)
        for job in found:
            for warning in job.warnings:
                if form != "wide" or warning != job.reason:
                    output.aside(f"Warning: job {job.namespace}/{job.unique_name}: {warning}")
        if name is not None:
            is_spread = len({job.namespace for job in found}) > 1
            how = "with --namespace in place of -A" if is_spread else "by its name in the list"
            output.aside(f"{len(found)} jobs are named {name}: choose one {how}.")


def _list(found: list["JobView"], now: float, wide: bool, all_namespaces: bool) -> None:
    output.records(
        {
            **({"NAMESPACE": job.namespace} if all_namespaces else {}),
            "NAME": job.unique_name,
            "STATE": _coloured(job.state),
            "READY": f"{job.ready}/{job.desired}",
            "GPUS": f"{job.gpus_held}/{job.gpus}",
            "PRIORITY": _priority(job),
            "RESTARTS": f"{job.restarts}" + ("" if job.max_restarts is None else f"/{job.max_restarts}"),
            "ROLES": ",".join(f"{role.role}={role.desired}" for role in job.roles),
            "SPANS": _spans(job),
            "DELAY": _delay(job),
            "VARIABLES": _coloured(job.tf_config),
            "AGE": output.since(job.created, now),
            **(
                {
                    "WITHIN": within_text(job.within, job.groups),
                    "MAX-DELAY": ",".join(job.max_delay),
                    "REASON": job.reason,
                }
                if wide
                else {}
            ),
        }
        for job in found
    )


def _describe(job: "JobView", now: float) -> None:
    domains = [(level, [path.rpartition("/")[2] for path in paths]) for level, paths in job.domains.items()]
    output.fields(
        [
            ("Name", job.name),
            ("Namespace", job.namespace),
            ("Run", job.run),
            ("Framework", job.framework),
            ("State", _coloured(job.state)),
            ("Reason", job.reason),
            *(("Warning", Styled(warning, WARN)) for warning in job.warnings if warning != job.reason),
            ("Ready", ", ".join(f"{role.role} {role.ready}/{role.desired}" for role in job.roles)),
            ("GPUs", f"{job.gpus_held} held of {job.gpus}" if job.gpus else None),
            (
                "Priority",
                f"{job.priority} ({job.priority_class})" if job.priority and job.priority_class else _priority(job),
            ),
            ("Restarts", _restarts(job)),
            ("Last restart", job.restart_cause),
            ("Workloads", some(job.workloads, 8)),
            ("Within", ", ".join(job.within)),
            *(
                ("Groups", f"{f'{rule.size} tasks, ' if rule.size else ''}each in one {rule.within}")
                for rule in job.groups
            ),
            ("Max delay", ", ".join(job.max_delay)),
            *((f"Spans {level}", some(names, 8)) for level, names in domains if level not in ("machine", "node")),
            ("Worst delay", _delay(job)),
            ("Variables", Styled(job.tf_config_reason, BAD) if job.tf_config_reason else _coloured(job.tf_config)),
            ("Age", output.since(job.created, now)),
        ]
    )
    if job.crash_log:
        output.line()
        output.line(Styled("Log of the last crash:", bold=True))
        for text in job.crash_log.splitlines():
            output.line("  | ", text.expandtabs())
    if job.tasks:
        output.line()
        output.records(_task(task, now) for task in job.tasks)


def _task(task: "TaskView", now: float) -> dict[str, Cell]:
    pod = task.pod
    return {
        "TASK": task.role if task.index is None else f"{task.role}/{task.index}",
        "RANK": task.rank,
        "POD": pod.name if pod else None,
        **output.pod_columns(pod, now),
        "NODE": pod.node if pod else None,
        "VARIABLES": _coloured(task.tf_config),
        "ADDRESS": task.address,
    }


def _priority(job: "JobView") -> Cell:
    if job.priority is None:
        return job.priority_class or output.UNKNOWN
    return job.priority


def _restarts(job: "JobView") -> str:
    if job.restart != "job":
        return f"{job.restarts}, of single tasks"
    if job.max_restarts is None:
        return f"{job.restarts} for crashes, with no limit"
    return f"{job.restarts} of the {job.max_restarts} allowed for crashes"


def _spans(job: "JobView") -> str:
    """From the finest level that holds the whole job, down to its nodes."""
    counts = [(level, len(paths)) for level, paths in job.domains.items() if level != "machine"]
    start = max((place for place, (_, count) in enumerate(counts) if count == 1), default=0)
    return ",".join(f"{level.rpartition('/')[2]}={count}" for level, count in counts[start:])


def _delay(job: "JobView") -> str | None:
    if job.worst_delay_ms is None:
        return output.UNKNOWN if job.domains else None
    return f"{figure(job.worst_delay_ms)}ms"


def _coloured(word: str | None) -> Cell:
    return Styled(word, _COLOURS.get(word, WARN)) if word else None
