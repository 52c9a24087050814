"""`python -m sandbox.real up`, `demo` and `build`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from sandbox import terminal
from sandbox.real import demo, host, images, layout
from sandbox.real.cluster import RealCluster
from sandbox.real.images import Image
from sandbox.terminal import console, step
from sandbox.volumes import EXAMPLE_VOLUMES

_FRAMEWORKS: dict[str, Callable[[], list[Image]]] = {
    "TensorFlow": lambda: [images.tensorflow()],
    "PyTorch and JAX": images.pytorch_and_jax,
}


@click.group()
def main() -> None:
    """A throwaway Kubernetes cluster with real nodes and closeknit installed. It needs root."""


@main.command()
def up() -> None:
    """Keep the cluster up until Ctrl-C."""
    with _prepared_cluster(*_FRAMEWORKS) as cluster:
        for name in EXAMPLE_VOLUMES:
            cluster.add_volume(name)
        terminal.stay_up(cluster)


@main.command("demo")
def run_demo() -> None:
    """Train a model, cut a node's power, show what happened, and clean up."""
    with _prepared_cluster("TensorFlow") as cluster:
        demo.run(cluster, console)


@main.command()
def build() -> None:
    """Build and unpack the images ahead of time, so that the tests need not."""
    with terminal.session():
        _build_system()
        for framework in _FRAMEWORKS:
            built = _build_framework(framework)
            with step("Unpack it for the nodes"), RealCluster(built):
                pass


def _build_system() -> None:
    host.prepare()
    terminal.download()
    with step("Build the nodes' system from Debian's packages (slow only the first time)"):
        images.system()
    with step("Build closeknit's image"):
        images.closeknit()


def _build_framework(name: str) -> list[Image]:
    with step(f"Build an image with {name} (slow only the first time)"):
        return _FRAMEWORKS[name]()


@contextmanager
def _prepared_cluster(*frameworks: str) -> Iterator[RealCluster]:
    with terminal.session() as cleanup:
        _build_system()
        preloaded = [image for name in frameworks for image in _build_framework(name)]
        with step("Start the control plane and CoreDNS"):
            cluster = cleanup.enter_context(RealCluster(preloaded))
        cluster.add_image(images.idle("tensorflow/serving"))
        with step(f"Boot {len(layout.NODES)} nodes, each with containerd, a kubelet and kube-proxy"):
            layout.add_nodes(cluster)
        with step("Install the chart with helm, and wait for its pods"):
            cluster.install(layout.VALUES)
        yield cluster


if __name__ == "__main__":
    main(prog_name="python -m sandbox.real")
