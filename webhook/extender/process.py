"""Wires the extender together: watches in, the scheduler in the middle, writes out."""

import logging
import math
import threading
import time

from webhook.cluster import threads
from webhook.cluster.client import Client
from webhook.cluster.lease import Lease
from webhook.cluster.queue import FAILURES
from webhook.extender.executor import Executor
from webhook.extender.informers import informers
from webhook.extender.measuring import Measuring
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings

log = logging.getLogger(__name__)

_IDLE_SECONDS = 0.2
_BATCH_SECONDS = 0.025  # gathers a burst of changes into one step
_YIELD_SECONDS = 0.0005  # a lock is not fair, so without a pause a waiting call would never get it
_FAILING_SECONDS = 30.0  # of nothing but failed steps, after which the thread dies and the probes fail


class Extender:
    def __init__(self, client: Client, settings: Settings, lease: str, identity: str, pause_image: str) -> None:
        self._woken = threading.Event()
        self.scheduler = Scheduler(settings, time, self._woken.set)
        self.informers = informers(client, self.scheduler)
        self.lease = Lease(client, lease, identity, self.scheduler.resume)
        self.executor = Executor(client, self.scheduler, time, pause_image, self._is_active, self.lease.confirm)
        self._measuring = Measuring(client, self.scheduler, self._is_active)
        self._failures = FAILURES.labels("decisions")
        self._failing_since = math.inf

    def start(self) -> None:
        for informer in self.informers:
            informer.start()
        self.executor.start()
        self._measuring.start()
        self.lease.start(self._is_current)
        threads.start("decisions", self._run)

    def run_once(self) -> bool:
        """Returns whether more decisions are due."""
        has_more, is_active = False, self._is_active()
        if is_active:
            has_more = self._decide()
            self.executor.collect()
            self._measuring.collect()
        else:
            self.scheduler.stand_by()
        for group, name, cause, old, new in self.scheduler.take_transitions():
            if is_active:  # a standby sees pods come and go, but none of the decisions
                log.info("%s: %s -> %s, %s: %s", group, old.name.title(), new.name.title(), name, cause)
        return has_more

    def _is_current(self) -> bool:
        return all(informer.is_current for informer in self.informers)

    def _is_active(self) -> bool:
        return self.lease.held and self._is_current()

    def _run(self) -> None:
        while True:
            self._woken.clear()
            if not self.run_once():
                time.sleep(_BATCH_SECONDS)
                self._woken.wait(_IDLE_SECONDS)

    def _decide(self) -> bool:
        """Takes steps for the length of a batch, so that a backlog does not have the actions collected after each."""
        started = time.monotonic()
        try:
            while has_more := self.scheduler.step():
                time.sleep(_YIELD_SECONDS)
                if time.monotonic() > started + _BATCH_SECONDS:
                    break
        except Exception:  # a faulty group has had its turn, so the others go on
            self._failures.inc()
            self._failing_since = min(self._failing_since, started)
            if started > self._failing_since + _FAILING_SECONDS:
                raise
            log.exception("a decision failed")
            return False
        self._failing_since = math.inf
        return has_more
