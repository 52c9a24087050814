"""Running a command to its end, within a time limit."""

import ctypes
import os
import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from sandbox.errors import SandboxError, WaitTimeoutError

TIMEOUT = 150.0
_PR_SET_PDEATHSIG = 1
# After a kill -9 of the caller, no `finally` runs.
_die_with_caller = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, int(signal.SIGKILL))


def run(
    argv: Sequence[str | Path],
    *,
    stdin: str | None = None,
    stdout: int = subprocess.PIPE,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    check: bool = True,
    timeout: float = TIMEOUT,
) -> subprocess.CompletedProcess[str]:
    """Captures the output as text. However the call ends, the command's whole process group ends with it."""
    command = shlex.join([Path(argv[0]).name, *map(str, argv[1:])])
    pipe = subprocess.PIPE
    with subprocess.Popen(
        argv,
        stdin=pipe,
        stdout=stdout,
        stderr=pipe,
        env=env,
        cwd=cwd,
        text=True,
        start_new_session=True,
        preexec_fn=_die_with_caller,
    ) as child:
        try:
            output, errors = child.communicate(stdin or "", timeout)
        except subprocess.TimeoutExpired as expired:
            said = (expired.stderr or b"").decode(errors="replace").strip()
            raise WaitTimeoutError(f"waited {timeout:g} s for {command} to exit:\n{said}") from None
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    if check and child.returncode:
        raise SandboxError(f"{command} exited with status {child.returncode}:\n{errors.strip()}")
    return subprocess.CompletedProcess(argv, child.returncode, output, errors)
