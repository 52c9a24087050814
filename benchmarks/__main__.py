"""Speed and memory on the real control plane, each beside its baseline. Run it on an idle machine."""

from collections.abc import Callable

import click

from benchmarks import admission, binding, calls, dumps, memory, restarts, throughput
from benchmarks.bounded import backlog, delays

_PARTS: dict[str, Callable[[int], None]] = {
    "throughput": lambda rounds: throughput.run((1000, 5000), rounds),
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
    "dumps": dumps.run,
    "memory": lambda _: memory.run(5000, 150_000),
}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(_PARTS)))
@click.option(
    "--rounds", default=5, show_default=True, help="Each figure is their median, with the least and greatest."
)
def main(parts: tuple[str, ...], rounds: int) -> None:
    for part in parts or _PARTS:
        _PARTS[part](rounds)


main()
