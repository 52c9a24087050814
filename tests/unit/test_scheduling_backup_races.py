"""Backup room when two things happen at once, or when keeping it would do more harm than good."""

import pytest

from tests.builders import deployment, pod, stateful_set
from tests.edge_support import NEAR, Sites, elsewhere, priority
from tests.slow import seeds
from tests.unit.test_scheduling_backup_room import full_pair, is_whole
from webhook.scheduling.failover.backups import BackupProblem

BOTH_MODES = pytest.mark.parametrize("seed", seeds(4, quick=2))


def on(node):
    return {"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}}


@BOTH_MODES
@pytest.mark.parametrize("is_drained", [True, False])
def test_a_pod_that_leaves_before_its_placeholder_is_back_keeps_both_rooms(seed, is_drained):
    world = full_pair(seed, stateful_set("db", 1, cpu=3, max_delay=NEAR))
    world.drain("a2")
    world.run(3)
    world.api.fault = lambda verb, name: 500 if name.startswith("backup") else None
    world.cordon("a2", False)
    world.run(1)
    world.lingering.add("db")

    world.cordon("a1", is_drained)
    world.restart_pods("db")
    world.api.fault = lambda verb, name: None
    world.run(3)
    world.lingering.clear()
    world.run(5)
    world.cordon("a1", False)
    world.run(5)

    assert is_whole(world)


@BOTH_MODES
def test_a_pod_that_is_drained_while_its_backup_node_is_cordoned_keeps_both_rooms(seed):
    world = full_pair(seed)
    world.cordon("a2")
    world.drain("a1")
    world.run(10)

    world.cordon("a1", False)
    world.cordon("a2", False)
    world.run(12)

    assert is_whole(world)


@BOTH_MODES
def test_a_stateful_set_has_a_backup_again_after_a_long_outage(seed):
    world = full_pair(seed, stateful_set("db", 1, cpu=3, max_delay=NEAR))
    world.set_down("a1")
    world.run(1)
    world.restart_pods("db")
    world.run(2)
    world.lingering.add("db")

    world.set_down("a1", False)
    world.run(1)
    world.lingering.clear()
    world.run(12)

    assert is_whole(world)


@BOTH_MODES
def test_a_delay_bound_victim_does_not_come_back_to_be_evicted_again(seed):
    world = Sites(seed, a=2)
    world.start(elsewhere(deployment("low", cpu=3, max_delay=NEAR, **on("a2"))))
    world.lingering.add("low")

    world.start(deployment("db", cpu=3, max_delay=NEAR, **priority(10)))
    world.lingering.clear()
    world.run(25)

    assert (len(world.evictions), world.backups("db"), world.nodes_of("low")) == (1, ["a2"], [])


def test_an_anchor_is_not_evicted_for_the_backup_of_a_pod_that_needs_it():
    world = Sites(a=2)
    world.pin("camera", "a2", 3)

    world.start(deployment("detect", cpu=3, max_delay="deployment/camera=5ms", **priority(10)))
    world.run(5)

    assert (world.evictions, world.backups("detect")) == ([], ["NoBackup"])


def test_one_pod_that_never_stops_does_not_keep_the_room_of_the_rest():
    world = Sites(a=2)
    world.start(deployment("db", 2, cpu=2, max_delay=NEAR, spec={"terminationGracePeriodSeconds": 10**6}))
    world.queue()
    world.lingering.add("db")
    gone = world.of("db")[0]

    world.delete("db")
    world.remove(gone)
    world.run(1)
    world.now += 310
    world.run(3)

    assert [guard.request["cpu"] for guard in world.guards.values()] == [2000]


def test_a_node_that_fails_while_the_solver_runs_is_not_counted_twice(monkeypatch):
    world = Sites(a=2)
    world.start(deployment("db", cpu=1, max_delay=NEAR))
    solve, writes = BackupProblem.solve, len(world.api.writes)

    def interrupted(problem, cap):
        world.set_down("a1")
        return solve(problem, cap)

    monkeypatch.setattr(BackupProblem, "solve", interrupted)
    world.cordon("a1")
    world.run(3)

    assert world.backups("db") == ["a2"]
    assert {verb for verb, _ in world.api.writes[writes:]} == {"status"}


@BOTH_MODES
def test_a_successor_that_is_bound_while_the_solver_runs_keeps_both_rooms(seed, monkeypatch):
    world = full_pair(seed, stateful_set("db", 1, cpu=3, max_delay=NEAR))
    world.is_scheduling = False
    world.lingering.add("db")
    world.restart_pods("db")
    world.run(2)
    world.lingering.clear()
    world.run(2)
    solve, (holder,) = BackupProblem.solve, (own for own in world.pods.values() if own.namespace == "closeknit")

    def interrupted(problem, cap):
        monkeypatch.undo()
        world.bind(world.of("db")[0], "a1")
        return solve(problem, cap)

    monkeypatch.setattr(BackupProblem, "solve", interrupted)
    world.cordon("a2")
    world.cordon("a2", False)
    world.run(1)
    world.is_scheduling = True
    world.run(3)

    assert is_whole(world)
    assert holder.uid in world.pods


@BOTH_MODES
def test_a_site_that_is_cut_off_for_longer_than_its_pods_tolerate_gets_its_rooms_back(seed):
    world = full_pair(seed)
    world.set_down("a2")
    world.set_down("a1")
    world.run(1)
    world.restart_pods("db")
    world.run(1)
    world.now += 200
    world.link()
    world.run(1)

    world.set_down("a1", False)
    world.set_down("a2", False)
    world.run(14)

    assert is_whole(world)


def test_a_pod_is_not_evicted_for_a_backup_that_has_an_affinity_to_it():
    world = Sites(a=2)
    world.pin("camera", "a2", 3)
    term = {"topologyKey": "topology.kubernetes.io/zone", "labelSelector": {"matchLabels": {"app": "camera"}}}
    affinity = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    world.start(deployment("detect", cpu=3, max_delay=NEAR, spec={"priorityClassName": "p10", "affinity": affinity}))
    world.run(5)

    assert (world.evictions, world.backups("detect")) == ([], ["NoBackup"])


@pytest.mark.parametrize("bounds", ["node/a2=5ms, node/b1=50ms", "node/b1=50ms, node/a2=5ms"])
def test_a_bound_that_is_not_measured_does_not_hide_one_that_is_broken(bounds):
    world = Sites(a=2, b=1)
    world.start(deployment("db", cpu=1, max_delay=bounds, **on("a1")))
    world.now += 400

    peers = [{"node": "a2", "state": "live", "microseconds": 40_000}]
    world.create({"kind": "NodeDelay", "metadata": {"name": "a1"}, "status": {"peers": peers}})
    world.run(2)

    assert world.of("db")[0].spec.within_bounds.reason == "TooFar"


def sharing(seed):
    """Two tenants' pods fill a1 and a3, and share their backup room on a2."""
    world = Sites(seed, a=3)
    world.cordon("a2")
    world.create(elsewhere(deployment("rival", cpu=4, max_delay=NEAR)))
    world.start(deployment("db", cpu=4, max_delay=NEAR))
    world.cordon("a2", False)
    world.run(3)
    assert world.backups("db") == world.backups("rival") == ["a2"]
    return world


@BOTH_MODES
@pytest.mark.parametrize("is_backup_late", [False, True])
def test_shared_room_goes_to_one_pod_when_two_nodes_are_drained_at_once(seed, is_backup_late):
    world = sharing(seed)
    world.cordon("a2", is_backup_late)
    world.cordon("a1")
    world.cordon("a3")

    world.restart_pods("db")
    world.restart_pods("rival")
    world.run(2)
    world.cordon("a2", False)
    world.run(8)

    assert world.nodes_of("db") + world.nodes_of("rival") == ["a2"]


@BOTH_MODES
def test_successors_that_have_lost_part_of_their_room_do_not_wait_for_each_other(seed):
    world = Sites(seed, a=1)
    world.start(deployment("db", 2, cpu=2, max_delay=NEAR))
    world.backing_off.add("db")
    world.restart_pods("db")
    world.run(3)

    world.land(pod("intruder", cpu=2), "a1")
    world.run(0.5)
    world.backing_off.clear()
    world.run(4)

    assert world.nodes_of("db") == ["a1"]


@BOTH_MODES
def test_a_replacement_that_the_watch_has_not_shown_preempts_nobody(seed):
    world = Sites(seed, a=3)
    world.start(deployment("db", cpu=4, max_delay=NEAR, **priority(10)))
    world.queue(cpu=4)
    backup = world.backups("db")
    world.set_down("a1")
    world.run(1)

    world.is_watching = False
    world.restart_pods("db")
    world.run(1)
    assert world.evictions == []
    world.is_watching = True
    world.run(4)

    assert world.nodes_of("db") == backup


@BOTH_MODES
def test_a_neighbour_s_backup_does_not_move_into_the_room_of_a_restarting_pod(seed):
    world = Sites(seed, a=3)
    world.pin("beside-2", "a2", 3)
    world.pin("beside-3", "a3", 2)
    world.start(stateful_set("db", 1, cpu=2, max_delay=NEAR), deployment("cache", cpu=1, max_delay=NEAR))
    world.pin("beside-1", "a1", 1)
    world.queue()
    assert (world.backups("db"), world.backups("cache")) == (["a3"], ["a2"])
    world.lingering.add("db")
    world.restart_pods("db")
    world.run(1)

    world.cordon("a2")
    world.run(2)
    world.cordon("a2", False)
    world.lingering.clear()
    world.run(8)

    assert (world.backups("db"), world.backups("cache")) == (["a3"], ["a2"])


@pytest.mark.parametrize("is_guard_refused", [False, True])
def test_a_successor_waits_until_no_other_scheduler_can_be_binding_a_pod_in_its_room(is_guard_refused):
    world = Sites(a=1)
    world.start(deployment("db", cpu=3, max_delay=NEAR))
    world.api.fault = lambda verb, name: 403 if is_guard_refused and name.startswith("guard") else None

    world.remove(world.of("db")[0])
    world.run(0.9)
    assert world.nodes_of("db") == []
    world.run(3)

    assert world.nodes_of("db") == ["a1"]


def test_a_successor_preempts_nobody_while_it_waits_for_its_own_room():
    world = Sites(a=2)
    world.pin("camera", "a2", 4)
    world.start(deployment("db", cpu=3, max_delay="deployment/camera=5ms", **priority(10)))

    world.remove(world.of("db")[0])
    world.run(4)

    assert (world.nodes_of("db"), world.evictions) == (["a1"], [])


@BOTH_MODES
def test_the_room_of_a_pod_that_has_a_successor_becomes_backup_room_as_soon_as_it_is_gone(seed):
    world = full_pair(seed)
    world.lingering.add("db")
    (old,) = world.of("db")
    world.restart_pods("db")
    world.run(4)

    world.remove(old)
    world.run(3)

    assert is_whole(world)


def test_a_guard_that_is_wanted_again_is_not_taken_for_granted_while_the_watch_is_behind():
    world = Sites(a=2)
    world.start(deployment("db", cpu=1, max_delay=NEAR))
    world.drain("a2")
    world.run(2)
    world.is_watching = False

    world.link("a1", "a2", 40)
    world.run(1)
    world.now += 310
    world.link("a1", "a2", 40)
    world.run(1)
    assert not world.guards
    world.link("a1", "a2", 1)
    world.run(2)

    assert [guard.nominated for guard in world.guards.values()] == ["a2"]
