"""The views on a real cluster in which nodes fail, and backup room keeps other pods out."""

import pytest

from sandbox.kubelet import LINGER
from sandbox.waiting import wait_for
from tests.builders import deployment, racks, service, sites, stateful_set
from tests.e2e.scenes import NEAR, covered, fail
from tests.e2e.tenant import condition
from tests.views_support import rows, run, shown


def explained(name, here):
    return " ".join(run("explain", name, *here).stdout.split())


def test_a_database_on_a_dead_node_is_what_its_clients_are_told_about(tenant, here):
    tenant.cluster.add_nodes(sites({("a", "b"): 4}))
    tenant.create(stateful_set("db", 1, cpu=1, max_delay=NEAR, annotations={LINGER: ""}))
    tenant.create(service("db", selector={"app": "db"}, clusterIP="None"))
    assert covered(tenant, "db", 1) == [("a", "b")]

    fail(tenant, "a")
    wait_for(lambda: condition(tenant.pods("db")[0], "ReplacementRoom"), "the extender to see the failure")
    tenant.create(deployment("client", max_delay="service/db=5ms"))
    tenant.waiting("client", "NoAnchor")

    client, database = explained("deployment/client", here), explained("statefulset/db", here)
    listed = {row["POD"]: row for row in rows(run("delays", *here).stdout)}
    assert "service/db db-0 a NodeLost <none>" in client
    assert "Pod db-0 of service/db is on it. It will not be replaced until" in client
    assert "Replacement: It will not be replaced until" in database
    assert (listed["db-0"]["DELAY"], listed["db-0"]["BACKUP"]) == ("NodeLost", "<none>")


@pytest.mark.slow
def test_an_ordinary_pod_is_told_of_backup_room_and_the_advice_works(tenant, here, priority_class):
    tenant.cluster.add_nodes(sites({("a", "b"): 4}))
    tenant.create(deployment("near", cpu=2, max_delay=NEAR))
    covered(tenant, "near", 1)
    on_b = {"nodeSelector": {"kubernetes.io/hostname": "b"}}
    tenant.create(deployment("batch", cpu=1, spec=on_b))
    tenant.event("FailedScheduling", "Insufficient cpu")

    told = wait_for(lambda: (said := shown("explain", "deploy/batch", *here))["reason"] and said, "its condition")

    assert told["nearestMiss"].endswith(f"of priority 0 that is kept for Deployment {tenant.namespace}/near.")
    assert told["changes"][0].startswith("Give it a PriorityClass above 0")
    tenant.patch("Deployment", "batch", {"spec": {"template": {"spec": {"priorityClassName": priority_class(1)}}}})
    assert tenant.bound("batch", 1) == ["b"]


@pytest.mark.slow
def test_a_job_that_has_begun_to_give_its_nodes_back_says_so(tenant, here):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(stateful_set("w", 2, job="w", gpus=1))
    _, second = tenant.bound("w", 2)
    tenant.patch("Pod", "w-0", {"metadata": {"annotations": {LINGER: ""}}})

    tenant.cluster.kubectl("drain", second)
    tenant.event("GaveBackRoom")

    assert "The job has begun to release its nodes" in explained("job/w", here)
    assert "Still to end: w-0." in explained("w-0", here)
