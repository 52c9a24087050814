"""Finds the peers to probe, at a cost to the API server that does not grow with the cluster."""

import logging
import time
from typing import Any

from webhook.agent import pacing, reports
from webhook.agent.peers import Addresses, Peers, choose_peers
from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.model.measurements import MESH_SIZE, PROBE_SET_NAME, UNASSIGNED, Assignment, NodeDelay, ProbeSet
from webhook.model.meta import Wire

log = logging.getLogger(__name__)

# Other nodes' NodeDelays are listed, never watched: a watch would bring every node's writes to every node.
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
        self._probe_set = ProbeSet()
        self._assignment = UNASSIGNED
        self._mesh: Addresses = {}
        self._next_list = 0.0
        self.is_crowded = False
        self.informers: list[Informer[Any, Any]] = [
            Informer(
                client, "ProbeSet", ProbeSet, _same, self._on_anchors, name=PROBE_SET_NAME, watch_seconds=_WATCH_SECONDS
            ),
            Informer(
                client, "NodeDelay", NodeDelay, _assignment, self._on_assigned, name=node, watch_seconds=_WATCH_SECONDS
            ),
        ]

    def peers(self) -> Peers | None:
        """None until both watches have begun."""
        if time.monotonic() >= self._next_list:
            self._list()
        if any(informer.age is None for informer in self.informers):
            return None
        return choose_peers(self._node, self._mesh, self._probe_set, self._assignment)

    def _list(self) -> None:
        query = {"labelSelector": reports.recent(time.time()), "limit": str(MESH_SIZE + 1)}
        agents = self._client.get(kinds.path("NodeDelay"), _Page, query).items
        if self.is_crowded != (crowded := len(agents) > MESH_SIZE):
            log.info("probing %s", f"chosen peers: there are over {MESH_SIZE} agents" if crowded else "every agent")
        self.is_crowded = crowded
        self._mesh = {} if crowded else {agent.metadata.name: agent.status.address for agent in agents}
        rounds = _ROUNDS_PER_LIST_WHEN_CROWDED if crowded else _ROUNDS_PER_LIST
        self._next_list = time.monotonic() + pacing.jittered(rounds * self._interval)

    def _on_anchors(self, _old: ProbeSet | None, new: ProbeSet | None) -> None:
        self._probe_set = new or ProbeSet()

    def _on_assigned(self, _old: Assignment | None, new: Assignment | None) -> None:
        self._assignment = new or UNASSIGNED


def _same(resource: ProbeSet) -> ProbeSet:
    return resource


def _assignment(resource: NodeDelay) -> Assignment:
    return resource.assignment
