"""Root file systems made from Debian's packages, so that no image registry is needed."""

import shutil
from pathlib import Path

from sandbox import binaries, commands
from sandbox.real import host
from sandbox.real.cache import cached

SUITE = "trixie"

_NODE_PACKAGES = "containerd,runc,containernetworking-plugins,catatonit,iptables,conntrack,iproute2,mount"


def with_python(suite: str = SUITE) -> Path:
    """An archive with `python3` and its venv module."""
    packages = "python3,python3-venv,libstdc++6"  # wheels expect the last of the system
    made = cached("debian", [suite, packages], lambda draft: _bootstrap(suite, packages, draft / "root.tar"))
    return made / "root.tar"


def node_root() -> Path:
    """The directory that every node boots from."""
    programs = [binaries.find(name) for name in ("kubelet", "kube-proxy")]

    def fill(draft: Path) -> None:
        root = draft / "root"
        _bootstrap(SUITE, _NODE_PACKAGES, root)
        for program in programs:
            Path(shutil.copy(program, root / "usr/local/bin")).chmod(0o755)
        for directory in ("shared", "var/lib/containerd", "etc/kubernetes/manifests"):
            (root / directory).mkdir(parents=True, exist_ok=True)
        (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
        (root / "etc/resolv.conf").write_text("")  # mmdebstrap copies the machine's
        commands.run(["chown", "--recursive", f"{host.NODE_ROOT}:{host.NODE_ROOT}", root])

    version = commands.run([programs[0], "--version"]).stdout
    return cached("node", [Path(__file__).read_bytes(), version, str(host.NODE_ROOT)], fill) / "root"


def _bootstrap(suite: str, packages: str, target: Path) -> None:
    host.build(["mmdebstrap", "--quiet", "--variant=essential", f"--include={packages}", suite, target], target.parent)
