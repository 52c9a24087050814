"""The chart at work with the values of a security review, on a cluster with a feature gate that is off by default."""

import json

import pytest

from sandbox.chart import NAMESPACE, RELEASE
from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.paths import CHART
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, pod, racks, sites
from tests.chart_support import DIGEST, REVIEWED, SELECTOR
from tests.e2e.tenant import Tenant
from tests.server_support import log_entries
from tests.views_support import run, shown

pytestmark = pytest.mark.slow

GATE = "DRAExtendedResource"
VALUES = REVIEWED | {
    "image": {"digest": DIGEST},
    "imagePullSecrets": [{"name": "login"}],
    "backup": {"pauseImage": f"pause@{DIGEST}"},
    "webhook": {"replicas": 1, "hostNetwork": True, "namespaceSelector": SELECTOR},
    "scheduler": {"replicas": 1, "featureGates": {}, "extraArgs": ["--profiling=false"]},
}


def label(cluster, namespace, labels):
    cluster.api.patch("Namespace", namespace, {"metadata": {"labels": labels}})


@pytest.fixture(scope="module")
def cluster():
    with Cluster(version="1.34", feature_gates={GATE: True}) as cluster:
        label(cluster, "default", SELECTOR["matchLabels"])
        cluster.install(VALUES)
        yield cluster


@pytest.fixture
def tenant(cluster):
    made = Tenant(cluster, "default-" + str(len(cluster.api.list("Namespace"))))
    label(cluster, made.namespace, SELECTOR["matchLabels"])
    wait_for(lambda: not tried(made, indexed_job("probe", 2, job="probe")).stderr, "the API server to see the label")
    yield made
    made.clear()


def tried(tenant, manifest):
    flags = "-n", tenant.namespace, "--dry-run=server", "-f", "-"
    return tenant.cluster.kubectl("create", *flags, stdin=json.dumps(manifest), check=False)


def doctor(cluster, *flags):
    found = shown("doctor", "--kubeconfig", cluster.kubeconfig, *flags, status=None)
    return {each["check"]: each for each in found}


def test_the_chart_finds_the_clusters_gate_and_a_pod_gets_a_device_through_it(cluster, tenant):
    api, pool = "/apis/resource.k8s.io/v1", {"name": "gpu", "generation": 1, "resourceSliceCount": 1}
    devices = {"driver": "example.com", "nodeName": "gpu", "pool": pool, "devices": [{"name": "one"}]}
    cluster.add_nodes([node("gpu")])
    cluster.api.request("POST", f"{api}/resourceslices", {"metadata": {"name": "gpu"}, "spec": devices})
    served = {"extendedResourceName": "example.com/gpu"}
    cluster.api.request("POST", f"{api}/deviceclasses", {"metadata": {"name": "gpu"}, "spec": served})
    wants = {"resources": {"limits": {"example.com/gpu": "1"}}}

    tenant.create(pod("lone", container=wants, spec={"schedulerName": "closeknit"}))

    [bound] = wait_for(lambda: tenant.nodes_of() and tenant.pods(), "the pod to be bound", 60)
    assert bound["status"]["extendedResourceClaimStatus"]["resourceClaimName"]
    assert doctor(cluster)["features"]["message"].endswith(f": {GATE}.")


def test_a_placeholder_gets_what_the_charts_pods_get(cluster, tenant):
    cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("near", cpu=1, max_delay="node/a=5ms"))

    [made] = wait_for(lambda: tenant.placeholder_nodes() and tenant.own_pods("placeholder"), "a placeholder", 60)

    [server] = tenant.own_pods("webhook")
    assert made["metadata"]["labels"].items() > REVIEWED["podLabels"].items()
    assert made["metadata"]["annotations"].items() > REVIEWED["podAnnotations"].items()
    for field in ("securityContext", "imagePullSecrets"):
        assert made["spec"][field] == server["spec"][field]
    assert made["spec"]["containers"][0]["securityContext"] == server["spec"]["containers"][0]["securityContext"]
    assert made["spec"]["containers"][0]["image"] == f"pause@{DIGEST}"


def test_the_servers_log_nothing_below_the_level(cluster):
    for server in ("webhook", "extender"):
        [container] = cluster.containers(server)
        assert not {entry["level"] for entry in log_entries(container.log)} & {"debug", "info"}


@pytest.mark.parametrize("labels", [{"closeknit": None}, {"closeknit": "off"}, {"example.com/frozen": ""}], ids=str)
def test_a_namespace_that_is_left_out_hears_of_it_and_no_hard_rule_is_dropped(cluster, tenant, labels):
    hard = pod("hard", job="j", within="rack")
    label(cluster, tenant.namespace, labels)

    wait_for(lambda: "rules cannot be enforced" in tried(tenant, hard).stderr, "the refusal")

    for refused in (hard, pod("near", max_delay="node/a=5ms"), pod("gang", job="j", all_or_nothing="True")):
        assert tried(tenant, refused).returncode == 1
    for warned in (pod("soft", job="j"), indexed_job("train", 2, job="j", within="rack")):
        result = tried(tenant, warned)
        assert (result.returncode, "namespaceSelector leaves this namespace out" in result.stderr) == (0, True)
    for untouched in (pod("plain"), pod("stray", within="rack"), deployment("plain")):
        assert tried(tenant, untouched).stderr == ""
    assert doctor(cluster, "-n", tenant.namespace)["webhook"]["status"] == "ok"


def test_a_viewer_sees_what_an_admin_sees(cluster, tenant, tmp_path):
    cluster.add_nodes(racks(r1=2))
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    tenant.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim})
    tenant.create(indexed_job("first", 2, gpus=1, job="first"))
    tenant.bound("first", 2)
    tenant.create(indexed_job("second", 2, gpus=1, job="second"))
    tenant.waiting("second", "NoRoom")
    (tmp_path / "job.json").write_text(json.dumps(indexed_job("third", 2, cpu=1, job="third")))
    viewer = Tenant(cluster, "viewers").kubeconfig_of("default")
    waiting = tenant.pods("second")[0]["metadata"]["name"]

    for command, expected in {
        ("queue",): f"job {tenant.namespace}/first",
        ("explain", waiting): "nvidia.com/gpu",
        ("plan", "--live", "-f", tmp_path / "job.json"): "r1-",
        ("jobs",): "first",
        ("topology",): "r1",
        ("serving",): "",
    }.items():
        seen, by_admin = (
            run(*command, "--kubeconfig", config, "-n", tenant.namespace, status=None)
            for config in (viewer, cluster.kubeconfig)
        )
        assert (seen.exit_code, seen.stderr) == (by_admin.exit_code, by_admin.stderr)
        assert expected in seen.stdout
        assert "may not" not in seen.output


def test_doctor_names_a_gate_that_is_missing_and_its_fix_works(cluster):
    def upgrade(*flags):
        cluster.helm("upgrade", RELEASE, CHART, "-n", NAMESPACE, *flags)

    upgrade("--reuse-values", f"--set=scheduler.featureGates.{GATE}=false")
    finding = wait_for(lambda: (found := doctor(cluster)["features"])["fix"] and found, "doctor to name the gate")
    assert f"lacks the feature gate {GATE}" in finding["message"]

    upgrade(*finding["fix"].partition("helm upgrade with ")[2].split())

    wait_for(lambda: doctor(cluster)["features"]["status"] == "ok", "doctor to be content")
