"""`closeknit queue`."""

from typing import TYPE_CHECKING

import click

from webhook.cli import completion, kubectl, options, output
from webhook.cli.connection import connected
from webhook.cli.output import Cell
from webhook.model.delay_table import DelayTable
from webhook.views.words import some, within_text

if TYPE_CHECKING:
    from webhook.views.queue import QueuedJob


@click.command("queue")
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
    """List waiting jobs in their order, with what each needs and what is in its way.

    The order is by priority, then by age, and POSITION counts the jobs of every namespace that you may read. A later
    job starts first if it fits and the earlier ones do not. With NAME it shows only that job.

    \b
    Examples:
      closeknit queue -A
      closeknit queue -n ml -o wide
      closeknit queue mnist -o json
    """
    from webhook.inspection.state import read_state
    from webhook.views.queue import queue

    with connected(**cluster) as client:
        scope = "" if all_namespaces else client.namespace
        snapshot = read_state(client, levels=levels, delays=delays, needs=["Pod"], with_causes=True)
    output.notes(snapshot.notes)
    named = {snapshot.title_of(job) for job in snapshot.jobs_named(name or "", scope)}
    if name is not None and not named:
        present = (job.name for job in snapshot.job_names if scope in ("", job.namespace))
        raise output.not_found("job", name, scope, present)
    found = [job for job in queue(snapshot, scope) if name is None or f"{job.namespace}/{job.unique_name}" in named]
    if found and "Pod" in snapshot.unread:
        output.notes(["the positions count only this namespace's jobs, and others may be ahead of them"])
    if output.document(form, found):
        return
    if not found:
        output.aside(f"No job {f'named {name} ' if name else ''}is waiting in {output.scope_text(scope)}.")
    output.records(_row(job, snapshot.now, form == "wide", all_namespaces) for job in found)


def _row(job: "QueuedJob", now: float, wide: bool, all_namespaces: bool) -> dict[str, Cell]:
    row: dict[str, Cell] = {
        "POSITION": job.position or "-",
        **({"NAMESPACE": job.namespace} if all_namespaces else {}),
        "NAME": job.unique_name,
        "PRIORITY": output.UNKNOWN if job.priority is None else job.priority,
        "AGE": output.since(job.created, now),
        "PODS": job.pods,
        "GPUS": job.gpus,
        "WITHIN": within_text(job.within, job.groups),
        "REASON": job.reason,
    }
    holders = some(map(output.holder, job.holders), len(job.holders) if wide else 3)
    if wide:
        return row | {"REQUESTS": output.amounts(job.requests), "IN-THE-WAY": holders, "MESSAGE": job.message}
    return row | {"IN-THE-WAY": holders or job.message}
