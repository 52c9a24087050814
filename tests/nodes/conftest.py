"""Most tests share one cluster with the demo's nodes. A test that breaks a node mends it again."""

import pytest

from sandbox.chart import NAMESPACE
from sandbox.errors import SandboxError
from sandbox.real import host, images, layout
from sandbox.real.cluster import RealCluster
from sandbox.waiting import wait_for
from tests.e2e.tenant import Tenant
from tests.nodes.support import IDLE, RESTRICTED
from tests.packaging_support import BUILD_SECONDS


def pytest_sessionstart():
    try:
        host.prepare()
    except SandboxError as error:
        pytest.exit(str(error), returncode=1)


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(items):
    """One worker has the shared cluster, and another the tests with their own. Those have ended by the failovers."""
    items.sort(key=lambda item: item.path.name == "test_failover.py")
    for item in items:
        if item.path.parent.name == "nodes":
            item.add_marker(pytest.mark.time_limit(BUILD_SECONDS))  # whichever comes first builds the images
            if not item.get_closest_marker("xdist_group"):
                item.add_marker(pytest.mark.xdist_group("shared" if "cluster" in item.fixturenames else "own"))


@pytest.fixture(scope="session")
def cluster():
    with RealCluster([images.tensorflow()]) as made:
        made.add_image(images.idle(IDLE))
        layout.add_nodes(made)
        made.api.create({"kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": RESTRICTED}})
        made.install(layout.VALUES)
        yield made


@pytest.fixture
def tenant(cluster):
    made = Tenant(cluster)
    yield made
    print(cluster.report(made.namespace), cluster.report(NAMESPACE))  # shown if the test failed
    workloads = "jobs,statefulsets,deployments,replicasets"
    cluster.kubectl("delete", workloads, "--all", "-n", made.namespace)
    cluster.kubectl("delete", "pods", "--all", "--now", "-n", made.namespace)
    wait_for(lambda: not cluster.api.list("Pod", made.namespace), "the test's pods to stop")
    wait_for(lambda: not made.own_pods("placeholder"), "the backup room to be given up")
