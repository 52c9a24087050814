"""Who is evicted, and when nobody is."""

import dataclasses

import pytest

from sandbox.nodes import node
from tests.builders import deployment, pod, racks, stateful_set
from tests.plan_support import Planned, running
from tests.world import World
from webhook.scheduling.cycle.cycle import MAX_FUTURES_PLANNED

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


@pytest.mark.parametrize("preemptor", PREEMPTORS)
def test_plan_evicts_nobody_with_preemption_off(preemptor):
    plan = Planned(URGENT, node("a", cpu="2"), web("a"), PREEMPTORS[preemptor], flags=["--no-preemption"])

    assert (plan.of("w"), "evictions" in plan.json) == ([None], False)
    assert "No pod is evicted for it, because preemption is turned off" in plan.reason("w")


def about_to_preempt():
    """The job has its victims, and its guards are in place."""
    world = World(racks(r1=2, r2=2))
    world.create(deployment("low", 2, gpus=1))
    world.land(pod("kept-0", gpus=1, labels={"app": "kept"}, spec={"priority": 2000}), "r2-0")
    world.land(pod("kept-1", gpus=1, labels={"app": "kept"}, spec={"priority": 2000}), "r2-1")
    world.run(2)
    world.is_evicting = False
    world.create(stateful_set("w", 2, job="w", gpus=1, spec=HIGH))
    world.run(3)
    world.is_evicting = True
    (key,) = world.scheduler.actions().evictions
    assert len(world.scheduler.evictions(key).victims) == 2
    return world, key


def test_no_eviction_is_due_once_the_job_is_deleted_even_before_its_pods_are():
    world, key = about_to_preempt()

    world.scheduler.see_workload(world.workloads["w"][1], None)

    assert not world.scheduler.evictions(key).victims


def test_no_eviction_is_due_once_room_has_come_free_elsewhere():
    world, key = about_to_preempt()

    for kept in world.of("kept"):
        world.remove(kept)

    assert not world.scheduler.evictions(key).victims
    world.run(20)
    assert (world.nodes_of("w"), world.evictions) == (["r2-0", "r2-1"], [])


def test_no_eviction_is_due_while_a_guard_is_missing():
    world, key = about_to_preempt()
    guard = min(world.scheduler.actions().guards)

    world.remove(world.guards[guard.name])

    assert not world.scheduler.evictions(key).victims
    assert world.scheduler.actions().missing_guards == {guard}


def allow(world, disruptions):
    budget = {"spec": {"selector": {"matchLabels": {"app": "low"}}}, "status": {"disruptionsAllowed": disruptions}}
    world.create(budget | {"kind": "PodDisruptionBudget", "metadata": {"name": "b"}})


def test_no_eviction_is_due_once_a_budget_would_stop_the_last():
    world, key = about_to_preempt()

    allow(world, 1)

    assert not world.scheduler.evictions(key).victims


def test_a_preemption_goes_on_when_its_own_eviction_lowers_the_budget():
    world, key = about_to_preempt()
    allow(world, 2)
    first, second = (order.pod.uid for order in world.scheduler.evictions(key).victims)
    assert world.scheduler.begin_eviction(key, first)

    allow(world, 1)  # the watch on pods has yet to show the eviction

    assert world.scheduler.begin_eviction(key, second)


@pytest.mark.parametrize("change", ["guard deleted", "job deleted"])
def test_a_preemption_that_has_begun_stops_when_its_cause_or_guard_is_gone(change):
    world, key = about_to_preempt()
    first, second = (eviction.pod for eviction in world.scheduler.evictions(key).victims)
    assert world.scheduler.begin_eviction(key, first.uid)

    if change == "job deleted":
        world.delete("w")
    else:
        world.remove(next(guard for guard in world.guards.values() if guard.nominated == second.node))

    assert not world.scheduler.begin_eviction(key, second.uid)


def test_two_jobs_do_not_count_on_the_same_part_of_a_budget():
    world = World(racks(r1=2, r2=2))
    world.create(deployment("low", 4, gpus=1))
    world.run(3)
    allow(world, 3)
    world.is_evicting = False

    world.create(*(stateful_set(name, 2, job=name, gpus=1, spec=HIGH) for name in "ab"))
    world.run(4)

    assert [len(due.victims) for due in world.scheduler.actions().evictions.values()] == [2]


def test_all_the_room_that_victims_leave_for_pods_to_come_is_guarded():
    size = MAX_FUTURES_PLANNED + 6
    world = World(racks(r1=size))
    for name in world.nodes:
        world.land(pod(name, gpus=1), name)
    world.is_evicting = False
    world.create(stateful_set("w", size, job="w", gpus=1, spec=HIGH, extra={"podManagementPolicy": "OrderedReady"}))
    world.workloads["w"] = (world.workloads["w"][0], dataclasses.replace(world.workloads["w"][1], wanted=1))

    world.run(3)

    assert {guard.node for guard in world.scheduler.actions().guards} == set(world.nodes)
