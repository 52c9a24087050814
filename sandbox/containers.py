"""One container of a pod, kept running as a local process."""

import time
from pathlib import Path

from sandbox import probes
from sandbox.api import Object
from sandbox.launching import Launcher
from sandbox.pod_status import ContainerState
from sandbox.processes import Process, Supervisor

_STEADY_PROBE_PERIOD = 1.0
_FIRST_BACKOFF = 0.2
_LONGEST_BACKOFF = 5.0


class RunningContainer:
    """One run of a container. A restart is another of these, with another pid and the same addresses and log."""

    def __init__(self, process: Process, pod: str, address: str, localhost: str) -> None:
        self._process = process
        self.pid = process.pid
        self.log = process.log
        self.pod = pod
        self.address = address
        self.localhost = localhost

    def kill(self) -> None:
        self._process.kill()


class Container:
    """Advanced by `step`, always from its pod's thread."""

    def __init__(
        self, pod: Object, spec: Object, restart_policy: str, launcher: Launcher, supervisor: Supervisor
    ) -> None:
        self.spec = spec
        self.name: str = spec["name"]
        self.process: Process | None = None
        self.exit_code: int | None = None  # set once it is not going to run again
        self.started = False  # has passed its startup probe
        self.failed_starts = 0  # runs in a row that ended before they were ready
        self._label = f"{pod['metadata']['namespace']}_{pod['metadata']['name']}_{self.name}"
        self._host_network = bool(pod["spec"].get("hostNetwork"))
        self._restart_policy = restart_policy
        self._launcher = launcher
        self._supervisor = supervisor
        self._restarts = 0
        self._ready = False
        self._failed_probes = 0
        self._due = 0.0

    @property
    def log(self) -> Path:
        return self._supervisor.directory / f"{self._label}.log"

    @property
    def alive(self) -> bool:
        process = self.process
        return process is not None and process.returncode is None

    @property
    def ready(self) -> bool:
        return self._ready and self.alive

    @property
    def state(self) -> ContainerState:
        return ContainerState(self.alive, self.ready or self.exit_code == 0, self._restarts, self.exit_code)

    def step(self) -> None:
        if self.process and (code := self.process.returncode) is not None:
            self._exited(code)
        if self.exit_code is not None or time.monotonic() < self._due:
            return
        if self.process:
            self._probe()
        else:
            self._start()

    def port(self, name_or_number: str | int) -> int | None:
        named = {port.get("name"): port["containerPort"] for port in self.spec.get("ports", ())}
        return name_or_number if isinstance(name_or_number, int) else named.get(name_or_number)

    def _start(self) -> None:
        try:
            argv, env = self._launcher.prepare(self.spec)
            self.process = self._supervisor.spawn(self._label, argv, env, cwd=self._launcher.directory)
        except Exception as error:  # a manifest can be wrong in any way, and each belongs in the container's log
            self._due = time.monotonic() + 1
            with self.log.open("a") as log:
                print(f"sandbox: cannot start the container: {error}", file=log)

    def _exited(self, code: int) -> None:
        self.failed_starts = 0 if self._ready or code == 0 else self.failed_starts + 1
        self.process, self.started, self._ready = None, False, False
        if self._restart_policy == "Never" or (self._restart_policy == "OnFailure" and code == 0):
            self.exit_code = code if code >= 0 else 128 - code
        else:
            self._restarts += 1
            self._due = time.monotonic() + min(_FIRST_BACKOFF * 2 ** min(self.failed_starts, 8), _LONGEST_BACKOFF)

    def _probe(self) -> None:
        self.started = self.started or self._passes(self.spec.get("startupProbe", {}))
        readiness = self.spec.get("readinessProbe", {})
        if self.started and self._passes(readiness):
            self._ready, self._failed_probes, self.failed_starts = True, 0, 0
        else:
            self._failed_probes += 1
            self._ready = self._ready and self._failed_probes < readiness.get("failureThreshold", 3)
        if self._ready:
            self._due = time.monotonic() + _STEADY_PROBE_PERIOD

    def _passes(self, probe: Object) -> bool:
        if not (action := probe.get("httpGet") or probe.get("tcpSocket")):
            return True
        # A kubelet probes from the node, so it reaches a pod's localhost only on the host network.
        address = self._launcher.localhost if self._host_network and action.get("host") else self._launcher.address
        port = self.port(action["port"])
        return port is not None and probes.answers(address, port, action.get("path"), action.get("scheme") == "HTTPS")
