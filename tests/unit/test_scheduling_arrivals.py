"""When kube-scheduler is kept waiting for the rest of a job's pods."""

import pytest
from msgspec.structs import replace

from tests.builders import deployment, racks, stateful_set
from tests.device_support import claim_template, claiming, device_class, slices
from tests.world import World
from webhook.model.meta import typed
from webhook.model.volumes import VolumeClaim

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


def refuse(world, app, **fields):
    """As kube-scheduler does when it finds no node to ask the extender about."""
    (pod,) = world.of(app)
    world.scheduler.see_pod(pod, replace(pod, scheduling=replace(pod.spec, tried=True, **fields)))
    world.scheduler.step()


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


@pytest.mark.parametrize("options", [{"job": "other"}, {"max_delay": "node/r1-0=5ms"}], ids=["job", "lone pod"])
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


@pytest.mark.parametrize(("spec", "most"), [({}, 32), (claiming(), 256)], ids=["plain", "claims"])
def test_the_wait_ends_before_kube_schedulers_queue_is_long(seed, spec, most):
    nodes = racks(gpus=0, r1=8)
    world = World(nodes, seed, devices=(device_class(), claim_template(), *slices(nodes, 8)), dedicated=True)
    world.create(stateful_set("w", 2 * most, job="w", spec=spec))
    world.run(0.6)
    world.is_scheduling = False

    while len(world.of("w")) <= most:
        assert is_awaited(world)
        world.run(0.1)
        world.catch_up()

    assert not is_awaited(world)


def test_the_wait_ends_when_another_jobs_volume_claim_appears(seed):
    world = arriving(seed)
    world.is_scheduling = False
    mounts = {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]}
    world.create(stateful_set("other", 1, job="other", spec=mounts))
    world.run(0.2)
    world.catch_up()
    refuse(world, "other", claim_error='persistentvolumeclaim "data" not found')
    assert is_awaited(world)

    world.scheduler.see_claim("ns", "data", typed({"metadata": {"name": "data"}}, VolumeClaim))

    assert not is_awaited(world)


def test_the_wait_ends_for_a_pod_that_only_kube_scheduler_has_refused(seed):
    world = World(racks(r1=40), seed, dedicated=True)
    world.is_scheduling = False
    world.create(deployment("other", max_delay="node/r1-0=5ms"))
    world.run(0.2)
    world.catch_up()
    refuse(world, "other")
    world.run(17)
    assert world.scheduler.metrics().waiting["Unconfirmed"] == 1
    world.create(stateful_set("w", 32, job="w", gpus=1))
    world.run(0.6)
    world.catch_up()
    world.offer(world.of("w")[0], list(world.nodes))
    refuse(world, "other")

    assert not is_awaited(world)


def test_the_clusters_own_scheduler_is_never_kept_waiting(seed):
    assert not is_awaited(arriving(seed, dedicated=False))
