"""Sandboxes that start side by side must not choose the same port before either listens on it."""

import socket
import sys

from sandbox import commands, ports
from sandbox.paths import REPOSITORY


def test_another_process_gets_none_of_this_ones_ports():
    ours = {ports.free_port() for _ in range(400)}
    script = "from sandbox.ports import free_port; print(*(free_port() for _ in range(400)))"

    printed = commands.run([sys.executable, "-c", script], cwd=REPOSITORY).stdout

    assert len(ours.union(map(int, printed.split()))) == 800


def test_a_port_that_another_program_holds_is_skipped(monkeypatch):
    free = ports.free_port()
    with socket.create_server((ports.LOCALHOST, 0)) as server:
        monkeypatch.setattr(ports, "_unused", [free, server.getsockname()[1]])

        assert ports.free_port() == free
