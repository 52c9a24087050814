"""Jobs of several workloads, with the real controllers making their pods."""

import pytest

from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.builders import deployment, indexed_job, plain_job, pod, service, stateful_set
from tests.e2e.tenant import condition, throughout
from tests.training_support import env, is_gated, job_set, jobs_of, tf_config

PAIR = {"job": "j", "roles": "chief,worker"}
RECREATE = {"strategy": {"type": "Recreate"}}


@pytest.fixture(autouse=True)
def _a_node(tenant):
    tenant.cluster.add_nodes([node("one")])


def running(tenant, count, app=None):
    def found():
        pods = [made for made in tenant.pods(app) if made["status"]["phase"] == "Running"]
        return len(pods) == count and pods

    return wait_for(found, f"{count} running pods")


def configs(pods):
    """Each task's cluster, by role and index."""
    found = [tf_config(made) for made in pods]
    return {(config["task"]["type"], config["task"]["index"]): config["cluster"] for config in found}


def addresses(tenant, *hosts, service="j-tasks"):
    return [f"{host}.{service}.{tenant.namespace}.svc:2222" for host in hosts]


def everyone_sees(cluster):
    return {(role, index): cluster for role, tasks in cluster.items() for index in range(len(tasks))}


def notice(tenant, name, reason):
    def found():
        made = tenant.api.get("Pod", name, tenant.namespace)
        said = made and condition(made, "TFConfigCurrent")
        return said and said["reason"] == reason and said

    return wait_for(found, f"{name} to have the condition {reason}")


@pytest.mark.parametrize("order", ["cawpe", "epwac", "at once"])
def test_every_kind_in_any_order(tenant, order):
    job = {"job": "j", "roles": "chief,worker=3,ps,evaluator"}
    parts = {
        "c": (deployment("c", role="chief", extra=RECREATE, **job), 1, "the role chief"),
        "a": (pod("a", labels={"app": "a"}, **job), 1, "worker 0"),
        "w": (stateful_set("w", 2, first_index=1, extra={"ordinals": {"start": 5}}, **job), 2, "worker 1, 2"),
        "p": (indexed_job("p", 2, role="ps", **job), 2, "the role ps"),
        "e": (plain_job("e", role="evaluator", **job), 1, "the role evaluator"),
    }
    if order == "at once":
        assert not tenant.apply(*(manifest for manifest, _, _ in parts.values())).stderr
    else:
        for name in order[:-1]:
            tenant.create(parts[name][0])
            wait_for(lambda name=name: len(tenant.pods(name)) == parts[name][1], f"the pods of {name}")
        last, _, missing = parts[order[-1]]
        message = f"Waiting for job j: no workload provides {missing}"

        def told():
            return {
                event["involvedObject"]["uid"]
                for event in tenant.events("JobIncomplete")
                if event["message"] == message
            }

        wait_for(lambda: len(told()) == 6, "an Event for each pod")
        assert all(is_gated(made) and "nodeName" not in made["spec"] for made in tenant.pods())
        tenant.create(last)

    cluster = {
        "chief": addresses(tenant, "chief-0"),
        "worker": addresses(tenant, "worker-0", "w-5", "w-6"),
        "ps": addresses(tenant, "p-0", "p-1"),
    }
    pods = running(tenant, 7)
    evaluator = {("evaluator", 0): cluster | {"evaluator": addresses(tenant, "evaluator-0")}}
    assert configs(pods) == everyone_sees(cluster) | evaluator
    assert [env(made)["POD_COUNT"] for made in pods] == list("3112233")

    def published():
        slices = tenant.api.list("EndpointSlice", tenant.namespace, {"kubernetes.io/service-name": "j-tasks"})
        return sorted(endpoint.get("hostname", "") for part in slices for endpoint in part["endpoints"] or ())

    wait_for(lambda: published() == ["chief-0", "evaluator-0", "p-0", "p-1", "w-5", "w-6", "worker-0"], "the names")
    wait_for(
        lambda: all((condition(p, "TFConfigCurrent") or {}).get("status") != "False" for p in tenant.pods()), "calm"
    )


@pytest.mark.slow
def test_more_gates_than_one_pass_lifts(tenant):
    elsewhere = {"spec": {"schedulerName": "another"}}
    tenant.create(indexed_job("w", 120, **elsewhere, **PAIR))
    wait_for(lambda: len(tenant.pods()) == 120, "the workers")
    tenant.create(plain_job("c", role="chief", **elsewhere, **PAIR))
    pods = wait_for(lambda: len(now := tenant.pods()) == 121 and not any(map(is_gated, now)) and now, "no gates")
    workers = addresses(tenant, *(f"w-{index}" for index in range(120)))
    assert configs(pods) == everyone_sees({"chief": addresses(tenant, "chief-0"), "worker": workers})


def test_its_service_is_restored_and_goes_with_the_last_workload(tenant):
    def ours():
        return tenant.api.get("Service", "j-tasks", tenant.namespace)

    def owned_by(*names):
        return lambda: (
            (made := ours()) and {o["name"] for o in made["metadata"]["ownerReferences"]} == {*names} and made
        )

    tenant.create(plain_job("c", role="chief", **PAIR), indexed_job("w", 1, **PAIR))
    spec = wait_for(owned_by("c", "w"), "the Service")["spec"]
    assert (spec["clusterIP"], spec["publishNotReadyAddresses"]) == ("None", True)
    tenant.delete("Service", "j-tasks")
    wait_for(owned_by("c", "w"), "the Service to come back")
    tenant.delete("Job", "c")
    wait_for(owned_by("w"), "the Service to lose an owner")
    tenant.delete("Job", "w")
    wait_for(lambda: not ours(), "the Service to go")


def test_a_service_that_the_user_named_is_reported_and_never_touched(tenant):
    tenant.create(
        service("virtual", selector={"app": "b"}, ports=[{"port": 2222}]),
        service("remaps", selector={"app": "c"}, ports=[{"port": 2222, "targetPort": 80}]),
        service("d-tasks", clusterIP="None", selector={"app": "other"}),
    )
    before = tenant.api.list("Service", tenant.namespace)
    tenant.create(
        stateful_set("a", 2, job="a", extra={"serviceName": "absent"}),
        stateful_set("b", 2, job="b", extra={"serviceName": "virtual"}),
        deployment("c", job="c", role="chief", roles="chief", service="remaps"),
        indexed_job("d", 2, job="d"),
    )
    tenant.event("ServiceUnusable", "Service absent does not exist, so the tasks' names do not resolve: create it")
    tenant.event("ServiceUnusable", "Service virtual is not headless")
    tenant.event("ServiceUnusable", "Service remaps remaps port 2222 to 80: give it port: 2222 and targetPort: 2222")
    tenant.event("ServiceUnusable", "Service d-tasks selects app=other")
    assert tenant.api.list("Service", tenant.namespace) == before


def test_scaling_tells_the_older_pods_and_its_advice_works(tenant):
    tenant.create(stateful_set("w", 2, job="j"))
    running(tenant, 2)
    tenant.cluster.kubectl("scale", "-n", tenant.namespace, "statefulset/w", "--replicas=3")
    cluster = {"worker": addresses(tenant, "w-0", "w-1", "w-2")}
    assert configs(running(tenant, 3)[2:]) == {("worker", 2): cluster}
    assert [notice(tenant, name, "OutOfDate")["status"] for name in ("w-0", "w-1")] == ["False", "False"]
    assert condition(tenant.pods()[2], "TFConfigCurrent") is None

    advice = tenant.event("TFConfigOutOfDate", "the job's tasks have changed")
    tenant.cluster.kubectl(*advice.partition("kubectl ")[2].split())
    pods = running(tenant, 3)
    assert configs(pods) == everyone_sees(cluster)
    assert not any(condition(made, "TFConfigCurrent") for made in pods)

    tenant.patch("StatefulSet", "w", {"spec": {"replicas": 2}})
    notice(tenant, "w-0", "OutOfDate")


def test_a_job_that_loses_a_workload_is_told_until_it_returns(tenant):
    chief = deployment("c", role="chief", **PAIR)
    tenant.create(chief, stateful_set("w", 1, **PAIR))
    running(tenant, 2)
    tenant.delete("Deployment", "c")
    assert "no workload provides the role chief" in notice(tenant, "w-0", "OutOfDate")["message"]
    tenant.create(chief)
    assert notice(tenant, "w-0", "Current")["status"] == "True"


def test_an_edit_of_roles_one_workload_at_a_time(tenant):
    def parts(roles):
        job = {"job": "j", "roles": roles}
        return deployment("c", role="chief", extra=RECREATE, **job), stateful_set("w", 2, **job)

    tenant.apply(*parts("chief,worker"))
    running(tenant, 3)
    chief, workers = parts("chief,worker,ps")
    assert "the workloads disagree on closeknit.io/roles" in tenant.apply(chief).stderr
    tenant.event("JobIncomplete", "the workloads disagree")
    assert not tenant.apply(workers).stderr
    tenant.event("JobIncomplete", "no workload provides the role ps")
    tenant.apply(stateful_set("p", 1, job="j", role="ps", roles="chief,worker,ps"))
    cluster = {
        "chief": addresses(tenant, "chief-0"),
        "worker": addresses(tenant, "w-0", "w-1"),
        "ps": addresses(tenant, "p-0"),
    }
    wait_for(lambda: configs(running(tenant, 4)) == everyone_sees(cluster), "every task to see the ps")


def test_a_finished_task_stays_in_its_run_but_not_in_the_next(tenant):
    def finish(app):
        (made,) = running(tenant, 1, app)
        tenant.cluster.finish_pod(tenant.namespace, made["metadata"]["name"])

    def ended(app):
        wait_for(lambda: tenant.api.get("Job", app, tenant.namespace)["status"].get("completionTime"), f"{app} to end")

    # One worker at a time, so that the second is admitted after the chief has ended.
    tenant.create(indexed_job("w1", 2, extra={"parallelism": 1}, **PAIR), plain_job("c1", role="chief", **PAIR))
    finish("c1")
    ended("c1")
    finish("w1")
    first = {"chief": addresses(tenant, "chief-0"), "worker": addresses(tenant, "w1-0", "w1-1")}
    assert configs(running(tenant, 1, "w1")) == {("worker", 1): first}
    finish("w1")
    ended("w1")

    assert not tenant.apply(plain_job("c2", role="chief", **PAIR)).stderr
    wait_for(lambda: tenant.pods("c2"), "the second chief")
    throughout(lambda: is_gated(tenant.pods("c2")[0]), 0.5)
    tenant.create(indexed_job("w2", 2, **PAIR))
    second = first | {"worker": addresses(tenant, "w2-0", "w2-1")}
    assert configs(running(tenant, 3)) == everyone_sees(second)


def test_a_jobsets_jobs_are_indexed_across_its_replicas(tenant):
    chief, *workers = jobs_of(job_set("s", {"c": (1, 1, PAIR | {"role": "chief"}), "w": (2, 2, PAIR)}))
    tenant.create(workers[1], chief)
    tenant.event("JobIncomplete", "no workload provides worker 0, 1")
    tenant.create(workers[0])
    cluster = {
        "chief": addresses(tenant, "s-c-0-0", service="s"),
        "worker": addresses(tenant, "s-w-0-0", "s-w-0-1", "s-w-1-0", "s-w-1-1", service="s"),
    }
    pods = running(tenant, 5)
    assert configs(pods) == everyone_sees(cluster)
    assert [env(made)["POD_INDEX"] for made in pods] == list("00123")
    assert tenant.api.list("Service", tenant.namespace) == []
