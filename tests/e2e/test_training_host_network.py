"""Tasks on their nodes' network, with the real API server and schedulers."""

import pytest

from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import indexed_job, pod, stateful_set

HOST = {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
PAIR = {"job": "j", "roles": "chief,worker"}


def test_tasks_of_one_port_never_share_a_node(tenant):
    tenant.cluster.add_nodes(node(f"n{number}") for number in range(4))
    tenant.create(
        pod("c", role="chief", labels={"app": "c"}, spec=HOST, **PAIR), indexed_job("w", 2, spec=HOST, **PAIR)
    )
    first = tenant.bound("c", 1) + tenant.bound("w", 2)
    tenant.create(stateful_set("other", 2, job="k", spec=HOST))
    tenant.waiting("other", "NoRoom")
    tenant.cluster.add_nodes([node("n4")])
    assert len({*first, *tenant.bound("other", 2)}) == 5


def test_the_stock_scheduler_keeps_them_apart_too(tenant):
    """A Kueue annotation is one way to leave a task to it."""
    tenant.cluster.add_nodes([node("only")])
    left = {"kueue.x-k8s.io/podset-preferred-topology": "rack"}
    tenant.create(indexed_job("w", 2, job="j", spec=HOST, annotations=left))
    tenant.event("FailedScheduling", "didn't have free ports")
    assert wait_for(tenant.nodes_of, "one task to be bound") == ["only"]
    assert {made["spec"]["schedulerName"] for made in tenant.pods()} == {"default-scheduler"}


@pytest.mark.parametrize(
    "options",
    [
        {"container": {"ports": [{"containerPort": 2222}]}},
        {"container": {"ports": [{"containerPort": 2222, "protocol": "UDP"}]}},
        {"container": {"ports": [{"containerPort": 2222, "hostIP": "127.0.0.1"}]}},
        {"init": {"ports": [{"containerPort": 2222}]}},
        {"init": {"ports": [{"containerPort": 2222}], "restartPolicy": "Always"}},
    ],
)
def test_the_api_server_takes_the_port_beside_any_that_the_pod_declares(tenant, options):
    spec = HOST | {"initContainers": [{"name": "init", "image": "pause"} | options.get("init", {})]}
    tenant.create(pod("p", job="j", roles="worker=2", container=options.get("container"), spec=spec))
    ports = tenant.pods()[0]["spec"]["containers"][0]["ports"]
    assert [port["hostPort"] for port in ports if port["protocol"] == "TCP" and "hostIP" not in port] == [2222]
