"""Backup room outlasts routine work with ordinary pods queued for it, and ranks as the pods that it covers."""

import pytest
from msgspec.structs import replace

from tests.builders import deployment, stateful_set
from tests.edge_support import NEAR, SOON, Sites, elsewhere, priority
from tests.slow import seeds

BOTH_MODES = pytest.mark.parametrize("seed", seeds(6, quick=2))


def full_pair(seed=0, workload=None, **settings):
    world = Sites(seed, settings, a=2)
    world.start(workload or deployment("db", cpu=3, max_delay=NEAR))
    world.queue(cpu=2)
    assert (world.nodes_of("db"), world.backups("db"), world.nodes_of("batch")) == (["a1"], ["a2"], [])
    return world


def is_whole(world):
    return sorted(world.nodes_of("db") + world.backups("db")) == ["a1", "a2"] and not world.nodes_of("batch")


@BOTH_MODES
@pytest.mark.parametrize("how", ["StatefulSet", "Recreate", "delete", "restart of the extender"])
def test_a_restarted_pod_gets_its_room_and_its_backup_again(seed, how):
    world = full_pair(seed, stateful_set("db", 1, cpu=3, max_delay=NEAR) if how == "StatefulSet" else None)
    world.lingering.add("db")
    world.backing_off |= {"db"} if how == "Recreate" else set()

    world.restart_pods("db")
    world.run(4)
    if how == "restart of the extender":
        world.restart()
    world.run(4)
    assert world.nodes_of("db") == ([] if how in ("StatefulSet", "Recreate") else ["a2"])
    world.lingering.clear()
    world.run(3)
    world.backing_off.clear()
    world.run(16)

    assert is_whole(world)
    assert not world.guards


def test_a_pod_that_is_not_replaced_frees_both_rooms():
    world = full_pair()

    world.delete("db")
    world.run(9)

    assert (len(world.nodes_of("batch")), world.holders(), world.guards) == (4, [], {})


@BOTH_MODES
@pytest.mark.parametrize("action", ["cordon", "drain", "set_down"])
def test_room_outlasts_work_on_the_backup_node(seed, action):
    world = full_pair(seed)

    getattr(world, action)("a2")
    world.run(3)
    world.now += 600
    world.link()
    if seed % 3 == 2:
        world.restart()
    world.run(17)
    assert world.backups("db") == ["BackupUnavailable"]
    world.cordon("a2", False)
    world.set_down("a2", False)
    world.run(6)

    assert is_whole(world)


@pytest.mark.parametrize(("seconds", "is_kept"), [(200, True), (330, False)])
def test_room_outlasts_only_a_short_excursion_of_its_link(seconds, is_kept):
    world = full_pair()

    world.link("a1", "a2", 5.3)
    world.run(2)
    assert world.backups("db") == ["BackupUnavailable"]
    world.restart()
    world.run(2)
    world.now += seconds
    world.run(3)
    world.link("a1", "a2", 1)
    world.run(2)

    assert is_whole(world) == is_kept


@BOTH_MODES
def test_every_pod_is_backed_up_after_a_rolling_upgrade_of_its_site(seed):
    world = Sites(seed, a=3)
    world.start(
        stateful_set("db", 1, cpu=1, max_delay=NEAR),
        deployment("ingest", 2, cpu=1, max_delay=NEAR),
        deployment("detect", 2, cpu=2, max_delay="deployment/ingest=5ms, statefulset/db=5ms"),
    )
    world.queue()

    def backups():
        return [node for app in ("db", "ingest", "detect") for node in world.backups(app) if node in world.nodes]

    assert len(backups()) == 5
    for name in ("a1", "a2", "a3"):
        world.drain(name)
        world.run(8)
        world.cordon(name, False)
        world.run(8)
        assert len(backups()) == 5


@BOTH_MODES
def test_what_a_failover_leaves_of_shared_room_stays_backup_room(seed):
    world = Sites(seed, a=4)
    for app, cpu, home in (("three", 3, "a1"), ("one", 1, "a2"), ("four", 4, "a3")):
        for name in sorted(world.nodes):
            world.cordon(name, name != home)
        world.start(deployment(app, cpu=cpu, max_delay=NEAR, **SOON))
        world.pin(f"beside-{app}", home, 4 - cpu)
    for name in sorted(world.nodes):
        world.cordon(name, False)
    world.run(3)
    world.queue()
    assert world.holders() == [("a4", 0, 4)]

    world.set_down("a2")
    world.run(14)

    assert [world.nodes_of("one"), world.backups("three"), world.backups("four")] == [["a4"], ["a4"], ["NoBackup"]]


@BOTH_MODES
def test_a_pod_that_is_preempted_never_shares_a_node_with_its_preemptor(seed):
    world = Sites(seed, a=2)
    world.start(deployment("db", cpu=3, max_delay=NEAR))
    world.lingering.add("db")

    world.start(
        deployment("urgent", cpu=3, spec={"priorityClassName": "p9", "nodeSelector": {"kubernetes.io/hostname": "a1"}})
    )
    world.lingering.clear()
    world.run(9)

    assert (world.nodes_of("urgent"), world.nodes_of("db"), world.backups("db")) == (["a1"], ["a2"], ["NoBackup"])


ON_A2 = {"kubernetes.io/hostname": "a2"}


@pytest.mark.parametrize("seed", [0, 1])
@pytest.mark.parametrize(
    ("keys", "own_priority", "namespace", "takes_it"),
    [
        ({}, 9, elsewhere, True),
        ({}, 5, dict, False),
        ({"max_delay": "node/a1=10s"}, 9, elsewhere, True),
        ({"max_delay": "node/a1=10s"}, 5, dict, True),
        ({"max_delay": "node/a1=10s"}, 5, elsewhere, False),
        ({"max_delay": "node/a1=10s"}, 1, dict, False),
        ({"job": "j"}, 9, elsewhere, True),
        ({"job": "j"}, 5, dict, False),
    ],
)
def test_backup_room_ranks_as_the_pod_that_it_covers(seed, keys, own_priority, namespace, takes_it):
    world = Sites(seed, a=2)
    world.start(deployment("db", cpu=3, max_delay=NEAR, **priority(5)))
    assert world.holders() == [("a2", 5, 3)]

    spec = {"priorityClassName": f"p{own_priority}", "nodeSelector": ON_A2}
    world.start(namespace(stateful_set("rival", 1, cpu=3, spec=spec, **keys)))
    world.run(6)

    assert (world.nodes_of("rival"), world.backups("db")) == ((["a2"], ["NoBackup"]) if takes_it else ([], ["a2"]))
    assert world.nodes_of("db") == ["a1"]


def test_shared_room_has_a_high_priority_only_as_far_as_a_pod_of_that_priority_needs():
    world = Sites(a=3)
    world.cordon("a3")
    world.start(deployment("low", cpu=4, max_delay=NEAR), deployment("high", cpu=1, max_delay=NEAR, **priority(9)))
    world.cordon("a3", False)
    world.run(3)
    assert world.holders() == [("a3", 0, 3), ("a3", 9, 1)]

    world.start(
        deployment("middle", cpu=3, spec={"priorityClassName": "p5", "nodeSelector": {"kubernetes.io/hostname": "a3"}})
    )
    world.run(4)

    assert (world.nodes_of("middle"), world.backups("high"), world.backups("low")) == (["a3"], ["a3"], ["NoBackup"])


def crowded(seed=0, **settings):
    world = Sites(seed, settings, a=2)
    world.start(deployment("batch", 6, cpu=1, spec={"nodeSelector": ON_A2}))
    return world


@BOTH_MODES
def test_backup_room_is_won_back_from_no_more_pods_than_it_needs(seed):
    world = crowded(seed)

    world.start(deployment("db", cpu=3, max_delay=NEAR, **priority(5)))
    world.run(12)

    assert (world.backups("db"), len(world.evictions), world.guards) == (["a2"], 3, {})


@pytest.mark.parametrize("obstacle", ["equal priority", "preemption is off", "budget", "cap", "quota"])
def test_nobody_is_evicted_for_backup_room_that_may_not_or_cannot_be_had(obstacle):
    world = crowded(no_preemption=obstacle == "preemption is off", backup_cap={"cpu": 1} if obstacle == "cap" else {})
    if obstacle == "budget":
        spec, status = {"selector": {"matchLabels": {"app": "batch"}}}, {"disruptionsAllowed": 2}
        world.create({"kind": "PodDisruptionBudget", "metadata": {"name": "b"}, "spec": spec, "status": status})
    if obstacle == "quota":
        world.api.fault = lambda verb, name: 403 if name.startswith("backup") else None

    world.start(deployment("db", cpu=3, max_delay=NEAR, **priority(0 if obstacle == "equal priority" else 5)))
    world.run(14)

    assert (world.backups("db"), world.evictions) == (["NoBackup"], [])


def test_of_two_neighbours_the_higher_priority_has_the_backup():
    world = Sites(a=2)
    world.pin("full", "a2", 2, labels={})
    world.start(deployment("low", cpu=2, max_delay=NEAR))
    spec = {"priorityClassName": "p5", "preemptionPolicy": "Never"}

    world.start(deployment("high", cpu=2, max_delay=NEAR, spec=spec))
    world.run(3)

    assert (world.backups("high"), world.backups("low"), world.holders()) == (["a2"], ["NoBackup"], [("a2", 5, 2)])


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_that_has_failed_over_into_shared_room_is_not_evicted_for_that_room_for_ten_minutes(restarts):
    world = Sites(a=3)
    world.cordon("a3")
    # If it could use the failed node, the higher priority would wait for that, and evict nobody in any case.
    not_a1 = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["a1"]}]}
    affinity = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [not_a1]}}}
    high = deployment("high", cpu=4, max_delay=NEAR, spec={"priorityClassName": "p9", "affinity": affinity})
    world.start(deployment("low", cpu=4, max_delay=NEAR, **SOON), high)
    world.cordon("a3", False)
    world.run(3)

    world.set_down(world.nodes_of("low")[0])
    world.run(10)
    if restarts:
        world.restart()
    world.run(15)

    assert (world.nodes_of("low"), len(world.evictions)) == (["a3"], 1)

    for _ in range(2):
        world.now += 300
        world.link()  # the agents report again
    world.run(15)
    assert (world.nodes_of("low"), world.backups("high")) == ([], ["a3"])


@BOTH_MODES
def test_a_placeholder_of_format_1_gives_way_to_one_of_its_pods_priority_with_no_gap(seed):
    world = full_pair(seed)
    (placeholder,) = world.scheduler.cache.placeholders["a2"].values()
    stored = world.api.pods[placeholder.uid]
    world.api.put(replace(stored, spec=replace(stored.spec, priority=10**9, priority_class_name="closeknit-backup")))
    world.restart()

    for _ in range(100):
        world.run(0.1)
        assert is_whole(world)

    assert (world.holders(), world.guards) == ([("a2", 0, 3)], {})
