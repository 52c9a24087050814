"""What `explain` makes of a cluster at one moment."""

import pytest

from sandbox.nodes import node
from tests.builders import RACK, pod, racks, sites, stateful_set
from tests.lws_support import leader_worker_set, leaders_of
from webhook.inspection.state import ClusterState
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.workloads import Controller, from_stateful_set
from webhook.model.workloads.leader_worker_set import split
from webhook.views.delays import bound_pods
from webhook.views.doctor import network
from webhook.views.explain.choosing import by_name, kind_and_name, subject
from webhook.views.explain.explaining import explain
from webhook.views.pod_causes import wait_of

LINE = sites({("a", "b"): 4, ("a", "c"): 18})
OURS = {"schedulerName": "closeknit"}


def made(name, on="", *, said=(), owner=None, spec=None, **options):
    raw = pod(name, spec=OURS | {"nodeName": on} | (spec or {}), **options)
    owners = [{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "controller": True}] if owner else []
    raw["metadata"] |= {"namespace": "ml", "uid": name, "ownerReferences": owners}
    conditions = [
        {"type": f"closeknit.io/{kind}", "status": "False", "reason": why, "message": why} for kind, why in said
    ]
    return typed(raw | {"status": {"conditions": conditions}}, ListedPod)


def waiting(name="p", reason="NoRoom", **options):
    return made(name, said=[("Planned", reason)], **options)


def explained(nodes, *pods, workloads=()):
    snapshot = ClusterState(0, [typed(raw, Node) for raw in nodes], pods, workloads)
    return explain(snapshot, pods[0], ())


def job(nodes, size, *others, exist=None, extra=None, **options):
    source = stateful_set("w", size, job="w", extra=extra, **options)
    source["metadata"]["namespace"] = "ml"
    pods = [waiting(f"w-{n}", owner="w", job="w", **options) for n in range(exist or size)]
    return explained(nodes, *pods, *others, workloads=[from_stateful_set(typed(source, Controller))])


TAINTED = node("t", taints=[{"key": "a.test/kept", "effect": "NoSchedule"}])
CORDONED = node("t") | {"spec": {"unschedulable": True}}
CHANGES = {
    "bound": (
        LINE,
        {"max_delay": "node/a=3ms", "spec": {"nodeSelector": {"kubernetes.io/hostname": "c"}}},
        "node/a=18ms",
    ),
    "label": (
        LINE,
        {"labels": {"delay_a": "1"}, "spec": {"nodeSelector": {"kubernetes.io/hostname": "b"}}},
        "delay_a to 4:",
    ),
    "selector": (LINE, {"spec": {"nodeSelector": {"a": "b"}}}, "Recreate the pod and loosen its node selector"),
    "taint": ([TAINTED], {}, "Recreate the pod and tolerate a.test/kept:NoSchedule: the pod then fits on node t."),
    "cordon": ([CORDONED], {}, "Uncordon nodes"),
    "cpu": (LINE, {"cpu": "2500m"}, "Recreate the pod and request at most cpu 2 for each such pod, not 2500m."),
    "memory": (LINE, {"memory": "33Gi"}, "request at most memory 32Gi"),
    "misspelt node": ([node("edge-1")], {"max_delay": "node/edge1=1ms"}, "there is a node edge-1."),
    "absent anchor": (LINE, {"max_delay": "service/db=1ms"}, "Create service/db in namespace ml"),
    "unknown delay": ([TAINTED, node("n")], {"max_delay": "node/t=1ms"}, "Make the delays to node/t known"),
}


@pytest.mark.parametrize(("nodes", "options", "change"), CHANGES.values(), ids=CHANGES)
def test_the_first_change_mends_the_cause(nodes, options, change):
    assert change in explained(nodes, waiting(**options)).changes[0]


def test_a_change_that_would_not_be_enough_is_not_offered():
    said = explained([TAINTED], waiting(cpu=9))

    assert said.changes == ["Free or add nodes that it may use. Each such pod needs cpu 9."]


def test_nodes_are_counted_by_cause_and_the_nearest_miss_has_figures():
    busy = [made("big", "a", cpu=2), made("small", "b", cpu="1500m")]

    full = explained([*LINE, TAINTED, node("far")], waiting(cpu=1, max_delay="node/a=5ms"), *busy)
    beyond = explained(LINE[1:], waiting(max_delay="node/a=3ms"))
    fenced = explained(LINE, waiting(max_delay="node/a=3ms", spec={"nodeSelector": {"kubernetes.io/hostname": "b"}}))

    assert [(entry.count, entry.that) for entry in full.nodes] == [
        (2, "lack cpu"),
        (1, "is not within 5 ms of node/a"),
        (1, "is cordoned or has a taint that it does not tolerate"),
        (1, "has no known delay to node/a"),
    ]
    assert full.nearest_miss == "Node b has cpu 500m free of the 1 needed; pod ml/small takes 1500m."
    assert beyond.changes == ["Recreate the pod and correct the anchor node/a."]
    assert fenced.nearest_miss == "Node b is 4 ms from node/a, 1 ms over the bound."


def test_a_job_is_judged_whole_with_the_pods_that_are_still_to_come():
    ordered = {"podManagementPolicy": "OrderedReady"}

    said = job(racks(r1=2, r2=1), 3, gpus=1, within="rack", exist=1, extra=ordered)

    assert said.nearest_miss == "The rack r1 has capacity for 2 of the 3 pods like this one."
    assert said.changes[:2] == [
        "Set closeknit.io/within to block: the job fits in one block now.",
        'Run 1 task fewer, or let 2 of the 3 start now with closeknit.io/all-or-nothing: "false".',
    ]


def test_a_leader_worker_sets_group_is_not_offered_a_partial_start():
    source = leaders_of(leader_worker_set("m", 1, 3, gpus=1))
    source["metadata"]["namespace"] = "ml"
    leader = waiting("m-0", owner="m", job="", gpus=1, labels=source["metadata"]["labels"])

    said = explained(racks(r1=2), leader, workloads=split(from_stateful_set(typed(source, Controller)), None))

    assert said.changes[0] == "Lower the LeaderWorkerSet's size by 1."


def test_other_causes_to_wait():
    assert "Raise closeknit.io/max-delay to peers=4ms" in job(LINE, 2, cpu=2, max_delay="peers=1ms").changes[0]
    assert "Remove closeknit.io/within" in job(LINE, 2, within="rack").changes[0]
    assert "gate a.test/q" in explained(LINE, made("p", spec={"schedulingGates": [{"name": "a.test/q"}]})).why
    assert "not closeknit" in explained(LINE, made("p", spec={"schedulerName": "default-scheduler"})).why
    untried = explained(LINE, made("p"))
    assert (untried.reason, untried.changes) == ("NotTried", ["If this lasts, run closeknit doctor."])


@pytest.mark.parametrize(("unread", "reason"), [((), "NotMeasured"), (("ConfigMap",), None)])
def test_an_unknown_delay_is_called_unmeasured_only_if_the_settings_could_be_read(unread, reason):
    placed = made("p", "r1-1", max_delay="node/r1-0=5ms")
    state = ClusterState(0, [typed(raw, Node) for raw in racks(r1=2)], [placed], unread=frozenset(unread))

    assert explain(state, placed, ()).reason == reason
    assert [bound.holds for each in bound_pods(state) for bound in each.bounds] == [False if reason else None]
    assert (
        (network.delays(state)[0].status == "skipped") == (network.levels(state)[0].status == "skipped") == bool(unread)
    )


def test_a_placed_pod_is_told_of_a_broken_bound_and_a_stale_config():
    broken = explained(LINE, made("p", "c", max_delay="node/a=5ms", owner="p"))
    task = explained(
        racks(r1=2), made("p", "r1-0", job="j", said=[("TFConfigCurrent", "OutOfDate")]), made("q", "r1-1", job="j")
    )

    assert (broken.reason, broken.delays[0].delay_ms, broken.delays[0].source) == ("DelayBoundBroken", 18, "label")
    assert broken.changes[0] == "Delete the pod: node a is within its bounds and has capacity."
    assert task.why.startswith("Its job has 2 pods in rack r1, across 2 nodes")
    assert (task.tf_config, task.domains) == ("OutOfDate", {"block": "b1", "rack": "r1"})


def test_a_misspelt_level_and_unknown_delays_between_tasks_are_named():
    assert job(racks(r1=2), 2, within="rak").changes == [
        "Set closeknit.io/within to rack: the job fits in one rack now.",
        "Give the nodes a rak label.",
    ]
    assert job(racks(r1=2), 2, gpus=1, max_delay="peers=1ms").changes[0].startswith("Make the delays between")


def test_a_missing_service_and_an_ignored_label_are_named():
    (fault,) = job(LINE, 2, extra={"serviceName": "hosts"}).changes
    (remark,) = explained(LINE, made("p", "c", labels={"delay_a": "5"}, spec={"schedulerName": ""})).changes

    assert fault.startswith("StatefulSet w: Service hosts does not exist")
    assert remark.startswith("The label delay_a is ignored")


@pytest.mark.parametrize(
    ("text", "chosen"),
    [("w-0", "w-0"), ("po/w-10", "w-10"), ("sts/w", "w-2"), ("statefulset.apps/v", "v-0"), ("Job/j", "w-2")],
)
def test_a_workloads_name_stands_for_its_first_waiting_pod(text, chosen):
    pods = [
        made(name, on, owner=name[0], job="j") for name, on in {"v-0": "a", "w-0": "a", "w-10": "", "w-2": ""}.items()
    ]

    kind, name = kind_and_name(text)

    state = ClusterState(0, pods=pods)
    assert subject(state, by_name(state, kind, "ml")[name]).metadata.name == chosen


UNBOUND = "pod has unbound immediate PersistentVolumeClaims"


@pytest.mark.parametrize(
    ("ours", "theirs", "is_quoted"),
    [
        (UNBOUND, f"{UNBOUND}.", False),
        (UNBOUND, f"{UNBOUND}. not found", False),
        (UNBOUND, f"{UNBOUND}. preemption: 0/3 nodes are available: 3 Preemption is not helpful.", False),
        ('persistentvolumeclaim "a.b" is being deleted', 'persistentvolumeclaim "a.b" is being deleted.', False),
        (UNBOUND, "3 node(s) had volume node affinity conflict.", True),
    ],
)
def test_kube_scheduler_is_quoted_only_if_it_adds_something(ours, theirs, is_quoted):
    ours, theirs = f"kube-scheduler does not place pod p: {ours}.", f"0/3 nodes are available: {theirs}"
    conditions = [
        {"type": "closeknit.io/Planned", "status": "False", "reason": "Unconfirmed", "message": ours},
        {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": theirs},
    ]

    cause = wait_of(typed(pod("p", spec=OURS) | {"status": {"conditions": conditions}}, ListedPod))

    assert cause.message == (f"{ours} kube-scheduler says: {theirs}" if is_quoted else ours)


def test_a_pod_that_kube_scheduler_turned_down_by_itself_is_not_sent_to_the_doctor():
    raw = pod("p", spec=OURS)
    told = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "pod has unbound claims"}

    (change,) = explained(LINE, typed(raw | {"status": {"conditions": [told]}}, ListedPod)).changes

    assert change.startswith("Fix the cause in the FailedScheduling event")


def test_a_domain_with_an_empty_value_is_named():
    nodes = [node(name, {RACK: ""}, gpus=1) for name in "ab"]

    placed = explained(nodes, *(made(name, name, job="j", roles="worker=2") for name in "ab"))

    assert (placed.domains, 'in rack ""' in placed.why) == ({"rack": ""}, True)
    assert job(nodes, 3, gpus=1, within="rack").nearest_miss.startswith('The rack "" has capacity for 2 of the 3')


def test_workloads_that_disagree_on_their_framework_are_not_told_to_apply_more():
    shared = {"job": "j", "roles": "master,worker"}
    sources = [stateful_set("m", 1, role="master", **shared), stateful_set("w", 1, framework="pytorch", **shared)]
    for source in sources:
        source["metadata"]["namespace"] = "ml"
    gate = {"schedulingGates": [{"name": "closeknit.io/job-incomplete"}]}
    gated = made("w-0", owner="w", spec=gate, framework="pytorch", **shared)

    told = explained([], gated, workloads=[from_stateful_set(typed(source, Controller)) for source in sources])

    assert told.changes == ["Correct that key on the pod templates, and recreate the workloads that you change."]
