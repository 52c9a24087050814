"""What each framework's pods get, whether their job was complete when they were made or not."""

import pytest

from tests.builders import indexed_job, pod, racks, stateful_set
from tests.plan_support import Planned
from tests.training_support import DeniedError, Namespace, env, is_gated, job_set, jobs_of
from webhook.model import keys
from webhook.model.frameworks import FRAMEWORKS
from webhook.training.members import member_of

LEADER = "c-0.j-tasks.ml.svc"
COMMON = {"POD_TASK": "worker", "POD_INDEX": "1", "POD_COUNT": "3", "POD_NAME": "w-1"}
COMMON |= {"POD_RANK": "2", "JOB_SIZE": "4", "JOB_LEADER": LEADER}
TORCHRUN = {"MASTER_ADDR": LEADER, "MASTER_PORT": "29500", "NODE_RANK": "2"}
TORCHRUN |= {"PET_MASTER_ADDR": LEADER, "PET_MASTER_PORT": "29500", "PET_NNODES": "4", "PET_NODE_RANK": "2"}
ONE_PROCESS = {"PET_NPROC_PER_NODE": "1", "RANK": "2", "WORLD_SIZE": "4", "LOCAL_RANK": "0"}


def own(**variables):
    return {"container": {"env": [{"name": name, "value": value} for name, value in variables.items()]}}


def chief_and_workers(framework, workers=3, **options):
    shared = {"job": "j", "roles": "master,worker", "framework": framework}
    return stateful_set("c", 1, role="leader", **shared), stateful_set("w", workers, **shared, **options)


def first_pod(manifest):
    return Namespace(manifest).pods(manifest)[0]


@pytest.mark.parametrize("chief_is_late", [False, True])
@pytest.mark.parametrize(
    ("framework", "options", "expected"),
    [
        ("none", {}, {}),
        (" JAX", {}, {"JAX_COORDINATOR_ADDRESS": f"{LEADER}:6666", "JAX_NUM_PROCESSES": "4", "JAX_PROCESS_ID": "2"}),
        ("pytorch", {}, TORCHRUN | ONE_PROCESS),
        ("pytorch", {"gpus": 1}, TORCHRUN | ONE_PROCESS),
        ("pytorch", {"gpus": 8}, TORCHRUN | {"PET_NPROC_PER_NODE": "8"}),
        ("pytorch", own(PET_NPROC_PER_NODE="2"), TORCHRUN | {"PET_NPROC_PER_NODE": "2"}),
        ("pytorch", own(PET_NPROC_PER_NODE="1") | {"gpus": 8}, TORCHRUN | ONE_PROCESS),
        ("pytorch", own(MASTER_ADDR="mine"), TORCHRUN | ONE_PROCESS | {"MASTER_ADDR": "mine"}),
        ("pytorch", {"port": "1234"}, TORCHRUN | ONE_PROCESS),  # only the leader's port counts
    ],
)
def test_a_workers_variables(framework, options, expected, chief_is_late):
    chief, workers = chief_and_workers(framework, **options)
    namespace = Namespace(workers) if chief_is_late else Namespace(chief, workers)
    made = namespace.pods(workers)[1]
    namespace.apply(chief)

    started = namespace.started(made)

    assert env(started) == COMMON | expected
    assert namespace.due(started) is None


def test_ranks_go_by_role_and_then_by_index():
    shared = {"job": "j", "roles": "evaluator,ps=2,worker=3,chief"}
    in_order = [
        stateful_set("z", 1, role="head", **shared),
        stateful_set("y", 2, **shared),
        stateful_set("a", 1, first_index="2", **shared),
        stateful_set("p", 2, role="ps", **shared),
        stateful_set("e", 1, role="evaluator", **shared),
    ]
    namespace = Namespace(*in_order[::-1])
    found = [env(made) for manifest in in_order for made in namespace.pods(manifest)]
    assert [each["POD_RANK"] for each in found] == list("0123456")
    assert {(each["JOB_SIZE"], each["JOB_LEADER"]) for each in found} == {("7", "z-0.j-tasks.ml.svc")}


def test_tensorflows_digest_is_the_one_that_running_pods_have_stored():
    made = first_pod(stateful_set("w", 2, job="j"))
    assert made["metadata"]["annotations"][keys.CLUSTER_DIGEST] == "9d3e311655f84441"


@pytest.mark.parametrize(
    ("framework", "options", "expected"),
    [
        ("pytorch", {"container": {"ports": [{"containerPort": 8000}]}}, 29500),
        ("pytorch", {"container": {"ports": [{"name": "pytorchjob-port", "containerPort": 23456}]}}, 23456),
        ("jax", {"port": "7"}, 7),
        ("none", {}, None),
        ("none", {"port": "29501"}, 29501),
    ],
)
def test_the_port_that_a_task_takes_on_its_node(framework, options, expected):
    made = first_pod(indexed_job("w", 1, job="j", framework=framework, spec={"hostNetwork": True}, **options))
    ports = [port["containerPort"] for port in made["spec"]["containers"][0].get("ports", ())]
    assert (ports[-1] if ports else None) == expected


@pytest.mark.parametrize(
    ("manifest", "restarts_job"),
    [
        (indexed_job("w", 2, job="j"), False),
        (indexed_job("w", 2, job="j", framework="none"), False),
        (indexed_job("w", 2, job="j", framework="jax"), True),
        (stateful_set("w", 2, job="j", framework="pytorch"), True),
        (indexed_job("w", 2, job="j", framework="pytorch", max_restarts="1"), True),
        (indexed_job("w", 2, job="j", framework="pytorch", restart="task"), False),
        (indexed_job("w", 2, job="j", framework="pytorch", spec={"nodeName": "n"}), False),
        (pod("w", job="", framework="pytorch"), False),
        (jobs_of(job_set("s", {"w": (1, 2, {"job": "j", "framework": "pytorch"})}))[0], False),
    ],
)
def test_the_default_restart_is_the_frameworks_where_closeknit_can_do_it(manifest, restarts_job):
    namespace = Namespace()
    assert namespace.apply(manifest) == []
    made = namespace.pods(manifest)[0]
    [workload] = namespace.stored.values()
    assert (member_of(workload).policy.restarts_job, is_gated(made)) == (restarts_job, restarts_job)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"framework": "torch"}, "expected one of jax, none, pytorch, tensorflow"),
        ({"framework": ""}, "expected one of jax"),
        ({"framework": "jax", "role": "ps", "roles": "ps"}, "jax has no role ps: its roles are chief, worker"),
        ({"framework": "none", "roles": "worker,evaluator"}, "none has no role evaluator"),
        ({"framework": "none", "max_restarts": "1"}, "has no effect without closeknit.io/restart: job"),
        ({"annotations": {"closeknit.io/value.rank": "0"}}, "is for closeknit to set on each pod"),
    ],
)
def test_a_mistake_is_refused(options, message):
    with pytest.raises(DeniedError, match=message):
        Namespace(indexed_job("w", 2, job="j", **options))


def test_workloads_that_disagree_on_the_framework_wait():
    chief, workers = chief_and_workers("none")[0], chief_and_workers("tensorflow")[1]
    namespace = Namespace(chief)
    assert "disagree on closeknit.io/framework" in namespace.apply(workers)[0]
    assert "StatefulSet c has none, StatefulSet w has tensorflow" in namespace.due(namespace.pods(workers)[0]).message


@pytest.mark.parametrize("framework", sorted(FRAMEWORKS.keys() - {"tensorflow"}))
def test_only_tensorflow_has_a_limit_below_ten_thousand_tasks(framework):
    assert Namespace().apply(indexed_job("w", 10_000, job="j", framework=framework)) == []


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_running_pod_is_told_when_the_job_is_scaled_or_changes_its_framework(framework):
    chief, workers = chief_and_workers(framework)
    namespace = Namespace(chief, workers)
    running = namespace.started(namespace.pods(chief)[0])

    namespace.apply(chief_and_workers(framework, workers=4)[1])
    assert "the job's tasks have changed" in namespace.due(running).message

    other = "jax" if framework == "none" else "none"
    for manifest in chief_and_workers(other):
        namespace.apply(manifest)
    assert f"its framework changed to {other}" in namespace.due(running).message


def test_a_variable_of_the_users_is_warned_about_only_where_it_differs():
    options = own(MASTER_PORT="29500", PET_NPROC_PER_NODE="2", PET_NNODES="2", NODE_RANK="0")
    warnings = Namespace().apply(indexed_job("w", 3, job="j", framework="pytorch", **options))
    assert [warning.split()[5] for warning in warnings] == ["NODE_RANK,", "PET_NNODES,"]


@pytest.mark.parametrize(
    ("framework", "options", "kept"),
    [
        ("pytorch", {"gpus": 2}, []),
        ("pytorch", {}, []),
        ("jax", {}, []),
        ("tensorflow", own(RANK="mine"), ["RANK"]),
    ],
)
def test_a_copy_cannot_join_its_originals_job(framework, options, kept):
    manifest = indexed_job("w", 2, job="j", framework=framework, **options)
    namespace = Namespace(manifest)
    original = namespace.started(namespace.pods(manifest)[1])
    meta = {"name": "copy", "annotations": original["metadata"]["annotations"]}

    found = env(namespace.admit(original | {"metadata": meta}))

    assert list(found) == ["POD_TASK", "POD_INDEX", "POD_COUNT", "POD_NAME", "POD_RANK", "JOB_SIZE", *kept]


def test_plan_shows_the_variables():
    chief, workers = chief_and_workers("pytorch", gpus=1)
    plan = Planned(*racks(r1=4), workers, chief, flags=["-n", "ml"])
    assert (plan.status, plan.pods["w-1"]["env"]) == (0, COMMON | TORCHRUN | ONE_PROCESS)
