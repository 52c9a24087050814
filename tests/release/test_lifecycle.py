"""A release from install to uninstall, with its containers running."""

import base64
import re
from datetime import UTC, datetime, timedelta

import pytest
import urllib3
import yaml

from certs.issuing import new_authority, new_leaf
from sandbox.chart import NAMESPACE, PLACEMENT_VALUES, RELEASE
from sandbox.cluster import Cluster
from sandbox.kubelet import LINGER
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, pod, sites, stateful_set
from tests.chart_support import VARIANTS, alerts, define_foreign_kinds
from tests.e2e.tenant import Tenant, condition
from tests.views_support import shown
from webhook.model import keys

VALUES = {
    "webhook": {"replicas": 1},
    "agent": {"enabled": True, "nodeSelector": PLACEMENT_VALUES["nodeSelector"]},
    "monitoring": {"enabled": True},
    "networkPolicy": {"enabled": True},
}
HOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        define_foreign_kinds(cluster)
        yield cluster


@pytest.fixture
def tenant(cluster):
    cluster.install(VALUES)
    made = Tenant(cluster)
    yield made
    made.clear()


def helm(cluster, verb, *args, check=True):
    return cluster.helm(verb, RELEASE, "-n", NAMESPACE, *args, check=check)


def start_backed_up_pod(tenant):
    tenant.cluster.add_nodes(sites({("edge-1", "edge-2"): 4}))
    tenant.create(deployment("near", cpu=1, max_delay="node/edge-1=5ms"))
    assert len(wait_for(tenant.placeholder_nodes, "cover")) == 1
    wait_for(lambda: (condition(tenant.pods("near")[0], "BackedUp") or {}).get("status") == "True", "word of it")


def claims_of(made):
    """What the pod says that only a running extender keeps true."""
    names = ("BackedUp", "ReplacementRoom", "WithinBounds")
    annotations = made["metadata"]["annotations"].keys() & {keys.BACKUP_NODE, keys.REPLACEMENT_NODE}
    return [name for name in names if condition(made, name)] + sorted(annotations)


def flags(tenant):
    return "--kubeconfig", tenant.cluster.kubeconfig, "-n", tenant.namespace


def field_paths(fields, above=()):
    for key, below in fields.items():
        yield from field_paths(below, (*above, key)) if below else [(*above, key)]


def test_helm_test_passes_only_if_its_job_goes_through_closeknit(cluster, tenant):
    assert "Succeeded" in helm(cluster, "test").stdout

    cluster.install(VALUES | {"test": {"namespace": "kube-system"}})

    assert helm(cluster, "test", check=False).returncode != 0
    assert any("no TF_CONFIG" in log.read_text() for log in cluster.directory.glob("kube-system_closeknit-test-*.log"))
    cluster.api.delete("Job", "closeknit-test", "kube-system")


def test_the_monitor_scrapes_every_server_and_finds_what_the_alerts_name(cluster, tenant, tmp_path):
    api = cluster.api
    service = api.get("Service", "closeknit-metrics", NAMESPACE)
    monitor = api.get("ServiceMonitor", "closeknit", NAMESPACE)["spec"]
    targets = {port["name"]: port["targetPort"] for port in service["spec"]["ports"]}

    def scrape(endpoint, address, port):
        if "tlsConfig" not in endpoint:
            return urllib3.request("GET", f"http://{address}:{port}/metrics").data.decode()
        tls, ca = endpoint["tlsConfig"], tmp_path / "ca.crt"
        secret = tls["ca"]["secret"]
        ca.write_bytes(base64.b64decode(api.get("Secret", secret["name"], NAMESPACE)["data"][secret["key"]]))
        with urllib3.HTTPSConnectionPool(address, port, ca_certs=ca, server_hostname=tls["serverName"]) as pool:
            return pool.request("GET", "/metrics").data.decode()

    pages = {
        container["name"]: scrape(endpoint, cluster.containers(container["name"])[0].address, port["containerPort"])
        for selected in api.list("Pod", NAMESPACE, service["spec"]["selector"])
        for container in selected["spec"]["containers"]
        for port in container["ports"]
        for endpoint in monitor["endpoints"]
        if port["name"] == targets[endpoint["port"]]
    }
    exported = set(re.findall(r"^closeknit_\w+", "".join(pages.values()), re.MULTILINE))
    rules = alerts({("PrometheusRule", "closeknit"): api.get("PrometheusRule", "closeknit", NAMESPACE)})
    named = {name for rule in rules for name in re.findall(r"closeknit_\w+", rule["expr"])}

    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert pages.keys() == {"webhook", "extender", "agent"}
    assert named
    assert named - exported == set()
    for label in ("route", "outcome", "reason", "kind", "task", "queue"):
        assert label in str(rules)
        assert re.search(rf'^closeknit_.*[{{,]{label}="', "".join(pages.values()), re.MULTILINE)


def test_no_field_has_two_owners(cluster, tenant):
    manifest = cluster.helm("get", "manifest", RELEASE, "-n", NAMESPACE).stdout
    live = cluster.kubectl("get", "-f", "-", "-o", "yaml", "--show-managed-fields", stdin=manifest).stdout
    shared, others = set(), set()
    for obj in yaml.load(live, yaml.CSafeLoader)["items"]:
        owned = {True: set(), False: set()}
        for entry in obj["metadata"]["managedFields"]:
            owned[entry["manager"] == "helm"] |= set(field_paths(entry.get("fieldsV1", {})))
        shared |= owned[True] & owned[False]
        others |= {path[-1] for path in owned[False]}

    assert others >= {"f:caBundle", "f:tls.key"}
    assert shared == set()


def test_upgrade_and_rollback_keep_the_certificates_and_the_backup_room(cluster, tenant):
    def kept():
        hooks = [cluster.api.get(kind, "closeknit")["webhooks"][0]["clientConfig"] for kind in HOOK_KINDS]
        secret = cluster.api.get("Secret", "closeknit-webhook-tls", NAMESPACE)["data"]
        return hooks, secret, [p["metadata"]["uid"] for p in tenant.own_pods("placeholder") + tenant.pods("near")]

    def servers():
        return {container.pod for name in ("webhook", "extender") for container in cluster.containers(name)}

    start_backed_up_pod(tenant)
    tenant.create(stateful_set("worker", 1, job="j", roles="chief,worker"))
    wait_for(lambda: tenant.pods("worker"), "the gated pod")
    before, first_servers = kept(), servers()

    cluster.install(VALUES | {"schedulerAliases": ["edge"], "scheduler": {"giveBackAfter": 60}})
    tenant.create(deployment("aliased", spec={"schedulerName": "edge"}))
    tenant.bound("aliased", 1, timeout=90)

    assert kept() == before
    assert not servers() & first_servers

    helm(cluster, "rollback", "--wait")
    cluster.wait_until_working()
    tenant.create(stateful_set("chief", 1, job="j", role="chief", roles="chief,worker"))
    tenant.bound("worker", 1, timeout=90)

    assert kept() == before


def test_after_its_secret_was_deleted_an_upgrade_works_and_takes_the_new_one_over(cluster, tenant):
    def secret():
        return cluster.api.get("Secret", "closeknit-webhook-tls", NAMESPACE)

    cluster.api.delete("Secret", "closeknit-webhook-tls", NAMESPACE)
    healed = wait_for(secret, "the webhook to replace its Secret")

    cluster.install(VALUES)

    assert secret()["metadata"]["labels"]["app.kubernetes.io/managed-by"] == "Helm"
    assert secret()["data"]["ca.key"] == healed["data"]["ca.key"]


def test_with_cert_manager_the_webhook_serves_what_it_is_issued(cluster, tenant):
    """The test plays cert-manager's part, from what the chart's objects ask of it."""
    api, now, day = cluster.api, datetime.now(UTC), timedelta(days=1)
    cluster.install(VALUES | {"webhook": {"replicas": 1, "certManager": {"enabled": True}}}, wait=False)
    authority = new_authority(now, day)
    for kind in HOOK_KINDS:
        configuration = api.get(kind, "closeknit")
        namespace, name = configuration["metadata"]["annotations"]["cert-manager.io/inject-ca-from"].split("/")
        configuration["webhooks"][0]["clientConfig"]["caBundle"] = base64.b64encode(authority.certificate).decode()
        api.patch(kind, "closeknit", {"webhooks": configuration["webhooks"]})
    asked = api.get("Certificate", name, namespace)["spec"]
    leaf = new_leaf(authority, asked["dnsNames"], now, day)
    files = {"tls.crt": leaf.certificate.decode(), "tls.key": leaf.key.decode()}
    api.create(
        {"kind": "Secret", "metadata": {"name": asked["secretName"], "namespace": namespace}, "stringData": files}
    )

    cluster.wait_until_working()
    tenant.create(pod("routed", max_delay="node/far=1ms"))

    assert tenant.pods()[0]["spec"]["schedulerName"] == keys.SCHEDULER
    assert api.get("Secret", "closeknit-webhook-tls", NAMESPACE) is None
    api.delete("Secret", asked["secretName"], namespace)


def test_the_edge_values_place_a_pod_by_what_the_agents_measure(cluster, tenant):
    cluster.add_nodes([node("cloud", {"kubernetes.io/role": "cloud"}), node("edge-1"), node("edge-2")])
    cluster.install(VARIANTS["edge"])
    aliased = {"schedulerName": "custom-scheduler"}
    on_edge_2 = aliased | {"nodeSelector": {"kubernetes.io/hostname": "edge-2"}}

    tenant.create(
        deployment("near", labels={"delay_edge-1": "900"}, spec=on_edge_2), deployment("free", 3, spec=aliased)
    )

    assert tenant.bound("near", 1, timeout=180) == ["edge-2"]
    assert tenant.bound("free", 3) == ["cloud"] * 3
    assert not any("forbidden" in agent.log.read_text() for agent in cluster.containers("agent"))


def test_an_upgrade_that_turns_the_scheduler_off_leaves_no_claim_of_a_backup(cluster, tenant):
    start_backed_up_pod(tenant)
    tenant.create(pod("far", max_delay="node/nowhere=1ms", labels={"app": "far"}))
    (before,) = tenant.pods("near")

    cluster.install(VALUES | {"scheduler": {"enabled": False}})

    (after,) = tenant.pods("near")
    assert (after["metadata"]["uid"], claims_of(after)) == (before["metadata"]["uid"], [])
    assert [each["backup"] for each in shown("delays", *flags(tenant))["pods"]] == [None, None]
    assert tenant.pods("far")[0]["status"]["phase"] == "Pending"

    cluster.install(VALUES)

    wait_for(lambda: "BackedUp" in claims_of(tenant.pods("near")[0]), "the pod to be backed up again", 90)


def test_uninstall_strands_no_pod_and_leaves_running_ones_alone(cluster, tenant):
    api = cluster.api
    start_backed_up_pod(tenant)
    cluster.add_nodes([node("gpu", gpus=1)])
    api.create({"kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 100})
    tenant.create(pod("victim", gpus=1, labels={"app": "victim"}, annotations={LINGER: ""}))
    tenant.bound("victim", 1)
    tenant.create(
        indexed_job("preemptor", 1, job="p", gpus=1, spec={"priorityClassName": "urgent"}),
        stateful_set("gated", 2, job="j", roles="chief,worker"),
        deployment("far", max_delay="node/nowhere=1ms"),
        pod("bare", job="k", roles="chief,worker=1", labels={"app": "bare"}),
        pod("unrelated", cpu=1000, labels={"app": "unrelated"}),
        stateful_set("ordered", 3, job="o", cpu=1000, extra={"podManagementPolicy": "OrderedReady"}),
    )
    wait_for(lambda: len(tenant.own_pods("guard")) == 3, "a guard and two stand-ins")
    wait_for(lambda: len(tenant.pods("gated")) == 2 and tenant.pods("far"), "the waits")
    untouched = [tenant.pods(app)[0]["metadata"]["uid"] for app in ("near", "unrelated")]
    manifest = "---\n".join(
        cluster.helm("get", part, RELEASE, "-n", NAMESPACE).stdout for part in ("manifest", "hooks")
    )
    early = cluster.spawn("early-cleanup", ["closeknit", "cleanup"])
    assert (early.wait(), early.log.read_text()) == (0, "No pod is stranded.\n")
    assert {"BackedUp", "WithinBounds"} <= set(claims_of(tenant.pods("near")[0]))

    helm(cluster, "uninstall")
    wait_for(lambda: not api.list("Pod", NAMESPACE), "closeknit's pods, placeholders and guards to go", 120)
    tenant.patch("Pod", "victim", {"metadata": {"annotations": {LINGER: None}}})

    for app, size in (("gated", 2), ("far", 1), ("preemptor", 1)):
        tenant.bound(app, size, timeout=90)
    assert [tenant.pods(app)[0]["metadata"]["uid"] for app in ("near", "unrelated")] == untouched
    assert claims_of(tenant.pods("near")[0]) == []
    assert [tenant.pods(app)[0]["status"]["phase"] for app in ("bare", "unrelated")] == ["Failed", "Pending"]
    assert cluster.kubectl("get", "-f", "-", "--ignore-not-found", "-o", "name", stdin=manifest).stdout == ""
    assert api.list("Secret", NAMESPACE) == []
