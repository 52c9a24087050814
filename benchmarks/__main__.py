"""Speed and memory on the real control plane, each beside its baseline. Run it on an idle machine."""

from collections.abc import Callable

import click

from benchmarks import admission, binding, calls, devices, dumps, memory, restarts, throughput
from benchmarks.bounded import backlog, delays, selectors
from benchmarks.effort import Effort

_PARTS: dict[str, Callable[[Effort], None]] = {
    "throughput": throughput.run,
    "devices": devices.run,
    "admission": admission.run,
    "planning": calls.planning,
    "backups": calls.backed_up,
    "churn": calls.churn,
    "binding": binding.run,
    "restarts": restarts.run,
    "backlog": backlog.run,
    "anchors": delays.anchors,
    "node-delays": delays.node_delays,
    "peers": delays.peers,
    "idle": delays.idle,
    "selectors": selectors.run,
    "dumps": dumps.run,
    "memory": memory.run,
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option("--quick", is_flag=True, help="Only each part's smallest size, in under ten minutes.")
@click.option(
    "--rounds",
    type=click.IntRange(1),
    help="Each figure is their median, with the least and greatest.  [default: 5, or 1 with --quick]",
)
def main(parts: tuple[str, ...], quick: bool, rounds: int | None) -> None:
    effort = Effort(rounds or (1 if quick else 5), quick)
    for part in parts or _PARTS:
        _PARTS[part](effort)


main()
