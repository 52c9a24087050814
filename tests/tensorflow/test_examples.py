"""Real TensorFlow, with the variables of pods that the real API server admitted."""

import pytest
import yaml

from sandbox.cluster import Cluster
from sandbox.nodes import node
from sandbox.waiting import wait_for
from tests.e2e.tenant import Tenant
from tests.tensorflow.hosts import EXAMPLES, Hosts, dns_records


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as made:
        made.install()
        made.add_nodes([node("one")])
        yield made


@pytest.fixture
def run(cluster, tmp_path):
    started = []

    def start(objects, tasks, command=None):
        tenant = Tenant(cluster)
        assert not tenant.apply(*objects).stderr

        def records():
            found = dns_records(cluster.api, tenant.namespace)
            return len(found) == tasks and found

        names = wait_for(records, "a DNS name for each task")
        started.append(Hosts(cluster, tenant.pods(), names, tmp_path))
        started[-1].start(command)
        return started[-1]

    yield start
    for hosts in started:
        hosts.close()


def manifests(path):
    return list(yaml.safe_load_all(path.read_text()))


def assert_trained_together(hosts):
    # Alone, the three would end at slopes 1, 2 and 3, each with no loss.
    for task in ("chief-0", "worker-0", "worker-1"):
        assert hosts.result(task) == pytest.approx({"replicas": 3, "slope": 2.0, "loss": 2 / 3}, abs=1e-4)


def test_a_chief_and_two_workers_all_reduce(run):
    assert_trained_together(run(manifests(EXAMPLES / "all-reduce.yaml"), tasks=3))


def test_they_also_meet_through_the_users_own_services(run):
    _, *objects = manifests(EXAMPLES.parent / "chief-and-workers.yaml")
    for made in objects:
        del made["metadata"]["namespace"]
    objects[-1]["spec"]["replicas"] = 2
    assert_trained_together(run(objects, tasks=3, command=["python", "/scripts/all_reduce.py"]))


def test_a_parameter_server_job_with_an_evaluator_finishes(cluster, run):
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteMany"], "hostPath": {"path": "/model"}}
    cluster.api.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "model"}, "spec": volume})
    hosts = run(manifests(EXAMPLES / "parameter-server.yaml"), tasks=5)

    chief = hosts.result("chief-0")
    assert chief["steps"] == 60
    assert chief["slope"] == pytest.approx(3.0, abs=1e-3)
    assert chief["device"].startswith("/job:ps/")
    assert hosts.result("evaluator-0") == pytest.approx({"slope": chief["slope"], "loss": 0}, abs=1e-4)
    assert all(map(hosts.is_running, ("worker-0", "worker-1", "ps-0")))
