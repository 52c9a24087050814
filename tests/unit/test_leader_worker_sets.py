"""LeaderWorkerSets in the model, in `plan` and in the scheduler's simulation."""

import dataclasses

import pytest

from sandbox.paths import REPOSITORY
from tests.builders import RACK, deployment, racks, stateful_set
from tests.device_support import claim_template, claiming, device_class, of_model, slices
from tests.lws_support import LEADER_READY, UNIQUE_SUBDOMAIN, defaulted, leader_worker_set, leaders_of, workers_of
from tests.plan_support import Planned, listed, run, stored
from tests.quota_support import Team, quota
from tests.training_support import Namespace
from tests.world import World
from webhook.cluster.workloads import Leaders
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.workloads import Controller, from_stateful_set
from webhook.model.workloads import leader_worker_set as model
from webhook.training.assembly import assemble
from webhook.training.members import member_of
from webhook.training.runs import current_run

CHIEF = {"roles": "leader,worker", "leader": {"role": "leader"}}


def in_ns(made):
    return made | {"metadata": made["metadata"] | {"namespace": "ns", "uid": "uid"}}


def leaders_and_workers(lws):
    lws = in_ns(lws)
    leaders = from_stateful_set(typed(in_ns(leaders_of(lws)), Controller))
    return leaders, model.workers_of(typed(lws, model.LeaderWorkerSet))


def pod_of(made, ordinal):
    name, template = made["metadata"]["name"], made["spec"]["template"]
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "controller": True}
    meta = template["metadata"] | {"name": f"{name}-{ordinal}", "ownerReferences": [owner]}
    spec = template["spec"] | {"schedulerName": "closeknit"}
    return defaulted({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})


def racks_by_group(planned):
    return [{node and node[:2] for node in planned.of(f"m-{number}")} for number in range(3)]


def told(planned, *names):
    return {name: tuple(pod["env"][each] for each in names) for name, pod in planned.pods.items()}


def test_plan_places_the_example():
    examples = REPOSITORY / "examples"

    result = run("-f", examples / "nodes.yaml", "-f", examples / "vllm.yaml")

    assert result.exit_code == 0
    assert "Warning" not in result.stderr
    assert "llama-1-1" in result.stdout


@pytest.mark.parametrize("options", [{}, {"extra": LEADER_READY}, {"exclusive": RACK}])
def test_plan_starts_whole_groups_in_order(options):
    planned = Planned(*racks(r1=3, r2=3, r3=2), leader_worker_set("m", 3, 3, gpus=1, **options))

    assert racks_by_group(planned) == [{"r1"}, {"r2"}, {None}]


def test_plan_gives_each_exclusive_group_a_domain_of_its_own():
    planned = Planned(*racks(r1=4, r2=4), leader_worker_set("m", 3, 2, gpus=1, exclusive=RACK))

    assert racks_by_group(planned) == [{"r1"}, {"r2"}, {None}]
    assert f"4 share their {RACK} with a pod that anti-affinity keeps apart from this one" in planned.reason("m-2")


@pytest.mark.parametrize(
    ("options", "leader", "worker"),
    [
        ({}, ("worker", "0", "3", "m-0.m"), ("worker", "2", "3", "m-0.m")),
        ({"extra": UNIQUE_SUBDOMAIN}, ("worker", "0", "3", "m-0.m-0"), ("worker", "2", "3", "m-0.m-0")),
        (CHIEF, ("chief", "0", "1", "m-0.m"), ("worker", "1", "2", "m-0.m")),
    ],
)
def test_the_leader_is_rank_0(options, leader, worker):
    planned = Planned(*racks(r1=1), leader_worker_set("m", 1, 3, **options))

    found = told(planned, "POD_TASK", "POD_INDEX", "POD_COUNT", "JOB_LEADER", "POD_RANK", "JOB_SIZE")
    assert found["m-0"] == (*leader[:3], f"{leader[3]}.default.svc", "0", "3")
    assert found["m-0-2"] == (*worker[:3], f"{worker[3]}.default.svc", "2", "3")


@pytest.mark.parametrize("options", [{}, CHIEF, {"job": None, "framework": None, "leader": {"job": ""}}])
def test_a_group_of_one_is_a_whole_job(options):
    planned = Planned(*racks(r1=1), leader_worker_set("m", 2, 1, **options))

    assert (planned.status, told(planned, "JOB_SIZE")) == (0, {"m-0": ("1",), "m-1": ("1",)})


def test_plan_takes_a_set_that_has_not_opted_in_for_plain_pods():
    planned = Planned(*racks(r1=3), leader_worker_set("m", 2, 2, gpus=1, job=None, framework=None))

    assert [bool(node) for node in planned.of("m")].count(True) == 3


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"job": "m"}, "would make one job of all the groups"),
        ({"leader": {"job": None, "framework": None}}, "must be on both leaderTemplate and workerTemplate"),
        ({"job": None, "framework": None, "leader": {"job": ""}}, "must be on both leaderTemplate and workerTemplate"),
        ({"leader": {"run": "a"}}, "must be on both leaderTemplate and workerTemplate"),
        ({"leader": {"framework": "jax"}}, "disagree on closeknit.io/framework"),
        ({"leader": {"role": "leader"}}, 'add closeknit.io/roles: "leader,worker" to both'),
        ({"roles": "leader,worker"}, "lists a leader, so leaderTemplate needs the label closeknit.io/role: leader"),
        ({"role": "leader", "roles": "leader,worker"}, "workerTemplate must have the role worker"),
        ({"roles": "worker=7"}, "takes the count from its size"),
        ({"first_index": 1}, "closeknit.io/first-index has no effect in a LeaderWorkerSet"),
        ({"ends_with": "worker"}, "closeknit.io/ends-with has no effect in a LeaderWorkerSet"),
        ({"all_or_nothing": "false"}, "closeknit.io/all-or-nothing has no effect in a LeaderWorkerSet"),
    ],
)
def test_what_cannot_work_is_refused(options, expected):
    planned = Planned(*racks(r1=1), leader_worker_set("m", 2, 3, **options))

    assert expected in planned.reason("m")


@pytest.mark.parametrize(
    ("replicas", "size", "expected"),
    [(1001, 1, "at most 1000 groups"), (2, 5001, "10000 pods"), (0, 10**9, "10000 pods"), (1, 0, "at least 1")],
)
def test_plan_refuses_a_size_that_is_out_of_bounds(replicas, size, expected):
    result = run("-f", "-", stdin=listed([*racks(r1=1), leader_worker_set("m", replicas, size)]))

    assert result.exit_code == 2
    assert expected in result.stderr


def test_plan_does_not_pass_over_a_misspelt_kind():
    result = run("-f", "-", stdin=listed([*racks(r1=1), leader_worker_set("m", 1, 1) | {"kind": "LeaderworkerSet"}]))

    assert (result.exit_code, "did you mean LeaderWorkerSet?" in result.stderr) == (2, True)


def test_plan_keeps_each_subgroup_in_one_domain():
    lws = leader_worker_set("m", 1, 4, gpus=1, group_within="rack")
    lws["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}

    used = [node[:2] for node in Planned(*racks(r1=3, r2=3), lws).of("m")]

    assert used[0] == used[1] != used[2] == used[3]


def test_plan_reads_a_dump_in_which_only_the_leaders_exist():
    lws = stored(leader_worker_set("m", 2, 2, gpus=1, extra=LEADER_READY))
    leaders = stored(leaders_of(lws))

    planned = Planned(*racks(r1=3), leaders)

    assert [bool(node) for node in planned.of("m")] == [True, False]


@pytest.mark.parametrize("options", [{"framework": "pytorch"}, {"restart": "job", "max_restarts": 1}])
def test_closeknit_leaves_restarts_to_the_set(options):
    [leader] = model.split(*leaders_and_workers(leader_worker_set("m", 1, 2, **options)))

    assert [member_of(each).has_attempts for each in current_run([leader])] == [False, False]


def test_scaling_past_the_webhook_costs_no_more_than_the_limit():
    assert len(model.split(*leaders_and_workers(leader_worker_set("m", 2**31 - 1, 100)))) == 100


def test_a_group_of_the_old_template_keeps_its_size_in_a_rollout():
    old = in_ns(leader_worker_set("m", 1, 2))
    pod = pod_of(leaders_of(old), 0)
    [leader] = model.split(*leaders_and_workers(leader_worker_set("m", 1, 4)))
    workers = from_stateful_set(typed(in_ns(workers_of(old, pod)), Controller))

    remade = model.as_made(leader, typed(pod, Pod))

    assert [assemble(current_run(run)).size for run in ([leader], [leader, workers], [remade])] == [4, 2, 2]


def test_leaders_are_reported_only_once_their_set_is_known():
    seen = []
    joined = Leaders(lambda old, new: seen.append((old and old.ref.name, new and new.ref.name)))
    leaders, workers = leaders_and_workers(leader_worker_set("m", 2, 2))

    joined.see_workload(None, leaders)
    assert seen == []
    joined.see_workers(None, workers)
    joined.see_workload(leaders, smaller := dataclasses.replace(leaders, size=1))
    joined.see_workload(smaller, None)

    assert seen == [(None, "m-0"), (None, "m-1"), ("m-1", None), ("m-0", None)]


def test_groups_from_before_the_label_claim_no_quota_until_the_rollout_replaces_them():
    old, team = in_ns(leader_worker_set("m", 3, 2, gpus=1, job=None, framework=None)), Team(quota(6))
    for number in range(2):
        leader = pod_of(leaders_of(old), number)
        for made in (leader, pod_of(workers_of(old, leader), 1)):
            team.make(made, bound=True, namespace="ns")
    leaders = model.split(*leaders_and_workers(leader_worker_set("m", 3, 2, gpus=1)))
    team.workloads = {leader.ref.name: leader for leader in leaders}

    assert (team.allowed(), team.turns().refused) == ({"m-2": 1}, {})


@pytest.mark.parametrize("update", [{"job": None, "framework": None}, {"extra": UNIQUE_SUBDOMAIN}])
def test_a_group_that_an_update_has_yet_to_reach_is_not_told_to_restart(update):
    old, namespace = in_ns(leader_worker_set("m", 1, 2)), Namespace(name="ns")
    leader = pod_of(leaders_of(old), 0)
    workers = workers_of(old, leader)

    def store(lws):
        leaders = model.split(*leaders_and_workers(lws))
        namespace.stored = {each.ref: each for each in (*leaders, from_stateful_set(typed(in_ns(workers), Controller)))}

    store(old)
    pods = [namespace.admit(made) for made in (leader, pod_of(workers, 1))]
    store(leader_worker_set("m", 1, 2, **update))

    assert [namespace.due(made) for made in pods] == [None, None]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ({}, {"job": None, "framework": None}),
        ({"framework": "pytorch"}, {"framework": "jax"}),
        ({}, CHIEF),
        (CHIEF, {}),
        ({"run": "a"}, {"run": "b"}),
    ],
)
def test_a_group_that_is_lost_before_an_update_reaches_it_starts_again_as_its_old_job(before, after):
    old, namespace = in_ns(leader_worker_set("m", 1, 2, **before)), Namespace(name="ns")

    def store(before, after):
        namespace.stored.pop((after or before).ref, None)
        namespace.stored |= {after.ref: after} if after else {}

    def start(lws):
        joined = Leaders(store)
        namespace.stored = {}
        leaders, workers = leaders_and_workers(lws)
        joined.see_workload(None, leaders)
        joined.see_workers(None, workers)
        leader = namespace.admit(pod_of(leaders_of(old), 0))
        joined.see_pod(None, model.leader_pod(typed(in_ns(leader), Pod)))
        made = workers_of(old, leader)
        store(None, from_stateful_set(typed(in_ns(made), Controller)))
        return [leader, namespace.admit(pod_of(made, 1))]

    assert start(leader_worker_set("m", 1, 2, **after)) == start(old)


def world_with_leader(lws, nodes, seed=0, **settings):
    world = World(nodes, seed, **settings)
    [leader] = model.split(*leaders_and_workers(lws))
    world.set_workload(leader)
    world.api.add(pod_of(leaders_of(in_ns(lws)), 0), "ns")
    return world


@pytest.mark.parametrize(("template", "rack"), [("gpu", "r2"), ("l4", "r3")])
def test_a_leader_goes_where_its_workers_will_have_the_devices_that_they_claim(template, rack):
    nodes = racks(gpus=0, r1=1, r2=2, r3=3)
    supply = *slices(nodes[:3], 1), *slices(nodes[3:], 1, model="L4")
    devices = device_class(), claim_template(), claim_template("l4", selectors=[of_model("L4")]), *supply
    lws = leader_worker_set("m", 1, 3, within="rack", spec=claiming(template), leader={"spec": {}}, extra=LEADER_READY)

    world = world_with_leader(lws, nodes, devices=devices)
    world.run(2)

    assert [node[:2] for node in world.nodes_of("m")] == [rack]


def test_other_pods_get_a_nodes_spare_devices_but_not_those_of_late_workers():
    nodes = racks(gpus=0, r1=1)
    lws = leader_worker_set("m", 1, 3, spec=claiming(), leader={"spec": {}}, extra=LEADER_READY)
    devices = device_class(), claim_template(), *slices(nodes, 3)
    world = world_with_leader(lws, nodes, devices=devices, dedicated=True)
    world.run(2)

    for name in ("first", "second"):
        world.create(deployment(name, spec=claiming()))
        world.run(2)

    assert [world.nodes_of(name) for name in ("m", "first", "second")] == [["r1-0"], ["r1-0"], []]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_leader_that_never_gets_ready_keeps_its_workers_nodes_for_an_hour(restarts):
    world = world_with_leader(leader_worker_set("m", 1, 3, gpus=1, extra=LEADER_READY), racks(r1=3))
    world.run(2)
    world.create(stateful_set("rival", 2, job="rival", gpus=1))
    world.now += 3000
    if restarts:
        world.restart()
    world.run(3)
    assert (len(world.nodes_of("m")), world.nodes_of("rival")) == (1, [])

    world.now += 3600
    world.run(3)

    assert len(world.nodes_of("rival")) == 2


@pytest.mark.parametrize(
    ("size", "policy", "placed", "evicted"),
    [(2, {}, 2, []), (3, {}, 3, ["m-0"]), (4, {}, 0, []), (2, {"preemptionPolicy": "Never"}, 0, [])],
)
def test_only_an_urgent_job_that_then_fits_takes_the_nodes_of_workers_to_come(size, policy, placed, evicted):
    world = world_with_leader(leader_worker_set("m", 1, 3, gpus=1, extra=LEADER_READY), racks(r1=3))
    world.run(2)

    world.create(stateful_set("urgent", size, job="urgent", gpus=1, spec={"priorityClassName": "high"} | policy))
    world.create(stateful_set("other", 1, job="other", gpus=1))
    world.run(10)

    assert (len(world.nodes_of("urgent")), [pod.name for pod in world.evictions]) == (placed, evicted)
    assert world.nodes_of("other") == []


def test_workers_to_come_may_use_the_tainted_nodes_of_their_gpus():
    nodes = [*racks(r1=2), *racks(r2=1, gpus=0)]
    for made in nodes[:2]:
        made["spec"] = {"taints": [{"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}]}
    world = world_with_leader(leader_worker_set("m", 1, 3, gpus=1, leader={"gpus": 0}, extra=LEADER_READY), nodes)

    world.run(2)

    assert world.nodes_of("m") == ["r2-0"]


@pytest.mark.parametrize(("sizes", "starts"), [({"r1": 2, "r2": 2}, True), ({"r1": 3, "r2": 1}, False)])
def test_a_leader_starts_only_if_the_subgroups_to_come_will_fit(sizes, starts):
    options = {"gpus": 1, "group_within": "rack", "group_size": 2, "leader": {"cpu": 1}, "extra": LEADER_READY}
    world = world_with_leader(leader_worker_set("m", 1, 4, **options), racks(**sizes))

    world.run(2)

    assert bool(world.nodes_of("m")) == starts


def test_a_new_leader_does_not_count_on_the_last_ones_workers():
    lws = in_ns(leader_worker_set("m", 1, 2, gpus=1))
    world = world_with_leader(lws, racks(r1=2))
    old = workers_of(lws, in_ns(pod_of(leaders_of(lws), 0)))
    world.set_workload(from_stateful_set(typed(in_ns(old), Controller)))
    world.land(pod_of(old, 1), "r1-0")

    world.run(6)

    assert (world.nodes_of("m"), world.reasons("m")) == (["r1-0"], {"WaitingForPods"})
