"""Promises about jobs, under seeded arrivals, departures, rivals and restarts."""

import random

import pytest

from tests.builders import GPU, deployment, pod, rack_affinity, racks, stateful_set
from tests.slow import seeds
from tests.world import World

SEEDS = seeds(25, quick=6)
HIGH = {"priorityClassName": "high"}


def rack(node):
    return node.split("-")[0]


def random_racks(rng):
    return racks(gpus=2, **{f"r{number}": rng.randint(1, 4) for number in range(4)})


def room_by_rack(world):
    room = {}
    for node in world.nodes:
        room[rack(node)] = room.get(rack(node), 0) + world.free(node)[GPU]
    return room


def keep_within(world):
    def check(bound):
        if bound.job and bound.scheduling.intent.within:
            assert len({rack(node) for node in world.nodes_of(bound.labels["app"])}) == 1

    world.on_bind = check


@pytest.mark.parametrize("seed", SEEDS)
def test_jobs_are_whole_or_hold_nothing_and_all_run_in_the_end(seed):
    rng = random.Random(seed)
    world = World(random_racks(rng), seed)
    keep_within(world)
    largest, sizes = max(room_by_rack(world).values()), {}
    for number in range(8):
        name = f"j{number}"
        sizes[name] = rng.randint(1, largest)
        world.create(stateful_set(name, sizes[name], job=name, gpus=1, **rng.choice([{}, {"within": "rack"}])))
        world.run(rng.choice([0, 0.2, 1]))
        if rng.random() < 0.2:
            world.restart()

    while sizes:
        world.run(8)
        running = [name for name in sizes if world.nodes_of(name)]
        assert running, "nothing runs, so nothing will ever make room"
        assert {name: len(world.nodes_of(name)) for name in running} == {name: sizes[name] for name in running}
        assert all(world.reasons(name) <= {"NoRoom", "NoDomain", "RoomKept"} for name in sizes)
        assert all(world.reasons(name) for name in sizes if name not in running)
        world.delete(done := rng.choice(running))
        del sizes[done]
    world.run(3)

    assert not world.evictions
    assert not world.scheduler.cache.usage.planned_nodes
    assert world.scheduler.metrics().waiting.total() == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_that_loses_room_to_a_rival_is_whole_or_gives_its_nodes_back(seed):
    rng = random.Random(seed)
    world = World(random_racks(rng), seed, give_back_after=5)
    keep_within(world)
    size = max(room_by_rack(world).values())

    world.create(stateful_set("w", size, job="w", gpus=1, within="rack"))
    world.run(rng.choice([0.1, 0.2, 0.3, 0.4, 0.5]))
    world.create(deployment("rival", rng.randint(1, 6), gpus=1))
    world.run(30)

    assert len(world.nodes_of("w")) in (0, size)
    assert world.nodes_of("w") or max(room_by_rack(world).values()) < size
    world.delete("rival")
    world.run(8)
    assert len(world.nodes_of("w")) == size


def queued_job(world, within="rack"):
    world.is_scheduling = False
    world.create(stateful_set("w", 4, job="w", gpus=1, **{"within": within} if within else {}))
    world.run(1)
    return world.of("w")[0]


@pytest.mark.parametrize("within", ["rack", None])
@pytest.mark.parametrize("written", range(3))
def test_a_restart_in_the_middle_of_a_new_plans_writes_does_not_split_the_job(written, within):
    world = World(racks(r1=4, r2=4))
    keep_within(world)
    (given,) = world.offer(queued_job(world, within), list(world.nodes))
    world.run(1)
    world.offer(world.of("w")[0], [node for node in world.nodes if node != given])  # its binding has failed
    world.pace = written
    world.run(0.1)

    world.restart()
    world.is_scheduling, world.pace = True, None
    world.run(10)

    assert [rack(node) for node in world.nodes_of("w")] in (["r1"] * 4, ["r2"] * 4)


def nominated_job(world):
    world.offer(queued_job(world, "block"), list(world.nodes))
    world.run(1)
    return {task.nominated: task for task in world.of("w") if task.nominated}


def test_a_plan_that_has_to_span_racks_is_followed_after_a_restart():
    world = World(racks(r1=2, r2=2))
    planned = nominated_job(world)

    world.restart()

    assert [world.offer(task, [node]) for node, task in planned.items()] == [[node] for node in planned]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(("shunned", "expected"), [("w", []), ("other", ["r1-1"])])
def test_an_inherited_plan_is_not_followed_if_a_pod_has_landed_that_shuns_the_job(when, shunned, expected):
    world = World(racks(r1=2, r2=2))
    planned = nominated_job(world)

    if when == "after":
        world.restart()
    world.land(pod("shy", spec=rack_affinity("podAntiAffinity", shunned)), "r2-0")
    if when == "before":
        world.restart()
    world.run(1)

    assert world.offer(planned["r1-1"], ["r1-1"]) == expected


def test_a_pod_that_kube_scheduler_does_not_ask_about_is_told_that_its_plan_is_taken_back():
    world = World(racks(r1=4))
    nominated_job(world)
    for node in world.nodes:
        world.land(pod(f"on-{node}", gpus=1), node)

    world.restart()
    world.is_scheduling = True
    world.run(5)

    assert world.reasons("w") == {"Unconfirmed"}


def test_a_job_gives_nothing_back_while_an_inherited_binding_may_be_on_its_way():
    world = World(racks(r1=4), give_back_after=5)
    world.create(deployment("filler", gpus=1))
    world.run(2)
    world.create(stateful_set("w", 4, job="w", gpus=1))
    world.run(3)
    world.pace = 1
    world.delete("filler")
    while len(world.nodes_of("w")) < 3:
        world.run(0.1)
    world.is_scheduling, world.pace = False, None
    world.run(1)
    (last,) = (task for task in world.of("w") if not task.node)

    world.restart()
    world.set_down(last.nominated)
    world.set_down(last.nominated, down=False)
    world.run(20)

    assert not world.evictions


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("pace", [None, 0], ids=["all nominated", "one planned"])
def test_no_pod_is_bound_if_the_room_goes_around_a_restart(when, pace):
    world = World(racks(r1=4))
    first = queued_job(world)
    world.pace = pace
    world.offer(first, list(world.nodes))
    world.run(1)

    if when == "after":
        world.restart()
    world.land(pod("rival", gpus=1), "r1-3")
    if when == "before":
        world.restart()
    world.pace = None
    world.run(0.5)
    world.is_scheduling = True
    world.run(70)

    assert (world.nodes_of("w"), world.reasons("w")) == ([], {"NoDomain"})


@pytest.mark.parametrize("seed", seeds(60, quick=15))
def test_within_holds_with_slow_writes_lost_nodes_and_restarts(seed):
    rng = random.Random(seed)
    world = World(racks(r1=5, r2=5, r3=5, r4=5), seed, give_back_after=5)
    keep_within(world)
    world.pace = rng.randint(1, 2)
    world.create(*(stateful_set(name, 4, job=name, gpus=1, within="rack") for name in "abc"))

    for serial in range(12):
        world.is_scheduling = rng.random() < 0.4
        world.run(rng.choice([0.1, 0.2, 0.5]))
        planned = [task.nominated for task in world.pods.values() if task.scheduling and not task.node]
        if (node := rng.choice(planned or [""])) and world.free(node)[GPU] and serial % 3 == 0:
            world.land(pod(f"rival-{serial}", gpus=1), node)
        elif rng.random() < 0.5:
            world.restart()
    world.is_scheduling, world.pace = True, None
    world.run(15)

    assert [len(world.nodes_of(name)) for name in "abc"] == [4] * 3


@pytest.mark.parametrize("seed", SEEDS)
def test_preemption_evicts_just_enough_and_only_once(seed):
    rng = random.Random(seed)
    world = World(random_racks(rng), seed)
    keep_within(world)
    capacity = room_by_rack(world)
    world.create(deployment("filler", sum(capacity.values()) - rng.randint(0, 2), gpus=1))
    world.run(3)
    free, size = room_by_rack(world), rng.randint(1, max(capacity.values()) + 1)

    world.create(stateful_set("w", size, job="w", gpus=1, within="rack", spec=HIGH))
    world.run(20)

    if size > max(capacity.values()):
        assert (world.nodes_of("w"), world.evictions) == ([], [])
    else:
        nodes = world.nodes_of("w")
        assert len(nodes) == size
        assert {victim.node for victim in world.evictions} <= set(nodes)
        assert max(0, size - free[rack(nodes[0])]) <= len(world.evictions) <= size
    assert not world.guards


@pytest.mark.parametrize("seed", SEEDS)
def test_a_stream_of_small_jobs_does_not_starve_a_large_one(seed):
    rng = random.Random(seed)
    world = World(racks(r1=4), seed)
    small = []
    for number in range(16):
        if number == 3:
            world.create(stateful_set("large", 4, job="large", gpus=1))
        small.append(f"s{number}")
        world.create(stateful_set(small[-1], 1, job=small[-1], gpus=1))
        world.run(rng.uniform(1, 3))
        running = [name for name in small if world.nodes_of(name)]
        if number >= 2 and running:
            world.delete(running[0])
            small.remove(running[0])

    assert len(world.nodes_of("large")) == 4


@pytest.mark.parametrize("seed", range(10))
def test_a_job_whose_node_fails_rejoins_inside_its_rack(seed):
    world = World(racks(r1=4, r2=5), seed)
    world.create(stateful_set("w", 3, job="w", gpus=1, within="rack"))
    world.run(3)
    keep_within(world)
    lost = world.nodes_of("w")[0]

    world.set_down(lost)
    world.run(1)
    world.set_down(lost, down=False)
    world.run(5)

    assert [rack(node) for node in world.nodes_of("w")] == ["r1"] * 3


@pytest.mark.parametrize(("spec", "kept"), [({}, True), (HIGH | {"preemptionPolicy": "Never"}, False)])
def test_a_lost_tasks_room_is_kept_for_its_replacement_except_from_a_higher_priority(spec, kept):
    world = World(racks(r1=3))
    world.create(stateful_set("w", 3, job="w", gpus=1))
    world.run(3)
    world.create(stateful_set("young", 1, job="young", gpus=1, spec=spec))
    world.run(3)

    world.backing_off.add("w")
    world.evict(world.of("w")[0])
    world.run(20)
    world.backing_off.clear()
    world.run(3)

    assert (len(world.nodes_of("w")), len(world.nodes_of("young"))) == ((3, 0) if kept else (2, 1))


def test_a_claim_lapses_if_what_is_in_its_way_never_ends():
    world = World(racks(r1=3))
    world.create(deployment("squatter", gpus=1))
    for name, size in (("large", 3), ("endless", 1)):
        world.run(3)
        world.create(stateful_set(name, size, job=name, gpus=1))
    world.run(3)
    world.delete("squatter")
    world.run(3)
    world.create(stateful_set("next", 1, job="next", gpus=1))
    world.run(5)
    assert world.reasons("next") == {"RoomKept"}

    world.now += 900
    world.run(3)

    assert world.nodes_of("next")


def test_the_lowest_priorities_that_suffice_are_evicted():
    world = World(racks(r1=2))
    world.create(*(deployment(f"tiny{n}", cpu="100m", spec={"priorityClassName": f"p{n}"}) for n in (1, 2, 3)))
    for priority in (900, 4):
        world.create(deployment(f"p{priority}", gpus=1, spec={"priorityClassName": f"p{priority}"}))
    world.run(3)

    world.create(stateful_set("w", 1, job="w", gpus=1, spec=HIGH))
    world.run(10)

    assert [victim.priority for victim in world.evictions] == [4]


def test_one_lone_pod_is_evicted_rather_than_a_whole_job():
    world = World(racks(r1=8, r2=7, r3=1))
    for made in (stateful_set("train", 8, job="train", gpus=1), deployment("lone", gpus=1)):
        world.create(made)
        world.run(5)

    world.create(stateful_set("w", 8, job="w", gpus=1, spec=HIGH))
    world.run(10)

    assert ([victim.labels["app"] for victim in world.evictions], len(world.nodes_of("w"))) == (["lone"], 8)


def test_a_pod_that_is_stuck_terminating_does_not_hold_up_preemption_for_ever():
    world = World(racks(r1=2))
    world.create(deployment("stuck", gpus=1), deployment("filler", gpus=1))
    world.run(3)
    world.lingering.add("stuck")
    world.delete("stuck")
    world.run(1)

    world.create(stateful_set("w", 1, job="w", gpus=1, spec=HIGH))
    world.run(30)
    assert (world.reasons("w"), world.evictions) == ({"MakingRoom"}, [])
    world.run(20)

    assert world.nodes_of("w") == [victim.node for victim in world.evictions] != []


@pytest.mark.parametrize("seed", range(5))
def test_a_job_that_may_start_in_part_takes_the_roomiest_rack(seed):
    world = World(racks(r1=1, r2=7), seed)

    world.create(stateful_set("w", 8, job="w", gpus=1, within="rack", all_or_nothing="false"))
    world.run(8)

    assert [rack(node) for node in world.nodes_of("w")] == ["r2"] * 7


def test_a_job_that_only_fails_to_grow_keeps_its_nodes():
    world = World(racks(r1=2), give_back_after=2)

    for size in (2, 3):
        world.create(stateful_set("w", size, job="w", gpus=1))
        world.run(8)

    assert (len(world.nodes_of("w")), world.reasons("w"), world.evictions) == (2, {"NoRoom"}, [])
