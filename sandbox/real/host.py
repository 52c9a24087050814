"""What the machine must have, and how to build on it without leaving anything behind."""

import os
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sandbox import commands
from sandbox.errors import SandboxError

# A node's root is this unprivileged user outside, so a kubelet can change no sysctl or cgroup of the machine.
# It lies above the ranges that useradd gives to people.
NODE_ROOT = 1_500_000_000
NODE_USERS = 65536

_BUILD_SECONDS = 900
_PACKAGES = {"buildah": "buildah", "mmdebstrap": "mmdebstrap", "ip": "iproute2", "nsenter": "util-linux"}


def prepare() -> None:
    """Installs the programs that are missing, or raises with what stands in the way."""
    if os.geteuid() != 0:
        raise SandboxError("real nodes need root, to make namespaces and mounts. `make demo` needs none.")
    if missing := [package for program, package in _PACKAGES.items() if not shutil.which(program)]:
        _install(missing)
    tried = commands.run(["unshare", "--user", "--net", "--mount", "--pid", "--fork", "true"], check=False)
    if tried.returncode:
        raise SandboxError(f"real nodes need user, network, mount and PID namespaces: {tried.stderr.strip()}")
    if "overlay" not in Path("/proc/filesystems").read_text().split():
        raise SandboxError("real nodes need overlayfs: try `modprobe overlay`")
    if not Path("/dev/net/tun").exists():
        raise SandboxError("real nodes need /dev/net/tun, to delay their links: try `modprobe tun`")


def build(argv: Sequence[str | Path], scratch: Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Runs a build tool. Its processes and mounts end with it, and it ends with this process."""
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--fork", "--kill-child", "--mount-proc", *argv]
    return commands.run(contained, env=os.environ | {"TMPDIR": str(scratch)}, check=check, timeout=_BUILD_SECONDS)


def _install(packages: list[str]) -> None:
    if not shutil.which("apt-get"):
        raise SandboxError(f"real nodes need {', '.join(packages)}, and there is no apt-get to install them with")
    env = os.environ | {"DEBIAN_FRONTEND": "noninteractive"}
    for verb in (["update"], ["install", "--yes", "--no-install-recommends", *packages]):
        commands.run(["apt-get", "-qq", *verb], env=env, timeout=_BUILD_SECONDS)
