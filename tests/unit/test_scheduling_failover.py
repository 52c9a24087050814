"""Promises about delay-bound pods, under seeded arrivals, departures, failures and restarts."""

import math
import random

import pytest

from sandbox.nodes import node
from tests.builders import deployment, stateful_set
from tests.slow import seeds
from tests.world import World
from webhook.model.resources import fits, total

SEEDS = seeds(8, quick=2)


def scattered(rng, seed, size=7, **settings):
    """Sites on a plane, in which distance is delay. Every binding is checked against it."""
    points = {f"n{number}": (rng.uniform(0, 10), rng.uniform(0, 10)) for number in range(size)}
    delays = {(a, b): math.ceil(1000 * math.dist(points[a], points[b])) for a in points for b in points}
    nodes = [node(name, cpu="4", memory="8Gi") for name in points]
    world = World(nodes, seed, delays={pair: delay for pair, delay in delays.items() if delay}, **settings)
    world.keeps_bounds = lambda pod, on: all(delays[on, b.name] <= b.limit for b in pod.scheduling.intent.bounds)

    def check(pod):
        assert not pod.scheduling or world.keeps_bounds(pod, pod.node)

    world.on_bind = check
    return world


def churn(world, rng, steps, **options):
    for number in range(steps):
        if len(world.workloads) > 2 and rng.random() < 0.3:
            world.delete(rng.choice(sorted(world.workloads)))
        else:
            bound = f"node/{rng.choice(sorted(world.nodes))}={rng.randint(3, 9)}ms"
            size = {"cpu": rng.choice(["500m", "1", "2"]), "memory": rng.choice(["1Gi", "3Gi"])}
            world.create(deployment(f"d{number}", rng.randint(1, 2), max_delay=bound, **size, **options))
        world.run(rng.choice([0.1, 0.5, 2]))
        if rng.random() < 0.1:
            world.restart()
    world.run(12)


def covered(world):
    running = (pod for pod in world.pods.values() if pod.scheduling and pod.node and not pod.terminating)
    return [(pod, said.node) for pod in running if (said := pod.spec.backed_up) and said.status == "True"]


def placeholders(world, on=None):
    return [pod for pod in world.pods.values() if pod.namespace == "closeknit" and on in (None, pod.node)]


def assert_any_one_node_may_fail(world):
    pairs = covered(world)
    for pod, backup in pairs:
        assert backup != pod.node
        assert not world.nodes[backup].down
        assert world.keeps_bounds(pod, backup)
        arriving = total(other.request for other, there in pairs if (other.node, there) == (pod.node, backup))
        assert fits(arriving, total(held.request for held in placeholders(world, backup)))


@pytest.mark.parametrize("seed", [*SEEDS, 26])
def test_failing_each_node_in_turn_leaves_every_covered_pod_room_within_its_bounds(seed):
    rng = random.Random(seed)
    world = scattered(rng, seed)
    churn(world, rng, 10)
    assert covered(world)

    for failing in sorted(world.nodes):
        assert_any_one_node_may_fail(world)
        world.create(deployment("crowd", 60, cpu="500m"))
        world.run(3)
        owed = [pod.labels["app"] for pod, _ in covered(world) if pod.node == failing]
        kept = {app: len([on for on in world.nodes_of(app) if on != failing]) for app in owed}
        world.set_down(failing)
        if rng.random() < 0.3:
            world.run(rng.choice([0, 0.1, 0.3]))
            world.restart()
        world.run(4)

        assert all(len(world.nodes_of(app)) >= kept[app] + owed.count(app) for app in owed)
        world.delete("crowd")
        world.set_down(failing, down=False)
        world.run(8)


@pytest.mark.parametrize("seed", SEEDS)
def test_backup_room_comes_to_rest_at_what_is_needed_and_goes_with_the_pods(seed):
    rng = random.Random(seed)
    world = scattered(rng, seed)
    churn(world, rng, 20)
    before = placeholders(world)
    world.run(10)

    assert placeholders(world) == before
    for name in world.nodes:
        homes = [total(p.request for p, there in covered(world) if (p.node, there) == (h, name)) for h in world.nodes]
        held = total(pod.request for pod in placeholders(world, name))
        for resource in ("cpu", "memory"):
            assert held.get(resource, 0) == max(home.get(resource, 0) for home in homes)
    for name in list(world.workloads):
        world.delete(name)
    world.run(8)
    assert (world.pods, world.guards) == ({}, {})


@pytest.mark.parametrize("seed", SEEDS)
def test_moves_end_with_every_moved_pod_running_and_never_oscillate(seed):
    rng = random.Random(seed)
    world = scattered(rng, seed, size=4, moves=True)
    for name in world.nodes:
        world.create(
            deployment(f"loose-{name}", rng.randint(1, 2), cpu=2, max_delay=f"node/{name}=20ms", backup="false")
        )
    world.run(3)
    loose = {name: len(world.nodes_of(name)) for name in world.workloads}
    had_room = any(world.free(name)["cpu"] for name in world.nodes)

    for name in rng.sample(sorted(world.nodes), 3):
        world.create(deployment(f"tight-{name}", cpu=2, max_delay=f"node/{name}=1us", backup="false"))
    world.run(60)

    assert {name: len(world.nodes_of(name)) for name in loose} == loose
    assert had_room == any(world.nodes_of(name) for name in world.workloads if name not in loose)
    moved = [pod.labels["app"] for pod in world.evictions]
    assert len(moved) == len(set(moved)) <= 3
    assert not world.guards


def pair(seed=0, **settings):
    nodes = [node(name, cpu="2") for name in "ab"]
    return World(nodes, seed, delays={("a", "b"): 2000}, **settings)


@pytest.mark.parametrize("restart_after", [None, 0.2, 0.5, 1, 3])
@pytest.mark.parametrize("backup", ["true", "false"])
def test_a_move_keeps_both_rooms_from_queued_pods_across_a_restart(backup, restart_after):
    world = pair(moves=True)
    world.create(stateful_set("loose", 1, cpu=2, max_delay="node/a=5ms", backup=backup))
    world.run(8)
    world.lingering.add("loose")

    world.create(deployment("tight", cpu=2, max_delay="node/a=1ms"))
    if restart_after:
        world.run(restart_after)
        world.restart()
    world.run(8)
    world.create(deployment("crowd", 4, cpu=1))
    world.run(18)
    world.lingering.clear()
    world.run(5)

    assert [world.nodes_of(app) for app in ("tight", "loose", "crowd")] == [["a"], ["b"], []]
    assert len(world.evictions) == 1


def test_a_workload_that_was_moved_is_not_moved_again_soon_after_a_restart():
    world = pair(moves=True)
    world.create(deployment("loose", cpu=2, max_delay="node/a=5ms", backup="false"))
    world.run(3)
    world.create(deployment("tight", cpu=2, max_delay="node/a=1ms"))
    world.run(8)
    world.delete("tight")
    world.run(8)
    assert world.nodes_of("loose") == ["b"]

    world.restart()
    world.create(deployment("other", cpu=2, max_delay="node/b=1ms"))
    world.run(15)
    assert len(world.evictions) == 1
    world.now += 600
    world.run(15)

    assert (world.nodes_of("loose"), world.nodes_of("other")) == (["a"], ["b"])


def test_a_pod_that_was_replaced_and_lingers_claims_no_room_after_a_restart():
    world = pair()
    world.create(deployment("p", cpu=1, max_delay="node/a=5ms"), stateful_set("s", 1, cpu=1, max_delay="node/a=5ms"))
    world.run(8)
    world.create(deployment("crowd", 4, cpu=1))
    world.lingering |= {"p", "s"}
    world.set_down("a")
    world.run(5)
    assert [world.nodes_of(app) for app in "ps"] == [["b"], []]

    world.restart()
    world.run(10)
    world.lingering.remove("s")
    world.run(5)

    assert [world.nodes_of(app) for app in "ps"] == [["b"], ["b"]]


def test_an_anchor_is_backed_up_near_the_pods_that_depend_on_it():
    milliseconds = {"ab": 1, "ac": 3, "ad": 4, "bc": 30, "bd": 2, "cd": 31}
    world = World(
        [node(name, cpu="1" if name == "b" else "2") for name in "abcd"],
        delays={tuple(k): 1000 * v for k, v in milliseconds.items()},
    )
    for name, cpu, bound in (("db", 2, "node/a=5ms"), ("follower", 1, "deployment/db=5ms")):
        world.create(deployment(name, cpu=cpu, max_delay=bound))
        world.run(0.3)
    world.run(10)
    assert [world.nodes_of(app) for app in ("db", "follower")] == [["a"], ["b"]]

    world.set_down("a")
    world.run(5)

    assert (world.nodes_of("db"), world.scheduler.metrics().broken_bounds) == (["d"], {})


def test_capacity_that_a_withdrawn_plan_frees_becomes_backup_room():
    world = World([node("a", cpu="1"), node("b", cpu="2"), node("c", cpu="2")], delays={("a", "b"): 1000})
    for name, on in (("quick", "b"), ("slow", "c")):
        world.create(deployment(name, cpu="2", spec={"nodeSelector": {"kubernetes.io/hostname": on}}))
    world.run(2)
    world.create(deployment("near", cpu="1", max_delay="node/a=5ms"))
    world.run(8)
    world.lingering.add("slow")
    world.backing_off |= {"quick", "slow"}
    world.create(stateful_set("w", 2, cpu="2", job="w", spec={"priorityClassName": "high"}))
    world.run(5)
    assert (world.reasons("w"), world.of("near")[0].spec.backed_up.reason) == ({"MakingRoom"}, "NoBackup")

    world.delete("w")
    world.run(5)

    assert world.of("near")[0].spec.backed_up.node == "b"


def covered_pod():
    world = World([node("a", cpu="1"), node("b", cpu="1")], delays={("a", "b"): 1000})
    world.create(deployment("near", cpu="1", max_delay="node/a=5ms"))
    world.run(8)
    assert world.of("near")[0].spec.backed_up.node == "b"
    return world


def test_a_pod_that_turns_its_backup_off_no_longer_reads_as_backed_up():
    world = covered_pod()

    world.api.patch_status(world.of("near")[0].uid, {}, {"closeknit.io/backup": "false"})
    world.run(5)

    assert world.of("near")[0].spec.backed_up[1:3] == ("False", "NotWanted")
    assert not world.scheduler.cache.placeholders


def test_a_placeholder_that_lingers_is_deleted_once():
    world, deletions = covered_pod(), []
    (placeholder,) = world.scheduler.cache.placeholders["b"].values()
    delete = world.api.delete

    def mark_only(path):
        if not path.endswith(placeholder.name):
            return delete(path)
        deletions.append(path)
        return world.api.terminate(placeholder.uid)

    world.api.delete = mark_only
    world.lingering.add(None)

    world.delete("near")
    world.run(10)

    assert len(deletions) == 1


def test_a_placeholder_whose_deletion_was_cut_short_is_deleted_again_for_a_replacement():
    """The API server marks a pod and then removes it, and stops in between if its client dies."""
    world = covered_pod()
    (placeholder,) = world.scheduler.cache.placeholders["b"].values()
    delete = world.api.delete

    def mark_only(_):
        world.api.delete = delete
        world.api.terminate(placeholder.uid)

    world.api.delete = mark_only
    world.lingering.add(None)

    world.set_down("a")
    world.run(8)

    assert world.nodes_of("near") == ["b"]
