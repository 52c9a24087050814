"""Jobs that restart, end and release their nodes, with the real Job and StatefulSet controllers."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import pod_status
from sandbox.kubelet import LINGER
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import BLOCK, deployment, indexed_job, plain_job, racks, stateful_set
from tests.e2e.conftest import VALUES
from tests.e2e.scenes import fail
from tests.e2e.tenant import condition, throughout
from tests.slow import slow
from tests.views_support import shown
from webhook.model import keys

pytestmark = pytest.mark.versions

NO_RETRY = {"backoffLimit": 0}


def running(tenant, app, size, attempt=None):
    """Waits until that many of the app's pods run, and no other is live. Returns them."""

    def pods():
        live = [pod for pod in tenant.pods(app) if pod["status"]["phase"] not in pod_status.FINISHED]
        ready = [pod for pod in live if pod["status"]["phase"] == "Running" and attempt in (None, attempt_of(pod))]
        return len(ready) == len(live) == size and ready

    return wait_for(pods, f"{size} {app} pods to run in attempt {attempt}", 30)


def attempt_of(pod):
    return int(pod["metadata"]["annotations"].get(keys.ATTEMPT, -1))


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def finish(tenant, pod, phase="Failed"):
    pod_status.write(tenant.api, pod, pod_status.finished(pod, phase))


def crash_in_place(tenant, pod, log="boom"):
    status = pod_status.live(pod, pod["status"]["podIP"], states={"main": pod_status.ContainerState(restarts=1)})
    ended = {"exitCode": 3, "message": log, "finishedAt": status["conditions"][0]["lastTransitionTime"]}
    status["containerStatuses"][0]["lastState"] = {"terminated": ended}
    pod_status.write(tenant.api, pod, status)


def stored(tenant, name, kind="Job"):
    annotations = tenant.api.get(kind, name, tenant.namespace)["metadata"].get("annotations", {})
    return json.loads(annotations.get(keys.JOB_STATUS, "{}"))


def job_status(tenant, name):
    return tenant.api.get("Job", name, tenant.namespace)["status"]


def ended(tenant, name, kind, timeout=40):
    def found():
        return next((c for c in job_status(tenant, name).get("conditions", []) if c["type"] == kind), None)

    return wait_for(found, f"Job {name} to be {kind}", timeout)


def has_cost_nothing(tenant, name):
    status = job_status(tenant, name)
    return not (status.get("failed") or status.get("uncountedTerminatedPods") or status.get("conditions"))


def holds_nothing(tenant):
    pods = tenant.api.list("Pod", tenant.namespace)
    return not any(p["spec"].get("nodeName") and p["status"]["phase"] not in pod_status.FINISHED for p in pods)


@pytest.mark.parametrize("policy", ["Never", slow("OnFailure")])
def test_a_preempted_job_pays_nothing_and_runs_again_when_there_is_room(tenant, priority_class, policy):
    tenant.cluster.add_nodes(racks(r1=4))
    low, high = ({"priorityClassName": priority_class(value)} for value in (10, 1000))
    tenant.create(indexed_job("low", 4, job="low", gpus=1, extra=NO_RETRY, spec=low | {"restartPolicy": policy}))
    first = running(tenant, "low", 4)

    tenant.create(indexed_job("high", 2, job="high", gpus=1, spec=high))
    urgent = running(tenant, "high", 2)
    assert f"by job {tenant.namespace}/high" in tenant.event("Preempted")
    wait_for(lambda: len(tenant.pods("low")) == 4 and not tenant.nodes_of("low"), "the rest to be freed", 30)

    for pod in urgent:
        finish(tenant, pod, "Succeeded")
    assert uids(running(tenant, "low", 4)).isdisjoint(uids(first))
    assert has_cost_nothing(tenant, "low")


@pytest.mark.slow
@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_the_crashes_that_a_preemption_causes_are_not_counted(tenant, priority_class, policy):
    tenant.cluster.add_nodes([*racks(r1=3), *racks("b2", r2=1)])
    tenant.api.patch("Node", "r2-0", {"spec": {"unschedulable": True}})
    low = {"priorityClassName": priority_class(10), "restartPolicy": policy}
    tenant.create(
        indexed_job("low", 3, job="low", gpus=1, extra={"backoffLimit": int(policy == "OnFailure") * 3}, spec=low)
    )
    first = running(tenant, "low", 3)
    tenant.api.patch("Node", "r2-0", {"spec": {"unschedulable": False}})
    high = {"priorityClassName": priority_class(1000), "nodeSelector": {BLOCK: "b1"}}
    tenant.create(indexed_job("high", 1, job="high", gpus=1, spec=high))
    running(tenant, "high", 1)
    survivors = [pod for pod in running(tenant, "low", 3) if pod["metadata"]["uid"] in uids(first)]
    assert len(survivors) == 2, "a job that gets its task back elsewhere keeps the others"

    for pod in survivors:
        (finish if policy == "Never" else crash_in_place)(tenant, pod)
    wait_for(lambda: uids(running(tenant, "low", 3)).isdisjoint(uids(first)), "the crashed pods to be replaced", 8)
    assert has_cost_nothing(tenant, "low")


def test_a_pod_whose_eviction_never_followed_is_counted_again(tenant):
    tenant.cluster.add_nodes(racks(r1=1))
    tenant.create(indexed_job("j", 1, job="j"))
    [pod] = running(tenant, "j", 1)
    left = {"finalizers": None, "annotations": {keys.UNTRACKED: "true"}}  # as by an extender that was then killed
    tenant.patch("Pod", pod["metadata"]["name"], {"metadata": left})
    finish(tenant, pod, "Succeeded")
    ended(tenant, "j", "Complete")


@pytest.mark.slow
def test_a_drained_job_says_when_it_gives_back_and_then_moves_whole(tenant):
    tenant.cluster.add_nodes([*racks(r1=3), *racks("b2", r2=3)])
    tenant.create(indexed_job("j", 3, job="j", gpus=1, within="block", extra={"backoffLimit": 1}))
    drained = running(tenant, "j", 3)[0]["spec"]["nodeName"]
    tenant.cluster.kubectl("drain", drained, "--force")

    # The Job backs off for 10 s after the drain's eviction, which is longer than giveBackAfter is here.
    assert "releases its nodes" in tenant.event("GivingBack", " UTC")
    tenant.event("GaveBackRoom")
    nodes = {pod["spec"]["nodeName"][:2] for pod in running(tenant, "j", 3)}
    assert nodes == {"r1", "r2"} - {drained[:2]}
    assert job_status(tenant, "j")["failed"] == 1


def test_a_cascade_of_crashes_is_one_restart_that_keeps_its_nodes(tenant):
    tenant.cluster.add_nodes(racks(r1=2, gpus=4))
    tenant.create(indexed_job("j", 8, job="j", gpus=1, restart="job", extra=NO_RETRY))
    first = running(tenant, "j", 8, attempt=0)
    tenant.create(indexed_job("rival", 1, job="rival", gpus=1))
    tenant.waiting("rival", "NoRoom")

    with ThreadPoolExecutor(7) as pool:
        list(pool.map(lambda pod: finish(tenant, pod), first[:7]))
    running(tenant, "j", 8, attempt=1)
    assert stored(tenant, "j")["restarts"] == 1
    assert has_cost_nothing(tenant, "j")
    assert not tenant.nodes_of("rival")
    assert any(pod["status"]["phase"] == "Failed" for pod in tenant.pods("j")), "a crashed pod stays, for its log"
    assert "exited with code 1" in tenant.event("JobRestarting", "crash 1 (closeknit.io/max-restarts is 3)")

    for pod in running(tenant, "j", 8):
        finish(tenant, pod, "Succeeded")
    ended(tenant, "j", "Complete")


@pytest.mark.slow
def test_no_pod_of_the_next_attempt_starts_while_one_of_the_last_runs(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    tenant.create(indexed_job("j", 2, job="j", gpus=1, restart="job", annotations={LINGER: ""}))
    crashed, slow = running(tenant, "j", 2, attempt=0)
    finish(tenant, crashed)

    def waiting():
        return [pod for pod in tenant.pods("j") if pod["status"]["phase"] == "Pending"]

    wait_for(lambda: len(waiting()) == 2, "the next attempt's pods")
    throughout(lambda: all(pod["spec"].get("schedulingGates") for pod in waiting()), 1)
    finish(tenant, slow, "Succeeded")  # as a task does that exits 0 on SIGTERM
    running(tenant, "j", 2, attempt=1)
    assert "completedIndexes" not in job_status(tenant, "j")


@pytest.mark.slow
def test_the_default_schedulers_pods_do_not_get_in_between_two_attempts(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    tenant.create(indexed_job("j", 2, job="j", gpus=1, restart="job", annotations={LINGER: ""}))
    first = running(tenant, "j", 2, attempt=0)
    tenant.create(deployment("crowd", 2, gpus=1))
    tenant.event("FailedScheduling", "Insufficient")

    # A real kubelet reports the container's end, and the pod's only when it has removed its network.
    pod_status.write(tenant.api, first[0], pod_status.finished(first[0], "Failed") | {"phase": "Running"})
    wait_for(lambda: sum("nominatedNodeName" in g["status"] for g in tenant.own_pods("guard")) == 2, "the guards")
    wait_for(lambda: uids(tenant.pods("j")) & uids(first) == uids(first[:1]), "the peer alone to be deleted")
    for pod in first:
        finish(tenant, pod)
    running(tenant, "j", 2, attempt=1)
    wait_for(lambda: not tenant.own_pods("guard"), "the guards to go")
    assert not tenant.nodes_of("crowd")


@pytest.mark.slow
def test_the_job_fails_after_max_restarts_and_a_drain_is_not_one(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    common = {"job": "j", "roles": "chief,worker", "gpus": 1, "restart": "job", "max_restarts": 1}
    tenant.create(plain_job("chief", role="chief", **common), indexed_job("worker", 2, **common))
    finish(tenant, running(tenant, "worker", 2, attempt=0)[0])
    [chief] = running(tenant, "chief", 1, attempt=1)
    running(tenant, "worker", 2, attempt=1)
    tenant.cluster.kubectl("drain", chief["spec"]["nodeName"], "--force")
    running(tenant, "chief", 1, attempt=2)
    finish(tenant, running(tenant, "worker", 2, attempt=2)[1])

    for name in ("chief", "worker"):
        assert "That was crash 2, and closeknit.io/max-restarts is 1" in ended(tenant, name, "Failed")["message"]
    wait_for(lambda: holds_nothing(tenant), "the job to free its nodes")


@pytest.mark.slow
def test_a_drain_while_the_webhook_is_frozen_does_not_fail_the_job(tenant):
    tenant.cluster.add_nodes(racks(r1=1, gpus=8))
    manifest = indexed_job("j", 8, job="j", gpus=1, framework="pytorch", annotations={LINGER: ""})
    tenant.apply(manifest)
    first = running(tenant, "j", 8, attempt=0)
    webhooks = tenant.cluster.containers("webhook")

    try:
        for each in webhooks:
            os.killpg(each.pid, signal.SIGSTOP)
        for pod in first:
            tenant.api.request("DELETE", tenant.api.path("Pod", pod["metadata"]["name"], tenant.namespace))
        wait_for(lambda: job_status(tenant, "j").get("failed") == 8, "the Job to count its pods")
    finally:
        for each in webhooks:
            os.killpg(each.pid, signal.SIGCONT)
    for pod in first:
        finish(tenant, pod)

    assert not job_status(tenant, "j").get("conditions")
    tenant.apply(manifest)
    assert tenant.api.get("Job", "j", tenant.namespace)["spec"]["backoffLimit"] == 2**31 - 1


@pytest.mark.slow
def test_a_stateful_set_restarts_whole_and_leaves_a_dead_node_behind(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    tenant.create(stateful_set("s", 3, job="s", gpus=1, restart="job", spec={"terminationGracePeriodSeconds": 1}))
    crash_in_place(tenant, running(tenant, "s", 3, attempt=0)[1], log="token=secret")
    lost, *peers = running(tenant, "s", 3, attempt=1)
    assert "token=secret" not in json.dumps(stored(tenant, "s", "StatefulSet"))
    assert "token=secret" not in tenant.event("JobRestarting", "(pod s-1) exited with code 3")
    assert lost["spec"]["containers"][0]["terminationMessagePolicy"] == "File"

    # Its peers notice first. No kubelet will confirm that the pod has ended.
    tenant.patch("Pod", lost["metadata"]["name"], {"metadata": {"annotations": {LINGER: ""}}})
    crash_in_place(tenant, peers[0])
    wait_for(lambda: stored(tenant, "s", "StatefulSet")["restarts"] == 2, "the crash to be counted")
    fail(tenant, lost["spec"]["nodeName"])
    assert lost["spec"]["nodeName"] not in [pod["spec"]["nodeName"] for pod in running(tenant, "s", 3, attempt=2)]
    assert stored(tenant, "s", "StatefulSet")["restarts"] == 1


@pytest.mark.slow
def test_the_count_is_right_through_kills_of_every_server(tenant):
    tenant.cluster.add_nodes(racks(r1=2, gpus=4))
    tenant.create(indexed_job("j", 8, job="j", gpus=1, restart="job"))
    finish(tenant, running(tenant, "j", 8, attempt=0)[0])
    wait_for(lambda: stored(tenant, "j").get("attempt"), "the restart to begin")
    for container in (*tenant.cluster.containers("webhook"), *tenant.cluster.containers("extender")):
        os.killpg(container.pid, signal.SIGKILL)
    wait_for(lambda: len(tenant.nodes_of("j")) == 9, "the next attempt, beside the failed pod", 120)
    running(tenant, "j", 8, attempt=1)
    assert stored(tenant, "j")["restarts"] == 1
    tenant.cluster.wait_until_working()


def parameter_servers(**options):
    common = {"job": "ps", "roles": "chief,worker,ps", "gpus": 1, "ends_with": "chief"} | options
    jobs = [plain_job("chief", role="chief", extra=NO_RETRY, **common), indexed_job("worker", 2, **common)]
    return jobs, stateful_set("ps", 1, role="ps", **common)


@pytest.mark.slow
def test_a_job_ends_with_its_chief_and_runs_again_with_the_same_servers(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    jobs, servers = parameter_servers()
    tenant.create(*jobs, servers)
    running(tenant, "worker", 2)
    finish(tenant, running(tenant, "chief", 1)[0], "Succeeded")
    ended(tenant, "worker", "Complete")
    wait_for(lambda: holds_nothing(tenant), "the job to free its nodes")
    assert tenant.api.get("StatefulSet", "ps", tenant.namespace)["spec"]["replicas"] == 0

    tenant.cluster.kubectl("delete", "jobs", "--all", "-n", tenant.namespace)
    tenant.create(*jobs)
    for app, size in (("chief", 1), ("worker", 2), ("ps", 1)):
        running(tenant, app, size)


@pytest.mark.slow
def test_a_job_ends_though_its_chief_is_removed_as_soon_as_it_has_finished(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    (chief, workers), servers = parameter_servers()
    chief["spec"]["ttlSecondsAfterFinished"] = 1
    tenant.create(chief, workers, servers)
    running(tenant, "worker", 2)
    finish(tenant, running(tenant, "chief", 1)[0], "Succeeded")
    ended(tenant, "worker", "Complete")
    assert not tenant.api.get("Job", "chief", tenant.namespace)
    wait_for(lambda: holds_nothing(tenant), "the job to free its nodes")
    assert (
        shown("jobs", "-n", tenant.namespace, "--kubeconfig", str(tenant.cluster.kubeconfig))[0]["state"] == "Succeeded"
    )


@pytest.mark.slow
def test_a_finished_job_outlives_its_ttl_while_the_others_may_have_to_restart(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    common = {"job": "j", "roles": "worker,evaluator", "restart": "job"}
    evaluator = plain_job("e", role="evaluator", extra={"ttlSecondsAfterFinished": 0}, **common)
    tenant.create(evaluator, indexed_job("w", 2, **common))
    workers = running(tenant, "w", 2, attempt=0)
    finish(tenant, running(tenant, "e", 1)[0], "Succeeded")
    ended(tenant, "e", "Complete")
    throughout(lambda: uids(tenant.pods("e")), 1)

    finish(tenant, workers[0])

    for pod in running(tenant, "w", 2, attempt=1):
        finish(tenant, pod, "Succeeded")
    wait_for(lambda: not tenant.api.get("Job", "e", tenant.namespace), "the evaluator to be removed", 90)


@pytest.mark.slow
def test_a_rollout_that_the_api_server_refuses_stops_no_other_task(tenant):
    tenant.cluster.add_nodes(racks(r1=3))
    tenant.create(stateful_set("s", 3, job="s"))
    first = running(tenant, "s", 3)
    tenant.patch("StatefulSet", "s", {"spec": {"template": {"spec": {"serviceAccountName": "absent"}}}})
    tenant.event("FailedCreate", "absent")
    throughout(lambda: uids(tenant.pods("s")) == uids(first[:2]), VALUES["scheduler"]["giveBackAfter"] + 2)


def test_a_failed_chief_frees_the_other_tasks_nodes(tenant):
    tenant.cluster.add_nodes(racks(r1=4))
    jobs, servers = parameter_servers()
    tenant.create(*jobs, servers)
    running(tenant, "ps", 1)
    finish(tenant, running(tenant, "chief", 1)[0])
    assert ended(tenant, "worker", "Failed")["message"] == "Job chief has failed."
    wait_for(lambda: holds_nothing(tenant), "the job to free its nodes")

    tenant.patch("StatefulSet", "ps", {"spec": {"replicas": 1}})  # as a GitOps tool would
    [pod] = wait_for(lambda: tenant.pods("ps"), "its pod")
    throughout(lambda: uids(tenant.pods("ps")) == uids([pod]) and holds_nothing(tenant), 1)


def test_a_job_whose_claim_is_missing_holds_up_no_other(tenant):
    tenant.cluster.add_nodes(racks(r1=2))
    missing = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "typo"}}]}
    tenant.create(indexed_job("typo", 2, job="typo", gpus=1, spec=missing))
    wait_for(lambda: len(tenant.events("FailedScheduling")) >= 2, "kube-scheduler to try both pods")
    tenant.create(indexed_job("ok", 2, job="ok", gpus=1))

    running(tenant, "ok", 2)
    assert not tenant.events("NoRoom")
    assert 'persistentvolumeclaim "typo" not found' in tenant.waiting("typo", "Unconfirmed")


def test_a_healthy_job_starts_with_no_warning(tenant):
    tenant.cluster.add_nodes([node(f"n{number}", gpus=4) for number in range(4)])
    common = {"job": "j", "roles": "chief,worker"}
    tenant.create(indexed_job("worker", 12, gpus=1, **common))
    wait_for(lambda: any(condition(pod, "TFConfigCurrent") for pod in tenant.pods("worker")), "a gated pod")
    tenant.create(plain_job("chief", role="chief", cpu=1, **common))
    running(tenant, "worker", 12)
    wait_for(lambda: len(tenant.events("Scheduled")) == 13, "kube-scheduler's last Event")
    assert tenant.events("FailedScheduling"), "kube-scheduler did try a pod before the job was ready"
    assert [e["message"] for e in tenant.api.list("Event", tenant.namespace) if e["type"] != "Normal"] == []
