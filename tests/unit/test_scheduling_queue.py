"""Freed capacity wakes the jobs that it could help and no others, and a backlog holds up no job that fits."""

import random
from datetime import UTC, datetime

import pytest

from tests.builders import deployment, pod, rack_affinity, racks, sites, stateful_set
from tests.world import World
from webhook.cluster.pod_writes import bind
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.protocol.responses import Victims
from webhook.scheduling.queue import queue

HIGH = {"priorityClassName": "high"}
KEPT = {"priority": 2000}
UNMODELLED = rack_affinity("podAntiAffinity", "nothing")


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
    slow_down(world, monkeypatch)
    plans.clear()

    end(world, *(f"on-r1-{number}" for number in range(5)))

    assert len(world.offer(*world.of("new"), list(world.nodes))) == passed
    assert plans == ["old0", "new"]
    world.is_scheduling = True
    world.run(5)
    assert all(world.nodes_of(f"old{number}") for number in range(5))
    assert len(world.nodes_of("new")) == passed


def slow_down(world, monkeypatch, short_queue=0):
    monkeypatch.setattr(world.scheduler._cycle, "_clock", SlowClock())
    monkeypatch.setattr(queue, "_QUIET_SECONDS", 0)
    monkeypatch.setattr(queue, "_SHORT_QUEUE", short_queue)


@pytest.mark.parametrize("spec", [{}, UNMODELLED], ids=["woken by a hint", "woken by any capacity"])
def test_a_new_job_out_of_turn_leaves_the_freed_node_to_a_higher_priority(monkeypatch, spec):
    world = World(racks(r1=1))
    land(world, "other", "r1-0", gpus=1, spec=KEPT)
    for name, size, rules in (("first", 5, UNMODELLED), ("urgent", 1, spec)):
        world.create(stateful_set(name, size, job=name, gpus=1, spec=HIGH | rules))
        world.run(2)
    world.is_scheduling = False
    world.create(stateful_set("low", 1, job="low", gpus=1))
    world.run(2)
    slow_down(world, monkeypatch)
    end(world, "other")

    assert world.offer(*world.of("low"), ["r1-0"]) == []

    world.is_scheduling = True
    world.run(5)
    assert (world.nodes_of("urgent"), world.evictions) == (["r1-0"], [])


@pytest.mark.parametrize(("short_queue", "planned"), [(0, 1), (8, 4)], ids=["long queue", "short queue"])
def test_a_pod_out_of_turn_may_use_the_rest_of_a_node_on_which_something_was_freed(
    plans, monkeypatch, short_queue, planned
):
    world = World(sites({("a", "b"): 1}))
    land(world, "tiny", "a", cpu="100m")
    for name in "pqrs":
        world.create(stateful_set(name, 5, job=name, cpu=2, spec=UNMODELLED))
        world.run(1)
    world.is_scheduling = False
    world.create(deployment("near", cpu=1, max_delay="node/a=5ms", backup="false"))
    world.run(1)
    slow_down(world, monkeypatch, short_queue)
    end(world, "tiny")
    plans.clear()

    assert "a" in world.offer(*world.of("near"), ["a", "b"])
    assert len(plans) == planned


def test_a_pod_with_no_job_may_preempt_out_of_turn(monkeypatch):
    world = World(sites({("a", "b"): 1}))
    land(world, "victim", "a", cpu=2)
    land(world, "kept", "b", cpu="1500m", spec=KEPT)
    land(world, "tiny", "b", cpu="100m")
    for name in "pqrs":
        world.create(stateful_set(name, 5, job=name, cpu=2, spec=HIGH | UNMODELLED))
        world.run(1)
    world.is_scheduling = False
    world.create(deployment("urgent", cpu=2, max_delay="node/a=5ms", backup="false", spec=HIGH))
    world.run(1)
    slow_down(world, monkeypatch)
    end(world, "tiny")
    offer = {"a": Victims((world.of("victim")[0].uid,), 0)}

    assert world.scheduler.preempt(*world.of("urgent"), offer) == offer


def test_a_burst_of_freed_nodes_still_goes_to_the_oldest_job(no_refresh, monkeypatch):
    monkeypatch.setattr(queue, "_MAX_HINTS", 1)
    world = full_cluster(["first", "second"])

    end(world, "on-r1-0", "on-r1-1", "on-r1-2")
    world.run(7)

    assert (len(world.nodes_of("first")), world.nodes_of("second")) == (3, [])


def test_a_job_is_woken_when_a_pod_that_it_avoids_leaves(no_refresh):
    world = World(racks(r1=2))
    land(world, "noisy", "r1-0", cpu="100m")
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "noisy"}}}
    avoids = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    world.create(stateful_set("w", 2, job="w", gpus=1, spec=avoids))
    world.run(3)

    end(world, "noisy")
    world.run(3)

    assert len(world.nodes_of("w")) == 2


def test_a_job_preempts_a_pod_that_was_only_assumed_when_it_was_planned(no_refresh):
    world = World(racks(r1=1))
    world.is_scheduling = False
    world.create(stateful_set("low", 1, job="low", gpus=1))
    world.run(1)
    assert world.offer(*world.of("low"), ["r1-0"])
    world.create(stateful_set("urgent", 1, job="urgent", gpus=1, spec=HIGH))
    world.run(1)
    assert world.offer(*world.of("urgent"), ["r1-0"]) == []

    bind(world.api, world.of("low")[0].ref, world.of("low")[0].uid, "r1-0")
    world.run(1)
    world.is_scheduling = True
    world.run(10)

    assert world.nodes_of("urgent") == ["r1-0"]


def test_a_job_that_may_start_in_part_gets_a_freed_node_before_a_lower_priority(no_refresh):
    world = World(racks(r1=2))
    for node in world.nodes:
        land(world, f"on-{node}", node, gpus=1)
    world.is_scheduling = False  # or its first pods would preempt before the others exist
    world.create(stateful_set("urgent", 4, job="urgent", gpus=1, all_or_nothing="false", spec=HIGH))
    world.run(1)
    world.is_scheduling = True
    world.run(3)
    world.create(stateful_set("later", 1, job="later", gpus=1))
    world.run(3)

    end(world, "on-r1-0")
    world.run(8)

    assert (world.nodes_of("urgent"), world.nodes_of("later")) == (["r1-0"], [])


def test_an_optional_pod_that_arrives_during_a_preemption_gets_its_turn():
    world = World(racks(r1=1, gpus=2))
    land(world, "victim", "r1-0", gpus=2)
    world.lingering.add("victim")
    for size in (1, 2):
        world.create(stateful_set("w", size, job="w", gpus=1, all_or_nothing="false", spec=HIGH))
        world.run(3)

    world.lingering.clear()
    world.run(10)

    assert world.nodes_of("w") == ["r1-0"] * 2


def starved_job():
    """`big` has two of three nodes reserved. `first` overtook it, and `second` waits behind the reservation."""
    world = World(racks(r1=3))
    land(world, "other", "r1-0", gpus=1)
    for name, size in (("big", 3), ("first", 1)):
        world.create(stateful_set(name, size, job=name, gpus=1))
        world.run(2)
    end(world, "other")
    world.run(5)
    world.create(stateful_set("second", 1, job="second", gpus=1))
    world.run(5)
    assert world.reasons("second") == {"RoomKept"}
    return world


def test_a_starved_job_gives_up_its_reservation_when_it_can_no_longer_fit(no_refresh):
    world = starved_job()

    world.set_down(next(node for node in ("r1-1", "r1-2") if node not in world.nodes_of("first")))
    world.run(3)

    assert world.nodes_of("second") == ["r1-0"]


@pytest.mark.parametrize(("order", "reasons"), [(("small", "big"), set()), (("big", "small"), {"RoomKept"})])
def test_within_one_timestamp_a_job_is_overtaken_only_by_pods_that_were_bound_after_its_own_came(order, reasons):
    world = World(racks(r1=3))
    land(world, "other", "r1-0", gpus=1)
    stamp = datetime.fromtimestamp(world.now, UTC)
    world.api._now = lambda: stamp
    world.backing_off |= set(order)
    for name, size in (("big", 3), ("small", 1)):
        world.create(stateful_set(name, size, job=name, gpus=1))
        world.run(0.1)
    for name in order:
        world.backing_off.remove(name)
        world.run(2)
    end(world, "other")
    world.run(5)

    world.create(stateful_set("last", 2, job="last", gpus=1))
    world.run(5)

    assert (world.reasons("last"), len(world.nodes_of("last"))) == (reasons, 0 if reasons else 2)


def test_a_reason_does_not_outlast_the_reservation_that_it_names():
    world = starved_job()

    world.delete("first")
    world.run(12)

    assert (len(world.nodes_of("big")), world.reasons("second")) == (3, {"NoRoom"})


def test_a_reason_follows_the_loss_of_nodes():
    world = World(racks(r1=2))
    world.create(stateful_set("w", 3, job="w", gpus=1))
    world.run(3)

    for node in list(world.nodes):
        world.set_down(node)
    world.run(3)

    assert world.reasons("w") == {"NoNode"}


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
