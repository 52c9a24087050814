"""Which jobs are planned, and nominated, on the strength of a call about another job."""

import pytest

from tests.builders import deployment, pod, rack_affinity, racks, stateful_set
from tests.world import World
from webhook.scheduling.protocol.lookahead import MAX_PODS_AHEAD

CLAIM = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
HIGH = {"priorityClassName": "high"}
SPREAD = {"topologySpreadConstraints": [{"whenUnsatisfiable": "DoNotSchedule"}]}


def job(name, size=2, **options):
    return stateful_set(name, size, job=name, **{"gpus": 1} | options)


def queued(*workloads, nodes=None, lookahead_nodes=1):
    """Their pods all exist, and kube-scheduler has yet to look at any."""
    world = World(nodes or racks(r1=8), lookahead_nodes=lookahead_nodes)
    world.is_scheduling = False
    for made in workloads:
        world.create(made)
        world.run(1)
    world.run(2)
    return world


def nominated(world):
    return {task.labels["app"] for task in world.pods.values() if task.scheduling and task.nominated}


def nominated_after_call(world, app="first", hidden=()):
    world.offer(world.of(app)[0], [node for node in world.nodes if node not in hidden])
    world.run(1)
    return nominated(world)


@pytest.mark.parametrize(
    ("others", "expected"),
    [
        pytest.param([job("a"), job("b", 3)], {"a", "b"}, id="the same rules"),
        pytest.param([job("a", cpu="1")], set(), id="another request"),
        pytest.param([job("a", spec={"nodeSelector": {"kubernetes.io/os": "linux"}})], set(), id="another selector"),
        pytest.param([job("a", spec={"priorityClassName": "p1"})], set(), id="another priority"),
        pytest.param([job("a", spec=CLAIM)], set(), id="a volume"),
        pytest.param([job("a", spec=SPREAD)], set(), id="hard spread"),
        pytest.param([job("a"), job("b", cpu="1"), job("c")], {"a"}, id="not past an older job"),
        pytest.param([deployment("a", gpus=1, max_delay="node/r1-0=1ms"), job("b")], set(), id="nor an older pod"),
        pytest.param([job("a", 7), job("b")], set(), id="nor one that lacks room"),
        pytest.param([job("a", roles="chief,worker"), job("b")], {"b"}, id="but past an incomplete one"),
        pytest.param([job("a", spec={"schedulingGates": [{"name": "queue"}]}), job("b")], {"b"}, id="or a gated one"),
    ],
)
def test_a_call_answers_for_the_jobs_next_in_turn_that_follow_its_rules(others, expected):
    assert nominated_after_call(queued(job("first"), *others)) - {"first"} == expected


def test_not_if_kube_scheduler_refused_a_node_for_a_cause_of_its_own():
    assert nominated_after_call(queued(job("first"), job("a")), hidden={"r1-7"}) == {"first"}


def test_not_on_a_small_cluster():
    assert nominated_after_call(queued(job("first"), job("a"), lookahead_nodes=9)) == {"first"}


@pytest.mark.parametrize(("later", "expected"), [(0, True), (10, False)])
def test_a_call_answers_for_a_job_that_comes_soon_after_it(later, expected):
    world = queued(job("first"))
    nominated_after_call(world)
    world.run(later)

    world.create(job("a"))
    world.run(1)

    assert all(task.nominated for task in world.of("a")) == expected


def test_nobody_is_evicted_for_a_job_that_kube_scheduler_has_not_asked_about():
    world = World(racks(r1=4), lookahead_nodes=1)
    world.create(deployment("filler", 2, gpus=1))
    world.run(3)
    world.is_scheduling = False
    for name in ("first", "a"):
        world.create(job(name, spec=HIGH))
        world.run(1)

    assert nominated_after_call(world, hidden=world.nodes_of("filler")) == {"first"}
    assert not world.evictions
    world.is_scheduling = True
    world.run(10)
    assert (len(world.nodes_of("a")), len(world.evictions)) == (2, 2)


def test_only_so_many_pods_are_planned_ahead_and_the_rest_as_those_are_bound():
    size = MAX_PODS_AHEAD // 4
    world = queued(*(job(name, size, gpus=0) for name in ["first", *"abcde"]))
    world.run(5)

    assert nominated_after_call(world) == {"first", *"abc"}
    for task in world.of("first"):
        world.offer(task, [task.nominated] if task.nominated else list(world.nodes))
    world.run(1)
    assert [all(task.nominated for task in world.of(name)) for name in "de"] == [True, False]


def test_a_job_whose_pods_are_still_being_made_is_not_overtaken():
    world = queued(job("first"))
    world.create(job("a", roles="chief,worker"))
    world.run(0.2)
    world.create(job("b"))
    world.run(0.2)

    assert nominated_after_call(world) == {"first"}


@pytest.mark.parametrize("spec", [HIGH, HIGH | {"preemptionPolicy": "Never"}], ids=["preempts", "waits"])
def test_an_early_plan_gives_way_to_an_urgent_job(spec):
    world = queued(job("first"), job("a"), job("b"), nodes=racks(r1=2, r2=2, r3=2))
    assert nominated_after_call(world) == {"first", "a", "b"}

    world.create(job("urgent", spec=spec))
    world.run(1)
    assert "urgent" not in nominated_after_call(world, "urgent"), "the call could not offer those nodes"
    world.is_scheduling = True
    world.run(10)

    assert [len(world.nodes_of(name)) for name in ("urgent", "first", "a", "b")] == [2, 2, 2, 0]
    assert not world.evictions


def overtaken_by_an_early_plan(worker_cpu):
    """The earlier job has just become whole, and only r1-4 is left."""
    old = {"job": "old", "roles": "chief,worker", "gpus": 1}
    chief = stateful_set("chief", 1, role="chief", cpu=1, **old)
    world = queued(job("first"), chief, job("a"), nodes=racks(r1=5))
    assert nominated_after_call(world) == {"first", "a"}
    world.create(stateful_set("worker", 1, role="worker", cpu=worker_cpu, **old))
    world.run(1)
    assert nominated(world) == {"first", "a"}
    return world


def test_no_role_goes_to_an_early_plans_nodes_until_kube_scheduler_has_offered_them_to_all():
    world = overtaken_by_an_early_plan("500m")
    for app in ("chief", "worker"):
        world.offer(world.of(app)[0], ["r1-4"])
    world.run(1)

    assert world.offer(world.of("chief")[0], ["r1-4"]) == []
    assert world.offer(world.of("worker")[0], ["r1-2", "r1-3", "r1-4"]) == []
    world.is_scheduling = True
    world.run(10)
    assert [len(world.nodes_of(name)) for name in ("chief", "worker", "a")] == [1, 1, 0]


def test_an_earlier_job_keeps_an_early_plans_nodes_while_kube_scheduler_still_withholds_them():
    world = overtaken_by_an_early_plan(1)

    for app in ("chief", "worker", "chief"):
        assert world.offer(world.of(app)[0], ["r1-4"]) == []
    world.run(1)
    assert "a" not in nominated_after_call(world, "a")
    world.is_scheduling = True
    world.run(10)

    assert [len(world.nodes_of(name)) for name in ("chief", "worker", "a")] == [1, 1, 0]


def test_early_plans_stand_if_the_earlier_job_would_not_fit_anyway():
    world = queued(job("first"), job("a"), nodes=racks(r1=4))
    nominated_after_call(world)

    world.create(job("urgent", 5, spec=HIGH))
    world.run(1)

    assert nominated_after_call(world, "urgent") == {"first", "a"}


@pytest.mark.parametrize(("shunned", "expected"), [("a", {"first"}), ("other", {"first", "a"})])
def test_a_plan_needs_a_call_of_its_own_once_a_pod_lands_that_shuns_the_job(shunned, expected):
    world = queued(job("first"), job("a"))
    nominated_after_call(world)

    world.land(pod("shy", spec=rack_affinity("podAntiAffinity", shunned)), "r1-7")
    world.run(1)

    assert nominated(world) == expected
