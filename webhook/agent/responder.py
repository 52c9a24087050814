"""Answers other agents' probes, and is of no use for flooding anyone."""

import socket
import time
from collections import Counter
from contextlib import suppress

import prometheus_client

from webhook.agent import packets

# 5,000 nodes that probe one anchor every 2 s send it 2,500 a second.
TOTAL_PER_SECOND = 10_000
SENDER_PER_SECOND = 50
_RECEIVE_BUFFER = 4 * 2**20  # the kernel grants what net.core.rmem_max allows

_REQUESTS = prometheus_client.Counter("closeknit_agent_requests", "Datagrams sent to the responder.", ["outcome"])
_ANSWERED, _LIMITED, _IGNORED = (_REQUESTS.labels(outcome) for outcome in ("answered", "limited", "ignored"))


class RateLimit:
    """Counts afresh each second, so the total also bounds how many senders it has to remember."""

    def __init__(self) -> None:
        self._second = 0
        self._total = 0
        self._senders: Counter[str] = Counter()

    def allows(self, sender: str, now: float) -> bool:
        if int(now) != self._second:
            self._second, self._total, self._senders = int(now), 0, Counter()
        if self._total >= TOTAL_PER_SECOND or self._senders[sender] >= SENDER_PER_SECOND:
            return False
        self._total += 1
        self._senders[sender] += 1
        return True


class Responder:
    def __init__(self, udp: socket.socket, node: str) -> None:
        udp.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
        self._udp = udp
        self._tag = packets.tag(node)
        self._limit = RateLimit()

    def run(self) -> None:
        while True:
            self.answer_next()

    def answer_next(self) -> None:
        arrival = packets.receive(self._udp)
        if arrival is None or arrival.packet.kind != packets.REQUEST or arrival.packet.node != self._tag:
            _IGNORED.inc()
        elif not self._limit.allows(arrival.sender[0], time.monotonic()):
            _LIMITED.inc()
        else:
            _ANSWERED.inc()
            held_ns = max(0, time.time_ns() - arrival.time_ns)
            reply = packets.Packet(packets.REPLY, self._tag, arrival.packet.nonce, held_ns)
            with suppress(OSError):  # no route back, which the sender sees as silence
                self._udp.sendto(reply.encode(), arrival.sender)
