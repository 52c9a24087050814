"""Jobs that share a template or a name: sweeps, runs, ticks and retries, with the real controllers."""

import json

import pytest

from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, plain_job, pod, racks, stateful_set
from tests.e2e.tenant import condition, throughout
from tests.e2e.test_lifecycle import NO_RETRY, ended, finish, holds_nothing, running, stored, uids
from tests.training_support import cron_job, is_gated, job_set, jobs_of, tf_config, tick
from webhook.model import keys

PAIR = {"job": "n", "roles": "chief,worker"}


def generated(manifest):
    meta = manifest["metadata"]
    return manifest | {"metadata": meta | {"name": "", "generateName": meta["name"] + "-"}}


def ticked(tenant, minute, *jobs):
    """Makes the Jobs as their CronJobs' controller would. Each Job's name is its pods' app."""
    for job in jobs:
        name = job["metadata"]["name"]
        if tenant.api.get("CronJob", name, tenant.namespace) is None:
            tenant.create(cron_job(job, suspend=True))
        uid = tenant.api.get("CronJob", name, tenant.namespace)["metadata"]["uid"]
        made = json.loads(json.dumps(tick(job, minute)))
        owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": uid, "controller": True}
        made["metadata"]["ownerReferences"] = [owner]
        made["spec"]["template"]["metadata"]["labels"]["app"] = made["metadata"]["name"]
        tenant.create(made)


def dns(tenant):
    """The pods' names that a DNS server would answer for, each with the pods behind it."""
    records = {}
    for part in tenant.api.list("EndpointSlice", tenant.namespace):
        service = part["metadata"]["labels"]["kubernetes.io/service-name"]
        for endpoint in part["endpoints"] or ():
            name = f"{endpoint.get('hostname')}.{service}.{tenant.namespace}.svc"
            records.setdefault(name, []).append(endpoint["targetRef"]["name"])
    return records


def assert_reach_only_each_other(tenant, pods, shared=()):
    """`shared` pods are reached too, and may hold the cluster of an earlier run."""
    [cluster] = {json.dumps(tf_config(made)["cluster"]) for made in pods}
    hosts = [address.partition(":")[0] for role in json.loads(cluster).values() for address in role]
    wanted = sorted(made["metadata"]["name"] for made in (*pods, *shared))

    def resolved():
        records = dns(tenant)
        return sorted(name for host in hosts for name in records.get(host, ()))

    wait_for(lambda: resolved() == wanted, f"{hosts} to resolve to {wanted}", 30)


def told(tenant, app, size, text):
    def said():
        pods = tenant.pods(app)
        notices = [(condition(made, "TFConfigCurrent") or {}).get("message", "") for made in pods]
        return len(pods) == size and all(map(is_gated, pods)) and all(text in notice for notice in notices)

    wait_for(said, f"{app} to wait because {text}", 30)


def succeed(tenant, **sizes):
    for app, size in sizes.items():
        for made in running(tenant, app, size):
            finish(tenant, made, "Succeeded")
    for app in sizes:
        ended(tenant, app, "Complete")


def test_twenty_jobs_from_one_template_are_twenty_jobs(tenant):
    tenant.cluster.add_nodes(racks(r1=5, gpus=8))
    tenant.create(*[generated(indexed_job("sweep", 2, job="", gpus=1))] * 20)
    tenant.bound("sweep", 40, timeout=90)
    by_job = {}
    for made in running(tenant, "sweep", 40):
        by_job.setdefault(made["metadata"]["labels"]["job-name"], []).append(made)
    assert len(by_job) == 20
    for pods in by_job.values():
        assert_reach_only_each_other(tenant, pods)
    assert len(dns(tenant)) == 40, "no Service lists another job's pods"

    tenant.cluster.kubectl("delete", "jobs", "--all", "-n", tenant.namespace)
    wait_for(lambda: not tenant.api.list("Service", tenant.namespace), "the Services to go with their Jobs", 60)


def test_any_workload_name_works(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    long = deployment("d", job="", extra={"strategy": {"type": "Recreate"}}) | {"metadata": {"name": "1.b" * 70}}
    namesakes = indexed_job("j", 2, job=""), stateful_set("s", 2, job="") | {"metadata": {"name": "j"}}
    assert tenant.apply(indexed_job("9" * 61, 2, job=""), *namesakes).stderr == ""
    tenant.create(long)  # Kubernetes itself warns of this name
    tenant.create(indexed_job("named", 2, job="j"), *[generated(pod("p", job="", labels={"app": "p"}))] * 2)
    for app in ("9" * 61, "j", "s", "named"):
        assert_reach_only_each_other(tenant, running(tenant, app, 2))
    for made in (*running(tenant, "d", 1), *running(tenant, "p", 2)):
        host = "{hostname}.{subdomain}.".format(**made["spec"]) + f"{tenant.namespace}.svc"
        wait_for(lambda host=host, made=made: dns(tenant).get(host) == [made["metadata"]["name"]], host)
    assert tenant.events("ServiceUnusable") == []


def test_ticks_never_mix_and_are_placed_each_as_a_whole(tenant):
    tenant.cluster.add_nodes(racks(r1=5))
    chief, workers = plain_job("c", role="chief", gpus=1, **PAIR), indexed_job("w", 2, gpus=1, **PAIR)
    ticked(tenant, 1, chief, workers)
    first = running(tenant, "c-1", 1) + running(tenant, "w-1", 2)
    ticked(tenant, 2, workers)
    told(tenant, "w-2", 2, "job n (run '2030-01-01T00:02:00Z'): no workload provides the role chief")
    ticked(tenant, 2, chief)
    tenant.waiting("w-2", "NoRoom")
    assert tenant.nodes_of("w-2") + tenant.nodes_of("c-2") == [], "two of its three tasks would fit"

    tenant.cluster.add_nodes(racks(r2=1))
    second = running(tenant, "c-2", 1) + running(tenant, "w-2", 2)
    for pods in (first, second):
        assert_reach_only_each_other(tenant, pods)
    assert tenant.events("TFConfigOutOfDate") == []
    assert uids(tenant.api.list("Pod", tenant.namespace, f"{keys.JOB}=n")) == uids(first + second)


def test_a_tick_that_another_cronjob_has_skipped_fails_when_the_next_comes(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    chief, workers = plain_job("c", role="chief", **PAIR), indexed_job("w", 2, **PAIR)
    ticked(tenant, 1, chief, workers)
    first = running(tenant, "c-1", 1) + running(tenant, "w-1", 2)
    ticked(tenant, 2, workers)
    told(tenant, "w-2", 2, "no workload provides the role chief")

    ticked(tenant, 3, chief)

    assert "no workload provides the role chief" in ended(tenant, "w-2", "Failed", timeout=20)["message"]
    wait_for(lambda: not tenant.pods("w-2"), "its gated pods to go")
    ticked(tenant, 3, workers)
    assert_reach_only_each_other(tenant, running(tenant, "c-3", 1) + running(tenant, "w-3", 2))
    assert uids(running(tenant, "c-1", 1) + running(tenant, "w-1", 2)) == uids(first)


def test_a_skipped_tick_fails_though_a_queue_has_never_resumed_its_job(tenant):
    ticked(tenant, 1, indexed_job("w", 2, extra={"suspend": True}, **PAIR))

    ticked(tenant, 2, plain_job("c", role="chief", **PAIR))

    ended(tenant, "w-1", "Failed", timeout=20)


def test_ticks_take_turns_with_a_stateful_set_of_servers(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    trio = PAIR | {"roles": "chief,worker,ps"}
    jobs = plain_job("c", role="chief", **trio), indexed_job("w", 2, **trio)
    tenant.create(stateful_set("ps", 1, role="ps", **trio))
    ticked(tenant, 1, *jobs)
    servers = running(tenant, "ps", 1)
    assert_reach_only_each_other(tenant, running(tenant, "c-1", 1) + running(tenant, "w-1", 2) + servers)

    succeed(tenant, **{"w-1": 2})
    ticked(tenant, 2, *reversed(jobs))
    told(tenant, "w-2", 2, "Job w-2 is not in the current run")
    succeed(tenant, **{"c-1": 1})
    assert_reach_only_each_other(tenant, running(tenant, "c-2", 1) + running(tenant, "w-2", 2), servers)
    assert uids(running(tenant, "ps", 1)) == uids(servers)


def test_a_tick_from_before_the_upgrade_runs_on_beside_the_next(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    jobs = plain_job("c", role="chief", **PAIR), indexed_job("w", 2, **PAIR)
    tenant.create(*jobs)
    for job in jobs:  # a scheduled time and no run, as the last release left them
        annotations = tick(job, 1)["metadata"]["annotations"]
        tenant.patch("Job", job["metadata"]["name"], {"metadata": {"annotations": annotations}})
    [chief], workers = running(tenant, "c", 1), running(tenant, "w", 2)

    ticked(tenant, 2, *jobs)
    assert_reach_only_each_other(tenant, running(tenant, "c-2", 1) + running(tenant, "w-2", 2))
    # Uncounted, because the Job's backoff is longer than giveBackAfter is here.
    tenant.patch("Pod", chief["metadata"]["name"], {"metadata": {"finalizers": None}})
    tenant.delete("Pod", chief["metadata"]["name"])
    assert_reach_only_each_other(tenant, running(tenant, "c", 1) + workers)
    assert uids(running(tenant, "w", 2)) == uids(workers)
    assert tenant.events("TFConfigOutOfDate") == []


def test_the_next_tick_starts_its_count_of_restarts_at_zero(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    job = indexed_job("w", 2, job="n", restart="job")
    ticked(tenant, 1, job)
    finish(tenant, running(tenant, "w-1", 2, attempt=0)[0])
    first = running(tenant, "w-1", 2, attempt=1)

    ticked(tenant, 2, job)
    second = running(tenant, "w-2", 2, attempt=0)
    assert "restarts" not in stored(tenant, "w-2")
    finish(tenant, second[0])
    running(tenant, "w-2", 2, attempt=1)
    assert [stored(tenant, name)["restarts"] for name in ("w-1", "w-2")] == [1, 1]
    assert uids(running(tenant, "w-1", 2)) == uids(first)


@pytest.mark.slow
def test_an_evaluator_is_retried_after_its_job_has_ended(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    common = {"job": "t", "run": "7", "roles": "chief,worker,ps,evaluator", "ends_with": "chief", "gpus": 1}
    evaluator = plain_job("e", role="evaluator", extra=NO_RETRY, **common)
    tenant.create(plain_job("c", role="chief", **common), indexed_job("w", 1, **common), evaluator)
    tenant.create(stateful_set("ps", 1, role="ps", **common))
    [failed] = running(tenant, "e", 1)
    finish(tenant, failed)
    ended(tenant, "e", "Failed")
    succeed(tenant, c=1)
    ended(tenant, "w", "Complete")
    wait_for(lambda: holds_nothing(tenant), "the job to free its nodes")

    tenant.cluster.kubectl("replace", "--force", "-n", tenant.namespace, "-f", "-", stdin=json.dumps(evaluator))
    [retry] = running(tenant, "e", 1)
    assert tf_config(retry) == tf_config(failed)
    throughout(lambda: uids(running(tenant, "e", 1)) == uids([retry]), 2)
    succeed(tenant, e=1)
    wait_for(lambda: holds_nothing(tenant), "the job to end again", 30)


def test_one_job_of_a_jobset_is_retried_after_another_has_completed(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    jobs = jobs_of(job_set("t", {"w": (3, 1, {"job": "t", "gpus": 1})}))
    for job in jobs:
        job["spec"] |= NO_RETRY
        job["spec"]["template"]["metadata"]["labels"]["app"] = job["metadata"]["name"]
    tenant.create(*jobs)
    [failed] = running(tenant, "t-w-1", 1)
    succeed(tenant, **{"t-w-0": 1})
    finish(tenant, failed)
    ended(tenant, "t-w-1", "Failed")

    tenant.cluster.kubectl("delete", "job", "t-w-1", "--cascade=foreground", "--wait", "-n", tenant.namespace)
    tenant.create(jobs[1])
    assert tf_config(running(tenant, "t-w-1", 1)[0]) == tf_config(failed)


@pytest.mark.slow
def test_a_real_tick_of_two_cronjobs_in_different_time_zones_is_one_run(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    zones = {"Asia/Tokyo": plain_job("c", role="chief", **PAIR), "Etc/UTC": indexed_job("w", 2, **PAIR)}
    for zone, job in zones.items():
        made = cron_job(job, timeZone=zone)
        made["spec"]["schedule"] = "* * * * *"
        tenant.create(made)
    try:
        tenant.bound("w", 2, timeout=150)
        [chief] = wait_for(lambda: [made for made in tenant.pods("c") if made["spec"].get("nodeName")], "the chief")
        workers = [made for made in tenant.pods("w") if made["spec"].get("nodeName")]
        assert len({made["metadata"]["annotations"][keys.RUN] for made in (chief, *workers)}) == 1
        assert_reach_only_each_other(tenant, [chief, *workers])

        for name in "cw":
            tenant.patch("CronJob", name, {"spec": {"suspend": True}})
            tenant.cluster.kubectl("create", "job", f"{name}-now", f"--from=cronjob/{name}", "-n", tenant.namespace)
        tenant.bound("c", 2)
        tenant.bound("w", 4)
        by_hand = [made for made in tenant.pods() if "-now-" in made["metadata"]["name"]]
        assert_reach_only_each_other(tenant, by_hand)
    finally:
        for name in "cw":
            tenant.delete("CronJob", name)
