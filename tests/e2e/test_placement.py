"""Whole jobs, through the real kube-scheduler."""

import random
from itertools import chain

import pytest

from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.affinity_support import led
from tests.builders import RACK, deployment, indexed_job, pod, rack_affinity, racks, stateful_set
from tests.e2e.conftest import VALUES
from tests.e2e.scenes import resume, start_and_stall
from tests.e2e.tenant import condition, frozen, throughout
from tests.volumes_support import free_volume, open_claim, storage_class
from webhook.scheduling.settings import Settings

pytestmark = pytest.mark.versions


def rack_of(nodes):
    return sorted({name.split("-")[0] for name in nodes})


def squatter(name, on, gpus=1):
    return pod(name, gpus=gpus, spec={"nodeName": on})


def test_a_job_takes_the_fewest_racks_with_ranks_in_order(tenant):
    tenant.cluster.add_nodes(racks(r1=3, r2=1, r3=3, r4=2))

    tenant.create(stateful_set("w", 6, job="w", gpus=1))

    assert tenant.bound("w", 6) == ["r1-0", "r1-1", "r1-2", "r3-0", "r3-1", "r3-2"]


def test_roles_of_different_sizes_share_one_rack(tenant):
    tenant.cluster.add_nodes(racks(gpus=2, r1=2, r2=3))
    shared = {"job": "j", "roles": "chief,worker", "within": "rack"}

    tenant.create(deployment("chief", role="chief", gpus=2, **shared), indexed_job("w", 4, gpus=1, **shared))

    assert rack_of(tenant.bound("chief", 1) + tenant.bound("w", 4)) == ["r2"]


def test_a_job_that_no_rack_holds_waits_with_figures_and_starts_when_room_appears(tenant):
    tenant.cluster.add_nodes(racks(r1=4, r2=2))
    tenant.create(squatter("squatter", "r1-0"), indexed_job("w", 4, job="w", gpus=1, within="rack"))

    message = tenant.event("NoDomain")

    assert "needs 4 pods in one rack; the best, r1, holds 3" in message
    assert "cluster autoscaler" in message
    assert tenant.event("FailedScheduling", "closeknit: no single domain has capacity for the job")
    assert tenant.nodes_of("w") == []
    tenant.delete("Pod", "squatter")
    assert rack_of(tenant.bound("w", 4, timeout=15)) == ["r1"]
    wait_for(
        lambda: all(condition(p, "Planned")["status"] == "True" for p in tenant.pods("w")), "the waits to be lifted"
    )


def test_an_unlabelled_node_never_satisfies_within(tenant):
    tenant.cluster.add_nodes([node("bare", gpus=8)])

    tenant.create(indexed_job("w", 2, job="w", gpus=1, within="rack"))

    assert "no node that the job may use has that label" in tenant.waiting("w", "NoDomain")


def test_two_jobs_that_do_not_fit_together_never_split_the_room(tenant):
    tenant.cluster.add_nodes(racks(r1=3, r2=3))

    tenant.create(indexed_job("a", 4, job="a", gpus=1), indexed_job("b", 4, job="b", gpus=1))

    wait_for(lambda: len(tenant.nodes_of()) >= 4, "one job to start")
    first, second = ("a", "b") if tenant.nodes_of("a") else ("b", "a")
    assert "capacity for 2" in tenant.waiting(second, "NoRoom")
    assert (len(tenant.nodes_of(first)), tenant.nodes_of(second)) == (4, [])
    tenant.delete("Job", first)
    tenant.bound(second, 4, timeout=15)


def test_waiting_jobs_start_in_order_of_priority_then_age(tenant, priority_class):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.create(*(squatter(f"s{n}", f"r1-{n}") for n in range(3)))
    patient = {"priorityClassName": priority_class(100, preempts=False)}
    for name, size, spec in (("old", 3, {}), ("young", 1, {}), ("urgent", 3, patient)):
        tenant.create(indexed_job(name, size, job=name, gpus=1, spec=spec))
        tenant.waiting(name, "NoRoom")

    for n in range(3):
        tenant.delete("Pod", f"s{n}")

    tenant.bound("urgent", 3)
    tenant.delete("Job", "urgent")
    tenant.bound("old", 3)
    assert tenant.nodes_of("young") == []


def test_small_jobs_do_not_starve_a_large_one(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.create(squatter("squatter", "r1-0"), indexed_job("large", 3, job="large", gpus=1))
    tenant.waiting("large", "NoRoom")
    tenant.create(indexed_job("small", 1, job="small", gpus=1))
    tenant.bound("small", 1)

    tenant.delete("Pod", "squatter")
    wait_for(lambda: not tenant.api.get("Pod", "squatter", tenant.namespace), "the squatter to go")
    tenant.create(indexed_job("next", 1, job="next", gpus=1))

    assert "a job that has waited longer" in tenant.waiting("next", "RoomKept")
    tenant.delete("Job", "small")
    tenant.bound("large", 3)


def test_a_job_that_lacks_a_pod_holds_nothing(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    tenant.create(pod("capped-3"))  # takes the name of the last pod

    tenant.create(stateful_set("capped", 4, job="capped", gpus=1))

    assert "all 4 pods of StatefulSet capped" in tenant.waiting("capped", "WaitingForPods")
    tenant.create(indexed_job("free", 4, job="free", gpus=1))
    tenant.bound("free", 4)
    assert tenant.nodes_of("capped") == []


def test_an_ordered_stateful_set_is_planned_from_its_declared_size(tenant):
    tenant.cluster.add_nodes(racks(r1=1, r2=3))

    tenant.create(stateful_set("w", 3, job="w", gpus=1, within="rack", extra={"podManagementPolicy": "OrderedReady"}))

    assert tenant.bound("w", 3) == ["r2-0", "r2-1", "r2-2"]


def test_replaced_and_added_pods_rejoin_their_job(tenant):
    tenant.cluster.add_nodes(racks(r1=3, r2=4))
    tenant.create(stateful_set("w", 2, job="w", gpus=1, within="rack"))
    tenant.bound("w", 2)
    old = tenant.pods("w")[0]["metadata"]["uid"]

    tenant.delete("Pod", "w-0")
    wait_for(lambda: [p for p in tenant.pods("w") if p["metadata"]["uid"] != old][1:], "a new w-0")
    tenant.patch("StatefulSet", "w", {"spec": {"replicas": 3}})
    assert rack_of(tenant.bound("w", 3)) == ["r1"]

    tenant.patch("StatefulSet", "w", {"spec": {"replicas": 4}})
    assert "r1, which has capacity for 0 of the 1 pod" in tenant.waiting("w", "NoDomain")


def test_a_job_that_may_start_in_part_does(tenant):
    tenant.cluster.add_nodes(racks(r1=1, r2=2))

    tenant.create(indexed_job("w", 5, job="w", gpus=1, all_or_nothing="false"))

    tenant.bound("w", 3)
    tenant.waiting("w", "NoRoom")


def test_one_per_node_rules_cap_a_node(tenant):
    tenant.cluster.add_nodes(racks(gpus=4, r1=2, r2=3))
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "apart"}}}
    apart = {"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}
    port = {"ports": [{"containerPort": 2222, "hostPort": 2222}]}

    tenant.create(indexed_job("apart", 3, job="apart", spec=apart), indexed_job("port", 3, job="port", container=port))

    assert sorted(tenant.bound("apart", 3)) == sorted(tenant.bound("port", 3)) == ["r2-0", "r2-1", "r2-2"]


def local_volume(tenant, claim, rack):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    term = {"matchExpressions": [{"key": RACK, "operator": "In", "values": [rack]}]}
    name = f"{tenant.namespace}-{claim}"
    place = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    }
    tenant.api.create(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec | place}
    )
    wish = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    tenant.create(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": claim}, "spec": spec | wish}
    )


def test_a_rule_that_only_the_scheduler_knows_holds_up_the_whole_job_and_then_steers_it(tenant):
    tenant.cluster.add_nodes(racks(r1=3, r2=4))
    shared = {"job": "j", "roles": "chief,worker", "within": "rack", "gpus": 1}
    data = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
    tenant.create(deployment("chief", role="chief", spec=data, **shared), stateful_set("w", 2, **shared))
    wait_for(lambda: 'persistentvolumeclaim "data" not found' in tenant.waiting("w", "Unconfirmed"), "the true cause")
    throughout(lambda: tenant.nodes_of() == [], 1)

    local_volume(tenant, "data", "r2")

    assert rack_of(tenant.bound("chief", 1, timeout=60) + tenant.bound("w", 2)) == ["r2"]


def test_a_job_waits_until_each_pod_has_a_free_local_volume_on_its_node(tenant):
    tenant.cluster.add_nodes(racks(gpus=2, r1=3))
    name = tenant.namespace
    volumes = [free_volume(f"{name}-{n}", f"r1-{n}", of=name) for n in range(3)]
    for made in (storage_class(name), *volumes[:2]):
        tenant.api.create(made)
    claims = {"volumeClaimTemplates": [open_claim("data", of=name)]}

    tenant.create(stateful_set("w", 3, job="j", gpus=1, extra=claims))

    assert f"too few free PersistentVolumes of class {name}" in tenant.waiting("w", "NoRoom")
    assert tenant.nodes_of("w") == []
    tenant.api.create(volumes[2])
    assert sorted(tenant.bound("w", 3)) == ["r1-0", "r1-1", "r1-2"]


def test_a_job_is_planned_again_when_another_scheduler_takes_its_room(tenant):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))
    assert start_and_stall(tenant, 2) == "r1-0"

    tenant.create(pod("rival", gpus=1, labels={"app": "rival"}, spec={"nodeSelector": {RACK: "r1"}}))
    tenant.bound("rival", 1)
    resume(tenant)

    assert rack_of(tenant.bound("w", 2)) == ["r1", "r2"]
    assert tenant.overcommitted() == []


def test_a_half_bound_job_gives_its_nodes_back(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    start_and_stall(tenant, 2)

    tenant.create(pod("rival", gpus=1, labels={"app": "rival"}))
    tenant.bound("rival", 1)
    resume(tenant)

    assert "all its pods are scheduled again" in tenant.event("GaveBackRoom")
    wait_for(lambda: tenant.nodes_of("w") == [], "the job to hold no node")
    tenant.waiting("w", "NoRoom")
    tenant.delete("Pod", "rival")
    tenant.bound("w", 2)


@pytest.mark.slow
def test_a_stream_of_jobs_never_breaks_within_or_overcommits(tenant):
    rng = random.Random(7)
    tenant.cluster.add_nodes(racks(gpus=2, r1=2, r2=3, r3=4))
    sizes = {f"j{n}": rng.randint(1, 8) for n in range(10)}
    tenant.create(*(indexed_job(name, size, job=name, gpus=1, within="rack") for name, size in sizes.items()))

    def finish_whole_jobs():
        assert tenant.overcommitted() == []
        for name, size in list(sizes.items()):
            if len(nodes := tenant.nodes_of(name)) == size:
                assert len(rack_of(nodes)) == 1
                tenant.delete("Job", name)
                del sizes[name]
        return not sizes

    wait_for(finish_whole_jobs, "every job to have run")


def nominated_until_bound(events, count):
    """The pods seen with a nomination. From Kubernetes 1.35 binding clears it, so it cannot be read afterwards."""
    nominated, bound = set(), set()
    for event in events:
        made = event["object"]
        if made["status"].get("nominatedNodeName"):
            nominated.add(made["metadata"]["name"])
        if made["spec"].get("nodeName"):
            bound.add(made["metadata"]["name"])
        if len(bound) == count:
            break
    return nominated


@pytest.mark.slow
def test_on_a_large_cluster_queued_jobs_are_planned_ahead_and_as_tightly(tenant):
    tenant.cluster.add_nodes(racks(**{f"r{number}": 4 for number in range(Settings.lookahead_nodes // 4)}))
    names = [f"j{number}" for number in range(12)]
    (scheduler,) = tenant.cluster.containers("kube-scheduler")
    with frozen(scheduler):
        tenant.create(*(indexed_job(name, 4, job=name, gpus=1) for name in names))
        wait_for(lambda: len(tenant.pods()) == 4 * len(names), "the jobs' pods")
        events = tenant.api.watch(
            tenant.api.path("Pod", None, tenant.namespace), resourceVersion="0", timeoutSeconds="120"
        )
        first = next(events)  # opens the watch before anything can be bound

    nominated = nominated_until_bound(chain([first], events), 4 * len(names))
    assert [len(rack_of(tenant.bound(name, 4))) for name in names] == [1] * len(names)
    assert tenant.overcommitted() == []
    # A job that kube-scheduler had to ask about has one pod that was bound without a nomination or a refusal.
    assert any(
        all(made["metadata"]["name"] in nominated and not condition(made, "Planned") for made in tenant.pods(name))
        for name in names
    )


@pytest.mark.parametrize(
    ("kind", "reason", "more", "spread"),
    [("podAffinity", "NoDomain", {"r3": 4}, 1), ("podAntiAffinity", "NoRoom", {"r3": 1, "r4": 2}, 4)],
)
def test_a_jobs_affinity_among_its_own_pods_is_planned_for(tenant, kind, reason, more, spread):
    tenant.cluster.add_nodes(racks(r1=3, r2=3))

    tenant.create(stateful_set("w", 4, job="w", gpus=1, spec=rack_affinity(kind, "w")))

    assert "needs 4 pods" in tenant.waiting("w", reason)
    assert tenant.nodes_of("w") == []
    tenant.cluster.add_nodes(racks(**more))
    assert len(rack_of(tenant.bound("w", 4))) == spread


def test_workers_that_follow_several_pods_get_a_rack_with_one_of_them_each(tenant):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))

    tenant.create(*led(2, 3))

    assert rack_of(tenant.bound("w", 3)) == rack_of(tenant.bound("ps", 2)) == ["r1", "r2"]


def test_a_job_that_can_never_run_keeps_no_room_from_later_ones(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    missing = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]}
    tenant.create(squatter("squatter", "r1-0"), indexed_job("typo", 3, job="typo", gpus=1, spec=missing))
    tenant.waiting("typo", "Unconfirmed")
    tenant.create(stateful_set("endless", 1, job="endless", gpus=1))
    tenant.bound("endless", 1)

    tenant.delete("Pod", "squatter")
    tenant.create(indexed_job("next", 2, job="next", gpus=1))

    tenant.bound("next", 2)


def test_a_rolling_update_keeps_its_room_and_a_bad_one_stops_no_other_task(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.create(stateful_set("w", 3, job="w", gpus=1))
    tenant.bound("w", 3)
    tenant.create(indexed_job("young", 1, job="young", gpus=1))
    tenant.waiting("young", "NoRoom")

    tenant.patch("StatefulSet", "w", {"spec": {"template": {"metadata": {"labels": {"v": "2"}}}}})
    wait_for(lambda: [p["metadata"]["labels"].get("v") for p in tenant.pods("w")] == ["2"] * 3, "the rollout")
    tenant.bound("w", 3)
    assert tenant.nodes_of("young") == []

    tenant.patch("StatefulSet", "w", {"spec": {"template": {"spec": {"nodeSelector": {"typo": "x"}}}}})
    tenant.waiting("w", "NoNode")
    throughout(lambda: len(tenant.nodes_of("w")) == 2, VALUES["scheduler"]["giveBackAfter"] + 1)


@pytest.mark.slow
def test_a_long_ordered_set_keeps_all_of_its_rack(tenant):
    tenant.cluster.add_nodes(racks(gpus=10, r1=7, r2=1))
    tenant.create(stateful_set("w", 70, job="w", gpus=1, within="rack", extra={"podManagementPolicy": "OrderedReady"}))
    wait_for(lambda: tenant.nodes_of("w"), "its first pod")

    tenant.create(indexed_job("young", 2, job="young", gpus=1))

    assert tenant.bound("young", 2) == ["r2-0", "r2-0"]
    tenant.bound("w", 70, timeout=90)
