"""`closeknit cleanup` on an API server that has pods with closeknit's conditions, and no closeknit."""

import pytest

from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import pod
from tests.e2e.tenant import Tenant
from tests.views_support import said
from webhook.model import keys

READY = {"type": "Ready", "status": "True"}
CLAIMS = [
    said("BackedUp", True, "Covered", "Backup room is kept on node b."),
    said("ReplacementRoom", True, "NodeLost", "Capacity for its replacement is reserved on node b."),
    said("WithinBounds", True, "Holds"),
]
PLANNED = said("Planned", True, "Planned", "Planned on node a.")
EXTENDER = {"app.kubernetes.io/name": "closeknit", keys.COMPONENT: "scheduler"}


@pytest.mark.slow
def test_conditions_go_even_if_an_extender_writes_them_again_before_it_stops():
    with Cluster(kubelet=False) as cluster:
        tenant, on_a = Tenant(cluster), {"nodeName": "a"}

        def write(name, *conditions):
            tenant.patch("Pod", name, {"status": {"conditions": [READY, *conditions]}}, "status")

        def types(name):
            return [each["type"] for each in tenant.api.get("Pod", name, tenant.namespace)["status"]["conditions"]]

        nodes = {keys.BACKUP_NODE: "b", keys.REPLACEMENT_NODE: "b", "a.test/own": "kept"}
        cluster.add_nodes([node("a")])
        tenant.create(
            pod("near", annotations=nodes, spec=on_a | {"schedulerName": keys.SCHEDULER}),
            pod("task", job="j", spec=on_a),
            pod("extender", labels=EXTENDER, spec=on_a),
        )
        write("near", PLANNED, *CLAIMS)
        write("task", said("Planned", True, keys.GIVING_BACK))

        cleanup = cluster.spawn("cleanup", ["closeknit", "cleanup"])
        wait_for(lambda: types("task") == ["Ready"], "the first pass", 60)
        write("near", PLANNED, *CLAIMS)
        tenant.api.delete("Pod", "extender", tenant.namespace, 0)

        assert cleanup.wait() == 0
        assert types("near") == ["Ready", keys.PLACEMENT_CONDITION]
        assert tenant.api.get("Pod", "near", tenant.namespace)["metadata"]["annotations"] == {"a.test/own": "kept"}
        assert cleanup.log.read_text().count(f"/near no longer has {keys.BACKUP_CONDITION}, ") == 2
