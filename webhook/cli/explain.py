"""`closeknit explain`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from webhook.cli import completion, kubectl, options, output
from webhook.cli.connection import connected
from webhook.cli.output import Styled
from webhook.model.delay_table import DelayTable
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import POD
from webhook.placement.levels import domain_name
from webhook.views.explain.choosing import kind_and_name, most_telling, names_of
from webhook.views.words import ms, some

if TYPE_CHECKING:
    from webhook.views.explain.report import Explanation


@click.command("explain", short_help="Say why a pod is where it is, or what it waits for.")
@click.argument("words", nargs=-1, required=True, metavar="POD", shell_complete=completion.pod_names)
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
    """Say why a pod is where it is, or what it waits for: the figures, the nearest miss and what to change.

    For job/NAME, deployment/NAME or statefulset/NAME it takes one of the pods, and prefers one that waits.

    \b
    Examples:
      closeknit explain trainer-0
      closeknit explain job/mnist
      closeknit explain -n ml pod/trainer-0 -o json
    """
    from webhook.inspection.reader import Reader
    from webhook.inspection.state import read_state
    from webhook.views.explain.events import read_events
    from webhook.views.explain.explaining import explain

    try:
        kind, name = kind_and_name("/".join(words))
    except Refusal:
        if len(words) > 1:
            raise click.UsageError("explain takes one pod") from None
        raise
    with connected(**cluster) as client:
        snapshot = read_state(client, levels=levels, delays=delays, needs=["Pod"], skips=["PodDisruptionBudget"])
        pod = _find(snapshot.pods, kind, name, "" if all_namespaces else client.namespace)
        reader = Reader(client)
        events = read_events(reader, pod)
    said = explain(snapshot, pod, events)
    if not output.document(form, said):
        _show(said, snapshot.now)
    output.notes([*snapshot.notes, *reader.notes])


def _find(pods: Sequence[Pod], kind: str, name: str, scope: str) -> Pod:
    in_scope = [pod for pod in pods if scope in ("", pod.metadata.namespace)]
    found = [pod for pod in in_scope if name in names_of(pod, kind)]
    if len(namespaces := sorted({pod.metadata.namespace for pod in found})) > 1:
        raise Refusal(f"{quoted(name)} is in the namespaces {some(namespaces, 5)}: choose one with -n in place of -A")
    if found:
        return most_telling(found)
    present = {other for pod in in_scope for other in names_of(pod, kind)}
    begun = min((other for other in present if name and other.startswith(name)), default=None)
    what = "pod" if kind == POD else f"pod of a {kind.lower()}"
    if begun:
        raise click.ClickException(
            f"there is no {what} {quoted(name)} in {output.scope_text(scope)}: did you mean {begun}?"
        )
    raise output.not_found(what, name, scope, present)


def _show(said: "Explanation", now: float) -> None:
    colour = output.WARN if said.reason else output.GOOD
    output.fields(
        [
            ("Pod", f"{said.namespace}/{said.name}"),
            ("Workload", said.owner),
            ("Job", said.job and said.job + (f", task {said.task}" if said.task else "")),
            ("Requests", ", ".join(f"{name} {amount}" for name, amount in said.request.items())),
            ("State", Styled(said.state + (f" ({said.reason})" if said.reason else ""), colour)),
            ("Node", said.node),
            ("Domains", ", ".join(f"{level} {domain_name(value)}" for level, value in said.domains.items())),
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
