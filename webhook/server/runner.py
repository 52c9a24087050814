"""Runs an app under gunicorn, as one process with threads, so that there is one cache and one scheduler state."""

import gc
import ipaddress
import os
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from webhook.server import logs
from webhook.server.tls import Tls
from webhook.server.worker import Worker


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


class _Logger(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        logs.configure()


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(
        self, build: Callable[[], Flask], addresses: Sequence[Address], tls: Tls | None, keep_alive: bool
    ) -> None:
        self.keep_alive = keep_alive
        self._build = build
        self._addresses = addresses
        self._tls = tls
        super().__init__()

    def load_config(self) -> None:
        self.cfg.set("bind", [str(address) for address in self._addresses])
        self.cfg.set("workers", 1)
        self.cfg.set("worker_class", Worker)
        self.cfg.set("graceful_timeout", 15)
        self.cfg.set("control_socket_disable", True)
        self.cfg.set("logger_class", _Logger)

    def load(self) -> Flask:
        return self._build()

    def tls_on(self, port: int) -> ssl.SSLContext | None:
        return self._tls.context if self._tls and port == self._addresses[0].port else None


def serve(
    build: Callable[[], Flask], addresses: Sequence[Address], tls: Tls | None = None, keep_alive: bool = True
) -> None:
    """`build` runs in the worker process, since threads do not survive a fork.

    `tls` is for the first address only, because a kubelet's probes have no client certificate.
    """
    orphaned, parent = socket.socketpair()

    def build_in_worker() -> Flask:
        parent.close()
        threading.Thread(target=_exit_with_parent, args=(orphaned,), daemon=True).start()
        # During a relist, a request waits this long for the interpreter after each read and write. The default is 5 ms.
        sys.setswitchinterval(0.001)
        gc.set_threshold(20_000)  # the caches hold no cycles, and each full collection walks them
        if tls:
            tls.start()
        return build()

    gc.freeze()  # or the worker's collector would copy every page that it shares with the master
    _Server(build_in_worker, addresses, tls, keep_alive).run()


def _exit_with_parent(orphaned: socket.socket) -> None:
    """A worker that outlived a killed master would keep the port, and keep acting beside its successor."""
    orphaned.recv(1)
    os._exit(1)
