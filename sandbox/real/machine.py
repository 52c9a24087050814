"""A node's machine: its own root file system and namespaces, with containerd running."""

import json
import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from sandbox import commands
from sandbox.errors import SandboxError
from sandbox.processes import Process, Supervisor
from sandbox.real import host, images, registry
from sandbox.real.network import HUB, Link

SHARED = "/shared"
REGISTRIES = "/etc/containerd/registries"

_REGISTRY = f"http://{HUB}:{registry.PORT}"
_ENV = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"}

# The machine's root makes the mounts, so the node's need not be able to reach the checkout. Paths are relative to
# the node's disk. The inner unshare is the node's own, which is new enough to map a range of users.
_BOOT = f"""
set -e
mount -t overlay -o lowerdir=image,upperdir=changes,workdir=work overlay root
mount --bind var-lib root/var/lib
mount --bind shared root{SHARED}
mount -t tmpfs -o uid={host.NODE_ROOT},gid={host.NODE_ROOT},mode=755 tmpfs root/run
for directory in dev proc sys; do mount --rbind /$directory root/$directory; done
cd root
pivot_root . mnt
umount --lazy /mnt
exec unshare --map-users=0:{host.NODE_ROOT}:{host.NODE_USERS} --map-groups=0:{host.NODE_ROOT}:{host.NODE_USERS} \\
  --setuid=0 --setgid=0 --net --mount --pid --uts --ipc --fork --mount-proc catatonit -P
"""

# A user namespace may not write cgroups, load AppArmor profiles or lower OOM scores.
_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
registry.config_path = "{REGISTRIES}"
"""


class Machine:
    """Its disk outlasts a power cut. Its memory, /run and network state do not."""

    def __init__(self, name: str, supervisor: Supervisor, link: Link, root: Path, shared: Path) -> None:
        self._name = name
        self._supervisor = supervisor
        self._link = link
        self._running: tuple[Process, int] | None = None
        self._disk = supervisor.directory / "disks" / name
        # containerd's overlays cannot write to another overlay, so /var/lib is a plain directory.
        self.var_lib = self._disk / "var-lib"
        for directory in ("changes", "work", "root", "var-lib"):
            (self._disk / directory).mkdir(parents=True)
            os.chown(self._disk / directory, host.NODE_ROOT, host.NODE_ROOT)
            (self._disk / directory).chmod(0o755)
        (self._disk / "image").symlink_to(root)
        (self._disk / "shared").symlink_to(shared)

    @property
    def is_on(self) -> bool:
        return self._running is not None

    def power_on(self) -> None:
        boot = self._supervisor.spawn(self._name, ["unshare", "--mount", "sh", "-c", _BOOT], _ENV, cwd=self._disk)
        boot.wait_until(lambda: _init_of(boot))
        init = int(_init_of(boot))
        self._running = (boot, init)
        self._link.attach(init)
        self._link.restore()
        # The kubelet's mounts must reach the containers. The sysctls are those of the node's own namespaces.
        self.run("mount", "--make-rshared", "/")
        self.write("/proc/sys/net/ipv4/ip_forward", "1")
        self.run("hostname", self._name)
        self.write("/etc/containerd/config.toml", _CONTAINERD)
        self.write(f"{REGISTRIES}/_default/hosts.toml", f'server = "{_REGISTRY}"\n[host."{_REGISTRY}"]\n')
        self.write("/etc/cni/net.d/pods.conflist", json.dumps(_pod_network(self._link)))
        self.spawn("containerd").wait_until(lambda: Path(f"/proc/{init}/root/run/containerd/containerd.sock").exists())

    def power_off(self) -> None:
        """Kills the first process, which takes all others with it."""
        if self._running:
            (boot, init), self._running = self._running, None
            if boot.returncode is None:
                self._link.cut()  # or the kernel would close each connection politely
                os.kill(init, signal.SIGKILL)
                boot.wait()

    def run(self, *argv: str, stdin: str | None = None, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs a command as the node's root."""
        return commands.run(self._inside(argv), stdin=stdin, env=_ENV, check=check)

    def spawn(self, *argv: str) -> Process:
        """Starts a program as the node's root. It logs to `<node>-<program>.log`."""
        return self._supervisor.spawn(f"{self._name}-{argv[0]}", self._inside(argv), _ENV)

    def write(self, path: str, text: str) -> None:
        self.run("sh", "-c", 'umask 022 && mkdir -p "${0%/*}" && cat >"$0"', path, stdin=text)

    def _inside(self, argv: Sequence[str]) -> list[str]:
        if not self._running:
            raise SandboxError(f"node {self._name} has no power")
        namespaces = ["--user", "--net", "--mount", "--pid", "--uts", "--ipc"]
        return ["nsenter", f"--target={self._running[1]}", *namespaces, *argv]


def _init_of(boot: Process) -> str:
    """The pid of the node's first process, or "" while there is none yet."""
    with suppress(FileNotFoundError, ProcessLookupError):
        for child in Path(f"/proc/{boot.pid}/task/{boot.pid}/children").read_text().split():
            if Path(f"/proc/{child}/comm").read_text() == "catatonit\n":
                return child
    return ""


def _pod_network(link: Link) -> dict[str, object]:
    addresses = {"subnet": link.subnet, "rangeEnd": link.last_pod_address}
    ipam = {"type": "host-local", "ranges": [[addresses]], "routes": [{"dst": "0.0.0.0/0"}]}
    return {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp", "ipam": ipam}]}
