"""Delay bounds, through the real kube-scheduler."""

from datetime import timedelta

import pytest

from sandbox.errors import ApiError
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import daemon_set, deployment, indexed_job, node_delay, pod, service, sites, stateful_set, template
from tests.e2e.tenant import metric

# Four sites on a line.
LINE = {("a", "b"): 4, ("a", "c"): 18, ("a", "d"): 21, ("b", "c"): 14, ("b", "d"): 17, ("c", "d"): 3}


@pytest.fixture
def line(tenant):
    tenant.cluster.add_nodes(sites(LINE))
    return tenant


def on(name):
    return {"nodeSelector": {"kubernetes.io/hostname": name}}


def test_pods_take_the_nearest_room_and_wait_rather_than_break_the_bound(line):
    line.create(deployment("p", 3, cpu=2, max_delay="node/a=4ms", backup="false"))

    assert sorted(line.bound("p", 2)) == ["a", "b"]
    assert line.event("NoRoom", "no capacity on the 2 nodes within 4 ms of node/a")


def test_several_bounds_hold_at_once(line):
    line.create(
        deployment("p", max_delay="node/a=19ms, node/d=5ms"), deployment("q", max_delay="node/a=5ms,node/d=5ms")
    )

    assert line.bound("p", 1) == ["c"]
    assert "No node is within all of" in line.waiting("q", "OutOfBounds")


def test_pods_wait_for_every_kind_of_anchor_and_start_when_it_is_placed(line):
    anchors = ("pod/db-0", "service/store", "statefulset/db", "deployment/web", "daemonset/ingest", "serving/mnist")
    near = {f"near-{anchor.partition('/')[0]}": anchor for anchor in anchors}
    line.create(*(deployment(name, max_delay=f"{anchor}=3ms") for name, anchor in near.items()))
    for name, anchor in near.items():
        assert anchor in line.waiting(name, "NoAnchor")

    line.create(
        service("store", selector={"app": "db"}, ports=[{"port": 80}]),
        stateful_set("db", 1, spec=on("d")),
        daemon_set("ingest", spec=on("d")),
        deployment("web", spec=on("d"), labels={"servingName": "mnist", "servingType": "tf-serving"}),
    )

    assert {name: line.bound(name, 1, timeout=15) for name in near} == {name: ["d"] for name in near}


@pytest.mark.slow
def test_a_daemon_set_with_a_bound_runs_within_it_and_says_why_not_elsewhere(line):
    warning = line.apply(daemon_set("ds", max_delay="node/a=5ms")).stderr
    assert "those outside its delay bound stay Pending" in warning

    assert sorted(line.bound("ds", 2)) == ["a", "b"]
    assert line.event("OutOfBounds", "only on its own node, and c is not within 5 ms of node/a: it is at 18 ms")


def test_an_anchors_rollout_stays_near_its_dependent_against_every_other_score(line):
    line.create(deployment("db", cpu=1, max_delay="node/a=30ms", backup="false", spec=on("d")))
    line.create(deployment("client", cpu="500m", max_delay="deployment/db=1ms", backup="false"))
    assert line.bound("client", 1) == ["d"]
    (old,) = line.pods("db")

    # Node a is the nearest, the emptiest, has no sibling, and is the one that the pod prefers.
    to_a = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": ["a"]}]}
    affinity = {
        "nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "preference": to_a}]}
    }
    smaller = template(cpu="500m")["spec"]
    line.patch(
        "Deployment", "db", {"spec": {"template": {"spec": smaller | {"nodeSelector": None, "affinity": affinity}}}}
    )

    def new_nodes():
        return [
            p["spec"]["nodeName"]
            for p in line.pods("db")
            if p["spec"].get("nodeName") and p["metadata"]["uid"] != old["metadata"]["uid"]
        ]

    assert wait_for(new_nodes, "the new pod's node") == ["d"]


def test_a_chain_settles_from_its_far_end(line):
    line.create(deployment("third", cpu=2, max_delay="deployment/second=14ms"))
    line.create(deployment("second", cpu=2, max_delay="deployment/first=4ms"))
    line.create(deployment("first", cpu=2, max_delay="node/a=1ms"))

    assert [line.bound(name, 1) for name in ("first", "second", "third")] == [["a"], ["b"], ["c"]]


def test_peers_bounds_every_pair_of_a_job(line):
    line.create(indexed_job("tight", 2, job="tight", cpu=2, max_delay="peers=3ms"))
    assert sorted(line.bound("tight", 2)) == ["c", "d"]

    line.create(indexed_job("none", 2, job="none", cpu=2, max_delay="peers=3ms"))
    assert "No nodes known to be within 3 ms of each other" in line.waiting("none", "OutOfBounds")


def test_a_job_on_nodes_with_no_topology_labels_is_packed_by_delay(line):
    line.create(indexed_job("w", 3, job="w", cpu=2))

    assert sorted(line.bound("w", 3)) == ["b", "c", "d"]


def test_manifests_for_the_original_edge_scheduler_run_unchanged(line):
    line.cluster.add_nodes([node("cloud", {"kubernetes.io/role": "cloud"}, cpu="1")])
    custom = {"schedulerName": "custom-scheduler"}

    line.create(
        deployment("follower", labels={"delay_leader": "1"}, spec=custom),
        deployment("leader", labels={"delay_c": "1"}, spec=custom),
        deployment("free", 3, cpu="100m", spec=custom),
    )

    assert line.bound("leader", 1) == line.bound("follower", 1) == ["c"]
    assert line.bound("free", 3) == ["cloud"] * 3


def test_a_hard_rule_that_nobody_would_enforce_is_refused(line):
    with pytest.raises(ApiError, match=r"closeknit\.io/max-delay cannot be enforced.*nodeName"):
        line.create(pod("p", max_delay="node/a=1ms", spec={"nodeName": "d"}))


def test_a_measurement_outranks_a_label_and_a_bound_that_stops_holding_is_reported(line):
    line.create(deployment("p", max_delay="node/a=2.5ms", spec=on("b")))
    assert "the nearest, b, is at 4 ms" in line.waiting("p", "OutOfBounds")

    line.api.create(node_delay("b", a=2500))
    line.bound("p", 1, timeout=15)
    wait_for(
        lambda: "a" in (line.api.get("ProbeSet", "anchors") or {"spec": {}})["spec"].get("addresses", {}), "probes"
    )
    line.api.patch("NodeDelay", "b", node_delay("b", a=2600))

    assert "no longer within 2.5 ms of node/a: the delay is 2.6 ms" in line.event("DelayBoundBroken")
    (extender,) = line.cluster.containers("extender")
    assert metric(extender, "closeknit_broken_bounds") == 1
    line.api.delete("NodeDelay", "b")


def test_a_deleted_nodes_readings_are_kept_only_while_it_is_an_anchor(line):
    line.create(deployment("p", max_delay="node/gone=5ms", backup="false"))
    line.waiting("p", "NoAnchor")
    for name in ("gone", "forgotten"):
        line.api.create(node_delay(name, age=timedelta(days=365), c=900))

    assert line.bound("p", 1) == ["c"]
    wait_for(lambda: not line.api.get("NodeDelay", "forgotten"), "the readings that nobody needs to go")
    assert line.api.get("NodeDelay", "gone")
    line.delete("Deployment", "p")
    wait_for(lambda: not line.api.get("NodeDelay", "gone"), "the last anchor's readings to go")


def test_a_node_that_is_down_but_not_yet_tainted_gets_no_pod(line):
    line.api.patch("Node", "a", {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}, None, "status")
    line.create(deployment("only", max_delay="node/a=1ms", spec=on("a"), cpu=3))  # shows when closeknit knows
    line.waiting("only", "NoNode")

    line.create(deployment("p", max_delay="node/a=5ms"))

    assert line.bound("p", 1) == ["b"]
