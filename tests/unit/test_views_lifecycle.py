"""What `jobs` and `explain` say of restarts, endings, lost nodes and pods that cannot be made."""

import json
from datetime import UTC, datetime

import pytest

from tests.builders import indexed_job, racks, stateful_set
from tests.views_support import NOW, ago, ended, placed, pods_of, said, snapshot, stored
from webhook.cli import jobs as jobs_command
from webhook.inspection.events import Event, refusals_of
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.workloads import Ref
from webhook.scheduling.podgroup.status import _releasing
from webhook.views.explain.choosing import by_name, subject
from webhook.views.explain.explaining import explain, explain_podless
from webhook.views.jobs.listing import jobs
from webhook.views.topology import tree

NODES = racks(r1=3, gpus=4)
GROUP = indexed_job("w", 2, job="train", gpus=4, restart="job")
PLAIN = indexed_job("w", 2, job="train", gpus=4)
CRASH = "Task worker 0 (pod w-0) exited with code 1."


def only(*manifests, nodes=NODES, **fields):
    (job,) = jobs(snapshot(*nodes, *manifests, **fields))
    return job


def annotated(made, key, value):
    return stored(made, annotations=made["metadata"].get("annotations", {}) | {key: str(value)})


def with_status(made, **status):
    return annotated(made, keys.JOB_STATUS, json.dumps({"serial": 1} | status))


def attempt(number, **options):
    made = (placed(pod, f"r1-{n}", **options) for n, pod in enumerate(pods_of(GROUP)))
    return [stored(annotated(pod, keys.ATTEMPT, number), name=f"{pod['metadata']['name']}-{number}") for pod in made]


def gated(made):
    return placed(made | {"spec": made["spec"] | {"schedulingGates": [{"name": keys.GATE}]}}, "")


def chief_and_servers(**options):
    options |= {"job": "train", "roles": "chief,worker,ps"}
    return (
        indexed_job("c", 1, role="chief", gpus=1, **options),
        indexed_job("w", 2, gpus=4, **options),
        stateful_set("ps", 1, role="ps", **options),
    )


def test_gpus_priority_and_the_restarts_of_single_tasks():
    urgent = indexed_job("w", 2, job="train", gpus=4, spec={"priority": 7, "priorityClassName": "high"})
    one, two = pods_of(urgent)
    running = placed(one, "r1-0")
    running["status"]["containerStatuses"][0]["restartCount"] = 2

    job = only(urgent, running, stored(placed(two, "r1-1", phase="Failed"), name="old"), placed(two, ""))

    assert (job.gpus_held, job.gpus, job.priority, job.priority_class) == (4, 8, 7, "high")
    assert (job.restart, job.restarts, job.max_restarts) == ("task", 3, None)
    assert (only(urgent).priority, only(urgent, priorities={"high": 7}).priority) == (None, 7)


@pytest.mark.parametrize("tasks", [0, 2])
def test_a_first_attempt_is_no_restart_whether_or_not_it_is_recorded(tasks):
    job = only(with_status(GROUP, tasks=tasks), *attempt(0))
    assert (job.state, job.restarts, job.max_restarts) == ("Running", 0, 3)


def test_a_restarted_job_is_healthy_and_keeps_its_count_cause_and_log():
    restarted = with_status(GROUP, attempt=1, tasks=2, restarts=1, cause=CRASH, log="boom")

    job = only(restarted, *attempt(1), *attempt(0, phase="Failed"))

    assert (job.state, job.reason, job.gpus_held) == ("Running", None, 8)
    assert (job.restarts, job.max_restarts, job.restart_cause, job.crash_log) == (1, 3, CRASH, "boom")


def test_a_failed_pod_of_an_earlier_attempt_stands_for_no_task():
    restarted = with_status(GROUP, attempt=1, restarts=1, cause=CRASH)
    job = only(restarted, attempt(1)[0], *attempt(0, phase="Failed"))
    assert (job.state, job.reason) == ("Starting", "Task worker 1 has no pod yet.")


def test_between_attempts_the_job_and_its_gated_pods_say_why():
    manifests = with_status(GROUP, attempt=1, restarts=1, cause=CRASH), attempt(0)[1], gated(pods_of(GROUP)[0])
    state = snapshot(*NODES, *manifests)

    job, told = only(*manifests), explain(state, state.pods[-1], ())

    assert (job.state, job.reason) == ("Restarting", f"The job is restarting. {CRASH} Waiting for pod w-1-0 to end.")
    assert (told.reason, told.why, told.changes) == ("Restarting", job.reason, [])


def test_too_many_crashes_fail_the_job():
    job = only(with_status(GROUP, attempt=4, restarts=4, cause=CRASH), *attempt(3, phase="Failed"))
    assert (job.state, job.reason) == ("Failed", f"{CRASH} That was crash 4, and closeknit.io/max-restarts is 3.")


def test_an_ending_outranks_a_failed_job_and_a_workload_that_it_scaled_to_zero():
    chief, workers, servers = chief_and_servers(ends_with="chief")
    ending = {"succeeded": True, "message": "The role chief has succeeded.", "at": NOW - 5, "newest": NOW - 600}
    stopped = with_status(servers | {"spec": servers["spec"] | {"replicas": 0}}, ending=ending, replicas=1)

    job = only(with_status(ended(chief, "Complete"), ending=ending), ended(workers, "Failed", "Stopped"), stopped)

    assert (job.state, job.reason, job.warnings) == ("Succeeded", "The role chief has succeeded.", [])


def test_with_ends_with_only_the_deciding_role_fails_the_job():
    chief, workers, servers = made = chief_and_servers(ends_with="chief")
    first, *_, last = (placed(pod, "r1-0") for pod in pods_of(*made))

    goes_on = only(chief, ended(workers, "Failed", "Too often"), servers, first, last)
    over = only(ended(chief, "Failed", "Too often"), workers, servers)

    assert (goes_on.state, goes_on.reason) == ("Degraded", "Job w failed: Too often")
    assert (over.state, over.reason) == ("Failed", "Job c failed: Too often")


@pytest.mark.parametrize(
    ("how", "state", "start"),
    [("Complete", "Running", "The chief has succeeded."), ("Failed", "Failed", "Job c failed: Too often.")],
)
def test_without_ends_with_it_says_that_the_chief_has_ended_and_what_holds_gpus(how, state, start):
    chief, *others = made = chief_and_servers()
    running = [placed(pod, f"r1-{n}") for n, pod in enumerate(pods_of(*made)[1:])]

    job = only(ended(chief, how, "Too often"), *others, *running)

    assert (job.state, job.gpus_held, job.warnings) == (state, 8, [job.reason])
    assert job.reason.startswith(f"{start} Still running: Job w (8 GPUs), StatefulSet ps.")


def test_giving_back_is_told_for_the_job_and_for_each_of_its_pods():
    three = indexed_job("w", 3, job="train", spec={"schedulerName": "closeknit"})
    one, two, _ = pods_of(three)
    notice = said("Planned", True, keys.GIVING_BACK, _releasing("r1-0", NOW + 90).message)
    state = snapshot(*NODES, three, placed(one, "r1-0", notice), placed(two, "r1-1"))

    (job,), other = jobs(state), explain(state, state.pods[1], ())

    assert (job.state, job.gives_back_at) == ("Degraded", datetime.fromtimestamp(NOW + 90, UTC))
    assert job.warnings[0].startswith("The job lacks a task. Unless that has a node by 2027-01-15 08:01:30 UTC")
    assert (other.warnings, other.gives_back_at) == (job.warnings, job.gives_back_at)


def test_a_lost_node_is_named_and_its_pod_is_the_one_explained():
    lost = NODES[1] | {"status": NODES[1]["status"] | {"conditions": [{"type": "Ready", "status": "Unknown"}]}}
    state = snapshot(NODES[0], lost, PLAIN, *(placed(pod, f"r1-{n}") for n, pod in enumerate(pods_of(PLAIN))))

    (job,), told = jobs(state), explain(state, subject(state, by_name(state, "Job", "ml")["train"]), ())

    assert (job.state, job.reason) == ("Degraded", "Node r1-1 is down. Task worker 1 is on it.")
    assert (told.name, told.reason, told.changes[0]) == ("w-1", "NodeLost", "Bring node r1-1 back.")


@pytest.mark.parametrize(("reason", "state"), [("", "Degraded"), ("ReadinessGatesNotReady", "Starting")])
def test_a_user_who_cannot_read_nodes_learns_of_a_lost_one_from_the_pod(reason, state):
    one, two = (placed(pod, f"r1-{n}") for n, pod in enumerate(pods_of(PLAIN)))
    unready = {"type": "Ready", "status": "False", "reason": reason}
    two["status"]["conditions"] = [unready, {"type": "ContainersReady", "status": "True"}]

    job = only(PLAIN, one, two, nodes=())

    assert (job.state, "Node r1-1 seems to be down" in job.reason) == (state, state == "Degraded")


def test_a_job_with_no_pod_names_its_quota_or_the_refusal():
    held = snapshot(annotated(PLAIN, keys.QUOTA_WAIT, "ResourceQuota q is held by job first."))
    refused = snapshot(PLAIN, refusals={Ref("Job", "ml", "w"): "violates PodSecurity"})

    waits, fails = (explain_podless(state, state.workloads, ()) for state in (held, refused))

    assert (waits.kind, waits.name, waits.state, waits.reason) == ("Job", "train", "Waiting", "QuotaWait")
    assert waits.why == jobs(held)[0].reason == "ResourceQuota q is held by job first."
    assert waits.changes[0].startswith("The job needs 2 pods with nvidia.com/gpu 8 in all.")
    assert (fails.reason, fails.why) == ("FailedCreate", "Job w cannot create a pod: violates PodSecurity.")


@pytest.mark.parametrize(("uid", "age", "counts"), [("w", 5, True), ("namesake", 5, False), ("w", 60, False)])
def test_a_refusal_counts_only_for_its_own_workload_and_until_that_makes_a_pod(uid, age, counts):
    state = snapshot(stored(PLAIN, uid="w"), stored(pods_of(PLAIN)[0], creationTimestamp=ago(30)))
    about = {"kind": "Job", "name": "w", "uid": uid}
    event = stored({"involvedObject": about, "message": "Error creating: no", "lastTimestamp": ago(age)})

    found = refusals_of(state.workloads, state.pods, [typed(event, Event)])

    assert list(found.values()) == (["no"] if counts else [])


@pytest.mark.parametrize(
    ("kind", "text"), [(indexed_job, "1 of the 3 allowed for crashes"), (stateful_set, "1 for crashes, with no limit")]
)
def test_restarts_are_shown_with_their_limit(kind, text, capsys):
    jobs_command._describe(only(with_status(kind("w", 2, job="train", restart="job"), attempt=1, restarts=1)), NOW)

    assert f"Restarts: {text}" in " ".join(capsys.readouterr().out.split())


def test_a_crash_log_cannot_steer_the_terminal(capsys):
    job = only(with_status(GROUP, attempt=1, tasks=2, restarts=1, log="a\x1b[2Jb\rState: fine"), *attempt(1))

    jobs_command._describe(job, NOW)

    assert "\n  | a\\x1b[2Jb\n  | State: fine\n" in capsys.readouterr().out


def test_runs_of_one_name_are_told_apart_and_explain_takes_the_newest():
    old, new = (indexed_job(run, 1, job="train", run=run) for run in ("one", "two"))
    state = snapshot(*NODES, old, stored(new, creationTimestamp=ago(5)), placed(pods_of(old)[0], "r1-0"))
    named = by_name(state, "Job", "ml")

    assert [(job.name, job.run, job.unique_name, job.state) for job in jobs(state)] == [
        ("train", "one", "train@one", "Running"),
        ("train", "two", "train@two", "Waiting"),
    ]
    assert tree(state).jobs == {"ml/train@one": 1}
    assert [workload.ref.name for workload in subject(state, named["train"])] == ["two"]
    assert subject(state, named["train@one"]).metadata.name == "one-0"
    alone = snapshot(old)
    assert (jobs(alone)[0].unique_name, len(alone.jobs_named("train@one"))) == ("train", 1)


def test_a_retry_with_no_run_is_told_which_workloads_it_does_not_join():
    both = {"job": "train", "roles": "worker,evaluator"}
    workers, evaluator = indexed_job("w", 1, **both), indexed_job("e", 1, role="evaluator", **both)
    retry = stored(evaluator, creationTimestamp=ago(1)), gated(pods_of(workers, evaluator)[1])
    state = snapshot(ended(workers, "Complete"), *retry)

    told = explain(state, state.pods[0], ())

    assert told.changes[0] == "Recreate the workloads that had finished before this one came: Job w."
