"""What the views say of anchors, bounds, backups and the room that closeknit keeps from other pods."""

import random

import pytest

from tests.builders import deployment
from tests.edge_views_support import COVERED, RESERVED, UNLABELLED, A, B, C, down, explained, member, own_pod, services
from tests.views_support import ago, report, said, snapshot, stored
from webhook.inspection.installation import Installation
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.serving import Deployment
from webhook.model.workloads.owners import LWS_NAME, LWS_WORKER_INDEX
from webhook.views.delays import bound_pods, caveats
from webhook.views.explain.choosing import by_name, kind_and_name, subject
from webhook.views.explain.explaining import explain
from webhook.views.map import page
from webhook.views.serving import servings

NODES = [A, B, C]
DB = services(db={"app": "db"}, outside={})
ANCHORS = ["node/a", "node/gone", "service/db", "deployment/x", "statefulset/db", "daemonset/db", "pod/x-0"]
NEAR_A = {"max_delay": "node/a=5ms", "cpu": 3}
UNAVAILABLE = said("BackedUp", False, "BackupUnavailable", "The pod could not use the room that is kept on node b.")
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "2 Insufficient cpu."}
FULL_A = member("filler", "a", cpu=4)


def waiting(bound, app="x", **options):
    return member(app, "", said("Planned", False, "NoAnchor"), max_delay=bound, **options)


NO_ANCHOR = {
    "no Service": ("service/dv", [], "Create service/dv in namespace ml."),
    "no selector": ("service/outside", [], "in place of service/outside, which has no selector"),
    "no pod": ("service/db", [], "or correct its selector: no pod in namespace ml has the labels app=db."),
    "pending": ("service/db", [member("db", "")], "has no node. To see why: closeknit explain -n ml db-0"),
    "terminating": ("service/db", [member("db", "b", deleted=True)], "Wait for pod db-0 of service/db"),
    "lost": ("deployment/db", [member("db", "a")], "Node a is down. Pod db-0 of deployment/db is on it. Kubernetes"),
    "no workload": ("statefulset/db", [], "kubectl describe -n ml statefulset/db"),
    "no model": ("serving/yolo", [], "servingName=yolo"),
    "itself": ("deployment/x", [waiting("deployment/x=5ms", name="x-1")], "stands only for its own workload"),
    "each other": (
        "deployment/y",
        [waiting("deployment/z=5ms", "y"), waiting("deployment/x=5ms", "z")],
        "this pod and pod y-0 wait for each other",
    ),
    "a chain": ("deployment/y", [waiting("deployment/z=5ms", "y")], "closeknit explain -n ml y-0"),
}


@pytest.mark.parametrize(("anchor", "others", "advice"), NO_ANCHOR.values(), ids=NO_ANCHOR)
def test_the_advice_for_a_missing_anchor_fits_its_cause(anchor, others, advice):
    told = explained(down(A), B, C, waiting(f"{anchor}=5ms"), *others, services=DB)

    assert advice in told.changes[0]
    assert [(each.count, each.that) for each in told.nodes] == [
        (2, f"have no pod of {anchor} to be near"),
        (1, "is down"),
    ]


@pytest.mark.parametrize("on", ["", "b"])
def test_a_pod_whose_database_is_on_a_dead_node_is_told_how_to_get_that_replaced(on):
    database = member("db", "a", kind="StatefulSet", deleted=True)

    told = explained(down(A), B, member("x", on, max_delay="service/db=5ms"), database, services=DB)

    assert "Pod db-0 of service/db is on it. It will not be replaced until" in told.changes[0]
    assert "kubectl taint node a node.kubernetes.io/out-of-service" in told.changes[2]
    assert not any("Create" in change for change in told.changes)
    assert [(row.pod, row.state) for row in told.anchors] == [("db-0", "NodeLost")]


def test_a_service_that_cannot_be_read_is_not_said_to_be_missing():
    told = explained(*NODES, waiting("service/db=5ms"), unread=frozenset(["Service"]))

    assert told.changes[0].startswith("See whether service/db exists")


def test_a_pod_whose_site_is_down_is_told_to_bring_it_back():
    told = explained(down(A), down(B), C, waiting("node/a=5ms"))

    assert told.changes[0] == "Bring node a back: the pod could run there."


@pytest.mark.parametrize(
    ("reports", "advice"),
    [
        ([report("b", 400, a=1)], "the delay from node b to node/a was last measured 6m40s ago"),
        ([report("b", 5, a=None)], "Mend the path from node b to node a"),
    ],
)
def test_a_lapsed_measurement_is_the_first_thing_to_mend(reports, advice):
    pending = explained(*UNLABELLED, waiting("node/a=5ms", cpu=1), FULL_A, reports=reports)
    running = explained(*UNLABELLED, member("x", "b", **NEAR_A), reports=reports)
    (listed,) = bound_pods(snapshot(*UNLABELLED, member("x", "b", **NEAR_A), reports=reports))

    assert advice in pending.changes[0]
    assert (running.reason, len(running.changes)) == ("NotMeasured", 1)
    assert advice in running.changes[0]
    assert (listed.bounds[0].reason, listed.bounds[0].is_broken) == ("NotMeasured", False)


def test_a_full_anchor_with_no_known_neighbour_needs_its_delays_known():
    told = explained(*UNLABELLED, waiting("node/a=5ms", cpu=1), FULL_A)

    assert told.changes[0].startswith("Make the delays to node/a known")


def test_a_stale_measurement_that_was_out_of_bounds_is_not_blamed():
    told = explained(*UNLABELLED, waiting("node/a=5ms", cpu=1), FULL_A, reports=[report("b", 400, a=30)])

    assert not any("agents" in change for change in told.changes)


def test_anchor_pods_are_listed_with_their_readiness():
    pods = [
        member("x", "a", max_delay="service/db=50ms"),
        member("db", "c"),
        member("db", "", name="db-1"),
        member("db", "b", name="db-2", waiting="CrashLoopBackOff"),
    ]

    rows = explained(*NODES, *pods, services=DB).anchors
    (listed,) = bound_pods(snapshot(*NODES, pods[0], pods[3], services=DB))

    assert [(row.pod, row.state, row.delay_ms) for row in rows] == [
        ("db-2", "NotReady", 4),
        ("db-0", "Ready", 18),
        ("db-1", "Pending", None),
    ]
    assert (listed.bounds[0].anchor_pod, listed.trouble) == ("db-2", "No anchor pod within service/db=50ms is Ready.")
    assert explained(*NODES, *pods, services=DB).warnings == []
    assert "is Ready, so its traffic" in explained(*NODES, pods[0], pods[3], services=DB).warnings[0]


def test_a_daemon_set_is_an_anchor_and_its_own_far_pod_needs_a_selector():
    near = explained(*NODES, member("x", "a", max_delay="daemonset/cam=5ms"), member("cam", "b", kind="DaemonSet"))
    absent = explained(*NODES, waiting("daemonset/cam=5ms"))
    on_c = {"nodeSelector": {"kubernetes.io/hostname": "c"}}
    far = member("cam", "", said("Planned", False, "OutOfBounds"), kind="DaemonSet", spec=on_c, **NEAR_A)

    assert [(row.anchor, row.pod, row.delay_ms) for row in near.anchors] == [("daemonset/cam", "cam-0", 4)]
    assert absent.changes[0].endswith("kubectl describe -n ml daemonset/cam")
    assert explained(*NODES, far).changes == [
        "Give the DaemonSet a nodeSelector that leaves out the nodes beyond its bounds.",
        "Raise closeknit.io/max-delay to node/a=18ms: the pod then fits on node c.",
    ]


def too_far(seconds, message="The pod is not within 5 ms of node/a."):
    return said("WithinBounds", False, "TooFar", message) | {"lastTransitionTime": ago(seconds)}


MOVES = {
    "never": ([too_far(99)], {}, "does not move a running pod for that without closeknit.io/move-after."),
    "not yet seen": ([], {"move_after": "60s"}, "once that has lasted 60s."),
    "soon": ([too_far(20)], {"move_after": "60s"}, "due to be moved in 40s, if it has somewhere to go."),
    "blocked": ([too_far(90, "A budget forbids it.")], {"move_after": "60s"}, "due for 30s. A budget forbids it."),
    "under way": (
        [too_far(90), said("ReplacementRoom", True, "Moving", "Room is kept on node b.")],
        {"move_after": "60s"},
        "It is being moved to node b.",
    ),
}


@pytest.mark.parametrize(("conditions", "options", "ending"), MOVES.values(), ids=MOVES)
def test_a_broken_bound_says_what_comes_of_its_move(conditions, options, ending):
    told = explained(*NODES, member("x", "c", *conditions, **NEAR_A, **options))

    assert (told.reason, told.within_bounds) == ("DelayBoundBroken", "TooFar" if conditions else None)
    assert told.why.endswith(ending)
    assert any(keys.MOVE_AFTER in change for change in told.changes) == (not options)


def test_a_move_that_a_budget_holds_up_points_to_the_budget():
    blocked = too_far(90, "It is not moved, because its disruption budget does not allow that.")

    told = explained(*NODES, member("x", "c", blocked, move_after="60s", **NEAR_A))

    assert told.changes[0].endswith("kubectl get pdb -n ml")


@pytest.mark.parametrize(("limit", "is_harmless"), [("18ms", True), ("5ms", False)])
def test_advice_to_move_an_anchor_says_what_becomes_of_its_dependents(limit, is_harmless):
    told = explained(*NODES, member("x", "c", **NEAR_A), member("client", "c", max_delay=f"deployment/x={limit}"))

    assert told.changes[0].startswith("Delete the pod: node a ")
    assert ("would break the bounds of pods" not in told.changes[0]) == is_harmless
    assert any(keys.MOVE_AFTER in change for change in told.changes) == is_harmless


def test_its_own_backup_room_is_somewhere_for_a_pod_to_go():
    told = explained(*NODES, member("x", "c", COVERED, **NEAR_A), FULL_A, own_pod(keys.PLACEHOLDER, "b", 0, cpu=3))

    assert told.changes[0] == "Delete the pod: node b is within its bounds and has capacity."


@pytest.mark.parametrize(
    ("backup", "advice"),
    [(B | {"spec": {"unschedulable": True}}, "kubectl uncordon b"), (down(B), "bring node b back"), (B, "delays b")],
)
def test_room_that_is_unavailable_is_no_backup(backup, advice):
    manifests = A, backup, member("x", "a", UNAVAILABLE, **NEAR_A)

    told, (listed,) = explained(*manifests), bound_pods(snapshot(*manifests))

    assert (told.backed_up, told.backup) == (False, UNAVAILABLE["message"])
    assert advice in told.changes[0]
    assert (listed.backup, listed.backed_up, listed.backup_node) == ("BackupUnavailable", False, None)
    assert "<td>BackupUnavailable</td>" in page(snapshot(*manifests))


def test_a_longer_bound_is_not_offered_to_a_pod_that_its_volume_may_tie_down():
    none = said("BackedUp", False, "NoBackup", "No other node that it may use is within its bounds.")
    volumes = {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "d"}}]}

    free, tied = (explained(A, C, member("x", "a", none, spec=spec, **NEAR_A)) for spec in ({}, volumes))

    assert "raise the bound" in free.changes[0]
    assert not any("raise the bound" in change for change in tied.changes)


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("no other node within its bounds has capacity", "For backup room, free cpu 3 on node b."),
        ("its namespace has reached the cap on backup room", "backup.capPerNamespace"),
        ("no placeholder could be put on node b: exceeded quota", "remove what refuses the placeholder"),
        ("its anchor service/db runs on the same node, and has no backup", "get the pod that it depends on backed up"),
        ("its anchor pod/db runs on the same node, and nothing is kept for it to come back nearby", "max-delay too"),
        ("its host port 80/TCP is taken on every other node that would do", "Remove that cause"),
    ],
)
def test_the_advice_for_no_backup_fits_its_cause(cause, advice):
    none = said("BackedUp", False, "NoBackup", f"The pod runs with no backup room: {cause}.")

    (change,) = explained(A, B, member("x", "a", none, **NEAR_A), member("filler", "b", cpu=4)).changes

    assert advice in change


@pytest.mark.parametrize("installation", [Installation(pods=()), Installation(has_scheduler=False)])
def test_with_no_extender_no_backup_is_being_arranged_and_old_conditions_are_doubted(installation):
    old, new = member("old", "a", COVERED, **NEAR_A), member("new", "b", **NEAR_A)
    state = snapshot(*NODES, old, new, installation=installation)

    assert [each.backup for each in bound_pods(state)] == [None, "Covered"]
    assert "may be out of date" in caveats(state, bound_pods(state))[0]
    assert "may be out of date" in explained(*NODES, old, installation=installation).warnings[0]
    assert explained(*NODES, new, installation=installation).backup == "None: closeknit's extender is not running."


def ordinary(priority=0, cpu=3, container=None, **spec):
    return member("batch", "", UNSCHEDULABLE, cpu=cpu, container=container, spec={"priority": priority} | spec)


COVERED_POD = member("det", "a", COVERED, spec={"priority": 10}, **NEAR_A)
ROOM = own_pod(keys.PLACEHOLDER, "b", 10, cpu=3)


@pytest.mark.parametrize("kept", [ordinary(), ordinary(10), waiting("node/a=5ms", cpu=3)])
def test_backup_room_that_keeps_a_pod_out_is_named_with_its_owner_and_priority(kept):
    told = explained(A, B, kept, COVERED_POD, ROOM)

    assert told.nearest_miss == (
        "Node b would have capacity for it, but for backup room of priority 10 that is kept for Deployment ml/det."
    )
    assert ("backup room", {"cpu": 3000}) in [(holder.name, holder.amounts) for holder in told.holders]
    assert told.changes[0].startswith("Give it a PriorityClass above 10")


def test_a_pod_that_never_preempts_is_kept_out_whatever_its_priority():
    told = explained(A, B, ordinary(99, preemptionPolicy="Never"), COVERED_POD, ROOM)

    assert "a PriorityClass that may preempt" in told.changes[0]


def test_a_host_port_of_backup_room_keeps_a_pod_out():
    port = {"ports": [{"containerPort": 80, "hostPort": 80}]}

    told = explained(B, ordinary(cpu=1, container=port), own_pod(keys.PLACEHOLDER, "b", 0, container=port))

    assert "but for backup room" in told.nearest_miss


@pytest.mark.parametrize(
    "manifests",
    [
        [ordinary(11)],
        [ordinary(cpu=5)],
        [ordinary(nodeSelector={"kubernetes.io/hostname": "a"})],
        [ordinary(), C],
        [ordinary(), member("other", "b", cpu=1), member("more", "b", cpu=1)],
    ],
    ids=["it may preempt", "too large", "another node", "it fits elsewhere", "full without it"],
)
def test_backup_room_is_not_blamed_for_what_it_does_not_cause(manifests):
    told = explained(*manifests, A, B, COVERED_POD, ROOM)

    assert (told.nearest_miss, told.holders, told.changes) == (None, [], [])


def test_a_guard_keeps_out_only_the_pods_of_its_own_scheduler():
    guard = own_pod(keys.GUARD, "b", 999, cpu=3)

    told = explained(B, ordinary(), guard)

    assert told.nearest_miss.startswith("Node b has capacity for it, but a guard pod holds it")
    assert told.changes[0].startswith("Wait:")
    assert explained(B, ordinary(schedulerName="other"), guard).nearest_miss is None


def test_a_user_who_cannot_see_backup_room_is_told_that_it_may_be_there():
    (change,) = explained(A, B, ordinary(), unread=frozenset(["Pod"])).changes

    assert "whether closeknit's backup room is in its way" in change


def test_a_served_model_counts_its_pods_that_are_in_bounds_and_backed_up():
    model = deployment("x", 2, labels={"servingName": "x"}, **NEAR_A)
    pods = [
        member("x", "a", COVERED, said("WithinBounds", True, "Holds"), **NEAR_A),
        member("x", "c", UNAVAILABLE, too_far(9), name="x-1", **NEAR_A),
    ]

    (found,) = servings([typed(stored(model), Deployment)], [], snapshot(*pods).pods)

    assert (found.within_bounds, found.backed_up) == (1, 1)
    assert found.warnings == [f"Pod x-1: {each['message']}" for each in (too_far(9), UNAVAILABLE)]


def leader(number, on):
    labels = {LWS_NAME: "m", LWS_WORKER_INDEX: "0"}
    return member("m", on, kind="StatefulSet", name=f"m-{number}", job="", labels=labels)


@pytest.mark.parametrize(
    ("text", "pods", "chosen"),
    [
        ("deploy/x", [member("x", "a"), member("x", "c", too_far(1), name="x-1")], "x-1"),
        ("deploy/x", [member("x", "a", COVERED), member("x", "c", UNAVAILABLE, name="x-1")], "x-1"),
        ("ds/x", [member("x", "a", kind="DaemonSet"), member("x", "", kind="DaemonSet", name="x-1")], "x-1"),
        ("lws/m", [leader(0, "a"), leader(1, ""), leader(2, "b")], "m-1"),
        ("leaderworkerset.leaderworkerset.x-k8s.io/m", [leader(0, "a")], "m-0"),
    ],
)
def test_a_workload_stands_for_its_pod_that_is_worst_off(text, pods, chosen):
    state, (kind, name) = snapshot(*NODES, *pods), kind_and_name(text)

    assert subject(state, by_name(state, kind, "ml")[name]).metadata.name == chosen


def random_pod(chance, app, number):
    on, anchor = chance.choice(["", "", "a", "b", "c", "gone"]), chance.choice([None, *ANCHORS])
    conditions = chance.sample([COVERED, UNAVAILABLE, RESERVED, too_far(90)] if on else [UNSCHEDULABLE], 1)
    bound = {"max_delay": f"{anchor}=5ms", "failover_after": 20} if anchor else {}
    made = member(
        app,
        on,
        *conditions,
        name=f"{app}-{number}",
        kind=chance.choice(["Deployment", "StatefulSet", "DaemonSet", "Job", None]),
        deleted=chance.random() < 0.2,
        waiting=chance.choice([None, None, "CrashLoopBackOff"]),
        cpu=chance.randint(1, 3),
        **bound,
    )
    made["status"]["nominatedNodeName"] = chance.choice(["", "b"])
    if chance.random() < 0.1:
        made["status"]["phase"] = "Failed"
    return made


@pytest.mark.parametrize("seed", range(4))
def test_in_any_state_the_views_agree_and_advise_creating_nothing_that_exists(seed):
    chance = random.Random(seed)
    for _ in range(25):
        nodes = [chance.choice([made, made, down(made)]) for made in chance.choice([NODES, UNLABELLED, []])]
        pods = [random_pod(chance, app, number) for app in ("db", "x") for number in range(2)]
        own = [ROOM, own_pod(keys.GUARD, "c", 999, cpu=3)]
        reports = [report("b", chance.choice([5, 400]), a=chance.choice([1, 30, None]))]
        state = snapshot(*nodes, *pods, *own, services=DB, reports=reports)

        told = {pod.metadata.name: explain(state, pod, ()) for pod in state.pods}

        assert not any("Create service/db" in change for each in told.values() for change in each.changes)
        for listed in bound_pods(state):
            assert listed.backed_up == told[listed.name].backed_up == (listed.backup_node is not None)
            assert (listed.replacement is not None) == (told[listed.name].reason == "NodeLost")
            assert any(bound.is_broken for bound in listed.bounds) == (told[listed.name].reason == "DelayBoundBroken")
