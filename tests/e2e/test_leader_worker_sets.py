"""Each group of a LeaderWorkerSet is a job. A stand-in plays its controller and its webhook."""

import json
import os
import signal

import pytest
import yaml

from sandbox.errors import ApiError
from sandbox.nodes import demo_nodes, node
from sandbox.paths import REPOSITORY
from sandbox.waiting import wait_for
from tests.autoscaler_support import scale_up
from tests.builders import BLOCK, GPU, RACK, deployment, indexed_job, racks
from tests.e2e import lws_controller
from tests.e2e.other_webhook import ORDERS
from tests.e2e.tenant import condition, throughout
from tests.lws_support import (
    GROUP_INDEX,
    KIND,
    LEADER_READY,
    REVISION,
    UNIQUE_SUBDOMAIN,
    leader_worker_set,
    revision_of,
)
from tests.plan_support import listed
from tests.training_support import env
from tests.views_support import run

BEFORE, AFTER = ORDERS
LATE = {"leader-ready": {"extra": LEADER_READY}, "exclusive": {"exclusive": RACK}}


@pytest.fixture
def controller(request, tenant, tmp_path):
    with lws_controller.running(tenant, tmp_path, getattr(request, "param", AFTER)) as running:
        yield running


def groups(tenant):
    """The nodes of each group that has any, its leader's first."""
    found = {}
    for pod in tenant.pods():
        if GROUP_INDEX in pod["metadata"]["labels"] and pod["spec"].get("nodeName"):
            found.setdefault(int(pod["metadata"]["labels"][GROUP_INDEX]), []).append(pod["spec"]["nodeName"])
    return found


def whole(tenant, count, size):
    def found():
        now = groups(tenant)
        return [len(nodes) for nodes in now.values()] == [size] * count and now

    return wait_for(found, f"{count} groups of {size} to be bound", 30)


def racks_of(nodes):
    return {name.rpartition("-")[0] for name in nodes}


def uids(tenant):
    return {pod["metadata"]["name"]: pod["metadata"]["uid"] for pod in tenant.pods()}


def limit_gpus(tenant, gpus):
    hard = {f"requests.{GPU}": str(gpus)}
    tenant.create({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}})
    wait_for(lambda: tenant.api.get("ResourceQuota", "q", tenant.namespace)["status"].get("used"), "the quota")


def shown(*args, **options):
    return json.loads(run(*args, "-o", "json", **options).stdout)


def test_the_vllm_example_is_placed_and_listed(tenant, controller, here):
    tenant.cluster.add_nodes(demo_nodes())
    example = list(yaml.safe_load_all((REPOSITORY / "examples/vllm.yaml").read_text()))

    assert tenant.apply(*example).stderr == ""

    placed = whole(tenant, 2, 2)
    assert [len(racks_of(nodes)) for nodes in placed.values()] == [1, 1]
    told = [[env(pod)[name] for name in ("POD_RANK", "JOB_SIZE", "JOB_LEADER")] for pod in tenant.pods()]
    leaders = [f"llama-{number}.llama.{tenant.namespace}.svc" for number in range(2)]
    assert told == [[rank, "2", leader] for leader in leaders for rank in "01"]
    wait_for(lambda: [one["status"] for one in shown("serving", *here)] == ["RUNNING"], "the model to be served")
    [model] = shown("serving", *here)
    assert (model["name"], model["kind"], model["available"], model["service"]) == ("llama", KIND, 2, "llama-api")
    assert len(model["pods"]) == 4
    jobs = [(job["name"], job["state"], job["reason"]) for job in shown("jobs", *here)]
    assert jobs == [("llama-0", "Running", None), ("llama-1", "Running", None)]


@pytest.mark.slow
@pytest.mark.parametrize("controller", ORDERS, indirect=True)
@pytest.mark.parametrize("options", [{}, *LATE.values()], ids=["at-once", *LATE])
def test_groups_start_whole_as_room_allows(tenant, controller, here, options):
    tenant.cluster.add_nodes(racks(r1=3, r2=3, r3=2))

    tenant.apply(leader_worker_set("m", 3, 3, gpus=1, **options))

    placed = whole(tenant, 2, 3)
    assert sorted(map(sorted, map(racks_of, placed.values()))) == [["r1"], ["r2"]]
    reason = "NoDomain" if "exclusive" in options else "NoRoom"
    tenant.waiting("m", reason)
    [last] = {0, 1, 2} - placed.keys()
    assert [(job["name"], job["pods"], job["reason"]) for job in shown("queue", *here)] == [(f"m-{last}", 3, reason)]
    assert "3 pods" in run("explain", f"job/m-{last}", *here, status=None).stdout
    assert run("explain", "statefulset/m", *here, status=None).stdout
    assert groups(tenant) == placed

    tenant.cluster.add_nodes([node("r3-2", {BLOCK: "b1", RACK: "r3"}, gpus=1)])

    assert racks_of(whole(tenant, 3, 3)[last]) == {"r3"}
    assert not tenant.overcommitted()


@pytest.mark.slow
@pytest.mark.parametrize("controller", ORDERS, indirect=True)
def test_a_leader_with_a_subdomain_of_its_own_is_named_in_it(tenant, controller):
    tenant.cluster.add_nodes(racks(r1=2))

    tenant.apply(leader_worker_set("m", 1, 2, extra=UNIQUE_SUBDOMAIN | LEADER_READY, framework="pytorch"))

    whole(tenant, 1, 2)
    leader = tenant.pods()[0]["spec"]
    name = f"{leader['hostname']}.{leader['subdomain']}.{tenant.namespace}.svc"
    assert name.startswith("m-0.m-0.")
    assert [(env(pod)["MASTER_ADDR"], env(pod)["RANK"]) for pod in tenant.pods()] == [
        (name, "0"),
        (name, "1"),
    ]
    throughout(lambda: not any(condition(pod, "TFConfigCurrent") for pod in tenant.pods()), 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("options", LATE.values(), ids=LATE)
def test_a_small_leader_goes_where_its_large_workers_fit(tenant, controller, options):
    tenant.cluster.add_nodes([*racks(r1=3, gpus=1), *racks(r2=2, gpus=4)])

    tenant.apply(leader_worker_set("m", 2, 3, gpus=4, leader={"gpus": 0}, within="rack", **options))

    [nodes] = whole(tenant, 1, 3).values()
    assert racks_of(nodes) == {"r2"}
    tenant.waiting("m", "NoDomain")
    assert len(tenant.nodes_of()) == 3


@pytest.mark.slow
def test_a_loading_leader_keeps_its_workers_nodes_through_a_restart_of_the_extender(tenant, controller):
    tenant.cluster.add_nodes(racks(r1=3))
    controller.are_leaders_loading = True
    tenant.apply(leader_worker_set("m", 1, 3, gpus=1, extra=LEADER_READY))
    tenant.bound("m", 1)
    wait_for(lambda: sum("nominatedNodeName" in pod["status"] for pod in tenant.own_pods("guard")) == 2, "guards")
    tenant.create(deployment("other", 2, gpus=1))  # of the default scheduler

    [extender] = tenant.cluster.containers("extender")
    os.killpg(extender.pid, signal.SIGKILL)
    tenant.create(indexed_job("rival", 2, job="rival", gpus=1))

    wait_for(lambda: any(condition(pod, "Planned") for pod in tenant.pods("rival")), "the rival to be judged", 60)
    throughout(lambda: len(tenant.nodes_of()) == len(tenant.nodes_of("m")) == 1, 7)  # past giveBackAfter
    controller.are_leaders_loading = False
    whole(tenant, 1, 3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, LATE["leader-ready"]], ids=["at-once", "leader-ready"])
@pytest.mark.parametrize("lost", ["m-1", "m-1-1"])
def test_a_drain_moves_one_group_and_leaves_the_other(tenant, controller, options, lost):
    tenant.cluster.add_nodes(racks(r1=2, r2=2, r3=2))
    tenant.apply(leader_worker_set("m", 2, 2, gpus=1, framework="pytorch", **options))
    placed, before = whole(tenant, 2, 2), uids(tenant)
    wait_for(lambda: tenant.api.get(KIND, "m", tenant.namespace)["status"]["readyReplicas"] == 2, "both to be ready")
    drained = tenant.api.get("Pod", lost, tenant.namespace)["spec"]["nodeName"]

    tenant.cluster.kubectl("drain", drained)

    wait_for(lambda: all(uids(tenant).get(name) not in (None, before[name]) for name in ("m-1", "m-1-1")), "new pods")
    after = whole(tenant, 2, 2)
    assert len(racks_of(after[1]) - racks_of(placed[1])) == 1 == len(racks_of(after[1]))
    assert [uids(tenant)[name] for name in ("m-0", "m-0-1")] == [before["m-0"], before["m-0-1"]]
    leaders = tenant.api.get("StatefulSet", "m", tenant.namespace)
    assert (leaders["metadata"]["generation"], leaders["metadata"].get("annotations")) == (1, None)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{}, LEADER_READY], ids=["at-once", "leader-ready"])
def test_a_rollout_with_a_surge_changes_the_size_group_by_group(tenant, controller, policy):
    tenant.cluster.add_nodes(racks(r1=3, r2=3, r3=3))
    extra = policy | {"rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": 1}}}
    tenant.apply(leader_worker_set("m", 2, 2, gpus=1, extra=extra))
    whole(tenant, 2, 2)

    tenant.apply(leader_worker_set("m", 2, 3, gpus=1, extra=extra))

    wait_for(lambda: {number: len(nodes) for number, nodes in groups(tenant).items()} == {0: 3, 1: 3}, "the end", 60)
    assert [env(pod)["JOB_SIZE"] for pod in tenant.pods()] == ["3"] * 6
    assert not tenant.events("GaveBackRoom")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "count", "quota"), [({"r1": 2, "r2": 2}, 2, None), ({"r1": 6}, 3, 6)], ids=["no-quota", "full-quota"]
)
def test_a_running_set_opts_in_by_a_rollout(tenant, controller, sizes, count, quota):
    tenant.cluster.add_nodes(racks(**sizes))
    if quota:
        limit_gpus(tenant, quota)
    tenant.apply(leader_worker_set("m", count, 2, gpus=1, job=None, framework=None))
    whole(tenant, count, 2)

    tenant.apply(leader_worker_set("m", count, 2, gpus=1))

    wait_for(lambda: [env(pod).get("JOB_SIZE") for pod in tenant.pods()] == ["2"] * 2 * count, "the rollout", 50)
    whole(tenant, count, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("update", "policy"),
    [({"job": None, "framework": None}, {}), ({"framework": "jax"}, {}), ({"run": "b"}, LEADER_READY)],
    ids=["no-label", "framework", "run"],
)
def test_a_group_that_is_lost_before_an_update_reaches_it_comes_back(tenant, controller, here, update, policy):
    def is_updated():
        return [pod["metadata"]["labels"][REVISION] == revision_of(new) for pod in tenant.pods()]

    tenant.cluster.add_nodes(racks(r1=6))
    tenant.apply(leader_worker_set("m", 3, 2, gpus=1, extra=policy))
    whole(tenant, 3, 2)
    before = uids(tenant)
    controller.are_leaders_loading = True
    new = leader_worker_set("m", 3, 2, gpus=1, extra=policy, **update)
    tenant.apply(new)
    wait_for(lambda: any(is_updated()), "the update to reach the last group")

    tenant.delete("Pod", "m-0")

    wait_for(lambda: uids(tenant).get("m-0") not in (None, before["m-0"]) and 0 in groups(tenant), "a new leader")
    assert not is_updated()[0]
    wait_for(lambda: [job["state"] for job in shown("jobs", *here) if job["name"] == "m-1"] == ["Running"], "m-1")
    controller.are_leaders_loading = False
    wait_for(lambda: is_updated() == [True] * 6, "the rollout", 60)
    whole(tenant, 3, 2)


@pytest.mark.slow
def test_subgroups_to_come_each_keep_to_a_rack(tenant, controller):
    tenant.cluster.add_nodes(racks(r1=3, r2=3))
    lws = leader_worker_set("m", 1, 4, gpus=1, group_within="rack", extra=LEADER_READY)
    lws["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}

    tenant.apply(lws)

    [nodes] = whole(tenant, 1, 4).values()
    assert len(racks_of(nodes[:2])) == len(racks_of(nodes[2:])) == 1


@pytest.mark.slow
def test_scaling_adds_and_removes_whole_jobs(tenant, controller, here):
    tenant.cluster.add_nodes(racks(r1=2, r2=2))
    tenant.apply(leader_worker_set("m", 1, 2, gpus=1), leader_worker_set("single", 1, 1))
    tenant.bound("m", 2)
    tenant.bound("single", 1)
    assert env(tenant.pods("single")[0])["JOB_SIZE"] == "1"
    larger = leader_worker_set("m", 2, 2, gpus=1)
    planned = shown("plan", "--live", "-f", "-", *here, stdin=listed([larger]))["pods"]

    tenant.apply(larger)

    assert tenant.bound("m", 4)[2:] == [pod["node"] for pod in planned]

    tenant.apply(leader_worker_set("m", 0, 2, gpus=1))

    wait_for(lambda: [job["name"] for job in shown("jobs", *here)] == ["single-0"], "the groups' jobs to go")


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{}, LEADER_READY], ids=["at-once", "leader-ready"])
def test_a_quota_goes_to_whole_groups_and_not_to_all_the_leaders(tenant, controller, policy):
    tenant.cluster.add_nodes(racks(r1=8))
    limit_gpus(tenant, 5)

    tenant.apply(leader_worker_set("m", 4, 2, gpus=1, extra=policy))

    def said():
        annotations = tenant.api.get("StatefulSet", "m", tenant.namespace)["metadata"].get("annotations", {})
        return annotations.get("closeknit.io/quota-wait", "")

    assert whole(tenant, 2, 2).keys() == {0, 1}
    wait_for(lambda: f"the job needs requests.{GPU} 2" in said(), "the reason")
    assert len(tenant.pods()) == 4
    # The quota is checked after the webhook, and would count this.
    again = {key: tenant.pods()[0][key] for key in ("kind", "metadata", "spec")}
    again["metadata"] |= {"resourceVersion": "", "uid": ""}
    with pytest.raises(ApiError, match="denied the request: pod m-0 exists already"):
        tenant.create(again)

    tenant.patch("ResourceQuota", "q", {"spec": {"hard": {f"requests.{GPU}": "8"}}})

    whole(tenant, 4, 2)
    wait_for(lambda: not said(), "the reason to go")


@pytest.mark.slow
def test_a_group_preempts_and_is_preempted_as_a_job(tenant, controller, priority_class):
    tenant.cluster.add_nodes(racks(r1=2, r2=2))
    tenant.apply(leader_worker_set("low", 2, 2, gpus=1))
    tenant.bound("low", 4)
    urgent = {"priorityClassName": priority_class(100)}

    tenant.apply(leader_worker_set("high", 1, 2, gpus=1, spec=urgent, extra=LEADER_READY))

    assert len(racks_of(tenant.bound("high", 2))) == 1
    assert len(racks_of(tenant.bound("low", 2))) == 1
    assert len({pod["metadata"]["labels"][GROUP_INDEX] for pod in tenant.pods("low") if "nodeName" in pod["spec"]}) == 1


@pytest.mark.slow
def test_a_leader_whose_workers_lost_their_room_gives_its_node_back(tenant, controller):
    tenant.cluster.add_nodes(racks(r1=2))
    controller.are_leaders_loading = True
    tenant.apply(leader_worker_set("m", 1, 2, gpus=1, extra=LEADER_READY))
    [taken] = tenant.bound("m", 1)
    [reserved] = {"r1-0", "r1-1"} - {taken}

    tenant.api.delete("Node", reserved)
    controller.are_leaders_loading = False

    tenant.event("GaveBackRoom")
    wait_for(lambda: len(tenant.pods("m")) == 1 and not tenant.nodes_of("m"), "a new leader, with no node")
    tenant.waiting("m", "NoRoom")


@pytest.mark.slow
def test_a_mistake_is_refused_at_apply(tenant, controller):
    result = tenant.apply(leader_worker_set("m", 1, 2, leader={"job": None}), check=False)

    assert result.returncode == 1
    assert "must be on both leaderTemplate and workerTemplate" in result.stderr


@pytest.mark.slow
def test_a_user_who_may_not_list_them_is_told_what_serving_leaves_out(controller, user_who_may):
    assert "you may not list LeaderWorkerSets" in run("serving", *user_who_may("deployments")).stderr


@pytest.mark.parametrize("late", LATE)
def test_an_autoscaler_adds_nodes_for_workers_that_do_not_exist_yet(tenant, controller, late):
    tenant.cluster.add_nodes(racks(r1=1))
    tenant.create(leader_worker_set("serve", 1, 3, job="", gpus=1, **LATE[late]))

    scale_up(tenant, node("template", {BLOCK: "b1", RACK: "r1"}, gpus=1), 2)

    whole(tenant, 1, 3)
