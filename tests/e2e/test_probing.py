"""More anchors than the ProbeSet holds: the chart's extender, and real agents on loopback."""

import socket
import time

import pytest

from sandbox.chart import NAMESPACE
from sandbox.cluster import Cluster
from sandbox.errors import ApiError
from sandbox.nodes import node
from sandbox.ports import free_port
from sandbox.waiting import wait_for
from tests.agent_support import agent_command, metadata_server, states
from tests.builders import pod
from tests.server_support import Server
from webhook.agent import reports
from webhook.model.measurements import MAX_ANCHORS, Assignment, NodeDelay, ProbeSet, assignment_patch
from webhook.model.meta import typed

pytestmark = pytest.mark.slow

MUTE = [f"mute-{number}" for number in range(MAX_ANCHORS + 6)]


@pytest.fixture(scope="module")
def cluster():
    """The mute nodes' agents have announced themselves, and never answer."""
    with Cluster() as cluster, socket.socket(type=socket.SOCK_DGRAM) as unread:
        unread.bind(("127.0.0.1", 0))
        cluster.install({"agent": {"enabled": True, "nodeSelector": {"pool": "none"}}})
        cluster.add_nodes(map(node, ["anchor", "near", *MUTE]))
        for name in MUTE:
            cluster.api.create(reports.announcement(name, "{}:{}".format(*unread.getsockname()), time.time()))
        yield cluster


def test_a_pair_that_a_turn_has_found_places_a_pod_and_stays_measured_without_the_probe_set(cluster):
    def assignment(name):
        return typed(cluster.api.get("NodeDelay", name), NodeDelay).assignment

    def start(name):
        flags = f"--listen=127.0.0.1:{free_port()}", "--probe-interval=0.2"
        return cluster.spawn(name, agent_command(name, metadata, *flags))

    with metadata_server() as metadata:
        anchor, _ = start("anchor"), start("near")
        wait_for(lambda: all(cluster.api.get("NodeDelay", name) for name in ("anchor", "near")), "the agents")
        on_near = {"nodeSelector": {"kubernetes.io/hostname": "near"}}
        for first in range(0, len(MUTE), 14):
            bounds = ",".join(f"node/{name}=1ms" for name in MUTE[first : first + 14])
            cluster.api.create(pod(f"waits-{first}", max_delay=bounds))
        cluster.api.create(pod("p", max_delay="node/anchor=1s", spec=on_near))

        wait_for(lambda: cluster.api.get("Pod", "p")["spec"].get("nodeName") == "near", "the pod's node", 120)
        wait_for(lambda: "anchor" in assignment("near").addresses and assignment("anchor").addresses, "assignments")
        assert assignment("anchor").radius == 1_000_000
        assert len(typed(cluster.api.get("ProbeSet", "anchors"), ProbeSet).radii) == MAX_ANCHORS
        extender = cluster.containers("extender")[0]
        assert (
            Server(8080, host=extender.address).metric(
                "closeknit_unmeasured_bounds", workload_namespace="default", workload="pod/waits-0"
            )
            == 1
        )

        cluster.kubectl("scale", "-n", NAMESPACE, "deployment/closeknit-scheduler", "--replicas=0")
        wait_for(lambda: not cluster.containers("extender"), "the extender to stop")
        cluster.api.delete("ProbeSet", "anchors")
        anchor.kill()

        # A peer that is no longer probed would be remembered, and never found silent.
        wait_for(lambda: states(cluster, "near") == {"anchor": "silent"}, "the assigned peer to fall silent")


@pytest.mark.parametrize(
    ("patch", "refusal"),
    [
        (assignment_patch(Assignment({"a": "192.0.2.1:9723"})), None),
        ({"status": {"address": "192.0.2.1:9723"}}, "what an agent has measured"),
        ({"metadata": {"labels": {reports.PERIOD: "1"}}}, "labels, owners or finalizers"),
        ({"metadata": {"annotations": {"note": "x"}}}, "only an agent's assignment"),
    ],
)
def test_the_extender_changes_only_the_assignment(cluster, patch, refusal):
    api = cluster.api_as(cluster.api.token("closeknit-scheduler", NAMESPACE))
    path = cluster.api.path("NodeDelay", MUTE[0]) + "?dryRun=All"

    if refusal:
        with pytest.raises(ApiError, match=refusal):
            api.request("PATCH", path, patch)
    else:
        assert api.request("PATCH", path, patch)["metadata"]["annotations"] == patch["metadata"]["annotations"]
