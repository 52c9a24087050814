"""Writes that fail, a watch that lags, a Lease that changes hands, and a wall clock that steps."""

import random
from collections import Counter

import pytest

from sandbox.nodes import node
from tests.builders import deployment, node_delay, pod, racks, service, sites, stateful_set
from tests.slow import seeds
from tests.world import World
from webhook.model import keys

SEEDS = seeds(6, quick=3)
HIGH = {"priorityClassName": "high"}
NEAR = "node/a=5ms"
FORBIDDEN, TOO_MANY, BROKEN = 403, 429, 500


def refuse(world, verb, prefix, status):
    world.api.fault = lambda asked, name: status if asked == verb and name.startswith(prefix) else None


def mend(world):
    """Runs past the longest backoff."""
    world.api.fault = lambda verb, name: None
    world.run(20)


def written(world, verb, prefix=""):
    return [name for asked, name in world.api.writes if asked == verb and name.startswith(prefix)]


def full_racks(seed):
    world = World(racks(r1=2, r2=2), seed)
    for name in world.nodes:
        world.land(pod(f"on-{name}", gpus=1), name)
    return world


def urgent(name, rack=None):
    selector = {"nodeSelector": {"topology.gke.io/rack": rack}} if rack else {}
    return stateful_set(name, 2, job=name, gpus=1, within="rack", spec=HIGH | selector)


def pair(seed, *others):
    return World([*sites({("a", "b"): 1}), *others], seed)


def backups(world, app="p"):
    return [each.spec.backed_up and each.spec.backed_up.node for each in world.of(app)]


def backed_up_in_a_crowd(seed):
    world = pair(seed)
    world.create(deployment("p", cpu=2, max_delay=NEAR))
    world.run(7)
    assert backups(world) == ["b"]
    world.create(deployment("crowd", 4, cpu=1))
    world.run(1)
    return world


@pytest.mark.parametrize("seed", range(12))
def test_nothing_is_lost_when_a_third_of_all_writes_fail(seed):
    rng, world = random.Random(seed), pair(seed, *racks(r1=2, r2=2))
    world.create(deployment("low", 4, gpus=1))
    world.run(2)
    world.api.fault = lambda verb, name: BROKEN if rng.random() < 1 / 3 else None

    world.create(urgent("w"), deployment("p", cpu=2, max_delay=NEAR), stateful_set("big", 9, job="big", gpus=1))
    world.run(10)
    mend(world)

    assert world.nodes_of("w") in (["r1-0", "r1-1"], ["r2-0", "r2-1"])
    assert sorted(victim.node for victim in world.evictions) == world.nodes_of("w")
    assert [task.spec.planned and task.spec.planned.reason for task in world.of("big")] == ["NoRoom"] * 9
    assert (backups(world), world.guards) == (["b"], {})


@pytest.mark.parametrize("seed", SEEDS)
def test_a_refused_status_holds_up_no_other_and_is_written_in_the_end(seed):
    world = World(racks(r1=1), seed)
    refuse(world, "status", "w-0", FORBIDDEN)

    world.create(stateful_set("w", 3, job="w", gpus=1))
    world.run(10)
    assert sorted(task.name for task in world.of("w") if task.spec.planned) == ["w-1", "w-2"]
    assert len(written(world, "status", "w-0")) < 15

    mend(world)
    assert all(task.spec.planned for task in world.of("w"))


@pytest.mark.parametrize("seed", SEEDS)
def test_an_eviction_that_a_budget_blocks_holds_up_no_other_preemption(seed):
    world = World(racks(r1=2, r2=1), seed, give_back_after=1)
    world.land(pod("low", gpus=1), "r2-0")
    world.create(stateful_set("w", 2, job="w", gpus=1, within="rack", spec=HIGH))
    world.run(3)
    refuse(world, "eviction", "w-", TOO_MANY)
    world.set_down("r1-1")
    world.run(8)
    assert written(world, "dry eviction", "w-")

    world.create(deployment("p", gpus=1, max_delay="node/r2-0=1ms", backup="false", spec=HIGH))
    world.run(4)
    assert (world.nodes_of("p"), world.nodes_of("w")) == (["r2-0"], ["r1-0"])

    mend(world)
    assert world.nodes_of("w") == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_guard_that_fails_holds_up_only_its_own_evictions(seed):
    world = full_racks(seed)
    refuse(world, "create", "guard", BROKEN)
    world.create(urgent("first", "r1"))
    world.run(8)
    failing = set(written(world, "create"))
    world.api.fault = lambda verb, name: BROKEN if name in failing else None

    world.create(urgent("second", "r2"))
    world.run(4)
    assert sorted(victim.node for victim in world.evictions) == world.nodes_of("second") == ["r2-0", "r2-1"]
    assert max(Counter(written(world, "create")).values()) < 10

    mend(world)
    assert (world.nodes_of("first"), world.guards) == (["r1-0", "r1-1"], {})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("verb", "prefix"), [("create", "guard"), ("eviction", "on-r1-1"), ("binding", "w-")])
def test_nobody_is_evicted_if_a_step_of_the_preemption_is_forbidden(seed, verb, prefix):
    world = full_racks(seed)
    refuse(world, verb, prefix, FORBIDDEN)

    world.create(urgent("w", "r1"))
    world.run(8)

    assert world.evictions == []
    assert all("not allowed here" in task.spec.planned.message for task in world.of("w"))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_guard_that_is_deleted_is_put_back(seed):
    world = full_racks(seed)
    world.is_evicting = False
    world.create(urgent("w"))
    world.run(2)
    before = sorted(world.guards)

    world.remove(world.guards[before[0]])
    world.run(1.5)

    assert sorted(name for name, guard in world.guards.items() if guard.nominated) == before


@pytest.mark.parametrize("seed", SEEDS)
def test_a_placeholder_that_fails_holds_up_no_other(seed):
    world = pair(seed, *sites({("c", "d"): 1}))
    refuse(world, "create", "backup", BROKEN)
    world.create(deployment("p", cpu=2, max_delay=NEAR))
    world.run(7)
    refuse(world, "create", written(world, "create")[0], BROKEN)

    world.create(deployment("q", cpu=2, max_delay="node/c=5ms"))
    world.run(2)
    assert (backups(world), backups(world, "q")) == ([None], ["d"])

    mend(world)
    assert backups(world) == ["b"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_placeholder_stays_until_its_guard_is_in_place(seed):
    world = backed_up_in_a_crowd(seed)
    refuse(world, "create", "guard", BROKEN)

    world.set_down("a")
    world.run(3)
    assert written(world, "create", "guard")
    assert not written(world, "delete")

    mend(world)
    assert (world.nodes_of("p"), world.nodes_of("crowd")) == (["b"], [])
    assert [guard.nominated for guard in world.guards.values()] == ["a"]  # its next backup, once that node is back


@pytest.mark.parametrize("seed", SEEDS)
def test_a_failover_goes_on_if_its_guard_is_forbidden(seed):
    world = backed_up_in_a_crowd(seed)
    world.delete("crowd")
    refuse(world, "create", "guard", FORBIDDEN)

    world.set_down("a")
    world.run(4)

    assert world.nodes_of("p") == ["b"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("failing", "dedicated"), [("create", True), ("binding", False)])
def test_a_surplus_guard_stays_until_its_successor_is_in_place_and_the_pod_is_bound(seed, failing, dedicated):
    world = World(sites({("a", "b"): 1}), seed, dedicated=dedicated)
    world.create(deployment("p", cpu=1, max_delay=NEAR), deployment("q", cpu=1, max_delay=NEAR))
    world.run(8)
    world.is_scheduling = False
    refuse(world, "binding", "", BROKEN)
    world.set_down("a")
    world.run(3)
    (first,) = (guard.name for guard in world.scheduler.actions().guards)
    refuse(world, failing, "", BROKEN)

    world.api.bind(world.of("p")[0].uid, "b")
    world.run(3)

    assert first not in {guard.name for guard in world.scheduler.actions().guards}
    assert first in world.guards


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pod_that_was_deleted_just_before_a_restart_keeps_its_share_of_a_placeholder(seed):
    world = pair(seed)
    world.create(deployment("p", cpu=1, max_delay=NEAR), deployment("q", cpu=1, max_delay=NEAR))
    world.run(8)
    world.create(deployment("crowd", 4, cpu=1))
    world.backing_off.add("q")
    world.set_down("a")
    world.remove(world.of("q")[0])

    world.restart()
    world.run(2)
    world.backing_off.clear()
    world.run(8)

    assert [world.nodes_of(app) for app in ("p", "q", "crowd")] == [["b"], ["b"], []]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_write_is_repeated_more_than_once_a_second_while_the_watch_lags(seed):
    world = full_racks(seed)
    world.is_evicting = False
    world.create(urgent("w"))
    world.run(3)
    world.api.writes.clear()

    world.is_watching, world.is_evicting = False, True
    world.run(5)

    assert len(world.evictions) == 2
    assert max(Counter(world.api.writes).values()) <= 5


def test_an_action_that_is_no_longer_needed_when_its_turn_comes_is_not_made():
    world = full_racks(0)
    refuse(world, "create", "guard", BROKEN)
    world.create(urgent("w"))
    world.run(3)
    assert written(world, "create")
    for task in world.of("w"):
        world.remove(task)
    world.api.writes.clear()

    world.now += 15
    assert world.extender.executor.pods.run_next()

    assert world.api.writes == []


@pytest.mark.parametrize("seed", range(20))
def test_a_long_lived_standby_takes_over_in_the_middle_of_a_plan(seed):
    rng, world = random.Random(seed), World(racks(r1=3, r2=3), seed)
    standby = world.add_standby()
    for name in ("old", "older"):
        world.create(stateful_set(name, 3, job=name, gpus=1))
        world.run(2)
        world.delete(name)
    world.run(3)
    world.land(pod("low", gpus=1), "r1-0")
    world.pace = 1
    world.create(stateful_set("w", 3, job="w", gpus=1, within="rack", spec=HIGH))
    while not any(task.nominated or task.node for task in world.of("w")):
        world.run(0.1)
    world.run(rng.choice([0, 0.1]))
    assert len(world.nodes_of("w")) < 3

    world.hand_over(standby)
    world.run(8)

    assert (world.nodes_of("w"), world.evictions) == (["r2-0", "r2-1", "r2-2"], [])


@pytest.mark.parametrize("seed", range(10))
def test_a_standby_finishes_a_preemption_and_evicts_nobody_else(seed):
    world = full_racks(seed)
    standby = world.add_standby()
    world.create(urgent("w"), deployment("crowd", 2, gpus=1))
    while not world.evictions:
        world.run(0.1)

    world.hand_over(standby)
    world.run(20)

    assert sorted(victim.node for victim in world.evictions) == world.nodes_of("w")
    assert (len(world.evictions), world.guards) == (2, {})


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("failing", ["status", "create", "eviction"])
def test_nothing_is_written_while_the_lease_has_lapsed_and_nothing_is_lost(seed, failing):
    world = pair(seed, *racks(r1=2))
    world.create(deployment("low", 2, gpus=1))
    world.run(1)
    refuse(world, failing, "", BROKEN)
    world.create(urgent("w"), deployment("p", cpu=2, max_delay=NEAR))
    world.run(3)
    assert written(world, failing) or written(world, f"dry {failing}")

    world.extender.has_lease = False
    world.api.writes.clear()
    mend(world)
    assert world.api.writes == []

    world.extender.take_lease()
    world.run(20)
    assert backups(world) == ["b"]
    world.now += 300  # kube-scheduler has to accept the plan again, and only its timer retries a pod that fits nowhere
    world.run(20)
    assert world.nodes_of("w") == ["r1-0", "r1-1"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("condition", [keys.BACKUP_CONDITION, keys.BOUNDS_CONDITION])
def test_a_late_write_of_the_leases_last_holder_is_corrected_with_one_write(seed, condition):
    world = pair(seed)
    world.create(deployment("p", cpu=2, max_delay=NEAR))
    world.run(7)
    [before] = world.of("p")
    world.api.writes.clear()

    late = {"type": condition, "status": "False", "reason": "Outdated", "message": "It was so a moment ago."}
    world.api.patch_status(before.uid, {"conditions": [late]}, {})
    world.run(7)

    assert world.of("p") == [before]
    assert world.api.writes == [("status", before.name)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("step", [-600, 600])
def test_backup_room_is_arranged_after_the_wall_clock_steps(seed, step):
    world = pair(seed)
    world.create(deployment("first", cpu=1, max_delay=NEAR))
    world.run(7)

    world.clock.epoch += step
    world.create(deployment("p", cpu=1, max_delay=NEAR))
    world.run(3)

    assert backups(world, "first") == backups(world) == ["b"]


@pytest.mark.parametrize("step", [-600, 600])
def test_a_binding_on_its_way_keeps_its_node_when_the_wall_clock_steps(step):
    world = World(racks(r1=1))
    world.is_scheduling = False
    world.create(*(stateful_set(name, 1, job=name, gpus=1) for name in "vw"))
    world.run(1)
    assert world.offer(world.of("v")[0], ["r1-0"]) == ["r1-0"]

    world.clock.epoch += step
    world.run(5)

    assert world.offer(world.of("w")[0], ["r1-0"]) == []


def test_a_standby_knows_the_services_and_the_measured_delays():
    world = World([node(name, cpu="2") for name in "abc"])
    standby = world.add_standby()
    world.land(pod("db", cpu=2, labels={"app": "db"}), "a")
    world.create(service("db", selector={"app": "db"}), node_delay("a", b=9000, c=1000))

    world.hand_over(standby)
    world.create(deployment("p", cpu=1, max_delay="service/db=5ms"))
    world.run(2)

    assert world.nodes_of("p") == ["c"]
