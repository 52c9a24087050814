"""An anchor goes near its dependents, and a pod near its anchor's Ready pods."""

import random

import pytest
from msgspec.structs import replace

from tests.builders import deployment, sites, stateful_set
from tests.slow import seeds
from tests.unit.test_scheduling_delays import BLOCK, Scene
from tests.world import World
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.preferences import Preferences

NODES = [f"{site}{number}" for site in "abc" for number in (1, 2)]
A, B, C = ({f"{site}1", f"{site}2"} for site in "abc")
NEAR_DB = {"max_delay": "deployment/db=5ms", "backup": "false"}
NEARER_A = {"max_delay": "node/a1=50ms", "backup": "false"}
NEW = {"pod-template-hash": "new"}


@pytest.fixture
def scene():
    """Three sites: 1 ms inside one, and 20 ms between two."""
    made = Scene({(one, other): 1000 if one == other else 20_000 for one in "abc" for other in "abc"})
    for name in NODES:
        made.node(name, {BLOCK: name[0]})
    return made


def best(scene, pod):
    """The nodes that kube-scheduler would choose among."""
    scores = scene.scheduler.prioritize(pod, scene.scheduler.filter(pod, NODES)[0].passed)
    return {node for node, score in scores.items() if score == max(scores.values())}


def of_new_template(scene, pod):
    return scene.put(replace(pod, labels=pod.labels | NEW))


def ready(scene, pod, is_ready=True):
    return scene.put(replace(pod, is_ready=is_ready))


@pytest.mark.parametrize(
    "bound",
    [
        {"max_delay": "deployment/db=5ms"},
        {"max_delay": "service/front=5ms"},
        {"labels": {"delay_db": "5"}},
    ],
)
def test_an_anchor_goes_near_its_dependents_before_its_own_least_delay(scene, bound):
    scene.select("db")
    client = scene.pod("client", "b1", **bound)
    assert best(scene, scene.pod("db", **NEARER_A)) == B

    scene.put(replace(client, terminating=True))
    assert best(scene, scene.pod("db", **NEARER_A)) == {"a1"}


def test_the_old_pod_of_a_rollout_keeps_nobody_but_a_sibling_does(scene):
    scene.pod("db", "b1", **NEARER_A)
    scene.pod("client", "b2", **NEAR_DB)

    assert best(scene, scene.pod("db", **NEARER_A)) == {"a1"}
    assert best(scene, of_new_template(scene, scene.pod("db", **NEARER_A))) == B


def test_pods_that_come_together_go_to_the_most_dependents_and_then_to_the_rest(scene):
    for node in ("b1", "c1", "c2"):
        scene.pod("client", node, **NEAR_DB)
    pods = [scene.pod("db", **NEARER_A) for _ in range(3)]

    assert best(scene, pods[0]) <= C
    assert best(scene, pods[1]) == B


def test_dependents_never_outweigh_a_bound(scene):
    scene.pod("client", "b1", **NEAR_DB)
    assert best(scene, scene.pod("db", max_delay="node/a1=5ms")) == {"a1"}


def test_dependents_on_a_failed_node_do_not_count(scene):
    scene.pod("client", "b1", **NEAR_DB)
    scene.node("b1", {BLOCK: "b"}, down=True)
    assert best(scene, scene.pod("db", **NEARER_A)) == {"a1"}


@pytest.mark.parametrize("seed", seeds(6, quick=2))
def test_the_counts_of_kept_dependents_equal_those_of_brute_force(scene, seed):
    rng, between = random.Random(seed), scene.cache.delays.between
    newcomer = scene.pod("db", **NEARER_A)
    for _ in range(80):
        running = [pod for pod in scene.pods.values() if pod.node]
        if running and rng.random() < 0.45:
            pod = rng.choice(running)
            scene.delete(pod) if rng.random() < 0.7 else scene.put(replace(pod, terminating=True))
        elif rng.random() < 0.2:
            scene.pod("db", rng.choice(NODES))
        else:
            scene.pod("client", rng.choice(NODES), max_delay=f"deployment/db={rng.choice([0, 5, 30])}ms")
        staying = [pod for pod in scene.pods.values() if pod.node and not pod.terminating]
        anchors = [pod.node for pod in staying if not pod.scheduling]
        limits = [(pod.node, pod.spec.intent.bounds[0].limit) for pod in staying if pod.scheduling]
        unkept = [(at, limit) for at, limit in limits if all(between(at, node) > limit for node in anchors)]

        kept = Preferences(scene.cache, [newcomer]).kept
        assert [kept[n] for n in NODES] == [sum(between(at, n) <= limit for at, limit in unkept) for n in NODES]


def test_a_jobs_pods_go_near_their_dependents_among_equally_tight_places():
    world = World(sites({("a", "b"): 20, ("a", "c"): 20, ("b", "c"): 20}))
    on_b = {"nodeSelector": {"kubernetes.io/hostname": "b"}}
    world.create(stateful_set("w", 2, spec=on_b), deployment("client", max_delay="statefulset/w=5ms", backup="false"))
    world.run(5)
    world.delete("w")
    world.run(5)
    world.create(stateful_set("w", 2, job="j"))
    world.run(5)

    assert (world.nodes_of("client"), world.nodes_of("w")) == (["b"], ["b", "b"])


def test_ready_anchor_pods_count_first_and_with_none_all_count(scene):
    stable, _ = scene.pod("db", "a1"), scene.pod("db", "b1")
    client = scene.pod("client", **NEAR_DB)
    assert best(scene, client) == {"a1", "b1"}

    ready(scene, stable)
    assert best(scene, client) == {"a1"}
    assert sorted(NODES[:4], key=FitProblem(scene.cache, [client]).penalty) == ["a1", "a2", "b1", "b2"]
    assert scene.scheduler.filter(client, sorted(B))[0].passed == sorted(B), "it is no hard rule"

    scene.node("a1", {BLOCK: "a"}, down=True)
    assert best(scene, client) == {"b1"}


@pytest.mark.parametrize("how", ["rollout", "deleted"])
def test_a_site_whose_anchor_pod_is_restarting_still_counts_for_its_replicas_replacement(scene, how):
    ready(scene, scene.pod("db", "a1"))
    scene.pod("db", "b1")
    scene.pod("db", "c1")
    old, new = scene.pod("client", "b2", **NEAR_DB), scene.pod("client", **NEAR_DB)
    assert best(scene, new) == {"a1"}

    if how == "rollout":
        new = of_new_template(scene, new)
    else:
        scene.put(replace(old, terminating=True))

    rank = Preferences(scene.cache, [new]).rank
    assert rank("b1") == rank("a1") < rank("c1")


def test_a_readiness_flap_changes_no_anchor(scene):
    anchor, client = scene.pod("db", "a1"), scene.pod("client", "a2", **NEAR_DB)
    assert scene.cache.reach(client).keys() == A

    assert scene.cache.move_pod(anchor, replace(anchor, is_ready=True)) == set()


def test_a_bound_that_is_edited_on_a_running_pod_counts_as_it_now_reads(scene):
    client, other = scene.pod("client", "b1", **NEAR_DB), scene.pod("other", **NEARER_A)
    scene.put(replace(client, scheduling=other.scheduling))

    assert best(scene, scene.pod("db", **NEARER_A)) == {"a1"}
