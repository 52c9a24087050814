"""Which nodes an agent probes, and which of them it reports. No I/O and no clock."""

from itertools import islice
from typing import NamedTuple

from webhook.model.measurements import MAX_ASSIGNED, Assignment, ProbeSet

Addresses = dict[str, str]


class Peers(NamedTuple):
    addresses: Addresses
    radii: dict[str, int]  # for those that only take a turn in the ProbeSet: how near they must be to be reported


def choose_peers(node: str, mesh: Addresses, probe_set: ProbeSet, assignment: Assignment) -> Peers:
    anchors, assigned = probe_set.spec.addresses, dict(islice(assignment.addresses.items(), MAX_ASSIGNED))
    addresses: Addresses = {}
    # Of these, the ProbeSet is the first to have a restarted agent's new address, and the list is the last.
    for source in (mesh, assigned, anchors):
        addresses |= {peer: address or addresses.get(peer, "") for peer, address in source.items() if peer != node}
    # A pair matters if it is within the radius of either end.
    passing = ((peer, radius) for peer, radius in probe_set.radii.items() if peer not in mesh and peer not in assigned)
    return Peers(addresses, {peer: max(radius, assignment.radius) for peer, radius in passing})
