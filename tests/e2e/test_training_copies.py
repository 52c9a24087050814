"""Copies that the real `kubectl debug` makes, and saved pods that are created again."""

import json

import pytest

from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, pod, racks, service, stateful_set
from tests.e2e.other_webhook import other_webhook
from tests.e2e.tenant import condition
from tests.training_support import env, is_gated, tf_config

LABELS, ANNOTATIONS = "--keep-labels", "--keep-annotations"
FLAGS = [(), (LABELS,), (ANNOTATIONS,), (LABELS, ANNOTATIONS), (LABELS, ANNOTATIONS, "--same-node")]
TASK = {"job": "j", "within": "rack", "labels": {"app": "t", "team": "ml"}}
CHIEF = TASK | {"role": "chief", "roles": "chief,worker"}
WORKERS = stateful_set("w", 1, job="j", roles="chief,worker", within="rack")
HOST = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
APART = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "t"}}}
ONE_A_NODE = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [APART]}}}
JOBS = {
    "StatefulSet": [stateful_set("t", 2, extra={"serviceName": "own"}, **TASK)],
    "Job": [indexed_job("t", 2, **TASK)],
    "Deployment": [deployment("t", service="own", **CHIEF), WORKERS],
    "Pod": [pod("t", **CHIEF), WORKERS],
}


def kubectl(tenant, *args, **options):
    return tenant.cluster.kubectl("-n", tenant.namespace, *args, **options)


def debug(tenant, original, name, *flags):
    """Returns kubectl's warnings."""
    command = ("debug", original["metadata"]["name"], f"--copy-to={name}", "--image=shell", "--profile=general")
    return kubectl(tenant, *command, "--attach=false", *flags).stderr


def running(tenant, count, app=None):
    def found():
        pods = [made for made in tenant.pods(app) if made["status"]["phase"] == "Running"]
        return len(pods) == count and pods

    return wait_for(found, f"{count} running pods", 30)


def copies(pods):
    return [made for made in pods if made["metadata"]["name"].startswith("copy")]


def assert_is_outside(made):
    meta, spec = made["metadata"], made["spec"]
    assert meta.get("labels", {}) in ({}, {"team": "ml"})
    assert not {"hostname", "subdomain", "schedulingGates"} & spec.keys()
    assert "ownerReferences" not in meta
    assert "TF_CONFIG" not in env(made)


@pytest.mark.parametrize("kind", JOBS)
def test_a_copy_of_a_task_runs_outside_the_job(tenant, kind):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(service("own", clusterIP="None", selector={"app": "t"}), *JOBS[kind])
    tasks = running(tenant, 2)
    for number, flags in enumerate(FLAGS):
        assert "runs outside its job" in debug(tenant, tasks[0], f"copy{number}", *flags)
    for made, flags in zip(copies(running(tenant, 2 + len(FLAGS))), FLAGS, strict=True):
        assert_is_outside(made)
        assert ("labels" in made["metadata"]) == (LABELS in flags)
        assert env(made)["POD_INDEX"] == "0"

    # Uncounted, because a Job's backoff is longer than giveBackAfter is here.
    tenant.patch("Pod", tasks[1]["metadata"]["name"], {"metadata": {"finalizers": None}})
    tenant.delete("Pod", tasks[1]["metadata"]["name"])
    after = running(tenant, 2 + len(FLAGS))[-2:]
    assert after[0]["metadata"]["uid"] == tasks[0]["metadata"]["uid"]
    assert after[1]["metadata"]["uid"] != tasks[1]["metadata"]["uid"]
    assert tf_config(after[1]) == tf_config(tasks[1])
    assert all((condition(made, "TFConfigCurrent") or {}).get("reason") != "OutOfDate" for made in after)


@pytest.mark.parametrize("asks", [{}, {"kueue.x-k8s.io/podset-preferred-topology": "rack"}], ids=["ours", "stock"])
def test_a_copy_of_a_gated_task_runs(tenant, asks):
    tenant.cluster.add_nodes(racks(r1=1))
    tenant.create(stateful_set("w", 1, job="j", roles="chief,worker", annotations=asks))
    (task,) = wait_for(tenant.pods, "the worker")
    for number, flags in enumerate(FLAGS):
        debug(tenant, task, f"copy{number}", *flags)
    assert len(copies(running(tenant, len(FLAGS)))) == len(FLAGS)
    assert is_gated(tenant.pods()[-1])


def test_a_copy_does_not_hold_its_tasks_port(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(stateful_set("t", 2, spec=HOST, **TASK))
    debug(tenant, running(tenant, 2)[0], "copy", LABELS, ANNOTATIONS)
    running(tenant, 3)


@pytest.mark.parametrize(
    "options",
    [{"gpus": 1}, {"spec": HOST, "container": {"ports": [{"containerPort": 2222}]}}, {"spec": ONE_A_NODE}],
    ids=["GPU", "declared port", "anti-affinity"],
)
def test_a_waiting_copy_does_not_take_the_place_of_a_replacement(tenant, options):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(stateful_set("t", 2, **TASK, **options))
    debug(tenant, running(tenant, 2)[0], "copy")
    wait_for(lambda: tenant.pods()[0]["status"].get("conditions"), "the copy to wait")
    tenant.delete("Pod", "t-1")
    running(tenant, 2, "t")
    assert "nodeName" not in tenant.pods()[0]["spec"]


def test_a_copy_of_a_delay_bound_pod_runs(tenant):
    tenant.cluster.add_nodes([node("a"), node("b")])
    tenant.create(deployment("d", max_delay="node/a=0us", backup="true", movable="true", move_after="1m"))
    (original,) = running(tenant, 1)
    for number, flags in enumerate(FLAGS):
        assert "outside its job" not in debug(tenant, original, f"copy{number}", *flags)
    *made, kept = running(tenant, 1 + len(FLAGS))
    assert kept["metadata"]["uid"] == original["metadata"]["uid"]
    assert [copy["spec"]["nodeName"] for copy in made[2:]] == ["a", "a", "a"]
    assert "closeknit.io/max-delay" in made[3]["metadata"]["annotations"]
    assert not any("pod-template-hash" in copy["metadata"].get("labels", {}) for copy in made)


def test_a_saved_task_is_a_task_again_once_its_original_has_finished(tenant, tmp_path):
    def create(name):
        renamed = saved | {"metadata": saved["metadata"] | {"name": name}}
        return kubectl(tenant, "create", "-f", "-", stdin=json.dumps(renamed), check=False).stderr

    def finish(name):
        tenant.cluster.finish_pod(tenant.namespace, name)
        wait_for(lambda: tenant.api.get("Pod", name, tenant.namespace)["status"]["phase"] == "Succeeded", "its end")

    tenant.cluster.add_nodes(racks(r1=1))
    job = {"job": "j", "roles": "chief,worker"}
    # With a later webhook, each new pod comes to ours a second time, and then looks much like a copy.
    with other_webhook(tenant, "z-after", tmp_path, lambda _: ("/spec/activeDeadlineSeconds", 9999)):
        tenant.create(stateful_set("w", 1, **job))
        tenant.apply(pod("t", role="chief", labels={"app": "t"}, **job))
        wanted = tf_config(running(tenant, 1, "t")[0])
        saved = json.loads(kubectl(tenant, "get", "pod", "t", "-o", "json").stdout)
        assert "Pod t and Pod twin are both chiefs" in create("twin")

        finish("t")
        saved = json.loads(kubectl(tenant, "get", "pod", "t", "-o", "json").stdout)
        debug(tenant, saved, "copy", LABELS, ANNOTATIONS)
        assert "closeknit.io/job" not in copies(tenant.pods())[0]["metadata"]["labels"]
        tenant.delete("Pod", "copy")

        for name in ("again", "t"):
            assert create(name) == ""
            (made,) = running(tenant, 1, "t")
            assert (made["metadata"]["labels"]["closeknit.io/job"], tf_config(made)) == ("j", wanted)
            finish(name)
            kubectl(tenant, "delete", "pod", "t")


def test_a_controllers_task_can_be_restored_without_its_owner(tenant):
    """As a backup tool does it."""
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(stateful_set("t", 2, **TASK))
    saved = running(tenant, 2)[0]
    kubectl(tenant, "delete", "statefulset", "t")
    wait_for(lambda: not tenant.api.list("Pod", tenant.namespace), "the pods to go")
    meta = {key: saved["metadata"][key] for key in ("name", "labels", "annotations")}

    tenant.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": saved["spec"] | {"nodeName": ""}})

    assert tf_config(tenant.pods()[0]) == tf_config(saved)
