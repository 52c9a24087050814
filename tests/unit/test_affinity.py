"""A job's affinity and anti-affinity among its own pods, through `closeknit plan`."""

import random
from collections import Counter
from itertools import combinations, combinations_with_replacement, product

import pytest

from sandbox.nodes import node
from tests.affinity_support import HOST, POWER, REQUIRED, affinity, led, random_job, random_nodes, term
from tests.builders import BLOCK, GPU, RACK, indexed_job, pod, racks
from tests.plan_support import Planned, bound_volume, mounting, running
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.placement.pods import pod_info
from webhook.scheduling.planner.relations import kinds_of

EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def halves(rules, **keys):
    """One job of two workloads of two pods. `rules` gives each its affinity."""
    shared = {"job": "j", "roles": "worker=4", "gpus": 1, **keys}
    return [indexed_job(app, 2, first_index=2 * n, spec=rules(app), **shared) for n, app in enumerate("ab")]


def racks_of(plan, app):
    return sorted(str(name).split("-")[0] for name in plan.of(app))


def test_each_workload_keeps_to_a_rack_of_its_own_choice():
    plan = Planned(*racks(r1=2, r2=2), *halves(lambda app: affinity(near=[term(RACK, app=app)])))

    assert (racks_of(plan, "a"), racks_of(plan, "b")) == (["r1", "r1"], ["r2", "r2"])


def test_workloads_that_select_the_whole_job_share_one_rack():
    rules = affinity(near=[term(RACK, **{"closeknit.io/job": "j"})])

    assert "pod affinity" in Planned(*racks(r1=3, r2=3), *halves(lambda _: rules)).reason("a")
    assert racks_of(Planned(*racks(r1=3, r2=4), *halves(lambda _: rules)), "b") == ["r2", "r2"]


def test_each_workload_is_apart_only_from_its_own_pods():
    plan = Planned(*racks(r1=2, r2=2), *halves(lambda app: affinity(apart=[term(RACK, app=app)])))

    assert racks_of(plan, "a") == racks_of(plan, "b") == ["r1", "r2"]


def test_affinity_and_within_both_hold_where_the_tightest_block_has_no_racks_to_suit():
    nodes = [*racks("b1", r1=3, r2=1), *racks("b2", r3=2, r4=3)]

    plan = Planned(*nodes, *halves(lambda app: affinity(near=[term(RACK, app=app)]), within="block"))

    assert sorted([racks_of(plan, "a"), racks_of(plan, "b")]) == [["r3", "r3"], ["r4", "r4"]]


def test_workers_that_follow_the_chief_bring_it_to_a_rack_that_holds_them():
    shared = {"job": "j", "roles": "chief,worker", "gpus": 1}
    workers = indexed_job("w", 2, spec=affinity(near=[term(POWER, app="c")]), **shared)
    power = {"r1-0": "p1", "r1-1": "p2", "r1-2": "p2", "r2-0": "p2"}
    nodes = [node(name, {RACK: name[:2], POWER: value}, gpus=1) for name, value in power.items()]

    plan = Planned(*nodes, indexed_job("c", 1, role="chief", **shared), workers)

    assert sorted(plan.of("c") + plan.of("w")) == ["r1-1", "r1-2", "r2-0"]


@pytest.mark.parametrize(("field", "placed"), [("mismatchLabelKeys", ["n", "n"]), ("matchLabelKeys", [None, None])])
def test_label_keys_narrow_a_terms_selector(field, placed):
    anyone = {"matchExpressions": [{"key": "app", "operator": "Exists"}]}
    rules = affinity(apart=[{"topologyKey": HOST, "labelSelector": anyone, field: ["app"]}])

    assert Planned(node("n", gpus=2), indexed_job("w", 2, job="w", gpus=1, spec=rules)).of("w") == placed


@pytest.mark.parametrize(
    ("own", "theirs", "rack"),
    [
        (affinity(near=[term(RACK, app="db")]), {}, "r2"),
        (affinity(apart=[term(RACK, app="cache")]), {}, "r2"),
        ({}, affinity(apart=[term(RACK, app="w")]), "r2"),
        ({}, {}, "r1"),
    ],
)
def test_rules_about_pods_that_run_already_are_kept(own, theirs, rack):
    others = [running("db", "r2-0", labels={"app": "db"}), running("c", "r1-0", labels={"app": "cache"}, spec=theirs)]

    plan = Planned(*racks(r1=2, r2=3), *others, indexed_job("w", 2, job="w", gpus=1, spec=own))

    assert racks_of(plan, "w") == [rack, rack]


@pytest.mark.parametrize(("sizes", "expected"), [({"r2": 1}, ["None"] * 4), ({"r2": 2}, ["r1", "r1", "r2", "r2"])])
def test_each_job_of_an_exclusive_jobset_gets_a_rack_to_itself(sizes, expected):
    entry = {"name": "w", "replicas": 2, "template": {"spec": indexed_job("w", 2, job="j", gpus=1)["spec"]}}
    meta = {"name": "s", "annotations": {EXCLUSIVE: RACK}}
    jobset = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet", "metadata": meta}

    plan = Planned(*racks(r1=4, **sizes), jobset | {"spec": {"replicatedJobs": [entry]}})

    assert racks_of(plan, "s") == expected
    assert len(set(racks_of(plan, "s-w-0"))) == 1


def keeps_rules(nodes, workloads, chosen):
    """`chosen` has each workload's nodes."""
    labels = {made["metadata"]["name"]: made["metadata"]["labels"] for made in nodes}
    gpus = {made["metadata"]["name"]: int(made["status"]["allocatable"][GPU]) for made in nodes}
    templates = [made["spec"]["template"] for made in workloads]
    pods = [(template, on) for template, names in zip(templates, chosen, strict=True) for on in names]

    def terms(template, kind):
        return template["spec"]["affinity"].get(kind, {}).get(REQUIRED, ())

    def conflict(one, other):
        (mine, here), (theirs, there) = one, other
        if here == there and mine["spec"]["containers"][0]["ports"] and theirs["spec"]["containers"][0]["ports"]:
            return True
        app = theirs["metadata"]["labels"]["app"]
        keys = [
            t["topologyKey"] for t in terms(mine, "podAntiAffinity") if t["labelSelector"]["matchLabels"]["app"] == app
        ]
        return any(key in labels[here] and labels[here][key] == labels[there].get(key) for key in keys)

    for template, names in zip(templates, chosen, strict=True):
        for rule in terms(template, "podAffinity"):
            domains = {labels[on].get(rule["topologyKey"]) for on in names}
            if len(domains) > 1 or None in domains:
                return False
    if (
        "closeknit.io/within" in templates[0]["metadata"]["annotations"]
        and len({labels[on][BLOCK] for _, on in pods}) > 1
    ):
        return False
    has_capacity = all(count <= gpus[on] for on, count in Counter(on for _, on in pods).items())
    return has_capacity and not any(conflict(a, b) or conflict(b, a) for a, b in combinations(pods, 2))


def fits_somehow(nodes, workloads):
    names = [made["metadata"]["name"] for made in nodes]
    options = [combinations_with_replacement(names, made["spec"]["completions"]) for made in workloads]
    return any(keeps_rules(nodes, workloads, chosen) for chosen in product(*options))


@pytest.mark.parametrize("seed", range(60))
def test_a_random_job_is_placed_whole_and_by_its_rules_if_it_fits_at_all(seed):
    rng = random.Random(seed)
    nodes, workloads = random_nodes(rng, 5, taints=False), random_job(rng)

    plan = Planned(*nodes, *workloads)

    chosen = [plan.of(made["metadata"]["name"]) for made in workloads]
    if fits_somehow(nodes, workloads):
        assert all(map(all, chosen))
        assert keeps_rules(nodes, workloads, chosen)
    else:
        assert not any(map(any, chosen))


def test_an_empty_block_is_found_behind_many_that_only_seem_to_have_room():
    fragmented = [made for n in range(20) for made in racks(f"b{n}", **{f"s{n}": 1, f"t{n}": 3})]

    plan = Planned(
        *fragmented, *racks("empty", r1=4, r2=4), *halves(lambda app: affinity([term(RACK, app=app)]), within="block")
    )

    assert racks_of(plan, "a") == racks_of(plan, "b") == ["r1", "r1"]


def test_each_workload_takes_the_rack_with_the_fewest_victims():
    def rules(app):
        others = {"topologyKey": RACK, "labelSelector": {"matchLabels": {"app": "b" if app == "a" else "a"}}}
        return affinity([term(RACK, app=app)], [others]) | {"priorityClassName": "system-cluster-critical"}

    nodes = racks(r0=4, r1=4, r2=4)
    names = {made["metadata"]["name"] for made in nodes} - {"r1-0", "r1-1", "r1-2", "r2-0"}

    plan = Planned(*nodes, *(running(f"on-{name}", name, gpus=1) for name in sorted(names)), *halves(rules))

    assert [evicted["name"][:5] for evicted in plan.json["evictions"]] == ["on-r2"]


def test_pods_that_the_same_rules_select_are_one_kind_whatever_their_labels():
    rules = affinity(apart=[term(HOST, index="0")])
    pods = [pod(f"w-{n}", job="j", labels={"index": str(n)}, spec=rules) for n in range(5)]

    assert list(map(len, kinds_of([pod_info(typed(made, Pod)) for made in pods]))) == [1, 4]


URGENT = {"priorityClassName": "system-cluster-critical"}


def full(nodes):
    return [running(f"on-{made['metadata']['name']}", made["metadata"]["name"], gpus=1) for made in nodes]


@pytest.mark.parametrize("sizes", [(2, 3), (2, 2), (4, 2), (1, 1, 1, 1, 1), (1, 2, 1, 1), (2, 2, 2), (1, 3, 1, 2)])
@pytest.mark.parametrize(("leaders", "followers"), [(2, 2), (2, 3), (2, 4), (3, 3)])
def test_workers_that_follow_several_pods_are_placed_beside_one_or_nothing_is_bound(sizes, leaders, followers):
    plan = Planned(*racks(**{f"r{n}": size for n, size in enumerate(sizes)}), *led(leaders, followers))

    if sum(sizes) >= leaders + followers and sum(size - 1 for size in sorted(sizes)[-leaders:]) >= followers:
        assert all(plan.of("ps") + plan.of("w"))
        assert set(racks_of(plan, "w")) <= set(racks_of(plan, "ps"))
    else:
        assert not any(plan.of("ps") + plan.of("w"))


def test_each_worker_gets_a_node_with_a_parameter_server_in_a_block_that_holds_them_all():
    nodes = [*racks("b1", r1=6), *racks("b2", gpus=2, r2=2), *racks("b3", gpus=2, r3=4)]

    plan = Planned(*nodes, *led(3, 3, HOST, within="block"))

    assert sorted(plan.of("w")) == sorted(plan.of("ps"))
    assert racks_of(plan, "w") == ["r3"] * 3


def test_workers_that_select_the_whole_job_get_a_rack_with_one_of_its_other_pods():
    plan = Planned(*racks(r1=2, r2=3), *led(2, 2, own=affinity(near=[term(RACK, **{"closeknit.io/job": "j"})])))

    assert racks_of(plan, "w") == ["r2", "r2"]
    assert "r2" in racks_of(plan, "ps")


def test_a_follower_may_join_a_leader_that_is_placed_with_it_when_the_bound_ones_rack_is_full():
    shared = {"job": "j", "roles": "ps=2,worker=1", "gpus": 1}
    bound = running("ps-0", "r1-0", role="ps", labels={"app": "ps"}, **shared)
    leader = pod("ps-1", role="ps", first_index=1, labels={"app": "ps"}, **shared)
    follower = pod("w", spec=affinity(near=[term(RACK, app="ps")]), **shared)

    plan = Planned(*racks(r1=1, r2=1, r3=2), bound, leader, follower)

    assert racks_of(plan, "ps-1") == racks_of(plan, "w") == ["r3"]


def test_a_follower_that_is_tried_between_two_leaders_keeps_its_node_beside_the_second():
    shared = {"job": "j", "roles": "worker=5", "gpus": 1}
    one, other = (indexed_job(app, 1, first_index=n, labels={"tier": "x"}, **shared) for n, app in enumerate("ac"))
    followers = indexed_job("b", 3, first_index=2, spec=affinity(near=[term(RACK, tier="x")]), **shared)

    plan = Planned(*racks(r1=2, r2=3), other, followers, one)

    assert racks_of(plan, "b") == ["r1", "r2", "r2"]


@pytest.mark.parametrize("leaders", [1, 2])
def test_workers_may_follow_pods_outside_the_job_that_their_affinity_also_selects(leaders):
    outside = [running(f"other-{rack}", f"{rack}-0", labels={"app": "ps"}) for rack in ("r2", "r4")]

    plan = Planned(*racks(r1=1, r2=1, r3=1, r4=1), *outside, *led(leaders, 2))

    assert all(plan.of("ps"))
    assert racks_of(plan, "w") == ["r2", "r4"]


def test_a_pod_outside_the_job_is_not_evicted_for_workers_that_would_need_it():
    nodes = racks(r1=1, r2=1, r3=1, r4=1)
    outside = [running(f"other-{n}", f"r{n}-0", labels={"app": "ps"}, gpus=1) for n in range(1, 5)]

    assert "evictions" not in Planned(*nodes, *outside, *led(2, 2, spec=URGENT)).json


@pytest.mark.parametrize(("count", "leaders", "followers"), [(2, 2, 2), (2, 3, 2), (3, 3, 3), (3, 2, 2)])
def test_leaders_go_to_as_many_racks_as_their_followers_spread_needs(count, leaders, followers):
    spread = term(RACK, app="w") | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    job = led(leaders, followers, own={"topologySpreadConstraints": [spread]})

    plan = Planned(*racks(**{f"r{n}": 3 for n in range(count)}), *job)

    assert all(plan.of("ps") + plan.of("w"))
    assert len(set(racks_of(plan, "w")) & set(racks_of(plan, "ps"))) == followers


def test_a_job_that_lacks_only_domains_with_a_leader_says_so():
    assert "affinity" in Planned(*racks(r1=1, r2=1, r3=1, r4=1), *led(2, 2)).reason("w")


def test_no_pod_is_bound_if_the_workers_follow_a_pod_that_is_nowhere():
    plan = Planned(*racks(r1=4), *led(2, 2, own=affinity(near=[term(RACK, app="absent")])))

    assert not any(plan.of("ps") + plan.of("w"))
    assert "affinity" in plan.reason("w")


@pytest.mark.parametrize(("leaders", "sizes"), [(1, {"r1": 2, "r2": 3}), (2, {"r1": 2, "r2": 2, "r3": 1})])
def test_a_job_whose_workers_follow_another_role_preempts(leaders, sizes):
    nodes = racks(**sizes)

    plan = Planned(*nodes, *full(nodes), *led(leaders, 2, spec=URGENT))

    evicted = sorted(each["name"].removeprefix("on-") for each in plan.json["evictions"])
    assert evicted == sorted(plan.of("ps") + plan.of("w"))


def test_followers_preempt_only_where_their_volume_can_be_mounted():
    nodes = racks(r1=2, r2=2)

    plan = Planned(*nodes, *full(nodes), *bound_volume("data", "r2-1"), *led(1, 1, spec=URGENT, own=mounting("data")))

    assert (plan.of("ps"), plan.of("w"), len(plan.json["evictions"])) == (["r2-0"], ["r2-1"], 2)


def test_nobody_is_evicted_for_followers_whose_volume_cannot_be_judged():
    nodes = racks(r1=3)

    plan = Planned(*nodes, *full(nodes), *led(1, 2, spec=URGENT, own=mounting("unknown")))

    assert "evictions" not in plan.json
    assert "until a pod that its affinity selects is bound" in plan.reason("w")


def test_nobody_is_evicted_for_roles_that_each_wait_for_the_other():
    nodes = racks(r1=4)
    job = halves(lambda app: affinity(near=[term(RACK, app="b" if app == "a" else "a")]) | URGENT)

    plan = Planned(*nodes, *full(nodes), *job)

    assert "evictions" not in plan.json
    assert plan.reason("a") == "Its pod affinity selects no pod that has a node."
