"""A job whose pods have hard topology spread constraints gets all its nodes or none."""

import random
from collections import Counter
from itertools import product

import pytest

from sandbox.nodes import node
from tests.affinity_support import HOST, POWER, random_job, random_nodes
from tests.builders import RACK, hard_spread, indexed_job, pod, rack_affinity, racks, stateful_set
from tests.plan_support import Planned, bound_volume, running
from tests.world import World
from webhook.scheduling.planner.spread_order import Spreading


def job(size, *keys, spec=None, options=None, **fields):
    return stateful_set(
        "w", size, job="w", gpus=1, spec=hard_spread("w", *keys, **fields) | (spec or {}), **options or {}
    )


def matching(name, on):
    return running(name, on, labels={"app": "w"})


def by_rack(nodes):
    return Counter(name.split("-")[0] for name in nodes)


@pytest.mark.parametrize(
    ("objects", "counts", "nodes"),
    [
        pytest.param([*racks(a=4, b=2), job(4)], [2, 2], 4, id="evenly"),
        pytest.param([*racks(a=4, b=1), job(3)], [2, 1], 3, id="up to the skew"),
        pytest.param([*racks(a=4, b=4), job(4, maxSkew=4)], [4], 4, id="in one rack if the skew allows"),
        pytest.param([*racks(a=1, b=8, c=8, d=8), job(8, maxSkew=4)], [4, 4], 8, id="in the fewest racks"),
        pytest.param([*racks(gpus=4, a=2, b=2), job(8)], [4, 4], 2, id="on the fewest nodes"),
        pytest.param([*racks(gpus=2, a=2), *racks(gpus=4, b=1), job(5, maxSkew=1)], [3, 2], 2, id="the odd pod too"),
        pytest.param([*racks(gpus=4, a=2, b=2), job(8, RACK, HOST)], [4, 4], 4, id="by rack and by node"),
        pytest.param([*racks(a=2, b=2), node("c", gpus=8), job(4)], [2, 2], 4, id="not on a node with no rack"),
        pytest.param([*racks(a=4, b=1), *(matching(n, "b-0") for n in "xyz"), job(4)], [4], 4, id="others count"),
        pytest.param([*racks(a=2, b=2), job(2, spec=rack_affinity("podAntiAffinity", "w"))], [1, 1], 2, id="apart"),
        pytest.param([*racks(gpus=2, a=1, b=4), job(4, HOST, options={"within": "rack"})], [4], 4, id="within"),
        pytest.param([*racks(a=4, b=1), job(4, options={"all_or_nothing": "false"})], [2, 1], 3, id="as many as fit"),
    ],
)
def test_a_job_is_as_tight_as_its_spread_allows(objects, counts, nodes):
    placed = list(filter(None, Planned(*objects).of("w")))

    assert (sorted(by_rack(placed).values(), reverse=True), len(set(placed))) == (counts, nodes)


@pytest.mark.parametrize(
    ("objects", "remark"),
    [
        ([*racks(a=4, b=1), job(4)], "Domain b can have at most 1 matching pod."),
        ([*racks(a=4, b=4), job(4, minDomains=3)], "Its minDomains is 3, and the nodes are in 2."),
        ([node("a", gpus=4), job(4)], "No node that the pods may use has that label."),
        ([*racks(a=4, b=4), job(4, options={"within": "rack"})], ""),
    ],
)
def test_a_job_that_cannot_keep_its_spread_binds_nothing_and_says_why(objects, remark):
    plan = Planned(*objects)

    assert plan.of("w") == [None] * 4
    assert f"4 pods, but not within its topology spread of maxSkew 1 over {RACK}. {remark}".strip() in plan.reason("w")


def test_a_job_with_a_constraint_for_each_of_many_pods_is_refused():
    spread = {"matchLabelKeys": ["statefulset.kubernetes.io/pod-name"]}

    assert all(Planned(*racks(gpus=40, a=1, b=1), job(64, **spread)).of("w"))
    assert "more than 64 different" in Planned(*racks(gpus=40, a=1, b=1), job(65, **spread)).reason("w")


@pytest.mark.parametrize("keys", [[HOST], [RACK, HOST]])
def test_the_binding_order_does_not_look_at_every_node_for_every_pod(keys, monkeypatch):
    world, looks, excess = World(racks(gpus=2, a=50, b=50)), [], Spreading.excess
    world.is_scheduling = False
    world.create(job(200, *keys))
    world.run(30)
    pods = world.of("w")
    monkeypatch.setattr(Spreading, "excess", lambda *args: looks.append(1) or excess(*args))

    order = Spreading(world.scheduler.cache, pods, []).order(zip(pods, [*world.nodes] * 2, strict=True))

    assert len(order) == 200
    assert len(looks) < 4 * 200


def test_groups_stay_whole():
    nodes = Planned(*racks(a=8, b=8), job(8, options={"group_within": "rack", "group_size": 4})).of("w")

    assert [list(by_rack(group)) for group in (nodes[:4], nodes[4:])] == [["a"], ["b"]]


def test_a_chief_with_no_constraint_counts_if_it_is_selected():
    shared = {"job": "j", "roles": "chief,worker", "gpus": 1, "labels": {"team": "t"}}
    spread = hard_spread("w", labelSelector={"matchLabels": {"team": "t"}})

    plan = Planned(
        *racks(a=4, b=4), indexed_job("c", 1, role="chief", **shared), indexed_job("w", 3, spec=spread, **shared)
    )

    assert by_rack(plan.of("c") + plan.of("w")) == {"a": 2, "b": 2}


@pytest.mark.parametrize(
    "homes", [["a-0", "a-1", "b-0", "b-1"], ["b-1", "b-0", "a-1", "a-0"], ["a-0", "b-0", "b-1", "a-1"]]
)
def test_pods_that_their_volumes_tie_to_nodes_wait_for_their_turn(homes):
    claims = {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}
    volumes = [each for index, home in enumerate(homes) for each in bound_volume(f"data-w-{index}", home)]

    plan = Planned(
        *racks(a=2, b=2), *volumes, stateful_set("w", 4, job="w", gpus=1, spec=hard_spread("w"), extra=claims)
    )

    assert plan.of("w") == homes


def test_workers_stay_beside_the_pods_that_they_follow():
    shared = {"job": "j", "roles": "ps,worker", "gpus": 1}
    workers = indexed_job("w", 2, spec=hard_spread("w", HOST) | rack_affinity("podAffinity", "ps"), **shared)

    plan = Planned(*racks(gpus=4, a=2, b=2), indexed_job("ps", 2, role="ps", **shared), workers)

    assert (len(by_rack(plan.of("ps") + plan.of("w"))), len(set(plan.of("w")))) == (1, 2)


def test_pods_that_are_created_one_by_one_all_start():
    ordered = stateful_set(
        "w", 70, job="w", gpus=1, spec=hard_spread("w"), extra={"podManagementPolicy": "OrderedReady"}
    )

    assert by_rack(Planned(*racks(gpus=35, a=1, b=1), ordered).of("w")) == {"a": 35, "b": 35}


def test_a_waiting_job_starts_when_another_pod_evens_out_the_counts():
    world = World(racks(a=4, b=1))
    world.create(job(4))
    world.run(30)
    assert not any(world.nodes_of("w"))

    world.land(pod("other", labels={"app": "w"}), "b-0")
    world.run(15)

    assert by_rack(world.nodes_of("w")) == {"a": 3, "b": 2}  # with the other pod


@pytest.mark.parametrize("seed", range(5))
def test_a_job_is_finished_after_a_restart_between_its_bindings(seed):
    world = World(racks(gpus=2, a=2, b=2), seed=seed)
    world.pace = 1
    world.create(job(8, RACK, HOST))
    for _ in range(300):
        if len(world.nodes_of("w")) < 3:
            world.run(0.1)
    assert 3 <= len(world.nodes_of("w")) < 8

    world.restart()
    world.run(30)

    assert list(Counter(world.nodes_of("w")).values()) == [2] * 4


def test_a_job_preempts_only_where_its_spread_needs_capacity():
    world = World(racks(a=4, b=2))
    for name in ("b-0", "b-1"):
        world.land(pod(f"low-{name}", gpus=1, labels={"app": "low"}), name)

    world.create(job(3, spec={"priorityClassName": "high"}))
    world.run(60)

    assert (by_rack(world.nodes_of("w")), len(world.of("low"))) == ({"a": 2, "b": 1}, 1)


def reachable(slots, before, size, keys, skew):
    """Every count of new pods by node that kube-scheduler could come to, one pod at a time."""
    names = list(slots)
    domain_of = {RACK: lambda name: name[0], HOST: lambda name: name}

    def admits(state, at, key):
        counts = Counter(dict.fromkeys(map(domain_of[key], names), 0))
        for name, added in zip(names, state, strict=True):
            counts[domain_of[key](name)] += before.count(name) + added
        return counts[domain_of[key](names[at])] + 1 - min(counts.values()) <= skew

    states = {(0,) * len(names)}
    for _ in range(size):
        states = {
            (*state[:at], state[at] + 1, *state[at + 1 :])
            for state, at in product(states, range(len(names)))
            if state[at] < slots[names[at]] and all(admits(state, at, key) for key in keys)
        }
    return [+Counter(dict(zip(names, state, strict=True))) for state in states]


def random_case(seed, keys):
    """What the job got from a kube-scheduler that tries pods in any order, and all that it could have got."""
    rng = random.Random(seed)
    slots = {f"{rack}-{n}": rng.randint(1, 4) for rack in "abc"[: rng.randint(2, 3)] for n in range(rng.randint(1, 3))}
    before, size, skew = rng.choices(list(slots), k=rng.randint(0, 3)), rng.randint(2, 9), rng.randint(1, 3)
    world = World([node(name, {RACK: name[0]}, gpus=count) for name, count in slots.items()], seed=seed)
    for number, name in enumerate(before):
        world.land(pod(f"other-{number}", labels={"app": "other", "team": "t"}), name)
    selector = {"matchLabels": {"team": "t"}}
    world.create(job(size, *keys, maxSkew=skew, labelSelector=selector, options={"labels": {"team": "t"}}))
    world.run(30)
    return Counter(filter(None, world.nodes_of("w"))), reachable(slots, before, size, keys, skew)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("key", [RACK, HOST])
def test_under_one_constraint_a_job_starts_exactly_if_it_can(key, seed):
    placed, possible = random_case(seed, [key])

    assert placed in (possible or [Counter()])
    assert len(by_rack(placed)) == min((len(by_rack(each)) for each in possible), default=0)


@pytest.mark.parametrize("seed", range(30))
def test_under_two_constraints_a_job_is_never_bound_in_part(seed):
    placed, possible = random_case(seed, [RACK, HOST])

    assert placed in [*possible, Counter()]


@pytest.mark.parametrize("seed", [*range(30), 584])
def test_workloads_with_other_rules_too_are_never_bound_in_part(seed):
    rng = random.Random(seed)
    workloads = random_job(rng)
    for made in workloads:
        selector = {"matchLabels": rng.choice([{"app": made["metadata"]["name"]}, {"closeknit.io/job": "j"}])}
        keys = rng.sample([RACK, HOST, POWER], rng.randint(1, 2))
        made["spec"]["template"]["spec"] |= hard_spread("", *keys, labelSelector=selector) if rng.random() < 0.8 else {}

    nodes = [each["node"] for each in Planned(*random_nodes(rng, 8, taints=False), *workloads).pods.values()]

    assert all(nodes) or not any(nodes)


@pytest.mark.parametrize(("backlog", "seconds"), [(0, 10), (996, 20)])
def test_a_waiting_job_is_counted_again_less_often_behind_a_backlog(backlog, seconds):
    world = World(racks(r1=3, r2=1))
    world.create(stateful_set("large", backlog, job="large", gpus=2))
    world.is_scheduling = False
    while len(world.of("large")) < backlog:
        world.run(0.1)
    world.is_scheduling = True
    world.create(job(4, RACK))
    world.run(3)
    world.land(pod("other", labels={"app": "w"}), "r2-0")

    world.run(seconds - 5)
    assert world.nodes_of("w") == ["r2-0"]
    world.run(10)
    assert by_rack(world.nodes_of("w")) == {"r1": 3, "r2": 2}
