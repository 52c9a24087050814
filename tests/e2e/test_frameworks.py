"""PyTorch's and JAX's variables and defaults, through the real API server and its admission policies."""

import pytest

from sandbox.waiting import wait_for
from tests.builders import indexed_job, racks
from tests.e2e.test_lifecycle import finish, running, stored
from tests.slow import slow
from tests.training_support import env
from tests.views_support import shown

pytestmark = pytest.mark.versions


@pytest.mark.parametrize(
    ("framework", "rank", "leader", "port"),
    [("pytorch", "RANK", "MASTER_ADDR", ""), slow("jax", "JAX_PROCESS_ID", "JAX_COORDINATOR_ADDRESS", ":6666")],
)
def test_workers_wait_for_their_master_and_restart_with_it(tenant, framework, rank, leader, port):
    tenant.cluster.add_nodes(racks(r1=3))
    shared = {"job": "j", "roles": "master,worker", "framework": framework, "gpus": 1}
    tenant.create(indexed_job("w", 2, **shared))
    wait_for(lambda: len(tenant.pods("w")) == 2, "the gated workers")

    tenant.create(indexed_job("m", 1, role="master", **shared))
    tasks = [*running(tenant, "m", 1, attempt=0), *running(tenant, "w", 2, attempt=0)]

    assert [env(made)[rank] for made in tasks] == ["0", "1", "2"]
    assert {env(made)[leader] for made in tasks} == {f"m-0.j-tasks.{tenant.namespace}.svc{port}"}
    assert [made["spec"]["nodeName"] for made in tasks] == ["r1-0", "r1-1", "r1-2"]
    [job] = shown("jobs", "-n", tenant.namespace, "--kubeconfig", str(tenant.cluster.kubeconfig))
    assert (job["framework"], job["restart"], job["tfConfig"]) == (framework, "job", "Current")
    assert [task["rank"] for task in job["tasks"]] == [0, 1, 2]

    finish(tenant, tasks[2])
    running(tenant, "m", 1, attempt=1)
    running(tenant, "w", 2, attempt=1)
    assert stored(tenant, "m")["restarts"] == 1
