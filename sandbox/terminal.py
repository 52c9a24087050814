"""What the sandboxes' commands do at a terminal: show their steps, stay up, and stop cleanly."""

import fcntl
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from rich.console import Console

from sandbox import binaries
from sandbox.base_cluster import BaseCluster
from sandbox.errors import SandboxError
from sandbox.paths import SCRIPTS, STATE

console = Console(highlight=False)


@contextmanager
def session() -> Iterator[ExitStack]:
    """Cleans up on a signal too, and shows an error as its message alone."""
    # Ask for SIGINT too: a shell starts background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        with ExitStack() as cleanup:
            yield cleanup
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    except KeyboardInterrupt:
        console.print("\nInterrupted, and cleaned up")
        raise SystemExit(130) from None


def download(version: str | None = None) -> None:
    if binaries.download_needed(version):
        with step(f"Download Kubernetes {version or binaries.KUBERNETES_VERSION}, etcd and helm (once)"):
            for program in binaries.PROGRAMS:
                binaries.find(program, version)


def stay_up(cluster: BaseCluster) -> None:
    """Says how to use the cluster, and returns at Ctrl-C."""
    with _published_kubeconfig(cluster) as kubeconfig:
        console.print("\nThe sandbox is up. In another terminal:\n")
        click.echo(f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}")
        click.echo(f'  export PATH={shlex.quote(str(_link_commands(cluster)))}:"$PATH"')
        click.echo(f"\nLogs are in {cluster.directory}. Ctrl-C stops the cluster and removes it.")
        try:
            while True:
                signal.pause()
        except KeyboardInterrupt:
            console.print("\nCleaning up")


@contextmanager
def step(description: str) -> Iterator[None]:
    started = time.monotonic()
    with console.status(description):
        yield
    console.print(f"[green]✓[/] {description} [dim]{time.monotonic() - started:.1f} s[/]", soft_wrap=True)


@contextmanager
def _published_kubeconfig(cluster: BaseCluster) -> Iterator[Path]:
    """`.sandbox/kubeconfig`, unless another sandbox that is still up has it."""
    STATE.mkdir(exist_ok=True)
    with (STATE / "up.lock").open("w") as lock, ExitStack() as cleanup:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            path = cluster.kubeconfig
        else:
            path = STATE / "kubeconfig"
            path.touch(mode=0o600)
            path.write_bytes(cluster.kubeconfig.read_bytes())
            cleanup.callback(path.unlink, missing_ok=True)
        yield path


def _link_commands(cluster: BaseCluster) -> Path:
    """A directory for PATH that shadows nothing else, as the virtual environment's own would."""
    directory = STATE / "bin"
    directory.mkdir(exist_ok=True)
    for target in (
        cluster.programs.path("kubectl"),
        cluster.programs.path("helm"),
        SCRIPTS / "closeknit",
        SCRIPTS / "kubectl-closeknit",
        SCRIPTS / "kubectl_complete-closeknit",
    ):
        link = directory / target.name
        link.unlink(missing_ok=True)
        link.symlink_to(target)
    return directory
