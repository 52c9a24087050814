"""The agents and the extender together, in simulated time, on sites of three nodes."""

import pytest

from benchmarks.bounded.fleet import Fleet, site_nodes
from benchmarks.bounded.rig import plain
from webhook.model.measurements import MAX_ANCHORS, REFRESH_SECONDS, STALE_SECONDS
from webhook.scheduling.probing.planner import ProbePlanner

FEW = MAX_ANCHORS + 6  # sites: just too many for the ProbeSet


def anchored(sites, **options):
    """Each site's first node is an anchor, to a pod on its second."""
    fleet = Fleet(sites, **options)
    for site in range(sites):
        fleet.deploy(site)
    return fleet


def all_measured(fleet, sites):
    return lambda: all(fleet.is_measured(f"s{site}-0") for site in range(sites))


def measured(sites=FEW):
    fleet = anchored(sites)
    assert fleet.seconds_until(all_measured(fleet, sites), 120) <= 120
    return fleet


def unmeasured(fleet, namespace="default"):
    with fleet.scheduler.probing() as probing:
        return {workload.name for workload in probing.unmeasured() if workload.namespace == namespace}


def stays(fleet, holds, seconds):
    return fleet.seconds_until(lambda: not holds(), seconds) > seconds


def flood(fleet):
    """Pending pods of another tenant name every node that is no anchor yet."""
    for site in range(FEW):
        fleet.bound_pod(f"p{site}", f"node/s{site}-1=5ms,node/s{site}-2=5ms", namespace="other")


@pytest.mark.parametrize(("sites", "seconds"), [(FEW, 60), pytest.param(200, STALE_SECONDS, marks=pytest.mark.slow)])
def test_every_site_is_found_with_no_labels_and_stays_measured_at_a_bounded_cost(sites, seconds):
    fleet = anchored(sites)
    assert len(unmeasured(fleet)) == sites

    assert fleet.seconds_until(all_measured(fleet, sites), 180) <= 180
    assert stays(fleet, all_measured(fleet, sites), seconds)

    assert not unmeasured(fleet)
    assert fleet.most["probes"] <= MAX_ANCHORS + 2
    assert fleet.most["peers"] == 2
    assert max(fleet.writes.values()) <= 7 + fleet.now / (0.8 * REFRESH_SECONDS)


def test_a_label_for_each_site_spares_the_wait_for_a_turn():
    fleet = anchored(130, labels=lambda site: {"topology.kubernetes.io/zone": f"z{site}"})

    assert fleet.seconds_until(all_measured(fleet, 130), 40) <= 40


def test_a_new_anchor_and_a_new_node_are_measured_within_a_minute():
    fleet = measured()
    fleet.run(40)

    fleet.bound_pod("new", "node/s5-2=5ms")
    fleet.add_node("late", site=9)

    assert fleet.seconds_until(lambda: fleet.is_measured("s5-2") and fleet.known_delay("late", "s9-0"), 60) <= 60


@pytest.mark.slow
def test_a_pod_that_is_left_with_only_far_anchor_pods_is_measured_as_too_far():
    fleet = Fleet(FEW)
    template = plain("10m") | {"metadata": {"labels": {"servingName": "cam"}}}
    cameras = [fleet.pod(f"cam-{site}", template, f"s{site}-0") for site in range(FEW)]
    fleet.bound_pod("p", "serving/cam=5ms", "s9-1")
    assert fleet.seconds_until(lambda: not unmeasured(fleet), 120) <= 120
    fleet.run(40)

    fleet.scheduler.see_pod(cameras[9], None)

    assert stays(fleet, lambda: unmeasured(fleet) == {"p"}, 300)  # a near one may yet have its turn
    assert fleet.seconds_until(lambda: not unmeasured(fleet), 90) <= 90
    assert stays(fleet, lambda: not unmeasured(fleet), 60)


@pytest.mark.slow
def test_pairs_in_use_follow_their_links_and_outlast_a_restart_and_their_anchor():
    fleet = measured()
    fleet.planner = ProbePlanner()
    fleet.set_link("s1-0", "s1-1", 40_000)
    fleet.set_link("s2-0", "s2-2", None)
    fleet.power_off("s3-0")

    fleet.run(STALE_SECONDS + 60)
    assert fleet.known_delay("s1-0", "s1-1") == pytest.approx(40_000, abs=50)
    assert fleet.known_delay("s2-0", "s2-2") is None
    assert fleet.is_measured("s3-0")
    assert not unmeasured(fleet)

    fleet.set_link("s2-0", "s2-2", 1000)
    assert fleet.seconds_until(lambda: fleet.is_measured("s2-0"), 40) <= 40


def test_another_tenants_pending_pods_crowd_out_neither_old_anchors_nor_new():
    fleet = Fleet(FEW)
    fleet.bound_pod("old", "node/s0-0=5ms", "s0-1")
    fleet.run(40)

    flood(fleet)
    assert stays(fleet, lambda: fleet.is_measured("s0-0"), 10)
    fleet.bound_pod("new", "node/s1-0=5ms")
    assert stays(fleet, lambda: fleet.is_measured("s0-0"), 80)

    assert fleet.is_measured("s1-0")


@pytest.mark.slow
def test_a_pod_placed_far_out_in_a_wide_bound_stays_measured_when_the_turn_ends():
    fleet = measured()
    fleet.bound_pod("waits", "node/s0-2=1s")
    farthest = max(
        (name for site in range(FEW) for name in site_nodes(site)), key=lambda n: fleet.true_delay(n, "s0-2")
    )
    assert fleet.seconds_until(lambda: fleet.known_delay(farthest, "s0-2"), 90) <= 90

    fleet.bound_pod("far", "node/s0-2=1s", farthest)
    flood(fleet)

    assert stays(fleet, lambda: fleet.known_delay(farthest, "s0-2"), STALE_SECONDS + 120)


@pytest.mark.slow
def test_agents_of_the_last_release_keep_running_pods_measured_while_anchors_take_turns():
    fleet = anchored(FEW)
    flood(fleet)
    for name in (name for site in range(0, FEW, 20) for name in site_nodes(site)):
        fleet.agents[name].is_old = True

    assert fleet.seconds_until(lambda: not fleet.pending, 180) <= 180
    assert stays(fleet, lambda: not unmeasured(fleet), STALE_SECONDS + 240)
