"""Node objects with no machine behind them."""

import itertools
from collections.abc import Iterable, Mapping

from sandbox.api import Object

# Round trips in ms.
EDGE_DELAYS = {
    ("edge-1", "edge-2"): 4,
    ("edge-1", "edge-3"): 18,
    ("edge-1", "edge-4"): 35,
    ("edge-2", "edge-3"): 15,
    ("edge-2", "edge-4"): 32,
    ("edge-3", "edge-4"): 20,
}


def node(
    name: str,
    labels: Mapping[str, str] | None = None,
    cpu: str = "8",
    memory: str = "32Gi",
    gpus: int = 0,
    pods: int = 110,
    taints: Iterable[Mapping[str, str]] = (),
) -> Object:
    """A Ready node. Taints are given as in the API: `{"key": ..., "effect": ...}`."""
    resources = {"cpu": cpu, "memory": memory, "ephemeral-storage": "100Gi", "pods": str(pods)}
    if gpus:
        resources["nvidia.com/gpu"] = str(gpus)
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", **(labels or {})},
        },
        "spec": {"taints": [dict(taint) for taint in taints]},
        "status": {
            "capacity": resources,
            "allocatable": dict(resources),
            "conditions": [{"type": "Ready", "status": "True", "reason": "Simulated"}],
            "nodeInfo": {"kubeletVersion": "simulated"},
        },
    }


def rtt_labels(name: str, delays: Mapping[tuple[str, str], float]) -> dict[str, str]:
    """A node's labels for the pairs that start with it, from {(one, other): ms}."""
    listed: dict[str, list[str]] = {}
    for (one, other), ms in delays.items():
        if one == name:
            listed.setdefault(f"rtt-{ms}", []).append(other)
    return {key: "_".join(others) for key, others in listed.items()}


def demo_nodes() -> list[Object]:
    """Two blocks of two racks of four GPU nodes, `cloud-a1-1` to `cloud-b2-4`, and four small edge nodes."""
    cloud = [_cloud_node(*place) for place in itertools.product("ab", (1, 2), (1, 2, 3, 4))]
    return cloud + [_edge_node(f"edge-{number}") for number in (1, 2, 3, 4)]


def _cloud_node(block: str, rack: int, slot: int) -> Object:
    labels = {
        "kubernetes.io/role": "cloud",
        "topology.kubernetes.io/region": "central",
        "topology.kubernetes.io/zone": "central-1",
        "topology.gke.io/cluster": f"block-{block}",
        "topology.gke.io/rack": f"rack-{block}{rack}",
        "topology.gke.io/host": f"host-{block}{rack}-{slot}",
    }
    return node(f"cloud-{block}{rack}-{slot}", labels, gpus=4)


def _edge_node(name: str) -> Object:
    return node(name, rtt_labels(name, EDGE_DELAYS), cpu="2", memory="4Gi")
