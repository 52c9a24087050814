import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from sandbox.cluster import Cluster
from sandbox.ports import LOCALHOST
from sandbox.waiting import wait_for
from tests.e2e.tenant import Tenant

VALUES = {
    "schedulerAliases": ["custom-scheduler"],
    # One replica starts sooner, and is the one that a test freezes or kills.
    "scheduler": {"replicas": 1, "giveBackAfter": 5, "allowMoves": True},
    "backup": {"failoverAfter": 1, "capPerNamespace": {"memory": "8Gi"}},
}


def pytest_collection_modifyitems(items):
    """Files with a control plane of their own go first, because `installed` uses CPU even while it is idle."""
    sharing = {item.path for item in items if "installed" in item.fixturenames}
    items.sort(key=lambda item: (item.path.parent != Path(__file__).parent, item.path in sharing))


@pytest.fixture(scope="package")
def installed():
    """A control plane on which the chart's own containers run, with the chart's own permissions."""
    with Cluster(admission_plugins=["OwnerReferencesPermissionEnforcement"]) as cluster:
        cluster.install(VALUES)
        yield cluster


@pytest.fixture
def tenant(installed):
    def logs():
        return {c.log: c.log.read_text() for c in (*installed.containers("webhook"), *installed.containers("extender"))}

    made, before = Tenant(installed), logs()
    yield made
    made.clear()
    for path, whole in logs().items():
        log = whole.removeprefix(before.get(path, ""))
        assert "Traceback" not in log, log[log.find("Traceback") :][:3000]
        for refusal in ("is forbidden: User", "is forbidden: cannot set"):  # by RBAC, and for an owner reference
            assert refusal not in log, log[max(0, log.find(refusal) - 300) :][:900]


@pytest.fixture
def priority_class(tenant):
    def make(value, preempts=True):
        name = f"{tenant.namespace}-{value}"
        made = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": name}}
        tenant.api.create(made | {"value": value, "preemptionPolicy": "PreemptLowerPriority" if preempts else "Never"})
        return name

    return make


@pytest.fixture
def here(tenant):
    return "--kubeconfig", tenant.cluster.kubeconfig, "-n", tenant.namespace


@pytest.fixture
def user_who_may(tenant):
    """Flags for a user who may only list that resource, and only in the test's namespace."""

    def make(resource):
        name = f"may-{resource}"
        rbac, meta = "rbac.authorization.k8s.io", {"metadata": {"name": name}}
        rules = [{"apiGroups": ["*"], "resources": [resource], "verbs": ["list"]}]
        binding = {"roleRef": {"kind": "Role", "name": name}, "subjects": [{"kind": "ServiceAccount", "name": name}]}
        tenant.create(
            {"apiVersion": "v1", "kind": "ServiceAccount"} | meta,
            {"apiVersion": f"{rbac}/v1", "kind": "Role", "rules": rules} | meta,
            {"apiVersion": f"{rbac}/v1", "kind": "RoleBinding"} | binding | meta,
        )
        flags = "--kubeconfig", tenant.kubeconfig_of(name)
        question = (*flags, "auth", "can-i", "list", resource)
        wait_for(lambda: tenant.cluster.kubectl(*question, check=False).returncode == 0, "the role to apply")
        return flags

    return make


@pytest.fixture(scope="module")
def offered():
    """An extender that passes no node, and notes those that it was offered, by pod."""
    seen = {}

    class Recorder(BaseHTTPRequestHandler):
        def do_POST(self):
            call = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen[call["Pod"]["metadata"]["name"]] = sorted(call["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOCALHOST, 0), Recorder) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield seen, f"http://{LOCALHOST}:{server.server_port}"
        server.shutdown()
