"""`closeknit topology`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from webhook.cli import kubectl, options, output
from webhook.cli.connection import connected
from webhook.cli.output import BAD, Cell, Styled
from webhook.model.workloads import CONTROLLERS
from webhook.placement.levels import domain_name
from webhook.views.words import amount, some

if TYPE_CHECKING:
    from webhook.views.topology import Domain

_MOST_NODES = 64  # beyond this, only -o wide lists the nodes of a domain


@click.command("topology")
@kubectl.formats()
@kubectl.whole_cluster
@kubectl.cluster
@options.levels
def command(form: str | None, levels: tuple[str, ...], **cluster: str | None) -> None:
    """Show the tree of zones, blocks and racks, with capacity and jobs.

    Above 64 nodes the tree stops at the finest domain. -o wide lists every node and every job.
    HELD is capacity reserved for pods that are not yet bound, and BACKUP is backup room. Each shows if there is any.

    \b
    Examples:
      closeknit topology
      closeknit topology --levels example.com/hall,example.com/rack -o wide
    """
    from webhook.inspection.state import read_state
    from webhook.views.topology import tree, unused_levels

    with connected(**cluster) as client:
        snapshot = read_state(client, levels=levels, needs=["Node"], skips=(*CONTROLLERS, "Service", "NodeDelay"))
    output.notes([*snapshot.notes, *unused_levels(snapshot.cache)])
    if "Pod" in snapshot.unread:
        output.notes(["there may be less free capacity than is shown"])
    root = tree(snapshot)
    if output.document(form, root):
        return
    if not root.nodes:
        output.aside("No nodes found.")
        return
    flat = len(snapshot.cache.topology.levels) == 1
    wide = form == "wide"
    output.records(_rows(root, root, "", wide or flat or root.nodes <= _MOST_NODES, wide))
    if flat and not snapshot.settings.levels:
        output.notes(["no node has a topology label, so jobs are packed by node only: see `closeknit doctor`"])


def _rows(root: "Domain", domain: "Domain", indent: str, nodes: bool, wide: bool) -> Iterator[dict[str, Cell]]:
    if domain.level == "machine" and domain.nodes == 1:  # it would only repeat its node
        domain = domain.children[0]
    if domain.level == "node" and not nodes and len(indent) > 2:
        return
    row: dict[str, Cell] = {"NAME": indent + domain_name(domain.name), "LEVEL": domain.level, "NODES": _nodes(domain)}
    for resource in root.resources:
        short = resource.rpartition("/")[2]
        title = short if sum(other.endswith(f"/{short}") for other in root.devices) <= 1 else resource
        title = "MEM" if resource == "memory" else title.upper()
        for part, amounts in (("USED", domain.used), ("FREE", domain.free)):
            present = resource in domain.allocatable or resource in domain.used
            row[f"{title}-{part}"] = amount(resource, amounts.get(resource, 0)) if present else "-"
    if wide or root.backup:
        row["BACKUP"] = output.amounts(domain.backup) or "-"
    if wide or root.held:
        row["HELD"] = output.amounts(domain.held) or "-"
        row["HELD-FOR"] = some(domain.held_for, len(domain.held_for) if wide else 2) or "-"
    listed = [f"{job}({pods})" for job, pods in domain.jobs.items()]
    yield row | {"JOBS": some(listed, len(listed) if wide else 3) or "-"}
    for child in domain.children:
        yield from _rows(root, child, indent + "  ", nodes, wide)


def _nodes(domain: "Domain") -> Cell:
    out = [f"{count} {word}" for word, count in (("down", domain.down), ("cordoned", domain.cordoned)) if count]
    return Styled(f"{domain.nodes} ({', '.join(out)})", BAD) if out else domain.nodes
