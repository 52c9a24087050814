"""A burst of new nodes costs few plans, and a job that one of them makes fit starts at once."""

import random
from collections import Counter

import pytest

from sandbox.nodes import node
from tests.builders import BLOCK, RACK, pod, rack_affinity, racks, stateful_set
from tests.world import World
from webhook.scheduling.queue import queue

BURST, PER_SECOND, RACK_SIZE = 500, 50, 4
JOBS = ("a", "b", "c")
NOT_READY = [{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]


@pytest.fixture
def no_refresh(monkeypatch):
    monkeypatch.setattr(queue, "_MIN_REFRESH_SECONDS", 10**6)


def join(world, name, rack, *, block="b1", retries=False):
    """As a cloud's node does. The extender takes a step after each change."""
    labels = {BLOCK: block, RACK: rack, "pool": "new"}
    stages = (
        node(name, taints=NOT_READY),
        node(name),
        node(name, labels),
        node(name, labels, gpus=1),
        node(name, labels | {"nvidia.com/gpu.count": "1"}, gpus=1),
    )
    for number, stage in enumerate(stages):
        world.set_node(stage, retries=retries)
        if number in (1, 4):  # as DaemonSets' pods do
            world.land(pod(f"daemon-{number}-{name}", cpu="100m"), name)
            world.catch_up()
        world.extender.decide()


def burst(world):
    for number in range(BURST):
        # kube-scheduler backs off for up to 10 s between its attempts at one pod.
        join(world, f"new-{number}", f"rack-{number // RACK_SIZE}", retries=number % (5 * PER_SECOND) == 100)
        if number % (PER_SECOND // 10) == 0:
            world.run(0.1)
    world.run(3)


def backlog(size, options, seed=0):
    world = World(racks(r1=1), seed)
    world.land(pod("data", labels={"app": "data"}), "r1-0")
    for name in JOBS:
        world.create(stateful_set(name, size, job=name, **({"gpus": 1} | options(name))))
    world.run(4)
    assert all(world.reasons(name) and not world.nodes_of(name) for name in JOBS)
    return world


def apart(app):
    term = {"topologyKey": BLOCK, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


HOPELESS = {
    "too large for a node": lambda _: {"gpus": 2},
    "of another pool": lambda _: {"spec": {"nodeSelector": {"pool": "other"}}},
    "within a rack": lambda _: {"within": "rack"},
    "in groups": lambda _: {"group_within": "rack"},
    "with affinity to itself": lambda name: {"spec": rack_affinity("podAffinity", name)},
    "with affinity to another": lambda _: {"spec": rack_affinity("podAffinity", "data")},
    "with anti-affinity": lambda name: {"spec": apart(name)},
}


@pytest.mark.parametrize("kind", HOPELESS)
def test_a_burst_that_helps_no_job_costs_plans_by_the_second_and_not_by_the_node(plans, kind):
    world = backlog(RACK_SIZE + 1, HOPELESS[kind])
    plans.clear()

    burst(world)

    assert not any(map(world.nodes_of, JOBS))
    assert max(Counter(plans).values()) <= 25


@pytest.mark.parametrize("kind", ["plain", "within", "affinity"])
def test_a_job_that_starts_does_not_have_the_rest_of_the_backlog_planned_again(plans, kind):
    world, names = World([]), [f"j{number}" for number in range(40)]
    for name in names:
        rules = {"within": {"within": "rack"}, "affinity": {"spec": rack_affinity("podAffinity", name)}}.get(kind, {})
        world.create(stateful_set(name, RACK_SIZE, job=name, gpus=1, **rules))
    world.run(4)
    plans.clear()

    burst(world)

    assert all(len(world.nodes_of(name)) == RACK_SIZE for name in names)
    assert len(plans) <= 3 * len(names)


@pytest.mark.parametrize(
    ("kind", "rack", "block", "seconds"),
    [
        ("within a rack", "r1", "b1", 0.5),
        ("with affinity to itself", "r1", "b1", 0.5),
        ("with affinity to another", "r1", "b1", 1.5),
        ("in groups", "r1", "b1", 1.5),
        ("with anti-affinity", "r9", "b2", 1.5),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_the_one_node_of_a_burst_that_makes_a_job_fit_starts_it(no_refresh, kind, rack, block, seconds, seed):
    world = backlog(2, HOPELESS[kind], seed)
    for number in range(5):
        join(world, f"useless-{number}", f"rack-{number}", retries=True)
        world.run(0.1)

    join(world, "useful", rack, block=block, retries=True)
    world.run(seconds)

    assert [world.nodes_of(name) for name in JOBS] == [["r1-0", "useful"], [], []]


def test_a_later_job_does_not_take_a_new_node_during_an_earlier_ones_pause(no_refresh):
    world = World(racks(r1=1))
    for name, rules in (("early", {"group_within": "rack"}), ("late", {"within": "rack"})):
        world.create(stateful_set(name, 2, job=name, gpus=1, **rules))
        world.run(3)
    join(world, "useless", "r2")

    join(world, "useful", "r1")
    world.run(0.5)

    assert (world.nodes_of("early"), world.nodes_of("late")) == (["r1-0", "useful"], [])


def test_a_job_whose_last_pod_comes_during_an_earlier_ones_pause_does_not_take_the_new_node(no_refresh):
    world = World(racks(r1=1))
    world.create(stateful_set("early", 2, job="early", gpus=1, group_within="rack"))
    world.run(3)
    world.is_scheduling = False
    world.create(stateful_set("late", 1, job="late", gpus=1))
    world.run(0.5)
    world.backing_off.add("late")
    world.create(stateful_set("late", 2, job="late", gpus=1))
    world.is_scheduling = True
    world.run(3)
    assert world.reasons("late") == {"WaitingForPods"}
    join(world, "useless", "r2")

    join(world, "useful", "r1")
    world.backing_off.clear()
    world.run(0.9)

    assert (world.nodes_of("early"), world.nodes_of("late")) == (["r1-0", "useful"], [])


def test_a_later_job_does_not_take_a_new_node_while_kube_scheduler_is_asked_about_it(no_refresh):
    world = World(racks(r1=1))
    world.land(pod("data", labels={"app": "data"}), "r1-0")
    world.create(stateful_set("early", 2, job="early", gpus=1, spec=rack_affinity("podAffinity", "data")))
    world.run(3)
    world.create(stateful_set("late", 3, job="late", gpus=1))
    join(world, "useless", "r2", retries=True)
    world.run(1.5)
    assert (world.nodes_of("early"), world.nodes_of("late")) == ([], [])

    join(world, "useful", "r1", retries=True)
    world.run(2)

    assert (len(world.nodes_of("early")), world.nodes_of("late")) == (2, [])


@pytest.mark.parametrize("seed", range(6))
def test_no_new_node_leaves_a_job_waiting_that_a_fresh_look_would_place(no_refresh, seed):
    rng, world, names = random.Random(seed), World([], seed), [f"j{number}" for number in range(6)]
    for name in names:
        together = {"spec": rack_affinity("podAffinity", name)}
        rules = rng.choice([{}, {"within": "rack"}, {"group_within": "rack"}, {"all_or_nothing": "false"}, together])
        world.create(stateful_set(name, rng.randint(1, 4), job=name, gpus=1, **rules))
    world.run(3)

    for batch in range(5):
        for number in range(3):
            join(world, f"new-{batch}-{number}", f"rack-{rng.randrange(4)}")
        world.run(3)
        before = {name: world.nodes_of(name) for name in names}
        world.restart()
        world.run(2)
        assert {name: world.nodes_of(name) for name in names} == before


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_whose_plan_is_lost_keeps_no_nomination_that_would_hide_it_from_an_autoscaler(restarts):
    world = World(racks(r1=3))
    world.is_scheduling = False
    world.create(stateful_set("w", 3, job="w", gpus=1))
    world.run(1)
    assert world.offer(world.of("w")[0], list(world.nodes))
    world.run(1)
    lost = [each.nominated for each in world.of("w") if each.nominated][-1]

    world.set_down(lost)
    if restarts:
        world.restart()
    world.is_scheduling = True
    world.run(5)

    assert {(each.nominated, each.spec.tried) for each in world.of("w") if not each.node} == {("", True)}
