"""Reads a node's place in the network from its labels."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.model.intent import NAMED_LEVELS


class Step(NamedTuple):
    """One level of a node's place."""

    height: float  # orders the levels: the coarsest is the highest
    level: str
    key: str
    value: str


Place = tuple[Step, ...]

_OCI, _NVIDIA = "oci.oraclecloud.com/", "network.topology.nvidia.com/"
_TIERS = re.compile(r"(?:fabric\.topograph\.run/|network\.topology\.nvidia\.com/)tier-([0-9]{1,2})")
_AWS_LAYERS = re.compile(r"topology\.k8s\.aws/network-node-layer-([0-9]{1,2})")

# Each provider's switches, from the closest up. A node's first provider counts.
_FABRICS = (
    ("cloud.google.com/gce-topology-subblock", "cloud.google.com/gce-topology-block"),
    ("topology.gke.io/rack", "topology.gke.io/cluster"),
    (_OCI + "rdma.local_block_id", _OCI + "rdma.network_block_id", _OCI + "rdma.hpc_island_id"),
    (_OCI + "host.rack_id", _OCI + "host.network_block_id"),
    (_NVIDIA + "leaf", _NVIDIA + "spine", _NVIDIA + "core"),
)
_OTHER_LEVELS = (
    (201, "region", ("topology.kubernetes.io/region",)),
    (200, "zone", ("topology.kubernetes.io/zone",)),
    (
        -1,
        "accelerator",
        ("accelerator.topograph.run/domain", _NVIDIA + "accelerator", "topology.k8s.aws/ultraserver-id"),
    ),
    (-2, "machine", ("cloud.google.com/gce-topology-host", "topology.gke.io/host", _OCI + "rdma.host_id")),
)


def detected_place(labels: Mapping[str, str]) -> Place:
    steps = [
        Step(tier, {0: "rack", 1: "block"}.get(tier, f"tier-{tier}"), key, labels[key])
        for tier, key in _fabric(labels).items()
    ]
    for height, level, keys in _OTHER_LEVELS:
        if key := next((key for key in keys if labels.get(key)), ""):
            steps.append(Step(height, level, key, labels[key]))
    return tuple(sorted(steps, reverse=True))


def configured_place(labels: Mapping[str, str], keys: Sequence[str]) -> Place:
    """A key keeps its well-known level's name, or takes its own last word, as example.com/rack does."""
    known = {step.key: step.level for step in detected_place(labels)}
    steps = []
    for position, key in enumerate(keys):
        if labels.get(key):
            word = key.rpartition("/")[2]
            steps.append(Step(-position, known.get(key, word if word in NAMED_LEVELS else key), key, labels[key]))
    return tuple(steps)


def _fabric(labels: Mapping[str, str]) -> dict[int, str]:
    """Tier, 0 being the closest, to the label that names its switch."""
    for keys in _FABRICS:
        if found := {tier: key for tier, key in enumerate(keys) if labels.get(key)}:
            return found
    if tiers := _numbered(_TIERS, labels):
        return tiers
    # AWS counts from the top, and how deep it goes depends on the instance type. Three is the least.
    layers = _numbered(_AWS_LAYERS, labels)
    return {max(3, *layers) - layer: key for layer, key in layers.items()}


def _numbered(pattern: re.Pattern[str], labels: Mapping[str, str]) -> dict[int, str]:
    return {int(match[1]): key for key, value in labels.items() if value and (match := pattern.fullmatch(key))}
