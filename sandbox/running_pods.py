"""The life of a pod that has real processes: init containers, readiness, termination."""

import contextlib
import threading
import time
from collections.abc import Callable

from sandbox import pod_status
from sandbox.api import Object
from sandbox.containers import Container, RunningContainer
from sandbox.errors import WaitTimeoutError
from sandbox.launching import Launcher, is_runnable
from sandbox.pod_status import ContainerState, is_sidecar
from sandbox.processes import Supervisor

_TICK = 0.1


class RunningPod:
    """Has a thread of its own, and calls `changed` whenever there is something new to report."""

    def __init__(self, pod: Object, launcher: Launcher, supervisor: Supervisor, changed: Callable[[], None]) -> None:
        def container(spec: Object, restart_policy: str) -> Container:
            return Container(pod, spec, restart_policy, launcher, supervisor)

        policy = pod["spec"]["restartPolicy"]
        init_policy = "Never" if policy == "Never" else "OnFailure"
        self.metadata: Object = pod["metadata"]
        self._init = [
            container(spec, "Always" if is_sidecar(spec) else init_policy)
            for spec in filter(is_runnable, pod["spec"].get("initContainers", ()))
        ]
        self._main = [container(spec, policy) for spec in filter(is_runnable, pod["spec"]["containers"])]
        self.containers = self._init + self._main
        self.address = launcher.address
        self.report = ("Pending", self._states())
        self.ended = threading.Event()
        self._launcher = launcher
        self._changed = changed
        self._grace = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name=self.metadata["name"], daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self, grace: float) -> None:
        """Begins termination: SIGTERM, then SIGKILL after the grace period. `ended` is set when that is done."""
        if not self._stopping.is_set():
            self._grace = grace
            self._stopping.set()

    def processes(self, name: str) -> list[RunningContainer]:
        return [
            RunningContainer(process, self.metadata["name"], self._launcher.address, self._launcher.localhost)
            for container in self.containers
            if container.name == name and (process := container.process) and process.returncode is None
        ]

    def endpoint(self, target_port: str | int) -> tuple[str, int] | None:
        """Where a Service sends traffic for that port, or None while the pod takes none."""
        ready = all(container.ready or container.exit_code == 0 for container in self.containers)
        port = next(filter(None, (container.port(target_port) for container in self.containers)), None)
        return (self._launcher.address, port) if ready and port and not self._stopping.is_set() else None

    def _run(self) -> None:
        try:
            while not self._stopping.is_set():
                report = (self._step(), self._states())
                if report != self.report:
                    self.report = report
                    self._changed()
                if report[0] in pod_status.FINISHED:
                    break
                self._stopping.wait(_TICK)
        finally:
            self._terminate()
            self.ended.set()
            self._changed()

    def _step(self) -> str:
        """Advances each container whose turn has come, and returns the pod's phase."""
        initializing = self.report[0] == "Pending"
        for container in self._init:
            container.step()
            if container.exit_code:
                return "Failed"
            done = container.started if is_sidecar(container.spec) else container.exit_code == 0
            if initializing and not done:
                return "Pending"
        for container in self._main:
            container.step()
        codes = [container.exit_code for container in self._main]
        if not codes or None in codes:
            return "Running"
        return "Failed" if any(codes) else "Succeeded"

    def _states(self) -> dict[str, ContainerState]:
        return {container.name: container.state for container in self.containers}

    def _terminate(self) -> None:
        deadline = time.monotonic() + self._grace
        for group in (self._main, self._init):  # sidecars outlast the containers that they serve
            processes = [container.process for container in group if container.process]
            for process in processes:
                process.terminate()
            for process in processes:
                with contextlib.suppress(WaitTimeoutError):
                    process.wait(max(0, deadline - time.monotonic()))
                process.kill()
