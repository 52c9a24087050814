"""Who is evicted, and when nobody is."""

import pytest

from sandbox.nodes import node
from tests.builders import deployment, pod, racks, stateful_set
from tests.plan_support import Planned, running
from tests.world import World

HIGH = {"priorityClassName": "high"}
URGENT = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100}
PREEMPTORS = {
    "job": stateful_set("w", 1, job="w", cpu=2, spec=HIGH),
    "lone": pod("w", cpu=2, spec=HIGH | {"schedulerName": "closeknit"}),
}


def web(on, **options):
    return running("web", on, owner=("ReplicaSet", "web"), cpu=2, **options)


def daemon(on):
    return running("daemon", on, owner=("DaemonSet", "logs"), cpu=2)


def server(on, namespace="closeknit"):
    made = running("server", on, cpu=2, labels={"app.kubernetes.io/name": "closeknit"})
    return made | {"metadata": made["metadata"] | {"namespace": namespace}}


def static(on):
    return running("static", on, owner=("Node", on), cpu=2)


IMPORTANT = {"spec": {"priority": 50, "preemptionPolicy": "Never"}}


@pytest.mark.parametrize("preemptor", PREEMPTORS)
@pytest.mark.parametrize(
    ("cpus", "pods", "victims"),
    [
        ({"a": 4}, [daemon("a"), web("a", **IMPORTANT)], ["web"]),
        ({"a": 2, "b": 2}, [daemon("a"), web("b", **IMPORTANT)], ["web"]),
        ({"a": 2}, [daemon("a")], ["daemon"]),
        ({"a": 4}, [server("a"), web("a", **IMPORTANT)], ["web"]),
        ({"a": 2, "b": 2}, [server("a"), daemon("b")], ["daemon"]),
        ({"a": 2}, [server("a")], []),
        ({"a": 2}, [server("a", namespace="default")], ["server"]),
        ({"a": 2}, [static("a")], []),
    ],
)
def test_servers_and_static_pods_are_never_victims_and_daemons_are_the_last(preemptor, cpus, pods, victims):
    nodes = [node(name, cpu=str(count)) for name, count in cpus.items()]

    plan = Planned(URGENT, *nodes, *pods, PREEMPTORS[preemptor])

    assert [evicted["name"] for evicted in plan.json.get("evictions", ())] == victims
    assert all(plan.of("w")) == bool(victims)


def about_to_preempt():
    """The job has its victims, and its guards are in place."""
    world = World(racks(r1=2, r2=2))
    world.create(deployment("low", 2, gpus=1))
    world.land(pod("kept-0", gpus=1, labels={"app": "kept"}, spec={"priority": 2000}), "r2-0")
    world.land(pod("kept-1", gpus=1, labels={"app": "kept"}, spec={"priority": 2000}), "r2-1")
    world.run(2)
    world.evict, evict = (lambda _: None), world.evict
    world.create(stateful_set("w", 2, job="w", gpus=1, spec=HIGH))
    world.run(3)
    world.evict = evict
    (key,) = world.ledger.orders().evictions
    assert len(world.ledger.evictions(key).victims) == 2
    return world, key


def test_no_eviction_is_due_once_the_job_is_deleted_even_before_its_pods_are():
    world, key = about_to_preempt()

    world.ledger.see_workload(world.workloads["w"][1], None)

    assert not world.ledger.evictions(key).victims


def test_no_eviction_is_due_once_room_has_come_free_elsewhere():
    world, key = about_to_preempt()

    for kept in world.of("kept"):
        world.remove(kept)

    assert not world.ledger.evictions(key).victims
    world.run(20)
    assert (world.nodes_of("w"), world.evictions) == (["r2-0", "r2-1"], [])


def test_no_eviction_is_due_while_a_guard_is_missing():
    world, key = about_to_preempt()
    guard, seen = world.guards.popitem()

    world.ledger.see_pod(seen, None)

    assert not world.ledger.evictions(key).victims
    assert world.ledger.orders().missing_guards == {guard}
