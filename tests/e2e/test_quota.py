"""Jobs that take turns at a ResourceQuota, with the real quota plugin and the real controllers."""

import time

import pytest

from sandbox.errors import ApiError
from sandbox.waiting import wait_for
from tests.builders import GPU, deployment, indexed_job, plain_job, pod, racks, stateful_set
from tests.e2e.other_webhook import other_webhook
from tests.e2e.tenant import throughout
from tests.e2e.test_lifecycle import NO_RETRY, finish, has_cost_nothing, running, uids
from tests.e2e.test_plan import live
from tests.e2e.test_policy import meta, says
from tests.quota_support import GPUS, limit_range, quota
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.model.quotas import Limits, ResourceQuota, charge_of


def job(name, size, **options):
    return indexed_job(name, size, **{"job": name, "gpus": 1, "extra": NO_RETRY} | options)


def limit(tenant, hard, name="q", **spec):
    made = quota(hard, name, **spec)
    tenant.apply(made)

    def is_enforced():
        return tenant.api.get("ResourceQuota", name, tenant.namespace)["status"].get("hard") == made["spec"]["hard"]

    wait_for(is_enforced, "the quota to be enforced")


def stored_wait(tenant, name, kind="Job"):
    return tenant.api.get(kind, name, tenant.namespace)["metadata"].get("annotations", {}).get(keys.QUOTA_WAIT, "")


def waits(tenant, name, containing, kind="Job", timeout=30):
    def text():
        return containing in (found := stored_wait(tenant, name, kind)) and found

    return wait_for(text, f"{kind} {name} to wait with {containing!r}", timeout)


def complete(tenant, name, size):
    for made in running(tenant, name, size):
        finish(tenant, made, "Succeeded")


@pytest.mark.versions
def test_three_jobs_that_each_fit_the_quota_run_in_turn(tenant):
    tenant.cluster.add_nodes(racks(r1=12))
    limit(tenant, 4)

    tenant.apply(job("a", 4), job("b", 4), job("c", 4))

    for current, later in (("a", "bc"), ("b", "c")):
        running(tenant, current, 4)
        for name in later:
            assert "ResourceQuota q" in waits(tenant, name, f"held by job {current} (4)")
            assert tenant.pods(name) == []
        complete(tenant, current, 4)
        since = time.monotonic()
        tenant.bound(later[0], 4)
        print(f"from the end of {current}'s last pod until {later[0]} is bound: {time.monotonic() - since:.1f} s")
    assert "held by job a" in tenant.event("FailedCreate", "Waiting for ResourceQuota q")
    assert (stored_wait(tenant, "b"), stored_wait(tenant, "c"), has_cost_nothing(tenant, "c")) == ("", "", True)


@pytest.mark.slow
@pytest.mark.versions
def test_every_kind_of_controller_is_woken_from_its_backoff(tenant):
    tenant.cluster.add_nodes(racks(r1=8))
    limit(tenant, 4)
    tenant.create(job("first", 4))
    running(tenant, "first", 4)
    shared = {"job": "mixed", "roles": "chief,worker,ps=1", "gpus": 1}
    tenant.create(
        plain_job("chief", role="chief", **shared),
        stateful_set("w", 2, **shared),
        deployment("ps", role="ps", **shared),
    )
    for kind, name in (("Job", "chief"), ("StatefulSet", "w"), ("Deployment", "ps")):
        waits(tenant, name, "held by job first (4).", kind)
    throughout(lambda: len(tenant.pods()) == 4, 43)  # a Job then tries again at 63 s, and the others at 82 s

    tenant.delete("Job", "first")
    since = time.monotonic()

    wait_for(lambda: [len(tenant.nodes_of(app)) for app in ("chief", "w", "ps")] == [1, 2, 1], "the job", 17)
    print(f"from the deletion until the next job is bound: {time.monotonic() - since:.1f} s")


@pytest.mark.versions
def test_a_split_is_repaired_at_no_cost_to_the_job_that_gives_way(tenant):
    tenant.cluster.add_nodes(racks(r1=8))
    roles = {"roles": "chief,worker"}
    tenant.create(job("a", 3, **roles), job("b", 3, **roles))
    wait_for(lambda: len(tenant.pods()) == 6, "the gated workers of both jobs")
    first = uids(tenant.pods("a"))
    limit(tenant, 6)

    for name in "ab":
        tenant.create(plain_job(f"{name}-chief", job=name, role="chief", gpus=1, **roles))

    assert uids(running(tenant, "a", 3)) == first
    assert "job a needs their" in tenant.event("QuotaReleased")
    waits(tenant, "b", "held by job a (4)")
    complete(tenant, "a", 3)
    complete(tenant, "a-chief", 1)
    running(tenant, "b", 3)
    assert has_cost_nothing(tenant, "b")


@pytest.mark.versions
def test_a_quota_that_counts_a_pod_which_was_never_stored_is_counted_again(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    tenant.create(pod("twice", gpus=1))
    limit(tenant, 4)

    def miscount():
        with pytest.raises(ApiError, match="already exists"):
            tenant.create(pod("twice", gpus=1))
        return int(tenant.api.get("ResourceQuota", "q", tenant.namespace)["status"]["used"][GPUS]) - 1

    charged = wait_for(miscount, "the API server to charge for a pod that it then refuses")
    tenant.create(job("a", 3))

    running(tenant, "a", 3)
    assert f"where its pods use {4 - charged}," in tenant.event("QuotaReleased")
    assert has_cost_nothing(tenant, "a")


def test_a_pod_that_lost_its_finalizer_and_was_not_deleted_is_made_again(tenant):
    limit(tenant, 4)
    tenant.create(job("a", 1))
    (made,) = wait_for(lambda: tenant.pods("a"), "a pod, which has no node to go to")

    tenant.patch("Pod", made["metadata"]["name"], meta(finalizers=None))

    wait_for(lambda: uids(tenant.pods("a")) - uids([made]), "another pod")
    assert (len(tenant.pods("a")), has_cost_nothing(tenant, "a")) == (1, True)


def test_a_job_that_does_not_fit_blocks_nobody_and_plan_says_the_same(tenant):
    tenant.cluster.add_nodes(racks(r1=8))
    limit(tenant, 4)
    tenant.create(pod("notebook", gpus=1))
    huge, large = job("huge", 5), job("large", 4)
    plan = live(tenant, huge, large)

    tenant.create(huge, large)

    assert waits(tenant, "huge", "until the quota is raised") == plan.reason("huge")
    assert waits(tenant, "large", "held by Pod notebook (1)") == plan.reason("large")
    tenant.create(job("small", 2), pod("plain", gpus=1))
    running(tenant, "small", 2)
    wait_for(lambda: len(tenant.nodes_of()) == 4, "the lone pods to leave too few nodes for the huge job")
    tenant.delete("ResourceQuota", "q")
    tenant.bound("large", 4)
    wait_for(lambda: not stored_wait(tenant, "huge") and len(tenant.pods("huge")) == 5, "the wait to end")


def test_a_restarting_job_keeps_its_share_from_an_urgent_one(tenant, priority_class):
    tenant.cluster.add_nodes(racks(r1=4))
    limit(tenant, 2)
    tenant.create(job("a", 2, restart="job"))
    first = running(tenant, "a", 2, attempt=0)
    tenant.create(job("urgent", 2, spec={"priorityClassName": priority_class(1000)}))
    waits(tenant, "urgent", "held by job a")

    finish(tenant, first[0])

    running(tenant, "a", 2, attempt=1)
    assert tenant.pods("urgent") == []


def test_a_job_whose_sidecars_do_not_fit_gives_way(tenant, tmp_path):
    tenant.cluster.add_nodes(racks(r1=4, gpus=2))
    limit(tenant, 4)
    sidecar = {"name": "sidecar", "image": "pause", "resources": {"limits": {GPU: "1"}}}

    with other_webhook(tenant, "z-after", tmp_path, lambda _: ("/spec/containers/-", sidecar)):
        tenant.create(job("a", 3))
        waits(tenant, "a", f"needs {GPUS} 6, and the limit is 4")
        tenant.create(job("b", 2))
        running(tenant, "b", 2)

    assert (tenant.pods("a"), has_cost_nothing(tenant, "a")) == ([], True)


@pytest.mark.slow
def test_a_job_whose_pods_something_else_refuses_loses_its_turn(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    limit(tenant, 2)

    tenant.create(job("a", 2, spec={"serviceAccountName": "absent"}), job("b", 2))

    waits(tenant, "b", "held by job a")
    tenant.bound("b", 2, timeout=60)
    waits(tenant, "a", "it created no pod when it was first in line")


@pytest.mark.versions
def test_closeknit_charges_what_the_quota_plugin_does(tenant, priority_class):
    names = ["cpu", "limits.cpu", "requests.memory", "limits.memory", "limits.ephemeral-storage", GPUS, "count/pods"]
    urgent = priority_class(1000)
    by_class = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "NotIn", "values": [urgent]}]}
    tenant.create(limit_range(default={"cpu": "2", "memory": "1Gi"}, defaultRequest={"cpu": "300m"}))
    limit(tenant, dict.fromkeys(names, "1T"), "all")
    limit(tenant, {"pods": 9}, "usual", scopeSelector=by_class)
    limit(tenant, {"pods": 9}, "batch", scopes=["Terminating", "NotBestEffort"])
    init = {"name": "init", "image": "pause", "resources": {"limits": {"cpu": "7", "ephemeral-storage": "1Gi"}}}
    sidecar = {"name": "sidecar", "image": "pause", "restartPolicy": "Always"}
    tenant.create(
        pod("plain", gpus=2),
        pod("init", cpu=1, spec={"initContainers": [sidecar, init], "activeDeadlineSeconds": 600}),
        pod("urgent", memory="100Mi", spec={"priorityClassName": urgent}),
    )

    def is_same():
        limits = Limits(typed(each, ResourceQuota) for each in tenant.api.list("ResourceQuota", tenant.namespace))
        costs = [limits.cost(charge_of(typed(made, Pod))) for made in tenant.pods()]
        return {key: sum(cost.get(key, 0) for cost in costs) for key in limits.hard} == limits.counted

    wait_for(is_same, "the quotas' status to match")


@pytest.mark.versions
@pytest.mark.parametrize("build", [indexed_job, stateful_set, deployment])
def test_the_webhook_may_only_note_a_wait_and_only_on_a_jobs_workload(tenant, build):
    member, other = (
        build("member", 0, job="j", **({"roles": "worker=1"} if build is deployment else {})),
        build("other", 0),
    )
    tenant.create(member, other)
    kind, noted = member["kind"], meta(annotations={keys.QUOTA_WAIT: "Waiting."})

    def refusal(name, patch):
        path = tenant.api.path(kind, name, tenant.namespace) + ("/status" if kind == "Job" else "")
        return webhooks_refusal(tenant, "PATCH", path, patch, "application/merge-patch+json")

    more = {"status": {"ready": 0, "failed": 1}} if kind == "Job" else {"spec": {"minReadySeconds": 9}}
    assert refusal("member", noted) is None
    assert says(refusal("other", noted), "closeknit may")
    assert says(refusal("member", meta(annotations={keys.QUOTA_WAIT: "x", keys.JOB_STATUS: "{}"})), "closeknit may")
    assert says(refusal("member", noted | more), "closeknit may")


@pytest.mark.versions
def test_the_webhook_may_delete_only_a_jobs_pod_that_has_no_node_and_a_controller(tenant):
    tenant.cluster.add_nodes(racks(r1=1))
    tenant.create(job("bound", 1))
    tenant.bound("bound", 1)
    bare = pod("bare", job="bare", roles="worker=1", gpus=9, labels={"app": "bare"})
    tenant.create(job("idle", 1, gpus=9), stateful_set("other", 1, gpus=9), bare)

    def refusal(app):
        (made,) = wait_for(lambda: tenant.pods(app), f"the pod of {app}")
        return webhooks_refusal(tenant, "DELETE", tenant.api.path("Pod", made["metadata"]["name"], tenant.namespace))

    assert refusal("idle") is None
    for app in ("bound", "other", "bare"):
        assert says(refusal(app), "may delete only")


def webhooks_refusal(tenant, method, path, body=None, content_type=None):
    """A dry run with the webhook's own token."""
    api = tenant.cluster.api_as(tenant.api.token("closeknit-webhook", "closeknit"))
    try:
        api.request(method, f"{path}?dryRun=All", body, content_type)
    except ApiError as error:
        return error.message
    return None
