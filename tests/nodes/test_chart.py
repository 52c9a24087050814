"""The chart under real kubelets, in a namespace that enforces the restricted Pod Security level."""

import pytest

from sandbox.chart import NAMESPACE, RELEASE
from sandbox.errors import ApiError
from sandbox.real import layout, observing
from sandbox.real.observing import is_true
from sandbox.waiting import wait_for
from tests.builders import deployment, pod
from tests.nodes.support import RESTRICTED, execute, servers

ACCOUNTS = {"webhook": "closeknit-webhook", "scheduler": "closeknit-scheduler", "agent": "closeknit-agent"}
WHO_AM_I = """
from kubernetes import client, config
config.load_incluster_config()
print(client.AuthenticationV1Api().create_self_subject_review(client.V1SelfSubjectReview()).status.user_info.username)
"""


def test_every_server_runs_at_the_restricted_level_and_passes_its_probes(cluster):
    with pytest.raises(ApiError, match='violates PodSecurity "restricted'):
        cluster.api.create(pod("lax") | {"metadata": {"name": "lax", "namespace": NAMESPACE}})

    assert {name: len(servers(cluster, name)) for name in ACCOUNTS} == {"webhook": 2, "scheduler": 2, "agent": 4}
    for server in servers(cluster):
        assert is_true(server, "Ready")
        assert all({"livenessProbe", "readinessProbe"} <= spec.keys() for spec in server["spec"]["containers"])
        assert not any(status["restartCount"] for status in server["status"]["containerStatuses"])


@pytest.mark.parametrize("component", ACCOUNTS)
def test_a_server_has_no_privileges_a_read_only_root_and_its_own_token(cluster, component):
    server = servers(cluster, component)[0]
    status = dict(line.split(":\t") for line in execute(cluster, server, "cat", "/proc/1/status").stdout.splitlines())

    assert status["Uid"].split() == ["65532"] * 4
    assert (int(status["CapBnd"], 16), status["NoNewPrivs"], status["Seccomp"]) == (0, "1", "2")
    # Anyone may write there, but for the mount.
    assert "Read-only file system" in execute(cluster, server, "touch", "/var/tmp/file", check=False).stderr
    user = execute(cluster, server, "python3", "-c", WHO_AM_I).stdout.strip()
    assert user == f"system:serviceaccount:{NAMESPACE}:{ACCOUNTS[component]}"


def test_helm_test_passes_at_the_restricted_level(cluster):
    cluster.api.patch("Namespace", "default", {"metadata": {"labels": RESTRICTED}})

    assert "Succeeded" in cluster.helm("test", RELEASE, "-n", NAMESPACE).stdout


def test_a_kubelet_runs_the_placeholder(cluster, tenant):
    tenant.create(deployment("near", cpu=1, max_delay="node/edge-1=10ms"))
    observing.backed_up(cluster.api, tenant.namespace, "app=near")

    (placeholder,) = tenant.own_pods("placeholder")
    assert placeholder["spec"]["nodeName"] == "edge-2"
    wait_for(lambda: is_true(tenant.own_pods("placeholder")[0], "Ready"), "the placeholder to run")


def test_the_agents_measure_the_links_over_the_pod_network(cluster):
    def measured():
        return {
            frozenset((report["metadata"]["name"], peer["node"])): peer["microseconds"] / 1000
            for report in cluster.api.list("NodeDelay")
            for peer in report.get("status", {}).get("peers", ())
            if peer["state"] == "live"
        }

    injected = {frozenset(pair): ms for pair, ms in (layout.DELAYS | {("cloud-1", "cloud-2"): 0}).items()}
    wait_for(lambda: measured().keys() == injected.keys(), "every pair to be measured", 120)

    assert measured() == pytest.approx(injected, abs=1, rel=0.1)


def test_the_metrics_are_where_the_manual_says(cluster):
    for component, address in (("scheduler", "{}:8080"), ("webhook", "https:{}:10250")):
        name = address.format(servers(cluster, component)[0]["metadata"]["name"])
        page = cluster.kubectl("get", "--raw", f"/api/v1/namespaces/{NAMESPACE}/pods/{name}/proxy/metrics").stdout
        assert "closeknit_cache_age_seconds" in page
