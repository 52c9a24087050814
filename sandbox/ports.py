"""Ports and loopback addresses that no other sandbox is using."""

import errno
import ipaddress
import itertools
import random
import socket

from sandbox.errors import SandboxError

Address = tuple[str, int]

LOCALHOST = "127.0.0.1"

# Tests may seed the global generator, which would make parallel runs choose alike.
_random = random.SystemRandom()
# Below Linux's ephemeral range, so no outgoing connection takes a port while its server starts or restarts.
_PORTS = range(20000, 32768)
_CLAIM_PORT = 19999
_BLOCK_SIZE = 32
_claims: list[socket.socket] = []
_unused: list[int] = []


def free_port() -> int:
    """A port that is free on 127.0.0.1, and that no running process has been given, whether it listens yet or not."""
    while True:
        if not _unused:
            _unused.extend(_claim_block())
        port = _unused.pop()
        if probe := _bind(LOCALHOST, port):
            probe.close()
            return port


def _claim_block() -> range:
    """The claim is an abstract Unix socket, which leaves the ports themselves free and ends with the process."""
    firsts = _PORTS[::_BLOCK_SIZE]
    for first in _random.sample(firsts, len(firsts)):
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0closeknit-sandbox-ports-{first}")
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return range(first, first + _BLOCK_SIZE)
    raise SandboxError(f"no free port between {_PORTS.start} and {_PORTS.stop}")


class LoopbackRange:
    """One 127.x.0.0/16: its lower half for Services, its upper half for pods that run processes.

    The claim is a bound socket, so it holds across users and checkouts, and ends with the process.
    """

    def __init__(self) -> None:
        for octet in _random.sample(range(16, 255), 100):
            if claim := _bind(f"127.{octet}.0.1", _CLAIM_PORT):
                break
        else:
            raise SandboxError(f"cannot claim a loopback range: something holds port {_CLAIM_PORT} on all of them")
        self._claim = claim
        self.services, self._pods = ipaddress.IPv4Network(f"127.{octet}.0.0/16").subnets()
        self._offsets = itertools.cycle(range(1, self._pods.num_addresses - 1))

    def next_address(self) -> str:
        return str(self._pods[next(self._offsets)])

    def release(self) -> None:
        self._claim.close()


def _bind(address: str, port: int) -> socket.socket | None:
    bound = socket.socket()
    try:
        bound.bind((address, port))
    except OSError as error:
        bound.close()
        if error.errno == errno.EADDRINUSE:
            return None
        raise SandboxError(f"cannot bind {address}: the sandbox needs all of 127.0.0.0/8, as on Linux") from error
    return bound
