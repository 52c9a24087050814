"""Which pods and workloads are one job: the empty label, and runs that are given or implied."""

from contextlib import nullcontext

import pytest

from tests.builders import deployment, indexed_job, plain_job, pod, racks, stateful_set
from tests.plan_support import Planned, stored
from tests.training_support import Namespace, cron_job, is_gated, job_set, jobs_of, tf_config, tick
from tests.unit.test_training_tasks import timed
from webhook.admission.review import Request
from webhook.admission.validate import validate
from webhook.model import keys, names
from webhook.model.manifests import workloads_in
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.workloads import JobKey, job_of
from webhook.placement.pods import pod_info
from webhook.training.runs import current_run
from webhook.training.tasks import task_of
from webhook.training.ticks import skipped

PAIR = {"job": "j", "roles": "chief,worker"}
TRIO = {"job": "j", "roles": "chief,worker,ps"}
CHIEF, WORKERS = plain_job("c", role="chief", **PAIR), indexed_job("w", 2, **PAIR)
SERVED_CHIEF, SERVED_WORKERS = plain_job("c", role="chief", **TRIO), indexed_job("w", 2, **TRIO)
SERVERS = stateful_set("ps", 1, role="ps", **TRIO)
JOBSET = job_set("s", {"w": (2, 1, {"job": "j"})})
BY_HAND = CHIEF | {"metadata": {"name": "now", "annotations": {"cronjob.kubernetes.io/instantiate": "manual"}}}


def read(made):
    return typed(made | {"metadata": made["metadata"] | {"namespace": "ml"}}, Pod)


def hosts(made):
    return {address.partition(":")[0] for role in tf_config(made)["cluster"].values() for address in role}


@pytest.mark.parametrize(
    ("manifest", "key"),
    [
        (indexed_job("w", 2, job="j"), ("j", "", "")),
        (indexed_job("w", 2, job="j", run="a b, c=$(d)"), ("j", "a b, c=$(d)", "")),
        (indexed_job("w", 2, job=""), ("w", "", "Job")),
        (indexed_job("9" * 61, 2, job=""), ("9" * 61, "", "Job")),
        (stateful_set("w", 2, job="", run="1"), ("w", "1", "StatefulSet")),
        (deployment("a.b" * 80, job=""), ("a.b" * 80, "", "Deployment")),
        (plain_job("e", job="", role="evaluator"), ("e", "", "Job")),
        (pod("1.2", job=""), ("1.2", "", "Pod")),
        (jobs_of(job_set("s", {"w": (1, 2, {"job": ""})}))[0], ("s", "", "JobSet")),
    ],
)
def test_a_workload_and_its_pods_have_one_key_and_names_that_dns_takes(manifest, key):
    namespace, job = Namespace(manifest), JobKey("ml", *key)
    made = namespace.pods(manifest)[0]
    assert not is_gated(made)
    assert [workload.job for workload in namespace.stored.values()] == [job]
    assert job_of(read(made).metadata) == pod_info(read(made)).job == job
    label, value = job.selector
    assert made["metadata"]["labels"][label] == value
    assert made["metadata"]["labels"][keys.JOB] == ("" if job.kind else "j")
    assert names.is_label_value(value)
    assert names.is_service_name(job.service)
    assert namespace.admit(made) == made, "a second call changes nothing"
    assert namespace.due(made) is None


def test_jobs_that_are_alike_in_name_have_different_services():
    long = "x" * 60
    parts = [("j",), ("j", "1"), ("j", "2"), ("j", "", "Job"), ("j", "", "StatefulSet"), ("j.1", "", "Job")]
    parts += [("j-1", "", "Job"), (long + "a", "", "Job"), (long + "b", "", "Job")]
    assert len({JobKey("ml", *each).service for each in parts}) == len(parts)


def test_a_services_name_never_changes_because_running_pods_hold_it():
    assert JobKey("ml", "j").service == "j-tasks"
    assert JobKey("ml", "j", "1").service == "j-e910b15769-tasks"


def test_a_bare_pod_with_generate_name_is_named_before_its_job_is():
    namespace, unnamed = Namespace(), pod("", job="")
    unnamed["metadata"]["generateName"] = "p" * 70
    first, second = (namespace.pods(unnamed)[0] for _ in range(2))
    assert len(first["metadata"]["name"]) == 63
    assert first["spec"]["subdomain"] == job_of(read(first).metadata).service != second["spec"]["subdomain"]


def test_the_entries_of_a_jobset_with_empty_labels_are_one_job():
    pair = PAIR | {"job": ""}
    manifest = job_set("s", {"c": (1, 1, pair | {"role": "chief"}), "w": (2, 1, pair)})
    assert Namespace().apply(manifest) == []
    namespace = Namespace()
    jobs = [namespace.create(job) for job in jobs_of(manifest)]
    assert hosts(namespace.pods(jobs[0])[0]) == {f"s-{name}-0.s.ml.svc" for name in ("c-0", "w-0", "w-1")}


@pytest.mark.parametrize("spec", [{}, {"subdomain": "mine"}, {"hostname": "boss"}])
def test_two_runs_have_no_name_in_common(spec):
    namespace, seen = Namespace(), []
    for minute in (1, 2):
        chief = namespace.create(tick(plain_job("c", role="chief", spec=spec, **PAIR), minute))
        namespace.create(tick(WORKERS, minute))
        seen.append(hosts(namespace.pods(chief)[0]))
    assert len(seen[0] | seen[1]) == 6


FIRST = "2030-01-01T00:01:00Z"
# What is stored already, the new Job, and the run that it gets.
IMPLIED = {
    "a tick": ([], tick(CHIEF, 1), FIRST),
    "in another time zone": ([], tick(CHIEF, 1, "09:{:02}:00+09:00"), FIRST),
    "a time that is none": ([], tick(CHIEF, 1, "noon"), None),
    "a JobSet's Job": ([], jobs_of(JOBSET, attempt=2)[0], "s/0a1b2c3d/2"),
    "a run that is given": ([], tick(plain_job("c", role="chief", run="mine", **PAIR), 1), "mine"),
    "a plain Job": ([], CHIEF, None),
    "a CronJob that is run by hand": ([], BY_HAND, None),
    "a Job that has not opted in": ([], tick(plain_job("c"), 1), None),
    "beside a StatefulSet": ([SERVERS], tick(SERVED_CHIEF, 1), None),
    "beside a Job that still runs": ([WORKERS], tick(CHIEF, 1), None),
    "beside one that has finished": ([timed(WORKERS, 0, 1)], tick(CHIEF, 1), FIRST),
    "beside a run by hand": ([BY_HAND], tick(CHIEF, 1), FIRST),
    "beside another tick from before the upgrade": ([tick(WORKERS, 0)], tick(CHIEF, 1), FIRST),
    "beside its own tick from before the upgrade": ([tick(WORKERS, 1)], tick(CHIEF, 1), None),
    "beside its own JobSet from before the upgrade": (jobs_of(JOBSET)[:1], jobs_of(JOBSET)[1], None),
    "after a Job of its tick that has the run": (
        [tick(indexed_job("w", 2, run=FIRST, **TRIO), 1), SERVERS],
        tick(SERVED_CHIEF, 1),
        FIRST,
    ),
}


@pytest.mark.parametrize(("existing", "job", "run"), IMPLIED.values(), ids=IMPLIED)
def test_the_run_that_a_job_is_given(existing, job, run):
    admitted = Namespace(*existing).admit(job)
    assert admitted["spec"]["template"]["metadata"]["annotations"].get(keys.RUN) == run
    assert run or admitted == job


def of_run(name, role, *times):
    return timed(plain_job(name, role=role, job="j", roles="chief,evaluator", run="1"), *times)


def served(minute, *times, only=(SERVED_CHIEF, SERVED_WORKERS)):
    return [timed(tick(job, minute), *times) for job in only]


PS = timed(SERVERS, 0)
RUNS = {
    "a retry joins what has finished": ([of_run("c", "chief", 0, 9), of_run("e", "evaluator", 20)], "c e"),
    "and replaces its forerunner": (
        [of_run("c", "chief", 0, 9), of_run("e", "evaluator", 0, 9), of_run("f", "evaluator", 20)],
        "c f",
    ),
    "also once it has finished": (
        [of_run("c", "chief", 0, 9), of_run("e", "evaluator", 0, 9), of_run("d", "evaluator", 20, 30)],
        "c d",
    ),
    "a JobSet's Job with no run is retried too": (
        [timed(jobs_of(JOBSET)[0], 0, 9), timed(jobs_of(JOBSET)[1], 20)],
        "s-w-0 s-w-1",
    ),
    "a tick keeps the servers until all its Jobs end": (
        [PS, *served(1, 1, only=[SERVED_CHIEF]), *served(1, 1, 9, only=[SERVED_WORKERS]), *served(2, 20)],
        "c-1 ps w-1",
    ),
    "then the next has them": ([PS, *served(1, 1, 30), *served(2, 20), *served(3, 25)], "c-2 ps w-2"),
    "a tick that lacks a Job is passed over": ([PS, *served(1, 1, only=[SERVED_CHIEF]), *served(2, 20)], "c-2 ps w-2"),
    "and lends none": ([PS, *served(1, 1, only=[SERVED_CHIEF]), *served(2, 20, only=[SERVED_WORKERS])], "ps w-2"),
    "the last tick stays when it has finished": ([PS, *served(1, 1, 9), *served(2, 20, 30)], "c-2 ps w-2"),
    "until a run by hand begins": ([PS, *served(1, 1, 9), timed(SERVED_CHIEF, 20)], "c ps"),
}


@pytest.mark.parametrize(("manifests", "expected"), RUNS.values(), ids=RUNS)
def test_the_workloads_that_count(manifests, expected):
    workloads = [workloads_in(manifest["kind"], manifest)[0].workload for manifest in manifests]
    assert sorted(workload.ref.name for workload in current_run(workloads)) == expected.split()
    assert current_run(reversed(workloads)) == current_run(workloads)


def test_a_tick_that_waits_for_the_servers_is_told_so_and_gets_its_own_cluster():
    namespace = Namespace(SERVERS, *served(1, 1))
    chief, _ = (namespace.create(job) for job in served(2, 20))
    [made] = namespace.pods(chief)
    assert namespace.due(made).message == "Waiting for job j: Job c-2 is not in the current run"
    for job in served(1, 1, 30):
        namespace.store(job)
    assert hosts(namespace.started(made)) == {
        f"{host}.j-tasks.ml.svc" for host in ("chief-0", "w-2-0", "w-2-1", "ps-0")
    }


def test_pods_from_before_the_upgrade_stay_current_beside_the_next_tick():
    old = [tick(CHIEF, 1), tick(WORKERS, 1)]
    namespace = Namespace(*old)
    pods = [made for job in old for made in namespace.pods(job)]
    for job in (CHIEF, WORKERS):
        namespace.create(tick(job, 2))
    assert hosts(pods[0]) == {f"{host}.j-tasks.ml.svc" for host in ("chief-0", "w-1-0", "w-1-1")}
    assert [namespace.due(made) for made in pods] == [None] * 3
    assert namespace.pods(old[0]) == pods[:1], "a replacement is the same task"


@pytest.mark.parametrize(
    ("manifest", "warning"),
    [
        (cron_job(CHIEF), None),
        (cron_job(CHIEF, concurrencyPolicy="Replace"), None),
        (cron_job(indexed_job("w", 2, job="j"), concurrencyPolicy="Forbid"), None),
        (cron_job(CHIEF, concurrencyPolicy="Forbid"), None),
        (cron_job(indexed_job("w", 2, job="j", run="1")), "puts all the CronJob's Jobs in one run"),
        (cron_job(plain_job("c", role="chief", service="s", **PAIR)), "same address: remove closeknit.io/service"),
        (cron_job(plain_job("c", role="chief", spec={"hostname": "h", "subdomain": "s"}, **PAIR)), "spec.hostname"),
    ],
)
def test_a_cronjob_whose_ticks_could_meet_is_warned(manifest, warning):
    assert [warning in said for said in Namespace().apply(manifest)] == ([True] if warning else [])


def test_a_stateful_set_that_changes_its_run_is_told_which_pods_to_delete():
    old, new = (stateful_set("w", 2, job="j", run=run) for run in "12")
    namespace = Namespace(old)
    label = namespace.pods(old)[0]["metadata"]["labels"][keys.JOB_ID]
    assert namespace.apply(old, old=old) == []
    [warning] = namespace.apply(new, old=old)
    assert warning.endswith(f"kubectl delete pods -n ml -l closeknit.io/job-id={label}")


def test_plan_keeps_runs_apart():
    running = [stored(tick(job, 1)) for job in (CHIEF, WORKERS)]
    sets = [job_set(name, {"w": (2, 1, {"job": "k"})}) for name in "st"]
    alone = [indexed_job(name, 2, job="") for name in "ab"]
    plan = Planned(*racks(r1=2), *running, cron_job(CHIEF), cron_job(WORKERS), *sets, *alone)
    assert plan.status == 0
    clusters = {made["env"]["TF_CONFIG"].partition('"task"')[0] for made in plan.pods.values()}
    assert (len(plan.pods), len(clusters)) == (14, 6)


def test_plan_takes_a_jobset_that_exists_for_the_run_that_it_is():
    existing = [stored(Namespace().admit(job)) for job in jobs_of(JOBSET)]
    plan = Planned(*racks(r1=2), *existing, JOBSET)
    assert (plan.status, len(plan.pods)) == (0, 2)
    assert "cannot be changed" not in plan.stderr


@pytest.mark.parametrize(
    ("manifests", "is_running", "expected"),
    [
        ([tick(WORKERS, 1)], False, []),
        ([tick(WORKERS, 1), tick(CHIEF, 2)], False, ["w-1"]),
        ([tick(WORKERS, 1), tick(WORKERS, 2), tick(WORKERS, 3)], False, ["w-1", "w-2"]),
        ([tick(WORKERS, 1), tick(CHIEF, 1), tick(WORKERS, 2)], False, []),
        ([tick(WORKERS, 1), tick(CHIEF, 2)], True, []),  # its chief has finished, and been removed
        ([WORKERS, tick(CHIEF, 2)], False, []),
        ([tick(WORKERS, 1), BY_HAND], False, []),
        ([SERVERS, tick(SERVED_WORKERS, 1), tick(SERVED_CHIEF, 2)], False, ["w-1"]),
        ([SERVERS, tick(SERVED_WORKERS, 1), tick(SERVED_CHIEF, 1), tick(SERVED_CHIEF, 2)], False, []),
    ],
)
def test_which_jobs_wait_for_a_tick_that_was_skipped(manifests, is_running, expected):
    namespace = Namespace()
    admitted = [namespace.create(made) for made in manifests]
    pods = namespace.pods(admitted[0])
    if is_running:
        pods[0]["spec"]["schedulingGates"] = []
    runs = {workload.job: namespace.confirmed(workload.job) for workload in namespace.stored.values()}

    found = skipped(runs, lambda _: [task_of(read(made)) for made in pods], 0.0)

    assert [workload.ref.name for workload, _ in found] == expected


def finished(job):
    return job | {"status": {"conditions": [{"type": "Complete", "status": "True"}]}}


ENDING = PAIR | {"ends_with": "chief"}
EVALUATED = {"job": "j", "roles": "worker,evaluator"}


@pytest.mark.parametrize(
    ("expired", "others", "kept_for"),
    [
        (CHIEF, [WORKERS], "Job w"),
        (CHIEF, [finished(WORKERS)], None),
        (CHIEF, [], None),
        (SERVED_CHIEF, [SERVED_WORKERS], None),  # the job is incomplete anyway
        (SERVED_CHIEF, [SERVERS, finished(SERVED_WORKERS)], None),
        (SERVED_CHIEF, [indexed_job("ps", 1, role="ps", **TRIO), finished(SERVED_WORKERS)], None),
        (CHIEF, [stateful_set("w", 2, **PAIR)], None),
        (plain_job("c", role="chief", **ENDING), [stateful_set("w", 2, **ENDING)], "StatefulSet w"),
        (plain_job("e", role="evaluator", **EVALUATED), [stateful_set("w", 2, **EVALUATED)], "StatefulSet w"),
        (CHIEF, [WORKERS, plain_job("retry", role="chief", **PAIR)], None),
    ],
)
def test_which_finished_job_is_kept_past_its_ttl(expired, others, kept_for):
    namespace = Namespace()
    for made in (finished(expired), *others):
        namespace.store(made)
    old = finished(expired) | {"metadata": expired["metadata"] | {"uid": expired["metadata"]["name"]}}
    request = Request("1", operation="DELETE", namespace="ml", old_object=old)

    with pytest.raises(Refusal, match=f"until {kept_for} has") if kept_for else nullcontext():
        validate(request, namespace, namespace.settings)
