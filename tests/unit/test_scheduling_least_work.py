"""A preemption stops the least work that will do, and a job that loses a task stops whole."""

import pytest

from benchmarks.preemption_cases import FAMILIES, Case, achieved, large, optimum, small
from sandbox.nodes import node
from tests.builders import GPU, deployment, pod, rack_affinity, racks, stateful_set
from tests.world import World
from webhook.scheduling.planner.work import work_of

HIGH = {"priorityClassName": "high"}
LONE = pod("w", gpus=1, labels={"app": "w"}, spec=HIGH | {"schedulerName": "closeknit"})


def hit(case):
    return sorted({victim.labels["app"] for victim in case.decide().preemption.victims})


def on(*nodes):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


def start(world, name, *nodes, **options):
    world.create(stateful_set(name, len(nodes), job=name, spec=on(*nodes), **({"gpus": 1} | options)))
    world.run(3)
    assert world.nodes_of(name) == sorted(nodes)


def victims_of(world, preemptor):
    """The first that are chosen for it."""
    if preemptor["kind"] == "Pod":
        world.api.add(preemptor, "ns")
    else:
        world.create(preemptor)
    for _ in range(50):
        world.run(0.1)
        if world.evictions:
            break
    return sorted(victim.labels["app"] for victim in world.evictions)


@pytest.mark.parametrize(
    ("less", "more"),
    [
        ({}, {"cpu": 100}),
        ({"cpu": 1000}, {"cpu": 1000, "memory": 2**30}),
        ({"cpu": 32_000, "memory": 2**37}, {GPU: 1}),
        ({"cpu": 32_000}, {"google.com/tpu": 1}),
        ({"cpu": 32_000}, {"nvidia.com/mig-1g.5gb": 1}),
        ({"rdma/hca": 1000, "example.com/gpu-memory": 80_000}, {"cpu": 1000}),
        ({GPU: 1}, {"cpu": 500_000}),
    ],
)
def test_work_is_weighed_by_what_a_pod_holds(less, more):
    assert 0 < work_of(less) < work_of(more)


def test_a_small_job_across_two_racks_goes_before_a_large_one_that_leaves_a_tighter_place():
    case = Case.on(racks(r1=4, r2=4))
    case.run("two", ["r1-0", "r2-0"], 1)
    case.run("six", [f"r{rack}-{slot}" for rack in (1, 2) for slot in (1, 2, 3)], 1)
    case.want(2, 1)

    assert hit(case) == ["two"]


def test_two_whole_jobs_go_before_one_task_each_of_four():
    case = Case.on(racks(r1=4, r2=4))
    for slot in range(4):
        case.run(f"j{slot}", [f"r1-{slot}", f"r2-{slot}"], 1)
    case.want(4, 1)

    assert len(hit(case)) == 2


def test_within_holds_although_it_costs_more_work():
    case = Case.on(racks(r1=2, r2=2))
    for slot in range(2):
        case.run(f"j{slot}", [f"r1-{slot}", f"r2-{slot}"], 1)
    case.want(2, 1, within="rack")

    assert hit(case) == ["j0", "j1"]


def test_a_lower_priority_goes_before_less_work_and_only_the_needed_tasks_are_victims():
    case = Case.on(racks(r1=4))
    case.run("large", ["r1-0", "r1-1", "r1-2"], 1)
    case.run("small", ["r1-3"], 1, priority=1)
    case.want(1, 1)

    assert [victim.labels["app"] for victim in case.decide().preemption.victims] == ["large"]


def test_of_equal_work_lone_pods_go_before_a_job():
    case = Case.on(racks(r1=3, r2=1))
    case.run("job", ["r1-0", "r1-1"], 1)
    case.run("a", ["r1-2"], 1)
    case.run("b", ["r2-0"], 1)
    case.want(2, 1)

    assert hit(case) == ["a", "b"]


def test_a_job_of_two_roles_can_take_from_many_priorities():
    case = Case.on(racks(gpus=2, r1=20, r2=20))
    for slot in range(20):
        case.run(f"j{slot}", [f"r1-{slot}", f"r2-{slot}"], 2, priority=slot)
    case.want(1, 1)
    case.want(36, 2)

    assert hit(case) == sorted(f"j{slot}" for slot in range(19))


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(6))
def test_small_clusters_get_the_answer_of_brute_force(family, seed):
    case = small(family, seed)

    assert achieved(case) == optimum(case)


@pytest.mark.parametrize("sizes", [[1], [2, 4, 16]])
def test_a_cluster_too_large_to_search_loses_no_more_than_the_job_needs(sizes):
    case = large(600, 8, sizes)
    case.want(20, 8)

    assert sum(len(case.units[name]) for name in hit(case)) == 20


@pytest.fixture(params=["job", "lone"])
def preemptor(request):
    return stateful_set("w", 1, job="w", gpus=1, spec=HIGH) if request.param == "job" else LONE


def test_the_smaller_job_is_the_victim(preemptor):
    world = World(racks(r1=5))
    start(world, "large", "r1-0", "r1-1", "r1-4")
    start(world, "small", "r1-2", "r1-3")

    assert victims_of(world, preemptor) == ["small"]


@pytest.mark.parametrize(("first", "second"), [("large", "small"), ("small", "large")])
def test_the_smaller_job_is_the_victim_among_those_on_one_node(preemptor, first, second):
    world = World([node("a", gpus=3)])
    for name in (first, second):
        start(world, name, *{"large": ["a", "a"], "small": ["a"]}[name])

    assert victims_of(world, preemptor) == ["small"]


@pytest.mark.parametrize("slot", [0, 1])
def test_a_job_that_keeps_one_pod_to_a_rack_takes_the_lone_pods(slot):
    world = World(racks(r1=2, r2=2, r3=1))
    start(world, "job", f"r1-{slot}", f"r2-{slot}", "r3-0")
    for rack in ("r1", "r2"):
        world.land(pod(rack, gpus=1, labels={"app": "lone"}), f"{rack}-{1 - slot}")
    apart = stateful_set("w", 2, job="w", gpus=1, spec=HIGH | rack_affinity("podAntiAffinity", "w"))

    assert victims_of(world, apart) == ["lone", "lone"]


def test_a_job_that_holds_no_gpu_is_less_work_than_a_smaller_one_that_does():
    world = World([node(name, cpu="2", gpus=1) for name in "abcd"])
    start(world, "gpu", "a", cpu=2)
    start(world, "cpu", "b", "c", "d", cpu=2, gpus=0)

    assert victims_of(world, stateful_set("w", 1, job="w", cpu=2, spec=HIGH)) == ["cpu"]


def test_a_job_that_is_not_all_or_nothing_loses_only_the_pods_that_are_taken(preemptor):
    world = World(racks(r1=5))
    start(world, "whole", "r1-0", "r1-1")
    start(world, "elastic", "r1-2", "r1-3", "r1-4", all_or_nothing="false")

    assert victims_of(world, preemptor) == ["elastic"]


@pytest.mark.parametrize("is_lingering", [False, True])
def test_a_job_that_has_lost_a_task_costs_little(preemptor, is_lingering):
    world = World(racks(r1=5))
    start(world, "small", "r1-0")
    start(world, "broken", "r1-1", "r1-2", "r1-3", "r1-4")
    if is_lingering:
        world.lingering.add("broken")
    world.set_down("r1-4")
    world.run(2)

    assert victims_of(world, preemptor) == ["broken"]


def allow(world, app, disruptions):
    budget = {"spec": {"selector": {"matchLabels": {"app": app}}}, "status": {"disruptionsAllowed": disruptions}}
    world.create(budget | {"kind": "PodDisruptionBudget", "metadata": {"name": app}})


@pytest.mark.parametrize(
    ("restart", "allowed", "victim"), [("task", 1, "small"), ("job", 1, "large"), ("job", 2, "small")]
)
def test_a_job_that_restarts_whole_needs_a_budget_for_all_its_pods(preemptor, restart, allowed, victim):
    world = World(racks(r1=5))
    start(world, "small", "r1-0", "r1-1", restart=restart)
    start(world, "large", "r1-2", "r1-3", "r1-4")
    allow(world, "small", allowed)

    assert victims_of(world, preemptor)[:1] == [victim]


def test_with_preemption_off_a_replacement_still_takes_over_its_backup_room():
    world = World([node(name, cpu="1") for name in "ab"], delays={("a", "b"): 1000}, no_preemption=True)
    world.create(deployment("edge", cpu=1, max_delay="node/a=5ms"))
    world.run(15)
    assert [each.spec.backed_up.node for each in world.of("edge")] == ["b"]

    world.set_down("a")
    world.run(10)

    assert world.nodes_of("edge") == ["b"]


def message(world):
    (text,) = {each.scheduling.planned.message for each in world.of("w")}
    return text


@pytest.mark.parametrize(("priority", "is_in_the_way"), [("p1", True), ("high", False)])
def test_with_preemption_off_nobody_is_evicted_and_the_wait_says_so_if_it_would_have_helped(
    preemptor, priority, is_in_the_way
):
    world = World([*racks(r1=1), node("cpu")], no_preemption=True)
    world.create(deployment("low", gpus=1, spec={"priorityClassName": priority}), deployment("other", cpu=1))
    world.run(2)

    assert victims_of(world, preemptor) == []
    assert world.reasons("w") == {"NoRoom"}
    assert ("preemption is turned off" in message(world)) == is_in_the_way
    assert not world.guards

    world.delete("low")
    world.run(5)
    assert world.nodes_of("w") == ["r1-0"]
