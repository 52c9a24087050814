"""Stands in for kube-proxy: forwards a Service's ClusterIP, a loopback address here, to its ready processes."""

import contextlib
import logging
import random
import socket
import threading
from collections.abc import Callable

from sandbox import watching
from sandbox.api import Api, Object
from sandbox.running_pods import RunningPod

Address = tuple[str, int]


class ServiceProxy:
    """Listens only where there is a backend, so a Service without one refuses connections, as in a real cluster."""

    def __init__(self, api: Api, pods: Callable[[], list[RunningPod]], log: logging.Logger) -> None:
        self._api = api
        self._pods = pods
        self._log = log
        self._services: dict[str, Object] = {}
        self._backends: dict[Address, list[Address]] = {}
        self._listeners: dict[Address, socket.socket] = {}
        self._lock = threading.Lock()
        self._stopped = threading.Event()

    def start(self) -> None:
        arguments = (self._api, "/api/v1/services", self._observe, self._stopped, self._log)
        threading.Thread(target=watching.follow, args=arguments, name="proxy-watch", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self.refresh()

    def refresh(self) -> None:
        with self._lock:
            self._backends = {} if self._stopped.is_set() else self._find_backends()
            for address in self._listeners.keys() - self._backends.keys():
                with self._listeners.pop(address) as listener:
                    listener.shutdown(socket.SHUT_RDWR)  # closing alone would not wake accept()
            for address in self._backends.keys() - self._listeners.keys():
                self._listen(address)

    def _observe(self, uid: str, service: Object | None) -> None:
        with self._lock:
            if service and service["spec"].get("selector") and service["spec"].get("clusterIP", "").startswith("127."):
                self._services[uid] = service
            elif not self._services.pop(uid, None):
                return
        self.refresh()

    def _find_backends(self) -> dict[Address, list[Address]]:
        backends: dict[Address, list[Address]] = {}
        for pod in self._pods():
            for service in self._services.values():
                spec = service["spec"]
                selected = spec["selector"].items() <= pod.metadata.get("labels", {}).items()
                if selected and service["metadata"]["namespace"] == pod.metadata["namespace"]:
                    for port in spec["ports"]:
                        if port["protocol"] == "TCP" and (endpoint := pod.endpoint(port["targetPort"])):
                            backends.setdefault((spec["clusterIP"], port["port"]), []).append(endpoint)
        return backends

    def _listen(self, address: Address) -> None:
        try:
            listener = self._listeners[address] = socket.create_server(address)
        except OSError as error:
            self._log.error("cannot serve a Service: %s", error)
        else:
            threading.Thread(target=self._accept, args=(listener, address), name="proxy", daemon=True).start()

    def _accept(self, listener: socket.socket, address: Address) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=_forward, args=(client, self._backends.get(address, [])), daemon=True).start()


def _forward(client: socket.socket, backends: list[Address]) -> None:
    with client, contextlib.suppress(OSError):
        if not backends:
            return
        with socket.create_connection(random.choice(backends)) as server:
            replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
            replies.start()
            _copy(client, server)
            replies.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(65536):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
