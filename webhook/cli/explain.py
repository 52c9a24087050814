"""`closeknit explain`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from webhook.cli import completion, options, output
from webhook.cli.files import read_delays
from webhook.cli.output import Styled
from webhook.model.refusal import Refusal, quoted

if TYPE_CHECKING:
    from webhook.views.explain.report import Explanation

_PREFIXES = ("", "po", "pod", "pods")


@click.command("explain", short_help="Say why a pod is where it is, or what it waits for.")
@click.argument("name", metavar="POD", shell_complete=completion.pod_names)
@output.formats()
@options.network
@output.cluster
def command(
    name: str,
    form: str | None,
    levels: tuple[str, ...],
    delays: Path | None,
    kubeconfig: str | None,
    context: str | None,
    namespace: str | None,
) -> None:
    """Say why a pod is where it is, or what it waits for: the figures, the nearest miss and what to change.

    \b
    Examples:
      closeknit explain trainer-0
      closeknit explain -n ml pod/trainer-0 -o json
    """
    from webhook.cluster.reader import Reader
    from webhook.cluster.snapshot import read_snapshot
    from webhook.views.explain.explaining import explain, read_events

    kind, _, name = name.rpartition("/")
    if kind.lower() not in _PREFIXES:
        raise Refusal(f"explain takes a pod, not a {quoted(kind)}: closeknit jobs NAME lists a job's pods")
    table = read_delays(delays)
    with output.connected(kubeconfig, context, namespace) as client:
        snapshot = read_snapshot(client, levels=levels, delays=table, needs=["Pod"], skips=["PodDisruptionBudget"])
        pods = {pod.metadata.name: pod for pod in snapshot.pods if pod.metadata.namespace == client.namespace}
        if name not in pods:
            begun = sorted(other for other in pods if name and other.startswith(name))
            hint = f": did you mean {begun[0]}?" if begun else ""
            raise click.ClickException(f"there is no pod {quoted(name)} in namespace {quoted(client.namespace)}{hint}")
        reader = Reader(client)
        events = read_events(reader, pods[name])
    said = explain(snapshot, pods[name], events)
    if not output.document(form, said):
        _show(said, snapshot.now)
    output.notes([*snapshot.notes, *reader.notes])


def _show(said: "Explanation", now: float) -> None:
    from webhook.views.explain.bounds import ms

    colour = output.WARN if said.reason else output.GOOD
    output.fields(
        [
            ("Pod", f"{said.namespace}/{said.name}"),
            ("Workload", said.owner),
            ("Job", said.job and said.job + (f", task {said.task}" if said.task else "")),
            ("Requests", ", ".join(f"{name} {amount}" for name, amount in said.request.items())),
            ("State", Styled(said.state + (f" ({said.reason})" if said.reason else ""), colour)),
            ("Node", said.node),
            ("Domains", ", ".join(f"{level} {domain}" for level, domain in said.domains.items())),
            ("Why", said.why),
            ("Nodes", "; ".join(f"{entry.count} {entry.that}" for entry in said.nodes)),
            ("Nearest miss", said.nearest_miss),
            ("Backup", said.backup),
            ("TF_CONFIG", said.tf_config),
        ]
    )
    if said.delays:
        _heading("Delays")
        rows = [
            (d.anchor, ms(d.limit_ms), Styled(ms(d.delay_ms), None if d.holds else output.BAD), d.source)
            for d in said.delays
        ]
        output.table(("ANCHOR", "BOUND", "NOW", "SOURCE"), rows, "  ")
    if said.changes:
        _heading("What to change")
        for change in said.changes:
            output.line("  - ", change)
    if said.events:
        _heading("Events")
        events = ((output.since(event.time, now), event.reason, event.message) for event in said.events)
        output.table(("AGE", "REASON", "MESSAGE"), events, "  ")


def _heading(text: str) -> None:
    output.line()
    output.line(Styled(f"{text}:", bold=True))
