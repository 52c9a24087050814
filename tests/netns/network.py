"""Hosts in network namespaces, joined by a router that delays their packets. Not every kernel has netem.

The namespaces have no names and no link to the machine's own network, so nothing is left behind.
"""

import ctypes
import fcntl
import heapq
import os
import re
import select
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from sandbox import commands

_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


class Host:
    """Its 127.0.0.1 has only `local_ports`, which lead to the same ports outside."""

    def __init__(self, address, local_ports, cleanup):
        self.address = address
        with ThreadPoolExecutor(1) as thread:  # a namespace is entered by one thread, and this one then ends
            thread.submit(self._build, local_ports, cleanup).result()

    def _build(self, local_ports, cleanup):
        if ctypes.CDLL(None, use_errno=True).unshare(_CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "cannot make a network namespace")
        namespace, self.link = os.open("/proc/thread-self/ns/net", os.O_RDONLY), os.open("/dev/net/tun", os.O_RDWR)
        cleanup.callback(os.close, namespace)
        cleanup.callback(os.close, self.link)
        self.enter = ["nsenter", f"--net=/proc/{os.getpid()}/fd/{namespace}"]
        fcntl.ioctl(self.link, _TUNSETIFF, struct.pack("16sH22x", b"wan", _IFF_TUN | _IFF_NO_PI))
        batch = f"link set lo up\naddress add {self.address}/24 dev wan\nlink set wan up\n"
        commands.run([*self.enter, "ip", "-batch", "-"], stdin=batch)
        self.listeners = [cleanup.enter_context(socket.create_server(("127.0.0.1", port))) for port in local_ports]

    def ping(self, other):
        """Round trips in ms."""
        argv = [*self.enter, "ping", "-n", "-c", "15", "-i", "0.03", other.address]
        output = commands.run(argv).stdout
        return [float(ms) for ms in re.findall(r"time=([0-9.]+) ms", output)]


class Network:
    """`delays` maps (from, to) to a function that gives the next packet's delay in ms. Other packets are dropped."""

    def __init__(self, names, local_ports):
        self.delays = {}
        self._cleanup = ExitStack()
        self._closing = threading.Event()
        self.hosts = {name: Host(f"192.0.2.{n}", local_ports, self._cleanup) for n, name in enumerate(names, 1)}
        self._threads = [threading.Thread(target=work, daemon=True) for work in (self._route, self._accept)]
        for thread in self._threads:
            thread.start()

    def close(self):
        self._closing.set()
        for thread in self._threads:
            thread.join()
        self._cleanup.close()

    def _route(self):
        with suppress(PermissionError):  # keeps its delays exact on a busy machine
            os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
        senders = {host.link: name for name, host in self.hosts.items()}
        receivers = {socket.inet_aton(host.address): name for name, host in self.hosts.items()}
        in_flight = []
        while not self._closing.is_set():
            wait = max(0, in_flight[0][0] - time.monotonic()) if in_flight else 0.1
            for link in select.select(senders, [], [], wait)[0]:
                packet = os.read(link, 2048)
                receiver = receivers.get(packet[16:20])
                if delay := self.delays.get((senders[link], receiver)):
                    heapq.heappush(in_flight, (time.monotonic() + delay() / 1000, self.hosts[receiver].link, packet))
            while in_flight and in_flight[0][0] <= time.monotonic():
                os.write(*heapq.heappop(in_flight)[1:])

    def _accept(self):
        listeners = [listener for host in self.hosts.values() for listener in host.listeners]
        while not self._closing.is_set():
            for listener in select.select(listeners, [], [], 0.1)[0]:
                ends = (listener.accept()[0], socket.create_connection(listener.getsockname()))
                threading.Thread(target=_splice, args=ends, daemon=True).start()


def _splice(inside, outside):
    with inside, outside, suppress(OSError):
        while True:
            for source in select.select([inside, outside], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (outside if source is inside else inside).sendall(data)
