"""One test's own namespace and nodes on a shared control plane."""

import json
import os
import signal
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import count

from kubernetes.utils import parse_quantity

from sandbox.waiting import wait_for
from tests.server_support import Server

_serials = count()
_WORKLOAD_KINDS = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")


class Tenant:
    def __init__(self, cluster, namespace=None):
        self.cluster = cluster
        self.api = cluster.api
        self.namespace = namespace or f"test-{next(_serials)}"
        self.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})
        wait_for(lambda: self.api.get("ServiceAccount", "default", self.namespace), "the namespace's ServiceAccount")

    def create(self, *objects):
        for made in objects:
            self.api.create(made | {"metadata": made["metadata"] | {"namespace": self.namespace}})

    def apply(self, *objects, check=True):
        """Through kubectl, whose stderr holds the refusals and warnings."""
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)})
        return self.cluster.kubectl("apply", "-n", self.namespace, "-f", "-", stdin=manifest, check=check)

    def patch(self, kind, name, patch, subresource=None):
        self.api.patch(kind, name, patch, self.namespace, subresource)

    def delete(self, kind, name):
        self.api.delete(kind, name, self.namespace)

    def pods(self, app=None):
        """Those that are not being deleted, in order of name."""
        found = self.api.list("Pod", self.namespace, f"app={app}" if app else None)
        return sorted(
            (p for p in found if "deletionTimestamp" not in p["metadata"]), key=lambda p: p["metadata"]["name"]
        )

    def nodes_of(self, app=None):
        return [p["spec"]["nodeName"] for p in self.pods(app) if p["spec"].get("nodeName")]

    def bound(self, app, size, timeout=30):
        """Waits until that many of the app's pods have a node, and returns those nodes."""
        return wait_for(lambda: len(nodes := self.nodes_of(app)) == size and nodes, f"{size} {app} pods bound", timeout)

    def waiting(self, app, reason):
        """Waits until one of the app's pods gives this reason to wait, and returns its message."""

        def message():
            said = (condition(p, "Planned") for p in self.pods(app))
            return next((c["message"] for c in said if c and c["reason"] == reason), None)

        return wait_for(message, f"{app} to wait with reason {reason}", 30)

    def placeholder_nodes(self):
        return [p["spec"]["nodeName"] for p in self.own_pods("placeholder") if p["spec"].get("nodeName")]

    def events(self, reason):
        return [event for event in self.api.list("Event", self.namespace) if event["reason"] == reason]

    def event(self, reason, containing=""):
        def message():
            return next((e["message"] for e in self.events(reason) if containing in e["message"]), None)

        return wait_for(message, f"an Event {reason} that says {containing!r}", 30)

    def own_pods(self, component):
        return self.api.list("Pod", "closeknit", f"app.kubernetes.io/component={component}")

    def kubeconfig_of(self, account):
        """For a ServiceAccount of this namespace, which is also its default one."""
        token = self.api.token(account, self.namespace)
        return self.cluster.kubeconfig_as(token, f"{self.namespace}-{account}", self.namespace)

    def overcommitted(self):
        """The sandbox's kubelet admits anything, so tests count for themselves."""
        used = Counter()
        for made in self.api.list("Pod"):
            if made["spec"].get("nodeName") and made["status"].get("phase") not in ("Succeeded", "Failed"):
                for container in made["spec"]["containers"]:
                    for name, amount in container["resources"].get("requests", {}).items():
                        used[made["spec"]["nodeName"], name] += parse_quantity(amount)
        room = {n["metadata"]["name"]: n["status"]["allocatable"] for n in self.api.list("Node")}
        return [
            (n, name) for (n, name), sum_ in used.items() if n in room and sum_ > parse_quantity(room[n].get(name, 0))
        ]

    def clear(self):
        for kind in _WORKLOAD_KINDS:
            self._delete_all(kind, "propagationPolicy=Background")
        # More than once, because a controller may make another before it sees its workload go.
        wait_for(lambda: not self._delete_all("Pod", "gracePeriodSeconds=0"), "the test's pods to go")
        self._delete_all("Node", "fieldSelector=metadata.name!=system")
        wait_for(lambda: not self.own_pods("placeholder") and not self.own_pods("guard"), "closeknit's own pods to go")

    def _delete_all(self, kind, query):
        """Returns those that there were."""
        return self.api.request("DELETE", f"{self.api.path(kind, None, self.namespace)}?{query}")["items"]


def condition(pod, name):
    return next((c for c in pod["status"].get("conditions", []) if c["type"] == f"closeknit.io/{name}"), None)


def throughout(holds, seconds):
    """For what must not happen: checks it all the while."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert holds()
        time.sleep(0.05)


def metric(extender, name):
    """From the status port of one of the chart's extenders."""
    return Server(8080, host=extender.address).metric(name)


@contextmanager
def frozen(container):
    os.killpg(container.pid, signal.SIGSTOP)
    try:
        yield
    finally:
        with suppress(ProcessLookupError):  # the test has killed it
            os.killpg(container.pid, signal.SIGCONT)
