"""Real TensorFlow in real containers, whose tasks find each other through cluster DNS.

The tests check what was learnt, because a task that sees no peers trains alone and still exits 0.
"""

import json

import pytest

from sandbox.real.observing import printed_result, result
from sandbox.waiting import wait_for
from tests.e2e.tenant import throughout
from tests.e2e.test_lifecycle import ended
from tests.nodes.support import example, execute, ready
from tests.nodes.training import add_scripts, apply, names_withheld, tasks
from tests.training_support import env
from tests.views_support import shown
from webhook.model import keys

# Alone, the three tasks of all_reduce.py would end at slopes 1, 2 and 3, each with no loss.
TOGETHER = pytest.approx({"replicas": 3, "slope": 2.0, "loss": 2 / 3}, abs=1e-4)
# Twice what was seen on a busy machine. It counts from when TensorFlow first needs a name.
LATE_NAMES_SECONDS = 16


@pytest.fixture
def tenant(tenant):
    add_scripts(tenant, "scripts", "tensorflow")
    return tenant


def assert_trained_together(tenant):
    pods = tasks(tenant, 3)
    assert pods.keys() == {"chief-0", "worker-0", "worker-1"}
    assert len(set(tenant.nodes_of())) > 1
    for pod in pods.values():
        assert result(tenant.cluster, pod) == TOGETHER


def assert_learnt_on_the_parameter_server(tenant):
    pods = tasks(tenant, 5)
    chief, evaluator = (result(tenant.cluster, pods[task]) for task in ("chief-0", "evaluator-0"))
    assert chief["steps"] == 60
    assert chief["slope"] == pytest.approx(3.0, abs=1e-3)
    assert chief["device"].startswith("/job:ps/")
    assert evaluator == pytest.approx({"slope": chief["slope"], "loss": 0}, abs=1e-4)
    for name in ("line-chief", "line-worker", "line-ps", "line-evaluator"):
        ended(tenant, name, "Complete", timeout=90)
    assert [pod["status"]["phase"] for pod in tenant.pods()] == ["Succeeded"] * 2
    assert (
        shown("jobs", "-n", tenant.namespace, "--kubeconfig", str(tenant.cluster.kubeconfig))[0]["state"] == "Succeeded"
    )


def test_a_chief_and_two_workers_all_reduce(tenant):
    apply(tenant, "tensorflow/all-reduce.yaml")

    assert_trained_together(tenant)


def test_workers_that_were_gated_get_their_cluster_when_the_chief_comes(tenant):
    chief, workers = example("tensorflow/all-reduce.yaml")
    tenant.apply(workers)
    wait_for(lambda: len(tenant.pods()) == 2, "the workers' pods")
    assert [pod["spec"]["schedulingGates"] for pod in tenant.pods()] == [[{"name": keys.GATE}]] * 2

    tenant.apply(chief)

    assert_trained_together(tenant)


def test_they_also_meet_through_the_users_own_services(tenant):
    _, *objects = example("chief-and-workers.yaml")
    trainer = example("tensorflow/all-reduce.yaml")[0]["spec"]["template"]["spec"]
    for made in objects:
        del made["metadata"]["namespace"]
        if template := made["spec"].get("template"):
            template["spec"]["volumes"] = trainer["volumes"]
            template["spec"]["containers"][0] |= {
                "volumeMounts": trainer["containers"][0]["volumeMounts"],
                "resources": trainer["containers"][0]["resources"],
                "command": ["sh", "-c", "python /scripts/all_reduce.py && echo done && sleep infinity"],
            }
    objects[-1]["spec"]["replicas"] = 2
    assert tenant.apply(*objects).stderr == ""

    # These pods may not end, so each says when its script has.
    pods = ready(tenant, None, 3)
    wait_for(lambda: all(tenant.cluster.logs(pod).endswith("done\n") for pod in pods), "the scripts to end", 240)
    assert [printed_result(tenant.cluster.logs(pod)) for pod in pods] == [TOGETHER] * 3


def test_a_parameter_server_job_with_an_evaluator_finishes(tenant):
    model = tenant.cluster.add_volume(tenant.namespace)
    apply(tenant, "tensorflow/parameter-server.yaml")

    assert_learnt_on_the_parameter_server(tenant)
    assert (model / "final.weights.h5").exists()


@pytest.mark.parametrize(
    ("name", "size", "assert_learnt"),
    [
        ("all-reduce.yaml", 3, assert_trained_together),
        ("parameter-server.yaml", 5, assert_learnt_on_the_parameter_server),
    ],
    ids=["all-reduce", "parameter-server"],
)
def test_an_example_waits_for_names_that_come_late(tenant, name, size, assert_learnt):
    if name == "parameter-server.yaml":
        tenant.cluster.add_volume(tenant.namespace)
    with names_withheld(tenant):
        apply(tenant, f"tensorflow/{name}")
        ready(tenant, None, size)
        chief = tasks(tenant, size)["chief-0"]
        peer = json.loads(env(chief)["TF_CONFIG"])["cluster"]["worker"][0].partition(":")[0]
        queries = tenant.cluster.directory / "coredns.log"
        wait_for(lambda: f".{tenant.namespace}.svc" in queries.read_text(), "TensorFlow to look up a task", 180)

        throughout(lambda: [pod["status"]["phase"] for pod in tenant.pods()] == ["Running"] * size, LATE_NAMES_SECONDS)
        assert execute(tenant.cluster, chief, "getent", "hosts", peer, check=False).returncode == 2  # not found

    assert_learnt(tenant)
