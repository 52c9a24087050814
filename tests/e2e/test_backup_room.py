"""Backup room through routine work and between tenants, with the real schedulers and controllers."""

import pytest

from sandbox.waiting import wait_for
from tests.builders import deployment, sites, stateful_set
from tests.e2e.scenes import NEAR, covered, crowd, fail
from tests.e2e.tenant import condition, throughout
from tests.slow import slow
from webhook.model import keys

LINGER = "sandbox.closeknit.test/linger"
ON_B = {"nodeSelector": {"kubernetes.io/hostname": "b"}}


def full_pair(tenant, workload):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(workload)
    assert covered(tenant, "p", 1) == [("a", "b")]
    crowd(tenant)


def stop_slowly(tenant, stop):
    """The old pod takes until its room is guarded, as one with a grace period does. Returns its UID."""
    (old,) = (pod["metadata"] for pod in tenant.pods("p"))
    tenant.patch("Pod", old["name"], {"metadata": {"annotations": {LINGER: "1"}}})
    stop(old["name"])
    wait_for(lambda: is_guarded(tenant, "a"), "its room to be guarded")
    throughout(lambda: tenant.nodes_of("crowd") == [], 0.5)
    tenant.patch("Pod", old["name"], {"metadata": {"annotations": {LINGER: None}}})
    wait_for(lambda: {pod["metadata"]["uid"] for pod in tenant.pods("p")} - {old["uid"]}, "its successor")


def is_guarded(tenant, node):
    return any(guard["status"].get("nominatedNodeName") == node for guard in tenant.own_pods("guard"))


def reason(tenant, name="BackedUp"):
    return (condition(tenant.pods("p")[0], name) or {}).get("reason")


def assert_has_both_nodes(tenant):
    assert covered(tenant, "p", 1) in ([("a", "b")], [("b", "a")])
    wait_for(lambda: not tenant.own_pods("guard"), "the guards to go")
    assert (tenant.nodes_of("crowd"), tenant.overcommitted()) == ([], [])


@pytest.mark.parametrize("how", ["StatefulSet", slow("Recreate"), slow("delete")])
def test_a_restarted_pod_runs_again_and_is_backed_up_with_pods_queued(tenant, how):
    strategy = {"strategy": {"type": "Recreate"}} if how == "Recreate" else {}
    made = (stateful_set if how == "StatefulSet" else deployment)("p", 1, cpu=2, max_delay=NEAR, extra=strategy)
    full_pair(tenant, made)

    def roll(_):
        tenant.patch(made["kind"], "p", {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})

    stop_slowly(tenant, (lambda name: tenant.delete("Pod", name)) if how == "delete" else roll)

    assert_has_both_nodes(tenant)


@pytest.mark.slow
def test_both_rooms_outlast_a_drain_of_each_node(tenant):
    full_pair(tenant, deployment("p", cpu=2, max_delay=NEAR))

    for node in "ba":
        tenant.cluster.kubectl("drain", node, "--timeout=30s")
        wait_for(lambda node=node: is_guarded(tenant, node) and tenant.nodes_of("p"), "the drained node to be guarded")
        wait_for(lambda: reason(tenant) == "BackupUnavailable", "the pod to say so")
        throughout(lambda: tenant.nodes_of("crowd") == [], 0.5)
        tenant.cluster.kubectl("uncordon", node)

        assert_has_both_nodes(tenant)


@pytest.mark.slow
def test_a_drained_nodes_backup_room_outlasts_a_restart_of_the_default_scheduler(tenant):
    def touched():
        return [guard["metadata"]["annotations"].get(keys.RETRY) for guard in tenant.own_pods("guard")]

    full_pair(tenant, deployment("p", cpu=2, max_delay=NEAR))
    tenant.cluster.kubectl("drain", "b", "--timeout=30s")
    wait_for(lambda: is_guarded(tenant, "b") and reason(tenant) == "BackupUnavailable", "the node to be guarded")

    tenant.cluster.start_scheduler()
    before = touched()
    wait_for(lambda: touched() != before, "the guard to be touched", 30)
    tenant.cluster.kubectl("uncordon", "b")

    assert_has_both_nodes(tenant)


def test_backup_room_yields_to_a_higher_priority_and_is_won_back_from_a_lower_one(tenant, priority_class):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("low", 3, cpu=1, spec=ON_B))
    tenant.bound("low", 2)

    tenant.create(deployment("p", cpu=2, max_delay=NEAR, spec={"priorityClassName": priority_class(5)}))
    assert covered(tenant, "p", 1) == [("a", "b")]
    assert "by the backup room of pod" in tenant.event("Preempted")
    tenant.create(deployment("high", cpu=2, spec=ON_B | {"priorityClassName": priority_class(9)}))

    assert tenant.bound("high", 1) == ["b"]
    wait_for(lambda: reason(tenant) == "NoBackup", "the pod to say so")
    assert (tenant.nodes_of("p"), tenant.overcommitted()) == (["a"], [])


@pytest.mark.slow
def test_a_budget_does_not_keep_a_pod_on_a_failed_node(tenant):
    full_pair(tenant, deployment("p", cpu=2, max_delay=NEAR))
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "p"}}}
    tenant.create({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "p"}, "spec": spec})

    fail(tenant, "a")

    wait_for(lambda: tenant.nodes_of("p") == ["b"], "the replacement")
    assert "node a has failed" in tenant.event("FailedOver")


@pytest.mark.slow
def test_a_pod_whose_bound_stays_broken_is_moved(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2, ("a", "c"): 3}))
    tenant.api.patch("Node", "a", {"spec": {"unschedulable": True}})
    tenant.create(deployment("p", cpu=2, max_delay=NEAR, move_after="1s"))
    assert covered(tenant, "p", 1) == [("b", "c")]
    crowd(tenant)

    tenant.api.patch("Node", "b", {"metadata": {"labels": {"rtt-40": "a"}}})

    wait_for(lambda: tenant.nodes_of("p") == ["c"] and reason(tenant, "WithinBounds") == "Holds", "the move")
    assert "out of its bounds" in tenant.event("Moved")
    assert tenant.overcommitted() == []
