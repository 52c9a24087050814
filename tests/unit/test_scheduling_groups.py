"""`group-within` in the extender: no binding splits a group, whatever happens around it."""

import random

import pytest

from benchmarks.manifests import gpu_nodes
from benchmarks.preemption_cases import Case
from tests.builders import GPU, deployment, pod, racks, stateful_set
from tests.slow import seeds
from tests.world import World
from webhook.scheduling.planner import victim_search

HIGH = {"priorityClassName": "high"}


def in_pairs(name, size, **options):
    return stateful_set(name, size, job=name, gpus=1, group_within="rack", group_size=2, **options)


def racks_by_rank(world, app="w"):
    tasks = sorted(world.of(app), key=lambda task: task.spec.ordinal)
    return "".join(task.node[0] if task.node else "-" for task in tasks)


def message(world, app="w"):
    (text,) = {task.spec.planned.message for task in world.of(app) if not task.node}
    return text


def checking(nodes, seed=0, **settings):
    world = World(nodes, seed, **settings)

    def check(bound):
        if bound.job and bound.spec.intent.group_within:
            pair = [each for each in world.of(bound.labels["app"]) if each.spec.ordinal // 2 == bound.spec.ordinal // 2]
            assert len({each.node[0] for each in pair if each.node}) == 1

    world.on_bind = check
    return world


@pytest.mark.parametrize("seed", seeds(60, quick=8))
def test_groups_hold_with_slow_writes_rivals_and_restarts(seed):
    rng = random.Random(seed)
    world = checking(racks(a=5, b=5, c=5, d=5, e=3, f=3), seed, give_back_after=5)
    world.pace = rng.randint(1, 2)
    world.create(in_pairs("v", 6), in_pairs("w", 6))

    for serial in range(12):
        world.is_scheduling = rng.random() < 0.4
        world.run(rng.choice([0.1, 0.2, 0.5]))
        planned = [task.nominated for task in world.pods.values() if task.scheduling and not task.node]
        if (node := rng.choice(planned or [""])) and world.free(node)[GPU] and serial % 3 == 0:
            world.land(pod(f"rival-{serial}", gpus=1), node)
        elif rng.random() < 0.5:
            world.restart()
    world.is_scheduling, world.pace = True, None
    world.run(25)

    assert [len(world.nodes_of(name)) for name in "vw"] == [6, 6]


def queued(nodes):
    world = checking(nodes)
    world.is_scheduling = False
    world.create(in_pairs("w", 4))
    world.run(1)
    return world


@pytest.mark.parametrize(("last", "is_followed"), [("a-3", True), ("b-0", False)])
def test_a_plan_from_before_a_restart_is_followed_only_if_it_splits_no_group(last, is_followed):
    world = queued(racks(a=4 if is_followed else 3, b=1))
    for task, node in zip(world.of("w"), ("a-0", "a-1", "a-2", last), strict=True):
        status = {"metadata": {"uid": task.uid}, "status": {"nominatedNodeName": node}}
        world.api.patch(
            f"/api/v1/namespaces/ns/pods/{task.name}/status", status, "application/strategic-merge-patch+json"
        )

    world.restart()

    assert world.offer(world.of("w")[2], ["a-2"]) == (["a-2"] if is_followed else [])


def test_a_task_records_its_node_before_it_is_bound_so_that_its_group_can_follow_it_after_a_restart():
    world = queued(racks(a=2, b=2))

    (given,) = world.offer(world.of("w")[0], list(world.nodes))

    assert world.of("w")[0].spec.planned.node == given


def test_a_replaced_task_waits_for_its_groups_rack_though_the_jobs_other_rack_has_room():
    world = checking(racks(a=2, b=3))
    world.create(in_pairs("w", 4))
    world.run(3)
    assert racks_by_rank(world) == "aabb"

    world.set_down("a-1")
    world.run(5)

    assert racks_by_rank(world) == "a-bb"
    assert message(world).startswith(
        "By closeknit.io/group-within, pod w-1 has to join its group in rack a, "
        "which has capacity for 0 of the 1 pod to come there. Only closeknit.io/group-within is in the way"
    )
    world.set_down("a-1", down=False)
    world.run(5)
    assert racks_by_rank(world) == "aabb"


def test_a_group_that_is_lost_whole_may_go_to_another_rack():
    world = checking(racks(a=2, b=2, c=2))
    world.create(in_pairs("w", 4))
    world.run(3)

    world.set_down("a-0")
    world.set_down("a-1")
    world.run(8)

    assert racks_by_rank(world) == "ccbb"


def test_a_job_that_is_scaled_past_a_multiple_has_a_short_last_group_that_later_pods_join():
    world = checking(racks(a=2, b=2, c=2))

    for size, expected in ((2, "aa"), (3, "aab"), (4, "aabb")):
        world.create(in_pairs("w", size))
        world.run(4)
        assert racks_by_rank(world) == expected


def test_a_job_waits_whole_and_is_woken_by_the_one_node_that_completes_a_group():
    world = checking(racks(a=3, b=1, c=2))
    world.land(pod("squatter", gpus=1, labels={"app": "squatter"}), "c-0")
    world.create(in_pairs("w", 4))
    world.run(5)
    assert racks_by_rank(world) == "----"
    assert "needs 2 groups of 2 pods, each in one rack; there is capacity for 1 group." in message(world)

    world.remove(world.of("squatter")[0])
    world.run(1.5)  # sooner than a wait is refreshed

    assert racks_by_rank(world) == "aacc"


def test_the_shortfall_counts_only_capacity_that_makes_whole_groups():
    case = Case.on(gpu_nodes(9, rack=3))
    case.run("other", ["n0003", "n0006", "n0007"], 8, priority=1000)
    case.want(9, 8, group_within="rack", group_size="3")
    assert case.decide().shortfall == 3

    case.pods = []
    case.want(6, 8, group_within="rack", group_size="3")
    assert case.decide().shortfall == 1


@pytest.mark.parametrize("seed", seeds(10, quick=2))
def test_preemption_clears_whole_groups_and_nothing_else(seed):
    world = checking(racks(a=3, b=1, c=3), seed)
    world.create(deployment("filler", 7, gpus=1))
    world.run(3)

    world.create(in_pairs("w", 4, spec=HIGH))
    world.run(15)

    assert racks_by_rank(world) == "aacc"
    assert sorted(victim.node for victim in world.evictions) == world.nodes_of("w")


def test_nobody_is_evicted_if_the_groups_would_not_fit_even_so():
    world = checking(racks(a=3, b=1, c=1))
    world.create(deployment("filler", 5, gpus=1))
    world.run(3)

    world.create(in_pairs("w", 4, spec=HIGH))
    world.run(5)

    assert (world.evictions, world.reasons("w")) == ([], {"NoDomain"})


@pytest.mark.parametrize("steps", [0, victim_search._MAX_GROUP_STEPS])
def test_victims_for_groups_are_chosen_by_their_work_even_if_the_search_is_cut_short(monkeypatch, steps):
    monkeypatch.setattr(victim_search, "_MAX_GROUP_STEPS", steps)
    case = Case.on(gpu_nodes(8, rack=2))
    case.run("large", ["n0000", "n0001", "n0002", "n0004", "n0005"], 8)
    for name in ("n0003", "n0006", "n0007"):
        case.run(f"on-{name}", [name], 8)
    case.want(2, 8, group_within="rack", group_size="2")

    assert sorted(victim.node for victim in case.decide().preemption.victims) == ["n0006", "n0007"]


@pytest.mark.parametrize("seed", range(4))
def test_a_job_that_may_start_in_part_starts_each_group_where_the_rest_of_it_fits(seed):
    world = checking(racks(a=1, b=2, c=1, d=2), seed)

    world.create(in_pairs("w", 4, all_or_nothing="false"))
    world.run(8)

    assert sorted(racks_by_rank(world)) == list("bbdd")


@pytest.mark.parametrize(
    ("sizes", "size"),
    [({"a": 3, "b": 3, "c": 3, "d": 3}, 8), ({"a": 3, "b": 2}, 4), ({"a": 4, "b": 2, "c": 2}, 8)],
    ids=["an empty rack", "a spare node in another rack", "a full cluster"],
)
def test_a_rollout_that_adds_groups_starts_each_where_the_rest_of_it_can_follow(sizes, size):
    world = World(racks(**sizes))
    world.create(stateful_set("w", size, job="w", gpus=1))
    world.run(3)

    world.create(in_pairs("w", size))
    for task in sorted(world.of("w"), key=lambda task: -task.spec.ordinal):
        world.remove(task)
        world.run(3)
        assert "-" not in racks_by_rank(world)

    assert racks_by_rank(world)[::2] == racks_by_rank(world)[1::2]
