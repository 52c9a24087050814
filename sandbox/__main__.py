"""`python -m sandbox up` and `python -m sandbox demo`."""

import fcntl
import shlex
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click
from rich.console import Console

from sandbox import binaries, demo
from sandbox.cluster import Cluster
from sandbox.errors import SandboxError
from sandbox.nodes import demo_nodes
from sandbox.paths import SCRIPTS, STATE
from sandbox.programs import parse_feature_gates

console = Console(highlight=False)

_version_option = click.option(
    "--kubernetes-version",
    "version",
    envvar="SANDBOX_KUBERNETES_VERSION",
    metavar="VERSION",
    help=f"Such as 1.30 or 1.30.3. Default: {binaries.KUBERNETES_VERSION}.",
)
_gates_option = click.option(
    "--feature-gates",
    envvar="SANDBOX_FEATURE_GATES",
    default="",
    metavar="NAME=true,...",
    help="For the API server, the controller manager and each kube-scheduler.",
)


@click.group()
def main() -> None:
    """A throwaway Kubernetes control plane on loopback, with simulated nodes and closeknit installed."""
    # Ask for SIGINT too: a shell starts background jobs with it ignored.
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)


@main.command()
@_version_option
@_gates_option
def up(version: str | None, feature_gates: str) -> None:
    """Keep the cluster up until Ctrl-C."""
    with _prepared_cluster(version, feature_gates) as cluster, _published_kubeconfig(cluster) as kubeconfig:
        console.print("\nThe sandbox is up. In another terminal:\n")
        click.echo(f"  export KUBECONFIG={shlex.quote(str(kubeconfig))}")
        click.echo(f'  export PATH={shlex.quote(str(_link_commands(cluster)))}:"$PATH"')
        click.echo(f"\nLogs are in {cluster.directory}. Ctrl-C stops the cluster and removes it.")
        try:
            while True:
                signal.pause()
        except KeyboardInterrupt:
            console.print("\nCleaning up")


@main.command("demo")
@_version_option
@_gates_option
def run_demo(version: str | None, feature_gates: str) -> None:
    """Run the examples, show what happened, and clean up."""
    with _prepared_cluster(version, feature_gates) as cluster:
        demo.run(cluster, console)


@contextmanager
def _prepared_cluster(version: str | None, feature_gates: str) -> Iterator[Cluster]:
    try:
        with ExitStack() as cleanup:
            gates = parse_feature_gates(feature_gates)
            if binaries.download_needed(version):
                with _step(f"Download Kubernetes {version or binaries.KUBERNETES_VERSION}, etcd and helm (once)"):
                    for program in binaries.PROGRAMS:
                        binaries.find(program, version)
            with _step("Start etcd, kube-apiserver, kube-controller-manager and kube-scheduler"):
                cluster = cleanup.enter_context(Cluster(version=version, feature_gates=gates))
            nodes = demo_nodes()
            with _step(f"Add {len(nodes)} simulated nodes"):
                cluster.add_nodes(nodes)
            with _step("Install the chart with helm, and start the webhook and the extender"):
                cluster.install()
            yield cluster
    except SandboxError as error:
        raise click.ClickException(str(error)) from error
    except KeyboardInterrupt:
        console.print("\nInterrupted, and cleaned up")
        raise SystemExit(130) from None


@contextmanager
def _step(description: str) -> Iterator[None]:
    started = time.monotonic()
    with console.status(description):
        yield
    console.print(f"[green]✓[/] {description} [dim]{time.monotonic() - started:.1f} s[/]", soft_wrap=True)


@contextmanager
def _published_kubeconfig(cluster: Cluster) -> Iterator[Path]:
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


def _link_commands(cluster: Cluster) -> Path:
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


if __name__ == "__main__":
    main(prog_name="python -m sandbox")
