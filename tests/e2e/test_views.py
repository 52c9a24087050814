"""The views, on what a real cluster holds."""

import json
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from sandbox import commands
from sandbox.nodes import node
from sandbox.paths import REPOSITORY
from sandbox.waiting import wait_for
from tests.builders import GPU, deployment, indexed_job, node_delay, pod, racks, sites, stateful_set
from tests.training_support import tf_config
from tests.views_support import rows, run, shown
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import typed
from webhook.views.pod_rows import pod_row

LABELS = {"servingName": "mnist", "servingVersion": "v1", "servingType": "triton-serving"}


def job_that_is(state, name, flags):
    def found():
        return next((job for job in shown("jobs", *flags) if (job["name"], job["state"]) == (name, state)), None)

    return wait_for(found, f"job {name} to be {state}", 60)


def test_jobs_topology_and_the_map_follow_a_job(tenant, here, tmp_path):
    tenant.cluster.add_nodes(racks(r1=1, r2=3))
    tenant.create(stateful_set("w", 2, job="train", roles="chief,worker", gpus=1))
    assert job_that_is("Incomplete", "train", here)["reason"] == "No workload provides the role chief."

    tenant.create(indexed_job("c", 1, job="train", role="chief", roles="chief,worker", gpus=1))
    job_that_is("Running", "train", here)
    (row,) = rows(run("jobs", *here).stdout)
    assert (row["READY"], row["ROLES"], row["SPANS"], row["VARIABLES"]) == (
        "3/3",
        "chief=1,worker=2",
        "rack=1,node=3",
        "Current",
    )
    tasks = rows(run("jobs", "train", *here).stdout)
    cluster = tf_config(tenant.pods("w")[0])
    assert [task["ADDRESS"] for task in tasks] == cluster["cluster"]["chief"] + cluster["cluster"]["worker"]
    assert [task["NODE"] for task in tasks] == tenant.nodes_of()
    assert yaml.safe_load(run("jobs", *here, "-o", "yaml").stdout) == shown("jobs", *here)

    tree = {row["NAME"]: row for row in rows(run("topology", *here).stdout)}
    assert [(tree[rack]["GPU-USED"], tree[rack]["GPU-FREE"], tree[rack]["JOBS"]) for rack in ("r1", "r2")] == [
        ("0", "1", "-"),
        ("3", "0", f"{tenant.namespace}/train(3)"),
    ]
    assert shown("map", *here)["topology"]["free"][GPU] == 1
    run("map", *here, "-o", tmp_path / "map.html")
    assert "3/3 ready, 1 rack" in (tmp_path / "map.html").read_text()

    tenant.patch("StatefulSet", "w", {"spec": {"replicas": 3}})
    assert shown("jobs", *here)[0]["tfConfig"] == "OutOfDate"
    tenant.create(indexed_job("huge", 2, job="huge", gpus=8))
    wait_for(lambda: GPU in (job_that_is("Waiting", "huge", here)["reason"] or ""), "the job's reason to wait", 60)
    assert "did you mean train?" in run("jobs", "trian", *here, status=1).stderr


def test_the_serving_example_shows_through_the_kubectl_plugin(tenant, here):
    tenant.cluster.add_nodes(sites({("edge-3", "edge-4"): 20}))
    tenant.cluster.kubectl("apply", "-n", tenant.namespace, "-f", REPOSITORY / "examples" / "serving.yaml")
    tenant.create(deployment("next", 0, labels=LABELS | {"servingName": "classifier", "servingVersion": "v2"}))
    wait_for(lambda: shown("serving", "-T", "TF", *here)[0]["status"] == "RUNNING", "the model to run", 60)
    wait_for(lambda: shown("serving", "-T", "TF", *here)[0]["backedUp"] == 1, "its backup room", 60)
    wait_for(lambda: shown("serving", "-T", "TF", *here)[0]["withinBounds"] == 1, "word of its bounds", 60)

    listed = tenant.cluster.kubectl("closeknit", "-n", tenant.namespace, "serving", "classifier")
    address = tenant.api.get("Service", "classifier-v1", tenant.namespace)["spec"]["clusterIP"]
    assert [" ".join(row.values()) for row in rows(listed.stdout)] == [
        f"classifier Tensorflow v1 RUNNING 1 1 {address} GRPC:8500,RESTFUL:8501 node/edge-3=20ms",
        "classifier Triton v2 STOPPED 0 0 <none> <none> <none>",
    ]
    assert "choose one with --version and --type" in listed.stderr
    assert "Usage: kubectl closeknit serving" in tenant.cluster.kubectl("closeknit", "serving", "-h").stdout
    assert "it has v1 (Tensorflow), v2 (Triton)" in run("serving", "classifier", "-v", "v3", *here, status=1).stderr

    (ours,) = rows(run("serving", "classifier", "--version", "v1", *here).stdout)
    (theirs,) = rows(tenant.cluster.kubectl("get", "pods", "-n", tenant.namespace).stdout)
    assert all(ours[column] == theirs[column] for column in ("NAME", "READY", "STATUS", "RESTARTS"))
    wait_for(lambda: rows(run("delays", *here).stdout)[0]["BACKUP"].startswith("edge-"), "backup room to show", 60)

    typed_so_far = {"COMP_WORDS": f"closeknit serving -n {tenant.namespace} cl", "COMP_CWORD": "4"}
    environment = tenant.cluster.environment | typed_so_far | {"_CLOSEKNIT_COMPLETE": "bash_complete"}
    assert commands.run(["closeknit"], env=environment).stdout == "plain,classifier\n"


def random_status(chance, made, now):
    def container(spec):
        ends = [{"exitCode": 0, "reason": "Completed"}] * 3 + [{"exitCode": 0}, {"exitCode": 2}]
        ends += [{"exitCode": 137, "reason": "OOMKilled"}, {"exitCode": 1, "signal": 9}]
        waits = [{"reason": "CrashLoopBackOff"}, {"reason": "PodInitializing"}, {}]
        state = chance.choice(
            [{"running": {}}, {"terminated": chance.choice(ends)}] * 2 + [{"waiting": chance.choice(waits)}]
        )
        # Long enough ago that the text does not change while the test runs.
        ended = now - timedelta(days=chance.randint(1, 1200), minutes=30)
        last = {"terminated": {"exitCode": 1, "finishedAt": f"{ended:%Y-%m-%dT%H:%M:%SZ}"}}
        return {
            "name": spec["name"],
            "ready": chance.random() < 0.7,
            "started": chance.random() < 0.7,
            "restartCount": chance.choice([0, 0, 1, 7]),
            "state": state,
            "lastState": chance.choice([{}, last]),
        }

    conditions = [{"type": kind, "status": chance.choice(["True", "False"])} for kind in ("Initialized", "Ready")]
    gated = [{"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}]
    return {
        "phase": chance.choice(["Pending", "Running", "Running", "Succeeded", "Failed"]),
        "reason": chance.choice(["", "", "", "Evicted", "NodeLost"]),
        "conditions": conditions + (gated if chance.random() < 0.2 else []),
        "initContainerStatuses": [container(spec) for spec in made["spec"]["initContainers"]],
        "containerStatuses": [container(spec) for spec in made["spec"]["containers"] if chance.random() < 0.9],
    }


@pytest.mark.slow
def test_ready_status_and_restarts_are_the_api_servers_own(tenant):
    chance, now, held = random.Random(1), datetime.now(UTC), []
    for number in range(200):
        kinds = chance.choices([{}, {"restartPolicy": "Always"}], k=chance.choice([0, 0, 1, 2]))
        spec = {
            "schedulerName": "nobody",
            "initContainers": [{"name": f"i{n}", "image": "pause"} | kind for n, kind in enumerate(kinds)],
            "containers": [{"name": f"c{n}", "image": "pause"} for n in range(chance.randint(1, 3))],
        }
        made, leaves = pod(f"p{number}", spec=spec), number % 10 == 0
        made["metadata"]["finalizers"] = ["example.com/hold"] if leaves else []
        tenant.create(made)
        tenant.patch("Pod", f"p{number}", {"status": random_status(chance, made, now)}, "status")
        held += [f"p{number}"] if leaves else []
    try:
        for name in held:
            tenant.delete("Pod", name)
        theirs = tenant.cluster.kubectl("get", "pods", "-n", tenant.namespace).stdout
        ours = [pod_row(typed(made, ListedPod)) for made in tenant.api.list("Pod", tenant.namespace)]
    finally:
        for name in held:
            tenant.patch("Pod", name, {"metadata": {"finalizers": None}})

    expected = [(row["NAME"], row["READY"], row["STATUS"], row["RESTARTS"]) for row in rows(theirs)]
    assert [(row.name, row.ready, row.status, row.restarts_text(now.timestamp())) for row in ours] == expected
    rare = {"Terminating", "NotReady", "Completed", "SchedulingGated", "Init:1/2", "Init:Signal:9", "ExitCode:2"}
    assert rare <= {row.status for row in ours}


def test_the_csv_of_delays_reads_back_as_the_same_delays(tenant, here, tmp_path):
    tenant.cluster.add_nodes([*sites({("a", "b"): 4.5, ("a", "c"): 18}), *racks(r1=2)])
    (tmp_path / "racks.csv").write_text("ms;r1;c\nr1;0,125;40\n")
    tenant.api.create(node_delay("b", c=1001))
    try:
        first = ("delays", *here, "--delays", tmp_path / "racks.csv")
        before, matrix = shown(*first)["pairs"], run(*first).stdout
        (tmp_path / "all.csv").write_text(run(*first, "-o", "csv").stdout)
    finally:
        tenant.api.delete("NodeDelay", "b")
    assert {pair["source"] for pair in before} == {"measured", "label", "table"}
    assert re.search(r"^c +40T +40T +18L +1 +- +[0-9]+\w+$", matrix, re.MULTILINE), matrix

    tenant.api.delete("Node", "a")
    tenant.api.create(node("a"))
    after = shown("delays", *here, "--delays", tmp_path / "all.csv")["pairs"]
    assert after == [pair | {"source": "table", "ageSeconds": None} for pair in before]


def test_a_user_with_partial_access_sees_what_they_may_and_is_told_the_rest(tenant, here, user_who_may):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(indexed_job("w", 2, job="train"), deployment("model", labels=LABELS))
    job_that_is("Running", "train", here)
    wait_for(lambda: shown("serving", *here)[0]["available"], "the model to run", 60)
    pods_only, models_only = user_who_may("pods"), user_who_may("deployments")

    jobs = run("jobs", "-A", *pods_only)
    assert [(row["NAME"], row["STATE"], row["READY"]) for row in rows(jobs.stdout)] == [("train", "Running", "2/2")]
    assert f"Note: you may not list Pods outside namespace {tenant.namespace}" in jobs.stderr
    assert "Note: you may not list Nodes" in jobs.stderr
    serving = run("serving", *models_only, "-o", "json")
    assert [(one["status"], one["address"]) for one in json.loads(serving.stdout)] == [("RUNNING", None)]
    assert "you may not list Services, so addresses are missing" in serving.stderr
    assert "you may not list Nodes" in run("delays", *pods_only).stderr
    assert {finding["status"] for finding in shown("doctor", *pods_only)} == {"skipped"}

    for view, user in (
        ("topology", pods_only),
        ("map", pods_only),
        ("serving", pods_only),
        ("jobs", models_only),
        ("delays", models_only),
    ):
        refused = run(view, *user, status=2)
        assert refused.stdout == ""
        assert re.fullmatch(r"Error: .*(is forbidden: User|you may list neither).*\n", refused.stderr)


def test_doctor_passes_a_working_installation_and_leaves_no_pod(tenant, here):
    tenant.cluster.add_nodes(racks(r1=2))
    wait_for(lambda: tenant.api.get("Lease", "closeknit-extender", "closeknit"), "the extender to act")
    assert {row["STATUS"] for row in rows(run("doctor", *here).stdout)} == {"ok"}
    assert shown("doctor", *here, "-n", "closeknit")[0]["status"] == "ok"
    assert tenant.pods() == []
