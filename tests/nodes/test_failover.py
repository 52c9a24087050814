"""Power cuts under a backed-up pod. Only the agents know the delays, and Kubernetes keeps its own timeouts."""

from concurrent.futures import ThreadPoolExecutor

from sandbox.chart import NAMESPACE
from sandbox.real import observing
from sandbox.waiting import wait_for
from tests import builders
from tests.nodes.support import servers
from webhook.model import keys

# The only other node within 10 ms.
NEIGHBOUR = {"edge-1": "edge-2", "cloud-1": "cloud-2", "cloud-2": "cloud-1"}


def active_scheduler_node(cluster):
    """The node of the kube-scheduler that leads."""
    holder = cluster.api.get("Lease", "closeknit-scheduler", NAMESPACE)["spec"]["holderIdentity"]
    (pod,) = (pod for pod in servers(cluster, "scheduler") if holder.startswith(pod["metadata"]["name"]))
    return pod["spec"]["nodeName"]


def nodes_of(cluster, component):
    return {pod["spec"]["nodeName"] for pod in servers(cluster, component)}


def call_every_webhook(cluster, tenant):
    """A burst, as on a busy cluster. Any connection that the API server keeps from it may lead to the dead node."""
    path = cluster.api.path("Pod", None, tenant.namespace) + "?dryRun=All"
    trial = builders.pod("trial", max_delay="node/edge-1=10ms")
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda _: cluster.api.request("POST", path, trial), range(32)))


def fail_over(cluster, tenant, name):
    node, backup = cluster.nodes[name], NEIGHBOUR[name]
    # The backup node has room for it once, so the kubelet would reject it if the placeholder were still there.
    tenant.create(builders.deployment("near", cpu="1200m", max_delay=f"node/{name}=10ms"))
    pod = observing.backed_up(cluster.api, tenant.namespace, "app=near")
    assert (pod["spec"]["nodeName"], pod["metadata"]["annotations"][keys.BACKUP_NODE]) == (name, backup)

    call_every_webhook(cluster, tenant)
    try:
        tainted, running, replacement = observing.failover(cluster.api, pod, node.cut_power)
    finally:
        print(cluster.report(tenant.namespace), cluster.report(NAMESPACE))
        node.power_on()
        wait_for(lambda: all(observing.is_true(p, "Ready") for p in servers(cluster)), "the servers to be back", 120)

    print(f"\n{name}: tainted after {tainted:.1f} s, running again {running - tainted:.1f} s later")
    assert replacement["spec"]["nodeName"] == backup
    assert running - tainted <= 30
    # A kubelet says OutOfcpu, or the like, of a pod that it rejects.
    events = cluster.api.list("Event", tenant.namespace) + cluster.api.list("Event", NAMESPACE)
    assert [event["message"] for event in events if event["reason"].startswith(("OutOf", "UnexpectedAdm"))] == []
    assert [pod["status"]["phase"] for pod in tenant.pods()] == ["Running"]
    again = observing.backed_up(cluster.api, tenant.namespace, "app=near")
    assert again["metadata"]["annotations"][keys.BACKUP_NODE] == name


def test_a_pod_runs_again_within_its_bound_and_is_backed_up_when_the_node_returns(cluster, tenant):
    assert "edge-1" not in nodes_of(cluster, "webhook,scheduler")

    fail_over(cluster, tenant, "edge-1")


def test_also_when_the_node_ran_a_webhook(cluster, tenant):
    name = NEIGHBOUR[active_scheduler_node(cluster)]
    assert name in nodes_of(cluster, "webhook")

    fail_over(cluster, tenant, name)


def test_also_when_the_node_ran_the_active_scheduler_and_a_webhook(cluster, tenant):
    name = active_scheduler_node(cluster)
    assert name in nodes_of(cluster, "webhook")

    fail_over(cluster, tenant, name)

    assert active_scheduler_node(cluster) == NEIGHBOUR[name]
