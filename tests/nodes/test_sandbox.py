"""The real nodes themselves: their faults, their isolation, and what they leave behind."""

import json
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from sandbox import commands
from sandbox.errors import SandboxError
from sandbox.paths import REPOSITORY
from sandbox.processes import Supervisor
from sandbox.real import images
from sandbox.real.cluster import RealCluster
from sandbox.real.network import HUB
from sandbox.waiting import wait_for
from tests.builders import pod
from tests.e2e.tenant import Tenant
from tests.nodes.support import containers_of, execute, ready

# Prints the least of five times to connect, in ms, or "lost".
CONNECT = """
import socket, sys, time
def once():
    started = time.monotonic()
    socket.create_connection((sys.argv[1], int(sys.argv[2])), timeout=1).close()
    return (time.monotonic() - started) * 1000
try:
    print(min(once() for _ in range(5)))
except TimeoutError:
    print("lost")
"""
OWNER = """
import signal
from sandbox.real.cluster import RealCluster
from sandbox.real.images import PAUSE
from sandbox.waiting import wait_for
with RealCluster() as cluster:
    cluster.add_node("one").delay_link(1)
    cluster.kubectl("run", "idle", f"--image={PAUSE}")
    cluster.kubectl("wait", "--for=condition=Ready", "pod/idle")
    print("up in", cluster.directory, flush=True)
    signal.pause()
"""


@pytest.fixture(scope="module")
def tenant():
    """With a pod that serves /shared on each of the nodes a and b."""
    with RealCluster() as cluster:
        cluster.add_image(images.closeknit(name="python"))
        cluster.add_node("a")
        cluster.add_node("b")
        made = Tenant(cluster)
        container = {
            "image": "python",
            "command": ["python3", "-m", "http.server"],
            "readinessProbe": {"tcpSocket": {"port": 8000}, "periodSeconds": 1},
            "volumeMounts": [{"name": "shared", "mountPath": "/mnt"}],
        }
        for name in cluster.nodes:
            spec = {"nodeName": name, "volumes": [{"name": "shared", "hostPath": {"path": "/shared"}}]}
            made.create(pod(name, labels={"app": name}, container=container, spec=spec))
        yield made


def round_trip(tenant, address=None, port=8000):
    """From the pod on a, by default to the pod on b."""
    a, b = ready(tenant, None, 2)
    said = execute(tenant.cluster, a, "python3", "-c", CONNECT, address or b["status"]["podIP"], str(port)).stdout
    return None if said == "lost\n" else float(said)


def test_delays_add_up_and_can_be_changed_and_ended(tenant):
    a, b = tenant.cluster.nodes.values()
    a.delay_link(30)
    a.delay_link(20)
    a.delay_link(40, to=b)
    assert round_trip(tenant) == pytest.approx(60, abs=5)
    assert round_trip(tenant, HUB, 53) == pytest.approx(20, abs=5)

    a.delay_link(0)
    a.delay_link(0, to=b)
    assert round_trip(tenant) < 5


def test_a_cut_link_loses_packets_in_silence_and_the_node_runs_on(tenant):
    before, node = containers_of(ready(tenant, None, 2)), tenant.cluster.nodes["b"]
    node.cut_link()
    assert round_trip(tenant) is None

    node.restore_link()
    assert round_trip(tenant) < 5
    assert containers_of(tenant.pods()) == before


def test_a_power_cut_ends_every_process_and_keeps_the_disk(tenant):
    node, (before,) = tenant.cluster.nodes["b"], ready(tenant, "b", 1)
    node.machine.write("/var/lib/kept", "on disk")
    node.machine.write("/run/lost", "in memory")
    users = node.machine.run("readlink", "/proc/self/ns/user").stdout.strip()
    assert len(processes_in({users})) > 5

    node.cut_power()
    assert processes_in({users}) == []
    assert round_trip(tenant) is None
    with pytest.raises(SandboxError, match="node b has no power"):
        node.machine.run("true")

    node.power_on()
    assert node.machine.run("cat", "/var/lib/kept", "/run/lost", check=False).stdout == "on disk"
    wait_for(lambda: containers_of(ready(tenant, "b", 1)) != containers_of([before]), "the container to restart")
    assert round_trip(tenant) < 5


def test_every_node_has_the_shared_directory(tenant):
    a, b = ready(tenant, None, 2)
    execute(tenant.cluster, a, "sh", "-c", "echo hello >/mnt/note")

    assert execute(tenant.cluster, b, "cat", "/mnt/note").stdout == "hello\n"
    assert (tenant.cluster.shared / "note").read_text() == "hello\n"


def test_the_hub_has_no_way_out(tenant):
    def ip(*args):
        return json.loads(commands.run([*tenant.cluster.hub.enter, "ip", "-json", "-4", *args]).stdout)

    assert all(route["dst"].startswith(("10.200.", "127.")) for route in ip("route", "show", "table", "all"))
    assert len([link for link in ip("link") if "link_netnsid" in link]) == len(tenant.cluster.nodes)


def test_a_nodes_root_may_not_write_the_machines_settings(tenant):
    machine = tenant.cluster.nodes["a"].machine

    assert (
        machine.run("find", "/sys/fs/cgroup", "/proc/sys/vm", "-maxdepth", "3", "-type", "f", "-writable").stdout == ""
    )


def test_bad_input_is_refused_with_its_cause(tenant):
    cluster, node = tenant.cluster, tenant.cluster.nodes["a"]
    for call, cause in (
        (lambda: cluster.add_node("a"), "already exists"),
        (lambda: cluster.add_node("../a"), "metadata.name: Invalid value"),
        (lambda: node.delay_link(-1), "a number of ms from 0, not -1"),
        (node.power_on, "node a is already on"),
    ):
        with pytest.raises(SandboxError, match=cause):
            call()


def test_without_root_it_says_so(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    with pytest.raises(SandboxError, match="real nodes need root"), RealCluster():
        pass


def namespaces_of(pid):
    with suppress(OSError):
        return {str(Path(f"/proc/{pid}/ns/{kind}").readlink()) for kind in ("user", "net", "mnt", "pid")}
    return set()


def processes_in(namespaces):
    return [entry.name for entry in Path("/proc").glob("[0-9]*") if namespaces_of(entry.name) & namespaces]


def descendants(pid):
    for file in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in file.read_text().split():
                yield child
                yield from descendants(child)


def test_kill_9_leaves_no_process_mount_namespace_or_file(tmp_path):
    supervisor = Supervisor(tmp_path, keep_directory=True)
    try:
        owner = supervisor.spawn("owner", [sys.executable, "-c", OWNER], os.environ, cwd=REPOSITORY)
        owner.wait_until(lambda: "up in" in owner.log.read_text(), 300)
        (directory,) = re.findall("up in (.*)", owner.log.read_text())
        started = list(descendants(owner.pid))
        made = set().union(*map(namespaces_of, started)) - namespaces_of("self")
        assert len(made) >= 8  # the hub's, the node's and the pod's
        assert directory not in Path("/proc/self/mountinfo").read_text()

        owner.kill()

        # A namespace lasts only while a process, a mount or an open file holds it.
        wait_for(lambda: not any(map(namespaces_of, started)), "every process to end")
        wait_for(lambda: not Path(directory).exists(), "the directory to go")
        assert not [name for name in made if name in Path("/proc/self/mountinfo").read_text()]
    finally:
        supervisor.close()
