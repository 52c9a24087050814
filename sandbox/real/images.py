"""Container images, built by buildah with no container engine, and rebuilt only when their inputs change."""

import fcntl
import os
import shlex
import shutil
import ssl
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import yaml

from sandbox import binaries
from sandbox.paths import CHART, REPOSITORY
from sandbox.real import debian, host
from sandbox.real.cache import CACHE, cached

PAUSE = "registry.k8s.io/pause:3.10"

_PYTHON = """\
ARG BASE_IMAGE
FROM $BASE_IMAGE
ARG PIP_FIND_LINKS
# Without NO_GCE_CHECK, TensorFlow may look for a cloud's metadata server.
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 NO_GCE_CHECK=true
RUN python3 -m venv /opt/venv && pip install --no-cache-dir {requirements}
"""
# pip would compile some ten thousand files, where one import compiles those that are used.
# On a machine with TPUs, JAX would ask the cloud's metadata server about them, but for the last two variables.
_PYTORCH_AND_JAX = """\
ARG BASE_IMAGE
FROM $BASE_IMAGE
ARG PIP_FIND_LINKS
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 JAX_PLATFORMS=cpu TPU_SKIP_MDS_QUERY=1
RUN python3 -m venv /opt/venv && pip install --no-cache-dir --no-compile {requirements} \\
  && python -c 'import jax, torch._dynamo, torch.distributed.run'
"""


class Image(NamedTuple):
    """`name` is as a pod gives it. `directory` holds `manifest.json`, and each blob under its digest."""

    name: str
    directory: Path


def closeknit(source: Path = REPOSITORY, name: str | None = None) -> Image:
    """A checkout's Dockerfile, by default under the name that the chart asks for."""
    name = name or f"closeknit:{yaml.safe_load((CHART / 'Chart.yaml').read_text())['appVersion']}"
    files = {str(path.relative_to(source)): path for path in _build_context(source)}
    return build(name, (source / "Dockerfile").read_text(), files)


def python(name: str, requirements: Sequence[str], suite: str = debian.SUITE) -> Image:
    """Debian with these packages from pip, and `python` on its PATH."""
    return build(name, _PYTHON.format(requirements=shlex.join(requirements)), {}, suite)


def tensorflow() -> Image:
    """It stands in for the image that the examples name."""
    return python("tensorflow/tensorflow", _requirements("tensorflow"))


def pytorch_and_jax() -> list[Image]:
    """One image, under each name that their examples give. Its Python is 3.11, so a CPU wheel must be for that."""
    dockerfile = _PYTORCH_AND_JAX.format(requirements=shlex.join(_requirements("pytorch") + _requirements("jax")))
    image = build("pytorch/pytorch", dockerfile, {}, "bookworm")
    return [image, image._replace(name="example.com/jax")]


def idle(name: str) -> Image:
    """A small image that does nothing until it is stopped, under any name."""
    dockerfile = 'FROM scratch\nCOPY pause /\nUSER 65535:65535\nENTRYPOINT ["/pause", "-P"]\n'
    return Image(name, build(PAUSE, dockerfile, {"pause": debian.node_root() / "usr/bin/catatonit"}).directory)


def system() -> list[Image]:
    """What Kubernetes itself and the chart expect from upstream."""
    scheduler = "ARG BASE_IMAGE\nFROM $BASE_IMAGE\nCOPY kube-scheduler /usr/bin/\n"
    return [
        idle(PAUSE),
        build(
            f"registry.k8s.io/kube-scheduler:v{binaries.KUBERNETES_VERSION}",
            scheduler,
            {"kube-scheduler": binaries.find("kube-scheduler")},
        ),
    ]


def build(name: str, dockerfile: str, files: dict[str, Path], suite: str = debian.SUITE) -> Image:
    """`files` is the build context, by path within it. The argument BASE_IMAGE is that Debian suite with Python."""
    base = debian.with_python(suite)

    def fill(draft: Path) -> None:
        context = draft / "context"
        context.mkdir()
        (context / "Dockerfile").write_text(dockerfile)
        for path, source in files.items():
            (context / path).parent.mkdir(parents=True, exist_ok=True)
            Path(shutil.copy(source, context / path)).chmod(0o755 if os.access(source, os.X_OK) else 0o644)
        with (CACHE / "buildah.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            _build(context, base, draft)
        shutil.rmtree(context)

    inputs: list[str | bytes] = [dockerfile, str(base)]
    for path, source in sorted(files.items()):
        inputs += [path, source.read_bytes()]
    kind = "image-" + name.partition(":")[0].replace("/", "-")
    return Image(name, cached(kind, inputs, fill) / "image")


def _requirements(example: str) -> list[str]:
    return shlex.split((REPOSITORY / "examples" / example / "requirements.txt").read_text(), comments=True)


def _build(context: Path, base_archive: Path, draft: Path) -> None:
    def buildah(*args: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        storage = CACHE.resolve() / "buildah"
        flags = ["--storage-driver=overlay", f"--root={storage}/root", f"--runroot={storage}/run"]
        return host.build(["buildah", *flags, *args], draft, check)

    buildah("rm", "--all")  # the remains of an interrupted build
    base = f"localhost/base:{base_archive.parent.name}"
    if buildah("inspect", "--type=image", base, check=False).returncode:
        container = buildah("from", "scratch").stdout.strip()
        buildah("add", container, base_archive, "/")
        buildah("config", "--env=PATH=/usr/sbin:/usr/bin", container)
        buildah("commit", "--rm", container, base)
    flags = ["--isolation=chroot", "--layers", "--pull-never", f"--build-arg=BASE_IMAGE={base}", *_pip_flags()]
    buildah("bud", *flags, f"--tag=dir:{draft / 'image'}", context)
    # Earlier stages stay, newest first. A few are enough for the next build to skip the steps that did not change.
    for stage in buildah("images", "--quiet", "--filter=dangling=true").stdout.split()[8:]:
        buildah("rmi", stage)


def _pip_flags() -> Iterator[str]:
    """pip then trusts what this machine trusts, such as a proxy's CA, and finds the wheels that it keeps."""
    if trusted := ssl.get_default_verify_paths().cafile:
        yield f"--volume={trusted}:/etc/ssl/certs/ca-certificates.crt:ro"
    if (wheels := os.environ.get("PIP_FIND_LINKS")) and Path(wheels).is_dir():
        yield from (f"--volume={Path(wheels).resolve()}:/mnt:ro", "--build-arg=PIP_FIND_LINKS=/mnt")


def _build_context(source: Path) -> Iterable[Path]:
    """.dockerignore leaves out everything, and then lists what goes in."""
    for line in (source / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            listed = source / line[1:]
            yield from (path for path in (listed, *listed.rglob("*")) if path.is_file() and path.suffix != ".pyc")
