"""Power cuts and cut links. Only the agents know the delays, and Kubernetes keeps its own timeouts."""

import time
from concurrent.futures import ThreadPoolExecutor

from sandbox.chart import NAMESPACE
from sandbox.real import observing
from sandbox.waiting import wait_for
from tests import builders
from tests.e2e.tenant import throughout
from tests.nodes.support import containers_of, ready, servers
from webhook.model import keys

# The only other node within 10 ms.
NEIGHBOUR = {"edge-1": "edge-2", "cloud-1": "cloud-2", "cloud-2": "cloud-1"}
EDGE = ("edge-1", "edge-2")
CHAIN = {"ingest": "node/edge-1", "detect": "deployment/ingest", "track": "deployment/detect"}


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


def start_one(cluster, tenant, name):
    # The backup node has room for it once, so the kubelet would reject it if the placeholder were still there.
    tenant.create(builders.deployment("near", cpu="1200m", max_delay=f"node/{name}=10ms"))
    pod = observing.backed_up(cluster.api, tenant.namespace, "app=near")
    assert (pod["spec"]["nodeName"], pod["metadata"]["annotations"][keys.BACKUP_NODE]) == (name, NEIGHBOUR[name])
    return pod


def fail_over(cluster, tenant, pod, name, followers=()):
    node, backup = cluster.nodes[name], NEIGHBOUR[name]
    call_every_webhook(cluster, tenant)
    try:
        tainted, running, replacement = observing.failover(cluster.api, pod, node.cut_power)
        started = time.monotonic()
        for follower in followers:
            assert observing.failover(cluster.api, follower, lambda: None).replacement["spec"]["nodeName"] == backup
        print(f"\nits {len(followers)} followers run {time.monotonic() - started:.1f} s after it")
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
    assert {each["status"]["phase"] for each in tenant.pods()} == {"Running"}
    again = observing.backed_up(cluster.api, tenant.namespace, f"app={pod['metadata']['labels']['app']}")
    assert again["metadata"]["annotations"][keys.BACKUP_NODE] == name


def start_chain(cluster, tenant):
    """Each pod is anchored to the one before. They fill most of edge-1, and their backups most of edge-2."""
    for app, anchor in CHAIN.items():
        tenant.create(builders.deployment(app, cpu="400m", max_delay=f"{anchor}=10ms"))
        ready(tenant, app, 1)
    pods = [observing.backed_up(cluster.api, tenant.namespace, f"app={app}") for app in CHAIN]
    assert {(pod["spec"]["nodeName"], pod["metadata"]["annotations"][keys.BACKUP_NODE]) for pod in pods} == {EDGE}
    return pods


def test_a_chain_runs_again_within_its_bounds_and_is_backed_up_when_the_node_returns(cluster, tenant):
    assert "edge-1" not in nodes_of(cluster, "webhook,scheduler")
    head, *followers = start_chain(cluster, tenant)

    fail_over(cluster, tenant, head, "edge-1", followers)


def test_also_when_the_node_ran_a_webhook(cluster, tenant):
    name = NEIGHBOUR[active_scheduler_node(cluster)]
    assert name in nodes_of(cluster, "webhook")

    fail_over(cluster, tenant, start_one(cluster, tenant, name), name)


def test_also_when_the_node_ran_the_active_scheduler_and_a_webhook(cluster, tenant):
    name = active_scheduler_node(cluster)
    assert name in nodes_of(cluster, "webhook")

    fail_over(cluster, tenant, start_one(cluster, tenant, name), name)

    assert active_scheduler_node(cluster) == NEIGHBOUR[name]


def test_a_site_that_is_cut_off_goes_on_untouched(cluster, tenant):
    before, site = start_chain(cluster, tenant), [cluster.nodes[name] for name in EDGE]

    def untouched():
        return [pod["metadata"]["uid"] for app in CHAIN for pod in tenant.pods(app)] == uids

    def has_replacement_room():
        return [observing.is_true(pod, keys.REPLACEMENT_CONDITION) for pod in tenant.pods()]

    uids = [pod["metadata"]["uid"] for pod in before]
    try:
        for node in site:
            node.cut_link()
        wait_for(lambda: observing.is_evicting(cluster.api, "edge-1"), "edge-1 to be tainted", 120)
        throughout(untouched, 25)  # failoverAfter is 20
        # A site comes back node by node, and with the backup node first, a failover is prepared.
        cluster.nodes["edge-2"].restore_link()
        wait_for(lambda: all(has_replacement_room()), "room to be reserved for replacements", 120)
    finally:
        for node in site:
            node.restore_link()
        wait_for(lambda: all(observing.is_true(p, "Ready") for p in servers(cluster)), "the servers to be back", 120)

    # Pods are ready before their node's taint goes, and until then room stays reserved for their replacements.
    wait_for(lambda: not any(has_replacement_room()), "the failover to be called off", 120)
    after = [observing.backed_up(cluster.api, tenant.namespace, f"app={app}") for app in CHAIN]
    assert untouched()
    assert containers_of(after) == containers_of(before)
