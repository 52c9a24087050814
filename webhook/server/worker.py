"""A gunicorn worker that gives each connection a thread and a deadline.

In gunicorn's own threaded worker a few dozen stalled clients take every thread for good, one that is slow to close
stops all the others, and each request is handed from thread to thread.
"""

import logging
import os
import select
import socket
import ssl
import threading
import time
from collections import defaultdict
from contextlib import suppress
from typing import Any, Literal, NoReturn

from gunicorn import http
from gunicorn.http import errors, wsgi
from gunicorn.workers import base

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 500  # with the watches, still under the usual limit of 1,024 open files
_Phase = Literal["greeting", "request", "idle", "closing"]
_SECONDS: dict[_Phase, int] = {
    "greeting": 10,  # the handshake and the first request's headers
    "request": 30,  # the longest that an API server can be told to wait
    "idle": 120,  # Go keeps a connection for 90 s, and does not resend a POST that raced with our closing it
    "closing": 10,
}
_LINGER_SECONDS = 2  # after SIGTERM, for a request that is already on its way
_SAFE_SECONDS = 1  # a connection that changed phase this recently is not closed to make room for a new one


class _Connection:
    def __init__(self, client: socket.socket) -> None:
        self.socket = client
        self.is_ending = False
        self.enter("greeting")

    def enter(self, phase: _Phase) -> None:
        self.since = time.monotonic()
        self.phase = phase

    def end(self, how: int = socket.SHUT_RD) -> None:
        """By default, a request that has arrived whole is still answered."""
        self.is_ending = True
        with suppress(OSError):
            socket.socket.shutdown(self.socket, how)  # SSLSocket's own would take TLS away from the reading thread


class Worker(base.Worker):  # type: ignore[misc]
    """The application's `tls_on(port)` gives the SSLContext for a new connection, or None for plain HTTP.

    Without its `keep_alive`, each answer ends the connection.
    """

    def run(self) -> None:
        self._connections: set[_Connection] = set()
        self._lock = threading.Lock()
        signals = self.PIPE[0]
        for listener in self.sockets:
            listener.setblocking(False)
        while self.alive:
            self._keep_time()
            for ready in select.select([signals, *self.sockets], [], [], 1)[0]:
                if ready == signals:
                    os.read(signals, 1024)
                elif len(self._connections) < MAX_CONNECTIONS:
                    self._accept(ready)
                else:
                    self._make_room()
        self._drain()
        self.handle_quit()

    def handle_quit(self, *_: object) -> NoReturn:
        """Exits at once. An orderly exit would wait for the thread pools, whose next writes would then fail noisily."""
        os._exit(0)

    def handle_abort(self, *_: object) -> NoReturn:
        """An orderly exit would also delete the files that hold a kubeconfig's certificates for the next worker."""
        os._exit(1)

    def _keep_time(self) -> None:
        self.notify()
        now = time.monotonic()
        with self._lock:
            for connection in self._connections:
                if _SECONDS[connection.phase] < now - connection.since:
                    connection.end(socket.SHUT_RDWR)

    def _make_room(self) -> None:
        """Closes the oldest connection in the phase that has the most, so the API server's idle ones go last."""
        crowds = defaultdict(list)
        with self._lock:
            for connection in self._connections:
                if not connection.is_ending:
                    crowds[connection.phase].append(connection)
            largest: list[_Connection] = max(crowds.values(), key=len, default=[])
            oldest = min(largest, key=lambda each: each.since, default=None)
            if oldest and time.monotonic() > oldest.since + _SAFE_SECONDS:
                oldest.end()
        time.sleep(0.002)

    def _drain(self) -> None:
        for listener in self.sockets:
            while len(self._connections) < MAX_CONNECTIONS and self._accept(listener):
                pass  # closing the listener would reset the connections that the kernel has already accepted
            listener.close()
        began = time.monotonic()
        while self._connections and time.monotonic() < began + self.cfg.graceful_timeout - 1:
            self._keep_time()
            with self._lock:
                for connection in self._connections:
                    if connection.phase != "request" and time.monotonic() > began + _LINGER_SECONDS:
                        connection.end()
            time.sleep(0.05)

    def _accept(self, listener: Any) -> bool:
        try:
            client, peer = listener.accept()
        except (BlockingIOError, ConnectionError):
            return False
        except OSError as error:  # out of files or memory
            log.warning("cannot accept a connection: %s", error)
            self._make_room()
            time.sleep(0.1)
            return False
        connection = _Connection(client)
        with self._lock:
            self._connections.add(connection)
        try:
            threading.Thread(target=self._serve, args=(connection, peer, listener.getsockname()), daemon=True).start()
        except RuntimeError as error:  # the pod's limit on processes
            log.warning("cannot serve a connection: %s", error)
            self._close(connection)
            self._make_room()
        return True

    def _serve(self, connection: _Connection, peer: Any, local: Any) -> None:
        try:
            self._converse(connection, peer, local)
        except (ssl.SSLEOFError, ssl.SSLZeroReturnError):
            pass
        except ssl.SSLError as error:
            log.warning("TLS with %s failed: %s", peer[0], error.reason)
        except errors.ParseException as error:
            self.handle_error(None, connection.socket, peer, error)
        except OSError:
            pass  # the client has gone, or its time is up
        except Exception:
            log.exception("a request from %s failed", peer[0])
        finally:
            self._close_gently(connection)

    def _converse(self, connection: _Connection, peer: Any, local: Any) -> None:
        connection.socket.setblocking(True)
        if context := self.app.tls_on(local[1]):
            secured = context.wrap_socket(connection.socket, server_side=True, do_handshake_on_connect=False)
            connection.socket = secured
            secured.do_handshake()
        for request in http.get_parser(self.cfg, connection.socket, peer):
            connection.enter("request")
            response, environ = wsgi.create(request, connection.socket, peer, local, self.cfg)
            body = b"".join(self.wsgi(environ, response.start_response))
            # A refused request may have left its body unread.
            if response.status_code >= 400 or connection.is_ending or not self.alive or not self.app.keep_alive:
                response.force_close()
            response.write(body)
            if response.should_close():
                return
            connection.enter("idle")

    def _close_gently(self, connection: _Connection) -> None:
        """Closing with bytes unread resets the connection, and the client then loses our answer."""
        connection.enter("closing")
        with suppress(OSError):
            connection.socket.shutdown(socket.SHUT_WR)
            while connection.socket.recv(2**16):
                pass
        self._close(connection)

    def _close(self, connection: _Connection) -> None:
        with self._lock:
            self._connections.discard(connection)
        connection.socket.close()
