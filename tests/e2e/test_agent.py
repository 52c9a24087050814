"""Real agents on loopback, against a real API server."""

import socket
import time
from typing import NamedTuple

import pytest

from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.ports import free_port
from sandbox.processes import Process
from sandbox.waiting import wait_for
from tests.agent_support import agent_command, install_crds, metadata_server, readings, states
from tests.server_support import Server
from webhook.agent import reports
from webhook.agent.labels import BLOCK, MACHINE, RACK
from webhook.model.measurements import MESH_SIZE, probe_set

ZONE = "topology.kubernetes.io/zone"


class Agent(NamedTuple):
    process: Process
    port: int

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    def metric(self, name, **labels):
        return Server(self.port).metric(f"closeknit_agent_{name}", **labels)


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        install_crds(cluster)
        yield cluster


@pytest.fixture
def metadata():
    with metadata_server() as server:
        yield server


@pytest.fixture
def start(cluster, metadata):
    started = []

    def start(name, *flags):
        port = free_port()
        started.append(cluster.spawn(name, agent_command(name, metadata, f"--listen=127.0.0.1:{port}", *flags)))
        return Agent(started[-1], port)

    yield start
    for process in started:
        process.kill()
    for kind in ("NodeDelay", "ProbeSet"):
        cluster.api.request("DELETE", cluster.api.path(kind))


def place(cluster, name):
    labels = cluster.api.get("Node", name)["metadata"]["labels"]
    return {key: value for key, value in labels.items() if key.startswith("topology.")}


def test_gce_labels_are_written_once_and_outlast_an_outage(cluster, metadata, start):
    def wait_for_reads(count):
        metadata.requests.clear()
        wait_for(lambda: len(metadata.requests) >= count, "more reads of the metadata")

    def node_patches():
        lines = cluster.api.request("GET", "/metrics").splitlines()
        wanted = ("apiserver_request_total{", 'resource="nodes"', 'verb="PATCH"')
        return sum(float(line.rpartition(" ")[2]) for line in lines if all(part in line for part in wanted))

    cluster.add_nodes([node("vm")])
    before = node_patches()
    metadata.attributes = {"physical_host": "/b1/r7/m3"}
    agent = start("vm", "--provider=gce")
    wait_for_reads(15)
    metadata.attributes = {"physical_host": 503}
    wait_for_reads(3)

    assert place(cluster, "vm") == {BLOCK: "b1", RACK: "r7", MACHINE: "m3"}
    assert node_patches() == before + 1
    assert agent.metric("failing", task="label") == 1

    metadata.attributes = {"physical_host_topology": '{"block": null, "subBlock": null, "host": "m4"}'}
    wait_for(lambda: place(cluster, "vm") == {MACHINE: "m4"}, "the new place")


def test_after_a_restart_it_removes_only_the_labels_that_it_set(cluster, metadata, start, tmp_path):
    cluster.add_nodes([node("metal", {ZONE: "theirs"})])
    file = tmp_path / "place"
    file.write_text("zone=ours\nblock=b1\nrack=r7\n")
    flags = ("--provider=file", f"--topology-file={file}")
    first = start("metal", *flags)
    wait_for(lambda: place(cluster, "metal") == {ZONE: "theirs", BLOCK: "b1", RACK: "r7"}, "the labels")
    first.process.kill()
    cluster.kubectl("label", "--overwrite", "node", "metal", f"{BLOCK}=edited")
    file.write_text("machine=m3\n")

    start("metal", *flags)

    wait_for(lambda: MACHINE in place(cluster, "metal"), "the new label")
    assert place(cluster, "metal") == {ZONE: "theirs", BLOCK: "edited", MACHINE: "m3"}
    assert metadata.requests == []


@pytest.mark.slow
def test_the_last_good_delay_outlives_a_node_and_a_restart(cluster, metadata, start):
    cluster.add_nodes([node("a"), node("b")])
    a, b = start("a"), start("b")
    wait_for(lambda: states(cluster, "a") == {"b": "live"} and states(cluster, "b") == {"a": "live"}, "the mesh")
    b.process.kill()
    cluster.api.delete("Node", "b")
    wait_for(lambda: states(cluster, "a") == {"b": "silent"}, "b to fall silent")
    last_good = readings(cluster, "a")["b"]["microseconds"]
    writes, probes = a.metric("writes_total"), a.metric("probes_total")
    wait_for(lambda: a.metric("probes_total") > probes + 15, "more rounds")

    assert a.metric("writes_total") == writes
    assert "ownerReferences" not in cluster.api.get("NodeDelay", "b")["metadata"]

    a.process.kill()
    cluster.api.delete("NodeDelay", "b")
    start("a")

    wait_for(lambda: states(cluster, "a") == {"b": "remembered"}, "the new agent's report")
    assert readings(cluster, "a")["b"]["microseconds"] == last_good
    assert (place(cluster, "a"), metadata.requests) == ({}, [])


@pytest.mark.slow
def test_past_the_mesh_size_only_anchors_are_probed_and_dead_agents_do_not_count(cluster, start):
    def announce(name, age):
        cluster.api.create(reports.announcement(name, "{}:{}".format(*bystander.getsockname()), time.time() - age))

    with socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as bystander:
        bystander.bind(("127.0.0.1", 0))
        for number in range(MESH_SIZE + 1):
            announce(f"dead-{number}", age=1200)
        anchor, near = start("anchor"), start("near")
        wait_for(lambda: states(cluster, "near") == {"anchor": "live"}, "a mesh of two")
        near.process.kill()
        anchor.process.kill()
        for number in range(MESH_SIZE - 1):
            announce(f"other-{number}", age=0)

        anchor, _ = start("anchor"), start("near")
        wait_for(lambda: states(cluster, "near") == {"anchor": "remembered"}, "the mesh to end")
        cluster.api.create(probe_set({"anchor": anchor.address, "impostor": anchor.address}))

        wait_for(lambda: states(cluster, "near") == {"anchor": "live", "impostor": "silent"}, "the anchors")
        with pytest.raises(BlockingIOError):
            bystander.recv(100)


def test_the_charts_agents_label_and_measure(cluster, metadata):
    pool = {"pool": "charted"}
    cluster.add_nodes([node("one", pool), node("two", pool)])
    metadata.attributes = {"physical_host": "/b1/r7/m3"}
    agent = {"enabled": True, "provider": "gce", "metadataUrl": metadata.url, "nodeSelector": pool}

    cluster.apply_chart({"agent": agent, "webhook": {"enabled": False}, "scheduler": {"enabled": False}})
    cluster.kubectl("rollout", "status", "-n", "closeknit", "daemonset/closeknit-agent", "--timeout=120s")

    assert place(cluster, "one") == place(cluster, "two") == {BLOCK: "b1", RACK: "r7", MACHINE: "m3"}
    # The agent that started first finds the other only at its next list.
    name = wait_for(lambda: next((n for n in ("one", "two") if "live" in states(cluster, n).values()), None), "a delay")
    header, row = (line.split() for line in cluster.kubectl("get", "nodedelay", name).stdout.splitlines())
    assert header == ["NAME", "ADDRESS", "LIVE", "SILENT", "NEAREST", "FARTHEST", "MEASURED"]
    assert row[2:5] == ["1", "0", "two" if name == "one" else "one"]
    assert not any("forbidden" in container.log.read_text() for container in cluster.containers("agent"))
