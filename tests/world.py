"""The simulator as the scheduling tests drive it: in a seeded order, with a watch that lags and writes that can fail.

It adds the controllers, the kubelets and kube-scheduler's queue. The end-to-end tests hold the same decisions to the
real programs.
"""

import dataclasses
import random
from collections import Counter, deque
from contextlib import suppress
from itertools import count
from unittest.mock import patch

from msgspec.structs import replace

from tests.device_support import info
from webhook.cluster.client import ApiError
from webhook.extender.verbs import filter_pod
from webhook.model import keys
from webhook.model.defaults import PriorityClass
from webhook.model.measurements import NodeDelay, Report
from webhook.model.meta import typed
from webhook.model.objects import DisruptionBudget, Node, Service, Taint
from webhook.model.workloads import CONTROLLERS, Controller
from webhook.placement.cover import solver
from webhook.placement.devices.index import DeviceIndex
from webhook.placement.nodes import node_info
from webhook.scheduling.settings import Settings
from webhook.simulator import world as stored
from webhook.simulator.api import ApiServer
from webhook.simulator.kube_scheduler import KubeScheduler
from webhook.simulator.replica import Replica, SimulatedClock

TICK = 0.1
_UNREACHABLE = (Taint("node.kubernetes.io/unreachable", "", "NoExecute"),)
_CLASSES = {"high": PriorityClass(value=1000)} | {f"p{n}": PriorityClass(value=n) for n in range(1000)}


class FaultyApi(ApiServer):
    """Each of the extender's writes is noted, and `fault(verb, name)` may return a status for it to fail with."""

    def __init__(self, *args):
        super().__init__(*args)
        self.fault = lambda verb, name: None
        self.writes = []

    def create(self, path, body, *, dry_run=False):
        resource = path.rpartition("/")[2]
        self._admit("create" if resource == "pods" else resource, body["metadata"]["name"], dry_run)
        super().create(path, body, dry_run=dry_run)

    def patch(self, path, body, content_type):
        self._admit("status", path.split("/")[-2])
        super().patch(path, body, content_type)

    def delete(self, path, options=None):
        self._admit("delete", path.rpartition("/")[2])
        super().delete(path, options)

    def _admit(self, verb, name, dry_run=False):
        self.writes.append((f"dry {verb}" if dry_run else verb, name))
        if status := self.fault(verb, name):
            raise ApiError(status, "not allowed here")


class SeededKubeScheduler(KubeScheduler):
    def __init__(self, api, nodes, rng):
        super().__init__(api, nodes)
        self.best = lambda pod, nodes: rng.choice(nodes)


class World:
    def __init__(self, nodes, seed=0, devices=(), **settings):
        """`devices` are manifests of DRA objects."""
        self.rng = random.Random(seed)
        self.clock = SimulatedClock(epoch=900, elapsed=100)
        # On odd seeds, jobs are planned ahead as they are on a large cluster.
        self.settings = Settings(**{"namespace": "closeknit", "lookahead_nodes": 1 if seed % 2 else 500} | settings)
        self._stored = stored.World(0, nodes={made["metadata"]["name"]: typed(made, Node) for made in nodes})
        self._stored.devices += (info(made, namespace="ns") for made in devices)
        self.api = FaultyApi(self.settings.namespace, _CLASSES, self.clock, DeviceIndex(self._stored.devices))
        counted = (self.api.devices.node(node_info(node)) for node in self._stored.nodes.values())
        self._kube = SeededKubeScheduler(self.api, counted, self.rng)
        self.api.watchers.append(self._see_pod)
        self.nodes, self.free = self._kube.cache.nodes, self._kube.usage.free
        self.pods, self.guards, self.workloads = {}, {}, {}  # by UID, by name and by name
        self.evictions = []
        self.lingering, self.backing_off = set(), set()  # apps whose pods stay Terminating, or are not replaced yet
        self.on_bind = lambda pod: None
        self.is_scheduling = self.is_evicting = self.is_watching = True
        self.is_tolerating = False  # if so, pods stay on a node that is down, and cannot finish terminating there
        self.pace = None  # the most attempts, and the most status writes, in one tick
        self.extender = None  # the replica that kube-scheduler calls
        self._unseen = {}  # for each replica, the changes that its watch on pods has yet to show
        self._serials = count()
        self._retry_at = {}
        self._deaf = set()  # a new annotation does not requeue a pod that only kube-scheduler's own rules refused
        self._is_deleting = False
        self.restart()

    # The extenders.

    @property
    def scheduler(self):
        return self.extender.scheduler

    def add_standby(self):
        replica = Replica(self._stored, self.api, self.settings, self.clock)
        self._unseen[replica] = deque()
        return replica

    def hand_over(self, replica):
        if self.extender:
            self.extender.has_lease = False
        self.extender = replica
        replica.take_lease()

    def restart(self):
        self._unseen.pop(self.extender, None)
        self.hand_over(self.add_standby())

    def offer(self, pod, nodes):
        return filter_pod(pod, nodes, self.scheduler, self.extender.executor).passed

    # What users and nodes do.

    def create(self, *manifests):
        for made in manifests:
            name, kind = made["metadata"]["name"], made["kind"]
            namespace = made["metadata"].get("namespace", "ns")
            made = made | {"metadata": {"name": name, "namespace": namespace, "uid": f"{name}-{next(self._serials)}"}}
            if kind == "Service":
                self._stored.services["ns", name] = service = typed(made, Service)
                self._tell("see_service", "ns", name, service)
            elif kind == "PodDisruptionBudget":
                self._stored.budgets["ns", name] = budget = typed(made, DisruptionBudget)
                self._tell("see_budget", "ns", name, budget)
            elif kind == "NodeDelay":
                report = Report.of(typed(made, NodeDelay))._replace(measured_at=self.now)
                self._stored.reports[name] = report
                self._tell("see_node_delay", name, report)
            else:
                workload = dataclasses.replace(CONTROLLERS[kind](typed(made, Controller)), created=self.now)
                self._stored.workloads[workload.ref] = workload
                self._tell("see_workload", self.workloads.get(name, (None, None))[1], workload)
                self.workloads[name] = (made, workload)

    def set_workload(self, workload):
        """One whose pods the test makes itself."""
        self._stored.workloads[workload.ref] = workload
        self._tell("see_workload", None, workload)

    def delete(self, name):
        _, workload = self.workloads.pop(name)
        del self._stored.workloads[workload.ref]
        self._tell("see_workload", workload, None)
        self._delete_pods(self.of(name))

    def evict(self, pod):
        self.api.terminate(pod.uid)

    def remove(self, pod):
        """At once, and the watch shows it at once."""
        self.api.remove(pod.uid)
        self.catch_up()

    def bind(self, pod, node):
        """At once, and the watch shows it at once."""
        self.api.bind(pod.uid, node)
        self.catch_up()

    def catch_up(self):
        while any(self._unseen.values()):
            self._deliver()

    def land(self, made, node):
        """Another scheduler's pod, which is there at once."""
        self.api.add(made | {"spec": made["spec"] | {"nodeName": node}}, "ns")

    def set_down(self, name, down=True):
        self._change_node(name, taints=_UNREACHABLE if down else ())

    def cordon(self, name, cordoned=True):
        self._change_node(name, unschedulable=cordoned)

    def restart_pods(self, app):
        """As a rollout or `kubectl delete` does."""
        self._delete_pods(self.of(app))

    def drain(self, name):
        self.cordon(name)
        self.run(0.3)
        self._delete_pods(list(self._kube.usage.bound(name)))

    def set_node(self, made, *, retries=True):
        """Adds or replaces a node. With `retries`, kube-scheduler tries every waiting pod again."""
        self._put_node(typed(made, Node))
        if retries:
            self._retry_at.clear()

    def _change_node(self, name, **spec):
        node = self._stored.nodes[name]
        self._put_node(replace(node, spec=replace(node.spec, **spec)))
        self._retry_at.clear()

    def _put_node(self, node):
        name = node.metadata.name
        old, self._stored.nodes[name] = self.nodes.get(name), node
        self._kube.cache.set_node(name, self.api.devices.node(node_info(node)))
        self._tell("see_node", old, self.nodes[name])

    # What tests look at.

    def of(self, app):
        return [pod for pod in self.pods.values() if pod.labels.get("app") == app and not pod.terminating]

    def nodes_of(self, app):
        return sorted(pod.node for pod in self.of(app) if pod.node)

    def reasons(self, app):
        return {pod.scheduling.planned.reason for pod in self.of(app) if not pod.node and pod.scheduling.planned}

    # Time.

    @property
    def now(self):
        return self.clock.time()

    @now.setter
    def now(self, later):
        self.clock.elapsed += later - self.now

    # The search for the least backup room would take most of the time. How well it does has tests of its own.
    @patch.multiple(solver, _STEPS=1000, _STEPS_PER_NEWCOMER=200)
    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.clock.elapsed += TICK
            actors = [self._control, self._schedule, self._deliver, self._extend, self._reap]
            self.rng.shuffle(actors)
            for actor in actors:
                actor()

    def _tell(self, call, *args):
        for replica in self._unseen:
            getattr(replica.scheduler, call)(*args)

    def _see_pod(self, old, new):
        for unseen in self._unseen.values():
            unseen.append((old, new))
        pod = new or old
        index, key = (self.guards, pod.name) if pod.labels.get(keys.COMPONENT) == keys.GUARD else (self.pods, pod.uid)
        if new is None:
            del index[key]
            if old.node:
                self._retry_at.clear()
            return
        index[key] = new
        if old and new.node and not old.node:
            self.on_bind(new)
        if old and new.terminating and not old.terminating and not self._is_deleting:
            self.evictions.append(old)

    def _deliver(self):
        for replica, unseen in self._unseen.items() if self.is_watching else ():
            for _ in range(self.rng.randint(len(unseen) // 2, len(unseen))):
                replica.scheduler.see_pod(*unseen.popleft())

    def _extend(self):
        for replica in self._unseen:
            replica.decide()
            executor = replica.executor
            while executor.stand_ins.run_next():
                pass
            while executor.pods.run_next() or (self.is_evicting and executor.evictions.run_next()):
                pass
            for _ in count() if self.pace is None else range(self.pace):
                if not executor.statuses.run_next():
                    break

    def _control(self):
        present = Counter(pod.labels.get("app") for pod in self.pods.values() if not pod.terminating)
        for name, (made, workload) in self.workloads.items():
            if name in self.backing_off or present[name] >= workload.wanted:
                continue
            if workload.ref.kind == "StatefulSet":
                taken = {pod.name for pod in self.pods.values()}
                names = [f"{name}-{n}" for n in range(workload.wanted) if f"{name}-{n}" not in taken]
                owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": name, "controller": True}
            else:
                names = [f"{name}-{next(self._serials)}" for _ in range(workload.wanted - present[name])]
                owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{name}-h", "controller": True}
            template = made["spec"]["template"]
            labels = template["metadata"]["labels"] | {"pod-template-hash": "h"}
            ours = any(key.startswith("closeknit.io/") for key in (*labels, *template["metadata"]["annotations"]))
            for pod in names[: self.rng.randint(1, 4)]:
                meta = template["metadata"] | {"name": pod, "labels": labels, "ownerReferences": [owner]}
                spec = template["spec"] | {"schedulerName": "closeknit" if ours else "default-scheduler"}
                self.api.add({"metadata": meta, "spec": spec}, workload.ref.namespace)

    def _delete_pods(self, pods):
        self._is_deleting = True
        for pod in pods:
            self.api.terminate(pod.uid)
        self._is_deleting = False

    def _reap(self):
        down = self._kube.cache.down
        if not self.is_tolerating:
            self._delete_pods([pod for node in sorted(down) for pod in self._kube.usage.bound(node)])
        for uid in list(self.api.terminating):
            pod = self.pods[uid]
            stays = pod.labels.get("app") in self.lingering or (self.is_tolerating and pod.node in down)
            if not stays and self.rng.random() < 0.3:
                self.api.remove(uid)

    def _schedule(self):
        for uid in self.api.woken - self._deaf:
            self._retry_at.pop(uid, None)
        self.api.woken.clear()
        if not (self.is_scheduling and self.extender.has_lease):
            return
        now, pending = self.clock.elapsed, self._kube.pending
        queued = [pod for pod in pending.values() if self._retry_at.get(pod.uid, 0) <= now]
        ours = [pod for pod in queued if pod.scheduler == "closeknit"]
        rivals = [pod for pod in queued if pod.scheduler != "closeknit"]
        if rivals and not self._candidates(rivals[0]):  # no time is spent on a long queue
            rivals = [pod for pod in rivals if pod.priority > 0]
        for pod in sorted(ours + rivals, key=lambda pod: (-pod.priority, self.rng.random()))[: self.pace]:
            with suppress(ApiError):  # kube-scheduler tries again after an extender's error
                self._attempt(pending[pod.uid])

    def _candidates(self, pod):
        return self._kube.candidates(pod, self.api.pods[pod.uid])

    def _attempt(self, pod):
        self._kube.attempt(pod, self.extender)
        if pod.scheduler == "closeknit" and (pod := self._kube.pending.get(pod.uid)):
            self._retry_at[pod.uid] = self.clock.elapsed + 300
            self.api.woken.discard(pod.uid)
            (self._deaf.discard if self._candidates(pod) else self._deaf.add)(pod.uid)
