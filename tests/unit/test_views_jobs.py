import pytest

from tests.builders import indexed_job, pod, racks, stateful_set
from tests.views_support import ago, ended, placed, pods_of, said, snapshot, stored
from webhook.views.jobs.listing import jobs

NODES = racks(r1=2, r2=2)
WORKERS = indexed_job("w", 2, job="train")
TWO_ROLES = (
    indexed_job("w", 2, job="train", roles="worker,ps"),
    stateful_set("ps", 1, job="train", role="ps", roles="worker,ps"),
)
ONE, TWO = pods_of(WORKERS)


def only(*manifests, **fields):
    (job,) = jobs(snapshot(*NODES, *manifests, **fields))
    return job


def turned_away(made, reason):
    """By its kubelet, so that no container has a status."""
    return placed(made, "r1-1") | {"status": {"phase": "Failed", "reason": reason}}


@pytest.mark.parametrize(
    ("manifests", "state", "reason"),
    [
        ([WORKERS, placed(ONE, "r1-0"), placed(TWO, "r1-1")], "Running", None),
        ([WORKERS, placed(ONE, "r1-0"), placed(TWO, "r1-1", phase="Succeeded")], "Running", None),
        ([WORKERS], "Waiting", "It has no pod yet."),
        (
            [WORKERS, placed(ONE, "", said("Planned", False, "NoRoom", "No room.")), placed(TWO, "")],
            "Waiting",
            "No room.",
        ),
        ([WORKERS, placed(ONE, "r1-0")], "Starting", "Task worker 1 has no pod yet."),
        (
            [WORKERS, placed(ONE, "r1-0"), placed(TWO, "r1-1", waiting="ContainerCreating")],
            "Starting",
            "Task worker 1 is not ready: ContainerCreating.",
        ),
        (
            [
                WORKERS,
                placed(ONE, "r1-0", waiting="ContainerCreating"),
                placed(TWO, "r1-1", waiting="CrashLoopBackOff"),
            ],
            "Degraded",
            "Task worker 1 is not ready: CrashLoopBackOff.",
        ),
        (
            [WORKERS, placed(ONE, "r1-0", waiting="ContainerCreating"), turned_away(TWO, "OutOfcpu")],
            "Degraded",
            "Task worker 1 is not ready: OutOfcpu.",
        ),
        (
            [WORKERS, placed(ONE, "r1-0", phase="Failed"), placed(TWO, "r1-1", phase="Failed")],
            "Degraded",
            "Task worker 0 is not ready: Error.",
        ),
        ([indexed_job("w", 2, job="train", extra={"suspend": True})], "Suspended", None),
        ([stateful_set("w", 0, job="train")], "Stopped", "Its workloads are scaled to zero."),
        ([ended(WORKERS, "Complete")], "Succeeded", None),
        ([ended(WORKERS, "Failed", "Too late")], "Failed", "Job w failed: Too late"),
        ([ended(TWO_ROLES[0], "Complete"), TWO_ROLES[1]], "Succeeded", "Still running: StatefulSet ps."),
        ([TWO_ROLES[0]], "Incomplete", "No workload provides the role ps."),
        ([placed(ONE, "r1-0")], "Incomplete", "It has no workload."),
        ([stored(WORKERS, deletionTimestamp=ago(1))], "Terminating", "It has no workload."),
    ],
)
def test_the_state_says_how_far_a_job_has_come(manifests, state, reason):
    job = only(*manifests)
    assert (job.state, job.reason) == (state, reason)


def test_a_job_that_cannot_be_is_invalid_and_says_why():
    job = only(WORKERS, indexed_job("other", 2, job="train"))
    assert job.state == "Invalid"
    assert "Job other and Job w" in job.reason


def test_a_failed_bare_pod_fails_its_job():
    job = only(placed(pod("solo", job="train", roles="worker=1"), "r1-0", phase="Failed"))
    assert (job.state, job.tasks[0].pod.status) == ("Failed", "Error")


def test_roles_tasks_domains_and_the_worst_delay():
    first, second, server = pods_of(*TWO_ROLES)
    pods = placed(first, "r1-0"), placed(second, "r1-1", waiting="ContainerCreating"), placed(server, "r2-0")
    job = only(*TWO_ROLES, *pods, delays={("r1", "r1"): 100, ("r1", "r2"): 450})

    assert [(role.role, role.ready, role.desired) for role in job.roles] == [("worker", 1, 2), ("ps", 1, 1)]
    assert [(task.role, task.index, task.address, task.pod.node) for task in job.tasks] == [
        ("worker", 0, "w-0.train-tasks.ml.svc:2222", "r1-0"),
        ("worker", 1, "w-1.train-tasks.ml.svc:2222", "r1-1"),
        ("ps", 0, "ps-0.train-tasks.ml.svc:2222", "r2-0"),
    ]
    assert job.domains == {"block": ["b1"], "rack": ["b1/r1", "b1/r2"], "node": ["r1-0", "r1-1", "r2-0"]}
    assert (job.worst_delay_ms, job.tf_config) == (0.45, "Current")


def test_one_unknown_pair_makes_the_worst_delay_unknown():
    assert only(WORKERS, placed(ONE, "r1-0"), placed(TWO, "r2-0"), delays={("r1", "r1"): 100}).worst_delay_ms is None


def test_a_declared_role_that_has_not_come_is_counted():
    assert only(indexed_job("w", 2, job="train", roles="chief,worker,ps=3")).desired == 6


def test_a_tasks_live_pod_is_shown_and_not_its_failed_attempt():
    attempt = stored(placed(ONE, "r2-0", phase="Failed"), name="w-0-old", creationTimestamp=ago(1))
    job = only(WORKERS, attempt, placed(ONE, "r1-0"), placed(TWO, "r1-1"))
    assert [task.pod.name for task in job.tasks] == ["w-0", "w-1"]
    assert job.domains["rack"] == ["b1/r1"]


def test_a_resized_job_is_out_of_date_even_if_the_webhook_has_not_said_so():
    job = only(indexed_job("w", 3, job="train"), placed(ONE, "r1-0"), placed(TWO, "r1-1"))
    assert (job.tf_config, [task.tf_config for task in job.tasks]) == ("OutOfDate", ["OutOfDate", "OutOfDate", None])
    assert "Restart the job" in job.tf_config_reason


def test_a_pod_that_missed_the_webhook_lacks_tf_config():
    assert only(placed(pod("solo", job="train", roles="worker=1"), "r1-0")).tf_config == "Missing"


def test_the_cluster_domain_is_read_from_the_pods_where_the_webhooks_flags_are_hidden():
    job = only(WORKERS, *(placed(made, "r1-0") for made in pods_of(WORKERS, domain="corp.local")))
    assert (job.tf_config, job.tasks[0].address) == ("Current", "w-0.train-tasks.ml.svc.corp.local:2222")


def test_workloads_that_may_not_be_read_do_not_make_a_job_incomplete():
    stale = said("TFConfigCurrent", False, "OutOfDate", "Restart it.")
    job = only(placed(ONE, "r1-0"), placed(TWO, "r1-1", stale), unread=frozenset({"Job"}))
    assert (job.state, job.ready, job.desired, job.tf_config_reason) == ("Running", 2, 2, "Restart it.")
    assert [(task.role, task.index) for task in job.tasks] == [("worker", 0), ("worker", 1)]


def test_an_edited_task_annotation_does_no_harm():
    edited = pod("odd", job="train", role="nonsense", annotations={"closeknit.io/task": "<b>/\N{SUPERSCRIPT TWO}"})
    job = only(placed(edited, "r1-0"))
    assert (job.state, [(task.role, task.index) for task in job.tasks]) == ("Invalid", [("worker", None)])


def test_jobs_of_one_name_in_two_namespaces_stay_apart():
    found = jobs(snapshot(stored(WORKERS, namespace="b"), stored(WORKERS, namespace="a")))
    assert [(job.namespace, job.desired) for job in found] == [("a", 2), ("b", 2)]


def test_a_running_job_whose_names_do_not_resolve_says_so():
    workers = stateful_set("w", 2, job="train", extra={"serviceName": "hosts"})
    running = [workers, *(placed(made, "r1-0") for made in pods_of(workers))]

    assert only(*running).reason.startswith("StatefulSet w: Service hosts does not exist")
    assert only(*running, unread=frozenset({"Service"})).reason is None


def test_an_invalid_workload_is_named_once():
    assert only(stateful_set("w", 2, job="train", role="ps")).reason.startswith("StatefulSet w has the role ps")
    assert only(stateful_set("w", 2, job="train", port="x")).reason.startswith("StatefulSet w is not valid: ")
