"""`closeknit plan --live --fail` against what then really happens when that node fails."""

import pytest

from sandbox.kubelet import LINGER
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import RACK, deployment, indexed_job, pod, racks, sites, stateful_set
from tests.e2e.scenes import covered, crowd, fail
from tests.e2e.tenant import condition
from tests.plan_support import Lost, bound_volume, listed, mounting, run

SITE = {("a", "b"): 2, ("a", "c"): 3, ("b", "c"): 2, ("a", "far"): 50}
NEAR = "node/a=5ms"
# So that no test waits for Kubernetes' 300 s.
BRIEF = {"key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1}
QUICK = {"tolerations": [BRIEF], "terminationGracePeriodSeconds": 1}


def live(tenant):
    return ["--live", "--kubeconfig", tenant.cluster.kubeconfig, "-n", tenant.namespace]


def predict(tenant, lost):
    return Lost(lost, flags=live(tenant))


def by_app(fates):
    return {name.partition("-")[0]: fate for name, fate in fates.items()}


def cut_power(tenant, lost):
    """The node's pods stay Terminating, as they do with a dead kubelet."""
    for made in tenant.pods():
        if made["spec"].get("nodeName") == lost:
            tenant.patch("Pod", made["metadata"]["name"], {"metadata": {"annotations": {LINGER: "true"}}})
    fail(tenant, lost)


def remove_pods_of(tenant, lost):
    """What the pod garbage collector does, in its own time, for a Node that is deleted or out of service."""
    for made in tenant.api.list("Pod", tenant.namespace):
        if made["spec"].get("nodeName") == lost:
            tenant.api.delete("Pod", made["metadata"]["name"], tenant.namespace, 0)


def runs_on(tenant, app, nodes):
    wait_for(lambda: sorted(tenant.nodes_of(app)) == sorted(nodes), f"{app} to run on {nodes}", 60)


def test_a_chain_a_stateful_set_and_pods_with_no_backup_fare_as_predicted(tenant):
    tenant.cluster.add_nodes(sites(SITE, cpu="3"))
    small = {"cpu": "500m", "spec": QUICK}
    tenant.create(deployment("head", max_delay=NEAR, cpu="500m"))
    covered(tenant, "head", 1)
    tenant.create(
        deployment("tail", max_delay="deployment/head=1ms", cpu="500m"),
        stateful_set("db", 1, max_delay=NEAR, **small),
        deployment("tied", max_delay="node/a=1ms", **small),
        pod("bare", max_delay=NEAR, labels={"app": "bare"}, **small),
    )
    for app in ("tied", "bare", "db", "tail"):
        assert tenant.bound(app, 1) == ["a"]
    for app in ("head", "tail", "db"):
        covered(tenant, app, 1)
    crowd(tenant)

    plan = predict(tenant, "a")
    cut_power(tenant, "a")

    fates = by_app(plan.pods)
    assert plan.status == 0
    assert {app: (fate["backedUp"], fate["outcome"], fate["needsNodeDeleted"]) for app, fate in fates.items()} == {
        "head": (True, "RunsAgain", False),
        "tail": (True, "RunsAgain", False),
        "db": (True, "RunsAgain", True),
        "tied": (False, "Waits", False),
        "bare": (False, "Gone", False),
    }
    for app in ("head", "tail"):
        runs_on(tenant, app, [fates[app]["node"]])

    def said():
        return [(condition(made, "Planned") or {}).get("message") for made in tenant.pods("tied")]

    wait_for(lambda: said() == [fates["tied"]["reason"]], "the predicted reason", 60)
    wait_for(lambda: not tenant.pods("db") and not tenant.pods("bare"), "the other two to be evicted, and not replaced")
    remove_pods_of(tenant, "a")
    runs_on(tenant, "db", [fates["db"]["node"]])
    assert (tenant.pods("bare"), tenant.overcommitted()) == ([], [])


@pytest.mark.slow
def test_jobs_fare_as_predicted(tenant):
    tenant.cluster.add_nodes([node("both", {RACK: "r1"}, gpus=2), node("other", {RACK: "r1"}, gpus=2)])
    apart = {"topologyKey": "kubernetes.io/hostname"}
    for name, restart in (("alone", "task"), ("group", "job")):
        rule = {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                apart | {"labelSelector": {"matchLabels": {"app": name}}}
            ]
        }
        spec = QUICK | {"affinity": {"podAntiAffinity": rule}}
        # This cluster's short giveBackAfter would race with the Job's backoff before a lone replacement.
        patient = {"all_or_nothing": "false"} if restart == "task" else {}
        tenant.create(indexed_job(name, 2, job=name, gpus=1, restart=restart, spec=spec, **patient))
        tenant.bound(name, 2)
    tenant.cluster.add_nodes(racks(gpus=2, r2=1))
    before = {made["metadata"]["name"] for made in tenant.pods()}

    plan = predict(tenant, "both")
    cut_power(tenant, "both")

    assert {name: job["outcome"] for name, job in plan.jobs.items()} == {"alone": "TaskReplaced", "group": "Restarts"}
    runs_on(tenant, "alone", ["other", plan.jobs["alone"]["tasks"][0]["node"]])
    runs_on(tenant, "group", [task["node"] for task in plan.jobs["group"]["tasks"]])
    stopped = before - {made["metadata"]["name"] for made in tenant.pods()}
    assert stopped == {task["name"] for job in plan.jobs.values() for task in job["tasks"]}


@pytest.mark.slow
def test_new_manifests_fail_over_after_the_installed_time(tenant):
    tenant.cluster.add_nodes(sites(SITE))

    plan = Lost("a", deployment("p", max_delay=NEAR), flags=live(tenant))

    assert plan.pods["p"]["afterSeconds"] == 1


@pytest.mark.slow
def test_live_reads_volumes_and_claims(tenant):
    tenant.cluster.add_nodes(sites(SITE))
    volume, claim = bound_volume(tenant.namespace, "a", "c")
    tenant.api.create(volume | {"metadata": {"name": volume["metadata"]["name"]}})
    tenant.create(claim, deployment("p", max_delay=NEAR, backup="false", spec=QUICK | mounting(tenant.namespace)))
    assert tenant.bound("p", 1, timeout=60) == ["a"]  # the claim may have to wait 15 s for its controller's next pass

    plan = predict(tenant, "a")
    absent = run("-f", "-", *live(tenant), stdin=listed([pod("q", spec=mounting("absent"))]))
    cut_power(tenant, "a")

    assert by_app(plan.outcomes()) == {"p": ("RunsAgain", "c")}
    assert "Its volume claim absent does not exist." in absent.stdout
    runs_on(tenant, "p", ["c"])
