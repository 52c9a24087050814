"""The chart with `scheduler.preemption: false`, on a control plane of its own."""

import pytest

from sandbox.cluster import Cluster
from sandbox.paths import SCRIPTS
from sandbox.ports import free_port
from tests.builders import indexed_job, pod, racks
from tests.e2e.scenes import evicted, fill
from tests.e2e.tenant import Tenant, throughout
from webhook.extender.config import default_scheduler

HIGH = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 1000}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["second", "default"])
def test_neither_a_job_nor_a_lone_pod_evicts_and_both_say_why(mode):
    with Cluster() as cluster:
        cluster.install({"scheduler": {"mode": mode, "replicas": 1, "preemption": False}, "webhook": {"replicas": 1}})
        if mode == "default":  # the sandbox has no control-plane node for the chart's extender
            address = f"127.0.0.1:{free_port()}"
            flags = ["--listen", address, "-n", "closeknit", "--no-preemption"]
            cluster.spawn("extender", [SCRIPTS / "closeknit", "extender", *flags])
            cluster.start_scheduler(default_scheduler(f"http://{address}", None, ""))
        cluster.api.create(HIGH)
        cluster.add_nodes(racks(r1=2))
        tenant, urgent = Tenant(cluster), {"priorityClassName": "high"}
        before = fill(tenant, 2)

        tenant.create(indexed_job("w", 1, job="w", gpus=1, spec=urgent))
        tenant.create(pod("p", gpus=1, labels={"app": "p"}, spec=urgent | {"schedulerName": "closeknit"}))

        for app in ("w", "p"):
            assert "preemption is turned off" in tenant.waiting(app, "NoRoom")
        throughout(lambda: evicted(tenant, before) == [], 2)
        tenant.delete("Deployment", "filler")
        tenant.bound("w", 1)
        tenant.bound("p", 1)
