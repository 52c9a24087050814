"""What an anchor stands for, and the true reason of a pod that waits for one or for a measurement."""

import pytest
from msgspec.structs import replace

from sandbox.nodes import node
from tests.builders import daemon_set, deployment, node_delay, service
from tests.training_support import Namespace
from tests.unit.test_scheduling_delays import Scene
from tests.world import World
from webhook.model.measurements import STALE_SECONDS
from webhook.model.workloads import DAEMON_SET

NEW = deployment("p", cpu=2, max_delay="node/a=5ms", backup="false")


def said(world, app):
    world.run(3)
    (pod,) = world.of(app)
    return f"{pod.spec.planned.reason}: {pod.spec.planned.message}"


@pytest.mark.parametrize("bound", [{"max_delay": "daemonset/ingest=0ms"}, {"labels": {"delay_ingest": "0"}}])
def test_a_daemon_set_stands_for_its_own_pods_as_they_come_and_go(bound):
    scene = Scene()
    for name in "abc":
        scene.node(name)
    client = scene.pod("client", **bound)
    assert not scene.cache.reach(client)

    def daemon(owner, on):
        made = scene.pod("other", on)
        scene.delete(made)
        return scene.put(replace(made, owner=made.ref, controller=DAEMON_SET, controller_name=owner))

    first, _, _ = daemon("ingest", "a"), daemon("ingest", "b"), daemon("ingest-2", "c")
    assert scene.cache.reach(client).keys() == {"a", "b"}
    scene.delete(first)
    assert scene.cache.reach(client).keys() == {"b"}


@pytest.mark.parametrize(("spec", "warnings"), [({}, 1), ({"nodeSelector": {"site": "a"}}, 0)])
def test_a_daemon_set_with_a_bound_is_told_to_choose_its_nodes(spec, warnings):
    assert len(Namespace().apply(daemon_set("d", max_delay="node/a=5ms", spec=spec))) == warnings


def test_the_wait_follows_what_is_wrong_with_a_service():
    world = World([node("a")])
    world.create(deployment("p", max_delay="service/db=5ms"))
    assert said(world, "p").startswith("NoAnchor: service/db does not exist")
    world.create(service("db"))
    assert said(world, "p").startswith("NoAnchor: service/db has no selector")
    world.create(service("db", selector={"app": "db"}))
    assert said(world, "p").startswith("NoAnchor: service/db selects no pod")
    world.create(service("db", selector={"app": "p"}))
    assert said(world, "p").endswith("a pod is not its own anchor.")


def test_a_pod_waits_for_a_first_measurement_and_then_for_capacity():
    world = World([node("a", cpu="1"), node("b", cpu="4")])
    world.create(NEW)
    assert said(world, "p").startswith("NotMeasured: No delay to node/a is known from any node with capacity")
    world.create(node_delay("b", a=9000))
    assert said(world, "p").startswith("NoRoom")


@pytest.mark.parametrize("spec", [{}, {"nodeSelector": {"far": "yes"}}], ids=["the anchor is full", "the rest is far"])
def test_a_stale_measurement_is_named_until_it_is_renewed(spec):
    far = {"far": "yes"}
    world = World([node("a", cpu="1"), node("b", far, cpu="4"), node("c", far | {"rtt-9": "a"}, cpu="4")])
    world.create(node_delay("b", a=1000))
    world.now += STALE_SECONDS + 1
    world.create(deployment("p", cpu=2, max_delay="node/a=5ms", backup="false", spec=spec))
    assert said(world, "p").startswith("NotMeasured: Node b was within 5 ms of node/a when last measured")

    world.create(node_delay("b", a=1000))
    world.run(3)
    assert world.nodes_of("p") == ["b"]


def test_a_stale_measurement_that_would_not_help_is_not_blamed():
    world = World([node("a", cpu="1"), node("full", cpu="1"), node("far", cpu="4"), node("c", {"rtt-9": "a"})])
    world.create(node_delay("full", a=1000), node_delay("far", a=9000))
    world.now += STALE_SECONDS + 1
    world.create(NEW)
    assert said(world, "p").startswith("NoRoom")
