"""A pod is told whether its bounds hold, and with `move-after` it is moved once they have not for that long."""

from datetime import UTC, datetime

import msgspec
import pytest

from tests.builders import deployment, stateful_set
from tests.edge_support import NEAR, Sites
from tests.slow import seeds


def beside_the_anchor(workload, seed=0):
    world = Sites(seed, a=3)
    world.pin("camera", "a1", 4)
    world.start(workload)
    (home,) = set(world.nodes_of("p"))
    return world, home, "a3" if home == "a2" else "a2"


def movable(kind=deployment, **keys):
    return kind("p", 1, cpu=3, max_delay=NEAR, move_after="10s", **keys)


def said(world):
    return world.of("p")[0].spec.within_bounds


def test_the_condition_follows_the_delay_and_no_pod_is_moved_by_default():
    world, home, _ = beside_the_anchor(deployment("p", cpu=3, max_delay=NEAR))
    assert said(world)[1:3] == ("True", "Holds")

    world.link("a1", home, 40)
    world.run(30)
    assert said(world)[1:4] == ("False", "TooFar", "The pod is no longer within 5 ms of node/a1: the delay is 40 ms.")
    world.now += 400
    world.run(1)
    assert said(world)[1:3] == ("Unknown", "NotMeasured")
    world.link("a1", home, 1)
    world.run(1)

    assert (said(world).status, world.evictions) == ("True", [])


@pytest.mark.parametrize("seed", seeds(4, quick=2))
@pytest.mark.parametrize("workload", [movable(), movable(stateful_set), movable(backup="false")])
def test_a_pod_is_moved_into_held_room_once_its_bound_has_been_broken_for_long_enough(workload, seed):
    world, home, other = beside_the_anchor(workload, seed)
    if world.holders():
        world.queue()

    for milliseconds in (40, 1, 40):
        world.link("a1", home, milliseconds)
        world.run(8)
    assert world.evictions == []
    world.lingering.add("p")
    world.run(5)
    world.queue()
    world.lingering.clear()
    world.run(5)

    assert (world.nodes_of("p"), len(world.evictions), said(world).status) == ([other], 1, "True")


@pytest.mark.parametrize(("seconds", "moves"), [(8, 1), (1, 0), (-3600, 0)])
def test_the_time_for_which_a_bound_has_been_broken_outlasts_a_restart(seconds, moves):
    world, home, _ = beside_the_anchor(movable())
    world.link("a1", home, 40)
    world.run(1)
    since = datetime.fromtimestamp(world.now - seconds, UTC).isoformat()  # the simulated API server has another clock
    condition = msgspec.to_builtins(said(world).condition) | {"lastTransitionTime": since}
    world.api.patch_status(world.of("p")[0].uid, {"conditions": [condition]}, {})

    world.restart()
    world.run(6)
    assert len(world.evictions) == moves
    world.run(8)
    assert len(world.evictions) == 1


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_does_not_follow_two_links_that_fail_in_turn(restarts):
    world, home, other = beside_the_anchor(movable())

    for far, near in ((home, other), (other, home)):
        if restarts:
            world.now += 100
            world.restart()
        world.link("a1", far, 40)
        world.link("a1", near, 1)
        world.run(25)

    assert len(world.evictions) == 1
    assert "moved here less than 10 minutes ago" in said(world).message

    world.now += 500 if restarts else 600
    world.link("a1", home, 1)  # the agents report again
    world.run(25)
    assert len(world.evictions) == 2


@pytest.mark.parametrize("obstacle", ["disruption budget", "has capacity", "bounds of other pods", "may use"])
def test_a_move_that_is_due_says_what_is_in_its_way(obstacle):
    world, home, other = beside_the_anchor(movable(backup="false"))
    match obstacle:
        case "disruption budget":
            spec = {"selector": {"matchLabels": {"app": "p"}}}
            world.create({"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec})
        case "has capacity":
            world.queue()
        case "bounds of other pods":
            world.start(deployment("client", cpu=1, max_delay="deployment/p=0ms"))
        case "may use":
            world.cordon(other)
            world.cordon("a1")

    world.link("a1", home, 40)
    world.run(15)

    assert (world.evictions, obstacle in said(world).message) == ([], True)


@pytest.mark.parametrize(
    ("silences", "is_moved"),
    [
        pytest.param({"home": ["anchor"], "anchor": ["home"]}, True, id="both ends of the link"),
        pytest.param({"home": ["anchor"]}, True, id="one end, and another agent hears the anchor"),
        pytest.param({"home": ["anchor"], "other": ["anchor"], "anchor": ["home", "other"]}, True, id="its every link"),
        pytest.param({"anchor": ["home"], "other": ["home"]}, False, id="the pod's agent is dead"),
        pytest.param({"home": ["anchor"], "other": ["anchor"]}, False, id="the anchor's agent is dead"),
    ],
)
def test_silence_moves_a_pod_only_if_the_link_is_dead_and_not_an_agent(silences, is_moved):
    world, home, other = beside_the_anchor(movable(backup="false"))
    world.delete("camera")  # so that the anchor's own node could take the pod
    names = {"home": home, "other": other, "anchor": "a1"}

    for role, silent in silences.items():
        states = {names[peer]: "silent" if peer in silent else "live" for peer in names if peer != role}
        peers = [{"node": node, "state": state, "microseconds": 1000} for node, state in states.items()]
        world.create({"kind": "NodeDelay", "metadata": {"name": names[role]}, "status": {"peers": peers}})
    world.run(16)

    assert (world.nodes_of("p") != [home], len(world.evictions)) == (is_moved, is_moved)
