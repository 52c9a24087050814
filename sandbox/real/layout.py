"""The nodes of the demo and the tests: a rack in the cloud, and two edge nodes that are far from it."""

from sandbox.real.cluster import RealCluster

_CLOUD = {"kubernetes.io/role": "cloud", "topology.gke.io/rack": "rack-a"}
NODES = {"cloud-1": _CLOUD, "cloud-2": _CLOUD, "edge-1": {}, "edge-2": {}}
# Round trips in ms. No label states them, so closeknit knows only what the agents measure.
DELAYS = {
    ("edge-1", "edge-2"): 4,
    ("edge-1", "cloud-1"): 25,
    ("edge-1", "cloud-2"): 25,
    ("edge-2", "cloud-1"): 25,
    ("edge-2", "cloud-2"): 25,
}
VALUES = {"agent": {"enabled": True}}


def add_nodes(cluster: RealCluster) -> None:
    cluster.add_nodes(NODES)
    for (one, other), ms in DELAYS.items():
        cluster.nodes[one].delay_link(ms, to=cluster.nodes[other])
