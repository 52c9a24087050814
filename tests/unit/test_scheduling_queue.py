"""Freed capacity wakes the jobs that it could help and no others, and a backlog holds up no job that fits."""

import random

import pytest

from tests.builders import deployment, pod, racks, stateful_set
from tests.world import World
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.cycle import cycle
from webhook.scheduling.queue import queue

HIGH = {"priorityClassName": "high"}
KEPT = {"priority": 2000}


@pytest.fixture
def plans(monkeypatch):
    """The name of the job that each plan was made for."""
    made, decide = [], cycle.decide

    def counting(batch, given):
        made.append(batch.pods[0].labels["app"])
        return decide(batch, given)

    monkeypatch.setattr(cycle, "decide", counting)
    return made


@pytest.fixture
def no_refresh(monkeypatch):
    """Only hints wake a job."""
    monkeypatch.setattr(queue, "_MIN_REFRESH_SECONDS", 10**6)
    monkeypatch.setattr(queue, "_MAX_UNSCHEDULABLE_SECONDS", 10**6)


def land(world, name, node, **options):
    world.land(pod(name, labels={"app": name}, **options), node)


def full_cluster(jobs):
    """Each of these jobs waits for three GPUs in one rack."""
    world = World(racks(r1=3, r2=3))
    for node in world.nodes:
        land(world, f"on-{node}", node, gpus=1, spec=KEPT)
        land(world, f"small-{node}", node, cpu="100m")
    world.run(0.5)
    for name in jobs:
        world.create(stateful_set(name, 3, job=name, gpus=1, cpu=1, within="rack", spec=HIGH))
        world.run(0.5)
    world.run(2)
    assert all(world.reasons(name) == {"NoDomain"} for name in jobs)
    return world


def end(world, *apps):
    for app in apps:
        world.remove(*world.of(app))


@pytest.mark.parametrize(
    ("ending", "is_woken"),
    [
        (["small-r1-0", "small-r1-1", "small-r1-2"], False),
        (["on-r1-0", "on-r1-1"], False),
        (["on-r1-0", "on-r1-1", "on-r2-0"], False),
        (["on-r1-0", "on-r1-1", "on-r1-2"], True),
    ],
    ids=["no GPU", "too few", "in two racks", "enough"],
)
def test_a_job_is_planned_again_only_once_enough_has_been_freed(plans, no_refresh, ending, is_woken):
    world = full_cluster(["w"])
    world.is_scheduling = False
    plans.clear()

    end(world, *ending)
    world.run(3)

    assert plans == (["w"] if is_woken else [])


def test_capacity_that_the_oldest_job_takes_wakes_no_other(plans, no_refresh):
    world = full_cluster(["first", "second", "third"])
    plans.clear()

    end(world, "on-r1-0", "on-r1-1", "on-r1-2")
    world.run(7)

    assert (set(plans), len(world.nodes_of("first"))) == ({"first"}, 3)


def test_a_gain_that_is_not_enough_still_shows_in_the_reason():
    world = full_cluster(["w"])
    world.is_scheduling = False

    end(world, "on-r1-0", "on-r1-1")
    world.run(5)

    assert {each.spec.planned.message for each in world.of("w")} == {
        "The job needs 3 pods in one rack; the best, r1, holds 2."
    }


class SlowClock:
    """Each reading takes longer than a slice."""

    _spent = 0

    def monotonic(self):
        self._spent += 1
        return self._spent


@pytest.mark.parametrize(("gpus", "passed"), [(0, 1), (1, 0)], ids=["other capacity", "what the backlog was woken for"])
def test_a_call_plans_little_of_the_backlog_and_takes_nothing_from_it(plans, monkeypatch, gpus, passed):
    world = World(racks(r1=6))
    for node in world.nodes:
        land(world, f"on-{node}", node, gpus=1)
    for number in range(5):
        world.create(stateful_set(f"old{number}", 1, job=f"old{number}", gpus=1))
        world.run(0.5)
    world.is_scheduling = False
    world.create(stateful_set("new", 1, job="new", cpu=1, gpus=gpus))
    world.run(2)
    monkeypatch.setattr(world.scheduler._cycle, "_clock", SlowClock())
    monkeypatch.setattr(queue, "_QUIET_SECONDS", 0)
    plans.clear()

    end(world, *(f"on-r1-{number}" for number in range(5)))

    assert len(world.offer(*world.of("new"), list(world.nodes))) == passed
    assert plans == ["old0", "new"]
    world.is_scheduling = True
    world.run(5)
    assert all(world.nodes_of(f"old{number}") for number in range(5))
    assert len(world.nodes_of("new")) == passed


@pytest.mark.parametrize("seed", range(12))
def test_no_hint_leaves_a_job_waiting_that_a_fresh_look_would_place(no_refresh, seed):
    rng = random.Random(seed)
    world = World(racks(gpus=2, r1=2, r2=3), seed)
    running = []
    for number in range(30):
        spec = rng.choice([{}, {}, KEPT])
        needs = {"gpus": rng.randint(0, 1), "cpu": rng.randint(1, 3)}
        if node := next((n for n in rng.sample(list(world.nodes), 5) if fits(world, n, **needs)), None):
            land(world, f"p{number}", node, spec=spec, **needs)
            running.append(f"p{number}")
    jobs = [f"j{number}" for number in range(4)]
    for name in jobs:
        options = rng.choice([{}, {"within": "rack"}]) | rng.choice([{}, {"spec": HIGH}])
        world.create(stateful_set(name, rng.randint(2, 4), job=name, gpus=1, cpu=rng.randint(1, 4), **options))
    world.create(deployment("single", max_delay="node/r1-0=1ms", backup="false", cpu=6))
    world.run(3)

    for batch in (running[start::4] for start in range(4)):
        end(world, *(app for app in batch if world.of(app)))
        world.run(7)
        before = {name: world.nodes_of(name) for name in (*jobs, "single")}
        world.restart()
        world.run(2)
        assert {name: world.nodes_of(name) for name in before} == before


def fits(world, node, gpus, cpu):
    free = world.free(node)
    return free["nvidia.com/gpu"] >= gpus and free["cpu"] >= 1000 * cpu


@pytest.mark.parametrize("seed", range(5))
def test_deadlines_come_due_in_order_and_only_as_last_set(seed):
    rng, deadlines, expected = random.Random(seed), Deadlines(), {}
    for now in range(300):
        for key in rng.sample(range(20), 3):
            expected[key] = now + rng.random() * 30
            deadlines.set(key, expected[key])
        deadlines.discard(key := rng.randrange(20))
        expected.pop(key, None)

        due = sorted((key for key in expected if expected[key] <= now), key=expected.get)
        assert deadlines.pop_due(now) == due
        expected = {key: when for key, when in expected.items() if key not in due}
