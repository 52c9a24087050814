"""`closeknit explain`."""

from collections.abc import Sequence
from itertools import groupby
from typing import TYPE_CHECKING

import click

from webhook.cli import completion, kubectl, options, output
from webhook.cli.connection import connected
from webhook.cli.output import Styled
from webhook.model.delay_table import DelayTable
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import DAEMON_SET, DEPLOYMENT, JOB, LEADER_WORKER_SET, POD, STATEFUL_SET, Workload
from webhook.placement.levels import domain_name
from webhook.views.words import ms, some

if TYPE_CHECKING:
    from webhook.inspection.state import ClusterState
    from webhook.views.explain.report import Explanation

_MOST_ANCHOR_PODS = 8  # of each anchor
_MOST_WORKLOADS = 8  # whose Events are read, with a call for each
# What a bare name is taken for, in order. A LeaderWorkerSet has a StatefulSet of its own name, with only the leaders.
_ANY_KIND = (POD, JOB, DEPLOYMENT, LEADER_WORKER_SET, STATEFUL_SET, DAEMON_SET)


@click.command("explain", short_help="Say why a pod or a job is where it is, or what it waits for.")
@click.argument("words", nargs=-1, required=True, metavar="NAME", shell_complete=completion.pod_and_job_names)
@kubectl.all_namespaces
@kubectl.formats()
@options.network
@kubectl.cluster
def command(
    words: tuple[str, ...],
    all_namespaces: bool,
    form: str | None,
    levels: tuple[str, ...],
    delays: DelayTable,
    **cluster: str | None,
) -> None:
    """Say why a pod or a job is where it is, or what it waits for: the figures, the nearest miss and what to change.

    NAME is a pod's, a job's or a workload's. If several have that name, add the kind, as in deployment/NAME. For a job
    or a workload it takes the pod that is worst off. For a job with no pod, it says why there is none.

    \b
    Examples:
      closeknit explain trainer-0
      closeknit explain mnist
      closeknit explain -n ml pod/trainer-0 -o json
    """
    from webhook.inspection.events import read_events, read_given_back
    from webhook.inspection.reader import Reader
    from webhook.inspection.state import read_state
    from webhook.views.explain.choosing import kind_and_name
    from webhook.views.explain.explaining import explain, explain_podless

    text = "/".join(words)
    try:
        kind, name = kind_and_name(text)
    except Refusal:
        if len(words) > 1:
            raise click.UsageError("explain takes one pod or job") from None
        raise
    with connected(**cluster) as client:
        snapshot = read_state(client, levels=levels, delays=delays, needs=["Pod"], with_causes=True)
        scope, reader = "" if all_namespaces else client.namespace, Reader(client)
        found = _find(snapshot, [kind] if "/" in text else _ANY_KIND, name, scope)
        if isinstance(found, Pod):
            events = read_events(reader, found.metadata.namespace, found.metadata.uid)
            said = explain(snapshot, found, events, read_given_back(reader, found, snapshot.pods))
        else:
            events = [
                event for each in found[:_MOST_WORKLOADS] for event in read_events(reader, each.ref.namespace, each.uid)
            ]
            said = explain_podless(snapshot, found, events)
    if not output.document(form, said):
        _show(said, snapshot.now)
    output.notes([*snapshot.notes, *reader.notes])


def _find(snapshot: "ClusterState", kinds: Sequence[str], name: str, scope: str) -> Pod | list[Workload]:
    from webhook.views.explain.choosing import by_name, subject

    present: list[str] = []
    for kind in kinds:
        of_kind = by_name(snapshot, kind, scope)
        named = of_kind.get(name)
        if named is None:
            present += of_kind
            continue
        if len(named.namespaces) > 1:
            listed = some(named.namespaces, 5)
            raise Refusal(f"{quoted(name)} is in the namespaces {listed}: choose one with -n in place of -A")
        if len(named.jobs) > 1 and not named.are_groups:
            listed = some(sorted(snapshot.job_names[job] for job in named.jobs), 5)
            output.notes([f"{len(named.jobs)} jobs are named {name}, and this is the newest of {listed}"])
        return subject(snapshot, named)
    if len(kinds) > 1:
        raise output.not_found("pod, job or workload with pods named", name, scope, present)
    what = kinds[0].lower() if kinds[0] in (POD, JOB) else f"pod of a {kinds[0].lower()}"
    raise output.not_found(what, name, scope, present)


def _show(said: "Explanation", now: float) -> None:
    colour = output.GOOD if said.state in ("Placed", "Succeeded") and not said.reason else output.WARN
    is_pod, task = said.kind == POD, f", task {said.task}" if said.task else ""
    job_reason = f": {said.job_reason}" if said.job_reason and said.job_reason not in said.why else ""
    output.fields(
        [
            (said.kind, f"{said.namespace}/{said.name}"),
            ("Workload", said.owner),
            ("Job", f"{said.job}{task}" if said.job and is_pod else None),
            ("Run", said.run),
            ("Requests", ", ".join(f"{name} {amount}" for name, amount in said.request.items())),
            ("State", Styled(said.state + (f" ({said.reason})" if said.reason else ""), colour)),
            ("Node", said.node),
            ("Domains", ", ".join(f"{level} {domain_name(value)}" for level, value in said.domains.items())),
            ("Why", said.why),
            ("Replacement", said.replacement),
            ("Job state", f"{said.job_state}{job_reason}" if said.job_state and is_pod else None),
            *(("Warning", Styled(warning, output.WARN)) for warning in said.warnings),
            *(("Volume", text) for text in said.volumes),
            ("Nodes", "; ".join(f"{entry.count} {entry.that}" for entry in said.nodes)),
            ("Nearest miss", said.nearest_miss),
            ("In the way", some(map(output.holder, said.holders), 5)),
            ("Bounds", _bounds(said)),
            ("Backup", said.backup),
            ("Variables", said.tf_config),
        ]
    )
    if said.delays:
        _heading("Delays")
        rows = [
            (d.anchor, ms(d.limit_ms), Styled(ms(d.delay_ms), None if d.holds else output.BAD), d.source)
            for d in said.delays
        ]
        output.table(("ANCHOR", "BOUND", "NOW", "SOURCE"), rows, "  ")
    if said.anchors:
        _heading("Anchor pods")
        _anchors(said)
    if said.changes:
        _heading("What to change")
        for change in said.changes:
            output.line("  - ", change)
        if said.how:
            output.line("  ", said.how)
    if said.events:
        _heading("Events")
        events = ((output.since(event.time, now), event.reason, event.message) for event in said.events)
        output.table(("AGE", "REASON", "MESSAGE"), events, "  ")


def _bounds(said: "Explanation") -> str | None:
    if said.within_bounds_reason and said.within_bounds_reason not in said.why:
        return f"{said.within_bounds}: {said.within_bounds_reason}"
    return said.within_bounds


def _anchors(said: "Explanation") -> None:
    rows: list[Sequence[output.Cell]] = []
    left_out = 0
    for _, group in groupby(said.anchors, lambda row: row.anchor):
        pods = list(group)
        left_out += len(pods[_MOST_ANCHOR_PODS:])
        for row in pods[:_MOST_ANCHOR_PODS]:
            state = Styled(row.state, None if row.state == "Ready" else output.WARN)
            delay = ms(row.delay_ms) if said.node and row.node else None
            rows.append((row.anchor, row.pod, row.node, state, delay))
    output.table(("ANCHOR", "POD", "NODE", "STATE", "DELAY"), rows, "  ")
    if left_out:
        output.line(f"  -o json lists {left_out} more.")


def _heading(text: str) -> None:
    output.line()
    output.line(Styled(f"{text}:", bold=True))
