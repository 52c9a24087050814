"""Sends each peer one probe a round, and times the replies."""

import math
import secrets
import select
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from webhook.agent import packets

TIMEOUT = 2.0


class _Probe(NamedTuple):
    node: str
    sent_ns: int
    deadline: float


class Prober:
    """`record` gets a node and its round trip in microseconds, or None when a probe goes unanswered."""

    def __init__(self, udp: socket.socket, record: Callable[[str, int | None], None]) -> None:
        udp.setblocking(False)
        self._udp = udp
        self._record = record
        self._waiting: dict[bytes, _Probe] = {}

    def round(self, addresses: Mapping[str, str], seconds: float) -> None:
        # Spread over the round, because a burst would queue on a slow link and measure itself.
        for node, address in addresses.items():
            self._send(node, address)
            self._collect(seconds / len(addresses))
        if not addresses:
            self._collect(seconds)

    def _send(self, node: str, address: str) -> None:
        nonce = secrets.token_bytes(8)  # so that only someone who saw the request can answer it
        request = packets.Packet(packets.REQUEST, packets.tag(node), nonce).encode()
        endpoint = packets.endpoint(address)
        sent_ns = time.time_ns()
        if endpoint:
            with suppress(OSError):  # no route is silence too
                self._udp.sendto(request, endpoint)
        self._waiting[nonce] = _Probe(node, sent_ns, time.monotonic() + TIMEOUT)

    def _collect(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self._udp], [], [], left)[0]:
                with suppress(BlockingIOError):  # a datagram with a bad checksum wakes select
                    self._match(packets.receive(self._udp))
        for nonce in [nonce for nonce, probe in self._waiting.items() if probe.deadline < end]:
            self._record(self._waiting.pop(nonce).node, None)

    def _match(self, arrival: packets.Arrival | None) -> None:
        if arrival is None or arrival.packet.kind != packets.REPLY:
            return
        if probe := self._waiting.pop(arrival.packet.nonce, None):
            nanoseconds = arrival.time_ns - probe.sent_ns - arrival.packet.held_ns
            # The kernel stamps with the wall clock, which can be stepped while a probe is out.
            self._record(probe.node, math.ceil(nanoseconds / 1000) if 0 < nanoseconds < TIMEOUT * 1e9 else None)
