"""`python -m sandbox.real up` and `python -m sandbox.real demo`."""

from collections.abc import Iterator
from contextlib import contextmanager

import click

from sandbox import terminal
from sandbox.real import demo, host, images, layout
from sandbox.real.cluster import RealCluster
from sandbox.terminal import console, step


@click.group()
def main() -> None:
    """A throwaway Kubernetes cluster with real nodes and closeknit installed. It needs root."""


@main.command()
def up() -> None:
    """Keep the cluster up until Ctrl-C."""
    with _prepared_cluster() as cluster:
        cluster.add_volume("volume")
        terminal.stay_up(cluster)


@main.command("demo")
def run_demo() -> None:
    """Train a model, cut a node's power, show what happened, and clean up."""
    with _prepared_cluster() as cluster:
        demo.run(cluster, console)


@contextmanager
def _prepared_cluster() -> Iterator[RealCluster]:
    with terminal.session() as cleanup:
        host.prepare()
        terminal.download()
        with step("Build the nodes' system from Debian's packages (slow only the first time)"):
            images.system()
        with step("Build closeknit's image"):
            images.closeknit()
        with step("Build an image with TensorFlow (slow only the first time)"):
            tensorflow = images.tensorflow()
        with step("Start the control plane and CoreDNS"):
            cluster = cleanup.enter_context(RealCluster([tensorflow]))
        cluster.add_image(images.idle("tensorflow/serving"))
        with step(f"Boot {len(layout.NODES)} nodes, each with containerd, a kubelet and kube-proxy"):
            layout.add_nodes(cluster)
        with step("Install the chart with helm, and wait for its pods"):
            cluster.install(layout.VALUES)
        yield cluster


if __name__ == "__main__":
    main(prog_name="python -m sandbox.real")
