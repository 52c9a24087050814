"""Wires the extender together: watches in, the ledger in the middle, writes out."""

import logging
import threading
import time

from webhook.cluster import threads
from webhook.cluster.client import Client
from webhook.cluster.events import Events
from webhook.cluster.lease import Lease
from webhook.extender.errands import Errands
from webhook.extender.feeds import feeds
from webhook.extender.measuring import Measuring
from webhook.extender.statuses import Statuses
from webhook.scheduling.ledger import Ledger
from webhook.scheduling.settings import Settings

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.2
_BATCH_SECONDS = 0.025  # gathers a burst of changes into one step


class Extender:
    def __init__(self, client: Client, settings: Settings, lease: str, identity: str, pause_image: str) -> None:
        self._woken = threading.Event()
        self.ledger = Ledger(settings, time.time, self._woken.set)
        self.informers = feeds(client, self.ledger)
        self.lease = Lease(client, lease, identity, self.ledger.resume)
        events = Events(client)
        self.statuses = Statuses(client, self.ledger, events, lambda: self.lease.held)
        self.errands = Errands(client, self.ledger, events, pause_image, self._is_active)
        self._writers = (self.errands, self.statuses, Measuring(client, self.ledger))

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
                self.ledger.expire()
            time.sleep(_BATCH_SECONDS)

    def _decide(self) -> None:
        try:
            if self.ledger.step():
                self._woken.set()
        except Exception:  # the group has had its turn, so the others go on
            log.exception("a decision failed")
