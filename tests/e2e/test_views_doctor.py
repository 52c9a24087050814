"""`doctor` on a control plane of its own, which has the chart's objects but runs none of its pods."""

import base64
from datetime import UTC, datetime, timedelta

import pytest

from certs.issuing import new_authority
from sandbox.api import STRATEGIC_MERGE_PATCH
from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import BLOCK, RACK, node_delay, pod, racks
from tests.e2e.tenant import Tenant
from tests.views_support import run, shown
from webhook.views.doctor import scheduler

MUTATING = "MutatingWebhookConfiguration"


@pytest.fixture(scope="module")
def broken():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        tenant = Tenant(cluster)
        cluster.add_nodes([*racks(r1=2), node("odd", {RACK: "r1"})])
        tenant.create(pod("early", job="train"), pod("lost", spec={"schedulerName": "closeknit"}))
        uninstalled = run("doctor", "--kubeconfig", cluster.kubeconfig, status=1).stdout
        cluster.apply_chart({"levels": [BLOCK, "example.com/hall", RACK], "delays": "ms,mars\nr1,9"}, "ops")
        yield cluster, uninstalled


def finds(cluster, check, status, text):
    def finding():
        found = shown("doctor", "--kubeconfig", cluster.kubeconfig, status=1)
        return next((f for f in found if (f["check"], f["status"]) == (check, status) and text in f["message"]), None)

    return wait_for(finding, f"{check} to say {text!r}", 60)["fix"]


def change_hook(cluster, **fields):
    hook = {"name": "mutate.closeknit.io"} | fields
    cluster.api.patch(MUTATING, "closeknit", {"webhooks": [hook]}, content_type=STRATEGIC_MERGE_PATCH)


def bundle(born):
    return base64.b64encode(new_authority(born, timedelta(days=365)).certificate).decode()


def test_a_cluster_without_closeknit(broken):
    _, text = broken
    for words in (
        f"There is no {MUTATING}",
        "No extender has run",
        "PriorityClasses are missing",
        "Fix: Install the chart",
    ):
        assert words in text


def test_the_webhooks_faults(broken):
    cluster, _ = broken
    now = datetime.now(UTC)
    assert "kubectl -n ops describe" in finds(cluster, "webhook", "fault", "Not ready: closeknit-webhook-")
    assert "delete secret" in finds(cluster, "certificate", "fault", "caBundle is empty")

    # The API server stands in for a webhook whose certificate comes from another CA.
    target = {"service": None, "url": cluster.credentials.url + "/mutate"}
    change_hook(cluster, clientConfig=target | {"caBundle": bundle(now - timedelta(days=400))})
    assert finds(cluster, "certificate", "fault", "The CA expired 35d ago")
    assert finds(cluster, "certificate", "fault", "signed by unknown authority")

    change_hook(cluster, clientConfig={"caBundle": base64.b64encode(cluster.credentials.ca.read_bytes()).decode()})
    assert "port 10250" in finds(cluster, "webhook", "fault", "The API server cannot call it")

    change_hook(cluster, failurePolicy="Ignore")
    assert finds(cluster, "webhook", "fault", "An opted-in pod is not sent to it")


def test_the_schedulers_faults(broken, monkeypatch):
    cluster, _ = broken
    spec = {"renewTime": f"{datetime.now(UTC) - timedelta(hours=30):%Y-%m-%dT%H:%M:%S.%fZ}"}
    meta = {"name": "closeknit-extender", "namespace": "ops"}
    cluster.api.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": meta, "spec": spec})
    monkeypatch.setattr(scheduler, "_UNTRIED_SECONDS", 0)

    assert finds(cluster, "scheduler", "fault", "Not ready: closeknit-scheduler-")
    assert finds(cluster, "scheduler", "fault", "last renewed its Lease 30h ago")
    assert "component=scheduler" in finds(cluster, "scheduler", "fault", "/lost")


def test_the_faults_of_labels_delays_agents_and_pods(broken):
    cluster, _ = broken
    cluster.api.create(node_delay("r1-0", age=timedelta(hours=30)))
    cluster.api.create(node_delay("r1-1", odd=None))

    assert "kubectl label node" in finds(cluster, "levels", "fault", "No node has the level label example.com/hall")
    assert "kubectl label node odd" in finds(cluster, "levels", "warning", "topology.gke.io/cluster is missing on odd")
    assert finds(cluster, "delays", "warning", "no node and no domain: mars")
    assert finds(cluster, "agents", "warning", "r1-0 (30h ago)")
    assert "9723" in finds(cluster, "agents", "warning", "r1-1 to odd")
    assert "delete them" in finds(cluster, "pods", "fault", "/early")
