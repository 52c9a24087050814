"""closeknit's reading of kube-scheduler's filters, against the nodes that the real one offers."""

import copy
import random
import time

import pytest

from sandbox.cluster import Cluster
from sandbox.waiting import wait_for
from tests.affinity_support import random_nodes, random_pod
from tests.e2e.tenant import Tenant
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.placement.nodes import node_info
from webhook.simulator.api import ApiServer, footprint
from webhook.simulator.defaults import merge_label_keys
from webhook.simulator.kube_scheduler import KubeScheduler

NAMESPACES = ["one", "two"]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        for namespace in NAMESPACES:
            Tenant(cluster, namespace)
        yield cluster


def stand_in(api):
    simulated = ApiServer("closeknit", {}, time)
    kube = KubeScheduler(simulated, [node_info(typed(made, Node)) for made in api.list("Node")])
    for made in api.list("Pod"):
        simulated.put(typed(made, Pod))
    return kube


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_random_pods_are_offered_the_nodes_that_closeknit_foresees(cluster, offered, seed):
    (seen, url), rng, api = offered, random.Random(seed), cluster.api
    cluster.stop_scheduler()
    for kind, namespace in (("Node", None), *(("Pod", name) for name in NAMESPACES)):
        api.request("DELETE", f"{api.path(kind, None, namespace)}?gracePeriodSeconds=0")
    for made in random_nodes(rng, 12):
        api.create(made)
        api.patch("Node", made["metadata"]["name"], {"spec": {"taints": made["spec"].get("taints")}})
    for number in range(6):
        made = random_pod(rng, f"bound-{number}", NAMESPACES)
        made["spec"] |= {"nodeName": f"n{rng.randrange(12)}", "tolerations": [{"operator": "Exists"}]}
        api.create(made)
    kube, foreseen = stand_in(api), {}
    for number in range(100):
        made = random_pod(rng, f"seed-{seed}-pod-{number}", NAMESPACES)
        api.create(made)
        merge_label_keys(manifest := copy.deepcopy(made))
        source = typed(manifest, Pod)
        foreseen[made["metadata"]["name"]] = kube.candidates(footprint(source), source)

    extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
    cluster.start_scheduler({"extenders": [extender]})  # only now, so that its cache has everything

    def is_tried(made):
        return "nodeName" in made["spec"] or "conditions" in made["status"]

    wait_for(lambda: all(map(is_tried, api.list("Pod"))), "each pod to be tried", 60)
    assert {name: seen.get(name, []) for name in foreseen} == foreseen
    assert len({tuple(nodes) for nodes in foreseen.values()}) > 20
