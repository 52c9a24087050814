from dataclasses import replace
from random import Random

import pytest

from tests.slow import seeds
from webhook.placement.packing import Demand, Groups, Host, Shortlist, pack


def ragged_hosts(rng):
    levels, sameness = rng.randint(1, 4), rng.choice([[0, 1, 2, 3, 4], [2, 2, 2, 0], [1]])
    return [
        Host(
            f"n{number:02}",
            (*(f"d{rng.randrange(3)}" for _ in range(levels - 1)), f"n{number:02}"),
            {"pods": rng.choice(sameness)},
            rng.choice([0, 0, 0, 1]),
        )
        for number in range(rng.randint(1, 60))
    ]


@pytest.mark.parametrize("seed", seeds(20, quick=5))
def test_packing_the_shortlist_gives_the_same_answer_as_packing_everything(seed):
    rng, narrowed = Random(seed), 0
    for _ in range(100):
        hosts = {host.name: host for host in ragged_hosts(rng)}
        demands = [Demand(rng.randint(1, 12), {"pods": 1}, frozenset(hosts))]
        shortlist = Shortlist(
            {name: host.path for name, host in hosts.items()}, lambda name, of=hosts: of[name].penalty
        )

        names = shortlist.best({name: host.free["pods"] for name, host in hosts.items()}, demands[0].count)

        whole = pack(list(hosts.values()), demands)
        if names is None:
            assert whole is None or len({hosts[name].path[0] for name in whole[0]}) > 1
        else:
            narrowed += 1
            assert pack([hosts[name] for name in names], demands) == whole
    assert narrowed > 30


@pytest.mark.parametrize("seed", seeds(20, quick=2))
def test_that_holds_for_groups_at_any_level(seed):
    rng, narrowed = Random(seed), 0
    for _ in range(100):
        hosts, size, groups = ragged_hosts(rng), rng.randint(1, 4), rng.randint(2, 4)
        depth = rng.randint(1, len(hosts[0].path))
        hosts = {host.name: replace(host, domains={"level": host.path[:depth]}) for host in hosts}
        rule = Groups("level", [pod // size for pod in range(groups * size)], {})
        demands = [Demand(groups * size, {"pods": 1}, frozenset(hosts), groups=rule)]
        slots = {name: host.free["pods"] for name, host in hosts.items() if host.free["pods"]}
        shortlist = Shortlist(
            {name: host.path for name, host in hosts.items()}, lambda name, of=hosts: of[name].penalty
        )

        grain = shortlist.grain(slots, {name: host.path[:depth] for name, host in hosts.items()}, size)
        names = shortlist.best(slots, groups * size, grain)

        whole = pack(list(hosts.values()), demands)
        if names is None:
            assert whole is None or len({hosts[name].path[0] for name in whole[0]}) > 1
        else:
            narrowed += 1
            assert pack([hosts[name] for name in names], demands) == whole
    assert narrowed > 20


def test_a_label_that_cuts_across_the_tree_has_no_grain():
    paths = {name: (name[0], name) for name in ("a1", "a2", "b1", "b2")}

    assert Shortlist(paths, len).grain(dict.fromkeys(paths, 1), {name: name[1] for name in paths}, 2) is None
