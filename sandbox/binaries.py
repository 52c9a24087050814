"""Finds the Kubernetes programs, installing them from conda-forge on first use."""

import asyncio
import fcntl
import os
import shutil
from functools import cache
from pathlib import Path

from sandbox.errors import SandboxError
from sandbox.paths import STATE

KUBERNETES_VERSION = "1.34.3"
PACKAGES = (
    f"kubernetes-server =={KUBERNETES_VERSION}",
    f"kubernetes-client =={KUBERNETES_VERSION}",
    "kubernetes-helm ==4.2.0",
    "etcd >=3.4.16,<4",
)
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "helm")

_PREFIX = STATE / "tools"
_RECEIPT = _PREFIX / "installed.txt"


@cache
def find(program: str) -> Path:
    """The program from KUBEBUILDER_ASSETS if it is there, else the sandbox's own copy."""
    if supplied := _supplied(program):
        return supplied
    _install_once()
    return _PREFIX / "bin" / program


def download_needed() -> bool:
    return not _installed() and not all(map(_supplied, PROGRAMS))


def _supplied(program: str) -> Path | None:
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    found = shutil.which(program, path=assets) if assets else None
    return Path(found).absolute() if found else None


def _installed() -> bool:
    return _RECEIPT.exists() and tuple(_RECEIPT.read_text().splitlines()) == PACKAGES


def _install_once() -> None:
    if _installed():
        return
    STATE.mkdir(exist_ok=True)
    with (STATE / "tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _installed():
            return
        # The receipt is written last, so whatever lacks one is the remains of an interrupted install.
        shutil.rmtree(_PREFIX, ignore_errors=True)
        try:
            asyncio.run(_install())
        except Exception as error:  # rattler's errors share no base class
            raise SandboxError(
                f"cannot install Kubernetes from conda-forge: {error}\n"
                f"To use your own, set KUBEBUILDER_ASSETS to a directory with {', '.join(PROGRAMS)}."
            ) from error
        _RECEIPT.write_text("\n".join(PACKAGES))


async def _install() -> None:
    import rattler  # slow to import, and needed once

    downloads = STATE / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        PACKAGES,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, _PREFIX, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)
