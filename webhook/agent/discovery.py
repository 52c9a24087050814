"""Finds the peers to probe, at a cost to the API server that does not grow with the cluster."""

import logging
import time

from webhook.agent import pacing, reports
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.model.measurements import MESH_SIZE, PROBE_SET_NAME, NodeDelay, ProbeSet
from webhook.model.meta import Wire

log = logging.getLogger(__name__)

Addresses = dict[str, str]

# NodeDelays are listed, never watched: a watch would bring every node's writes to every node.
_ROUNDS_PER_LIST = 15
_ROUNDS_PER_LIST_WHEN_CROWDED = 300
_WATCH_SECONDS = 300


class _Page(Wire, frozen=True):
    items: tuple[NodeDelay, ...] = ()


class Discovery:
    def __init__(self, client: Client, node: str, interval: float) -> None:
        self._client = client
        self._node = node
        self._interval = interval
        self._anchors: Addresses = {}
        self._mesh: Addresses = {}
        self._next_list = 0.0
        self.is_crowded = False
        self.informer = Informer(client, "ProbeSet", ProbeSet, _anchors, self._on_anchors, watch_seconds=_WATCH_SECONDS)

    def peers(self) -> Addresses:
        if time.monotonic() >= self._next_list:
            self._list()
        # The ProbeSet is watched, so it has a restarted agent's new address before the next list does.
        known = self._anchors | self._mesh | {node: address for node, address in self._anchors.items() if address}
        return {node: address for node, address in known.items() if node != self._node}

    def _list(self) -> None:
        query = {"labelSelector": reports.recent(time.time()), "limit": str(MESH_SIZE + 1)}
        agents = self._client.get(kinds.path("NodeDelay"), _Page, query).items
        if self.is_crowded != (crowded := len(agents) > MESH_SIZE):
            log.info("probing %s", f"only anchors: there are over {MESH_SIZE} agents" if crowded else "every agent")
        self.is_crowded = crowded
        self._mesh = {} if crowded else {agent.metadata.name: agent.status.address for agent in agents}
        rounds = _ROUNDS_PER_LIST_WHEN_CROWDED if crowded else _ROUNDS_PER_LIST
        self._next_list = time.monotonic() + pacing.jittered(rounds * self._interval)

    def _on_anchors(self, _old: Addresses | None, new: Addresses | None) -> None:
        self._anchors = new or {}


def _anchors(resource: ProbeSet) -> Addresses | None:
    return resource.spec.addresses if resource.metadata.name == PROBE_SET_NAME else None
