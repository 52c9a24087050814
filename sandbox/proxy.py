"""Stands in for kube-proxy: forwards a Service's ClusterIP, a loopback address here, to its ready processes."""

import contextlib
import logging
import random
import socket
import threading
from collections.abc import Callable
from functools import partial

from sandbox import watching
from sandbox.api import Api, Object
from sandbox.ports import Address
from sandbox.relaying import relay, serve
from sandbox.running_pods import RunningPod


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

    def backend(self, address: Address) -> Address | None:
        """One of the ready processes behind a ClusterIP and port."""
        backends = self._backends.get(address)
        return random.choice(backends) if backends else None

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
            forward = partial(self._forward, address)
            threading.Thread(target=serve, args=(listener, forward), name="proxy", daemon=True).start()

    def _forward(self, address: Address, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError):
            if backend := self.backend(address):
                with socket.create_connection(backend) as server:
                    relay(client, server)
