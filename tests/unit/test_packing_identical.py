"""Identical pods: the answer is the optimum."""

from random import Random

import pytest

from benchmarks.planner_oracles import Case, brute_force, hosts_used, identical_score, violations
from webhook.placement.packing import Demand, Host, identical, pack

POD = {"pods": 1}


def random_case(rng, size, most_room):
    widths = [rng.randint(1, 3) for _ in range(rng.randint(0, 3))]
    penalties = rng.choice([[0], [0, 0, 1], range(50)])
    hosts = [
        Host(
            f"n{number}",
            (*(f"d{rng.randrange(width)}" for width in widths), f"n{number}"),
            {"pods": rng.randint(-1, most_room)},
            rng.choice(penalties),
            {"fabric": rng.randrange(2)} if rng.random() < 0.9 else {},
        )
        for number in range(size)
    ]
    alone = rng.random() < 0.2
    room = sum(min(max(host.free["pods"], 0), 1 if alone else most_room) for host in hosts)
    within = rng.choice([None, None, "fabric"])
    demand = Demand(
        rng.randint(1, max(1, room // rng.choice([1, 2, 3]))),
        POD,
        {host.name for host in hosts if rng.random() < 0.9},
        within,
        frozenset({0} if alone else ()),
    )
    paths = [host.path for host in hosts] + [(*hosts[0].path[:-1], "gone")]
    return Case(hosts, [demand], rng.sample(paths, rng.choice([0, 0, 0, 1, 2, 4])))


def score(case):
    answer = pack(*case)
    if answer is None:
        return None
    assert violations(case, answer) == []
    return identical_score(case, hosts_used(case, answer))


@pytest.mark.parametrize("narrow_from", [1, identical.NARROW_FROM])
def test_the_answer_equals_brute_force(monkeypatch, narrow_from):
    monkeypatch.setattr(identical, "NARROW_FROM", narrow_from)
    rng = Random(narrow_from)
    for _ in range(400):
        case = random_case(rng, rng.randint(4, 10), rng.choice([1, 3, 8]))

        assert score(case) == brute_force(case), case


def test_narrowing_never_changes_the_optimum_of_a_large_job(monkeypatch):
    rng = Random(2)
    for _ in range(60):
        case = random_case(rng, 80, rng.choice([2, 8]))
        monkeypatch.setattr(identical, "NARROW_FROM", 1)
        narrowed = score(case)
        monkeypatch.setattr(identical, "NARROW_FROM", 10**9)

        assert narrowed == score(case), case


def test_the_order_of_hosts_does_not_matter():
    rng = Random(3)
    for _ in range(200):
        hosts, demands, occupied = random_case(rng, 30, 2)

        assert pack(rng.sample(hosts, len(hosts)), demands, occupied[::-1]) == pack(hosts, demands, occupied)


def test_with_no_steps_to_spend_a_job_still_fits_and_gets_the_fewest_domains_of_the_coarsest_level(monkeypatch):
    rng = Random(4)
    for _ in range(300):
        case = random_case(rng, rng.choice([8, 40]), rng.choice([1, 3, 8]))
        exact = score(case)
        with monkeypatch.context() as patched:
            patched.setattr(identical, "MAX_STEPS", 0)
            rough = score(case)

        assert (rough and rough[0]) == (exact and exact[0]), case


def test_a_job_with_countless_equal_choices_takes_bounded_work_and_is_still_tight(monkeypatch):
    budget = identical.Budget(identical.MAX_STEPS)
    monkeypatch.setattr(identical, "Budget", lambda _: budget)
    hosts = [Host(f"n{n}", (f"b{n // 256}", f"r{n // 16}", f"h{n}", f"n{n}"), POD, 0, {}) for n in range(5000)]

    (names,) = pack(hosts, [Demand(2100, POD, {host.name for host in hosts})])

    assert [len({int(name[1:]) // size for name in names}) for size in (256, 16, 1)] == [9, 132, 2100]
    assert -identical.MAX_STEPS // 10 < budget.steps < 0
