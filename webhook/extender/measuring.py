"""The extender's part in measuring: it tells the agents which nodes matter, and clears up after those that are gone."""

from collections.abc import Callable

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, Client
from webhook.cluster.queue import WorkQueue
from webhook.model.measurements import PROBE_SET_NAME, ProbeSet, probe_set
from webhook.scheduling.scheduler import Scheduler

_INTERVAL = 2.0


class Measuring:
    def __init__(self, client: Client, scheduler: Scheduler, may_act: Callable[[], bool]) -> None:
        self._client = client
        self._scheduler = scheduler
        self._may_act = may_act
        self._written: dict[str, str] = {}
        self._queue: WorkQueue[str] = WorkQueue("measuring", self.reconcile)

    def start(self) -> None:
        self._queue.start(workers=1)

    def collect(self) -> None:
        self._queue.add(PROBE_SET_NAME, _INTERVAL)

    def reconcile(self, name: str) -> None:
        if not self._may_act():
            return
        with self._scheduler.probing() as probing:
            addresses, obsolete = probing.anchor_addresses(), probing.obsolete_node_delays()
        self._name_anchors(name, addresses)
        for node in obsolete:
            self._client.delete(kinds.path("NodeDelay", name=node))

    def _name_anchors(self, name: str, addresses: dict[str, str]) -> None:
        if addresses == self._written:
            return
        path = kinds.path("ProbeSet", name=name)
        if previous := self._client.find(path, ProbeSet):
            self._client.patch(path, probe_set(addresses, previous), MERGE)
        else:
            self._client.create(kinds.path("ProbeSet"), probe_set(addresses))
        self._written = addresses
