"""Pods that differ: every answer is valid, and small jobs get what an exact solver gets."""

from dataclasses import replace
from random import Random

import pytest

from benchmarks.planner import verdict
from benchmarks.planner_cases import FAMILIES, cluster, planted, request, roles
from benchmarks.planner_oracles import Case, hosts_used, spread, violations
from tests.slow import slow
from webhook.placement.packing import Demand, counting, pack


def tangled(rng):
    """A small job with every feature at once."""
    hosts = cluster(rng, rng.randint(3, 10), rack=2, block=2, zones=2)
    indexes = range(rng.randint(2, 4))
    pairs = [{first, second} for first in indexes for second in indexes if rng.random() < 0.12]
    demands = [
        Demand(
            rng.randint(0, 3),
            request(rng.randint(0, 2), rng.choice([8, 24]), 40),
            {host.name for host in hosts if rng.random() < 0.9},
            rng.choice([None, None, None, "block", "fabric"]),
            frozenset(other for other in indexes if {index, other} in pairs),
        )
        for index in indexes
    ]
    return Case(hosts, demands, [host.path for host in rng.sample(hosts, rng.choice([0, 0, 1, 2]))])


@pytest.mark.parametrize("family", ["roomy", "nearly full", "with rules"])
def test_roles_are_packed_as_tightly_as_by_the_solver(family):
    verdicts = {verdict(FAMILIES[family](Random(seed), 16)) for seed in range(8)}

    assert verdicts - {"no fit"} == {"optimal"}


def test_small_tangled_jobs_are_packed_as_tightly_as_by_the_solver():
    assert {verdict(tangled(Random(seed))) for seed in range(100)} == {"optimal", "no fit"}


def test_the_heuristics_alone_keep_every_rule_and_refuse_nothing(monkeypatch):
    cases = [tangled(Random(seed)) for seed in range(100)]
    fits = [pack(*case) is not None for case in cases]
    monkeypatch.setattr(counting, "MOST_STATES", 0)

    answers = [pack(*case) for case in cases]

    assert [answer is not None for answer in answers] == fits
    assert [
        problem for case, answer in zip(cases, answers, strict=True) if answer for problem in violations(case, answer)
    ] == []


@pytest.mark.parametrize("kinds", [2, slow(3), slow(6)])
def test_a_job_that_fills_the_cluster_is_placed(kinds):
    for seed in range(3):
        case = planted(Random(seed), 24, kinds)

        assert violations(case, pack(*case)) == []


@pytest.mark.parametrize("family", FAMILIES)
def test_the_order_of_hosts_does_not_matter(family):
    rng = Random(2)
    hosts, demands, occupied = FAMILIES[family](rng, 48)

    answer = pack(hosts, demands, occupied)

    assert answer is not None
    assert pack(rng.sample(hosts, len(hosts)), demands, occupied) == answer


def test_small_roles_barely_widen_a_large_job():
    hosts = cluster(Random(1), 2000)
    chief, worker, server = roles(Random(1), hosts, 0)
    workers = replace(worker, count=500, request=request(1, 8, 40))
    case, alone = Case(hosts, [chief, workers, replace(server, count=4)]), Case(hosts, [workers])

    answer = pack(*case)

    assert violations(case, answer) == []
    *domains, _, nodes = spread(case, hosts_used(case, answer))
    *least_domains, _, least_nodes = spread(alone, hosts_used(alone, pack(*alone)))
    assert domains == least_domains
    assert nodes <= least_nodes + 5
