"""A job with a `peers` bound finds nodes that are near each other, wherever they are, with bounded work."""

from itertools import combinations
from random import Random
from types import SimpleNamespace

import pytest

from tests.slow import seeds
from webhook.placement import nearness
from webhook.placement.delays import Delays
from webhook.placement.distances import diameter
from webhook.placement.packing import Demand, Host, pack
from webhook.scheduling.planner.peer_delay import keep_near

FAST, LIMIT, SLOW = 100, 1000, 5000
SOURCES = ["table", "labels", "agents"]


def named(number):
    return f"{number:04}"


class Cluster:
    """Racks in blocks. A node's name is its number."""

    def __init__(self, slots, rack, block):
        self.paths = {named(n): (f"b{n // block:03}", f"r{n // rack:04}", named(n)) for n in range(len(slots))}
        self.hosts = [
            Host(name, path, {"gpu": slots[int(name)]}, 0, {"block": path[0]}) for name, path in self.paths.items()
        ]

    def place(self, node):
        return [SimpleNamespace(value=value) for value in self.paths[node][:-1]]

    def know(self, table=(), labels=(), agents=()):
        labels, agents, measured = dict(labels), dict(agents), {}
        for (one, other), delay in agents.items():
            measured.setdefault(one, {})[other] = delay
        self.delays = Delays(self, measured, labels, dict(table))
        for one, other in [*labels, *agents]:
            self.delays.partners.setdefault(one, set()).add(other)
            self.delays.partners.setdefault(other, set()).add(one)
        for name in self.paths:
            self.delays.place_node(name, is_present=True)

    def nodes_for(self, pods, within=None):
        demands = [Demand(pods, {"gpu": 1}, frozenset(self.paths), within)]
        cache = SimpleNamespace(delays=self.delays, topology=self)
        answer = keep_near(cache, self.hosts, demands, LIMIT, lambda some: pack(some, demands, []))
        if answer:
            assert diameter(self.delays, answer[0]) <= LIMIT
        return answer and answer[0]


def racks_of_16(source, is_fast, nodes=5000):
    """Only the delays inside a rack are known."""
    cluster = Cluster([1] * nodes, 16, 256)
    racks = [[named(n) for n in range(first, min(first + 16, nodes))] for first in range(0, nodes, 16)]
    delays = [FAST if is_fast(number) else SLOW for number in range(len(racks))]
    if source == "table":
        known = {(f"r{number:04}",) * 2: delay for number, delay in enumerate(delays)}
    else:
        known = {pair: delay for rack, delay in zip(racks, delays, strict=True) for pair in combinations(rack, 2)}
    cluster.know(**{source: known})
    return cluster


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("fast", [range(48, 304), [190]], ids=["a few blocks are slow", "one rack is fast"])
def test_a_job_finds_a_fast_rack_among_5000_nodes(source, fast):
    racks = {int(node) // 16 for node in racks_of_16(source, lambda rack: rack in fast).nodes_for(16)}

    assert len(racks) == 1
    assert racks <= set(fast)


def test_blocks_whose_racks_are_fast_but_too_small_are_passed_over():
    cluster = Cluster([1] * 5000, 8, 256)
    racks = {(f"r{rack:04}",) * 2: FAST for rack in range(625)}
    cluster.know(racks | {(f"b{block:03}",) * 2: FAST if block == 17 else SLOW for block in range(20)})

    assert {int(node) // 256 for node in cluster.nodes_for(16)} == {17}


def test_a_large_job_avoids_the_slow_links_that_agents_have_found_in_a_fast_cluster():
    cluster = Cluster([1] * 2000, 16, 2000)
    cluster.know({("b000", "b000"): FAST}, agents={(named(n), named(n + 1)): SLOW for n in range(0, 2000, 2)})

    assert len(set(cluster.nodes_for(200))) == 200


def test_a_hopeless_search_takes_bounded_work(monkeypatch):
    """Any 20 of these nodes include a slow pair, and only trying countless sets would show that."""
    cluster = Cluster([1] * 190, 190, 190)
    pairs = combinations(range(190), 2)
    cluster.know(agents={(named(a), named(b)): SLOW if a % 19 == b % 19 else FAST for a, b in pairs})
    near, calls = nearness._Graph.near, []
    monkeypatch.setattr(nearness._Graph, "near", lambda graph, node: calls.append(node) or near(graph, node))

    assert cluster.nodes_for(20) is None
    assert 0 < len(calls) < nearness.MAX_STEPS


def small_case(rng):
    cluster = Cluster([rng.choice([1, 1, 2, 3]) for _ in range(rng.randint(4, 12))], rng.randint(1, 3), 6)
    domains = sorted({value for path in cluster.paths.values() for value in path[:-1]})

    def some(pairs, *others):
        share = rng.choice([0, 0.1, 0.9])
        return {pair: rng.choice([FAST, LIMIT, SLOW, *others]) for pair in pairs if rng.random() < share}

    pairs = list(combinations(cluster.paths, 2))
    cluster.know(some([*combinations(domains, 2), *zip(domains, domains, strict=True)]), some(pairs), some(pairs, None))
    return cluster, rng.randint(2, 9), rng.choice([None, "block"])


def fits(cluster, pods, within):
    def are_near(one, other):
        delay = cluster.delays.between(one.name, other.name)
        return delay is not None and delay <= LIMIT and (not within or one.domains == other.domains)

    sets = [[]]
    for host in cluster.hosts:
        sets += [[*each, host] for each in sets if all(are_near(host, other) for other in each)]
    return any(sum(host.free["gpu"] for host in each) >= pods for each in sets)


@pytest.mark.parametrize("seed", seeds(10, quick=1))
def test_on_a_small_cluster_a_job_is_placed_exactly_when_brute_force_can_place_it(seed):
    rng = Random(seed)
    for _ in range(300):
        cluster, pods, within = small_case(rng)

        assert bool(cluster.nodes_for(pods, within)) == fits(cluster, pods, within)
