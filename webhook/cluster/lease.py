"""Decides which extender acts.

That must be the extender that the leading kube-scheduler calls, so a call takes the Lease from its holder. Without
calls, a Lease that is no longer renewed passes to another replica, which keeps up the background work.
The taker does not wait for the holder, so between renewals the holder watches the Lease.
"""

import logging
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from webhook.cluster import kinds, threads
from webhook.cluster.client import MERGE, ApiError, Client, ignoring
from webhook.cluster.decoding import decode
from webhook.model.meta import Object, Wire

log = logging.getLogger(__name__)

_RENEW_SECONDS = 2
_DURATION_SECONDS = 15


class _Spec(Wire, frozen=True):
    holder_identity: str = ""


class _Lease(Object, frozen=True):
    spec: _Spec = _Spec()


class _Change(Wire, frozen=True):
    object: _Lease


class Lease:
    def __init__(self, client: Client, name: str, identity: str, on_taken: Callable[[], None]) -> None:
        self._client = client
        self._name = name
        self._path = kinds.path("Lease", client.namespace, name)
        self._identity = identity
        self._on_taken = on_taken
        self._lock = threading.Lock()
        self._taken = threading.Event()  # set when a call takes the Lease, so that the watch starts at once
        self._ours = False
        self._renewed = 0.0
        self._last_change = ("", 0.0)

    @property
    def held(self) -> bool:
        return self._ours and time.monotonic() - self._renewed < _DURATION_SECONDS

    def start(self, may_act: Callable[[], bool]) -> None:
        threads.start("lease", lambda: self._run(may_act))

    def take(self) -> None:
        if self.held:
            return
        with self._lock:
            if not self.held:
                self._write(self._client.find(self._path, _Lease), only_if_unchanged=False)
                self._taken.set()

    def confirm(self) -> None:
        """Brings `held` up to date. The Lease's watch may lag behind the watch that led to a decision."""
        lease = self._client.find(self._path, _Lease)
        if lease is not None and lease.spec.holder_identity != self._identity:
            with self._lock:
                self._renew_or_inherit()

    def _run(self, may_act: Callable[[], bool]) -> None:
        while True:
            if not may_act():
                time.sleep(0.1)
                continue
            due = time.monotonic() + _RENEW_SECONDS
            try:
                with self._lock:
                    self._renew_or_inherit()
                if self._ours and self._seems_taken():
                    with self._lock:
                        self._renew_or_inherit()
            except (ApiError, msgspec.DecodeError) as error:
                log.warning("lease %s: %s", self._name, error)
            self._taken.wait(due - time.monotonic())
            self._taken.clear()

    def _seems_taken(self) -> bool:
        """Watches until the next renewal is due, or until the Lease names someone else."""
        query = {"watch": "true", "fieldSelector": f"metadata.name={self._name}", "timeoutSeconds": str(_RENEW_SECONDS)}
        changes = self._client.lines(kinds.path("Lease", self._client.namespace), query, silence=2 * _RENEW_SECONDS)
        return any(decode(change, _Change).object.spec.holder_identity != self._identity for change in changes)

    def _renew_or_inherit(self) -> None:
        """After a conflict the Lease is read again at once: the writer may have taken it, and be acting already."""
        with ignoring(409):
            self._try_to_hold()
            return
        self._try_to_hold()

    def _try_to_hold(self) -> None:
        lease = self._client.find(self._path, _Lease)
        if lease is not None and lease.spec.holder_identity != self._identity:
            self._ours = False
            # Timed on our own clock, since the holder's may differ.
            if lease.metadata.resource_version != self._last_change[0]:
                self._last_change = (lease.metadata.resource_version, time.monotonic())
            if time.monotonic() - self._last_change[1] < _DURATION_SECONDS:
                return
        self._write(lease, only_if_unchanged=True)

    def _write(self, lease: _Lease | None, *, only_if_unchanged: bool) -> None:
        started = time.monotonic()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": _DURATION_SECONDS,
            "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        }
        if lease is None:
            self._client.create(
                kinds.path("Lease", self._client.namespace), {"metadata": {"name": self._name}, "spec": spec}
            )
        else:
            meta = {"resourceVersion": lease.metadata.resource_version} if only_if_unchanged else {}
            self._client.patch(self._path, {"metadata": meta, "spec": spec}, MERGE)
        # Writes are dropped while the Lease is not held, so a lapse needs a fresh start even if nobody else took it.
        if not self.held or lease is None or lease.spec.holder_identity != self._identity:
            log.info("this extender is now the active one")
            self._on_taken()
        self._ours, self._renewed = True, started
