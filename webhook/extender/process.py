"""Wires the extender together: watches in, the ledger in the middle, writes out."""

import logging
import threading
import time

from webhook.cluster import threads
from webhook.cluster.client import Client
from webhook.cluster.events import Events
from webhook.cluster.lease import Lease
from webhook.extender.executor import Executor
from webhook.extender.informers import informers
from webhook.extender.measuring import Measuring
from webhook.extender.statuses import Statuses
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.2
_BATCH_SECONDS = 0.025  # gathers a burst of changes into one step


class Extender:
    def __init__(self, client: Client, settings: Settings, lease: str, identity: str, pause_image: str) -> None:
        self._woken = threading.Event()
        self.scheduler = Scheduler(settings, time, self._woken.set)
        self.informers = informers(client, self.scheduler)
        self.lease = Lease(client, lease, identity, self.scheduler.resume)
        events = Events(client)
        self.statuses = Statuses(client, self.scheduler, events, lambda: self.lease.held)
        self.executor = Executor(client, self.scheduler, events, pause_image, self._is_active)
        self._writers = (self.executor, self.statuses, Measuring(client, self.scheduler))

    def start(self) -> None:
        for informer in self.informers:
            informer.start()
        for writer in self._writers:
            writer.start()
        self.lease.start(self._is_current)
        threads.start("decisions", self._run)

    def _is_current(self) -> bool:
        return all(informer.is_current for informer in self.informers)

    def _is_active(self) -> bool:
        return self.lease.held and self._is_current()

    def _run(self) -> None:
        while True:
            self._woken.wait(_IDLE_SECONDS)
            self._woken.clear()
            if self._is_active():
                self._decide()
                for writer in self._writers:
                    writer.collect()
            else:
                self.scheduler.stand_by()
            time.sleep(_BATCH_SECONDS)

    def _decide(self) -> None:
        try:
            if self.scheduler.step():
                self._woken.set()
        except Exception:  # the group has had its turn, so the others go on
            log.exception("a decision failed")
