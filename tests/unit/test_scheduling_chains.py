"""A pod that reads as backed up runs again, with its anchors, and no pod is stopped unless it does."""

import random
from itertools import combinations

import pytest

from tests.builders import deployment, service, stateful_set
from tests.edge_support import NEAR, SOON, Sites, priority
from tests.slow import seeds


def chain(world, cpu=2):
    ingest = deployment("ingest", cpu=cpu, max_delay=NEAR, **SOON)
    world.start(ingest, deployment("detect", cpu=cpu, max_delay="deployment/ingest=5ms", **SOON))
    assert world.nodes_of("ingest") == world.nodes_of("detect") == ["a1"]


def star(size):
    """Each node is 3 ms from a1, and 6 ms from the others."""
    world = Sites(a=size)
    for one, other in combinations(world.nodes, 2):
        world.link(one, other, 3 if one == "a1" else 6)
    return world


def test_a_chain_is_backed_up_where_all_of_it_fits():
    world = star(4)
    for name in ("a2", "a3"):
        world.pin(f"on-{name}", name, 2)
    chain(world)
    assert world.backups("ingest") == world.backups("detect") == ["a4"]
    world.queue()

    world.set_down("a1")
    world.run(9)

    assert world.nodes_of("ingest") == world.nodes_of("detect") == ["a4"]


def full_chain():
    """ingest is backed up on a2, and its two followers on a3."""
    world = Sites(a=3)
    world.link("a1", "a3", 8)
    world.pin("on-a2", "a2", 3)
    chain(world, cpu=1)
    world.start(deployment("track", cpu=1, max_delay="deployment/detect=5ms", **SOON))
    world.queue()
    assert chain_backups(world) == WHOLE
    return world


def chain_backups(world):
    return [world.backups(app)[0] for app in ("ingest", "detect", "track")]


WHOLE = ["a2", "a3", "a3"]
DISTURBANCES = {
    "cordon": lambda world, is_on: world.cordon("a2", is_on),
    "down": lambda world, is_on: world.set_down("a2", is_on),
    "head's link": lambda world, is_on: world.link("a1", "a2", 5.3 if is_on else 1),
    "follower's link": lambda world, is_on: world.link("a2", "a3", 5.3 if is_on else 1),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(
    ("disturbance", "seconds", "why", "is_kept"),
    [
        ("cordon", 600, "its anchor deployment/ingest has none", True),
        ("down", 600, "its anchor deployment/ingest has none", True),
        ("head's link", 200, "its anchor deployment/ingest has none", True),
        ("head's link", 330, "its anchor deployment/ingest has none", False),
        ("follower's link", 200, "not known to be within its bounds", True),
        ("follower's link", 330, "not known to be within its bounds", False),
    ],
)
def test_a_followers_room_is_kept_as_long_as_a_single_pods(disturbance, seconds, why, is_kept, restarts):
    world = full_chain()

    DISTURBANCES[disturbance](world, True)
    world.run(3)
    if restarts:
        world.restart()
    world.run(17)
    assert (chain_backups(world)[1:], why in world.why("detect")) == (["BackupUnavailable"] * 2, True)
    world.now += seconds
    world.link()
    world.run(3)
    DISTURBANCES[disturbance](world, False)
    world.run(6)

    assert world.evictions == []
    if is_kept:
        assert chain_backups(world) == WHOLE
    else:
        assert chain_backups(world)[1:] == ["NoBackup"] * 2


@pytest.mark.parametrize("restarted", ["ingest", "detect"])
def test_a_long_cordon_does_not_use_up_the_time_for_which_a_chains_room_outlasts_a_restart(restarted):
    world = full_chain()
    world.cordon("a2")
    world.run(3)
    world.now += 400
    world.link()
    world.run(3)

    world.restart_pods(restarted)
    world.run(10)
    world.cordon("a2", False)
    world.run(6)

    assert chain_backups(world) == WHOLE


@pytest.mark.parametrize(("head", "follower"), [(5, 10), (10, 10), (10, 5)])
def test_room_is_won_back_for_a_chain_once_whatever_its_priorities(head, follower):
    world = Sites(a=3)
    world.pin("on-a3", "a3", 3)
    world.start(deployment("ingest", cpu=1, max_delay=NEAR, **priority(head)))
    world.start(deployment("detect", cpu=1, max_delay="deployment/ingest=5ms", **priority(follower)))
    world.queue()

    world.cordon("a2")
    world.run(25)

    assert (world.backups("ingest"), world.backups("detect"), len(world.evictions)) == (["a3"], ["a3"], 2)


def test_a_pod_that_could_not_follow_its_anchor_has_no_backup_and_no_room():
    world = star(3)
    for name in ("a2", "a3"):
        world.pin(f"on-{name}", name, 2)
    chain(world)

    assert (world.backups("detect"), len(world.holders())) == (["NoBackup"], 1)
    assert "its anchor deployment/ingest runs on the same node, and no node near its backup" in world.why("detect")


@pytest.mark.parametrize("keys", [{}, {"max_delay": NEAR, "backup": "false"}])
def test_a_pod_whose_anchor_would_fail_with_it_and_has_no_backup_has_none(keys):
    world = Sites(a=3)
    world.pin("db", "a1", 1, **keys)
    world.start(deployment("web", cpu=1, max_delay="deployment/db=5ms"))

    assert (world.backups("web"), world.holders()) == (["NoBackup"], [])
    assert "nothing is kept for it to come back" in world.why("web")


def test_a_pod_behind_a_stateful_set_keeps_its_room_until_the_node_is_fenced():
    world = Sites(a=2)
    world.start(stateful_set("db", 1, cpu=2, max_delay=NEAR, **SOON))
    world.start(deployment("web", cpu=2, max_delay="statefulset/db=5ms", **SOON))
    assert "only once that Node is deleted or tainted out-of-service" in world.why("web")
    world.queue()

    world.set_down("a1")
    world.run(10)
    assert world.evictions == []
    world.restart_pods("db")
    world.restart_pods("web")
    world.run(1)
    world.now += 200
    world.run(2)
    world.is_tolerating = False
    world.run(5)

    assert world.nodes_of("db") == world.nodes_of("web") == ["a2"]


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [([], True), ([None], False), ([range(0)], False), ([range(1, 2)], False), ([None, range(1)], True)],
    ids=["unchanged", "deleted", "scaled down", "renumbered", "made again"],
)
def test_room_for_a_pod_on_a_dead_node_is_kept_only_while_its_stateful_set_would_replace_it(changes, is_kept):
    world = Sites(a=2)
    world.start(stateful_set("db", 1, cpu=2, max_delay=NEAR, **SOON))
    owner = world.of("db")[0].owner
    world.scheduler.cache.stateful_sets.is_watched = True
    world.scheduler.see_stateful_set(owner, range(1))
    world.set_down("a1")
    world.run(2)
    world.restart_pods("db")
    world.run(1)

    for ordinals in changes:
        world.scheduler.see_stateful_set(owner, ordinals)
        world.run(1)
    world.now += 200
    world.run(8)

    assert world.holders() == ([("a2", 0, 2)] if is_kept else [])


def replica_at_each_site(seed=0):
    world = Sites(seed, a=3, b=4)
    for site in "ab":
        world.pin(f"cam-{site}", f"{site}1", 4, labels={"role": "cam"})
    world.create(service("cams", selector={"role": "cam"}))
    for site in "ba":
        for name in sorted(world.nodes):
            world.cordon(name, name[0] != site)
        world.start(deployment("detect", 1 if site == "b" else 2, cpu=3, max_delay="service/cams=5ms", **SOON))
    for name in sorted(world.nodes):
        world.cordon(name, False)
    world.run(3)
    assert [node[0] for node in world.nodes_of("detect")] == ["a", "b"]
    return world


def test_a_replica_is_backed_up_at_its_own_site_even_while_its_anchor_restarts():
    world = replica_at_each_site()
    before = world.backups("detect")
    assert [node[0] for node in before] == ["a", "b"]

    world.backing_off.add("cam-a")
    world.restart_pods("cam-a")
    world.run(10)
    assert world.backups("detect") == ["BackupUnavailable", before[1]]
    world.backing_off.clear()
    world.run(3)

    assert world.backups("detect") == before


@pytest.mark.parametrize("seed", seeds(6, quick=2))
def test_a_site_that_is_cut_off_comes_back_untouched_and_backed_up(seed):
    world, rng = replica_at_each_site(seed), random.Random(seed)
    world.queue()
    before = world.nodes_of("detect"), world.backups("detect")

    for is_down in (True, False):
        for name in rng.sample(["a1", "a2", "a3"], 3):
            world.set_down(name, is_down)
            world.run(2 if is_down else 7)
        if is_down and seed % 3 == 2:
            world.restart()
        world.run(12)

    assert (world.evictions, world.nodes_of("detect"), world.backups("detect")) == ([], *before)


@pytest.mark.parametrize(
    ("workload", "is_evicted"),
    [
        (deployment("p", cpu=1, max_delay=NEAR, **SOON), True),
        (deployment("p", cpu=1, max_delay=NEAR), False),
        (deployment("p", cpu=1, max_delay="node/a1=0ms", **SOON), False),
        (stateful_set("p", 1, cpu=1, max_delay=NEAR, **SOON), False),
    ],
    ids=["backed up", "own toleration", "no backup", "StatefulSet"],
)
def test_a_pod_leaves_a_failed_node_early_only_if_it_then_runs(workload, is_evicted):
    world = Sites(a=2)
    world.start(workload)

    world.set_down("a1")
    world.run(4.5)
    assert world.evictions == []
    world.run(4)

    assert world.nodes_of("p") == ["a2" if is_evicted else "a1"]


@pytest.mark.parametrize("seed", seeds(24, quick=3))
def test_every_backed_up_pod_of_random_chains_runs_again_and_no_other_is_stopped(seed):
    rng, world = random.Random(seed), Sites(seed, a=5)
    for one, other in combinations(world.nodes, 2):
        world.link(one, other, rng.randint(1, 8))
    for number in range(7):
        anchors = [f"node/a{rng.randint(1, 2)}", *(f"deployment/{name}" for name in list(world.workloads) * 2)]
        bounds = ",".join(f"{anchor}={rng.randint(3, 6)}ms" for anchor in {rng.choice(anchors) for _ in range(2)})
        world.create(deployment(f"d{number}", cpu=rng.choice(["500m", "1"]), max_delay=bounds, **SOON))
        world.run(1)
    world.run(3)
    world.queue()
    home = world.nodes_of("d0")[0]
    there = [name for name in world.workloads if name != "batch" and world.nodes_of(name) == [home]]
    promised = {name: world.backups(name) for name in there if world.backups(name)[0] in world.nodes}

    world.set_down(home)
    if seed % 3 == 2:
        world.restart()
    world.run(20)

    assert {name: world.nodes_of(name) for name in promised} == promised
    assert all(world.nodes_of(pod.labels["app"]) for pod in world.evictions)


@pytest.mark.parametrize("seed", seeds(24, quick=3))
def test_random_chains_are_backed_up_within_their_bounds_whatever_link_changes(seed):
    rng, world = random.Random(seed), Sites(seed, a=5)
    for name in ("a2", "a3", "a4", "a5"):
        world.pin(f"on-{name}", name, 3)
    anchors = {"d0": ""} | {f"d{number}": f"d{rng.randrange(number)}" for number in range(1, 5)}
    for name, anchor in anchors.items():
        world.start(deployment(name, cpu="500m", max_delay=f"deployment/{anchor}=5ms" if anchor else NEAR, **SOON))
    assert all(world.backups(name)[0] in world.nodes for name in anchors)

    for _ in range(8):
        world.link(*rng.sample(["a2", "a3", "a4", "a5"], 2), rng.choice([1, 8, 8]))
        world.run(2)
        for name, anchor in anchors.items():
            (backup,) = world.backups(name)
            if anchor and backup in world.nodes and world.nodes_of(name) == world.nodes_of(anchor):
                assert world.backups(anchor)[0] in world.nodes
                assert world.links.get(frozenset((backup, *world.backups(anchor))), 1) <= 5


def start_mixed_chains(world, rng, count, sizes):
    """Pods of three priorities. Most are anchored to an earlier one."""
    anchors = {"d0": ""} | {f"d{i}": rng.choice(["", *[f"d{rng.randrange(i)}"] * 3]) for i in range(1, count)}
    for name, anchor in anchors.items():
        bound = f"deployment/{anchor}=5ms" if anchor else NEAR
        world.create(
            deployment(name, cpu=rng.choice(sizes), max_delay=bound, **SOON, **priority(rng.choice([5, 7, 10])))
        )
        world.run(1)
    world.run(2)
    world.queue()
    return list(anchors)


# The last four looped when a pod could take the room of an anchor that it needs.
@pytest.mark.parametrize("seed", [*seeds(12, quick=1), 458, 689, 1038, 1120])
def test_evictions_for_the_backups_of_random_chains_come_to_an_end(seed):
    rng, world = random.Random(seed), Sites(seed, a=4)
    names = sorted(world.nodes)
    for one, other in combinations(names, 2):
        world.link(one, other, rng.choice([1, 1, 1, 8]))
    for name in names[1:]:
        if cpu := rng.choice([0, 2, 3, 3]):
            world.pin(f"on-{name}", name, cpu)
    apps = start_mixed_chains(world, rng, 4, ["500m", "1"])

    for _ in range(2):
        backups = [node for app in apps for node in world.backups(app) if node in names] or names[1:]
        if rng.random() < 0.5:
            world.cordon(rng.choice(backups))
        else:
            world.link(rng.choice(backups), rng.choice(names), 8)
        world.run(35)
        evicted = len(world.evictions)
        world.run(25)

        assert len(world.evictions) == evicted
        assert ["Arranging"] not in [world.backups(app) for app in apps]


@pytest.mark.parametrize("seed", seeds(48, quick=2))
def test_random_chains_of_mixed_priorities_fail_over_whole(seed):
    rng = random.Random(seed)
    world = Sites(seed, a=rng.choice([2, 3]))
    apps = start_mixed_chains(world, rng, 5, ["300m", "500m", "800m"])
    promised = [app for app in apps if world.nodes_of(app) == ["a1"] and world.backups(app)[0] in world.nodes]

    world.set_down("a1")
    world.run(20)

    assert promised
    assert [app for app in promised if world.nodes_of(app) in ([], ["a1"])] == []
