"""The queue, who is in a job's way, held room, and advice that can be followed."""

from tests.builders import GPU, RACK, indexed_job, pod, racks
from tests.views_support import ago, placed, pods_of, said, snapshot, stored
from webhook.inspection.volumes import Claim
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.selectors import NodeSelector
from webhook.views.explain.explaining import explain
from webhook.views.map import page
from webhook.views.queue import queue
from webhook.views.topology import tree

NODES = racks(r1=2, r2=2, gpus=4)
NO_ROOM = said("Planned", False, "NoRoom", "No room.")
MOUNTS = {"volumes": [{"name": "d", "persistentVolumeClaim": {"claimName": "data"}}]}
IN_R2 = typed(
    {"nodeSelectorTerms": [{"matchExpressions": [{"key": RACK, "operator": "In", "values": ["r2"]}]}]}, NodeSelector
)


def job(name, size, *nodes, age=600, namespace="ml", condition=NO_ROOM, spec=None, extra=None, gpus=4, **options):
    """Its first pods are on `nodes`, and the others wait."""
    spec = {"schedulerName": "closeknit"} | (spec or {})
    made = indexed_job(name, size, job=name, gpus=gpus, spec=spec, extra=extra, **options)
    pods = [
        placed(each, nodes[n]) if n < len(nodes) else placed(each, "", condition)
        for n, each in enumerate(pods_of(made))
    ]
    return [stored(each, namespace=namespace, creationTimestamp=ago(age)) for each in (made, *pods)]


def guard(name, node, scheduler, gpus=4):
    labels = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.GUARD}
    made = stored(pod(name, gpus=gpus, labels=labels, spec={"schedulerName": scheduler}), namespace="closeknit")
    return made | {"status": {"nominatedNodeName": node}}


def explained(state, name):
    return explain(state, next(each for each in state.pods if each.metadata.name == name), ())


def holders(entry):
    return [(each.name, each.planned, each.amounts) for each in entry.holders]


def test_the_order_is_priority_then_age_and_a_namespace_keeps_its_positions():
    state = snapshot(
        *job("a-new", 1, age=10),
        *job("old", 2, age=900, namespace="other"),
        *job("urgent", 3, age=1, spec={"priority": 5}),
        job("paused", 1, age=9000, extra={"suspend": True})[0],
        job("podless", 1, age=5, spec={"priorityClassName": "top"})[0],
        *job("running", 1, "r1-0"),
        priorities={"top": 9, "": 0},
    )

    assert [(each.position, each.name, each.priority, each.pods, each.gpus, each.reason) for each in queue(state)] == [
        (1, "podless", 9, 1, 4, "NoPod"),
        (2, "urgent", 5, 3, 12, "NoRoom"),
        (3, "old", 0, 2, 8, "NoRoom"),
        (4, "a-new", 0, 1, 4, "NoRoom"),
        (None, "paused", 0, 1, 4, "Suspended"),
    ]
    assert [(each.position, each.name) for each in queue(state, "other")] == [(3, "old")]


def test_those_who_have_the_scarce_resource_on_usable_nodes_are_in_the_way():
    others = (
        *job("big", 1, "r1-0", namespace="other"),
        placed(pod("notebook", gpus=1), "r1-1"),
        placed(pod("sidecar", cpu=1), "r1-1"),
        *job("elsewhere", 1, "r2-0"),
    )
    manifests = *NODES, *others, *job("w", 2, cpu="100m", spec={"nodeSelector": {RACK: "r1"}})
    state = snapshot(*manifests)

    (entry,) = queue(state)

    assert holders(entry) == [("job other/big", False, {GPU: 4}), ("pod ml/notebook", False, {GPU: 1})]
    assert explained(state, "w-0").holders == entry.holders
    assert queue(snapshot(*manifests, unread=frozenset({"Pod"})))[0].holders == []


def test_nobody_is_in_the_way_of_a_job_that_an_empty_cluster_would_not_hold():
    (entry,) = queue(snapshot(*NODES, *job("big", 1, "r1-0"), *job("w", 3, within="rack")))
    assert (entry.within, entry.holders, entry.message) == (["rack"], [], "No room.")


def test_a_job_that_is_planned_on_the_nodes_is_in_the_way_but_not_in_its_own():
    planned = job("first", 1, age=900, condition=said("Planned", True, "Planned", "Planned on node r1-0."))
    state = snapshot(*NODES, *planned, *job("w", 4))

    first, second = queue(state)

    assert (first.reason, first.holders) == ("Planned", [])
    assert holders(second) == [("job ml/first", True, {GPU: 4})]
    assert explained(state, "w-0").nearest_miss.endswith("the capacity held for job ml/first takes 4.")


def test_held_room_counts_once_and_only_as_far_as_it_is_free():
    making_room = said("Planned", False, "MakingRoom", "Waiting for 1 pod to leave. Planned on node r1-0.")
    state = snapshot(
        *NODES,
        *job("urgent", 1, condition=making_room),
        placed(pod("victim", gpus=1), "r1-0"),
        guard("a", "r1-0", "default-scheduler"),
        guard("b", "r2-0", "default-scheduler", gpus=2),
        guard("c", "r2-0", "another", gpus=2),
    )

    root = tree(state)
    first, second = root.children[0].children

    assert (root.used[GPU], root.held[GPU], root.free[GPU]) == (1, 5, 10)
    assert (first.held[GPU], first.held_for) == (3, ["job ml/urgent"])
    assert (second.held[GPU], second.held_for) == (2, ["a preemption or a restart"])
    assert '<i class="held" style="width:75%">' in page(state)
    assert "held for job ml/urgent" in page(state)


def test_a_volume_limits_the_nodes_and_the_advice():
    state = snapshot(*NODES, *job("w", 3, spec=MOUNTS), claims={("ml", "data"): Claim(True, "pv", IN_R2)})

    told = explained(state, "w-0")

    assert told.volumes == ["Claim data has the volume pv, which 2 nodes can mount: r2-0, r2-1."]
    assert [(each.count, each.that) for each in told.nodes] == [
        (2, "cannot mount the volume of claim data"),
        (2, "have capacity for this pod"),
    ]
    assert told.changes[1].startswith("Recreate the Job and run 1 task fewer")
    assert told.how.endswith("kubectl replace --force -f FILE")


def test_a_volume_that_cannot_be_read_is_named_and_no_fit_is_promised():
    told = explained(snapshot(*NODES, *job("w", 3, spec=MOUNTS)), "w-0")
    assert told.volumes == ["It mounts claim data. You may not read which nodes can mount that."]
    assert "but for rules that only kube-scheduler checks, such as those of volumes" in told.nearest_miss


def test_a_missing_claim_is_the_reason():
    state = snapshot(*NODES, *job("w", 1, spec=MOUNTS), claims={("ml", "data"): Claim(False)})

    (entry,), told = queue(state), explained(state, "w-0")

    assert (entry.reason, entry.message, told.job_reason) == (told.reason, told.why, told.why)
    assert told.why == "There is no PersistentVolumeClaim data."
    assert (told.reason, told.changes[0]) == ("NoVolume", "Create that claim in namespace ml.")


def test_a_job_that_is_placed_in_part_is_offered_no_edit_of_its_template():
    drained = NODES[1] | {"spec": {"unschedulable": True}}
    state = snapshot(NODES[0], drained, *NODES[2:], *job("w", 2, "r1-0", within="rack"))

    told = explained(state, "w-1")

    assert told.changes[:2] == [
        "Uncordon nodes: the pod then fits on node r1-1.",
        "Recreate the job's workloads as they are: planned afresh it fits now, with this task on node r2-1.",
    ]
    assert (len(told.changes), told.how) == (3, None)
