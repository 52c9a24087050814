"""What the chart's admission policies let its ServiceAccounts write, tried with their own tokens. No pod runs here."""

from itertools import count

import pytest

from sandbox import pod_status
from sandbox.api import STRATEGIC_MERGE_PATCH
from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import deployment, plain_job, pod, service, stateful_set
from tests.chart_support import FILE_AGENT, NAMESPACE
from tests.training_support import tick
from webhook.agent import labels, reports
from webhook.extender.own_pods import placeholder_pod
from webhook.model import keys
from webhook.model.frameworks import FRAMEWORKS
from webhook.scheduling.actions import Placeholder

pytestmark = pytest.mark.versions

_serials = count()
OPTING = {"plain": {}, "job": {"job": "j", "restart": "task"}, "restarts": {"job": "j", "restart": "job"}}
OPTING |= {name: {"job": "j", "framework": name} for name in FRAMEWORKS}
OPTING["alone"] = {"job": "j", "framework": "pytorch", "restart": "task"}
USERS_POD = pod(
    "users",
    labels={"team": "a"},
    annotations={"note": "kept", keys.WITHIN: "rack"},
    spec={"schedulingGates": [{"name": "example.com/quota"}, {"name": keys.GATE}]},
)


class Writer:
    """Makes dry runs, which pass through admission and change nothing. Each returns its refusal, or None."""

    def __init__(self, cluster, component, bound_to=None):
        self._api = cluster.api_as(cluster.api.token(f"closeknit-{component}", NAMESPACE, bound_to))
        self._path = cluster.api.path

    def patch(self, kind, name, patch, subresource=""):
        content_type = None if kind == "NodeDelay" else STRATEGIC_MERGE_PATCH
        return self._refusal("PATCH", self._path(kind, name) + subresource, patch, content_type)

    def create(self, kind, body, namespace=None):
        return self._refusal("POST", self._path(kind, namespace=namespace), body)

    def delete(self, kind, name):
        return self._refusal("DELETE", self._path(kind, name), None)

    def bind(self, name, **metadata):
        binding = {"metadata": {"name": name, **metadata}, "target": {"name": "mine"}}
        return self._refusal("POST", self._path("Pod", name) + "/binding", binding)

    def _refusal(self, method, path, body, content_type=None):
        try:
            self._api.request(method, f"{path}?dryRun=All", body, content_type)
        except ApiError as error:
            return error.message.rpartition("denied request: ")[2]
        return None


def install(cluster, **values):
    cluster.apply_chart(FILE_AGENT | values, NAMESPACE)
    wait_for_policies(cluster)


def wait_for_policies(cluster):
    """The API server loads them in order, so once a new one is in force, all before it are."""
    name = f"last-{next(_serials)}"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE"]}
    refusing = [{"expression": f"object.metadata.name != '{name}'", "message": "in force"}]
    for kind, spec in {
        "ValidatingAdmissionPolicy": {"matchConstraints": {"resourceRules": [rule]}, "validations": refusing},
        "ValidatingAdmissionPolicyBinding": {"policyName": name, "validationActions": ["Deny"]},
    }.items():
        cluster.api.create({"kind": kind, "metadata": {"name": name}, "spec": spec})
    webhook, probe = Writer(cluster, "webhook"), headless(name, {keys.MANAGED_BY: keys.MANAGER})
    wait_for(lambda: webhook.create("Service", probe, "default") == "in force", "the policies")


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        cluster.add_nodes([node("mine", {"pool": "a"}), node("other")])
        cluster.api.create(USERS_POD)
        cluster.api.create(pod("unbound"))
        cluster.api.create(headless("users"))
        cluster.api.create(headless("ours", {keys.MANAGED_BY: keys.MANAGER}))
        for name, options in OPTING.items():
            made = pod(f"pod-{name}", **options)
            cluster.api.create(made | {"metadata": made["metadata"] | {"finalizers": ["example.com/kept"]}})
        install(cluster)
        cluster.api.create(reports.announcement("other", "192.0.2.1:9723", 0))
        yield cluster


@pytest.fixture(scope="module")
def agent(cluster):
    made = pod("agent", spec={"nodeName": "mine", "serviceAccountName": "closeknit-agent"})
    cluster.api.create(made | {"metadata": {"name": "agent", "namespace": NAMESPACE}})
    return Writer(cluster, "agent", {"apiVersion": "v1", "kind": "Pod", "name": "agent"})


def headless(name, labels=None):
    return service(name, labels, clusterIP="None")


def hook(**fields):
    return {"webhooks": [{"name": "mutate.closeknit.io", **fields}]}


def meta(**fields):
    return {"metadata": fields}


def without_gate(name):
    return {"spec": {"schedulingGates": [{"name": name, "$patch": "delete"}]}}


def with_condition(kind, **fields):
    return {"status": {"conditions": [{"type": kind, "status": "True", **fields}]}}


def says(refusal, expected):
    return refusal is None if expected is None else expected in str(refusal) and "resulted in error" not in refusal


WRITER_OF = {keys.ATTEMPT: "webhook", keys.UNTRACKED: "scheduler", keys.PEER_EVICTED: "scheduler"}
WRITER_OF[keys.FAILOVER_AFTER] = None  # it is set when the pod is admitted, and lets the extender delete the pod
WRITER_OF[keys.FIRST_TOLERATIONS] = None
OWNER = {"apiVersion": "v1", "kind": "Node", "name": "mine", "uid": "1"}
METADATA_CASES = {
    "our annotations": (meta(annotations=dict.fromkeys(set(keys.OWN_ANNOTATIONS) - WRITER_OF.keys(), "x")), None),
    **{f"setting {key}": (meta(annotations={key: "x"}), "own annotations") for key in keys.USER_ANNOTATIONS},
    "removing an annotation": (meta(annotations={"note": None}), "own annotations"),
    "removing all annotations": (meta(annotations=None), "own annotations"),
    "adding a label": (meta(labels={"role": "db"}), "labels, owners or finalizers"),
    "removing all labels": (meta(labels=None), "labels, owners or finalizers"),
    "adding a finalizer": (meta(finalizers=["example.com/hold"]), "labels, owners or finalizers"),
}
POD_CASES = METADATA_CASES | {
    "our gate": (without_gate(keys.GATE), None),
    "another's gate": (without_gate("example.com/quota"), "own scheduling gate"),
    "all gates": ({"spec": {"schedulingGates": None}}, "own scheduling gate"),
    "the image": ({"spec": {"containers": [{"name": "main", "image": "other"}]}}, "pod's spec"),
    "a deadline": ({"spec": {"activeDeadlineSeconds": 1}}, "pod's spec"),
    "a node selector": ({"spec": {"nodeSelector": {"pool": "a"}}}, "pod's spec"),
    "an owner": (meta(ownerReferences=[OWNER]), "labels, owners or finalizers"),
}
STATUS_CASES = METADATA_CASES | {
    "our condition": (with_condition(keys.TF_CONFIG_CONDITION), None),
    "readiness": (with_condition("Ready"), "own conditions"),
    "the phase": ({"status": {"phase": "Failed"}}, "part of a pod's status"),
    "the address": ({"status": {"podIP": "192.0.2.1"}}, "part of a pod's status"),
}
NOMINATION = {"status": {"nominatedNodeName": "mine"}}


@pytest.mark.parametrize(("patch", "expected"), POD_CASES.values(), ids=POD_CASES)
def test_the_webhook_changes_only_its_own_part_of_a_pod(cluster, patch, expected):
    assert says(Writer(cluster, "webhook").patch("Pod", "users", patch), expected)


@pytest.mark.parametrize("component", ["webhook", "scheduler"])
@pytest.mark.parametrize(("patch", "expected"), STATUS_CASES.values(), ids=STATUS_CASES)
def test_the_status_is_no_way_round(cluster, component, patch, expected):
    assert says(Writer(cluster, component).patch("Pod", "users", patch, "/status"), expected)


@pytest.mark.parametrize(("patch", "expected"), STATUS_CASES.values(), ids=STATUS_CASES)
def test_a_nomination_is_no_way_round(cluster, patch, expected):
    both = patch | {"status": patch.get("status", {}) | NOMINATION["status"]}

    assert says(Writer(cluster, "scheduler").patch("Pod", "users", both, "/status"), expected)


@pytest.mark.parametrize("patch", [NOMINATION, with_condition("PodScheduled"), with_condition("DisruptionTarget")])
def test_only_the_scheduler_writes_what_kube_scheduler_does(cluster, patch):
    assert Writer(cluster, "scheduler").patch("Pod", "users", patch, "/status") is None
    assert says(Writer(cluster, "webhook").patch("Pod", "users", patch, "/status"), "closeknit may")


@pytest.fixture(scope="module")
def workloads(cluster):
    """Each kind as `KIND-plain`, which has not opted in, `KIND-job`, and `KIND-restarts`. None makes a pod."""
    for name, options in OPTING.items():
        cluster.api.create(plain_job(f"job-{name}", extra={"suspend": True}, **options))
        cluster.api.create(stateful_set(f"statefulset-{name}", 0, **options))
        cluster.api.create(deployment(f"deployment-{name}", 0, **options))
    return Writer(cluster, "webhook")


@pytest.mark.parametrize("component", ["webhook", "scheduler"])
def test_only_the_jobs_finalizer_changes_and_only_on_a_pod_that_opted_in(cluster, component):
    writer, tracked = Writer(cluster, component), meta(finalizers=[keys.JOB_TRACKING])

    assert writer.patch("Pod", "pod-job", tracked, "/status") is None
    assert says(writer.patch("Pod", "pod-job", meta(finalizers=None), "/status"), "finalizers")
    assert says(writer.patch("Pod", "pod-plain", tracked, "/status"), "finalizers")


@pytest.mark.parametrize("component", ["webhook", "scheduler"])
@pytest.mark.parametrize(("key", "writer"), WRITER_OF.items())
def test_an_annotation_that_lets_a_pod_be_stopped_has_one_writer(cluster, component, key, writer):
    refusal = Writer(cluster, component).patch("Pod", "pod-job", meta(annotations={key: "1"}), "/status")
    assert says(refusal, None if component == writer else "own annotations")


def test_the_webhook_deletes_only_the_pods_of_a_job_that_asks_for_it(workloads):
    assert workloads.delete("Pod", "pod-restarts") is None
    assert says(workloads.delete("Pod", "pod-plain"), "may delete only")
    assert says(workloads.delete("Pod", "pod-job"), "may delete only")
    assert says(workloads.delete("Pod", "pod-alone"), "may delete only")
    for name, framework in FRAMEWORKS.items():
        assert says(workloads.delete("Pod", f"pod-{name}"), None if framework.restarts_job else "may delete only")


@pytest.mark.parametrize(("name", "refusal"), [("job", None), ("plain", "closeknit may")])
def test_the_webhook_ends_a_cronjobs_job_only_if_that_has_opted_in(cluster, workloads, name, refusal):
    cluster.api.create(tick(plain_job(f"cron-{name}", extra={"suspend": True}, run="1", **OPTING[name]), 1))
    ended = with_condition("FailureTarget", reason=keys.JOB_ENDED)
    assert says(workloads.patch("Job", f"cron-{name}-1", ended, "/status"), refusal)


def test_the_webhook_only_ends_a_job_that_asks_for_it(workloads):
    def write(name, patch):
        return workloads.patch("Job", name, patch, "/status")

    stored, ended = meta(annotations={keys.JOB_STATUS: "{}"}), with_condition("FailureTarget", reason=keys.JOB_ENDED)
    assert (write("job-restarts", stored), write("job-restarts", ended)) == (None, None)
    assert says(write("job-plain", stored), "closeknit may")
    assert says(write("job-plain", ended), "closeknit may")
    assert says(write("job-job", ended), "closeknit may")
    assert says(write("job-restarts", with_condition("FailureTarget", reason="Other")), "only end a Job")
    assert says(write("job-restarts", {"status": {"failed": 9}}), "only end a Job")
    assert says(write("job-restarts", meta(annotations={"note": "x"})), "own annotations")
    assert "is forbidden" in workloads.patch("Job", "job-restarts", {"spec": {"suspend": False}})


@pytest.mark.parametrize("kind", ["StatefulSet", "Deployment"])
def test_the_webhook_only_scales_back_what_it_scaled_to_zero(cluster, workloads, kind):
    name, stored = f"{kind.lower()}-restarts", meta(annotations={keys.JOB_STATUS: '{"replicas":2,"uid":"u"}'})
    image = {"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "other"}]}}}}

    assert workloads.patch(kind, name, stored) is None
    assert says(workloads.patch(kind, f"{kind.lower()}-plain", stored), "closeknit may")
    assert says(workloads.patch(kind, name, image), "only scale")
    assert says(workloads.patch(kind, name, stored | {"spec": {"replicas": 2}}), "only scale")
    cluster.api.patch(kind, name, stored)
    assert workloads.patch(kind, name, {"spec": {"replicas": 2}}) is None
    assert says(workloads.patch(kind, name, {"spec": {"replicas": 3}}), "only scale")


def test_a_binding_carries_nothing_to_the_pod(cluster):
    scheduler = Writer(cluster, "scheduler")

    assert scheduler.bind("unbound") is None
    assert says(scheduler.bind("unbound", annotations={"note": "x"}), "by binding it")
    assert says(scheduler.bind("unbound", labels={"role": "db"}), "by binding it")


@pytest.mark.parametrize(
    ("spec", "container", "allowed"),
    [
        ({}, {}, True),
        ({}, {"env": [{"name": "INJECTED", "value": "by another webhook"}]}, True),
        ({"serviceAccountName": "closeknit-webhook"}, {}, False),
        ({"volumes": [{"name": "v", "secret": {"secretName": "s"}}]}, {}, False),
        ({"volumes": [{"name": "v", "projected": {"sources": [{"secret": {"name": "s"}}]}}]}, {}, False),
        ({}, {"envFrom": [{"secretRef": {"name": "s"}}]}, False),
        ({}, {"env": [{"name": "K", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]}, False),
    ],
)
def test_the_extenders_pods_get_no_credentials(cluster, spec, container, allowed):
    made = placeholder_pod(Placeholder("room", "mine", {"cpu": 100}, ""), "pause", [])
    made["spec"] |= spec
    made["spec"]["containers"][0] |= container

    assert says(Writer(cluster, "scheduler").create("Pod", made, NAMESPACE), None if allowed else "no Secret")


def test_the_webhook_writes_only_its_own_services(cluster):
    webhook, ours = Writer(cluster, "webhook"), {keys.MANAGED_BY: keys.MANAGER}
    routed = service("new", ours, ports=[{"port": 80}])

    assert webhook.create("Service", headless("new", ours), "default") is None
    assert webhook.patch("Service", "ours", meta(ownerReferences=[OWNER])) is None
    assert says(webhook.create("Service", routed, "default"), "own headless Services")
    assert says(webhook.patch("Service", "ours", {"spec": {"externalIPs": ["192.0.2.1"]}}), "own headless Services")
    assert says(webhook.patch("Service", "users", meta(labels=ours)), "own headless Services")


@pytest.mark.parametrize("name", ["ours", "users"])
def test_the_webhook_deletes_no_service(cluster, name):
    assert says(Writer(cluster, "webhook").delete("Service", name), "may not delete a Service")


def test_the_webhook_creates_only_its_own_secret(cluster):
    webhook, own = Writer(cluster, "webhook"), "closeknit-webhook-tls"
    token = meta(name=own, annotations={"kubernetes.io/service-account.name": "closeknit-scheduler"})

    assert says(webhook.create("Secret", meta(name=own), NAMESPACE), "already exists")
    assert says(webhook.create("Secret", meta(name="other"), NAMESPACE), "only the Secret")
    assert says(
        webhook.create("Secret", token | {"type": "kubernetes.io/service-account-token"}, NAMESPACE), "only the"
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"clientConfig": {"caBundle": "cGVt"}}, None),
        ({"clientConfig": {"service": {"name": "other"}}}, "only the CA bundle"),
        ({"matchConditions": None}, "only the CA bundle"),
        ({"$patch": "delete"}, "only the CA bundle"),
    ],
)
def test_the_webhook_cannot_widen_what_is_sent_to_it(cluster, fields, expected):
    assert says(Writer(cluster, "webhook").patch("MutatingWebhookConfiguration", "closeknit", hook(**fields)), expected)


NODE_CASES = {
    "its place": (meta(labels=dict.fromkeys(labels.SHORT_NAMES.values(), "x"), annotations={labels.OWNED: "{}"}), None),
    "a level of the admin's": (meta(labels={"example.com/hall": "h1"}), None),
    "a role": (meta(labels={"node-role.kubernetes.io/control-plane": ""}), "may not change a label"),
    "trust": (meta(labels={"a.node-restriction.kubernetes.io/secure": "true"}), "may not change a label"),
    "its hostname": (meta(labels={"kubernetes.io/hostname": None}), "may not change a label"),
    "a bare key": (meta(labels={"pool": "b"}), "may not change a label"),
    "an annotation": (meta(annotations={"note": "x"}), "own annotation"),
    "a finalizer": (meta(finalizers=["example.com/hold"]), "owners or finalizers"),
    "a taint": ({"spec": {"taints": [{"key": "k", "effect": "NoExecute"}]}}, "node's spec"),
}


@pytest.mark.parametrize(("patch", "expected"), NODE_CASES.values(), ids=NODE_CASES)
def test_an_agent_changes_only_its_nodes_place(agent, patch, expected):
    assert says(agent.patch("Node", "mine", patch), expected)


def test_an_agent_speaks_only_for_its_own_node(cluster, agent):
    def delays(name):
        return reports.announcement(name, "192.0.2.2:9723", 0)

    assert agent.create("NodeDelay", delays("mine")) is None
    assert says(agent.create("NodeDelay", delays("third")), "the node that it runs on")
    assert says(agent.patch("NodeDelay", "other", delays("other")), "the node that it runs on")
    assert says(agent.patch("Node", "other", NODE_CASES["its place"][0]), "the node that it runs on")
    assert says(Writer(cluster, "agent").create("NodeDelay", delays("mine")), "the node that it runs on")


def test_nobody_else_is_held_to_them(cluster):
    patched = cluster.api.request("PATCH", cluster.api.path("Pod", "users") + "?dryRun=All", meta(labels={"team": "b"}))

    assert patched["metadata"]["labels"] == {"team": "b"}


def test_they_pass_the_clusters_type_check(cluster):
    def checked():
        statuses = [policy["status"] for policy in cluster.api.list("ValidatingAdmissionPolicy")]
        return all("typeChecking" in status for status in statuses) and statuses

    assert [status for status in wait_for(checked, "the type check") if status["typeChecking"]] == []


@pytest.mark.slow
def test_only_an_old_scheduler_may_give_a_victim_its_preemptors_status(cluster):
    def overwrite(*conditions, component="scheduler", metadata=None, **fields):
        listed = [{"type": kind, "status": "True"} for kind in conditions] + [{"$patch": "replace"}]
        status = dict.fromkeys(running) | {"phase": "Pending", "conditions": listed} | fields
        return Writer(cluster, component).patch(
            "Pod", "victim", {"metadata": metadata or {}, "status": status}, "/status"
        )

    victim = cluster.api.create(pod("victim", spec={"nodeName": "mine"}))
    running = pod_status.live(victim, "192.0.2.1")
    pod_status.write(cluster.api, victim, running)
    preempted = ("DisruptionTarget", "PodScheduled", "closeknit.io/Planned")
    install(cluster, scheduler={"image": {"tag": "v1.32.0"}})
    assert says(overwrite(*preempted), "part of a pod's status")

    install(cluster, scheduler={"image": {"tag": "v1.30.3"}})

    assert overwrite(*preempted) is None
    for refusal in (
        overwrite("PodScheduled"),
        overwrite(*preempted, "Ready"),
        overwrite(*preempted, phase="Failed"),
        overwrite(*preempted, podIP="192.0.2.2"),
        overwrite(*preempted, podIPs=[{"ip": "192.0.2.2"}, {"$patch": "replace"}]),
        overwrite(*preempted, metadata={"labels": {"role": "db"}}),
        overwrite(*preempted, component="webhook"),
    ):
        assert says(refusal, "closeknit may")
    install(cluster)


@pytest.mark.slow
def test_an_extender_with_no_scheduler_beside_it_may_write_less(cluster):
    scheduler = Writer(cluster, "scheduler")
    install(cluster, scheduler={"mode": "default"})

    refusals = [scheduler.patch("Pod", "users", p, "/status") for p in (NOMINATION, with_condition("PodScheduled"))]
    cluster.api.create(pod("failing", annotations={keys.FAILOVER_AFTER: "20"}))
    deletions = [scheduler.delete("Pod", name) for name in ("failing", "users")]
    install(cluster)

    assert refusals == [None, "closeknit may change only its own conditions"]
    assert deletions == [None, "closeknit may delete only a pod that fails over"]
