"""Time. Deadlines use the monotonic clock. The wall clock is only ever compared with the API server's timestamps."""

import heapq
import math
from collections.abc import Hashable
from itertools import count
from typing import Generic, Protocol, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Clock(Protocol):
    """As the standard library's `time` module."""

    def monotonic(self) -> float: ...

    def time(self) -> float: ...


class Deadlines(Generic[Key]):
    """At most one deadline for each key."""

    def __init__(self) -> None:
        self._entries: dict[Key, tuple[float, int]] = {}
        self._keys: dict[int, Key] = {}  # the heap holds serials, so that a discarded key is let go at once
        self._heap: list[tuple[float, int]] = []
        self._serials = count()

    def __contains__(self, key: Key) -> bool:
        return key in self._entries

    def get(self, key: Key) -> float:
        return self._entries[key][0] if key in self._entries else math.inf

    def set(self, key: Key, when: float) -> None:
        if when == self.get(key):
            return
        self.discard(key)
        if when < math.inf:
            entry = self._entries[key] = (when, next(self._serials))
            self._keys[entry[1]] = key
            heapq.heappush(self._heap, entry)

    def discard(self, key: Key) -> None:
        if entry := self._entries.pop(key, None):
            del self._keys[entry[1]]
        if len(self._heap) > 64 + 2 * len(self._entries):
            self._heap = sorted(self._entries.values())

    def pop_due(self, now: float) -> list[Key]:
        due = []
        while self._heap and self._heap[0][0] <= now:
            _, serial = heapq.heappop(self._heap)
            if serial in self._keys:
                due.append(self._keys.pop(serial))
                del self._entries[due[-1]]
        return due
