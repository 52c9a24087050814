"""The cluster's network: a hub that routes between the nodes, and has no link to the machine's own network.

The control plane, DNS and the registry listen on the hub. The only way in is a port forwarded from loopback.
"""

import ctypes
import math
import os
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from sandbox import commands
from sandbox.errors import SandboxError
from sandbox.ports import LOCALHOST
from sandbox.processes import Process, Supervisor
from sandbox.real import delay_line
from sandbox.relaying import relay, serve

T = TypeVar("T")

HUB = "10.200.0.1"
SERVICES = "10.96.0.0/16"
API_SERVICE = "10.96.0.1"
MAX_NODES = 250


class Hub:
    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        holder = supervisor.spawn("hub", ["unshare", "--net", "sleep", "infinity"], os.environ)
        self._namespace = Path(f"/proc/{holder.pid}/ns/net")
        holder.wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n")
        self.enter = ["nsenter", f"--net={self._namespace}"]
        self._inside(_set_sysctls)
        self.ip(
            "link set lo up",
            f"link add switch address {_mac(0)} type bridge",
            f"address add {HUB}/32 dev switch",
            "link set switch up",
        )

    def ip(self, *lines: str) -> None:
        commands.run([*self.enter, "ip", "-batch", "-"], stdin="\n".join(lines))

    def spawn(self, name: str, argv: list[str | Path]) -> Process:
        env = {"PATH": os.environ.get("PATH", os.defpath), "HOME": str(self._supervisor.directory)}
        return self._supervisor.spawn(name, [*self.enter, *argv], env)

    def listen(self, port: int) -> socket.socket:
        return self._inside(lambda: socket.create_server((HUB, port)))

    def connect(self, port: int) -> socket.socket | None:
        """To a server on the hub. None if it refuses."""
        try:
            return self._inside(lambda: socket.create_connection((HUB, port)))
        except OSError:
            return None

    def answers(self, port: int) -> bool:
        if connection := self.connect(port):
            connection.close()
        return connection is not None

    def _inside(self, work: Callable[[], T]) -> T:
        def enter_and_work() -> T:
            with self._namespace.open() as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                    raise OSError(ctypes.get_errno(), "cannot enter the hub's network namespace")
            return work()

        with ThreadPoolExecutor(1) as thread:  # only this thread changes its namespace, and it then ends
            return thread.submit(enter_and_work).result()


class Link:
    """A node's cable to the hub. The node and its pods share one subnet."""

    def __init__(self, hub: Hub, number: int) -> None:
        self.subnet = f"10.200.{number}.0/24"
        self.address = f"10.200.{number}.254"
        self.last_pod_address = f"10.200.{number}.253"
        self._hub = hub
        self._mac = _mac(number)
        self._number = number
        self._port = f"port{number}"
        self._delay_lines: dict[int, Process | None] = {}  # by routing table
        hub.ip(
            f"route add {self.subnet} via {self.address} dev switch onlink",
            # With ARP, senders would be told that a dead node is unreachable. Silence is the harder case.
            f"neighbour add {self.address} lladdr {self._mac} dev switch nud permanent",
        )

    def attach(self, pid: int) -> None:
        """Gives that process's network namespace an `eth0`, which is cut until `restore`."""
        with suppress(SandboxError):  # the kernel removes the last boot's pair in its own time
            self._hub.ip(f"link delete {self._port}")
        self._hub.ip(f"link add {self._port} up type veth peer name eth0 address {self._mac} netns {pid}")
        inside = [
            "link set lo up",
            f"address add {self.address}/32 dev eth0",
            "link set eth0 up",
            f"route add default via {HUB} dev eth0 onlink",
            "route add unreachable 169.254.0.0/16",  # where clouds keep their metadata
        ]
        commands.run(["nsenter", f"--target={pid}", "--net", "ip", "-batch", "-"], stdin="\n".join(inside))

    def cut(self) -> None:
        """Drops every packet in both directions, and tells neither end."""
        self._hub.ip(f"link set {self._port} nomaster")

    def restore(self) -> None:
        self._hub.ip(f"link set {self._port} master switch")

    def delay(self, ms: float, peer: "Link | None") -> None:
        """Holds each packet on its way to the node, or only the peer's. That adds as much to each round trip."""
        if not 0 <= ms < math.inf:
            raise SandboxError(f"a link's delay is a number of ms from 0, not {ms}")
        table = 1000 * self._number + (peer._number if peer else 0)
        device = f"delay{table}"
        if table not in self._delay_lines:
            # A packet passes the line for its pair of nodes, then the line for the whole link, and neither twice.
            if peer:
                self._hub.ip(f"rule add priority 200 iif switch from {peer.subnet} to {self.subnet} table {table}")
            else:
                self._hub.ip(
                    f"rule add priority 100 iif {device} table main",
                    f"rule add priority 300 to {self.subnet} table {table}",
                )
        elif old := self._delay_lines[table]:
            old.kill()  # its device and its route go with it
            old.log.unlink()
        self._delay_lines[table] = None
        if ms:
            line = self._hub.spawn(device, [sys.executable, "-I", "-S", delay_line.__file__, device, str(ms)])
            self._delay_lines[table] = line
            line.wait_until(lambda: "attached" in line.log.read_text())
            self._hub.ip(f"link set {device} up", f"route add {self.subnet} dev {device} src {HUB} table {table}")


class Forwarder:
    """Leads a port of the machine's loopback to a port of the hub."""

    def __init__(self, hub: Hub, outer: int, inner: int) -> None:
        self._listener = socket.create_server((LOCALHOST, outer))
        forward = partial(_forward, hub, inner)
        threading.Thread(target=serve, args=(self._listener, forward), daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)  # wakes the thread
        self._listener.close()


def _forward(hub: Hub, port: int, client: socket.socket) -> None:
    with client:
        if server := hub.connect(port):
            with server:
                relay(client, server)


def _set_sysctls() -> None:
    """These belong to the calling thread's network namespace."""
    settings = Path("/proc/sys/net/ipv4")
    (settings / "ip_forward").write_text("1")
    # A packet leaves by the device that it came from, and a delayed one comes back with the hub's own address.
    for name, value in {"send_redirects": "0", "rp_filter": "0", "accept_local": "1"}.items():
        for devices in ("all", "default"):
            (settings / "conf" / devices / name).write_text(value)


def _mac(number: int) -> str:
    return f"02:00:00:00:00:{number:02x}"
