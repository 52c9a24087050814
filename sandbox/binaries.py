"""Finds the Kubernetes programs, installing them from conda-forge on first use."""

import asyncio
import fcntl
import os
import re
import shutil
from functools import cache
from pathlib import Path
from typing import NamedTuple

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

_OLDEST_MINOR = 30  # as in the chart


class _Environment(NamedTuple):
    """Packages that are installed together, in one directory."""

    prefix: Path
    packages: tuple[str, ...]

    @property
    def receipt(self) -> Path:
        return self.prefix / "installed.txt"

    @property
    def installed(self) -> bool:
        return self.receipt.exists() and tuple(self.receipt.read_text().splitlines()) == self.packages


@cache
def find(program: str, version: str | None = None) -> Path:
    """The program of that Kubernetes version, such as 1.30 or 1.30.3. With none, KUBEBUILDER_ASSETS comes first."""
    if supplied := _supplied(program, version):
        return supplied
    environment = _environment(program, version)
    _install_once(environment)
    return environment.prefix / "bin" / program


def download_needed(version: str | None = None) -> bool:
    return not all(_supplied(program, version) or _environment(program, version).installed for program in PROGRAMS)


def _supplied(program: str, version: str | None) -> Path | None:
    if version and program.startswith("kube"):
        return None
    assets = os.environ.get("KUBEBUILDER_ASSETS")
    found = shutil.which(program, path=assets) if assets else None
    return Path(found).absolute() if found else None


def _environment(program: str, version: str | None) -> _Environment:
    if program == "coredns":  # only real nodes need it; 1.8.4 is the first to read EndpointSlices of v1
        return _Environment(STATE / "coredns", ("coredns >=1.8.4,<2",))
    usual = _Environment(STATE / "tools", PACKAGES)
    if not version:
        return usual
    if not (match := re.fullmatch(r"v?(1\.([0-9]+)(\.[0-9]+)?)", version)):
        raise SandboxError(f"{version!r} is not a Kubernetes version: give one such as 1.30 or {KUBERNETES_VERSION}")
    number, minor, patch = match.groups()
    if int(minor) < _OLDEST_MINOR:
        raise SandboxError(f"Kubernetes {number} is too old: closeknit needs 1.{_OLDEST_MINOR} or later")
    if not program.startswith("kube") or f"{KUBERNETES_VERSION}.".startswith(f"{number}."):
        return usual
    wanted = f"=={number}" if patch else f"{number}.*"
    return _Environment(STATE / f"kubernetes-{number}", (f"kubernetes-server {wanted}", f"kubernetes-client {wanted}"))


def _install_once(environment: _Environment) -> None:
    if environment.installed:
        return
    STATE.mkdir(exist_ok=True)
    with (STATE / "tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if environment.installed:
            return
        # The receipt is written last, so whatever lacks one is the remains of an interrupted install.
        shutil.rmtree(environment.prefix, ignore_errors=True)
        downloads = STATE / "downloads"
        try:
            asyncio.run(_install(environment, downloads))
        except Exception as error:  # rattler's errors share no base class
            raise SandboxError(
                f"cannot install {environment.packages[0]} from conda-forge: {error}\n"
                f"Or name no version, and set KUBEBUILDER_ASSETS to a directory with {', '.join(PROGRAMS)}."
            ) from error
        finally:
            shutil.rmtree(downloads, ignore_errors=True)
        environment.receipt.write_text("\n".join(environment.packages))


async def _install(environment: _Environment, downloads: Path) -> None:
    import rattler  # slow to import, and needed once

    gateway = rattler.Gateway(cache_dir=downloads / "index")
    wanted = rattler.MatchSpec(environment.packages[0])
    name = environment.packages[0].split()[0]
    found = await gateway.query(["conda-forge"], [rattler.Subdir.current()], [name], recursive=False)
    offered = [record for records in found for record in records]
    if not any(map(wanted.matches, offered)):
        versions = sorted({record.version for record in offered})
        supported = [str(version) for version in versions if version >= rattler.Version(f"1.{_OLDEST_MINOR}")]
        raise SandboxError(f"it has only {', '.join(supported)}" if supported else "it has none for this machine")
    records = await rattler.solve(
        ["conda-forge"], environment.packages, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(records, environment.prefix, cache_dir=downloads / "packages", show_progress=False)
