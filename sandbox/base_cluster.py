"""What a sandbox offers whether its nodes are simulated or real: clients, and processes that end with it."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from sandbox import commands
from sandbox.api import Api
from sandbox.credentials import Credentials
from sandbox.paths import SCRIPTS
from sandbox.processes import Process, Supervisor, isolated_environment
from sandbox.programs import Programs


class BaseCluster:
    """A subclass sets these by the end of its `__enter__`."""

    programs: Programs
    directory: Path
    api: Api
    credentials: Credentials
    kubeconfig: Path
    _supervisor: Supervisor
    _cleanup: ExitStack

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    @property
    def environment(self) -> dict[str, str]:
        """For a process that should act as this cluster's admin, and know of no other cluster."""
        path = f"{SCRIPTS}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
        return isolated_environment(self.directory) | {"KUBECONFIG": str(self.kubeconfig), "PATH": path}

    def kubectl(
        self, *args: str | Path, stdin: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """`delete` does not wait unless given `--wait`: it can go on waiting for a new pod of the same name."""
        if "delete" in args and "can-i" not in args and not any(str(arg).startswith("--wait") for arg in args):
            args = (*args, "--wait=false")
        return self._run("kubectl", args, stdin, check)

    def helm(self, *args: str | Path, stdin: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self._run("helm", args, stdin, check)

    def spawn(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str] | None = None) -> Process:
        """Starts a process that logs to `<name>.log` and ends with the cluster. `env` adds to `environment`."""
        return self._supervisor.spawn(name, argv, {**self.environment, **(env or {})})

    def processes(self) -> list[Process]:
        return self._supervisor.running()

    def api_as(self, token: str) -> Api:
        """A client with another's credentials, such as a ServiceAccount's token."""
        api = Api(self.credentials.port, self.credentials.ca, token)
        self._cleanup.callback(api.close)
        return api

    def kubeconfig_as(self, token: str, name: str, namespace: str = "default") -> Path:
        return self.credentials.write_kubeconfig(self.directory / f"{name}.kubeconfig", token, namespace)

    def _client_environment(self) -> dict[str, str]:
        return self.environment

    def _run(
        self, program: str, args: Sequence[str | Path], stdin: str | None, check: bool
    ) -> subprocess.CompletedProcess[str]:
        argv = [self.programs.path(program), *args]
        return commands.run(argv, stdin=stdin, env=self._client_environment(), check=check)
