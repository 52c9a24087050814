"""Where the real scheduler puts the chart's servers. Their images are replaced, so that no process has to start."""

import json

import pytest

from sandbox.chart import NAMESPACE, RELEASE
from sandbox.cluster import Cluster
from sandbox.errors import SandboxError
from sandbox.nodes import node
from sandbox.paths import CHART
from sandbox.waiting import wait_for
from tests.builders import pod
from tests.e2e.tenant import Tenant
from webhook.extender.own_pods import guard_pod
from webhook.model import keys
from webhook.scheduling.actions import Guard

SERVERS = ("scheduler", "webhook")
SIMULATED = ("--set=image.repository=pause", "--set=scheduler.image.repository=pause")
CORDON = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
CONTROL_PLANE = {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"}
POOL = {"key": "pool", "value": "system", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def shared():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def tenant(shared):
    made = Tenant(shared)
    yield made
    made.clear()


@pytest.fixture
def cluster(shared, tenant):
    yield shared
    shared.helm("uninstall", RELEASE, "-n", NAMESPACE, "--no-hooks", "--ignore-not-found")
    wait_for(lambda: not shared.api.request("DELETE", shared.api.path("Pod", None, NAMESPACE))["items"], "no servers")


def install(cluster, **values):
    flags = ("-n", NAMESPACE, "--create-namespace", "--wait", "--timeout=60s", *SIMULATED)
    cluster.helm("upgrade", "--install", RELEASE, CHART, *flags, "-f", "-", stdin=json.dumps(values))


def replicas(cluster, server):
    found = cluster.api.list("Pod", NAMESPACE, {keys.COMPONENT: server})
    return [each for each in found if "deletionTimestamp" not in each["metadata"]]


def expect(cluster, *nodes):
    """Waits until each server has a replica on each of these nodes. "" stands for one that is unschedulable."""

    def place(replica):
        refused = any(condition["type"] == "PodScheduled" for condition in replica["status"].get("conditions", []))
        return replica["spec"].get("nodeName", "" if refused else "untried")

    def as_expected():
        return all(sorted(map(place, replicas(cluster, server))) == sorted(nodes) for server in SERVERS)

    wait_for(as_expected, f"the replicas to be on {nodes}", 30)


def requiring(*rules, field="matchExpressions"):
    """Values with a node affinity that any one of the rules meets."""
    terms = [{field: [{"key": key, "operator": operator, "values": values}]} for key, operator, *values in rules]
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def drain(cluster, name):
    cluster.api.patch("Node", name, {"spec": {"taints": [CORDON]}})  # as the node lifecycle controller would
    cluster.kubectl("drain", name, "--delete-emptydir-data", "--timeout=40s")


def uncordon(cluster, name):
    cluster.api.patch("Node", name, {"spec": {"taints": None, "unschedulable": None}})


def test_on_two_nodes_the_replicas_are_apart_after_a_rollout_and_after_a_drain(cluster):
    cluster.add_nodes([node("a", {"kubernetes.io/role": "cloud"}, cpu="64"), node("b", cpu="2")])
    install(cluster)
    expect(cluster, "a", "b")

    install(cluster, image={"tag": "next"})
    expect(cluster, "a", "b")

    drain(cluster, "a")
    expect(cluster, "", "b")
    refusal = cluster.kubectl("drain", "b", "--delete-emptydir-data", "--dry-run=server", "--timeout=2s", check=False)
    assert "disruption budget" in refusal.stdout + refusal.stderr

    uncordon(cluster, "a")
    expect(cluster, "a", "b")


@pytest.mark.slow
def test_on_the_hosts_network_a_rollout_needs_no_spare_node_and_too_few_nodes_are_refused(cluster):
    cluster.add_nodes([node("a")])
    with pytest.raises(SandboxError, match=r"only 1 can take one: lower webhook\.replicas"):
        install(cluster, webhook={"hostNetwork": True})
    cluster.add_nodes([node("b")])
    install(cluster, webhook={"hostNetwork": True})

    install(cluster, webhook={"hostNetwork": True}, image={"tag": "next"})

    cluster.kubectl("-n", NAMESPACE, "rollout", "status", "deployment/closeknit-webhook", "--timeout=60s")
    expect(cluster, "a", "b")


@pytest.mark.slow
def test_a_lost_nodes_replicas_go_to_a_third(cluster):
    cluster.add_nodes([node("a"), node("b")])
    install(cluster)
    cluster.add_nodes([node("edge", {"node-role.kubernetes.io/edge": ""})])

    cluster.api.patch("Node", "a", {"spec": {"taints": [{"key": "out", "effect": "NoExecute"}]}})

    expect(cluster, "b", "edge")


@pytest.mark.slow
@pytest.mark.parametrize(
    "others",
    [[], [node("control", taints=[CONTROL_PLANE]), node("windows", {"kubernetes.io/os": "windows"})]],
    ids=["alone", "beside nodes that cannot take them"],
)
def test_one_node_takes_every_replica_and_can_be_drained(cluster, others):
    cluster.add_nodes([node("only"), *others])

    install(cluster)
    expect(cluster, "only", "only")

    drain(cluster, "only")
    expect(cluster, "", "")


@pytest.mark.slow
def test_an_upgrade_spreads_them_over_a_cluster_that_has_grown(cluster):
    cluster.add_nodes([node("a")])
    install(cluster)
    cluster.add_nodes([node("b")])

    install(cluster)

    expect(cluster, "a", "b")
    assert len(cluster.api.list("PodDisruptionBudget", NAMESPACE)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("second", "values", "counts"),
    [
        (node("b", taints=[POOL]), {}, False),
        (node("b", taints=[POOL | {"effect": "PreferNoSchedule"}]), {}, True),
        (node("b", taints=[POOL]), {"tolerations": [POOL]}, True),
        (node("b", taints=[POOL]), {"tolerations": [{"operator": "Exists"}]}, True),
        (node("b", taints=[POOL]), {"tolerations": [POOL | {"value": "other"}]}, False),
        (node("b", taints=[POOL]), {"tolerations": [POOL | {"effect": "NoExecute"}]}, False),
        (node("b", taints=[POOL, CONTROL_PLANE]), {"tolerations": [POOL]}, False),
        (node("b", taints=[CONTROL_PLANE]), {"tolerations": [CONTROL_PLANE]}, True),
        (node("b") | {"spec": {"unschedulable": True}}, {}, False),
        (node("b"), {"nodeSelector": {"servers": ""}}, False),
        (node("b", {"servers": ""}), {"nodeSelector": {"servers": ""}}, True),
        (node("b"), requiring(("servers", "Exists")), False),
        (node("b"), requiring(("servers", "In", "")), False),
        (node("b", {"size": "9"}), requiring(("size", "DoesNotExist")), False),
        (node("b", {"size": "9"}), requiring(("size", "NotIn", "8")), True),
        (node("b", {"size": "10"}), requiring(("servers", "Exists"), ("size", "Gt", "9")), True),
        (node("b", {"size": "big"}), requiring(("servers", "Exists"), ("size", "Lt", "9")), False),
        (node("b"), requiring(("metadata.name", "NotIn", "b"), field="matchFields"), False),
    ],
)
def test_a_replica_waits_only_for_a_node_that_it_may_use(cluster, second, values, counts):
    cluster.add_nodes([node("a", {"servers": ""}), second])

    rendered = cluster.helm("template", RELEASE, CHART, "--dry-run=server", "-f", "-", stdin=json.dumps(values)).stdout

    assert rendered.count("nodeTaintsPolicy: Ignore") == rendered.count("kind: PodDisruptionBudget") == 2 * counts


@pytest.mark.slow
@pytest.mark.parametrize(
    ("cloud", "edges"),
    [
        ([{"kubernetes.io/role": "cloud"}, {"node-role.kubernetes.io/cloud": ""}], [{}]),
        (
            [{}, {"openyurt.io/is-edge-worker": "false"}],
            [
                {"node-role.kubernetes.io/edge": ""},
                {"openyurt.io/is-edge-worker": "true"},
                {"kubernetes.io/role": "edge"},
            ],
        ),
    ],
    ids=["the cloud is labelled", "the edge is labelled"],
)
def test_they_prefer_a_small_cloud_node_to_a_large_one_at_the_edge(cluster, cloud, edges):
    cluster.add_nodes(node(f"cloud-{n}", labels, cpu="1", memory="2Gi") for n, labels in enumerate(cloud))
    cluster.add_nodes(node(f"edge-{n}", labels, cpu="64") for n, labels in enumerate(edges))

    install(cluster)

    expect(cluster, "cloud-0", "cloud-1")


@pytest.mark.slow
def test_a_replica_waits_for_a_full_node_and_evicts_nobody(cluster, tenant):
    cluster.add_nodes([node("full", cpu="2")])
    tenant.create(pod("filler", cpu=2, labels={"app": "filler"}))
    tenant.bound("filler", 1)
    cluster.add_nodes([node("roomy")])

    cluster.apply_chart({})

    def waiting():
        said = [made["status"].get("conditions", []) for made in cluster.api.list("Pod", NAMESPACE)]
        return sum("preemptionPolicy=Never" in str(conditions) for conditions in said)

    wait_for(lambda: waiting() == 2, "a replica of each server to wait")
    assert tenant.nodes_of("filler") == ["full"]
    tenant.delete("Pod", "filler")
    expect(cluster, "full", "roomy")


@pytest.mark.slow
def test_no_guard_keeps_them_out_and_no_user_preempts_them(cluster, tenant):
    api = cluster.api
    api.create({"kind": "PriorityClass", "metadata": {"name": "highest"}, "value": 1_000_000_000})
    cluster.add_nodes([node("only", cpu="2")])
    install(cluster)
    guard = guard_pod(Guard("only", "default-scheduler", keys.GUARD_CLASS, (("cpu", 2000),)), "pause", [])
    name = api.request("POST", api.path("Pod", None, NAMESPACE), guard)["metadata"]["name"]
    api.patch("Pod", name, {"status": {"nominatedNodeName": "only"}}, NAMESPACE, "status")

    install(cluster, image={"tag": "next"})
    tenant.create(pod("greedy", cpu=2, labels={"app": "greedy"}, spec={"priorityClassName": "highest"}))

    [refused] = wait_for(lambda: tenant.pods("greedy")[0]["status"].get("conditions"), "an attempt at the pod")
    assert "No preemption victims" in refused["message"]
    expect(cluster, "only", "only")
