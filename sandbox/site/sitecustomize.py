"""Keeps a container's Python on loopback. The interpreter imports this as it starts, because it is on PYTHONPATH.

The agent sends UDP and ignores proxies, so nothing less would hold it. An audit hook would not do either: it is called
only after a name has been looked up.
"""

import errno
import ipaddress
import socket
from collections.abc import Callable
from typing import Any


def _check(host: Any) -> None:
    try:
        if host == "localhost" or ipaddress.ip_address(host).is_loopback:
            return
    except ValueError:
        pass
    raise OSError(errno.ENETUNREACH, f"the sandbox reaches only loopback, not {host}")


def _guard_lookup(name: str) -> None:
    original: Callable[..., Any] = getattr(socket, name)

    def guarded(host: Any, *args: Any, **options: Any) -> Any:
        _check(host)
        return original(host, *args, **options)

    setattr(socket, name, guarded)


def _guard_method(name: str) -> None:
    original: Callable[..., Any] = getattr(socket.socket, name)

    def guarded(self: socket.socket, *args: Any) -> Any:
        # In each of these methods the address comes last, if there is one.
        if self.family in (socket.AF_INET, socket.AF_INET6) and isinstance(args[-1], tuple):
            _check(args[-1][0])
        return original(self, *args)

    setattr(socket.socket, name, guarded)


for _name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex", "gethostbyaddr"):
    _guard_lookup(_name)
for _name in ("connect", "connect_ex", "sendto", "sendmsg"):
    _guard_method(_name)
