"""Priority, with the victims' own scheduler racing for the room."""

import pytest

from sandbox.kubelet import LINGER
from sandbox.waiting import wait_for
from tests.affinity_support import led
from tests.builders import deployment, indexed_job, pod, rack_affinity, racks, sites
from tests.e2e.scenes import evicted, fill
from tests.e2e.tenant import throughout

pytestmark = pytest.mark.versions


@pytest.fixture
def urgent(priority_class):
    return {"priorityClassName": priority_class(1000)}


def test_a_job_evicts_once_and_only_where_it_will_run(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))
    before = fill(tenant, 5)

    tenant.create(indexed_job("w", 3, job="w", gpus=1, within="rack", spec=urgent))

    assert sorted(tenant.bound("w", 3)) == evicted(tenant, before) == ["r2-0", "r2-1", "r2-2"]
    wait_for(lambda: len(tenant.events("Preempted")) == 3 and not tenant.own_pods("guard"), "the guards to go")
    assert tenant.overcommitted() == []


def test_a_job_stops_two_whole_jobs_and_not_one_task_each_of_four(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=4, r2=4))
    for slot in range(4):
        for rack in ("r1", "r2"):
            tenant.api.patch("Node", f"{rack}-{slot}", {"metadata": {"labels": {"slot": str(slot)}}})
        tenant.create(indexed_job(f"j{slot}", 2, job=f"j{slot}", gpus=1, spec={"nodeSelector": {"slot": str(slot)}}))
    for slot in range(4):
        tenant.bound(f"j{slot}", 2)

    tenant.create(indexed_job("w", 4, job="w", gpus=1, spec=urgent))

    taken = {int(name[-1]) for name in tenant.bound("w", 4)}
    assert len(taken) == 2
    assert [len(tenant.nodes_of(f"j{slot}")) for slot in range(4) if slot not in taken] == [2, 2]
    assert tenant.overcommitted() == []


def test_no_task_is_bound_until_the_victims_have_gone_and_free_nodes_stay_kept(tenant, urgent):
    tenant.cluster.add_nodes(racks(gpus=2, r1=2))
    fill(tenant, 1, annotations={LINGER: ""})
    (victim,) = tenant.pods("filler")

    tenant.create(indexed_job("w", 4, job="w", gpus=1, spec=urgent))

    tenant.waiting("w", "MakingRoom")
    tenant.event("FailedScheduling", "Insufficient")
    wait_for(lambda: len(tenant.pods("filler")) == 1, "a rival")
    throughout(lambda: tenant.nodes_of() == [], 1.5)
    tenant.api.delete("Pod", victim["metadata"]["name"], tenant.namespace, grace=0)
    tenant.bound("w", 4)
    assert tenant.overcommitted() == []


@pytest.mark.parametrize(("size", "keys", "reason"), [(5, {}, "NoRoom"), (3, {"within": "rack"}, "NoDomain")])
def test_a_job_that_would_still_not_fit_evicts_nobody(tenant, urgent, size, keys, reason):
    tenant.cluster.add_nodes(racks(r1=2, r2=2))
    before = fill(tenant, 4)

    tenant.create(indexed_job("w", size, job="w", gpus=1, spec=urgent, **keys))

    tenant.waiting("w", reason)
    throughout(lambda: evicted(tenant, before) == [], 1.5)


def test_a_disruption_budget_is_kept(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=3))
    before = fill(tenant, 3)
    kind, spec = "PodDisruptionBudget", {"minAvailable": 2, "selector": {"matchLabels": {"app": "filler"}}}
    tenant.create({"apiVersion": "policy/v1", "kind": kind, "metadata": {"name": "b"}, "spec": spec})
    wait_for(lambda: tenant.api.get(kind, "b", tenant.namespace)["status"]["disruptionsAllowed"] == 1, "the budget")

    tenant.create(indexed_job("w", 2, job="w", gpus=1, spec=urgent))

    tenant.waiting("w", "NoRoom")
    throughout(lambda: evicted(tenant, before) == [], 1)
    tenant.patch(kind, "b", {"spec": {"minAvailable": 1}})
    tenant.bound("w", 2)


def test_a_lone_pod_preempts_only_within_its_bound(tenant, urgent):
    tenant.cluster.add_nodes(sites({("a", "near"): 4, ("a", "far"): 40}, gpus=1))
    tenant.api.patch("Node", "a", {"spec": {"unschedulable": True}})
    before = fill(tenant, 2)

    tenant.create(pod("p", gpus=1, max_delay="node/a=10ms", labels={"app": "p"}, spec=urgent))

    assert tenant.bound("p", 1) == evicted(tenant, before) == ["near"]
    assert len(tenant.events("Preempted")) <= 1
    assert tenant.overcommitted() == []


def test_a_job_whose_affinity_cannot_be_met_evicts_nobody(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2))
    before = fill(tenant, 2)

    tenant.create(indexed_job("w", 2, job="w", gpus=1, spec=urgent | rack_affinity("podAffinity", "absent")))

    tenant.event("FailedScheduling", "preemption")
    throughout(lambda: evicted(tenant, before) == [], 2)


def test_a_job_whose_workers_follow_another_role_evicts_only_where_it_will_run(tenant, urgent):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))
    before = fill(tenant, 5)

    tenant.create(*led(1, 2, spec=urgent))

    assert sorted(tenant.bound("ps", 1) + tenant.bound("w", 2)) == evicted(tenant, before) == ["r2-0", "r2-1", "r2-2"]
    assert tenant.overcommitted() == []


def test_queued_pods_of_a_middle_priority_do_not_take_the_victims_room(tenant, urgent, priority_class):
    tenant.cluster.add_nodes(racks(r1=2))
    fill(tenant, 2)
    tenant.create(deployment("rival", 2, gpus=1, spec={"priorityClassName": priority_class(500, preempts=False)}))
    tenant.event("FailedScheduling", "Insufficient")

    tenant.create(indexed_job("w", 2, job="w", gpus=1, spec=urgent))

    tenant.bound("w", 2)
    assert tenant.nodes_of("rival") == []
