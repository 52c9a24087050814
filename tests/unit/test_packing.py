"""What `pack` does, case by case. A host's name is its path: "b1/r2/n3"."""

from collections import Counter
from dataclasses import replace

import pytest

from webhook.placement.packing import Demand, Host, pack, slots
from webhook.placement.packing.merging import merge_alike

ONE_GPU = {"pods": 1, "gpu": 1}


def cluster(gpus, penalties=None):
    """The "rack" rule follows the tree."""
    return [
        Host(
            name,
            tuple(name.split("/")),
            {"pods": 110, "gpu": free},
            (penalties or {}).get(name, 0),
            {"rack": name.rpartition("/")[0]},
        )
        for name, free in gpus.items()
    ]


def racks(*sizes):
    return {f"r{rack}/n{node}": 1 for rack, size in enumerate(sizes) for node in range(size)}


def pods(count, hosts, gpus=1, within=None, avoids=()):
    return Demand(count, {"pods": 1, "gpu": gpus}, {host.name for host in hosts}, within, frozenset(avoids))


@pytest.mark.parametrize(
    ("free", "expected"),
    [({"pods": 9, "gpu": 5}, 2), ({"pods": 1, "gpu": 8}, 1), ({"pods": 9}, 0), ({"pods": 9, "gpu": -4}, 0)],
)
def test_slots_are_set_by_the_scarcest_resource(free, expected):
    assert slots(free, {"pods": 1, "gpu": 2}) == expected


def test_an_empty_request_is_an_error():
    with pytest.raises(ValueError, match="pods"):
        slots({"pods": 1}, {})


IDENTICAL_PODS = {
    "the roomiest rack needs more nodes": (
        {"a/1": 2, "a/2": 2, "a/3": 2, "b/1": 4, "b/2": 1},
        {"b/1": 4},
    ),
    "the fullest block needs more racks": (
        {"a/r1/1": 2, "a/r2/2": 2, "a/r3/3": 2, "b/r1/4": 3, "b/r2/5": 3, "b/r3/6": 1},
        {"b/r1/4": 3, "b/r2/5": 3},
    ),
    "the two roomiest racks need more nodes than two others": (
        {**racks(5, 5), "x/1": 4, "y/1": 4},
        {"x/1": 4, "y/1": 4},
    ),
    "a coarser level outranks any number of nodes": (
        {"a/1": 1, "a/2": 1, "a/3": 1, "a/4": 1, "b/1": 3, "c/1": 3},
        {"a/1": 1, "a/2": 1, "a/3": 1, "a/4": 1},
    ),
    "a rack's name may repeat under another block": (
        {"a/r/1": 1, "b/r/2": 1, "c/r/3": 1, "c/s/4": 1},
        {"c/r/3": 1, "c/s/4": 1},
    ),
    "the fullest rack wins over the fullest block and the fullest nodes": (
        {"a/r/1": 2, "a/r/2": 2, "a/r/3": 2, "b/r/4": 3, "b/r/5": 2, "b/s/6": 3},
        {"b/r/4": 2, "b/r/5": 2},
    ),
    "an empty rack is left whole": ({"a/1": 8, "a/2": 8, "b/1": 8, "b/2": 3}, {"b/1": 8}),
    "the remainder goes to the tightest node": (
        {"1": 3, "2": 3, "3": 2, "4": 1},
        {"1": 3, "2": 3, "4": 1},
    ),
    "ties go to the first path": ({"b/1": 2, "a/2": 2, "a/1": 2, "b/2": 2}, {"a/1": 2}),
}


@pytest.mark.parametrize(("gpus", "expected"), IDENTICAL_PODS.values(), ids=IDENTICAL_PODS)
def test_identical_pods(gpus, expected):
    hosts = cluster(gpus)

    assert pack(hosts, [pods(sum(expected.values()), hosts)]) == [sorted(Counter(expected).elements())]


@pytest.mark.parametrize(
    ("sizes", "count", "expected"),
    [((3, 1, 3), 6, {"r0": 3, "r2": 3}), ((1, 2, 1), 2, {"r1": 2}), ((3, 3, 2, 1), 7, {"r0": 3, "r1": 3, "r3": 1})],
)
def test_racks_are_chosen_for_the_whole_job(sizes, count, expected):
    hosts = cluster(racks(*sizes))

    (names,) = pack(hosts, [pods(count, hosts)])

    assert Counter(name[:2] for name in names) == expected


def test_penalty_outranks_fit_but_not_domains():
    hosts = cluster({"tight": 2, "near": 8, "half1": 1, "half2": 1}, penalties={"tight": 9, "near": 5})

    assert pack(hosts, [pods(2, hosts)]) == [["near", "near"]]


def test_added_pods_rejoin_a_node_that_is_gone():
    hosts = cluster({"a/r1/1": 1, "b/r1/2": 1, "b/r2/3": 8})

    assert pack(hosts, [pods(1, hosts)], occupied=[("b", "r2", "gone")]) == [["b/r2/3"]]


def test_a_rule_need_not_follow_the_tree_and_unlabelled_hosts_never_satisfy_it():
    labels = [{"fabric": "x"}, {"fabric": "y"}, {"fabric": "x"}, {}]
    plain = cluster({"a/1": 1, "a/2": 1, "b/1": 1, "c/1": 8})
    hosts = [replace(host, domains=domains) for host, domains in zip(plain, labels, strict=True)]

    assert pack(hosts, [pods(2, hosts, within="fabric")]) == [["a/1", "b/1"]]
    assert pack(hosts, [pods(3, hosts, within="fabric")]) is None


def test_alike_roles_get_hosts_in_the_order_of_the_demands():
    hosts = cluster({"a": 2, "b": 2})

    assert pack(hosts, [pods(1, hosts), pods(0, hosts, gpus=9), pods(3, hosts)]) == [["a"], [], ["a", "b", "b"]]


@pytest.mark.parametrize(
    ("counts", "avoids", "groups"),
    [
        ((1, 3), [(), ()], [[0, 1]]),
        ((1, 3), [(1,), (0, 1)], [[0, 1]]),
        ((1, 1), [(0,), (1,)], [[0, 1]]),
        ((1, 3), [(1,), (0,)], [[0], [1]]),
        ((1, 3), [(), (1,)], [[0], [1]]),
        ((2, 2, 2), [(2,), (2,), (0, 1)], [[0, 1], [2]]),
    ],
)
def test_demands_merge_only_when_their_pods_are_interchangeable(counts, avoids, groups):
    demands = [pods(count, [], avoids=avoided) for count, avoided in zip(counts, avoids, strict=True)]

    assert merge_alike(demands)[1] == groups


def test_with_no_hosts_only_an_empty_job_fits():
    assert pack([], []) == []
    assert pack([], [pods(1, [])]) is None
    assert pack([], [pods(1, []), pods(1, [], gpus=2)]) is None
    assert pack(cluster({"a": 8}), [pods(1, []), pods(1, [], gpus=2)]) is None


def test_two_roles_never_share_one_slot():
    hosts = cluster({"a": 2})

    assert pack(hosts, [pods(1, hosts), pods(1, hosts, gpus=2)]) is None


def test_roles_fit_where_largest_first_does_not():
    hosts = cluster({"a": 7, "b": 7})

    assert pack(hosts, [pods(2, hosts, gpus=3), pods(4, hosts, gpus=2)]) == [["a", "b"], ["a", "a", "b", "b"]]


def test_roles_take_the_fullest_rack_that_holds_them_all():
    hosts = cluster({"a/1": 4, "a/2": 4, "b/1": 4, "b/2": 2, "c/1": 4, "d/1": 4, "d/2": 4, "d/3": 4})

    chief, workers = pack(hosts, [pods(1, hosts, gpus=2), pods(4, hosts)])

    assert {*chief, *workers} == {"b/1", "b/2"}


def test_roles_that_avoid_each_other_get_separate_hosts():
    hosts = cluster({"a": 8, "b": 1})

    assert pack(hosts, [pods(1, hosts, avoids=[1]), pods(2, hosts, avoids=[0])]) == [["b"], ["a", "a"]]


def test_a_rule_binds_only_the_roles_that_name_it():
    hosts = cluster({"a/1": 2, "a/2": 2, "b/1": 3})
    workers = pods(2, hosts, gpus=2, within="rack")

    assert pack(hosts, [workers, pods(1, hosts)]) == [["a/1", "a/2"], ["b/1"]]
    assert pack(hosts, [workers, pods(1, hosts, within="rack")]) is None


def test_pods_tied_to_volumes_are_matched_to_hosts():
    """First fit puts each pod on its lower host, and the last two pods then move them all."""
    hosts = cluster({f"n{number:03}": 1 for number in range(101)})
    names = [host.name for host in hosts]
    chain = [Demand(1, ONE_GPU, set(names[number : number + 2])) for number in range(1, 100)]
    ends = [Demand(1, ONE_GPU, set(names[:2]))] * 2

    placed = pack(hosts, chain + ends)

    assert placed == [[name] for name in names[2:] + names[:2]]
