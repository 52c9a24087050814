"""`closeknit delays`."""

from typing import TYPE_CHECKING

import click

from webhook.cli import completion, kubectl, options, output
from webhook.cli.connection import connected
from webhook.cli.output import BAD, GOOD, WARN, Cell, Styled
from webhook.model.delay_table import DelayTable
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import CONTROLLERS
from webhook.views.words import age, figure

if TYPE_CHECKING:
    from webhook.inspection.state import ClusterState
    from webhook.views.delays import BoundPod, Pair
    from webhook.views.heat import Heat

_MOST_COLUMNS = 16
_BACKGROUNDS = (153, 117, 158, 193, 229, 222, 215, 203)  # of the 256 colours, one for each shade
_MARKS = {"measured": "", "label": "L", "table": "T"}
_MEANINGS = {
    "measured": "measured by the agents",
    "label": "from an rtt- label",
    "table": "from the declared table",
    "silent": "an agent gets no answer",
    "stale": "the measurement is too old to count",
}
_NOTHING = "No delay is known. Enable the agent, give the chart a table of delays, or add rtt- labels to nodes."


@click.command("delays")
@click.argument("nodes", metavar="[NODE]...", nargs=-1, shell_complete=completion.node_names)
@click.option("--by", metavar="LEVEL", default="", help="A row for each node, rack, zone... Default: what fits.")
@kubectl.all_namespaces
@kubectl.formats("csv")
@kubectl.cluster
@options.network
def command(
    nodes: tuple[str, ...],
    by: str,
    all_namespaces: bool,
    form: str | None,
    levels: tuple[str, ...],
    delays: DelayTable,
    **cluster: str | None,
) -> None:
    """Show round trips between nodes, and the pods bound by them.

    With NODE, only the round trips to those nodes. -o wide lists each pair with its source and age, and -o csv prints
    the matrix that --delays reads.

    \b
    Examples:
      closeknit delays -A
      closeknit delays edge-1 -o wide
      closeknit delays -o csv > delays.csv
    """
    from webhook.inspection.state import read_state
    from webhook.views.delays import as_csv, bound_pods, caveats, pairs, places
    from webhook.views.heat import heat

    with connected(**cluster) as client:
        scope = "" if all_namespaces else client.namespace
        needs = ["Node"] if form == "csv" else []
        snapshot = read_state(client, namespace=scope, needs=needs, skips=CONTROLLERS, levels=levels, delays=delays)
    if {"Node", "Pod"} <= snapshot.unread and not snapshot.pods:
        raise Refusal(f"you may list neither nodes nor the pods of {output.scope_text(scope)}")
    output.notes(snapshot.notes)
    order, topology = places(snapshot), snapshot.cache.topology
    if unknown := next((node for node in nodes if node not in order), None):
        raise output.not_found("node", unknown, None, order)
    level = next((level for level in topology.levels if level.lower() == by.strip().lower()), "")
    if by and not level:
        raise Refusal(f"--by: {quoted(by)} is not a level of this cluster: expected {', '.join(topology.levels)}")
    found, pods = pairs(snapshot, nodes), bound_pods(snapshot)
    output.notes(caveats(snapshot, pods))
    if form == "csv":
        if all(pair.ms is None for pair in found):
            raise click.ClickException(_NOTHING)
        click.echo(as_csv(found, order), nl=False)
        return
    if output.document(form, {"pairs": found, "pods": pods}):
        return
    if not found and "Node" not in snapshot.unread:
        output.aside(f"No delay to {' or '.join(nodes)} is known." if nodes else _NOTHING)
    elif form == "wide":
        _pairs(found)
    elif found:
        most = len(order) if level or nodes else _columns_that_fit(order)
        _matrix(heat(found, order, topology, most, level, nodes), found, snapshot)
    if pods:
        if found:
            output.line()
        _pods(pods, all_namespaces, form == "wide")


def _columns_that_fit(names: list[str]) -> int:
    width = output.terminal_width()
    return _MOST_COLUMNS if width is None else max(4, (width - max(map(len, names)) - 16) // 8)


def _pairs(found: list["Pair"]) -> None:
    output.records(
        {
            "FROM": pair.nodes[0],
            "TO": pair.nodes[1],
            "DELAY": output.UNKNOWN if pair.ms is None else f"{pair.ms:.10g}ms",
            "SOURCE": pair.source,
            "AGE": None if pair.age_seconds is None else age(pair.age_seconds),
        }
        for pair in found
    )


def _matrix(shown: "Heat", found: list["Pair"], snapshot: "ClusterState") -> None:
    """Long names would leave room for few columns, so columns then go by the rows' numbers."""
    sources = [source for source in _MEANINGS if any(pair.source == source for pair in shown.cells.values())]
    mixed = sum(source in _MARKS for source in sources) > 1
    numbers = {name: str(number) for number, name in enumerate(shown.rows, 1)}
    room = (output.terminal_width() or 120) - max(map(len, shown.rows)) - 10
    numbered = sum(max(len(name), 5) + 3 for name in shown.columns) > room
    rows = []
    for row in shown.rows:
        cells = [shown.cell(row, column) for column in shown.columns]
        oldest = max((cell.age_seconds for cell in cells if cell and cell.age_seconds is not None), default=None)
        figures = (_cell(cell, row == column, mixed) for cell, column in zip(cells, shown.columns, strict=True))
        title = f"{numbers[row]:>{len(str(len(numbers)))}} {row}" if numbered else row
        rows.append([title, *figures, "-" if oldest is None else age(oldest)])
    header = [shown.level.upper(), *(numbers[name] if numbered else name for name in shown.columns), "AGE"]
    width = len(header) if any(row[-1] != "-" for row in rows) else -1
    output.table(header[:width], [row[:width] for row in rows])

    worst = "" if shown.level == "node" else f", the worst known from {shown.level} to {shown.level}"
    legend = [f"Round trips in ms{worst}."]
    for source in sources:
        mark = _MARKS.get(source, source) or "Unmarked"
        if source in _MARKS and not mixed:
            mark = "All"
        legend.append(f"{mark}: {_MEANINGS[source]}.")
    if any("?" in row for row in rows):
        legend.append("?: unknown.")
    output.line()
    output.line(" ".join(legend))
    if shown.left_out:
        output.line(f"{shown.left_out} columns are left out: name nodes, or use --by, -o wide or -o csv.")
    if unknown := snapshot.cache.nodes.keys() - {name for pair in found for name in pair.nodes}:
        output.line(f"Nodes with no figure here: {len(unknown)}.")


def _cell(pair: "Pair | None", diagonal: bool, marked: bool) -> Cell:
    from webhook.views.heat import shade

    if pair is None:
        return "-" if diagonal else "?"
    if pair.ms is None:
        return Styled(pair.source, BAD)
    return Styled(figure(pair.ms) + (_MARKS[pair.source] if marked else ""), 16, _BACKGROUNDS[shade(pair.ms)])


def _pods(pods: list["BoundPod"], all_namespaces: bool, wide: bool) -> None:

    def delay(pod: "BoundPod") -> Cell:
        if pod.replacement:
            return Styled("NodeLost", BAD)
        text = ",".join(output.UNKNOWN if bound.ms is None else f"{figure(bound.ms)}ms" for bound in pod.bounds)
        if any(bound.is_broken for bound in pod.bounds):
            return Styled(f"{text}(broken)", BAD)
        return text if pod.node else None

    with_reasons = wide or any(pod.trouble for pod in pods)
    output.records(
        {
            **({"NAMESPACE": pod.namespace} if all_namespaces else {}),
            "POD": pod.name,
            "NODE": pod.node,
            "MAX-DELAY": ",".join(bound.bound for bound in pod.bounds),
            "DELAY": delay(pod),
            "BACKUP": Styled(pod.backup_node or pod.backup, GOOD if pod.backed_up else WARN) if pod.backup else None,
            **({"REASON": pod.trouble or (pod.backup_reason if wide else None)} if with_reasons else {}),
        }
        for pod in pods
    )
