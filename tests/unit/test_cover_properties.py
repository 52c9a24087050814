"""What the backup solver promises for any history, checked by plain sums, and how close it comes to the optimum."""

from collections import Counter
from dataclasses import replace
from itertools import product
from random import Random
from statistics import fmean

import pytest

from benchmarks.cover import compare, room_cost, share
from benchmarks.cover_cases import MIB, Edge, even_load, fed_back, generated_delays
from benchmarks.cover_optimum import least_room
from tests.slow import seeds, slow
from webhook.placement.cover import assign, backup_room

CAPS = [{}, {"cpu": 3000}, {"memory": 6000 * MIB, "pods": 5}]


def arrivals(needs, answer, failed):
    """By node and resource, what lands there when one node fails."""
    landed = Counter()
    for need in needs:
        if need.home == failed and need.uid in answer:
            landed.update({(answer[need.uid], resource): units for resource, units in need.request.items()})
    return landed


def worst_arrivals(needs, answer):
    worst = Counter()
    for failed in {need.home for need in needs}:
        worst |= arrivals(needs, answer, failed)
    return worst


def is_allowed(needs, answer, room, cap):
    if any(answer[need.uid] not in need.options for need in needs if need.uid in answer):
        return False
    if any(units > room[node][resource] for (node, resource), units in worst_arrivals(needs, answer).items()):
        return False
    charged = Counter()
    for namespace in {need.namespace for need in needs}:
        alone = worst_arrivals([need for need in needs if need.namespace == namespace], answer)
        for (_, resource), units in alone.items():
            charged[namespace, resource] += units
    return all(units <= cap.get(resource, units) for (_, resource), units in charged.items())


def history(seed, cap):
    """Each question and its answer, on nodes that are short of room and sometimes lose more."""
    rng = Random(seed)
    edge = Edge(rng, generated_delays(rng, 6), 6, (2, 5))
    for free in edge.room.values():
        free["cpu"] = rng.randint(3000, 7000)
    answer = {}
    for _ in range(18):
        for _ in range(rng.choice([0, 1, 1, 4])):
            edge.arrive()
        if edge.needs and rng.random() < 0.4:
            edge.leave()
        if rng.random() < 0.15:
            edge.room[rng.choice(list(edge.room))]["cpu"] -= 1500
        needs = fed_back(edge.needs, answer)
        answer = assign(needs, edge.room, cap)
        yield needs, edge.room, answer


@pytest.mark.parametrize("cap", CAPS, ids=str)
@pytest.mark.parametrize("seed", seeds(3, quick=1))
def test_any_one_node_may_fail_after_any_history(seed, cap):
    for needs, room, answer in history(seed, cap):
        held = backup_room(needs, answer)
        for failed in room:
            for (node, resource), units in arrivals(needs, answer, failed).items():
                assert node != failed
                assert units <= held[node][resource] <= room[node][resource]
        assert is_allowed(needs, answer, room, cap)

        before = {need.uid: need.current for need in needs if need.current}
        if is_allowed(needs, before, room, cap):
            assert before.keys() <= answer.keys()
        for need in needs:
            if need.uid not in answer:
                assert not any(is_allowed(needs, answer | {need.uid: node}, room, cap) for node in need.options)


@pytest.mark.parametrize("cap", [*map(slow, CAPS[:-1]), CAPS[-1]], ids=str)
def test_an_answer_is_a_fixed_point_and_ignores_the_order_of_the_question(cap):
    rng = Random(0)
    for needs, room, answer in history(f"order {cap}", cap):
        shuffled = [
            replace(
                need,
                request=dict(reversed(need.request.items())),
                options=dict.fromkeys(rng.sample(sorted(need.options), len(need.options))).keys(),
            )
            for need in rng.sample(needs, len(needs))
        ]
        assert assign(shuffled, dict(reversed(room.items())), cap) == answer
        assert assign(fed_back(needs, answer), room, cap) == answer


@pytest.mark.parametrize(("each", "mixed"), [(2, False), (3, True), (8, True)])
def test_even_load_on_twenty_nodes_needs_under_a_tenth(each, mixed):
    needs, room = even_load(Random(each), 20, each, mixed=mixed)

    answer = assign(needs, room)

    assert len(answer) == len(needs)
    assert share(needs, answer) < 0.1


@pytest.mark.slow
def test_room_is_within_a_tenth_of_the_optimum():
    results = []
    for rng in map(Random, range(3)):
        results.append(compare(rng, Edge(rng, generated_delays(rng, 12), 12, (3, 7)), pods=20, effort=2))

    assert 0.999 <= fmean(result.scratch for result in results) <= 1.1
    assert 0.999 <= fmean(result.incremental for result in results) <= 1.1


@pytest.mark.parametrize("seed", range(3))
def test_the_exact_solver_agrees_with_trying_everything(seed):
    rng = Random(seed)
    edge = Edge(rng, generated_delays(rng, 4), 4, (3, 4))
    for _ in range(6):
        edge.arrive()
    uids = [need.uid for need in edge.needs]
    answers = (dict(zip(uids, nodes, strict=True)) for nodes in product(*(need.options for need in edge.needs)))

    least = min(room_cost(edge.needs, answer) for answer in answers if is_allowed(edge.needs, answer, edge.room, {}))

    assert least_room(edge.needs, edge.room).bound == pytest.approx(least, rel=1e-3)
