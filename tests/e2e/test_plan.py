"""`closeknit plan` against what a real cluster then does."""

import json
import random

import pytest

from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.affinity_support import random_job, random_nodes
from tests.builders import BLOCK, RACK, deployment, indexed_job, pod, racks, sites, stateful_set
from tests.e2e.tenant import condition
from tests.plan_support import Planned, listed, run
from tests.slow import seeds
from tests.training_support import env


def live(tenant, *objects):
    return Planned(*objects, flags=["--live", "--kubeconfig", tenant.cluster.kubeconfig, "-n", tenant.namespace])


def answers(pairs):
    """By task, since a Job's pods have random names."""
    return {(made["POD_TASK"], made["POD_INDEX"]): (made["POD_COUNT"], made["TF_CONFIG"], on) for made, on in pairs}


def fragmented(tenant, rng):
    nodes = [
        node(f"n{block}{rack}{slot}", {BLOCK: f"b{block}", RACK: f"r{rack}"}, gpus=4)
        for block in range(2)
        for rack in range(3)
        for slot in range(3)
    ]
    rng.choice(nodes)["spec"]["unschedulable"] = True
    rng.choice(nodes)["spec"]["taints"] = [{"key": "a.test/kept", "effect": "NoSchedule"}]
    tenant.cluster.add_nodes(nodes)
    names = [made["metadata"]["name"] for made in nodes]
    tenant.create(*(pod(f"on-{on}", gpus=rng.randint(1, 4), spec={"nodeName": on}) for on in rng.sample(names, 10)))


ROLES = {"job": "j", "roles": "chief,worker,ps=2", "within": "block"}
JOBS = {
    "roles": [
        pod("chief", role="chief", gpus=1, **ROLES),
        indexed_job("w", 5, gpus=2, **ROLES),
        stateful_set("ps", 2, role="ps", cpu=5, port=3333, **ROLES),
    ],
    "ordered": [stateful_set("w", 6, job="j", gpus=3, extra={"podManagementPolicy": "OrderedReady"})],
}


@pytest.mark.parametrize("name", JOBS)
def test_plan_and_the_real_scheduler_give_the_same_variables_and_nodes(tenant, name):
    fragmented(tenant, random.Random(name))
    saved = tenant.cluster.kubectl("get", "nodes,pods", "-A", "-o", "yaml").stdout
    result = run("-f", "-", "-o", "json", "-n", tenant.namespace, stdin=f"{saved}---\n{listed(JOBS[name])}")
    planned = json.loads(result.stdout)["pods"]
    assert (result.exit_code, "Warning" in result.stderr) == (0, False)
    assert list(live(tenant, *JOBS[name]).pods.values()) == planned

    tenant.apply(*JOBS[name])

    def placed():
        tasks = [
            made for made in tenant.api.list("Pod", tenant.namespace, "closeknit.io/job") if "nodeName" in made["spec"]
        ]
        return len(tasks) == len(planned) and tasks

    real = wait_for(placed, "the job to be placed", 60)
    assert answers((env(made), made["spec"]["nodeName"]) for made in real) == answers(
        (made["env"], made["node"]) for made in planned
    )


def test_live_foresees_bounds_backups_and_waits_and_changes_nothing(tenant):
    tenant.cluster.add_nodes(sites({("a", "b"): 4, ("a", "c"): 18}))
    alias = {"schedulerName": "custom-scheduler"}  # known only from the installation's settings
    near, far = (
        deployment("near", cpu=1, labels={"delay_a": "5"}, spec=alias),
        indexed_job("far", 4, job="far", cpu=2, max_delay="node/c=1ms"),
    )

    plan = live(tenant, near, far)

    assert (plan.status, tenant.pods()) == (1, [])
    tenant.apply(near, far)
    assert tenant.bound("near", 1) == plan.of("near") == ["a"]
    assert tenant.waiting("far", "NoRoom") == plan.reason("far")
    backed = wait_for(lambda: condition(tenant.pods("near")[0], "BackedUp"), "backup room", 30)
    assert (backed["message"], plan.of("near", "backup")) == (
        "Backup room is kept on node b.",
        [{"node": "b", "reason": None}],
    )
    assert live(tenant, near).pods == {}


def test_live_scales_a_running_job_and_knows_the_clusters_classes_and_limits(tenant):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))
    tenant.apply(stateful_set("w", 2, job="w", gpus=1, cpu=0.5, within="block"))
    first = tenant.bound("w", 2)
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "9"}}]}
    tenant.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "l"}, "spec": limits})
    grown = stateful_set("w", 3, job="w", gpus=1, cpu=0.5, within="block")

    plan = live(tenant, grown, indexed_job("big", 1, job="big"), pod("odd", spec={"priorityClassName": "absent"}))

    assert "each with cpu 9" in plan.reason("big")
    assert "there is no PriorityClass absent" in plan.reason("odd")
    assert "the variables of 2 of its running pods would be out of date" in plan.stderr
    tenant.apply(grown)
    assert tenant.bound("w", 3) == first + plan.of("w")
    assert [env(tenant.pods("w")[2])] == plan.of("w", "env")


@pytest.mark.parametrize("seed", seeds(6, quick=2))
def test_a_random_job_with_affinity_starts_whole_exactly_if_plan_says_so(tenant, seed):
    rng = random.Random(seed)
    nodes, workloads = random_nodes(rng, 5, taints=False), random_job(rng)
    tenant.cluster.add_nodes(nodes)
    planned = [made["node"] for made in Planned(*nodes, *workloads).pods.values()]

    tenant.apply(*workloads)

    if all(planned):
        tenant.bound(None, len(planned))
    else:
        waits = ("NoRoom", "NoDomain")
        wait_for(lambda: any((condition(p, "Planned") or {}).get("reason") in waits for p in tenant.pods()), "a wait")
        assert tenant.nodes_of() == []
