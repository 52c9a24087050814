"""Which pods to come have a stand-in, and for how long."""

import pytest

from tests.builders import pod, racks, stateful_set
from tests.world import World
from webhook.scheduling.podgroup import stand_ins

ORDERED = {"podManagementPolicy": "OrderedReady"}


def start(world, name, size, **options):
    """The set makes its first pod, and no more."""
    world.create(stateful_set(name, 1, job=name, gpus=1, extra=ORDERED, **options))
    world.is_scheduling = False
    world.run(0.3)
    world.backing_off.add(name)
    world.create(stateful_set(name, size, job=name, gpus=1, extra=ORDERED, **options))
    world.is_scheduling = True
    world.run(3)


def asked_for(world):
    pods = (world.api.pods[each.uid] for name, each in world.guards.items() if name.startswith(stand_ins.PREFIX))
    return sorted(each.metadata.annotations["kubernetes.io/description"].split("/")[-1].rstrip(".") for each in pods)


@pytest.mark.parametrize(
    ("nodes", "options", "wanted"),
    [
        (2, {}, ["w-1", "w-2"]),
        (0, {}, ["w-1", "w-2"]),
        (3, {}, []),
        (2, {"all_or_nothing": "false"}, []),
        (2, {"max_delay": "service/absent=1ms"}, []),
    ],
    ids=["too few nodes", "no nodes", "it fits", "it may start in part", "no node would help"],
)
def test_only_a_job_that_needs_nodes_has_stand_ins(nodes, options, wanted):
    world = World(racks(r1=nodes))

    start(world, "w", 3, **options)

    assert asked_for(world) == wanted


def test_a_stand_in_is_never_bound_evicts_nobody_and_outlasts_a_restart():
    world = World(racks(r1=2))
    world.land(pod("low", gpus=1), "r1-0")
    start(world, "w", 3, spec={"priorityClassName": "high"})
    before = {each.uid for each in world.guards.values()}

    world.restart()
    world.run(20)

    assert {each.uid for each in world.guards.values()} == before
    assert [(each.node, each.nominated, each.spec.tried) for each in world.guards.values()] == [("", "", True)] * 2
    assert world.evictions == []


def test_a_job_gets_all_its_stand_ins_or_none(monkeypatch):
    monkeypatch.setattr(stand_ins, "MAX_PER_NAMESPACE", 3)
    world = World([])

    for name, size in (("a", 3), ("b", 3), ("c", 2)):
        start(world, name, size)

    assert asked_for(world) == ["a-1", "a-2", "c-1"]
