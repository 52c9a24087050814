"""A keyed, level-triggered work queue: a key says only that something about it may need doing."""

import heapq
import itertools
import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar

from prometheus_client import Counter

from webhook.cluster import threads
from webhook.cluster.client import ApiError

Key = TypeVar("Key", bound=Hashable)

log = logging.getLogger(__name__)

_FIRST_BACKOFF = 0.05
_MAX_BACKOFF = 15.0
_FIRST = float("-inf")

FAILURES = Counter("closeknit_work_failures", "Background work that failed, and will be tried again.", ["queue"])


class WorkQueue(Generic[Key]):
    """Never handles one key twice at a time. A handler that raises is called again, with backoff."""

    def __init__(self, name: str, handle: Callable[[Key], None], clock: Callable[[], float] = time.monotonic) -> None:
        self._name = name
        self._handle = handle
        self._clock = clock
        self._has_workers = False
        self._failed = FAILURES.labels(name)
        lock = threading.Lock()
        self._work = threading.Condition(lock)
        self._finished = threading.Condition(lock)
        self._heap: list[tuple[float, int, Key]] = []
        self._order = itertools.count()
        self._due: dict[Key, float] = {}
        self._active: set[Key] = set()
        self._failures: dict[Key, int] = {}

    def start(self, workers: int) -> None:
        self._has_workers = True
        for _ in range(workers):
            threads.start(self._name, self._run)

    def add(self, key: Key, after: float = 0.0) -> None:
        """If a key is added several times, its earliest due time counts."""
        with self._work:
            self._advance(key, self._clock() + after)

    def ensure(self, key: Key) -> None:
        """For a caller that names all its work again and again. A key that waits, or is being handled, is left so."""
        with self._work:
            if key not in self._due and key not in self._active:
                self._advance(key, self._clock())

    def hurry(self, keys: Sequence[Key], timeout: float) -> None:
        """Moves the keys to the front, and waits up to `timeout` seconds for a worker to take the last of them."""
        with self._finished:
            for key in keys:
                self._advance(key, _FIRST)
            if keys and self._has_workers:
                self._finished.wait_for(lambda: self._due.get(keys[-1]) != _FIRST, timeout)

    def run_now(self, key: Key) -> None:
        """Handles the key on the caller's thread, which gets any error."""
        with self.holding(key):
            self._handle(key)

    @contextmanager
    def holding(self, key: Key) -> Iterator[None]:
        """Keeps the workers off the key."""
        with self._finished:
            self._finished.wait_for(lambda: key not in self._active)
            self._active.add(key)
        try:
            yield
        finally:
            self._release(key)

    def run_next(self) -> bool:
        """In place of workers, for the simulator. Returns whether a key was due. Only an ApiError is tried again."""
        with self._work:
            key = self._take_due()
        if key is not None:
            self._try(key, ApiError)
        return key is not None

    def _run(self) -> None:
        while True:
            with self._work:
                while (key := self._take_due()) is None:
                    self._work.wait(self._heap[0][0] - self._clock() if self._heap else None)
                self._work.notify()  # another worker takes over the wait for the next key
            self._try(key, Exception)

    def _try(self, key: Key, retried: type[Exception]) -> None:
        try:
            self._handle(key)
            self._failures.pop(key, None)
        except retried as error:
            self._retry(key, error)
        finally:
            self._release(key)

    def _retry(self, key: Key, error: Exception) -> None:
        log.warning("%s %s: %s", self._name, key, error, exc_info=not isinstance(error, ApiError))
        self._failed.inc()
        failures = self._failures[key] = min(self._failures.get(key, -1) + 1, 20)
        asked = error.retry_after if isinstance(error, ApiError) else 0
        self.add(key, max(asked, min(_MAX_BACKOFF, _FIRST_BACKOFF * 2**failures)))

    def _take_due(self) -> Key | None:
        while self._heap and self._heap[0][0] <= self._clock():
            due, _, key = heapq.heappop(self._heap)
            if self._due.get(key) == due and key not in self._active:
                del self._due[key]
                self._active.add(key)
                return key
        return None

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
