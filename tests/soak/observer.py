"""Passes every version of every pod, in the API server's order, to the state and then to the checks."""

import logging
import queue
import threading
import time
from contextlib import suppress

from sandbox import watching
from tests.soak.checks import admission, bindings, lifecycle
from tests.soak.checks.evictions import Evictions
from tests.soak.checks.waits import Waits
from tests.soak.pods import Pod
from tests.soak.topology import NODES


class Observer:
    """The watch's thread only fills a queue, so all else happens on the caller's thread, with no lock."""

    def __init__(self, api, state, report, mode):
        self._state, self._report, self._mode = state, report, mode
        self._evictions, self._waits = Evictions(state, report), Waits(state, report)
        self._tf_configs = admission.TFConfigs(report)
        self._changes = queue.SimpleQueue()
        self._stopped = threading.Event()
        arguments = (api, "/api/v1/pods", self._enqueue, self._stopped, logging.Logger("soak", logging.ERROR))
        self._watch = threading.Thread(target=watching.follow, args=arguments, daemon=True)
        self._watch.start()

    def observe(self, seconds):
        """Takes in changes for that long, and then until none is queued."""
        deadline = time.monotonic() + seconds
        with suppress(queue.Empty):
            while True:
                self._take_in(*self._changes.get(timeout=max(0, deadline - time.monotonic())))
        self._waits.check(time.monotonic())

    def finish(self):
        if not self._watch.is_alive():
            self._report.violation("watch", None, "the soak's own watch has died")
        self._stopped.set()
        self._evictions.check_outcomes()

    def _enqueue(self, uid, raw):
        self._changes.put((time.monotonic(), uid, raw))

    def _take_in(self, now, uid, raw):
        new = Pod(raw) if raw else None
        old = self._state.update(now, uid, new)
        if old and old.active and not (new and new.active):
            self._report.log(f"ended {old} on {old.node}")
        if new:
            self._check(now, old, new)

    def _check(self, now, old, new):
        if not old:
            admission.check_untouched(new, self._report)
        if new.job and not new.gated and (not old or old.gated):
            self._tf_configs.check(new)
        if old and old.says("Planned") != new.says("Planned"):
            self._report.log(f"  {new} {new.says('Planned')}")
        if new.node in NODES and not (old and old.node):
            self._report.log(f"bound {new} to {new.node}, priority {new.priority}, {dict(new.requests)}")
            self._report.counts["placeholders" if new.component else "bindings"] += 1
            bindings.check(now, new, self._state, self._report, self._mode)
            lifecycle.check_binding(new, self._state, self._report)
            self._state.bindings.append((now, new))
        if "DisruptionTarget" in new.conditions and not (old and "DisruptionTarget" in old.conditions):
            self._evictions.check_cause(now, new)
