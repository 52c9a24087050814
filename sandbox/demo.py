"""Applies the examples with kubectl, and shows what the control plane did with them."""

import yaml
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sandbox.api import Object
from sandbox.cluster import Cluster
from sandbox.environment import resolve_env
from sandbox.nodes import EDGE_DELAYS
from sandbox.paths import REPOSITORY
from sandbox.waiting import wait_for

_RACK = "topology.gke.io/rack"


def run(cluster: Cluster, console: Console) -> None:
    stock = _job_without_closeknit(cluster, console)
    pods = _apply(cluster, console, "indexed-job.yaml", "job-name=mnist", count=4)
    _show_variables(console, pods)
    _show_racks(cluster, console, {"closeknit": pods, "stock scheduler": stock})
    _apply(cluster, console, "near-a-node.yaml", "app=detector", count=1)
    _show_bound(cluster, console)


def _job_without_closeknit(cluster: Cluster, console: Console) -> list[Object]:
    job = yaml.safe_load((REPOSITORY / "examples" / "indexed-job.yaml").read_text())
    job["metadata"]["name"] = "stock"
    del job["spec"]["template"]["metadata"]
    with console.status("Placing the example job without its label, for comparison"):
        cluster.kubectl("apply", "-f", "-", stdin=yaml.safe_dump(job))
        pods = _placed(cluster, "job-name=stock", count=4)
        cluster.kubectl("delete", "job", "stock", "--cascade=foreground", "--wait")
    return pods


def _apply(cluster: Cluster, console: Console, example: str, labels: str, count: int) -> list[Object]:
    console.print(f"\n[bold]$ kubectl apply -f examples/{example}")
    console.print(Text(cluster.kubectl("apply", "-f", REPOSITORY / "examples" / example).stdout.strip()))
    with console.status("Waiting for its pods to be placed"):
        return _placed(cluster, labels, count)


def _placed(cluster: Cluster, labels: str, count: int) -> list[Object]:
    def bound() -> list[Object] | None:
        pods = [pod for pod in cluster.api.list("Pod", "default", labels) if pod["spec"].get("nodeName")]
        return sorted(pods, key=lambda pod: pod["metadata"]["name"]) if len(pods) == count else None

    return wait_for(bound, f"{count} pods with {labels} to be placed")


def _show_variables(console: Console, pods: list[Object]) -> None:
    console.print("\nEach pod got its variables:")
    for pod in pods:
        env = resolve_env(pod, pod["spec"]["containers"][0])
        name = pod["metadata"]["name"]
        console.print(f"\n  [bold]{name}[/]  POD_TASK={env['POD_TASK']}  POD_INDEX={env['POD_INDEX']}")
        console.print(Text(f"  TF_CONFIG={env['TF_CONFIG']}", style="dim"), soft_wrap=True)


def _show_racks(cluster: Cluster, console: Console, placements: dict[str, list[Object]]) -> None:
    racks = {node["metadata"]["name"]: node["metadata"]["labels"].get(_RACK) for node in cluster.api.list("Node")}
    names = sorted({rack for rack in racks.values() if rack})
    table = Table("Placed by", *names, "Racks", box=None, padding=(0, 0, 0, 2))
    for scheduler, pods in placements.items():
        used = [racks[pod["spec"]["nodeName"]] for pod in pods]
        table.add_row(scheduler, *("■" * used.count(rack) or "·" for rack in names), str(len(set(used))))
    console.print("\nWhere its four workers landed, and where the stock scheduler put the same job:\n")
    console.print(table)


def _show_bound(cluster: Cluster, console: Console) -> None:
    def covered() -> tuple[Object, str] | None:
        (pod,) = cluster.api.list("Pod", "default", "app=detector")
        for condition in pod["status"].get("conditions", ()):
            if condition["type"] == "closeknit.io/BackedUp" and condition["status"] == "True":
                return pod, condition["message"]
        return None

    with console.status("Waiting for its backup room"):
        pod, backup = wait_for(covered, "the pod's backup room")
    delays = {"edge-1": 0} | {far: ms for (near, far), ms in EDGE_DELAYS.items() if near == "edge-1"}
    node = pod["spec"]["nodeName"]
    bound = pod["metadata"]["annotations"]["closeknit.io/max-delay"]
    console.print(f"\nRound trips to edge-1: {', '.join(f'{name} {ms} ms' for name, ms in delays.items())}.")
    console.print(f"With {bound}, the pod landed on [bold]{node}[/], at {delays[node]} ms. {backup}\n")
