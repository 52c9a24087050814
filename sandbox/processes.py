"""Logged child processes that never outlive the sandbox."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from sandbox import reaper
from sandbox.errors import SandboxError, WaitTimeoutError
from sandbox.waiting import wait_for


class Process:
    """A process group that, like a container, ends as a whole when its first process does."""

    def __init__(self, name: str, child: subprocess.Popen[bytes], log: Path) -> None:
        self.name = name
        self.pid = child.pid
        self.log = log
        self._child = child
        self._exited = threading.Event()
        self._lock = threading.Lock()

    @property
    def returncode(self) -> int | None:
        """None while it runs."""
        return self._child.returncode

    def terminate(self) -> None:
        with self._lock:
            if self.returncode is None:
                os.kill(self.pid, signal.SIGTERM)

    def kill(self) -> None:
        """Sends SIGKILL to the group, and returns once the first process is gone."""
        with self._lock:
            if self.returncode is None:
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()

    def wait(self, timeout: float = 60) -> int:
        if not self._exited.wait(timeout):
            raise WaitTimeoutError(f"waited {timeout:g} s for {self.name} to exit{self.log_tail()}")
        return self._child.returncode

    def wait_until(self, ready: Callable[[], object], timeout: float = 120) -> None:
        """Waits for it to be ready. If it exits or stalls first, the error has the end of its log."""
        try:
            wait_for(lambda: self.returncode is not None or ready(), f"{self.name} to start", timeout)
        except WaitTimeoutError as error:
            raise WaitTimeoutError(f"{error}{self.log_tail()}") from None
        if self.returncode is not None:
            raise SandboxError(f"{self.name} exited with status {self.returncode}{self.log_tail()}")

    def log_tail(self) -> str:
        return log_tail(self.log)

    def reap(self, forget: Callable[["Process"], None]) -> None:
        # WNOWAIT leaves a zombie, so the pid cannot be reused before the rest of its group is killed.
        os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)
        with self._lock:
            os.killpg(self.pid, signal.SIGKILL)
            forget(self)
            self._child.wait()
        self._exited.set()


class Supervisor:
    """Starts processes with their logs in a directory. Closing it, or dying, kills them and removes the directory."""

    def __init__(self, directory: Path, keep_directory: bool = False) -> None:
        self.directory = directory
        self._running: set[Process] = set()
        self._closed = False
        self._lock = threading.Lock()
        self._from_owner, self._to_reaper = os.pipe()
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", reaper.__file__, *([] if keep_directory else [directory])],
            stdin=self._from_owner,
            start_new_session=True,
        )

    def spawn(self, name: str, argv: Sequence[str | Path], env: Mapping[str, str], cwd: Path | None = None) -> Process:
        log = self.directory / f"{name}.log"
        with self._lock:
            if self._closed:
                raise SandboxError(f"cannot start {name}: the sandbox is closed")
            try:
                with log.open("ab") as output:
                    child = subprocess.Popen(
                        argv,
                        env=env,
                        cwd=cwd,
                        stdin=subprocess.DEVNULL,
                        stdout=output,
                        stderr=output,
                        start_new_session=True,
                    )
            except OSError as error:
                raise SandboxError(f"cannot start {name}: {error}") from error
            os.write(self._to_reaper, b"+%d\n" % child.pid)
            process = Process(name, child, log)
            threading.Thread(target=process.reap, args=(self._forget,), daemon=True).start()
            self._running.add(process)
        return process

    def running(self) -> list[Process]:
        with self._lock:
            return list(self._running)

    def close(self) -> None:
        with self._lock:
            self._closed = True
        for process in self.running():
            process.kill()
        os.close(self._to_reaper)
        os.close(self._from_owner)
        self._reaper.wait(60)

    def _forget(self, process: Process) -> None:
        with self._lock:
            self._running.discard(process)
            os.write(self._to_reaper, b"-%d\n" % process.pid)


def log_tail(log: Path, lines: int = 20) -> str:
    """The end of a log, as a paragraph to append to an error."""
    tail = log.read_text(errors="replace").splitlines()[-lines:] if log.exists() else []
    return "\n".join(["", f"--- {log.name}", *tail]) if tail else ""


def isolated_environment(home: Path) -> dict[str, str]:
    """The caller's environment without proxies, and without anything that leads to another cluster's settings."""
    foreign = ("KUBE", "HELM_", "ETCD_", "XDG_", "CLOSEKNIT_")
    kept = {name: value for name, value in without_proxies(os.environ).items() if not name.startswith(foreign)}
    return kept | {"HOME": str(home)}


def without_proxies(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if not name.lower().endswith("_proxy")}
