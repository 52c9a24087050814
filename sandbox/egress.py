"""An HTTP CONNECT proxy that reaches only loopback, through which Kubernetes' programs dial.

The API server takes addresses from objects: pods, endpoints, webhooks and aggregated APIs. Its egress selector sends
all of those here. The other programs are given the proxy variables, which Go applies to every address off loopback.
"""

import contextlib
import ipaddress
import logging
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

from sandbox.api import Object
from sandbox.ports import LOCALHOST, Address
from sandbox.relaying import relay, serve


class Egress:
    def __init__(self, route: Callable[[Address], Address], log: logging.Logger) -> None:
        """`route` gives the address that stands for another, such as a pod's process for its IP."""
        self._route = route
        self._log = log
        self._tcp = socket.create_server((LOCALHOST, 0))
        self._port = self._tcp.getsockname()[1]
        # Over TCP the egress selector wants mutual TLS. An abstract name cannot be too long, as a path can.
        self._name = f"sandbox-egress-{self._port}"
        self._unix = socket.socket(socket.AF_UNIX)
        self._unix.bind(f"\0{self._name}")
        self._unix.listen(socket.SOMAXCONN)
        for listener in (self._tcp, self._unix):
            threading.Thread(target=serve, args=(listener, self._tunnel), name="egress", daemon=True).start()

    @property
    def selector_configuration(self) -> Object:
        connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": f"@{self._name}"}}}
        return {
            "apiVersion": "apiserver.k8s.io/v1beta1",
            "kind": "EgressSelectorConfiguration",
            "egressSelections": [{"name": name, "connection": connection} for name in ("cluster", "controlplane")],
        }

    @property
    def variables(self) -> dict[str, str]:
        """For Go programs only: others would send their loopback traffic here too."""
        return dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://{LOCALHOST}:{self._port}")

    def close(self) -> None:
        for listener in (self._tcp, self._unix):
            with listener:
                listener.shutdown(socket.SHUT_RDWR)  # closing alone would not wake accept()

    def _tunnel(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError, ValueError):
            method, target = _read_request(client)
            try:
                server = self._dial(method, target)
            except OSError as error:
                self._log.warning("%s %s: %s", method, target, error)
                # Go shows the status line, and not the body.
                client.sendall(f"HTTP/1.1 502 {error}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n".encode())
                return
            with server:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                relay(client, server)

    def _dial(self, method: str, target: str) -> socket.socket:
        url = urlsplit(f"//{target}" if method == "CONNECT" else target)
        host, port = self._route((url.hostname or "", url.port or 0))
        if method != "CONNECT" or not _is_loopback(host):
            raise OSError(f"the sandbox reaches only loopback, not {host}")
        return socket.create_connection((host, port))


def _read_request(client: socket.socket) -> tuple[str, str]:
    """The method and the target. A client sends nothing after a CONNECT's headers until it has the answer."""
    with client.makefile("rb") as stream:
        method, target, _ = stream.readline().decode().split()
        while stream.readline().strip():
            pass
    return method, target


def _is_loopback(host: str) -> bool:
    """No name is looked up, because the query would itself leave the machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
