"""Which pods to come have a stand-in, and for how long."""

import pytest

from tests.builders import deployment, pod, racks, sites, stateful_set
from tests.world import _CLASSES, World
from webhook.cluster.client import ApiError
from webhook.model.defaults import PriorityClass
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
    pods = (world.api.pods[each.uid] for name, each in world.guards.items() if name.startswith("stand-in-"))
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


@pytest.mark.parametrize(("priority_class", "priority"), [("high", -1), ("", -1), ("expendable", -100)])
def test_a_stand_in_is_behind_real_pods_in_kube_schedulers_queue(monkeypatch, priority_class, priority):
    monkeypatch.setitem(_CLASSES, "expendable", PriorityClass(value=-100))
    world = World([])

    start(world, "w", 2, spec={"priorityClassName": priority_class})

    assert [each.priority for each in world.guards.values()] == [priority]


def test_stand_ins_outlast_a_restart_that_comes_after_the_new_nodes():
    world = World([])
    start(world, "w", 3)
    for made in racks(r1=3):
        world.set_node(made)
    world.run(3)
    assert world.nodes_of("w")

    world.restart()
    world.run(20)

    assert asked_for(world) == ["w-1", "w-2"]


def test_a_job_that_is_refused_one_stand_in_has_none_and_asks_again_later():
    world = World([])
    start(world, "a", 2)
    world.api.fault = lambda verb, name: 403 if verb == "create" and len(world.guards) == 3 else None

    start(world, "b", 5)
    world.api.writes.clear()
    world.run(20)
    assert asked_for(world) == ["a-1"]
    assert not [name for verb, name in world.api.writes if verb == "create"]

    world.api.fault = lambda verb, name: None
    for _ in range(2):
        world.now += stand_ins.PAUSE_SECONDS
        world.run(1)
    assert len(asked_for(world)) == 5


def test_stand_ins_give_their_quota_to_a_placeholder():
    world = World(sites({("a", "b"): 2}))
    start(world, "w", 3)

    def quota(verb, name):
        if verb == "create" and len(world.guards) == 2:
            raise ApiError(403, "exceeded quota: q")

    world.api.fault = quota
    world.create(deployment("p", cpu=2, max_delay="node/a=3ms"))
    world.run(65)

    assert asked_for(world) == []
    assert [each.spec.backed_up.status for each in world.of("p")] == ["True"]
