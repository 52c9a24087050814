"""A job that has lost a task, and the capacity of one that restarts."""

import pytest

from tests.builders import deployment, pod, racks, stateful_set
from tests.slow import seeds
from tests.world import World
from webhook.model import keys

HIGH = {"priorityClassName": "high"}


def notices(world):
    return [
        task.spec.planned
        for task in world.of("w")
        if task.spec.planned and task.spec.planned.reason == keys.GIVING_BACK
    ]


def started(seed, nodes, **options):
    world = World(nodes, seed, give_back_after=20, dedicated=True)
    world.create(stateful_set("w", 3, job="w", gpus=1, **options))
    world.run(3)
    assert len(world.nodes_of("w")) == 3
    return world


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_a_job_gives_its_nodes_back_though_no_replacement_appears(seed):
    world = started(seed, racks(r1=3))
    world.backing_off.add("w")
    world.remove(world.of("w")[0])
    world.run(18)
    [notice] = notices(world)
    assert "00:17:0" in notice.message  # the simulated clock began at 00:16:40
    assert len(world.nodes_of("w")) == 2

    world.run(4)
    assert world.nodes_of("w") == []
    assert {world.api.events.get(task.uid, "")[:8] for task in world.evictions} == {"Evicted:"}


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_the_notice_goes_when_the_task_is_back(seed):
    world = started(seed, racks(r1=3))
    world.backing_off.add("w")
    world.remove(world.of("w")[0])
    world.run(10)
    assert notices(world)
    world.backing_off.clear()
    world.run(30)
    assert (notices(world), world.evictions, len(world.nodes_of("w"))) == ([], [], 3)


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_a_pod_that_is_stuck_on_a_dead_node_counts_as_missing(seed):
    world = started(seed, racks(r1=3), spec={"terminationGracePeriodSeconds": 1})
    world.lingering.add("w")
    world.set_down("r1-0")
    world.run(25)
    assert len(world.nodes_of("w")) == 2
    world.run(10)
    assert world.nodes_of("w") == []


def test_a_job_that_could_not_grow_keeps_its_nodes():
    world = started(0, racks(r1=3), container={"env": [{"name": "POD_COUNT", "value": "3"}]})
    world.backing_off.add("w")
    world.create(stateful_set("w", 4, job="w", gpus=1))
    world.restart()
    world.run(30)
    assert (len(world.nodes_of("w")), notices(world)) == (3, [])


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_a_preempted_job_frees_the_rest_at_once_and_is_first_in_the_queue(seed):
    world = started(seed, racks(r1=3))
    world.create(
        stateful_set("later", 3, job="later", gpus=1), stateful_set("urgent", 1, job="urgent", gpus=1, spec=HIGH)
    )
    world.run(10)
    assert (len(world.nodes_of("urgent")), world.nodes_of("w")) == (1, [])
    world.delete("urgent")
    world.run(5)
    assert (len(world.nodes_of("w")), world.nodes_of("later")) == (3, [])


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_nobody_takes_the_nodes_of_a_job_between_two_attempts(seed):
    world = World(racks(r1=3), seed, dedicated=True)
    world.backing_off.add("older")
    world.create(stateful_set("older", 3, job="older", gpus=1))
    world.run(1)
    world.create(stateful_set("w", 3, job="w", gpus=1, restart="job"))
    world.run(3)
    world.backing_off = {"w"}
    world.create(deployment("plain", 3, gpus=1))
    world.run(3)

    world.lingering.add("w")
    for task in world.of("w"):
        world.evict(task)
    world.run(2)
    world.lingering.clear()
    world.run(10)
    assert len(world.guards) == 3
    world.backing_off.clear()
    world.run(5)
    assert (len(world.nodes_of("w")), world.nodes_of("plain"), world.nodes_of("older")) == (3, [], [])
    assert world.guards == {}


@pytest.mark.parametrize("seed", seeds(8, quick=2))
def test_a_starved_job_keeps_its_turn_while_a_finished_task_has_yet_to_be_counted(seed):
    world = World(racks(r1=2), seed)
    world.land(pod("squatter", gpus=1, labels={"app": "squatter"}), "r1-0")
    for name, size in (("big", 2), ("small", 1), ("next", 1)):
        world.create(stateful_set(name, size, job=name, gpus=1))
        world.run(2)
    world.remove(world.of("squatter")[0])
    world.run(3)

    world.backing_off.add("small")
    world.remove(world.of("small")[0])
    world.run(3)
    world.delete("small")
    world.run(3)
    assert (len(world.nodes_of("big")), world.nodes_of("next")) == (2, [])
