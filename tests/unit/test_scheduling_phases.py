"""A pod group's phases, and the transitions between them."""

import ast
from itertools import groupby, pairwise
from pathlib import Path

import pytest

from tests.builders import deployment, racks, stateful_set
from tests.world import World
from webhook import scheduling
from webhook.scheduling.podgroup import state
from webhook.scheduling.waits import Cause, because


@pytest.fixture
def transitions(monkeypatch):
    seen, made = [], state.Transition
    monkeypatch.setattr(state, "Transition", lambda *fields: seen.append(made(*fields)) or seen[-1])
    return seen


def phases(transitions, job):
    """Whether the job is incomplete for a moment depends on how its pods arrive."""
    own = [each for each in transitions if each.group == f"job ns/{job}"]
    assert all(each.cause for each in own)
    assert all(one.new is after.old for one, after in pairwise(own))
    names = (each.new.name for each in own if each.new.name not in ("PENDING", "INCOMPLETE"))
    return [name for name, _ in groupby(names)]


def test_a_job_waits_and_then_binds(transitions):
    world = World(racks(r1=2))
    world.create(deployment("other", gpus=1))
    world.run(1)
    world.create(stateful_set("w", 2, job="w", gpus=1))
    world.run(2)
    assert phases(transitions, "w") == ["UNSCHEDULABLE"]

    world.delete("other")
    world.run(3)

    assert phases(transitions, "w") == ["UNSCHEDULABLE", "BINDING", "SCHEDULED"]
    counted = world.scheduler.metrics().transitions
    assert {(name, phase.name) for name, phase in counted} >= {
        ("mark_unschedulable", "UNSCHEDULABLE"),
        ("bind", "SCHEDULED"),
    }
    assert counted.total() == len(transitions)


def test_a_job_preempts_before_it_binds(transitions):
    world = World(racks(r1=2))
    world.create(deployment("low", 2, gpus=1))
    world.run(1)

    world.create(stateful_set("w", 2, job="w", gpus=1, spec={"priorityClassName": "high"}))
    world.run(5)

    assert phases(transitions, "w")[-3:] == ["PREEMPTING", "BINDING", "SCHEDULED"]


def test_a_lost_node_invalidates_a_plan_and_says_so(transitions):
    world = World(racks(r1=2, r2=2))
    world.is_scheduling = False
    world.create(stateful_set("w", 2, job="w", gpus=1))
    world.run(1)
    assert world.offer(world.of("w")[0], list(world.nodes)) == ["r1-0"]

    world.set_down("r1-1")

    last = transitions[-1]
    assert (last.name, last.new.name, last.cause) == ("invalidate", "INVALIDATED", "node r1-1 has changed")


def test_a_stranded_job_releases_its_nodes(transitions):
    world = World(racks(r1=2), give_back_after=2)
    world.create(stateful_set("w", 2, job="w", gpus=1))
    world.run(2)

    world.set_down("r1-1")
    world.run(8)

    assert phases(transitions, "w")[-3:] == ["UNSCHEDULABLE", "RELEASING", "UNSCHEDULABLE"]


def test_only_the_state_module_assigns_to_a_groups_state():
    root, writers = Path(scheduling.__file__).parent, set()
    for path in root.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            is_assigned = isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load)
            steps = ast.unparse(node).split(".") if is_assigned else []
            if steps[:1] != ["self"] and {"state", "assignment", "history"}.intersection(steps):
                writers.add(str(path.relative_to(root)))

    assert writers == {"podgroup/state.py"}


def test_a_users_text_in_a_wait_stays_text():
    wait = because(Cause.INVALID, pod="p", fault="{pod} {0.__class__} {x:ms}")

    assert wait.message == "Pod p: {pod} {0.__class__} {x:ms}"
