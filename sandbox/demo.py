"""What `make demo` shows."""

from rich.console import Console

from sandbox.cluster import Cluster


def run(cluster: Cluster, console: Console) -> None:
    console.print(cluster.kubectl("get", "pods", "--all-namespaces", "-o", "wide").stdout, soft_wrap=True)
