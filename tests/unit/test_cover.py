"""The backup solver, on cases small enough to work out by eye."""

import pytest

from webhook.placement.cover import Need, assign, backup_room, over_cap


def need(uid, home, cpu, options, current=None, namespace="team", **more):
    return Need(uid, namespace, home, {"pods": 1, "cpu": cpu} | more, frozenset(options), current)


def cpus(**nodes):
    return {node: {"pods": 10, "cpu": cpu} for node, cpu in nodes.items()}


CASES = {
    "nothing to cover": ([], cpus(x=1), {}),
    "an exact fit": ([need("p", "a", 2, "x")], cpus(x=2), {"p": "x"}),
    "no options": ([need("p", "a", 1, "")], cpus(x=2), {}),
    "never at home": ([need("p", "a", 1, "a", "a")], cpus(a=2), {}),
    "an unlisted node has no room": ([need("p", "a", 1, "x")], {}, {}),
    "negative room": ([need("p", "a", 1, "x", "x")], cpus(x=-1), {}),
    "no pod slot": ([need("p", "a", 1, "x")], {"x": {"cpu": 5}}, {}),
    "an extended resource": ([need("p", "a", 1, "x", gpu=1)], cpus(x=5), {}),
    "a debt in a resource that the pod does not ask for": (
        [need("p", "a", 1, "x"), need("q", "b", 1, "x", gpu=1)],
        {"x": {"pods": 1, "cpu": 1, "gpu": -1}},
        {"p": "x"},
    ),
    "different homes share": (
        [need("p", "a", 2, "wx"), need("q", "b", 2, "xy")],
        cpus(w=2, x=2, y=2),
        {"p": "x", "q": "x"},
    ),
    "pods that request nothing share too": (
        [need("p", "a", 0, "wx"), need("q", "b", 0, "xy")],
        cpus(w=0, x=0, y=0),
        {"p": "x", "q": "x"},
    ),
    "two small pods before one large": (
        [need("p", "a", 3, "x"), need("q", "a", 2, "x"), need("r", "a", 2, "x")],
        cpus(x=4),
        {"q": "x", "r": "x"},
    ),
    "newcomers never take a cover": (
        [need("p", "a", 3, "x", "x"), need("q", "a", 2, "x"), need("r", "a", 2, "x")],
        cpus(x=4),
        {"p": "x"},
    ),
    "a displaced pod comes before a newcomer": (
        [need("p", "a", 2, "x", "w"), need("q", "a", 1, "x")],
        cpus(w=9, x=2),
        {"p": "x"},
    ),
    "one cover moves aside": (
        [need("p", "a", 2, "xy", "x"), need("q", "a", 2, "x")],
        cpus(x=2, y=2),
        {"p": "y", "q": "x"},
    ),
    "two covers move aside in a chain": (
        [need("p", "a", 2, "xy", "x"), need("q", "a", 2, "yz", "y"), need("r", "a", 2, "x")],
        cpus(x=2, y=2, z=2),
        {"p": "y", "q": "z", "r": "x"},
    ),
    "a large saving moves a cover": (
        [need("p", "a", 50, "x", "x"), need("q", "b", 50, "xy", "y")],
        cpus(x=99, y=99),
        {"p": "x", "q": "x"},
    ),
    "a small saving does not": (
        [need("p", "a", 99, "x", "x"), need("q", "b", 1, "xy", "y")],
        cpus(x=99, y=99),
        {"p": "x", "q": "y"},
    ),
}


@pytest.mark.parametrize(("needs", "room", "expected"), CASES.values(), ids=CASES)
def test_assign(needs, room, expected):
    assert assign(needs, room) == expected


def test_room_is_the_largest_sum_from_one_home_in_each_resource():
    needs = [need("p", "a", 1, "x"), need("q", "a", 2, "x"), need("r", "b", 2, "x", gpu=1), need("s", "c", 9, "x")]

    assert backup_room(needs, dict.fromkeys("pqr", "x")) == {"x": {"pods": 2, "cpu": 3, "gpu": 1}}


def test_a_fit_is_exact_to_the_byte():
    needs = [need("p", "a", 1, "x", memory=2**40 + 1)]

    assert assign(needs, {"x": {"pods": 1, "cpu": 1, "memory": 2**40}}) == {}
    assert assign(needs, {"x": {"pods": 1, "cpu": 1, "memory": 2**40 + 1}}) == {"p": "x"}


def test_a_cap_counts_a_namespace_alone_even_in_room_that_others_hold():
    needs = [need("p", "a", 2, "x", "x"), need("q", "b", 2, "y"), need("r", "c", 2, "y", "y", namespace="other")]

    assert assign(needs, cpus(x=9, y=9), {"cpu": 3}) == {"p": "x", "r": "y"}


def test_a_cover_moves_to_bring_a_newcomer_under_the_cap():
    needs = [need("p", "a", 2, "xy", "x"), need("q", "b", 2, "y")]

    assert assign(needs, cpus(x=9, y=9), {"cpu": 2}) == {"p": "y", "q": "y"}


def test_many_hopeless_pods_do_not_hide_a_simple_move():
    crowd = [need(f"{home}-{n}", str(home), 1, "vw") for home in range(200) for n in range(5)]
    needs = [*crowd, need("p", "a", 2, "xy", "x"), need("q", "a", 2, "x")]

    assert assign(needs, cpus(v=2, w=2, x=2, y=2)).items() >= {"p": "y", "q": "x"}.items()


@pytest.mark.parametrize(("cpu", "cap", "capped"), [(4, {"cpu": 3}, True), (3, {"cpu": 3}, False), (3, {}, False)])
def test_over_cap_tells_the_cap_from_a_lack_of_room(cpu, cap, capped):
    needs = [need("p", "a", 2, "x", "x"), need("q", "a", 2, "x")]

    answer = assign(needs, cpus(x=cpu), cap)

    assert answer == {"p": "x"}
    assert over_cap(needs[1], needs, answer, cpus(x=cpu)) is capped
