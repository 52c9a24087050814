"""Jobs whose controllers make or replace a pod only once another has started."""

import pytest

from sandbox.waiting import wait_for
from tests.affinity_support import affinity, term
from tests.builders import GPU, RACK, deployment, indexed_job, racks, stateful_set
from tests.e2e.scenes import fill
from tests.e2e.tenant import throughout

EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
INDEX = "batch.kubernetes.io/job-completion-index"


def gpus_of(tenant, app):
    running = (made for made in tenant.pods(app) if made["status"]["phase"] == "Running")
    return [made["spec"]["containers"][0]["resources"]["limits"][GPU] for made in running]


@pytest.mark.parametrize(
    "extra",
    [{}, {"podManagementPolicy": "OrderedReady"}, {"updateStrategy": {"type": "RollingUpdate"}}],
    ids=["parallel", "ordered", "no-rollingUpdate-field"],
)
def test_a_waiting_stateful_set_starts_once_its_template_is_corrected(tenant, extra):
    tenant.cluster.add_nodes(racks(r1=2, r2=3))
    tenant.apply(stateful_set("w", 3, job="w", gpus=16, extra=extra))
    tenant.waiting("w", "NoRoom")

    tenant.apply(stateful_set("w", 3, job="w", gpus=1, extra=extra))

    wait_for(lambda: gpus_of(tenant, "w") == ["1"] * 3, "the corrected pods to run", 30)
    assert sorted(tenant.nodes_of("w")) == ["r2-0", "r2-1", "r2-2"]


@pytest.mark.parametrize("strategy", [{"type": "OnDelete"}, {"rollingUpdate": {"partition": 2}}])
def test_pods_that_the_update_strategy_keeps_are_not_replaced(tenant, strategy):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.apply(stateful_set("w", 3, job="w", gpus=16, extra={"updateStrategy": strategy}))
    tenant.waiting("w", "NoRoom")

    def kept():
        return [made["metadata"]["uid"] for made in tenant.pods("w")[:2]]

    before = kept()

    tenant.apply(stateful_set("w", 3, job="w", gpus=1, extra={"updateStrategy": strategy}))

    throughout(lambda: kept() == before and tenant.nodes_of("w") == [], 1.5)


def test_a_waiting_deployment_starts_once_its_template_is_corrected(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    shared = {"job": "j", "roles": "chief,worker"}
    tenant.apply(deployment("chief", role="chief", gpus=16, **shared), stateful_set("w", 1, gpus=1, **shared))
    tenant.waiting("chief", "NoRoom")

    tenant.apply(deployment("chief", role="chief", gpus=1, **shared))

    wait_for(lambda: gpus_of(tenant, "chief") == gpus_of(tenant, "w") == ["1"], "the job to run", 30)
    wait_for(lambda: len(tenant.pods("chief")) == 1, "the old pod to go")


class ExclusiveJobs:
    """Plays the Job controller and JobSet's webhook: pod 0 gets the affinity, and the rest follow once it is bound."""

    def __init__(self, tenant, job, names, size, spec=None):
        self._tenant, self._size, self._jobs = tenant, size, {}
        for number, name in enumerate(names):
            keys = {"roles": f"worker={size * len(names)}", "first_index": number * size}
            extra = {"managedBy": "example.com/test"}
            options = {"annotations": {EXCLUSIVE: RACK}, "labels": {"job-key": name}, "extra": extra, "spec": spec}
            tenant.create(indexed_job(name, size, job=job, gpus=1, **keys, **options))
            self._jobs[name] = tenant.api.get("Job", name, tenant.namespace)
        for name in names:
            others = [
                {"key": "job-key", "operator": "Exists"},
                {"key": "job-key", "operator": "NotIn", "values": [name]},
            ]
            apart = {"topologyKey": RACK, "labelSelector": {"matchExpressions": others}}
            self._create(name, 0, affinity([term(RACK, **{"job-key": name})], [apart]))

    def follow(self):
        """Returns each Job's racks."""
        for name in self._jobs:
            rack = self._tenant.bound(name, 1)[0].split("-")[0]
            for index in range(1, self._size):
                self._create(name, index, {"nodeSelector": {RACK: rack}})
        return sorted([on.split("-")[0] for on in self._tenant.bound(name, self._size)] for name in self._jobs)

    def _create(self, name, index, spec):
        job = self._jobs[name]
        meta, template = job["metadata"], job["spec"]["template"]
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": meta["uid"], "controller": True}
        annotations = template["metadata"]["annotations"] | {INDEX: str(index)}
        own = {"generateName": f"{name}-{index}-", "annotations": annotations, "ownerReferences": [owner]}
        made = {"metadata": template["metadata"] | own, "spec": template["spec"] | spec}
        self._tenant.create({"apiVersion": "v1", "kind": "Pod", **made})


def test_exclusive_jobs_are_planned_from_their_declared_size_and_keep_their_room(tenant):
    tenant.cluster.add_nodes(racks(r1=2, r2=6, r3=3))

    jobs = ExclusiveJobs(tenant, "j", ["a", "b"], 3)
    tenant.bound("a", 1)
    tenant.bound("b", 1)
    tenant.create(indexed_job("later", 6, job="later", gpus=1))

    assert "capacity for 5" in tenant.waiting("later", "NoRoom")
    assert jobs.follow() == [["r2"] * 3, ["r3"] * 3]


def test_room_that_was_preempted_for_is_kept_until_the_followers_have_it(tenant, priority_class):
    urgent = {"priorityClassName": priority_class(1000)}
    tenant.cluster.add_nodes(racks(r1=4, r2=4, r3=4))
    fill(tenant, 12)

    jobs = ExclusiveJobs(tenant, "j", ["a", "b", "c"], 4, urgent)

    assert jobs.follow() == [["r1"] * 4, ["r2"] * 4, ["r3"] * 4]
    assert len(tenant.events("Preempted")) == 12
    assert tenant.overcommitted() == []


def test_the_followers_room_outlasts_a_restart_of_the_extender(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    jobs = ExclusiveJobs(tenant, "j", ["a"], 3)
    tenant.bound("a", 1)

    for container in tenant.cluster.containers("extender"):
        container.kill()
    tenant.create(indexed_job("later", 2, job="later", gpus=1))

    assert "capacity for 0" in tenant.waiting("later", "NoRoom")
    assert jobs.follow() == [["r1"] * 3]


def test_no_leader_is_bound_until_each_exclusive_job_has_a_rack(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    assert ExclusiveJobs(tenant, "first", ["first"], 2).follow() == [["r1"] * 2]
    tenant.cluster.add_nodes(racks(r2=4))

    jobs = ExclusiveJobs(tenant, "j", ["a", "b"], 2)

    tenant.event("NoRoom", "affinity")
    assert tenant.nodes_of("a") == tenant.nodes_of("b") == []
    tenant.cluster.add_nodes(racks(r3=2))
    assert jobs.follow() == [["r2"] * 2, ["r3"] * 2]
