"""Groups of tasks that each keep to a rack, through the real kube-scheduler."""

import pytest

from sandbox.waiting import wait_for
from tests.builders import indexed_job, pod, racks, stateful_set
from tests.training_support import job_set, jobs_of

PAIRS = {"job": "w", "gpus": 1, "group_within": "rack", "group_size": 2}


def racks_of(nodes):
    return "".join(name[0] for name in nodes)


def test_each_stage_of_a_pipeline_waits_for_a_rack_and_gets_one(tenant):
    tenant.cluster.add_nodes(racks(gpus=4, a=3, b=3, c=3, d=2))
    tenant.create(pod("squatter", gpus=4, spec={"nodeName": "d-0"}))
    stage = {"job": "pp", "roles": "worker=8", "gpus": 4, "group_within": "rack"}

    tenant.create(*(indexed_job(f"pp{number}", 2, first_index=2 * number, **stage) for number in range(4)))

    assert "needs 4 groups of 2 pods, each in one rack; there is capacity for 3" in tenant.waiting("pp0", "NoDomain")
    assert tenant.nodes_of() == ["d-0"]
    tenant.delete("Pod", "squatter")
    assert [racks_of(tenant.bound(f"pp{number}", 2)) for number in range(4)] == ["aa", "bb", "cc", "dd"]


@pytest.mark.slow
def test_each_job_of_a_jobset_entry_gets_a_rack(tenant):
    tenant.cluster.add_nodes(racks(gpus=4, a=4, b=4, c=4, d=4))

    tenant.create(*jobs_of(job_set("pp", {"stage": (4, 3, {"job": "pp", "gpus": 4, "group_within": "rack"})})))

    assert racks_of(tenant.bound(None, 12)) == "aaabbbcccddd"


@pytest.mark.slow
def test_pods_that_come_one_by_one_keep_to_their_groups_and_a_replaced_one_returns(tenant):
    tenant.cluster.add_nodes(racks(a=1, b=3, c=3))
    extra = {"podManagementPolicy": "OrderedReady", "ordinals": {"start": 1}}
    tenant.create(stateful_set("w", 4, extra=extra, **PAIRS))
    nodes = tenant.bound("w", 4)
    assert racks_of(nodes) == "bbcc"

    tenant.cluster.kubectl("cordon", nodes[3])
    tenant.delete("Pod", "w-4")

    moved = wait_for(lambda: len(now := tenant.nodes_of("w")) == 4 and now != nodes and now, "the task to return", 30)
    assert racks_of(moved) == "bbcc"


@pytest.mark.slow
def test_a_size_that_does_not_divide_is_refused_at_apply_but_a_scale_still_places_its_pods(tenant):
    tenant.cluster.add_nodes(racks(a=2, b=2))

    refused = tenant.apply(stateful_set("w", 3, **PAIRS), check=False)
    assert "expected it to divide the size of StatefulSet w, which is 3" in refused.stderr

    tenant.apply(stateful_set("w", 2, **PAIRS))
    tenant.bound("w", 2)
    tenant.cluster.kubectl("scale", "-n", tenant.namespace, "statefulset/w", "--replicas=3")
    assert racks_of(tenant.bound("w", 3)) == "aab"
