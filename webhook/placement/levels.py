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
    value: str  # may be empty


Place = tuple[Step, ...]

GPU_CLIQUE = "nvidia.com/gpu.clique"

_NO_DATA = "no-imds-data"  # what OCI's labeller writes where it has no value
_OCI, _NVIDIA = "oci.oraclecloud.com/", "network.topology.nvidia.com/"
_TIERS = re.compile(r"(?:fabric\.topograph\.run/|network\.topology\.nvidia\.com/)tier-([0-9]{1,2})")
_AWS_LAYERS = re.compile(r"topology\.k8s\.aws/network-node-layer-([0-9]{1,2})")

# Each provider's label keys, with their tiers. The first provider on a node counts, and its last key for a tier.
_FABRICS = (
    {"cloud.google.com/gce-topology-subblock": 0, "cloud.google.com/gce-topology-block": 1},
    {"topology.gke.io/rack": 0, "topology.gke.io/cluster": 1},
    {
        _OCI + "host.rack_id": 0,
        _OCI + "host.network_block_id": 1,
        _OCI + "rdma.local_block_id": 0,
        _OCI + "rdma.network_block_id": 1,
        _OCI + "rdma.hpc_island_id": 2,
    },
    {_NVIDIA + "leaf": 0, _NVIDIA + "spine": 1, _NVIDIA + "core": 2},
)
_OTHER_LEVELS = (
    (201, "region", ("topology.kubernetes.io/region",)),
    (200, "zone", ("topology.kubernetes.io/zone",)),
    (
        -1,
        "accelerator",
        ("accelerator.topograph.run/domain", _NVIDIA + "accelerator", "topology.k8s.aws/ultraserver-id", GPU_CLIQUE),
    ),
    (-2, "machine", ("cloud.google.com/gce-topology-host", "topology.gke.io/host", _OCI + "rdma.host_id")),
)


def has_domain(labels: Mapping[str, str], key: str) -> bool:
    """An empty value is a domain like any other, as it is for a topologyKey."""
    return key in labels and labels[key] != _NO_DATA


def domain_name(value: str) -> str:
    """A label's value as it is written in a path or a message. No real value has quotes."""
    return value or '""'


def detected_place(labels: Mapping[str, str]) -> Place:
    steps = [
        Step(tier, {0: "rack", 1: "block"}.get(tier, f"tier-{tier}"), key, labels[key])
        for tier, key in _fabric(labels).items()
    ]
    for height, level, keys in _OTHER_LEVELS:
        if key := next((key for key in keys if has_domain(labels, key)), ""):
            steps.append(Step(height, level, key, labels[key]))
    return tuple(sorted(steps, reverse=True))


def configured_place(labels: Mapping[str, str], keys: Sequence[str]) -> Place:
    """A key keeps its well-known level's name, or takes its own last word, as example.com/rack does."""
    known = {step.key: step.level for step in detected_place(labels)}
    steps = []
    for position, key in enumerate(keys):
        if has_domain(labels, key):
            word = key.rpartition("/")[2]
            steps.append(Step(-position, known.get(key, word if word in NAMED_LEVELS else key), key, labels[key]))
    return tuple(steps)


def _fabric(labels: Mapping[str, str]) -> dict[int, str]:
    """Tier, 0 being the closest, to the label that names its switch."""
    for fabric in _FABRICS:
        if found := {tier: key for key, tier in fabric.items() if has_domain(labels, key)}:
            return found
    if tiers := _numbered(_TIERS, labels):
        return tiers
    # AWS counts from the top, and how deep it goes depends on the instance type. Three is the least.
    layers = _numbered(_AWS_LAYERS, labels)
    return {max(3, *layers) - layer: key for layer, key in layers.items()}


def _numbered(pattern: re.Pattern[str], labels: Mapping[str, str]) -> dict[int, str]:
    return {int(match[1]): key for key in labels if (match := pattern.fullmatch(key)) and has_domain(labels, key)}
