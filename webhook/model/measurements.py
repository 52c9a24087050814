"""Measured round trips, as the agents and the extender exchange them.

Each agent writes a NodeDelay, named after its node. The extender writes one ProbeSet: the nodes that bounds refer to.
"""

from collections.abc import Mapping
from datetime import datetime
from itertools import islice
from typing import Literal, NamedTuple

from webhook.model.meta import Json, Object, Wire

API_VERSION = "closeknit.io/v1alpha1"
PROBE_SET_NAME = "anchors"

# Up to this many agents all probe each other. More than that probe only the ProbeSet.
MESH_SIZE = 64
MAX_ANCHORS = 64
MAX_REMEMBERED = 64

REFRESH_SECONDS = 120
STALE_SECONDS = 3 * REFRESH_SECONDS

# live: it answers. silent: it is probed and does not answer. remembered: it is not being measured now.
State = Literal["live", "silent", "remembered"]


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


class Report(NamedTuple):
    """What is worth keeping of a NodeDelay. Times are seconds since the epoch."""

    node: str
    address: str
    measured_at: float  # by the node's clock; 0 until its agent has measured
    peers: Mapping[str, Reading]

    @classmethod
    def of(cls, resource: NodeDelay) -> "Report":
        status = resource.status
        measured_at = status.measured_at.timestamp() if status.measured_at else 0.0
        return cls(resource.metadata.name, status.address, measured_at, {peer.node: peer for peer in status.peers})

    def is_stale(self, now: float) -> bool:
        """A time far in the future is stale too, or a wrong clock would keep a dead agent's values fresh."""
        return abs(now - self.measured_at) > STALE_SECONDS


class ProbeSetSpec(Wire, frozen=True):
    addresses: dict[str, str] = {}


class ProbeSet(Object, frozen=True):
    spec: ProbeSetSpec = ProbeSetSpec()


def probe_set(addresses: Mapping[str, str], previous: ProbeSet | None = None) -> Json:
    """The ProbeSet of the first MAX_ANCHORS nodes: a body to create, or given `previous`, a merge patch.

    A node whose address is not known may have "". Naming it still keeps its last good values from being forgotten.
    """
    dropped = dict.fromkeys(previous.spec.addresses if previous else ())
    return {
        "apiVersion": API_VERSION,
        "kind": "ProbeSet",
        "metadata": {"name": PROBE_SET_NAME},
        "spec": {"addresses": dropped | dict(islice(addresses.items(), MAX_ANCHORS))},
    }
