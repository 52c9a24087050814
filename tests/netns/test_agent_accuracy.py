"""Real agents, each in a network namespace of its own, measure real delay as ping does."""

from contextlib import closing, suppress
from statistics import median

import pytest

from sandbox.cluster import Cluster
from sandbox.errors import WaitTimeoutError
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.agent_support import agent_command, install_crds, metadata_server, readings, states
from tests.netns.network import Network

ROUND_TRIPS = {("a", "b"): 0.4, ("a", "c"): 2.5, ("a", "d"): 10, ("b", "c"): 25, ("b", "d"): 80, ("c", "d"): 150}
NO_CAPABILITIES = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "--no-new-privs"]


@pytest.fixture(scope="module")
def cluster():
    with Cluster(kubelet=False, scheduler=False) as cluster:
        install_crds(cluster)
        yield cluster


@pytest.fixture(scope="module")
def network(cluster):
    api_port = cluster.credentials.port
    with metadata_server() as metadata, closing(Network("abcd", [api_port, metadata.server_port])) as network:
        for pair, ms in ROUND_TRIPS.items():
            connect(network, *pair, ms)
        agents = []
        for name, host in network.hosts.items():
            # With no --listen, each agent has to find its address on its Node.
            machine = node(name)
            machine["status"]["addresses"] = [{"type": "InternalIP", "address": host.address}]
            cluster.api.create(machine)
            agents.append(cluster.spawn(name, [*host.enter, *NO_CAPABILITIES, *agent_command(name, metadata)]))
        wait_for(lambda: all([*states(cluster, name).values()] == ["live"] * 3 for name in "abcd"), "the mesh", 180)
        yield network
        for agent in agents:
            agent.kill()


def connect(network, one, other, round_trip):
    """Unevenly, so that twice the time one way is not the answer."""
    network.delays[one, other] = lambda: round_trip * 0.25
    network.delays[other, one] = lambda: round_trip * 0.75


def measured(cluster, one, other):
    return readings(cluster, one)[other]["microseconds"] / 1000


def agrees(value, reference):
    return abs(value - reference) <= max(1, reference / 10)


def assert_agrees_with_ping(cluster, network, one, other, injected):
    """A busy machine can disturb the router or ping for a while, so it is given time to settle."""
    ping = agent = None

    def settled():
        nonlocal ping, agent
        ping, agent = median(network.hosts[one].ping(network.hosts[other])), measured(cluster, one, other)
        return agrees(agent, ping)

    with suppress(WaitTimeoutError):
        wait_for(settled, "agreement")
    print(f"\n{one} to {other}: injected {injected} ms, ping {ping} ms, agent {agent} ms", end=" ")
    assert agrees(agent, ping)
    assert agent >= injected * 0.95
    assert states(cluster, one)[other] == "live"


@pytest.mark.parametrize(("pair", "injected"), ROUND_TRIPS.items())
def test_each_direction_is_within_1_ms_or_10_percent_of_ping(cluster, network, pair, injected):
    assert_agrees_with_ping(cluster, network, *pair, injected)
    assert_agrees_with_ping(cluster, network, *reversed(pair), injected)


def test_spikes_do_not_reach_the_report(cluster, network):
    delays = [206.25, *[6.25] * 6] * 15
    network.delays["b", "c"] = lambda: delays.pop() if delays else 6.25
    seen = set()

    def spikes_have_passed():
        seen.add(measured(cluster, "b", "c"))
        return not delays

    wait_for(spikes_have_passed, "the spikes")
    connect(network, "b", "c", 25)

    assert max(seen) < 100


def test_a_cut_link_keeps_its_last_value_until_it_is_measured_again(cluster, network):
    del network.delays["a", "d"]

    wait_for(lambda: states(cluster, "a")["d"] == states(cluster, "d")["a"] == "silent", "silence at both ends")
    assert 9.5 <= measured(cluster, "a", "d") < 30
    assert states(cluster, "a")["b"] == "live"

    connect(network, "a", "d", 40)

    wait_for(lambda: states(cluster, "a")["d"] == "live", "the link to be back")
    assert_agrees_with_ping(cluster, network, "a", "d", 40)
    connect(network, "a", "d", 10)
