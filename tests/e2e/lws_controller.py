"""Plays LeaderWorkerSet's controller and webhook for one tenant. Kubernetes' own controllers make the pods."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from sandbox.errors import ApiError
from sandbox.waiting import wait_for
from tests.builders import service
from tests.e2e.other_webhook import other_webhook
from tests.lws_support import (
    GROUP,
    GROUP_INDEX,
    KIND,
    NAME,
    REVISION,
    WORKER_INDEX,
    defaulted,
    exclusive_key,
    leaders_of,
    owner_reference,
    revision_of,
    workers_of,
)

_ANY_FIELDS = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
_DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": f"leaderworkersets.{GROUP}"},
    "spec": {
        "group": GROUP,
        "scope": "Namespaced",
        "names": {"kind": KIND, "plural": "leaderworkersets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": _ANY_FIELDS, "subresources": {"status": {}}}
        ],
    },
}


@contextmanager
def running(tenant, directory, order):
    """`order` names its webhook, and so puts that before closeknit's or after."""

    def is_served():
        with suppress(ApiError):
            return tenant.api.list(KIND) is not None

    def additions(pod):
        made = defaulted(pod)
        return "/metadata", made["metadata"], "/spec", made["spec"]

    if not tenant.api.get(_DEFINITION["kind"], _DEFINITION["metadata"]["name"]):
        tenant.api.create(_DEFINITION)
    wait_for(is_served, f"the kind {KIND}")
    controller = Controller(tenant)
    with other_webhook(tenant, order, directory, additions), ThreadPoolExecutor(1) as thread:
        work = thread.submit(controller.run)
        try:
            yield controller
        finally:
            controller.stopped.set()
            work.result()
            tenant.api.request("DELETE", tenant.api.path(KIND, None, tenant.namespace))


class Controller:
    def __init__(self, tenant):
        self._tenant, self._api, self._namespace = tenant, tenant.api, tenant.namespace
        self.stopped = threading.Event()
        self.are_leaders_loading = False  # the sandbox's pods are ready at once, and a real leader is not
        self._revisions = {}
        self._written = {}
        self._workers = {}  # for each leader's UID, the UIDs of the workers that it has had

    def run(self):
        while not self.stopped.wait(0.1):
            for lws in self._api.list(KIND, self._namespace):
                try:
                    self._reconcile(lws)
                except ApiError as error:
                    if error.status not in (404, 409):
                        raise

    def _reconcile(self, lws):
        name = lws["metadata"]["name"]
        self._revisions[revision_of(lws)] = lws
        pods = self._api.list("Pod", self._namespace, {NAME: name})
        sets = {made["metadata"]["name"] for made in self._api.list("StatefulSet", self._namespace, {NAME: name})}
        ready = {}  # each ready group's revision
        for leader in (pod for pod in pods if _label(pod, WORKER_INDEX) == "0" and _is_live(pod)):
            number, made_from = _label(leader, GROUP_INDEX), self._revisions[_label(leader, REVISION)]
            group = [pod for pod in pods if _label(pod, GROUP_INDEX) == number]
            self._provide_service(made_from, leader)
            if leader["metadata"]["name"] in sets:
                self._recreate_if_broken(leader, group)
            else:
                self._make_workers(lws, made_from, leader)
            if sum(map(self._is_ready, group)) == made_from["spec"]["leaderWorkerTemplate"]["size"]:
                ready[int(number)] = _label(leader, REVISION)
        self._update_leaders(lws, pods, ready, exists=name in sets)

    def _update_leaders(self, lws, pods, ready, *, exists):
        """A rollout adds the surge, and replaces the groups from the last."""
        name, wanted, revision = lws["metadata"]["name"], lws["spec"]["replicas"], revision_of(lws)
        leaders = [pod for pod in pods if _label(pod, WORKER_INDEX) == "0"]
        old = [pod for pod in leaders if _label(pod, REVISION) != revision]
        replicas, partition = wanted, 0
        if old:
            update = lws["spec"].get("rolloutStrategy", {}).get("rollingUpdateConfiguration", {})
            replicas += update.get("maxSurge", 0)
            partition = _partition(replicas, ready, revision, replicas - wanted + update.get("maxUnavailable", 1))
            partition = min(partition, self._written.get(("partition", name, revision), partition))
            self._written["partition", name, revision] = partition
        made = leaders_of(lws, replicas, partition)
        if not exists:
            self._tenant.create(made)
        elif self._written.get(("spec", name)) != made:
            replacement = [{"op": "replace", "path": "/spec", "value": made["spec"]}]
            self._api.patch("StatefulSet", name, replacement, self._namespace, None, "application/json-patch+json")
        self._written["spec", name] = made
        status = {"replicas": len(leaders), "readyReplicas": len(ready), "updatedReplicas": len(leaders) - len(old)}
        if lws.get("status") != status:
            self._tenant.patch(KIND, name, {"status": status}, "status")

    def _provide_service(self, lws, leader):
        name, selector, owner = leader["spec"]["subdomain"], {NAME: lws["metadata"]["name"]}, lws
        if name == leader["metadata"]["name"]:
            selector, owner = selector | {GROUP_INDEX: _label(leader, GROUP_INDEX)}, leader
        made = service(name, clusterIP="None", publishNotReadyAddresses=True, selector=selector)
        made["metadata"]["ownerReferences"] = [owner_reference(owner)]
        if self._written.get(("service", name)) != made:
            self._written["service", name] = made
            self._tenant.create(made)

    def _make_workers(self, lws, made_from, leader):
        node, key = leader["spec"].get("nodeName"), exclusive_key(lws)
        if made_from["spec"]["leaderWorkerTemplate"]["size"] == 1 or (key and not node):
            return
        if lws["spec"].get("startupPolicy") == "LeaderReady" and not self._is_ready(leader):
            return
        domain = self._api.get("Node", node)["metadata"]["labels"][key] if key else None
        self._tenant.create(workers_of(made_from, leader, domain))

    def _recreate_if_broken(self, leader, group):
        """The default restartPolicy: the loss of a worker deletes its leader, and with that the whole group."""
        name, uid = leader["metadata"]["name"], leader["metadata"]["uid"]
        workers = self._api.get("StatefulSet", name, self._namespace)
        if workers is None or workers["metadata"]["ownerReferences"][0]["uid"] != uid:
            return
        own = (pod for pod in group if pod["metadata"]["ownerReferences"][0]["uid"] == workers["metadata"]["uid"])
        live = {pod["metadata"]["uid"] for pod in own if _is_live(pod)}
        if self._workers.get(uid, set()) - live:
            options = {"propagationPolicy": "Foreground", "preconditions": {"uid": uid}}
            self._api.request("DELETE", self._api.path("Pod", name, self._namespace), options)
        self._workers[uid] = live

    def _is_ready(self, pod):
        is_ready = any((c["type"], c["status"]) == ("Ready", "True") for c in pod["status"].get("conditions", []))
        return is_ready and _is_live(pod) and not self.are_leaders_loading


def _partition(replicas, ready, revision, may_be_down):
    """Every group that is down counts against the allowance, even one that the rollout has yet to reach."""
    waiting = [number for number in range(replicas) if ready.get(number) != revision]
    spare = may_be_down - sum(number not in ready for number in waiting)
    partition = max(waiting, default=-1) + 1
    for number in reversed(range(partition)[-may_be_down:]):
        if number in ready and number in waiting:
            if spare <= 0:
                break
            spare -= 1
        partition = number
    return partition


def _label(pod, key):
    return pod["metadata"]["labels"][key]


def _is_live(pod):
    return "deletionTimestamp" not in pod["metadata"]
