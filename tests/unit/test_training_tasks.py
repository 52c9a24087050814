"""What a job's pods are told as its workloads come, change and go."""

import pytest

from tests.builders import deployment, indexed_job, plain_job, pod, stateful_set
from tests.training_support import Namespace, is_gated, job_set, jobs_of, pods_of, tf_config
from webhook.model.manifests import workloads_in
from webhook.model.meta import typed
from webhook.model.objects import Service
from webhook.training.members import member_of
from webhook.training.reachability import service_fault
from webhook.training.runs import current_run

PAIR = {"job": "j", "roles": "chief,worker"}
CHIEF, WORKERS = deployment("c", role="chief", **PAIR), stateful_set("w", 2, **PAIR)


def said(namespace, made):
    notice = namespace.due(made)
    return notice and (notice.reason, notice.message)


@pytest.mark.parametrize(
    ("manifests", "why"),
    [
        ([WORKERS], "no workload provides the role chief"),
        ([CHIEF], "no workload provides the role worker"),
        ([pod("a", job="j", roles="worker=9,ps=1")], "no workload provides worker 1, 2, 3, 4, 5 and 3 more or ps 0"),
        (jobs_of(job_set("s", {"w": (2, 2, {"job": "j"})}))[1:], "no workload provides worker 0, 1"),
        (
            [CHIEF, stateful_set("w", 2, job="j", roles="chief,worker,ps")],
            'the workloads disagree on closeknit.io/roles: Deployment c has "chief,worker", '
            'StatefulSet w has "chief,worker,ps"',
        ),
        (
            [stateful_set("w", 3, job="j", roles="worker=2")],
            "StatefulSet w provides worker 2, but closeknit.io/roles declares worker=2",
        ),
    ],
)
def test_a_pod_of_an_incomplete_job_waits_and_is_told_why(manifests, why):
    namespace = Namespace(*manifests)
    made = namespace.pods(manifests[-1])[0]
    assert is_gated(made)
    assert said(namespace, made) == ("JobIncomplete", f"Waiting for job j: {why}")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (stateful_set("w", 3, **PAIR), "the job's tasks have changed"),
        (stateful_set("w", 1, **PAIR), "the job's tasks have changed"),
        (deployment("c", role="chief", port=9, **PAIR), "the job's tasks have changed"),
        (stateful_set("w", 2, extra={"serviceName": "s"}, **PAIR), "its role, index or name changed"),
        (deployment("c", 0, role="chief", **PAIR), "no workload provides the role chief"),
    ],
)
def test_a_running_pod_is_told_that_its_config_is_out_of_date(change, cause):
    namespace = Namespace(CHIEF, WORKERS)
    made = namespace.pods(WORKERS)[0]
    assert said(namespace, made) is None
    namespace.store(change)
    reason, message = said(namespace, made)
    assert reason == "OutOfDate"
    assert cause in message
    assert message.endswith("kubectl delete pods -n ml -l closeknit.io/job=j")


def test_the_notice_is_taken_back_when_the_job_is_as_it_was():
    namespace = Namespace(CHIEF, WORKERS)
    made = namespace.pods(WORKERS)[0]
    made["status"] = {"conditions": [{"type": "closeknit.io/TFConfigCurrent", "status": "False"}]}
    assert namespace.due(made).status == "True"


def test_no_notice_goes_to_a_pod_with_its_own_config():
    own = {"job": "j", "container": {"env": [{"name": "TF_CONFIG", "value": "{}"}]}}
    namespace = Namespace(stateful_set("w", 2, **own))
    made = namespace.pods(stateful_set("w", 2, **own))[0]
    namespace.store(stateful_set("w", 3, **own))
    assert said(namespace, made) is None


def test_a_pod_that_missed_the_webhook_is_told():
    job = indexed_job("w", 2, job="j")
    reason, message = said(Namespace(job), pods_of(job)[0])
    assert reason == "Missing"
    assert message.endswith("delete its Jobs and apply them again.")


def timed(manifest, created, finished=None, **meta):
    def moment(second):
        return f"2030-01-01T00:00:{second:02}Z"

    ending = [{"type": "Complete", "status": "True", "lastTransitionTime": moment(finished)}] if finished else []
    meta |= {"creationTimestamp": moment(created)}
    return manifest | {"metadata": manifest["metadata"] | meta, "status": {"conditions": ending}}


def chief(name, *times, **meta):
    return timed(plain_job(name, role="chief", **PAIR), *times, **meta)


def workers(name, *times):
    return timed(indexed_job(name, 2, **PAIR), *times)


RUNS = {
    "a task that succeeded in this run stays": ([chief("c", 0, 9), workers("w", 1)], "c w"),
    "a finished run stays until another begins": ([chief("c", 0, 9), workers("w", 1, 9)], "c w"),
    "the first workload of a rerun ends the old run": ([chief("c", 0, 9), workers("w", 0, 9), chief("d", 20)], "d"),
    "even in the same second": ([chief("c", 9, 9), workers("w", 9, 9), chief("d", 9)], "d"),
    "and with its own forerunner deleted": ([workers("w", 0, 9), chief("d", 9)], "d"),
    "of two finished runs, the later": ([chief("c", 0, 9), workers("w", 0, 9), chief("d", 20, 30)], "d"),
    "what still runs is shared by a rerun": ([chief("c", 0, 9), workers("w", 0), chief("d", 20)], "d w"),
    "a workload that is being deleted": ([chief("c", 0, deletionTimestamp="2030-01-01T00:01:00Z"), chief("d", 1)], "d"),
}


@pytest.mark.parametrize(("manifests", "names"), RUNS.values(), ids=RUNS)
def test_the_current_run(manifests, names):
    workloads = [workloads_in("Job", manifest)[0].workload for manifest in manifests]
    assert [workload.ref.name for workload in current_run(workloads)] == names.split()
    assert current_run(reversed(workloads)) == current_run(workloads)


def test_a_rerun_waits_for_its_own_workers():
    namespace = Namespace()
    namespace.store(chief("c", 0, 9))
    namespace.store(workers("w", 0, 9))
    namespace.apply(chief("d", 20))
    (made,) = namespace.pods(chief("d", 20))
    assert is_gated(made)
    namespace.apply(workers("x", 21))
    assert tf_config(namespace.started(made))["cluster"]["worker"][0].startswith("x-0.")


NAMED = stateful_set("w", 2, extra={"serviceName": "s"}, **PAIR)
PROBED = stateful_set("w", 2, extra={"serviceName": "s"}, container={"readinessProbe": {}}, **PAIR)
FRONTED = deployment(
    "c", role="chief", service="s", container={"ports": [{"containerPort": 2222, "name": "p"}]}, **PAIR
)
HEADLESS, TO_CHIEF = {"clusterIP": "None", "selector": {"app": "w"}}, {"selector": {"app": "c"}}


@pytest.mark.parametrize(
    ("manifest", "spec", "fault"),
    [
        (NAMED, HEADLESS, None),
        (NAMED, HEADLESS | {"selector": {"statefulset.kubernetes.io/pod-name": "w-0"}}, None),
        (NAMED, None, "does not exist, so the tasks' names do not resolve: create it with clusterIP: None"),
        (NAMED, HEADLESS | {"clusterIP": "10.0.0.1"}, "is not headless"),
        (NAMED, HEADLESS | {"selector": {}}, "has no selector"),
        (NAMED, HEADLESS | {"selector": {"app": "x"}}, "selects app=x, which this workload's pods lack"),
        (PROBED, HEADLESS, "set publishNotReadyAddresses: true"),
        (PROBED, HEADLESS | {"publishNotReadyAddresses": True}, None),
        (FRONTED, None, "does not exist: create it with port 2222"),
        (FRONTED, TO_CHIEF | {"ports": [{"port": 2222, "targetPort": 2222}]}, None),
        (FRONTED, TO_CHIEF | {"ports": [{"port": 2222, "targetPort": "p"}]}, None),
        (FRONTED, TO_CHIEF | {"clusterIP": "None"}, None),
        (FRONTED, TO_CHIEF | {"ports": [{"port": 80, "targetPort": 2222}]}, "does not serve the task's port 2222"),
        (FRONTED, TO_CHIEF | {"ports": [{"port": 2222, "targetPort": 80}]}, "remaps port 2222 to 80"),
        (FRONTED, {"selector": {"closeknit.io/job": "j"}}, "also selects the pods of StatefulSet w"),
    ],
)
def test_a_service_that_the_user_named(manifest, spec, fault):
    own, other = (workloads_in(made["kind"], made)[0].workload for made in (manifest, WORKERS))
    found = service_fault(own, member_of(own), spec and typed({"spec": spec}, Service), [own, other])
    assert found is None if fault is None else fault in found
