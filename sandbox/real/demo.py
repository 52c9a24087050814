"""Trains the all-reduce example in real containers, and then cuts the power under a backed-up pod."""

import math

from rich.console import Console
from rich.table import Table
from rich.text import Text

from sandbox.api import Object
from sandbox.environment import resolve_env
from sandbox.paths import REPOSITORY
from sandbox.real import observing
from sandbox.real.cluster import RealCluster
from sandbox.waiting import wait_for
from webhook.model import keys


def run(cluster: RealCluster, console: Console) -> None:
    _train(cluster, console)
    _fail_over(cluster, console)


def _train(cluster: RealCluster, console: Console) -> None:
    _kubectl(cluster, console, "create configmap scripts --from-file=examples/tensorflow")
    _kubectl(cluster, console, "apply -f examples/tensorflow/all-reduce.yaml")

    def tasks() -> list[Object] | None:
        pods = cluster.api.list("Pod", "default", {keys.JOB: "all-reduce"})
        return pods if len(pods) == 3 and all(pod["spec"].get("nodeName") for pod in pods) else None

    table = Table("Task", "Pod", "Node", "Replicas", "Slope", "Loss", box=None, padding=(0, 0, 0, 2))
    with console.status("Training"):
        pods = wait_for(tasks, "the job's pods to be placed")
        for pod in pods:
            learnt, env = observing.result(cluster, pod), resolve_env(pod, pod["spec"]["containers"][0])
            place = (f"{env['POD_TASK']} {env['POD_INDEX']}", pod["metadata"]["name"], pod["spec"]["nodeName"])
            table.add_row(*place, str(learnt["replicas"]), f"{learnt['slope']:.4f}", f"{learnt['loss']:.4f}")
    for pod in pods:
        _kubectl(cluster, console, f"logs {pod['metadata']['name']} --tail=4")
    console.print("\nAlone, the three tasks would learn the slopes 1, 2 and 3. Together they should learn the mean:\n")
    console.print(table)


def _fail_over(cluster: RealCluster, console: Console) -> None:
    def live_peers() -> int:
        reports = cluster.api.list("NodeDelay")
        return sum(peer["state"] == "live" for report in reports for peer in report.get("status", {}).get("peers", ()))

    with console.status("Waiting for the agents to measure every pair of nodes"):
        wait_for(lambda: live_peers() == math.perm(len(cluster.nodes), 2), "the agents' measurements", 120)
    _kubectl(cluster, console, "get nodedelays")
    _kubectl(cluster, console, "apply -f examples/near-a-node.yaml")
    with console.status("Waiting for its pod and its backup room"):
        pod = observing.backed_up(cluster.api, "default", "app=detector")
    node, annotations = pod["spec"]["nodeName"], pod["metadata"]["annotations"]
    console.print(
        f"\nWith {annotations[keys.MAX_DELAY]}, the pod runs on [bold]{node}[/], "
        f"and has backup room on [bold]{annotations[keys.BACKUP_NODE]}[/]. Cutting the power of {node}:\n"
    )
    with console.status("Waiting for Kubernetes to notice, which takes most of a minute"):
        tainted, running, replacement = observing.failover(cluster.api, pod, cluster.nodes[node].cut_power)
    console.print(f"  {tainted:3.0f} s  Kubernetes taints {node} as unreachable.")
    console.print(f"  {running:3.0f} s  The pod runs again, on [bold]{replacement['spec']['nodeName']}[/].")
    console.print(f"\nThat is {running - tainted:.0f} s after the taint. By default Kubernetes would wait for 300.\n")


def _kubectl(cluster: RealCluster, console: Console, command: str) -> None:
    console.print(f"\n[bold]$ kubectl {command}")
    args = [word.replace("examples/", f"{REPOSITORY}/examples/") for word in command.split()]
    for line in cluster.kubectl(*args).stdout.splitlines():
        console.print(Text(line), no_wrap=True, overflow="ellipsis")
