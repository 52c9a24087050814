"""What `queue`, `jobs`, `explain` and `topology` say of jobs that wait, restart and end on a real cluster."""

import pytest

from sandbox.kubelet import LINGER
from sandbox.waiting import wait_for
from tests.builders import GPU, RACK, indexed_job, pod, racks, stateful_set
from tests.e2e.test_lifecycle import crash_in_place, finish, running
from tests.e2e.test_quota import limit
from tests.e2e.test_views import job_that_is
from tests.views_support import rows, run, shown


def job(name, size, **options):
    return indexed_job(name, size, **{"job": name, "gpus": 1} | options)


def queued(flags, *expected):
    """Waits until the queue has these names and reasons, in this order."""

    def entries():
        found = shown("queue", *flags)
        return [(each["name"], each["reason"]) for each in found] == list(expected) and found

    return wait_for(entries, f"the queue to be {expected}", 60)


@pytest.fixture
def claim_in_r2(tenant):
    name, size = tenant.namespace, {"storage": "1Gi"}
    both = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    in_rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": RACK, "operator": "In", "values": ["r2"]}]}]}
    volume = both | {"capacity": size, "local": {"path": "/data"}, "nodeAffinity": {"required": in_rack}}
    claim = both | {"volumeName": name, "resources": {"requests": size}}

    def create():
        tenant.api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": volume})
        tenant.create(
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim}
        )

    yield create
    tenant.api.delete("PersistentVolume", name)


def test_jobs_start_in_the_order_of_the_queue(tenant, here, priority_class, user_who_may):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(job("first", 2))
    holding = running(tenant, "first", 2)
    tenant.create(job("early", 2))
    tenant.waiting("early", "NoRoom")
    tenant.create(job("urgent", 2, spec={"priorityClassName": priority_class(50, preempts=False)}))

    entries = queued(here, ("urgent", "NoRoom"), ("early", "NoRoom"))

    assert [(each["position"], each["priority"], each["pods"], each["gpus"]) for each in entries] == [
        (1, 50, 2, 2),
        (2, 0, 2, 2),
    ]
    assert rows(run("queue", "early", *here).stdout)[0]["IN-THE-WAY"] == f"job {tenant.namespace}/first ({GPU} 2)"
    limited = run("queue", *user_who_may("pods"))
    assert [(row["NAME"], row["GPUS"], row["IN-THE-WAY"]) for row in rows(limited.stdout)] == [
        (each["name"], "2", each["message"]) for each in entries
    ]
    assert "others may be ahead of them" in limited.stderr
    for made in holding:
        finish(tenant, made, "Succeeded")
    tenant.bound("urgent", 2)
    assert queued(here, ("early", "NoRoom"))[0]["position"] == 1
    assert "did you mean early?" in run("queue", "erly", *here, status=1).stderr


def test_a_job_with_no_pod_names_the_quota_and_its_holder(tenant, here):
    tenant.cluster.add_nodes(racks(r1=4))
    limit(tenant, 2)
    tenant.create(job("a", 2))
    running(tenant, "a", 2)
    tenant.create(job("b", 2))

    (entry,) = queued(here, ("b", "QuotaWait"))
    told = shown("explain", "b", *here)

    assert "ResourceQuota q" in entry["message"]
    assert "held by job a" in entry["message"]
    assert (told["kind"], told["reason"], told["why"]) == ("Job", "QuotaWait", entry["message"])
    assert "FailedCreate" in [event["reason"] for event in told["events"]]
    assert job_that_is("Waiting", "b", here)["reason"] == entry["message"]


def test_a_claim_is_named_while_it_is_missing_and_when_it_limits_the_nodes(tenant, here, claim_in_r2):
    tenant.cluster.add_nodes(racks(r1=3, r2=2))
    tenant.create(job("w", 3, spec={"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]}))
    assert queued(here, ("w", "NoVolume"))[0]["message"] == "There is no PersistentVolumeClaim data."

    claim_in_r2()
    queued(here, ("w", "NoRoom"))
    told = shown("explain", "w", *here)

    assert "kube-scheduler rules out 3 nodes with capacity for pods that mount the volume claim data." in told["why"]
    assert told["volumes"] == [f"Claim data has the volume {tenant.namespace}, which 2 nodes can mount: r2-0, r2-1."]
    assert {"count": 2, "that": "have capacity for this pod"} in told["nodes"]
    assert told["changes"][0].startswith("Recreate the Job and run 1 task fewer")


def test_a_job_is_told_which_older_job_the_free_room_is_kept_for(tenant, here):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.create(pod("squatter", gpus=1, spec={"nodeName": "r1-0"}))
    tenant.create(job("big", 3))
    tenant.waiting("big", "NoRoom")
    tenant.create(job("c", 1))
    running(tenant, "c", 1)
    tenant.delete("Pod", "squatter")
    wait_for(lambda: not tenant.api.get("Pod", "squatter", tenant.namespace), "the squatter to go")
    tenant.create(job("next", 1))

    older, newer = queued(here, ("big", "NoRoom"), ("next", "RoomKept"))

    assert [holder["name"] for holder in older["holders"]] == [f"job {tenant.namespace}/c"]
    assert newer["message"].endswith(f"That is job {tenant.namespace}/big.")


def test_topology_shows_the_room_that_a_preemption_holds(tenant, here, priority_class):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(job("low", 1, annotations={LINGER: "true"}))
    (victim,) = running(tenant, "low", 1)
    tenant.create(job("high", 2, spec={"priorityClassName": priority_class(1000)}))
    tenant.waiting("high", "MakingRoom")

    def rack():
        (found,) = (row for row in rows(run("topology", *here).stdout) if row["NAME"] == "r1")
        return found.get("HELD-FOR") == f"job {tenant.namespace}/high" and found

    row = wait_for(rack, "the held room to show", 30)

    assert (row["GPU-USED"], row["HELD"], row["GPU-FREE"]) == ("1", f"{GPU}=1", "0")
    tenant.patch("Pod", victim["metadata"]["name"], {"metadata": {"annotations": {LINGER: None}}})
    tenant.bound("high", 2)


def test_jobs_follows_a_restart_and_an_ending(tenant, here):
    tenant.cluster.add_nodes(racks(r1=3))
    options = {"job": "t", "roles": "chief,worker", "restart": "job", "ends_with": "chief", "gpus": 1}
    workers = stateful_set("w", 2, **options)
    workers["spec"]["template"]["spec"]["containers"][0]["terminationMessagePolicy"] = "FallbackToLogsOnError"
    tenant.create(indexed_job("c", 1, role="chief", **options), workers)
    running(tenant, "c", 1, attempt=0)
    crash_in_place(tenant, running(tenant, "w", 2, attempt=0)[1], log="boom")
    (chief,) = running(tenant, "c", 1, attempt=1)
    running(tenant, "w", 2, attempt=1)

    restarted = job_that_is("Running", "t", here)
    (row,) = rows(run("jobs", *here).stdout)
    finish(tenant, chief, "Succeeded")
    wait_for(lambda: not tenant.pods("w"), "the workers to be stopped", 40)
    over = wait_for(lambda: (found := shown("jobs", *here)[0])["gpusHeld"] == 0 and found, "the GPUs to be free", 30)

    assert (row["RESTARTS"], row["GPUS"], restarted["crashLog"]) == ("1/3", "3/3", "boom")
    assert "boom" not in tenant.event("JobRestarting", f"run: closeknit jobs -n {tenant.namespace} t")
    assert restarted["restartCause"].startswith("Task worker 1 (pod w-1) exited with code 3")
    assert (over["state"], over["reason"]) == ("Succeeded", "The role chief has succeeded.")
    assert shown("queue", *here) == []
