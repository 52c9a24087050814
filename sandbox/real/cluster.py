"""The sandbox with real nodes, as tests and the demo see it."""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from sandbox import chart
from sandbox.api import Object
from sandbox.base_cluster import BaseCluster
from sandbox.credentials import ADMIN
from sandbox.errors import SandboxError
from sandbox.paths import CHART
from sandbox.processes import Supervisor
from sandbox.programs import Programs
from sandbox.real import control_plane, debian, host, images, preloading, registry
from sandbox.real.cache import CACHE
from sandbox.real.images import Image
from sandbox.real.machine import SHARED, Machine
from sandbox.real.network import MAX_NODES, Forwarder, Hub, Link
from sandbox.real.node import Node
from sandbox.volumes import persistent_volume
from sandbox.waiting import wait_for


class RealCluster(BaseCluster):
    """A control plane with no nodes yet, alive inside a `with` block.

    Every node starts with the `preloaded` images. `shared` is the directory that each has as /shared.
    `directory` holds every log. It is removed at the end, unless SANDBOX_KEEP is set.
    """

    def __init__(self, preloaded: Iterable[Image] = ()) -> None:
        self._preloaded = list(preloaded)
        self._machines: list[Machine] = []
        self.nodes: dict[str, Node] = {}

    def __enter__(self) -> Self:
        host.prepare()
        self.programs = Programs(None, {})
        self._root = debian.node_root()
        preloaded = images.system() + self._preloaded
        with ExitStack() as cleanup:
            # Beside the cache, because hard links cannot cross file systems.
            self.directory = Path(tempfile.mkdtemp(prefix="sandbox-", dir=CACHE)).resolve()
            self._supervisor = Supervisor(self.directory, keep_directory=bool(os.environ.get("SANDBOX_KEEP")))
            cleanup.callback(self._supervisor.close)
            cleanup.callback(self._power_off)
            self.shared = self.directory / "shared"
            self.shared.mkdir()
            self.shared.chmod(0o777)
            self.hub = Hub(self._supervisor)
            self._registry = registry.Registry(self.hub.listen(registry.PORT), self.directory)
            cleanup.callback(self._registry.close)
            for image in preloaded:
                self.add_image(image)
            self._store = preloading.store(preloaded, self._root, lambda: self._new_machine("preloading")[0])
            self.control_plane = control_plane.ControlPlane(self.hub, self.directory)
            self.api, self.credentials = self.control_plane.api, self.control_plane.credentials
            cleanup.callback(self.api.close)
            cleanup.callback(Forwarder(self.hub, self.credentials.port, control_plane.PORT).close)
            self.kubeconfig = self.kubeconfig_as(self.credentials.tokens[ADMIN], ADMIN)
            self.control_plane.start()
            self._cleanup = cleanup.pop_all()
        return self

    def add_node(self, name: str, labels: Mapping[str, str] | None = None) -> Node:
        """Returns once it is Ready."""
        self.add_nodes({name: labels or {}})
        return self.nodes[name]

    def add_nodes(self, labels_by_name: Mapping[str, Mapping[str, str]]) -> None:
        """Boots them side by side."""
        for name, labels in labels_by_name.items():
            # A kubelet may not give its own node a role. This also refuses a name that is invalid or taken.
            self.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": dict(labels)}})
            machine, link = self._new_machine(name)
            preloading.copy(self._store, machine)
            kubelet = self.control_plane.kubeconfig(f"system:node:{name}", "system:nodes")
            proxy = self.control_plane.kubeconfig("system:kube-proxy")
            self.nodes[name] = Node(name, machine, link, self.api, (kubelet, proxy))
        with ThreadPoolExecutor() as pool:
            list(pool.map(Node.power_on, [self.nodes[name] for name in labels_by_name]))

    def add_image(self, image: Image) -> None:
        """Lets the nodes pull it. For a large one, `preloaded` is much quicker."""
        self._registry.add(image)

    def add_volume(self, name: str) -> Path:
        """A PersistentVolume that any node can mount. Returns its directory."""
        self.api.create(persistent_volume(name, SHARED))
        directory = self.shared / name
        directory.mkdir(exist_ok=True)
        directory.chmod(0o777)
        return directory

    def install(self, values: Object | None = None, source: Path = CHART, flags: Iterable[str] = ()) -> None:
        """Builds the image, installs or upgrades the chart, and waits until its webhook is being called."""
        self.add_image(images.closeknit())
        release = (chart.RELEASE, source, "-n", chart.NAMESPACE, "--create-namespace", "--wait", "--timeout=140s")
        try:
            self.helm("upgrade", "--install", *release, *flags, "-f", "-", stdin=json.dumps(values or {}))
            wait_for(lambda: not chart.admission_obstacle(self.api), "an opted-in pod to reach the webhook")
        except SandboxError as error:
            raise SandboxError(f"{error}\n{self.report(chart.NAMESPACE)}") from None

    def logs(self, pod: Object, *flags: str) -> str:
        return self.kubectl("logs", "-n", pod["metadata"]["namespace"], pod["metadata"]["name"], *flags).stdout

    def report(self, namespace: str) -> str:
        """Its pods and its warnings, to explain a failure."""
        pods = self.kubectl("get", "pods", "-n", namespace, "-o", "wide", check=False)
        warnings = self.kubectl("events", "-n", namespace, "--types=Warning", check=False)
        return pods.stdout + warnings.stdout

    def _new_machine(self, name: str) -> tuple[Machine, Link]:
        if len(self._machines) == MAX_NODES:
            raise SandboxError(f"the network has room for {MAX_NODES} nodes")
        link = Link(self.hub, len(self._machines) + 1)
        machine = Machine(name, self._supervisor, link, self._root, self.shared)
        self._machines.append(machine)
        return machine, link

    def _power_off(self) -> None:
        for machine in self._machines:
            machine.power_off()
