"""Groups that each keep to a domain: the optimum for identical pods, and a valid answer for all others."""

from collections import Counter
from dataclasses import replace
from itertools import product
from random import Random

import pytest

from benchmarks.planner import verdict
from benchmarks.planner_cases import FAMILIES, cluster, request
from benchmarks.planner_oracles import Case, brute_force, hosts_used, identical_score, spread, violations
from tests.slow import seeds
from webhook.placement.packing import Demand, Groups, Host, Together, identical, pack, pack_with_affinity
from webhook.placement.packing.groups import identical as identical_groups

POD = {"pods": 1}


def in_groups(rule, groups, size, first=0, pinned=None):
    return Groups(rule, [first + pod // size for pod in range(groups * size)], pinned or {})


def random_hosts(rng, size, most_room):
    """The rule "level" is one level of the tree, and "clique" and "fabric" cut across it."""
    widths = [rng.randint(1, 3) for _ in range(rng.randint(1, 3))]
    depth, penalties, hosts = rng.randint(1, len(widths) + 1), rng.choice([[0], [0, 0, 1], range(50)]), []
    for number in range(size):
        path = (*(f"d{rng.randrange(width)}" for width in widths), f"n{number:02}")
        domains = {"level": path[:depth], "clique": rng.randrange(1 + size // 3), "fabric": rng.randrange(2)}
        hosts.append(Host(path[-1], path, {"pods": rng.randint(0, most_room)}, rng.choice(penalties), domains))
    return hosts


def identical_case(rng, rule, size, most_room):
    hosts, alone = random_hosts(rng, size, most_room), rng.random() < 0.2
    pods = rng.randint(2, 3 if alone else most_room + 2)
    room = sum(min(host.free["pods"], 1 if alone else most_room) for host in hosts)
    groups = rng.randint(1, max(2, room // pods // rng.choice([1, 2])))
    allowed = {host.name for host in hosts if rng.random() < 0.9}
    within, avoids = rng.choice([None, None, None, "fabric"]), frozenset({0} if alone else ())
    demand = Demand(groups * pods, POD, allowed, within, avoids, in_groups(rule, groups, pods))
    return Case(hosts, [demand], rng.sample([host.path for host in hosts], rng.choice([0, 0, 0, 1, 2])))


def checked(case):
    answer = pack(*case)
    assert answer is None or violations(case, answer) == [], case
    return answer


def score(case):
    answer = checked(case)
    return None if answer is None else identical_score(case, hosts_used(case, answer))


def racks(**sizes):
    """Hosts that each take one pod."""
    names = [(rack, f"{rack}-{slot}") for rack, size in sizes.items() for slot in range(size)]
    return [Host(name, (rack, name), POD, 0, {"rack": rack}) for rack, name in names]


def everywhere(hosts):
    return frozenset(host.name for host in hosts)


@pytest.mark.parametrize("rule", ["level", "clique"])
def test_with_no_steps_to_spend_groups_stay_whole_and_a_job_that_fits_is_placed(monkeypatch, rule):
    rng = Random(rule)
    for _ in range(300):
        case = identical_case(rng, rule, rng.choice([8, 30]), rng.choice([1, 3, 8]))
        fits = checked(case) is not None
        with monkeypatch.context() as patched:
            patched.setattr(identical, "MAX_STEPS", 0)

            assert (checked(case) is not None) == fits, case


@pytest.mark.parametrize("seed", seeds(10, quick=1))
@pytest.mark.parametrize("narrow_from", [1, identical.NARROW_FROM])
def test_groups_at_a_level_of_the_tree_equal_brute_force(monkeypatch, narrow_from, seed):
    monkeypatch.setattr(identical, "NARROW_FROM", narrow_from)
    rng = Random(f"{narrow_from} {seed}")
    for _ in range(200):
        case = identical_case(rng, "level", rng.randint(4, 9), rng.choice([1, 3, 8]))
        counted = len(case.hosts[0].path) + 1  # the domains at each level, and the penalty
        found, best = score(case), brute_force(case)

        assert (found and found[:counted]) == (best and best[:counted]), case
        if not case.demands[0].within and len(set(case.demands[0].groups.of_pods)) > 1:
            assert found == best, case


@pytest.mark.parametrize("seed", seeds(10, quick=1))
def test_groups_that_cut_across_the_tree_get_the_fewest_domains_on_a_small_cluster(seed):
    rng = Random(seed)
    for _ in range(200):
        case = identical_case(rng, "clique", rng.randint(4, 9), rng.choice([1, 3, 8]))
        counted = len(case.hosts[0].path) + 1
        found, best = score(case), brute_force(case)

        assert (found and found[:counted]) == (best and best[:counted]), case


def test_with_no_steps_left_such_groups_are_still_placed_whenever_they_fit(monkeypatch):
    rng = Random(1)
    cases = [identical_case(rng, "clique", 24, 4) for _ in range(60)]
    fits = [checked(case) is not None for case in cases]
    monkeypatch.setattr(identical_groups, "STEPS_PER_LEVEL", 0)
    monkeypatch.setattr(identical_groups, "MOST_TO_FINISH", 0)

    assert [checked(case) is not None for case in cases] == fits
    assert set(fits) == {True, False}


def test_narrowing_never_changes_the_optimum_of_many_groups(monkeypatch):
    rng = Random(2)
    for _ in range(40):
        case = identical_case(rng, "level", 80, rng.choice([2, 8]))
        monkeypatch.setattr(identical, "NARROW_FROM", 1)
        narrowed = score(case)
        monkeypatch.setattr(identical, "NARROW_FROM", 10**9)

        assert narrowed == score(case), case


@pytest.mark.parametrize("rule", ["level", "clique"])
def test_ranks_follow_the_tree_whatever_the_order_of_hosts(rule):
    rng = Random(3)
    for _ in range(100):
        case = identical_case(rng, rule, 20, 3)
        answer, paths = checked(case), {host.name: host.path for host in case.hosts}
        by_group = {}
        for group, name in zip(case.demands[0].groups.of_pods, answer[0] if answer else (), strict=False):
            by_group.setdefault(group, []).append(paths[name])
        firsts, ranks = [each[0] for each in by_group.values()], [path for each in by_group.values() for path in each]

        assert pack(rng.sample(case.hosts, 20), case.demands, case.occupied) == answer
        assert all(each == sorted(each) for each in (firsts, *by_group.values()))
        assert rule == "clique" or ranks == sorted(ranks)


def differing_case(rng):
    """Up to four groups, each of one or two sizes of pod, some of them pinned, and perhaps a pod in no group."""
    hosts, rule = random_hosts(rng, rng.randint(3, 5), 6), rng.choice(["level", "clique"])
    pinned = {group: rng.choice(hosts).domains[rule] for group in range(4) if rng.random() < 0.15}
    demands = []
    for index, count in enumerate((rng.randint(2, 4), rng.randint(1, 2))):
        groups = Groups(rule, sorted(rng.randrange(3) for _ in range(count)), pinned)
        avoids = frozenset(rng.choice([(), (), (), (index,), (1 - index,)]))
        within = rng.choice([None, None, None, "fabric"])
        is_grouped = not index or rng.random() < 0.7
        demands.append(
            Demand(count, {"pods": index + 1}, everywhere(hosts), within, avoids, groups if is_grouped else None)
        )
    return Case(hosts, demands)


def can_fit(case):
    first, second = case.demands
    for names in product([host.name for host in case.hosts], repeat=first.count + second.count):
        used = Counter(names) + Counter(names[first.count :])
        is_in_capacity = all(used[host.name] <= host.free["pods"] for host in case.hosts)
        if is_in_capacity:
            broken = violations(case, [list(names[: first.count]), list(names[first.count :])])
            if all("tree order" in each for each in broken):
                return True
    return False


@pytest.mark.parametrize("seed", seeds(10, quick=1))
def test_groups_that_differ_keep_every_rule_and_are_seldom_refused(seed):
    rng = Random(seed)
    cases = [differing_case(rng) for _ in range(100)]
    refused = [case for case in cases if checked(case) is None]

    assert len(refused) < 80
    assert sum(map(can_fit, refused)) <= 2


@pytest.mark.slow
def test_a_chief_and_two_kinds_of_group_are_mostly_packed_as_tightly_as_by_the_solver():
    verdicts = Counter(verdict(FAMILIES["in groups"](Random(seed), 12)) for seed in range(12))

    assert verdicts["optimal"] >= 8, verdicts
    assert not verdicts["refused"]


def test_a_pinned_group_stays_in_its_domain_and_leaves_the_others_room():
    hosts = racks(a=3, b=2, c=1)
    groups = Groups("rack", [0, 1, 1, 2, 2], {0: "a"})

    [names] = pack(hosts, [Demand(5, POD, everywhere(hosts), groups=groups)], [("a", "gone")])

    assert [name[0] for name in names] == list("aaabb")


def test_a_leader_that_is_like_its_workers_counts_as_one_of_them():
    hosts = racks(a=3, b=3, c=4)
    leader = Demand(1, POD, everywhere(hosts), groups=Groups("rack", [0], {}))
    workers = Demand(3, POD, everywhere(hosts), groups=Groups("rack", [0, 1, 1], {}))

    assert pack(hosts, [leader, workers]) == [["c-0"], ["c-1", "c-2", "c-3"]]


def test_one_larger_group_takes_the_domain_that_the_others_can_spare():
    free = {"a": 4, "b": 2, "b2": 1, "c1": 1, "c2": 1}
    hosts = [Host(name, (name[0], name), {"pods": pods}, 0, {"rack": name[0]}) for name, pods in free.items()]
    demand = Demand(9, POD, everywhere(hosts), groups=Groups("rack", [0, 0, 0, 1, 1, 2, 2, 3, 3], {}))

    assert [name[0] for name in checked(Case(hosts, [demand]))[0]] == list("bbbaaaacc")


def test_a_chief_in_no_group_adds_no_block_to_its_workers():
    hosts = cluster(Random(4), 600)
    workers = Demand(64, request(1, 8, 40), everywhere(hosts), groups=in_groups("rack", 4, 16))
    alone, both = Case(hosts, [workers]), Case(hosts, [Demand(1, request(0, 30, 100), everywhere(hosts)), workers])

    assert spread(both, hosts_used(both, checked(both)))[:3] == spread(alone, hosts_used(alone, checked(alone)))[:3]


def test_groups_hold_when_affinity_has_the_job_packed_part_by_part():
    hosts = [
        replace(host, domains={"rack": host.path[0], "pair": host.name[0] + str(int(host.name[-1]) // 2)})
        for host in racks(a=5, b=5, c=3)
    ]
    demands = [
        Demand(
            4,
            POD,
            everywhere(hosts) - {"a-0"},
            groups=in_groups("pair", 2, 2, first=2 * index),
            together=Together(index, "rack"),
            apart=frozenset({(1 - index, "rack")}),
        )
        for index in range(2)
    ]
    assert pack_with_affinity(hosts, demands, ()) is None

    demands = [replace(demand, allowed=everywhere(hosts)) for demand in demands]
    answer = pack_with_affinity(hosts, demands, ())

    assert violations(Case(hosts, demands), answer) == []
    assert sorted({name[0] for name in names} for names in answer) in ([{"a"}, {"b"}], [{"b"}, {"a"}])
