"""`group-within` from manifest to node, through `plan`: who is in which group, what is refused, and why a job waits."""

import pytest

from sandbox.nodes import node
from tests.builders import BLOCK, RACK, deployment, indexed_job, pod, racks, stateful_set
from tests.lws_support import leader_worker_set
from tests.plan_support import Planned
from tests.training_support import DeniedError, Namespace, job_set
from webhook.model.groups import grouping_of
from webhook.model.intent import Intent
from webhook.model.meta import Meta
from webhook.model.workloads import Ref

CLIQUE = "nvidia.com/gpu.clique"
LWS = "leaderworkerset.sigs.k8s.io/"
PAIRS = {"job": "w", "gpus": 1, "group_within": "rack", "group_size": 2}


def racks_of(plan, workload="w"):
    return "".join(name[0] if name else "-" for name in plan.of(workload))


def stages(**options):
    shared = {"job": "pp", "roles": "worker=8", "gpus": 4} | options
    return [indexed_job(f"pp{stage}", 2, first_index=2 * stage, **shared) for stage in range(4)]


def test_each_workload_of_a_pipeline_keeps_to_a_rack_where_packing_alone_would_split_it():
    nodes = racks(gpus=4, a=3, b=3, c=3, d=3)

    packed, grouped = Planned(*nodes, *stages()), Planned(*nodes, *stages(group_within="rack"))

    assert any(len(set(racks_of(packed, f"pp{stage}"))) > 1 for stage in range(4))
    assert [racks_of(grouped, f"pp{stage}") for stage in range(4)] == ["aa", "bb", "cc", "dd"]


def test_each_job_of_a_jobset_entry_is_a_group():
    made = job_set("pp", {"stage": (4, 3, {"job": "pp", "gpus": 4, "group_within": "rack"})})

    plan = Planned(*racks(gpus=4, a=4, b=4, c=4, d=4), made)

    assert [racks_of(plan, f"pp-stage-{stage}") for stage in range(4)] == ["aaa", "bbb", "ccc", "ddd"]


@pytest.mark.parametrize(
    "extra",
    [{}, {"podManagementPolicy": "OrderedReady"}, {"ordinals": {"start": 1}}],
    ids=["parallel", "ordered", "start"],
)
def test_groups_are_consecutive_indexes_of_a_stateful_set(extra):
    plan = Planned(*racks(a=1, b=3, c=3, d=3), stateful_set("w", 6, extra=extra, **PAIRS))

    assert racks_of(plan) == "bbccdd"


def test_groups_combine_with_within():
    nodes = [*racks("b1", a=3, b=1, c=1), *racks("b2", d=2, e=2), *racks("b3", f=2)]

    assert racks_of(Planned(*nodes, indexed_job("w", 4, within="block", **PAIRS))) == "ddee"
    assert "needs 3 groups of 2 pods, each in one rack; there is capacity for 2 groups in any one block." in Planned(
        *nodes, indexed_job("w", 6, within="block", **PAIRS)
    ).reason("w")


def test_a_clique_is_one_domain_though_it_spans_racks():
    cliques = {"a-0": "x", "a-1": "y", "b-0": "y", "b-1": "x", "b-2": "z"}
    nodes = [node(name, {BLOCK: "b", RACK: name[0], CLIQUE: clique}, gpus=1) for name, clique in cliques.items()]

    plan = Planned(
        *nodes, node("a-2", {BLOCK: "b", RACK: "a"}, gpus=1), indexed_job("w", 4, **PAIRS | {"group_within": CLIQUE})
    )

    assert plan.of("w") == ["a-0", "b-1", "a-1", "b-0"]


def test_a_chief_that_does_not_carry_the_key_needs_no_domain():
    roles = {"roles": "chief,worker"}
    chief = deployment("c", job="w", role="chief", cpu=16, extra={"strategy": {"type": "Recreate"}}, **roles)

    plan = Planned(*racks(a=3, b=3), node("x", cpu="16"), chief, indexed_job("w", 4, **PAIRS | roles))

    assert (racks_of(plan, "c"), racks_of(plan)) == ("x", "aabb")


@pytest.mark.parametrize(
    ("nodes", "options", "reason", "is_only"),
    [
        (
            racks(a=3, b=1),
            {},
            "the job needs 2 groups of 2 pods, each in one rack; there is capacity for 1 group.",
            True,
        ),
        (racks(a=3), {}, "the job needs 2 groups of 2 pods, each in one rack; there is capacity for 1 group.", False),
        ([node("x", gpus=4)], {}, "closeknit.io/group-within is rack, but no node that the job may use has", False),
        (racks(a=4), {"within": "zone"}, "closeknit.io/within is zone, but no node that the job may use has", False),
    ],
)
def test_a_wait_names_the_rule_and_says_whether_it_is_all_that_is_in_the_way(nodes, options, reason, is_only):
    plan = Planned(*nodes, indexed_job("w", 4, **PAIRS | options))

    assert racks_of(plan) == "----"
    assert reason in plan.reason("w")
    assert ("Only closeknit.io/group-within is in the way" in plan.reason("w")) == is_only


def test_groups_that_fit_only_one_workload_at_a_time_wait_for_the_rule():
    shared = {"job": "w", "roles": "worker=4", "group_within": "rack"}
    small, large = (
        indexed_job("s", 2, gpus=1, cpu=5, **shared),
        indexed_job("l", 2, gpus=1, cpu=6, first_index=2, **shared),
    )

    reason = Planned(*racks(a=3, b=1), small, large).reason("s")

    assert "capacity for the job's 4 pods, but no way was found to keep each group in one rack" in reason


@pytest.mark.parametrize("startup", ["LeaderCreated", "LeaderReady"])
@pytest.mark.parametrize("leader", [None, {"cpu": 1}], ids=["like", "unlike"])
@pytest.mark.parametrize(
    ("size", "subgroups", "sizes", "expected"),
    [
        (3, None, {"a": 2, "b": 3, "c": 2}, "bbb"),
        (5, {"subGroupSize": 2}, {"a": 2, "b": 3, "c": 1}, "bbbaa"),
        (5, {"subGroupSize": 2}, {"a": 2, "b": 2, "c": 1}, "-----"),
        (5, {"subGroupSize": 2, "subGroupPolicyType": "LeaderExcluded"}, {"a": 2, "b": 2, "c": 1}, "caabb"),
    ],
)
def test_a_leader_is_placed_with_its_workers_or_its_subgroup(startup, leader, size, subgroups, sizes, expected):
    made = leader_worker_set("m", 1, size, leader=leader, gpus=1, group_within="rack", extra={"startupPolicy": startup})
    made["spec"]["leaderWorkerTemplate"] |= {"subGroupPolicy": subgroups} if subgroups else {}

    assert racks_of(Planned(*racks(**sizes), made), "m") == expected


KUEUE = {"kueue.x-k8s.io/podset-required-topology": RACK}
REFUSED = [
    (leader_worker_set("m", 2, 6, group_within="rack", group_size=4), "divide a group's 6 pods, or its 5 workers"),
    (
        stateful_set("w", 3, **PAIRS),
        "closeknit.io/group-size: '2' is not valid: expected it to divide the size of StatefulSet w, which is 3",
    ),
    (job_set("s", {"w": (2, 3, PAIRS)}), "expected it to divide the size of Job s-w-0, which is 3"),
    (pod("w", roles="worker=1", **PAIRS), "expected it to divide the size of Pod w, which is 1"),
    (
        stateful_set("w", 2, spec={"schedulerName": "volcano"}, **PAIRS),
        "group-within cannot be enforced, because the pod names",
    ),
    (stateful_set("w", 2, annotations=KUEUE, **PAIRS), "group-within cannot be enforced, because Kueue places the pod"),
]


@pytest.mark.parametrize(("manifest", "message"), REFUSED)
def test_groups_that_cannot_be_kept_are_refused_at_apply(manifest, message):
    with pytest.raises(DeniedError) as denial:
        Namespace().apply(manifest)

    assert message in str(denial.value)


def test_a_misspelt_level_and_a_scale_down_to_a_short_group_are_only_warned_of():
    (misspelt,) = Namespace().apply(stateful_set("w", 2, **PAIRS | {"group_within": "rak"}))
    (short,) = Namespace().apply(stateful_set("w", 3, **PAIRS), stateful_set("w", 4, **PAIRS))

    assert "closeknit.io/group-within: 'rak' is taken for a node label key: did you mean rack?" in misspelt
    assert "divide the size of StatefulSet w, which is 3" in short


@pytest.mark.parametrize(
    ("notes", "group_size", "numbers"),
    [
        ({"size": "4"}, None, [0, 0, 0, 0]),
        ({"size": "4", "subgroup-size": "2"}, None, [0, 0, 1, 1]),
        ({"size": "5", "subgroup-size": "2"}, None, [0, 0, 0, 1, 1]),
        ({"size": "5", "subgroup-size": "2", "subgroup-policy-type": "LeaderExcluded"}, None, [None, 0, 0, 1, 1]),
        ({"size": "4", "subgroup-size": "4"}, 2, [0, 0, 1, 1]),
        ({"size": "2", "subgroup-size": "0"}, None, [0, 0]),
    ],
)
def test_a_leader_and_its_workers_are_numbered_as_their_subgroups_are(notes, group_size, numbers):
    def grouping(name, owner, **labels):
        annotations = {LWS + key: value for key, value in notes.items()}
        meta = Meta(name=name, labels={LWS + "name": "m"} | labels, annotations=annotations)
        return grouping_of(meta, Ref("StatefulSet", "ns", owner), Intent(group_within="rack", group_size=group_size))

    leader = grouping("m-3", "m", **{LWS + "worker-index": "0"})

    assert leader == grouping("m-3-1", "m-3") != grouping("m-4-1", "m-4")
    assert [leader.number(index) for index in range(len(numbers))] == numbers
