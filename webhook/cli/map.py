"""`closeknit map`."""

import sys
from pathlib import Path

import click

from webhook.cli import kubectl, options, output
from webhook.cli.connection import connected
from webhook.model.delay_table import DelayTable
from webhook.model.refusal import Refusal


@click.command("map")
@click.option(
    "-o",
    "--output",
    "target",
    type=click.Path(dir_okay=False, allow_dash=True, readable=False),
    metavar="FILE",
    help="The page to write, or json or yaml to print its data. Default: map.html, or a pipe if there is one.",
)
@kubectl.whole_cluster
@kubectl.cluster
@options.network
def command(target: str | None, levels: tuple[str, ...], delays: DelayTable, **cluster: str | None) -> None:
    """Draw the racks, jobs and delays as one HTML page.

    \b
    Examples:
      closeknit map -o map.html
      closeknit map --context edge > edge.html
    """
    from webhook.inspection.state import read_state
    from webhook.views.delays import bound_pods, pairs
    from webhook.views.jobs.listing import jobs
    from webhook.views.map import page
    from webhook.views.topology import tree, unused_levels

    with connected(**cluster) as client:
        snapshot = read_state(client, levels=levels, delays=delays, needs=["Node"], with_causes=True)
    output.notes([*snapshot.notes, *unused_levels(snapshot.cache)])
    target = target or ("map.html" if sys.stdout.isatty() else "-")
    if target in ("json", "yaml"):
        delay_data = {"pairs": pairs(snapshot), "pods": bound_pods(snapshot)}
        output.document(target, {"topology": tree(snapshot), "jobs": jobs(snapshot), "delays": delay_data})
    elif target == "-":
        click.echo(page(snapshot).encode(), nl=False)
    else:
        try:
            Path(target).write_bytes(page(snapshot).encode())
        except OSError as error:
            raise Refusal(f"{target}: {error.strerror}") from error
        output.aside(f"Wrote {target}. Open it in a browser.")
