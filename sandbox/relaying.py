"""Accepting connections, and passing their bytes on."""

import contextlib
import socket
import threading
from collections.abc import Callable


def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    """Gives each connection a thread, until the listener is shut down."""
    with contextlib.suppress(OSError):
        while True:
            client, _ = listener.accept()
            threading.Thread(target=handle, args=(client,), daemon=True).start()


def relay(client: socket.socket, server: socket.socket) -> None:
    """Copies both ways, until both have ended."""
    replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
    replies.start()
    _copy(client, server)
    replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        if sink.family != socket.AF_UNIX:
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
