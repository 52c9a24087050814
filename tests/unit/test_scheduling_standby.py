"""An extender that has only watched, or has been away, acts on the cluster as it is now."""

import gc

from tests.builders import deployment, racks, sites, stateful_set
from tests.world import World
from webhook.scheduling.podgroup.group import PodGroup


def run_a_job(world, name, size):
    world.create(stateful_set(name, size, job=name, gpus=1))
    world.run(2)
    assert len(world.nodes_of(name)) == size
    world.delete(name)
    world.run(3)


def test_a_standby_keeps_nothing_of_jobs_that_have_ended():
    world = World(racks(r1=4))
    world.add_standby()
    for number in range(5):
        run_a_job(world, f"ended{number}", 4)

    gc.collect()
    assert [each.key for each in gc.get_objects() if type(each) is PodGroup and "ended" in str(each.key)] == []


def test_the_call_that_takes_the_lease_sees_no_room_kept_for_a_job_that_has_ended():
    world = World(racks(r1=4, r2=2, r3=2))
    standby = world.add_standby()
    standby.decide = lambda: None  # the call comes before its first tick
    run_a_job(world, "old", 4)
    world.is_scheduling = False
    world.create(stateful_set("new", 4, job="new", gpus=1))
    world.run(1)

    world.hand_over(standby)

    assert world.offer(world.of("new")[0], list(world.nodes)) == ["r1-0"]


def test_room_that_was_kept_before_the_lease_was_lost_is_not_kept_after_it_is_regained():
    world = World(sites({("a", "b"): 1, ("a", "c"): 2}))
    world.create(deployment("app", cpu=2, max_delay="node/a=5ms"))
    world.run(8)
    (old,) = world.of("app")
    assert (old.node, old.scheduling.backed_up.status) == ("a", "True")
    world.set_down("a")
    world.remove(old)
    del world.workloads["app"]  # another extender has dealt with it meanwhile

    world.scheduler.resume()

    world.run(8)
    assert not world.scheduler.cache.placeholders
