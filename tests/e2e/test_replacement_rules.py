"""The nodes that closeknit admits for a replacement, against those that the real kube-scheduler offers it."""

import copy
import random
from typing import NamedTuple
from unittest.mock import Mock

import pytest

from sandbox.cluster import Cluster
from sandbox.waiting import wait_for
from tests.e2e.api_proxy import ApiProxy
from tests.e2e.tenant import Tenant
from tests.rules_support import UNREACHABLE, RandomSite, cache_of, storage
from webhook.cluster.client import Client
from webhook.extender.informers import informers
from webhook.scheduling.failover.rules import ReplacementRules

NAMESPACES = ("one", "two")
SITES = 30


class Failure(NamedTuple):
    """One moment after a site's node has failed or been drained."""

    site: RandomSite
    way: str
    fates: dict[str, str]  # of the node's pods: "running", "terminating" or "gone"
    landed: dict[str, str]  # the nodes of the replacements that came first
    expected: dict[str, set[str]]  # for each of the other replacements, the nodes that were admitted


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        for namespace in NAMESPACES:
            Tenant(cluster, namespace)
            cluster.api.patch("Namespace", namespace, {"metadata": {"labels": {"team": namespace}}})
        yield cluster


def random_failure(rng, name):
    site = RandomSite(rng, name)
    cache = cache_of([*site.nodes, *site.storage, *site.pods])
    rules, lost = ReplacementRules(cache), list(cache.usage.bound(site.failing))
    fates = {pod.name: rng.choice(["running", "terminating", "terminating", "gone", "gone"]) for pod in lost}
    # A StatefulSet waits for the old pod to go. Other controllers do not.
    due = [pod for pod in lost if pod.is_replaceable and fates[pod.name] != "running"]
    due = [pod for pod in due if pod.controller != "StatefulSet" or fates[pod.name] == "gone"]
    landed = {pod.uid: rng.choice(site.node_names[1:]) for pod in due if rng.random() < 0.35}
    expected = {}
    for pod in (pod for pod in due if pod.uid not in landed):
        admitted = rules.admitted(pod, cache.admitting(pod.spec.node_rules))
        nodes = admitted.nodes - {site.failing}
        assert nodes or admitted.cause
        for companion in admitted.companions:
            nodes &= set().union(*(companion.near(landed[uid]) for uid in companion.uids if uid in landed))
        if nodes:
            expected[pod.name] = nodes
    way = rng.choice(["unreachable", "unreachable", "drained", "deleted"])
    return Failure(site, way, fates, {pod.name: landed[pod.uid] for pod in due if pod.uid in landed}, expected)


def create_pod(api, made, suffix="", **spec):
    made = copy.deepcopy(made)
    del made["metadata"]["ownerReferences"]  # no such controller exists, so the pod would be collected
    made["metadata"]["name"] += suffix
    made["spec"] |= spec
    api.create(made)


def stage(api, failure):
    site = failure.site
    for made in site.nodes:
        name, taints = made["metadata"]["name"], list(made["spec"]["taints"])
        way = failure.way if name == site.failing else None
        if way == "unreachable":
            taints += [{"key": UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
        if way == "drained":
            taints.append({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"})
        if way != "deleted":
            api.create(made)
            api.patch("Node", name, {"spec": {"taints": taints, "unschedulable": way == "drained"}})
    for made in site.pods:
        name, namespace = made["metadata"]["name"], made["metadata"]["namespace"]
        if failure.fates.get(name) != "gone":
            create_pod(api, made)
        if failure.fates.get(name) == "terminating":
            api.delete("Pod", name, namespace)  # with no kubelet, it lingers
        if name in failure.landed:
            create_pod(api, made, "-new", nodeName=failure.landed[name])
        if name in failure.expected:
            create_pod(api, made, "-new", nodeName="")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(1))
def test_every_admitted_node_is_offered_to_the_replacement(cluster, offered, seed):
    (seen, url), rng, api = offered, random.Random(seed), cluster.api
    cluster.stop_scheduler()
    for kind, namespace in (("Node", None), *(("Pod", name) for name in NAMESPACES)):
        api.request("DELETE", f"{api.path(kind, None, namespace)}?gracePeriodSeconds=0")
    failures = []
    while len(failures) < SITES:
        if (failure := random_failure(rng, f"s{seed}x{len(failures)}")).expected:
            failures.append(failure)

    for kind in ("PersistentVolume", "PersistentVolumeClaim"):
        for made in (made for failure in failures for made in failure.site.storage if made["kind"] == kind):
            api.create(made)
    for failure in failures:
        stage(api, failure)
    wait_for(lambda: all(c["status"]["phase"] == "Bound" for c in api.list("PersistentVolumeClaim")), "claims", 90)
    extender = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
    cluster.start_scheduler({"extenders": [extender]})  # only now, so that its cache has everything

    def is_tried(made):
        return "nodeName" in made["spec"] or "conditions" in made["status"]

    wait_for(lambda: all(map(is_tried, api.list("Pod"))), "each replacement to be tried", 90)
    refused = {
        name: (failure.way, failure.fates, failure.landed, sorted(missing))
        for failure in failures
        for name, nodes in failure.expected.items()
        if (missing := nodes.difference(seen.get(f"{name}-new", ())))
    }
    assert refused == {}


@pytest.mark.slow
@pytest.mark.parametrize("is_forbidden", [False, True], ids=["allowed", "forbidden"])
def test_the_extender_watches_volumes_but_starts_without_them(cluster, tmp_path, is_forbidden):
    name, scheduler = f"watched-{is_forbidden}".lower(), Mock()
    for made in storage(name):
        cluster.api.create(made)

    with ApiProxy(cluster, tmp_path) as proxy:
        proxy.interfere = lambda method, path: (403, {}) if is_forbidden else None
        watches = [w for w in informers(Client.connect(str(proxy.kubeconfig)), scheduler) if "Volume" in w.kind]
        for watch in watches:
            watch.start()
        wait_for(lambda: all(watch.is_current for watch in watches), "the watches to be current")
        for watch in watches:
            watch.stop()

    claims = {call.args[:2] for call in scheduler.see_claim.call_args_list}
    volumes = {call.args[0] for call in scheduler.see_volume.call_args_list}
    assert (len(watches), ("one", name) in claims, name in volumes) == (2, not is_forbidden, not is_forbidden)
