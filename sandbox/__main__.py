"""`python -m sandbox up` and `python -m sandbox demo`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from sandbox import binaries, demo, terminal
from sandbox.cluster import Cluster
from sandbox.nodes import demo_nodes
from sandbox.programs import parse_feature_gates
from sandbox.terminal import console, step
from sandbox.volumes import EXAMPLE_VOLUMES, persistent_volume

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


@main.command()
@_version_option
@_gates_option
def up(version: str | None, feature_gates: str) -> None:
    """Keep the cluster up until Ctrl-C."""
    with _prepared_cluster(version, feature_gates) as cluster:
        for name in EXAMPLE_VOLUMES:
            cluster.api.create(persistent_volume(name))
        terminal.stay_up(cluster)


@main.command("demo")
@_version_option
@_gates_option
def run_demo(version: str | None, feature_gates: str) -> None:
    """Run the examples, show what happened, and clean up."""
    with _prepared_cluster(version, feature_gates) as cluster:
        demo.run(cluster, console)


@contextmanager
def _prepared_cluster(version: str | None, feature_gates: str) -> Iterator[Cluster]:
    with terminal.session() as cleanup:
        gates = parse_feature_gates(feature_gates)
        terminal.download(version)
        with step("Start etcd, kube-apiserver, kube-controller-manager and kube-scheduler"):
            cluster = cleanup.enter_context(Cluster(version=version, feature_gates=gates))
        nodes = demo_nodes()
        with step(f"Add {len(nodes)} simulated nodes"):
            cluster.add_nodes(nodes)
        with step("Install the chart with helm, and start the webhook and the extender"):
            cluster.install()
        yield cluster


if __name__ == "__main__":
    main(prog_name="python -m sandbox")
