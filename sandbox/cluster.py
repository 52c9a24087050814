"""The sandbox as tests, benchmarks and the demo see it."""

import json
import logging
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from sandbox import chart, pod_status
from sandbox.api import Object
from sandbox.base_cluster import BaseCluster
from sandbox.containers import RunningContainer
from sandbox.control_plane import ControlPlane
from sandbox.credentials import ADMIN
from sandbox.egress import Egress
from sandbox.errors import ApiError, SandboxError
from sandbox.kubelet import Kubelet
from sandbox.launching import Launcher
from sandbox.paths import CHART
from sandbox.ports import Address, LoopbackRange
from sandbox.processes import Process, Supervisor
from sandbox.programs import Programs, parse_feature_gates
from sandbox.proxy import ServiceProxy


class Cluster(BaseCluster):
    """A control plane with no nodes yet, alive inside a `with` block.

    `directory` holds every log. It is removed at the end, unless SANDBOX_KEEP is set.
    `version` and `feature_gates` default to SANDBOX_KUBERNETES_VERSION and SANDBOX_FEATURE_GATES.
    """

    def __init__(
        self,
        kubelet: bool = True,
        scheduler: bool = True,
        audit: bool = False,
        admission_plugins: Sequence[str] = (),
        version: str | None = None,
        feature_gates: Mapping[str, bool] | None = None,
    ) -> None:
        if feature_gates is None:
            feature_gates = parse_feature_gates(os.environ.get("SANDBOX_FEATURE_GATES", ""))
        self.programs = Programs(version or os.environ.get("SANDBOX_KUBERNETES_VERSION"), feature_gates)
        self._audit = audit
        self._plugins = admission_plugins
        self._with_kubelet = kubelet
        self._with_scheduler = scheduler
        self._kubelet: Kubelet | None = None
        self._proxy: ServiceProxy | None = None

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            addresses = LoopbackRange()
            cleanup.callback(addresses.release)
            self.directory = Path(tempfile.mkdtemp(prefix="sandbox-"))
            self._supervisor = Supervisor(self.directory, keep_directory=bool(os.environ.get("SANDBOX_KEEP")))
            cleanup.callback(self._supervisor.close)
            self._egress = Egress(self._route, self._open_log("egress", cleanup))
            cleanup.callback(self._egress.close)
            self._control_plane = ControlPlane(
                self._supervisor, self.programs, self._egress, str(addresses.services), self._audit, self._plugins
            )
            self.api = self._control_plane.api
            cleanup.callback(self.api.close)
            self.credentials = self._control_plane.credentials
            self.kubeconfig = self.kubeconfig_as(self.credentials.tokens[ADMIN], ADMIN)
            self._control_plane.start(self._with_scheduler)
            if self._with_kubelet:
                self._start_node_agents(addresses, cleanup)
            self._cleanup = cleanup.pop_all()
        return self

    def add_nodes(self, nodes: Iterable[Object]) -> None:
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(self.api.create, nodes))

    def install(self, values: Object | None = None, wait: bool = True) -> None:
        """Installs or upgrades the chart, with a node of its own to run on."""
        if not self.api.get("Node", chart.SYSTEM_NODE["metadata"]["name"]):
            self.api.create(chart.SYSTEM_NODE)
        self.apply_chart(chart.PLACEMENT_VALUES | (values or {}))
        if wait:
            self.wait_until_working()

    def apply_chart(self, values: Object, namespace: str = chart.NAMESPACE) -> None:
        """Only `helm upgrade --install`: the chart's pods get no node, and nothing is awaited.

        The second scheduler gets the sandbox's feature gates, unless the values have `scheduler.featureGates`.
        """
        if gates := self.programs.feature_gates:
            values = values | {"scheduler": {"featureGates": gates} | values.get("scheduler", {})}
        release = (chart.RELEASE, CHART, "-n", namespace, "--create-namespace")
        self.helm("upgrade", "--install", *release, "-f", "-", stdin=json.dumps(values))

    def wait_until_working(self) -> None:
        """Returns once the chart is rolled out and its webhook is being called."""
        if self._kubelet is None:
            raise SandboxError("nothing would run the chart's pods: use Cluster(kubelet=True)")
        chart.wait_until_working(self.api, self._kubelet)

    def containers(self, name: str) -> list[RunningContainer]:
        """The processes now running for containers of that name."""
        pods = self._kubelet.running_pods() if self._kubelet else []
        return [process for pod in pods for process in pod.processes(name)]

    def writes(self) -> list[Object]:
        """With `audit`: the API server's audit event for each write by the chart's pods, oldest first."""
        *whole, _ = self._control_plane.audit_log.read_text().split("\n")
        return [json.loads(line) for line in whole]

    def finish_pod(self, namespace: str, name: str, phase: str = "Succeeded") -> None:
        if not (pod := self.api.get("Pod", name, namespace)):
            raise ApiError(404, f"no pod {name} in namespace {namespace}")
        pod_status.write(self.api, pod, pod_status.finished(pod, phase))

    def start_scheduler(self, config: Object | str | None = None, kubeconfig: Path | None = None) -> Process:
        """Starts or restarts the cluster's own scheduler, with a KubeSchedulerConfiguration as a dict or as YAML."""
        return self._control_plane.start_scheduler(config, kubeconfig)

    def stop_scheduler(self) -> None:
        self._control_plane.stop("kube-scheduler")

    def restart_apiserver(self) -> None:
        """Kills the API server, and returns once another is ready on the same port."""
        self._control_plane.start_apiserver()

    def _start_node_agents(self, addresses: LoopbackRange, cleanup: ExitStack) -> None:
        def launcher(pod: Object) -> Launcher:
            return Launcher(pod, self.api, self.credentials, addresses, self.directory, self.programs, self._egress)

        log = self._open_log("kubelet", cleanup)
        proxy = ServiceProxy(self.api, lambda: kubelet.running_pods(), log)
        kubelet: Kubelet = Kubelet(self.api, self._supervisor, launcher, proxy.refresh, log)
        self._kubelet, self._proxy = kubelet, proxy
        for agent in (proxy, kubelet):
            cleanup.callback(agent.stop)
            agent.start()

    def _open_log(self, name: str, cleanup: ExitStack) -> logging.Logger:
        handler = logging.StreamHandler(cleanup.enter_context((self.directory / f"{name}.log").open("a")))
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
        log = logging.Logger(name)  # outside the global tree, so each sandbox keeps its own
        log.addHandler(handler)
        cleanup.callback(log.setLevel, logging.CRITICAL)  # connections are about to break, as they should
        return log

    def _route(self, address: Address) -> Address:
        """The process behind a Service's or a pod's address, or else the address itself."""
        if not (self._kubelet and self._proxy):
            return address
        host, port = address
        return self._proxy.backend(address) or (self._kubelet.process_address(host) or host, port)

    def _client_environment(self) -> dict[str, str]:
        return self.environment | self._egress.variables
