"""`closeknit agent`."""

import re
from functools import partial
from pathlib import Path

import click

from webhook.cli import options
from webhook.model import names

_GCE_METADATA = "http://metadata.google.internal/computeMetadata/v1"
_URL = re.compile(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(/[\w./-]*)?", re.ASCII)
# Faster probes than this would run into the responder's limit for one sender.
_SECONDS = click.FloatRange(0.05, 3600)
_ROUND = click.FloatRange(0.05, 60)  # a report is renewed only between rounds, and must not go stale


def _node_name(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    if not names.is_dns_name(text):
        raise click.BadParameter(f"{text!r} is not a node's name")
    return text


def _url(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    if not _URL.fullmatch(text):
        raise click.BadParameter(f"{text!r} is not a URL such as http://127.0.0.1:8080/computeMetadata/v1")
    return text


@click.command("agent")
@options.option("--node-name", required=True, callback=_node_name, metavar="NAME", help="The node that it runs on.")
@options.address("--listen", default="0.0.0.0:9723", help="UDP for peers' probes, and HTTP for health and metrics.")
@options.option("--probe-interval", type=_ROUND, default=2, metavar="SECONDS", help="Between probes of one peer.")
@options.option("--provider", type=click.Choice(["gce", "file"]), help="Where labels come from. Default: no labels.")
@options.option(
    "--metadata-url", default=_GCE_METADATA, callback=_url, metavar="URL", help="Read by provider gce only."
)
@options.option("--topology-file", type=click.Path(path_type=Path), help="For provider file: lines such as rack=r7.")
@options.option("--label-interval", type=_SECONDS, default=60, metavar="SECONDS", help="Between reads of the provider.")
@options.cluster
def command(
    node_name: str,
    listen: tuple[str, int],
    probe_interval: float,
    provider: str | None,
    metadata_url: str,
    topology_file: Path | None,
    label_interval: float,
    **cluster: str | None,
) -> None:
    """Measure round trips to other nodes, and label this one with its place in the network.

    \b
    Example:
      closeknit agent --node-name edge-1 --provider file --topology-file /etc/closeknit/topology
    """
    from webhook.agent import gce
    from webhook.agent import topology_file as file
    from webhook.cluster.client import Client
    from webhook.server import agent, runner

    if (provider == "file") != (topology_file is not None):
        raise click.UsageError("--provider file and --topology-file go together")
    source = None
    if topology_file:
        source = partial(file.read, topology_file)
    elif provider == "gce":
        source = partial(gce.read, metadata_url)
    agent.serve(Client.connect(**cluster), node_name, runner.Address(*listen), probe_interval, source, label_interval)
