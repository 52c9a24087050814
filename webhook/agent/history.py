"""Turns each peer's probes into one steady reading. No I/O and no clock."""

import math
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from statistics import median_high

from webhook.model.measurements import MAX_PEERS, MAX_REMEMBERED, Reading

WINDOW = 9  # its median ignores up to four spikes, and follows a real change after five probes
LIVE_AFTER = 3
SILENT_AFTER = 5


class _Peer:
    def __init__(self, node: str, last_good: int | None) -> None:
        self.reading = Reading(node, "remembered", last_good)
        self._samples: deque[int] = deque(maxlen=WINDOW)
        self._misses = 0

    def record(self, microseconds: int | None) -> None:
        if microseconds is None:
            self._misses += 1
            if self._misses >= SILENT_AFTER:
                self._samples.clear()  # the peer may come back by another route
                self.reading = Reading(self.reading.node, "silent", self.reading.microseconds)
        else:
            self._misses = 0
            self._samples.append(microseconds)
            if len(self._samples) >= LIVE_AFTER:
                self.reading = Reading(self.reading.node, "live", median_high(self._samples))


class History:
    def __init__(self, earlier: Iterable[Reading] = ()) -> None:
        """`earlier` is what a previous run published. None of it is live until it is measured again."""
        self._probed: dict[str, _Peer] = {}
        self._remembered = {reading.node: reading.microseconds for reading in earlier}
        self._radii: Mapping[str, int] = {}

    def follow(self, nodes: Collection[str], radii: Mapping[str, int] | None = None) -> None:
        """Sets which nodes are probed. The last values of the nodes that were dropped most recently are remembered.

        A node that has a radius is neither reported nor remembered, unless it is that near.
        """
        left = {reading.node: reading.microseconds for reading in self._near() if reading.node not in nodes}
        self._radii = radii or {}
        known = left | self._remembered
        self._probed = {node: self._probed.get(node) or _Peer(node, known.pop(node, None)) for node in sorted(nodes)}
        measured = [(node, value) for node, value in known.items() if value is not None]
        self._remembered = dict(measured[:MAX_REMEMBERED])

    def record(self, node: str, microseconds: int | None) -> None:
        """None for a probe that got no answer."""
        if node in self._probed:
            self._probed[node].record(microseconds)

    @property
    def is_settled(self) -> bool:
        """Whether each probed peer has been found live or silent. Those with a radius keep coming, so do not count."""
        return all(peer.reading.state != "remembered" or node in self._radii for node, peer in self._probed.items())

    def readings(self) -> tuple[Reading, ...]:
        readings = self._near()
        readings += (Reading(node, "remembered", value) for node, value in self._remembered.items())
        known = [each for each in readings if each.state != "remembered" or each.microseconds is not None]
        return tuple(known[:MAX_PEERS])

    def _near(self) -> list[Reading]:
        return [
            peer.reading
            for node, peer in self._probed.items()
            if node not in self._radii or (peer.reading.microseconds or math.inf) <= self._radii[node]
        ]
