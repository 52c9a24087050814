"""DRA devices, counted as resources."""

import random

import pytest

from sandbox.nodes import node
from tests.builders import GPU, deployment, indexed_job, pod, racks, sites
from tests.device_support import (
    CLASS_RESOURCE,
    allocated_claim,
    attribute,
    claim_template,
    claiming,
    device_class,
    gpu,
    info,
    of_model,
    resource_slice,
    slices,
)
from tests.plan_support import Lost, Planned, listed, run, running, stored
from tests.slow import seeds
from tests.views_support import placed, pods_of, snapshot
from tests.world import World
from webhook.extender.own_pods import guard_pod
from webhook.model.meta import typed
from webhook.model.objects import Node
from webhook.model.pods import Pod
from webhook.model.resources import described
from webhook.placement.devices.index import MAX_SELECTIONS, MAX_SELECTIONS_OF_POD, DeviceIndex
from webhook.placement.nodes import node_info
from webhook.placement.packing import slots
from webhook.placement.pods import pod_info
from webhook.scheduling.cache.reservations import NominatedPod
from webhook.views.pod_causes import wait_of
from webhook.views.topology import tree

HIGH = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "high"}, "value": 9}
MIXED = [gpu("gpu-0"), gpu("gpu-1"), gpu("gpu-2", "L4"), gpu("gpu-3", "L4")]
TAINTED = {"taints": [{"key": "broken", "effect": "NoSchedule"}]}


def asking(name="p", template="gpu", **options):
    return pod_info(typed(pod(name, job="j", **({"spec": claiming(template)} | options)), Pod))


def fitting(*objects, on=None, **options):
    """How many such pods the node could take, if it ran none."""
    index = DeviceIndex(map(info, objects))
    counted = index.set_pod("p", asking(**options))
    return slots(index.node(node_info(typed(on or node("n"), Node))).allocatable, counted.request)


FOUR, PLAIN = resource_slice("n", 4), (device_class(), claim_template())
COUNTS = {
    "one each": ((*PLAIN, FOUR), 4),
    "three each": ((device_class(), claim_template(count=3), FOUR), 1),
    "all of them": ((device_class(), claim_template(count="All"), FOUR), 1),
    "all, with one taken": (
        (device_class(), claim_template(count="All"), FOUR, allocated_claim("c", "n", ["gpu-0"])),
        0,
    ),
    "another node's": ((*PLAIN, resource_slice("other", 4)), 0),
    "another class's": ((device_class(selectors=[of_model("L4")]), claim_template(), FOUR), 0),
    "those that match": ((device_class(), claim_template(selectors=[of_model("L4")]), resource_slice("n", MIXED)), 2),
    "a shared claim has two": ((*PLAIN, FOUR, allocated_claim("c", "n", ["gpu-0", "gpu-1"])), 2),
    "an admin only looks": ((*PLAIN, FOUR, allocated_claim("c", "n", ["gpu-0"], admin_access=True)), 4),
    "a pod counts its own": ((*PLAIN, FOUR, allocated_claim("c", "n", ["gpu-0"], owner="q")), 4),
    "a pod of another class": (
        (*PLAIN, FOUR, device_class("b"), allocated_claim("c", "n", ["gpu-0"], owner="q", device_class="b")),
        3,
    ),
    "a tainted one": ((*PLAIN, resource_slice("n", [gpu("gpu-0"), gpu("gpu-1", **TAINTED)])), 1),
    "the newest generation": ((*PLAIN, FOUR, resource_slice("n", 2, name="new", generation=2)), 2),
    "half of a pool": ((*PLAIN, resource_slice("n", 4, count=2)), 0),
    "both halves": ((*PLAIN, resource_slice("n", 1, count=2), resource_slice("n", [gpu("x")], name="b", count=2)), 2),
}


@pytest.mark.parametrize(("objects", "count"), COUNTS.values(), ids=COUNTS)
def test_a_node_takes_as_many_pods_as_it_has_devices_for(objects, count):
    assert fitting(*objects) == fitting(*reversed(objects)) == count


def test_an_extended_resource_comes_from_the_device_plugin_where_there_is_one():
    objects, by_name = (device_class(extended=True), claim_template(), FOUR), {"gpus": 1, "spec": {}}
    implicit = {"spec": {}, "container": {"resources": {"limits": {CLASS_RESOURCE: "2"}}}}

    assert fitting(*objects, **by_name) == 4
    assert fitting(*objects, **implicit) == 2
    assert fitting(*objects, gpus=1) == 2  # one by its name, and one by a claim
    assert fitting(*objects, on=node("plugin", gpus=8), **by_name) == 8
    assert fitting(*objects, on=node("plugin", gpus=8)) == 0


def counter(name):
    return gpu(name, consumesCounters=[{"counterSet": "gpu-0"}])


UNMODELLED = {
    "unknown ResourceClaimTemplates": (device_class(), FOUR),
    "unknown DeviceClasses": (claim_template(), FOUR),
    "constraints between devices": (device_class(), claim_template(constraints=[{"matchAttribute": "a/b"}]), FOUR),
    "device selectors": (device_class(), claim_template(selectors=["[1].all(n, true)"]), FOUR),
    "tolerations of device taints": (device_class(), claim_template(tolerations=[{"operator": "Exists"}]), FOUR),
    "partitionable devices": (*PLAIN, resource_slice("n", [counter("half-0"), counter("half-1")])),
    "devices that several claims can share": (*PLAIN, resource_slice("n", [gpu("g", allowMultipleAllocations=True)])),
    "devices that several nodes can use": (*PLAIN, resource_slice("", 4)),
}


@pytest.mark.parametrize(("cause", "objects"), UNMODELLED.items(), ids=UNMODELLED)
def test_what_is_not_modelled_keeps_no_job_waiting_and_plan_says_so(cause, objects):
    plan = Planned(node("n"), *objects, indexed_job("w", 2, job="w", spec=claiming()))

    assert plan.of("w") == ["n", "n"]
    is_absent = cause.startswith("unknown")
    assert (f"it names {cause}: correct" if is_absent else f"leaves its {cause} to kube-scheduler") in plan.stderr


def test_a_selector_beyond_the_limit_is_counted_by_its_class_until_another_is_unused():
    names = [f"t{number}" for number in range(MAX_SELECTIONS + 1)]
    templates = (claim_template(name, selectors=[f"{attribute('uuid')} != '{name}'"]) for name in names)
    index = DeviceIndex(map(info, (device_class(), FOUR, *templates)))

    *_, within, beyond = (index.set_pod(name, asking(name, name)) for name in names)
    index.set_pod(names[0], None)

    assert (within.spec.unmodelled_devices, beyond.spec.unmodelled_devices) == ((), ("device selectors",))
    assert beyond.request == {CLASS_RESOURCE: 1, "pods": 1}
    assert index.set_pod(names[-1], beyond).spec.unmodelled_devices == ()


@pytest.mark.parametrize("seed", seeds(40, quick=5))
def test_following_changes_gives_what_reading_afresh_does(seed):
    rng, index, objects, nodes, pods = random.Random(seed), DeviceIndex(), {}, {}, {}
    selectors = [[], [of_model("H100")], [of_model("L4")], ["nonsense("]]

    def any_object():
        on, name = rng.choice("ab"), rng.choice("xy")
        return rng.choice(
            [
                device_class(extended=rng.random() < 0.5),
                resource_slice(on, rng.sample(MIXED, rng.randint(0, 4)), name=on + name, generation=ord(name)),
                resource_slice("", 1),
                claim_template(name, rng.choice([1, 2, "All"]), selectors=rng.choice(selectors)),
                allocated_claim(name, on, [f"gpu-{rng.randrange(4)}"], owner=rng.choice([None, "p"])),
            ]
        )

    def usable(on, wanted):
        return {name: on.allocatable.get(name, 0) for each in wanted for name in each.request}

    for name in "ab":
        nodes[name] = index.set_node(name, node_info(typed(node(name), Node)))
    for _ in range(60):
        if rng.random() < 0.2:
            made = asking(rng.choice("pq"), rng.choice("xy"))
            pods[made.uid] = index.set_pod(made.uid, made)
        else:
            new = info(any_object())
            old = objects.pop((type(new), new.name), None)
            if old is None or rng.random() < 0.7:
                objects[type(new), new.name] = new
            index.set_object(old, objects.get((type(new), new.name)))
        changed = index.take_changed()
        nodes |= {each.name: each for each in changed.nodes}
        pods |= {each.uid: each for each in changed.pods}

        fresh = DeviceIndex(objects.values(), pods.values())
        assert [fresh.pod(each) for each in pods.values()] == list(pods.values())
        for each in nodes.values():
            assert usable(fresh.node(each), pods.values()) == usable(each, pods.values())


NODES = racks(gpus=0, r1=2, r2=4)


@pytest.mark.parametrize("asks", [{"gpus": 1}, {"spec": claiming()}], ids=["extended", "claims"])
def test_plan_places_a_job_by_its_devices(asks):
    cluster = (*NODES, *slices(NODES, 2), device_class(extended=True), claim_template())

    plan = Planned(*cluster, indexed_job("w", 8, job="w", **asks), indexed_job("late", 5, job="late", **asks))

    assert plan.of("w") == [f"r2-{number // 2}" for number in range(8)]
    assert "there is capacity for 4 on the 6 nodes" in plan.reason("late")
    assert "kube-scheduler" not in plan.stderr


def test_plan_preempts_a_pod_with_no_selector_for_a_job_that_has_one():
    cluster = (*NODES[:3], *slices(NODES[:2], 1, model="L4"), *slices(NODES[2:3], 1), device_class(), claim_template())
    held = [
        made
        for on in ("r1-0", "r1-1", "r2-0")
        for made in (running(f"on-{on}", on, spec=claiming()), allocated_claim(on, on, ["gpu-0"], owner=f"on-{on}"))
    ]
    job = indexed_job("w", 1, job="w", spec=claiming("h100", priorityClassName="high"))

    plan = Planned(*cluster, *held, HIGH, claim_template("h100", selectors=[of_model("H100")]), job)

    assert plan.of("w") == ["r2-0"]
    assert [eviction["name"] for eviction in plan.json["evictions"]] == ["on-r2-0"]


def test_backup_room_is_kept_only_where_a_device_matches():
    nodes = sites({("a", "b"): 1, ("a", "c"): 2, ("a", "d"): 3})
    supply = resource_slice("b", 1), resource_slice("c", 1, model="L4"), resource_slice("d", MIXED)
    service = deployment("p", max_delay="node/a=5ms", backup="true", spec=claiming())
    objects = (*nodes, *supply, device_class(), claim_template(selectors=[of_model("H100")]), service)
    (home,) = Planned(*objects).of("p")

    ((outcome, backup),) = Lost(home, *objects).outcomes().values()

    assert (outcome, {home, backup}) == ("RunsAgain", {"b", "d"})


FAULTS = {
    "count must be at least 1": claim_template(count=0),
    "allocationMode: 'all' is not ExactCount or All": claim_template(allocationMode="all"),
    "'80 GB' is not valid": resource_slice("n", [gpu("g", capacity={"memory": {"value": "80 GB"}})]),
}


@pytest.mark.parametrize(("message", "made"), FAULTS.items(), ids=FAULTS)
def test_a_faulty_object_is_refused_with_its_cause(message, made):
    result = run("-f", "-", stdin=listed([node("n"), made, pod("p", gpus=1)]))

    assert result.exit_code == 2
    assert message in result.stderr


def test_a_placeholder_asks_for_each_device_once():
    index = DeviceIndex(map(info, (device_class(extended=True), claim_template(count=2, selectors=[of_model("L4")]))))
    request = index.set_pod("p", asking(gpus=1, cpu=1)).request

    resources, ((selection, count),) = index.as_claim(request)

    assert (resources, selection.selectors, count) == ({"cpu": 1000, GPU: 1, "pods": 1}, (of_model("L4"),), 2)


def test_one_pod_has_only_a_few_selectors_evaluated():
    names = [f"t{number}" for number in range(MAX_SELECTIONS_OF_POD + 1)]
    templates = (claim_template(name, selectors=[f"{attribute('uuid')} != '{name}'"]) for name in names)
    index = DeviceIndex(map(info, (device_class(), FOUR, *templates)))
    claims = [{"name": name, "resourceClaimTemplateName": name} for name in names]

    counted = index.set_pod("p", asking(spec={"resourceClaims": claims}))

    assert (counted.spec.unmodelled_devices, counted.request[CLASS_RESOURCE]) == (("device selectors",), len(names))


EDGE = sites({("a", "b"): 1, ("a", "c"): 2, ("a", "d"): 3})
NEAR = {"max_delay": "node/a=5ms", "backup": "true"}


@pytest.mark.parametrize("other", [{"spec": claiming("any")}, {"spec": claiming()}, {"gpus": 1}])
def test_pods_that_ask_for_a_device_in_different_words_share_one_as_their_backup(other):
    templates = claim_template("h100", selectors=[of_model("H100")]), claim_template("any", selectors=["true"])
    services = deployment("p", spec=claiming("h100"), **NEAR), deployment("q", **other, **NEAR)

    plan = Planned(*EDGE, *slices(EDGE[1:], 1), device_class(extended=True), claim_template(), *templates, *services)

    (spare,) = {"b", "c", "d"} - {made["node"] for made in plan.pods.values()}
    assert [made["backup"]["node"] for made in plan.pods.values()] == [spare, spare]


def test_a_pod_with_a_selector_fails_over_as_early_as_any_other():
    cluster = (*EDGE[:3], *slices(EDGE[1:3], 1), device_class(extended=True), deployment("p", spec=claiming(), **NEAR))

    plain, selective = (Lost("b", *cluster, claim_template(selectors=each)).pods["p"] for each in ([], ["true"]))

    assert selective == plain
    assert plain["outcome"] == "RunsAgain"


def test_a_bound_guard_does_not_cost_other_pods_their_backup_on_its_node():
    world = World(EDGE[:3], devices=(*PLAIN, resource_slice("b", 1)), dedicated=True)
    world.cordon("a")
    world.cordon("b")
    world.create(deployment("q", cpu=1, **NEAR))
    world.run(2)
    world.cordon("b", cordoned=False)
    world.create(deployment("p", spec=claiming(), **NEAR))
    world.run(5)
    world.lingering.add("p")
    world.backing_off.add("p")

    world.restart_pods("p")
    world.run(1)
    world.cordon("a", cordoned=False)  # so that backups are looked at again
    world.cordon("a")
    world.run(3)

    assert sorted((guard.node, guard.nominated) for guard in world.guards.values()) == [("", "b"), ("b", "")]
    assert [each.spec.backed_up.reason for each in world.of("q")] == ["Covered"]


def test_a_bound_guard_admits_the_next_revision_of_the_pod_that_it_is_for():
    world = World(EDGE[:2], devices=(*PLAIN, resource_slice("b", 1)), dedicated=True)
    labels = {"service": "p", "pod-template-hash": "h"}
    old = running(
        "p", "b", owner=("ReplicaSet", "p-h"), spec=claiming(schedulerName="closeknit"), labels=labels, **NEAR
    )
    world.land(old, "b")
    world.run(1)

    world.remove(*world.pods.values())

    assert {guard.admits for guard in world.scheduler.actions().guards} == {None, (("service", "p"),)}


def guarding(*devices, has_policy=True):
    """Pod `p` has left node b, which keeps its device for the successor."""
    supply = (*PLAIN, resource_slice("b", 1), *devices)
    world = World(EDGE[:2], devices=supply, dedicated=True, device_policy=has_policy)
    old = running("p", "b", owner=("ReplicaSet", "p-h"), spec=claiming(schedulerName="closeknit"), **NEAR)
    world.land(old | {"metadata": old["metadata"] | {"labels": {"app": "p"}}}, "b")
    world.run(1)
    world.remove(*world.pods.values())
    world.run(0.5)
    return world


def test_a_guard_lists_no_device_of_another_class():
    other = resource_slice("b", [{"name": "daemon", "attributes": {"type": {"string": "daemon"}}}], name="other")
    other["spec"]["pool"]["name"] = "other"

    guards = guarding(other).scheduler.actions().guards

    assert {device for guard in guards for device in guard.devices} == {"gpu.nvidia.com/b/gpu-0"}


def test_without_the_charts_policy_a_guard_of_another_name_closes_the_node():
    def bound_guard(has_policy):
        (guard,) = (guard for guard in guarding(has_policy=has_policy).scheduler.actions().guards if guard.admits)
        return guard_pod(guard, "pause", [])

    listing, closing = bound_guard(True), bound_guard(False)

    assert list(listing["spec"]["affinity"]["podAntiAffinity"]) == ["preferredDuringSchedulingIgnoredDuringExecution"]
    assert list(closing["spec"]["affinity"]["podAntiAffinity"]) == ["requiredDuringSchedulingIgnoredDuringExecution"]
    assert listing["metadata"]["name"] != closing["metadata"]["name"]


@pytest.mark.parametrize(("spec", "counted"), [(claiming(), 0), ({}, 1)])
def test_another_schedulers_nomination_counts_unless_it_is_for_a_guarded_device(spec, counted):
    world = guarding()
    rival = stored(pod("rival", spec=spec), namespace="ns") | {"status": {"nominatedNodeName": "b"}}

    world.scheduler.see_pod(None, pod_info(typed(rival, Pod)))

    assert len(list(world.scheduler.cache.reservations.all(NominatedPod))) == counted


@pytest.mark.parametrize(("is_dedicated", "is_tainted"), [(True, False), (False, False), (True, True)])
def test_backup_room_preempts_for_a_device_unless_it_would_not_be_free(is_dedicated, is_tainted):
    supply = resource_slice("b", 1), resource_slice("c", [gpu("gpu-0", **(TAINTED if is_tainted else {}))])
    world = World(EDGE[:3], devices=(*PLAIN, *supply), dedicated=is_dedicated)
    world.land(pod("low", spec=claiming()), "c")
    (low,) = world.pods
    world.scheduler.see_device_object(None, info(allocated_claim("c", "c", ["gpu-0"], owner=low), namespace="ns"))

    world.create(deployment("p", spec=claiming(priorityClassName="high"), **NEAR))
    world.run(10)

    assert len(world.evictions) == (0 if is_tainted else 1)


@pytest.mark.parametrize("first", [None, [gpu("gpu-0", **TAINTED)]], ids=["withdrawn", "tainted"])
def test_no_pod_is_preempted_for_a_device_that_would_not_be_free_afterwards(first):
    supply = [resource_slice("r1-0", first)] if first else []
    held = running("low", "r1-0", spec=claiming()), allocated_claim("c", "r1-0", ["gpu-0"], owner="low")
    job = indexed_job("w", 1, job="w", spec=claiming(priorityClassName="high"))

    plan = Planned(NODES[0], *supply, *PLAIN, *held, HIGH, job)

    assert (plan.of("w"), plan.json.get("evictions")) == ([None], None)


def test_the_views_count_every_device_of_a_pod_that_asked_for_all():
    (task,) = pods_of(job := indexed_job("w", 1, job="w", spec=claiming()))
    task["metadata"]["uid"] = "task"
    claim = allocated_claim("c", "n", [f"gpu-{number}" for number in range(4)], owner="task", count="All")
    objects = device_class(extended=True), claim_template(count="All"), FOUR, claim
    state = snapshot(node("n"), job, placed(task, "n"), device_objects=[info(each, namespace="ml") for each in objects])

    cluster = tree(state)

    assert (cluster.allocatable[GPU], cluster.used[GPU], cluster.free[GPU]) == (4, 4, 0)
    assert state.request_of(state.pods[0], "ml")[GPU] == 4


def test_the_views_name_the_template_of_a_claim_that_was_never_made():
    cause = wait_of(typed(pod("p", spec=claiming("misspelt")), Pod))

    assert "has no ResourceClaim from the template misspelt" in cause.message


WORDS = {
    f"{GPU} 2 from a claim": (device_class(extended=True), claim_template(count=2)),
    f"{CLASS_RESOURCE} 2": (device_class(), claim_template(count=2)),
    f"{GPU} 1 from a claim with selectors": (device_class(extended=True), claim_template(selectors=["true"])),
    f"all of a node's {CLASS_RESOURCE} from a claim": (device_class(), claim_template(count="All")),
}


@pytest.mark.parametrize(("words", "objects"), WORDS.items(), ids=WORDS)
def test_a_message_names_each_device_once(words, objects):
    assert described(DeviceIndex(map(info, objects)).set_pod("p", asking(cpu=1)).request) == f"cpu 1, {words}"


def test_a_tainted_device_does_not_keep_a_job_from_the_free_one_beside_it_and_a_victim_elsewhere():
    supply = resource_slice("r1-0", [gpu("gpu-0", **TAINTED), gpu("gpu-1")]), resource_slice("r1-1", 1)
    stays = running("stays", "r1-0", spec=claiming(priority=99)), allocated_claim("a", "r1-0", ["gpu-0"], owner="stays")
    held = running("low", "r1-1", spec=claiming()), allocated_claim("b", "r1-1", ["gpu-0"], owner="low")
    job = indexed_job("w", 2, job="w", spec=claiming(priorityClassName="high"))

    plan = Planned(*NODES[:2], *supply, *PLAIN, *stays, *held, HIGH, job)

    assert sorted(plan.of("w"), key=str) == ["r1-0", "r1-1"]


def test_no_pod_is_preempted_for_a_tainted_device_beside_a_free_one():
    supply = resource_slice("r1-0", [gpu("gpu-0", **TAINTED), gpu("gpu-1")])
    held = running("low", "r1-0", spec=claiming()), allocated_claim("a", "r1-0", ["gpu-0"], owner="low")
    job = indexed_job("w", 2, job="w", spec=claiming(priorityClassName="high"))

    plan = Planned(NODES[0], supply, *PLAIN, *held, HIGH, job)

    assert plan.json.get("evictions") is None


def test_no_pod_is_preempted_for_a_claim_that_only_kube_scheduler_can_judge():
    held = running("low", "r1-0", spec=claiming()), allocated_claim("a", "r1-0", ["gpu-0"], owner="low")
    constrained = claim_template("near", constraints=[{"matchAttribute": "a/b"}])
    job = indexed_job("w", 1, job="w", spec=claiming("near", priorityClassName="high"))

    plan = Planned(NODES[0], resource_slice("r1-0", 1), *PLAIN, constrained, *held, HIGH, job)

    assert (plan.of("w"), plan.json.get("evictions")) == ([None], None)
