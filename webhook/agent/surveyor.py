"""Measures the round trips to a node's peers, and keeps its NodeDelay up to date."""

import socket
import threading
import time

from prometheus_client import Counter

from webhook.agent import pacing, reports
from webhook.agent.discovery import Discovery
from webhook.agent.history import History
from webhook.agent.peers import Addresses
from webhook.agent.prober import Prober
from webhook.cluster import kinds, threads
from webhook.cluster.client import MERGE, ApiError, Client
from webhook.model.measurements import NodeDelay
from webhook.model.meta import Json

_PROBES = Counter("closeknit_agent_probes", "Probes sent to peers.", ["outcome"])
_WRITES = Counter("closeknit_agent_writes", "Attempts to write the node's NodeDelay.")


class Surveyor:
    """Probing has a thread of its own, so that a slow API server cannot disturb it."""

    def __init__(self, client: Client, node: str, address: str, udp: socket.socket, interval: float) -> None:
        self._client = client
        self._node = node
        self._address = address
        self._interval = interval
        self._path = kinds.path("NodeDelay", name=node)
        self._prober = Prober(udp, self._record)
        self.discovery = Discovery(client, node, interval)
        self._lock = threading.Lock()
        self._history = History()
        self._peers: Addresses = {}
        self._announced = False
        self._writes = pacing.Writes(interval, time.monotonic())

    def start(self) -> None:
        for informer in self.discovery.informers:
            informer.start()
        threads.start("probe", self._probe)
        threads.start("publish", lambda: pacing.repeat("publish", self._step, self._interval))

    def why_unready(self) -> str | None:
        return None if self._announced else "the node has no NodeDelay yet: the agent's log says why"

    def _probe(self) -> None:
        while True:
            self._prober.round(self._peers, self._interval)

    def _record(self, node: str, microseconds: int | None) -> None:
        _PROBES.labels("lost" if microseconds is None else "answered").inc()
        with self._lock:
            self._history.record(node, microseconds)

    def _step(self) -> None:
        if not self._announced:
            self._announce()
        peers = self.discovery.peers()
        if peers is None:
            return  # until they are known, the history could drop the anchors' remembered values
        with self._lock:
            self._history.follow(peers.addresses, peers.radii)
            readings, settled = self._history.readings(), self._history.is_settled
        self._peers = peers.addresses
        if self._writes.is_due(readings, time.monotonic(), is_settled=settled):
            self._write(reports.report(self._node, self._address, time.time(), readings))
            self._writes.note(readings, time.monotonic(), is_crowded=self.discovery.is_crowded)

    def _announce(self) -> None:
        """Publishes this agent's address before it lists the others, so two that start together find each other."""
        earlier = self._client.find(self._path, NodeDelay)
        self._write(reports.announcement(self._node, self._address, time.time()))
        with self._lock:
            self._history = History(earlier.status.peers if earlier else ())
        self._writes = pacing.Writes(self._interval, time.monotonic())
        self._announced = True

    def _write(self, body: Json) -> None:
        _WRITES.inc()
        try:
            self._client.patch(self._path, body, MERGE)
        except ApiError as error:
            if error.status != 404:
                raise
            self._create(body)

    def _create(self, body: Json) -> None:
        try:
            self._client.create(kinds.path("NodeDelay"), body)
        except ApiError as error:
            if error.status == 404:
                raise ApiError(404, "the cluster has no NodeDelay kind: apply the chart's crds folder") from error
            raise
