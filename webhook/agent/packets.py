"""Probes on the wire, and a UDP socket that knows when each one really arrived."""

import hashlib
import ipaddress
import socket
import struct
import sys
import time
from contextlib import suppress
from typing import NamedTuple

Endpoint = tuple[str, int]

REQUEST, REPLY = b"ck1?", b"ck1!"
_LAYOUT = struct.Struct("!4s8s8sQ")
_TIMESPEC = struct.Struct("@ll")
_SO_TIMESTAMPNS = 35  # Linux's; the socket module has no name for it


class Packet(NamedTuple):
    """A request and its reply are the same size."""

    kind: bytes
    node: bytes  # the tag of the node that is asked, since a dead agent's address can pass to another
    nonce: bytes
    held_ns: int = 0  # in a reply: how long the responder had the request

    def encode(self) -> bytes:
        return _LAYOUT.pack(*self)


class Arrival(NamedTuple):
    packet: Packet
    sender: Endpoint
    time_ns: int


def tag(node: str) -> bytes:
    return hashlib.blake2b(node.encode(), digest_size=8).digest()


def endpoint(address: str) -> Endpoint | None:
    """Reads IP:PORT. A host name will not do, since looking it up could stall every other probe."""
    host, _, port = address.rpartition(":")
    with suppress(ValueError):
        if 0 < int(port) < 65536:
            return str(ipaddress.ip_address(host.strip("[]"))), int(port)
    return None


def open_socket(host: str, port: int) -> socket.socket:
    udp = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
    try:
        udp.bind((host, port))
    except OSError:
        udp.close()
        raise
    # With the kernel's time of arrival, a wait for the CPU or the GIL does not count as network delay.
    if sys.platform == "linux":
        udp.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
    return udp


def receive(udp: socket.socket) -> Arrival | None:
    """None for a datagram of another size."""
    data, extras, _, sender = udp.recvmsg(_LAYOUT.size + 1, socket.CMSG_SPACE(_TIMESPEC.size))
    if len(data) != _LAYOUT.size:
        return None
    seconds, nanoseconds = _TIMESPEC.unpack(extras[0][2]) if extras else (0, time.time_ns())
    return Arrival(Packet(*_LAYOUT.unpack(data)), sender, seconds * 10**9 + nanoseconds)
