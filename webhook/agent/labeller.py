"""Keeps the node's labels in step with a source."""

import logging
from collections.abc import Callable

from webhook.agent import labels, pacing
from webhook.agent.labels import Labels
from webhook.cluster import kinds, threads
from webhook.cluster.client import MERGE, Client
from webhook.model.meta import Object

log = logging.getLogger(__name__)

# The source is local and cheap to read. The API server is shared by every node.
_READS_PER_NODE_CHECK = 10


class Labeller:
    def __init__(self, client: Client, node: str, source: Callable[[], Labels]) -> None:
        self._client = client
        self._path = kinds.path("Node", name=node)
        self._source = source
        self._applied: Labels | None = None
        self._reads_since_check = 0

    def start(self, period: float) -> None:
        threads.start("label", lambda: pacing.repeat("label", self._step, period))

    def why_unready(self) -> str | None:
        return "the node is not labelled yet: the agent's log says why" if self._applied is None else None

    def _step(self) -> None:
        wanted = self._source()
        self._reads_since_check += 1
        if wanted == self._applied and self._reads_since_check < _READS_PER_NODE_CHECK:
            return
        change = labels.change(self._client.get(self._path, Object).metadata, wanted)
        if change.patch:
            self._client.patch(self._path, change.patch, MERGE)
            log.info("labelled the node: %s", change.patch["metadata"]["labels"])
        if not wanted and wanted != self._applied:
            log.warning("the provider has no place for this node, so it gets no labels")
        for key, value in change.overruled.items():
            log.warning("leaving %s=%s, which someone else set; remove it to get %s", key, value, wanted[key])
        self._applied, self._reads_since_check = wanted, 0
