from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from certs.issuing import new_authority
from sandbox.nodes import node
from tests.builders import BLOCK, RACK, pod, racks
from tests.views_support import NOW, ago, placed, report, snapshot, stored
from webhook.inspection.checkup import MUTATING, VALIDATING, Checkup
from webhook.inspection.installation import Installation
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import typed
from webhook.model.objects import ClientConfig, Hook, WebhookConfiguration
from webhook.views.doctor import examine

FAILED = 'Internal error occurred: failed calling webhook "mutate.closeknit.io": failed to call webhook: '
OURS = {"schedulerName": "closeknit"}
OCI = "oci.oraclecloud.com/"
OCI_HOST = {OCI + "host.network_block_id": "b", OCI + "host.rack_id": "r"}


def authority(days_left):
    born = datetime.fromtimestamp(NOW, UTC) - timedelta(days=365 - days_left)
    return new_authority(born, timedelta(days=365)).certificate


def trusting(bundle):
    return WebhookConfiguration(webhooks=(Hook(client_config=ClientConfig(ca_bundle=bundle)),))


def own(*containers, ready=True, on="r1-0"):
    spec = {"nodeName": on, "containers": [{"name": name} for name in containers]}
    status = {"conditions": [{"type": "Ready", "status": str(ready)}]}
    return typed(stored({"spec": spec, "status": status}, name=f"{containers[0]}-x"), ListedPod)


WEBHOOK, SCHEDULER = own("webhook"), own("extender", "kube-scheduler")
HEALTHY = Checkup(
    mutating=trusting(authority(300)),
    validating=trusting(authority(300)),
    answer=(400, 'admission webhook "mutate.closeknit.io" denied the request: no'),
    lease_renewed=NOW - 2,
)


def findings(*manifests, checkup=None, nodes=None, servers=(WEBHOOK, SCHEDULER), has_scheduler=True, **fields):
    nodes = racks(r1=2) if nodes is None else nodes
    installed = Installation(pods=servers, aliases=("edge",), has_scheduler=has_scheduler)
    state = snapshot(*nodes, *manifests, installation=installed, **fields)
    return examine(state, replace(HEALTHY, **checkup or {}))


def complaints(found):
    assert all(bool(each.fix) == (each.status in ("fault", "warning")) for each in found)
    return [f"{each.check} {each.status}: {each.message} {each.fix}" for each in found if each.status != "ok"]


@pytest.mark.parametrize(
    ("manifests", "fields"),
    [
        ([], {}),
        ([node("edge"), node("cpu-pool", {BLOCK: "b1"})], {}),
        ([], {"checkup": {"mutating": trusting(authority(-1) + authority(364))}}),
        ([node("blank", {"pool": ""})], {"levels": ("pool",)}),
        ([node("plain", OCI_HOST), node("part", OCI_HOST | {OCI + "rdma.network_block_id": "b"})], {}),
        ([], {"servers": ()}),
        ([], {"servers": (WEBHOOK, SCHEDULER, own("agent")), "reports": [report("r1-0", 100, **{"r1-1": 1})]}),
        ([], {"reports": [report("deleted", 9000)]}),
        ([], {"delays": {("b1/r1", "r1-0"): 1, ("r1", "b1"): 1}}),
        ([placed(stored(pod("new", spec=OURS), creationTimestamp=ago(5)), "")], {}),
        ([placed(pod("gated", spec=OURS | {"schedulingGates": [{"name": "g"}]}), "")], {}),
        ([placed(pod("tried", spec=OURS), "", {"type": "PodScheduled", "reason": "Unschedulable"})], {}),
        ([placed(pod("over", job="j"), "r1-0", phase="Succeeded")], {}),
    ],
)
def test_what_is_usual_draws_no_complaint(manifests, fields):
    assert complaints(findings(*manifests, **fields)) == []


@pytest.mark.parametrize(
    ("checkup", "expected"),
    [
        ({"mutating": None}, ["webhook fault: There is no Mutating", "certificate skipped"]),
        ({"validating": None}, ["webhook warning: There is no Validating"]),
        ({"answer": (500, FAILED + "i/o timeout")}, ["webhook fault: The API server cannot call it"]),
        ({"answer": (500, FAILED + "x509: expired")}, ["webhook fault", "certificate fault: The API server rejects"]),
        ({"answer": (422, "spec.containers: Required value")}, ["webhook fault: An opted-in pod is not sent"]),
        ({"answer": (422, "Required"), "left_out": None}, ["webhook skipped: It is not called for namespace default"]),
        (
            {"answer": (422, "Required"), "left_out": {"default"}},
            ["webhook warning: Its namespace selector selects no"],
        ),
        ({"answer": (422, "Required"), "left_out": {"other"}}, ["webhook fault: An opted-in pod is not sent"]),
        ({"answer": (403, "forbidden")}, ["webhook skipped"]),
        ({"answer": (500, 'failed calling webhook "other.example.com": x509: no')}, ["webhook skipped"]),
        ({"mutating": trusting(b"")}, ["certificate fault: caBundle is empty"]),
        ({"validating": trusting(b"junk")}, ["certificate fault: caBundle holds no certificate"]),
        ({"mutating": trusting(authority(-3))}, ["certificate fault: The CA expired 3d ago"]),
        ({"mutating": trusting(authority(10))}, ["certificate warning: The CA expires in 10d"]),
        ({"lease_renewed": None}, ["scheduler fault: No extender has run"]),
        ({"lease_renewed": NOW - 600}, ["scheduler fault: The extender last renewed its Lease 10m ago"]),
        ({"missing_classes": ("closeknit-guard",)}, ["scheduler fault: PriorityClasses are missing"]),
    ],
)
def test_each_fault_of_the_installation_is_named_with_a_fix(checkup, expected):
    for complaint, start in zip(complaints(findings(checkup=checkup)), expected, strict=True):
        assert complaint.startswith(start)


AGENT = {"servers": (WEBHOOK, SCHEDULER, own("agent"))}


@pytest.mark.parametrize(
    ("manifests", "fields", "expected"),
    [
        ([], {"servers": (own("webhook", ready=False), SCHEDULER)}, "webhook fault: Not ready: webhook-x"),
        ([], {"servers": (own("webhook", ready=False), WEBHOOK, SCHEDULER)}, "webhook warning: Not ready"),
        ([], {"servers": (WEBHOOK, own("extender", ready=False))}, "scheduler fault: Not ready"),
        ([placed(pod("p", spec=OURS), "")], {}, "has looked at ml/p. See why: kubectl -n closeknit"),
        ([placed(pod("p", spec=OURS), "")], {"servers": (WEBHOOK, own("extender"))}, "closeknit scheduler-config"),
        ([], {"levels": (RACK, "example.com/hall")}, "levels fault: No node has the level label example.com/hall"),
        ([node("lost", {"hall": "no-imds-data"})], {"levels": ("hall",)}, "No node has the level label hall"),
        ([], {"nodes": [node("a")]}, "levels warning: No node has a topology label"),
        ([node("odd", {RACK: "r1"})], {}, f"kubectl label node odd {BLOCK}=VALUE"),
        (
            [pod("p", job="j", within="zone", annotations={"closeknit.io/own-containers": "main"})],
            {},
            "levels fault: A job waits to be within one zone",
        ),
        ([], {"delays": {("r1", "rack-9"): 1}}, "no node and no domain: rack-9."),
        ([placed(pod("p", max_delay="node/r1-0=1ms", spec=OURS), "r1-0")], {}, "delays warning: None is known"),
        (
            [],
            AGENT | {"reports": [report("r1-0", 900)]},
            "agents fault: Reports are stale, and count for nothing: r1-0 (15m ago)",
        ),
        ([], AGENT | {"reports": [report("r1-0", -900)]}, "r1-0 (15m in the future)"),
        ([], {"reports": [report("r1-0", 900)]}, "No agent runs"),
        ([], AGENT, "agents fault: These nodes' agents have never reported: r1-0"),
        ([], AGENT | {"reports": [report("r1-0", 9, **{"r1-1": None})]}, "r1-0 to r1-1. Let the agents"),
        ([placed(pod("p", job="j"), "r1-0")], {}, "pods fault: Opted in, but made without the webhook"),
        ([placed(pod("p", max_delay="node/r1-0=1ms"), "r1-0")], {"delays": {("r1", "r1"): 1}}, "bound kept: ml/p."),
        ([pod("p", spec={"schedulerName": "edge"})], {}, "bound kept: ml/p."),
        ([pod("p", job="j")], {"checkup": {"left_out": {"ml"}}}, "namespaceSelector leaves out: ml/p. Label the"),
        ([stored(pod("p", job="j"), namespace="kube-system")], {}, "Run them outside closeknit and kube-system"),
    ],
)
def test_each_fault_of_the_cluster_is_named_with_a_fix(manifests, fields, expected):
    (complaint,) = complaints(findings(*manifests, **fields))
    assert expected in complaint


def test_a_scheduler_that_is_turned_off_is_a_fault_only_for_a_pod_that_names_it():
    off = {
        "servers": (WEBHOOK,),
        "has_scheduler": False,
        "checkup": {"lease_renewed": None, "missing_classes": ("closeknit-guard", "closeknit-backup")},
    }

    assert complaints(findings(**off)) == []
    (complaint,) = complaints(findings(placed(pod("p", spec=OURS), ""), **off))
    assert "has looked at ml/p. Set the chart's scheduler.enabled=true" in complaint


def test_what_may_not_be_read_is_skipped_and_never_passed_or_failed():
    hidden = frozenset({MUTATING, VALIDATING, "Lease", "Node", "NodeDelay", "Pod"})
    checkup = {"mutating": None, "validating": None, "answer": (403, "no"), "lease_renewed": None, "unread": hidden}
    assert {each.status for each in findings(checkup=checkup, nodes=[], servers=None, unread=hidden)} == {"skipped"}


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        ({"failures": "ours", "events": "ours"}, []),
        ({"events": "ours"}, ["has no entry failures.closeknit.io"]),
        ({"failures": "ours"}, ["has no entry events.closeknit.io"]),
        ({"failures": "old", "events": "ours"}, ["failures.closeknit.io calls old and not ours"]),
    ],
)
def test_the_entries_whose_errors_are_ignored_must_call_the_same_webhook(hosts, expected):
    bundle = authority(300)
    hooks = tuple(
        Hook(f"{name}.closeknit.io", ClientConfig(bundle, url=f"https://{host}/mutate"))
        for name, host in ({"mutate": "ours"} | hosts).items()
    )

    found = complaints(findings(checkup={"mutating": WebhookConfiguration(webhooks=hooks)}))

    assert len(found) == len(expected)
    assert all(text.startswith("webhook warning") and part in text for text, part in zip(found, expected, strict=True))
