"""When kube-scheduler is kept waiting for the rest of a job's pods."""

import pytest

from tests.builders import deployment, racks, stateful_set
from tests.world import World

pytestmark = pytest.mark.parametrize("seed", range(2))


def arriving(seed, *before, dedicated=True):
    """A job of which kube-scheduler has tried the first few pods."""
    world = World(racks(r1=40), seed, dedicated=dedicated)
    world.create(*before)
    world.run(3)
    world.create(stateful_set("w", 32, job="w", gpus=1))
    world.run(0.6)
    world.backing_off.add("w")
    assert 0 < len(world.of("w")) < 32
    return world


def is_awaited(world):
    return world.scheduler.may_await_pods(world.of("w")[0])


def test_the_wait_ends_when_the_job_is_complete(seed):
    world = arriving(seed)
    assert is_awaited(world)

    world.is_scheduling = False
    world.backing_off.clear()
    while len(world.of("w")) < 32:
        assert is_awaited(world)
        world.run(0.1)
    world.catch_up()
    world.run(0.1)
    assert not is_awaited(world)


def test_the_wait_ends_when_no_more_pods_come(seed):
    world = arriving(seed)
    world.run(6)
    assert not is_awaited(world)


@pytest.mark.parametrize("options", [{"job": "other"}, {"max_delay": "r1-0=5ms"}], ids=["job", "lone pod"])
def test_the_wait_ends_when_another_pod_comes(seed, options):
    world = arriving(seed)
    world.is_scheduling = False
    world.create(deployment("other", **options))
    world.run(0.1)
    world.catch_up()
    assert not is_awaited(world)


def test_a_job_that_does_not_fit_loses_nothing_by_the_wait(seed):
    assert is_awaited(arriving(seed, stateful_set("large", 2, job="large", gpus=2)))


def test_the_wait_ends_for_a_pod_that_an_autoscaler_has_yet_to_see(seed):
    world = arriving(seed)
    world.is_scheduling = False
    world.create(stateful_set("large", 2, job="large", gpus=2))
    world.run(0.5)
    world.catch_up()
    world.offer(world.of("large")[0], list(world.nodes))
    assert world.scheduler.metrics().waiting["NoRoom"] == 1
    assert not is_awaited(world)


def test_the_clusters_own_scheduler_is_never_kept_waiting(seed):
    assert not is_awaited(arriving(seed, dedicated=False))
