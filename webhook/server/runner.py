"""Runs an app under gunicorn: one process, so that there is one cache and one ledger, with threads."""

import ipaddress
import os
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger

from webhook.server import logs
from webhook.server.tls import Tls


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
    def __init__(self, build: Callable[[], Flask], settings: dict[str, Any]) -> None:
        self._build = build
        self._settings = settings
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._settings.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._build()


def serve(build: Callable[[], Flask], addresses: Sequence[Address], tls: Tls | None = None) -> None:
    """`build` runs in the worker process, since threads do not survive a fork."""
    orphaned, parent = socket.socketpair()

    def build_in_worker() -> Flask:
        parent.close()
        threading.Thread(target=_exit_with_parent, args=(orphaned,), daemon=True).start()
        if tls:
            tls.start()
        return build()

    settings: dict[str, Any] = {
        "bind": [str(address) for address in addresses],
        "workers": 1,
        "worker_class": "gthread",
        "threads": 32,
        # Go keeps an idle connection for 90 s, and does not resend a POST that raced with our closing it.
        "keepalive": 120,
        "graceful_timeout": 15,
        "control_socket_disable": True,
        "logger_class": _Logger,
    }
    if tls:
        # A certfile is what turns TLS on; the hook supplies the real certificate for each connection.
        settings |= {"certfile": os.devnull, "ssl_context": lambda _config, _default: tls.context}
    _Server(build_in_worker, settings).run()


def _exit_with_parent(orphaned: socket.socket) -> None:
    """A worker that outlived a killed master would keep the port, and keep acting beside its successor."""
    orphaned.recv(1)
    os._exit(1)
