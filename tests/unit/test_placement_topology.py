import pytest

from webhook.placement.nodes import NodeInfo
from webhook.placement.topology import Topology

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
GKE, OLD_GKE, AWS = "cloud.google.com/gce-topology-", "topology.gke.io/", "topology.k8s.aws/network-node-layer-"
OCI, FABRIC, NVIDIA = "oci.oraclecloud.com/", "fabric.topograph.run/tier-", "network.topology.nvidia.com/"
CLIQUE = "nvidia.com/gpu.clique"
NO_RDMA = {f"{OCI}rdma.{part}_id": "no-imds-data" for part in ("hpc_island", "network_block", "local_block", "host")}
OCI_HOST = {OCI + "host.network_block_id": "host-b", OCI + "host.rack_id": "host-r"}


def topology(keys=(), **nodes):
    made = Topology(keys)
    for name, labels in nodes.items():
        made.set_node(name, NodeInfo(name, labels, (), {}))
    return made


@pytest.mark.parametrize(
    ("labels", "levels"),
    [
        ({}, {}),
        ({ZONE: "z", REGION: "eu"}, {"region": "eu", "zone": "z"}),
        ({GKE + "host": "h", GKE + "block": "b", GKE + "subblock": "r"}, {"block": "b", "rack": "r", "machine": "h"}),
        ({OLD_GKE + "cluster": "b", OLD_GKE + "rack": "r", ZONE: "z"}, {"zone": "z", "block": "b", "rack": "r"}),
        ({AWS + "1": "top", AWS + "2": "b", AWS + "3": "r"}, {"tier-2": "top", "block": "b", "rack": "r"}),
        (
            {AWS + "1": "top", AWS + "2": "mid", AWS + "3": "b", AWS + "4": "r"},
            {"tier-3": "top", "tier-2": "mid", "block": "b", "rack": "r"},
        ),
        (
            {OCI + "rdma.hpc_island_id": "i", OCI + "rdma.network_block_id": "b", OCI + "rdma.local_block_id": "r"},
            {"tier-2": "i", "block": "b", "rack": "r"},
        ),
        ({OCI + "host.network_block_id": "b", OCI + "host.rack_id": "r"}, {"block": "b", "rack": "r"}),
        ({FABRIC + "0": "r", FABRIC + "1": "b", FABRIC + "10": "far"}, {"tier-10": "far", "block": "b", "rack": "r"}),
        (
            {NVIDIA + "spine": "b", NVIDIA + "leaf": "r", NVIDIA + "accelerator": "a"},
            {"block": "b", "rack": "r", "accelerator": "a"},
        ),
        ({OLD_GKE + "rack": "", ZONE: ""}, {"zone": '""', "rack": '""'}),
        ({FABRIC + "0": "r", FABRIC + "1": ""}, {"block": '""', "rack": "r"}),
        ({OLD_GKE + "rack": "r", CLIQUE: "u.1"}, {"rack": "r", "accelerator": "u.1"}),
        (NO_RDMA, {}),
        (NO_RDMA | OCI_HOST, {"block": "host-b", "rack": "host-r"}),
        (NO_RDMA | OCI_HOST | {OCI + "rdma.network_block_id": "b"}, {"block": "b", "rack": "host-r"}),
        (NO_RDMA | OCI_HOST | {OCI + "rdma.local_block_id": "r"}, {"block": "host-b", "rack": "r"}),
    ],
)
def test_levels_are_detected_coarse_to_fine(labels, levels):
    found = topology(n=labels)

    assert list(zip(found.levels, found.path("n"), strict=True)) == [*levels.items(), ("node", "n")]


def test_old_and_new_gke_keys_name_the_same_levels():
    found = topology(
        old={OLD_GKE + "cluster": "b", OLD_GKE + "rack": "r"}, new={GKE + "block": "b", GKE + "subblock": "r"}
    )

    assert found.domains("rack") == {"old": ("b", "r"), "new": ("b", "r")}


def test_a_domain_is_its_whole_path():
    found = topology(**{block: {OLD_GKE + "cluster": block, OLD_GKE + "rack": "r1"} for block in "ab"})

    assert found.domains("rack") == found.domains(OLD_GKE + "rack") == {"a": ("a", "r1"), "b": ("b", "r1")}


def test_nodes_that_lack_a_label_share_nothing_at_that_level():
    found = topology(racked={ZONE: "z", OLD_GKE + "rack": "r"}, one={ZONE: "z"}, other={ZONE: "z"}, bare={})

    assert list(found.domains("rack")) == ["racked"]
    assert set(found.domains("zone")) == {"racked", "one", "other"}
    assert found.path("one")[:1] == found.path("other")[:1] != found.path("bare")[:1]
    assert found.path("one")[:2] != found.path("other")[:2]


@pytest.mark.parametrize(
    ("level", "domain"),
    [
        ("rack", ("h", "r")),
        ("example.com/hall", ("h",)),
        ("zone", ("z",)),
        ("pool", ("p",)),
        ("block", None),
        ("node", ("n",)),
    ],
)
def test_within_takes_configured_levels_detected_ones_and_any_label(level, domain):
    labels = {"example.com/hall": "h", "example.com/rack": "r", ZONE: "z", "pool": "p"}

    assert topology(["example.com/hall", "example.com/rack"], n=labels).domains(level).get("n") == domain


@pytest.mark.parametrize("keys", [(), [OCI + "rdma.local_block_id"], [ZONE]])
@pytest.mark.parametrize("level", ["rack", "machine", *NO_RDMA])
def test_nodes_of_which_oci_has_no_data_share_nothing(keys, level):
    found = topology(keys, one=NO_RDMA, other=NO_RDMA)

    assert (found.domains(level), found.levels) == ({}, ("node",))


@pytest.mark.parametrize(("keys", "key"), [((), ZONE), (["pool"], "pool"), ((), "pool")])
def test_an_empty_value_is_a_domain(keys, key):
    found = topology(keys, one={key: ""}, other={key: ""}, named={key: "x"}, bare={})

    assert found.domains(key) == {"one": ('""',), "other": ('""',), "named": ("x",)}


def test_a_clique_is_one_domain_across_racks():
    found = topology(**{rack: {OLD_GKE + "rack": rack, CLIQUE: "u.1"} for rack in "ab"})

    assert found.domains(CLIQUE) == {"a": ("u.1",), "b": ("u.1",)}
