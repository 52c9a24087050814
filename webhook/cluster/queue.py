"""A keyed, level-triggered work queue: a key says only that something about it may need doing."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

from prometheus_client import Counter

from webhook.cluster import threads
from webhook.cluster.client import ApiError

Key = TypeVar("Key", bound=Hashable)

log = logging.getLogger(__name__)

_FIRST_BACKOFF = 0.05
_MAX_BACKOFF = 15.0
_FIRST = float("-inf")

_FAILURES = Counter("closeknit_work_failures", "Background work that failed, and will be tried again.", ["queue"])


class WorkQueue(Generic[Key]):
    """Never handles one key twice at a time. A handler that raises is called again, with backoff."""

    def __init__(self, name: str, handle: Callable[[Key], None]) -> None:
        self._name = name
        self._handle = handle
        self._failed = _FAILURES.labels(name)
        lock = threading.Lock()
        self._work = threading.Condition(lock)
        self._finished = threading.Condition(lock)
        self._heap: list[tuple[float, int, Key]] = []
        self._order = itertools.count()
        self._due: dict[Key, float] = {}
        self._active: set[Key] = set()
        self._failures: dict[Key, int] = {}

    def start(self, workers: int) -> None:
        for _ in range(workers):
            threads.start(self._name, self._run)

    def add(self, key: Key, after: float = 0.0) -> None:
        """If a key is added several times, its earliest due time counts."""
        with self._work:
            self._advance(key, time.monotonic() + after)

    def hurry(self, keys: Sequence[Key], timeout: float) -> None:
        """Moves the keys to the front, and waits up to `timeout` seconds for a worker to take the last of them."""
        with self._finished:
            for key in keys:
                self._advance(key, _FIRST)
            self._finished.wait_for(lambda: not keys or self._due.get(keys[-1]) != _FIRST, timeout)

    def run_now(self, key: Key) -> None:
        """Handles the key on the caller's thread, which gets any error."""
        with self._finished:
            self._finished.wait_for(lambda: key not in self._active)
            self._active.add(key)
        try:
            self._handle(key)
        finally:
            self._release(key)

    def _run(self) -> None:
        while True:
            key = self._take()
            try:
                self._handle(key)
                self._failures.pop(key, None)
            except Exception as error:
                self._retry(key, error)
            finally:
                self._release(key)

    def _retry(self, key: Key, error: Exception) -> None:
        log.warning("%s %s: %s", self._name, key, error, exc_info=not isinstance(error, ApiError))
        self._failed.inc()
        failures = self._failures[key] = min(self._failures.get(key, -1) + 1, 20)
        asked = error.retry_after if isinstance(error, ApiError) else 0
        self.add(key, max(asked, min(_MAX_BACKOFF, _FIRST_BACKOFF * 2**failures)))

    def _take(self) -> Key:
        with self._work:
            while True:
                delay = self._heap[0][0] - time.monotonic() if self._heap else None
                if delay is None or delay > 0:
                    self._work.wait(delay)
                    continue
                due, _, key = heapq.heappop(self._heap)
                if self._due.get(key) == due and key not in self._active:
                    del self._due[key]
                    self._active.add(key)
                    self._work.notify()  # another worker takes over the wait for the next key
                    return key

    def _release(self, key: Key) -> None:
        with self._work:
            self._active.discard(key)
            self._finished.notify_all()
            if key in self._due:
                self._push(key)

    def _advance(self, key: Key, due: float) -> None:
        if due < self._due.get(key, float("inf")):
            self._due[key] = due
            self._push(key)

    def _push(self, key: Key) -> None:
        heapq.heappush(self._heap, (self._due[key], next(self._order), key))
        self._work.notify()
