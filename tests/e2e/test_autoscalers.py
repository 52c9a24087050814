"""However a job has come to lack capacity, an autoscaler sees how many nodes it needs, and the job starts on them."""

import os
import signal

import pytest

from sandbox.kubelet import LINGER
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.autoscaler_support import is_spared, scale_up, wait_for_demand
from tests.builders import BLOCK, GPU, RACK, deployment, indexed_job, racks, sites, stateful_set
from tests.e2e.scenes import NEAR, covered, fill, resume
from tests.e2e.tenant import frozen
from tests.views_support import shown

TEMPLATE = node("template", {BLOCK: "b1", RACK: "r1"}, gpus=1)
ORDERED = {"podManagementPolicy": "OrderedReady"}


def starts(tenant, size):
    tenant.bound("w", size, timeout=45)
    wait_for_demand(tenant, TEMPLATE, 0)


def lose(tenant, name):
    """As a cloud takes a spot node."""
    tenant.api.delete("Node", name)
    for made in tenant.pods():
        if made["spec"].get("nodeName") == name:
            tenant.api.delete("Pod", made["metadata"]["name"], tenant.namespace, grace=0)


def test_a_job_gets_the_nodes_that_it_lacks_and_keeps_them(tenant):
    tenant.cluster.add_nodes(racks(r1=1))
    tenant.create(indexed_job("w", 3, job="w", gpus=1))
    tenant.waiting("w", "NoRoom")

    scale_up(tenant, TEMPLATE, 2)

    starts(tenant, 3)
    assert all(map(is_spared, tenant.pods("w")))


def test_a_delay_bound_pod_and_its_backup_room_are_spared_but_can_be_drained(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 2}))
    tenant.create(deployment("p", cpu=2, max_delay=NEAR))
    assert covered(tenant, "p", 1) == [("a", "b")]
    assert [is_spared(made) for made in (*tenant.pods("p"), *tenant.own_pods("placeholder"))] == [True, True]

    tenant.cluster.kubectl("drain", "a")

    wait_for(lambda: tenant.nodes_of("p") == ["b"], "the replacement", 30)
    wait_for_demand(tenant, TEMPLATE, 0)


@pytest.mark.slow
def test_a_job_that_waits_for_quota_asks_for_nodes_only_once_it_has_it(tenant):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}}
    tenant.create(quota | {"spec": {"hard": {f"requests.{GPU}": "1"}}})
    wait_for(lambda: tenant.api.get("ResourceQuota", "q", tenant.namespace)["status"], "the quota to count")
    tenant.create(indexed_job("w", 2, job="w", gpus=1))
    tenant.event("FailedCreate", "ResourceQuota q")
    assert not tenant.pods("w")

    tenant.patch("ResourceQuota", "q", {"spec": {"hard": {f"requests.{GPU}": "2"}}})

    scale_up(tenant, TEMPLATE, 2)
    starts(tenant, 2)


@pytest.mark.slow
@pytest.mark.parametrize("restart", ["job", "task"])
def test_a_job_that_has_lost_a_node_and_released_the_rest_asks_for_one(tenant, restart):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.create(stateful_set("w", 3, job="w", gpus=1, restart=restart))
    tenant.bound("w", 3)

    lose(tenant, "r1-0")
    wait_for(lambda: len(tenant.pods("w")) == 3 and not tenant.nodes_of("w"), "the job to have no node", 45)

    scale_up(tenant, TEMPLATE, 1)
    starts(tenant, 3)


@pytest.mark.slow
def test_a_preemption_that_falls_through_leaves_no_guard_to_count(tenant, priority_class):
    tenant.cluster.add_nodes(racks(r1=2))
    fill(tenant, 1, annotations={LINGER: ""})
    taken = tenant.nodes_of("filler")[0]
    tenant.create(indexed_job("w", 2, job="w", gpus=1, spec={"priorityClassName": priority_class(1000)}))
    tenant.event("Preempted")
    assert {is_spared(guard) for guard in tenant.own_pods("guard")} == {True}

    tenant.delete("Deployment", "filler")
    wait_for(lambda: not tenant.pods("filler"), "the victim's replacement to go")
    tenant.api.delete("Node", taken)

    scale_up(tenant, TEMPLATE, 1)
    starts(tenant, 2)


@pytest.mark.slow
def test_a_plan_that_is_lost_while_the_extender_restarts_leaves_no_nomination(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(indexed_job("w", 3, job="w", gpus=1))
    tenant.waiting("w", "NoRoom")
    (extender,) = tenant.cluster.containers("extender")

    with frozen(extender):  # as if it had just planned the job, with a node that has gone since
        for slot, made in enumerate(tenant.pods("w")):
            tenant.patch("Pod", made["metadata"]["name"], {"status": {"nominatedNodeName": f"r1-{slot}"}}, "status")
        os.killpg(extender.pid, signal.SIGKILL)

    scale_up(tenant, TEMPLATE, 1)
    starts(tenant, 3)


def stand_ins(tenant):
    return {made["metadata"]["uid"] for made in tenant.own_pods("guard")}


def test_an_ordered_set_gets_nodes_for_the_pods_that_it_has_yet_to_make(tenant):
    taint = {"key": "example.com/gpu", "effect": "NoSchedule"}
    template = node("template", {"pool": "gpu"}, gpus=1, taints=[taint])
    rule = {"matchExpressions": [{"key": "pool", "operator": "Exists"}]}
    rules = {
        "nodeSelector": {"pool": "gpu"},
        "tolerations": [taint | {"operator": "Exists"}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [rule]}}},
    }
    tenant.cluster.add_nodes([node("old", {"pool": "gpu"}, gpus=1), node("other", gpus=4)])
    tenant.create(stateful_set("w", 3, job="w", gpus=1, spec=rules, extra=ORDERED | {"minReadySeconds": 3600}))

    scale_up(tenant, template, 2)

    tenant.bound("w", 1)
    wait_for_demand(tenant, template, 0)
    kept = tenant.own_pods("guard")
    assert [made["spec"]["affinity"] for made in kept] == [rules["affinity"]] * 2, "the empty nodes still look needed"
    resume(tenant)
    tenant.bound("w", 3)
    wait_for(lambda: not stand_ins(tenant), "the stand-ins to go")


def test_the_stand_ins_of_pods_with_a_host_port_need_a_node_each_and_go_with_their_job(tenant, here):
    template = node("template", {"pool": "new"})
    rules = {"hostNetwork": True, "nodeSelector": {"pool": "new"}}
    tenant.create(stateful_set("w", 3, job="w", cpu=1, spec=rules, extra=ORDERED))

    wait_for_demand(tenant, template, 3)

    name = tenant.own_pods("guard")[0]["metadata"]["name"]
    said = shown("explain", name, *here, "-n", "closeknit", status=None)
    assert (said["reason"], f"pod {tenant.namespace}/w-" in said["why"]) == ("StandIn", True)
    tenant.delete("StatefulSet", "w")
    wait_for(lambda: not stand_ins(tenant), "the stand-ins to go")
