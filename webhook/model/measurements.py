"""Measured round trips, as the agents and the extender exchange them.

Each agent writes a NodeDelay, named after its node. The extender writes one ProbeSet: the nodes that bounds refer to.
If those are too many they take turns in it, and the extender also assigns each agent some peers, on its NodeDelay.
Helm does not upgrade a CRD, so what the schemas have no field for is in annotations.
"""

import sys
from collections.abc import Mapping
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple, TypeVar

import msgspec

from webhook.model import keys
from webhook.model.meta import Json, Object, Wire

T = TypeVar("T")

API_VERSION = "closeknit.io/v1alpha1"
PROBE_SET_NAME = "anchors"
ASSIGNMENT = keys.PREFIX + "assignment"  # on a NodeDelay
RADII = keys.PREFIX + "radii"  # on the ProbeSet

# Up to this many agents all probe each other. More than that probe only the ProbeSet and their assignments.
MESH_SIZE = 64
MAX_ANCHORS = 64
MAX_ASSIGNED = 64
MAX_REMEMBERED = 64
MAX_PEERS = 192  # the CRD's limit
NEAREST = 16  # the nodes that stay measured for each anchor, besides those that pods use

REFRESH_SECONDS = 120
STALE_SECONDS = 3 * REFRESH_SECONDS

# live: it answers. silent: it is probed and does not answer. remembered: it is not being measured now.
State = Literal["live", "silent", "remembered"]
Pair = tuple[str, str]


def pair_of(one: str, other: str) -> Pair:
    return (one, other) if one < other else (other, one)


class Assignment(Wire, frozen=True):
    addresses: dict[str, str] = {}  # of the peers to keep probing
    radius: int = 0  # of the node itself as an anchor, in microseconds


UNASSIGNED = Assignment()


class Reading(Wire, frozen=True, omit_defaults=True):
    """Unless the peer is live, `microseconds` is the last good value, or None if it never answered."""

    node: str
    state: State
    microseconds: int | None = None

    @property
    def live(self) -> bool:
        return self.state == "live"


class NodeDelayStatus(Wire, frozen=True):
    address: str = ""
    measured_at: datetime | None = None
    peers: tuple[Reading, ...] = ()


class NodeDelay(Object, frozen=True):
    status: NodeDelayStatus = NodeDelayStatus()

    @property
    def assignment(self) -> Assignment:
        return _annotation(self, ASSIGNMENT, Assignment) or UNASSIGNED


class Report(NamedTuple):
    """What is worth keeping of a NodeDelay. Times are seconds since the epoch."""

    node: str
    address: str
    measured_at: float  # by the node's clock; 0 until its agent has measured
    peers: Mapping[str, Reading]
    assignment: Assignment = UNASSIGNED

    @classmethod
    def of(cls, resource: NodeDelay) -> "Report":
        status = resource.status
        measured_at = status.measured_at.timestamp() if status.measured_at else 0.0
        # Thousands of reports name the same nodes.
        readings = (Reading(sys.intern(peer.node), peer.state, peer.microseconds) for peer in status.peers)
        peers = {reading.node: reading for reading in readings}
        return cls(resource.metadata.name, status.address, measured_at, peers, resource.assignment)

    def is_stale(self, now: float) -> bool:
        """A time far in the future is stale too, or a wrong clock would keep a dead agent's values fresh."""
        return abs(now - self.measured_at) > STALE_SECONDS


class ProbeSetSpec(Wire, frozen=True):
    addresses: dict[str, str] = {}


class ProbeSet(Object, frozen=True):
    spec: ProbeSetSpec = ProbeSetSpec()

    @property
    def radii(self) -> dict[str, int]:
        """For the nodes that take a turn: an agent reports one only if it is this near, in microseconds."""
        return _annotation(self, RADII, dict[str, int]) or {}


def probe_set(
    addresses: Mapping[str, str], previous: ProbeSet | None = None, radii: Mapping[str, int] | None = None
) -> Json:
    """The ProbeSet of the first MAX_ANCHORS nodes: a body to create, or given `previous`, a merge patch.

    A node whose address is not known may have "". Naming it still keeps its last good values from being forgotten.
    """
    dropped = dict.fromkeys(previous.spec.addresses if previous else ())
    annotations = {RADII: _encoded(radii) if radii else None} if radii or previous else {}
    return {
        "apiVersion": API_VERSION,
        "kind": "ProbeSet",
        "metadata": {"name": PROBE_SET_NAME, "annotations": annotations},
        "spec": {"addresses": dropped | dict(islice(addresses.items(), MAX_ANCHORS))},
    }


def assignment_patch(assignment: Assignment) -> Json:
    return {"metadata": {"annotations": {ASSIGNMENT: None if assignment == UNASSIGNED else _encoded(assignment)}}}


def _encoded(value: object) -> str:
    return msgspec.json.encode(value, order="sorted").decode()


def _annotation(resource: Object, key: str, kind: type[T]) -> T | None:
    """One that cannot be read is absent, so that it does not take the readings with it. The extender replaces it."""
    try:
        return msgspec.json.decode(resource.metadata.annotations.get(key, ""), type=kind)
    except msgspec.DecodeError:
        return None
