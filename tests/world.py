"""A cluster around one Ledger, with a clock of its own, for property tests of the decisions.

It plays the controllers, both schedulers and the extender's writers in a seeded order, and the watch lags.
The end-to-end tests hold the same decisions to the real programs.
"""

import dataclasses
import random
from collections import Counter, deque
from itertools import count

from msgspec.structs import replace

from webhook.extender.own_pods import guard_pod, placeholder_pod
from webhook.model import keys
from webhook.model.meta import typed
from webhook.model.objects import Node, Taint
from webhook.model.pods import Pod
from webhook.model.resources import fits, less, total
from webhook.model.workloads import CONTROLLERS, Controller
from webhook.placement.nodes import node_info
from webhook.placement.pods import pod_info
from webhook.scheduling.protocol.responses import Victims
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings

TICK = 0.1
_FIELDS = {
    keys.PLACEMENT_CONDITION: "planned",
    keys.BACKUP_CONDITION: "backed_up",
    keys.REPLACEMENT_CONDITION: "replacement",
}
_UNREACHABLE = (Taint("node.kubernetes.io/unreachable", "", "NoExecute"),)
_ANYWHERE = {"nodeName": "any"}  # placement keeps no record of an ordinary pod until it has a node
_CLASSES = {"": 0, "high": 1000, "closeknit-backup": 10**6, "closeknit-guard": 10**9} | {
    f"p{n}": n for n in range(1000)
}


class World:
    def __init__(self, nodes, seed=0, **settings):
        self.rng = random.Random(seed)
        self.now = 1000.0
        # On odd seeds, jobs are planned ahead as they are on a large cluster.
        self.settings = Settings(**{"namespace": "closeknit", "lookahead_nodes": 1 if seed % 2 else 500} | settings)
        self.nodes = {made["metadata"]["name"]: node_info(typed(made, Node)) for made in nodes}
        self.pods, self.workloads, self.guards = {}, {}, {}
        self.evictions = []
        self.lingering, self.backing_off = set(), set()  # apps whose pods stay Terminating, or are not replaced yet
        self.on_bind = lambda pod: None
        self.is_scheduling = True
        self.pace = None  # the most attempts, and the most status writes, in one tick
        self._serials = count()
        self._retry_at = {}
        self._deaf = set()  # a new annotation does not requeue a pod that only kube-scheduler's own rules refused
        self.restart()

    def monotonic(self):
        return self.now - 900

    def time(self):
        return self.now

    def restart(self):
        self.scheduler = Scheduler(self.settings, self)
        self._watch, self._unwritten = deque(), []
        for node in self.nodes.values():
            self.scheduler.see_node(None, node)
        for _, workload in self.workloads.values():
            self.scheduler.see_workload(None, workload)
        for pod in (*self.pods.values(), *self.guards.values()):
            self.scheduler.see_pod(None, pod)
        self.scheduler.resume()

    def create(self, *manifests):
        for made in manifests:
            name = made["metadata"]["name"]
            source = typed(made | {"metadata": {"name": name, "namespace": "ns", "uid": self._uid()}}, Controller)
            workload = dataclasses.replace(CONTROLLERS[made["kind"]](source), created=self.now)
            self.scheduler.see_workload(self.workloads.get(name, (None, None))[1], workload)
            self.workloads[name] = (made, workload)

    def delete(self, name):
        self.scheduler.see_workload(self.workloads.pop(name)[1], None)
        for pod in self.of(name):
            self._terminate(pod)

    def remove(self, pod):
        """At once, and the watch shows it at once."""
        self._put(pod, None)
        while self._watch:
            self._deliver()

    def set_down(self, name, down=True):
        old = self.nodes[name]
        self.nodes[name] = dataclasses.replace(old, down=down, taints=_UNREACHABLE if down else ())
        self.scheduler.see_node(old, self.nodes[name])
        self._retry_at.clear()

    def of(self, app):
        return [pod for pod in self.pods.values() if pod.labels.get("app") == app and not pod.terminating]

    def nodes_of(self, app):
        return sorted(pod.node for pod in self.of(app) if pod.node)

    def reasons(self, app):
        return {pod.scheduling.planned.reason for pod in self.of(app) if not pod.node and pod.scheduling.planned}

    def free(self, node):
        return less(self.nodes[node].allocatable, total(pod.request for pod in self.pods.values() if pod.node == node))

    def run(self, seconds):
        for _ in range(round(seconds / TICK)):
            self.now += TICK
            actors = [self._control, self._schedule, self._deliver, self._extend, self._reap]
            for actor in self.rng.sample(actors, len(actors)):
                actor()
            self.scheduler.check_invariants()

    def _uid(self):
        return f"uid-{next(self._serials)}"

    def _put(self, old, new):
        if new:
            self.pods[new.uid] = new
        else:
            del self.pods[old.uid]
        self._watch.append((old, new))
        if old and old.node and new is None:
            self._retry_at.clear()

    def _deliver(self):
        for _ in range(self.rng.randint(len(self._watch) // 2, len(self._watch))):
            self.scheduler.see_pod(*self._watch.popleft())

    def land(self, made, node):
        """Another scheduler's pod, which is there at once."""
        meta = made["metadata"] | {"namespace": "ns", "uid": self._uid()}
        self._put(None, pod_info(typed({"metadata": meta, "spec": made["spec"] | {"nodeName": node}}, Pod)))

    def _add_pod(self, raw):
        spec = raw["spec"] | {"priority": _CLASSES[raw["spec"].get("priorityClassName", "")]}
        info = pod_info(typed(raw | {"spec": spec}, Pod)) or pod_info(typed(raw | {"spec": spec | _ANYWHERE}, Pod))
        self._put(None, replace(info, uid=self._uid(), node="", created=self.now))

    def _control(self):
        present = Counter(pod.labels.get("app") for pod in self.pods.values() if not pod.terminating)
        for name, (made, workload) in self.workloads.items():
            if name in self.backing_off:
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
                meta = {"name": pod, "namespace": "ns", "labels": labels, "ownerReferences": [owner]}
                spec = template["spec"] | {"schedulerName": "closeknit" if ours else "default-scheduler"}
                self._add_pod({"metadata": template["metadata"] | meta, "spec": spec})

    def _terminate(self, pod):
        if not pod.terminating:
            self._put(pod, replace(pod, terminating=True) if pod.node else None)

    def _reap(self):
        for pod in list(self.pods.values()):
            if pod.node and self.nodes[pod.node].down and not pod.terminating:
                self._terminate(pod)
            if pod.terminating and pod.labels.get("app") not in self.lingering and self.rng.random() < 0.3:
                self._put(pod, None)

    def _schedule(self):
        if not self.is_scheduling:
            return
        queued = [pod for pod in self.pods.values() if not pod.node and self._retry_at.get(pod.uid, 0) <= self.now]
        queued = [pod for pod in queued if pod.scheduler == "closeknit"] + self._few_rivals(queued)
        for pod in sorted(queued, key=lambda pod: (-pod.priority, self.rng.random()))[: self.pace]:
            if pod.uid in self.pods:
                self._attempt(self.pods[pod.uid])

    def _few_rivals(self, queued):
        """Enough to fill any gap at once, with no time spent on a long queue."""
        rivals = [pod for pod in queued if pod.scheduler != "closeknit"]
        if not rivals:
            return []
        return rivals if any(self._has_room(rivals[0], n) for n in self.nodes if not self.nodes[n].down) else []

    def _has_room(self, pod, node, without=()):
        """As the pod's own scheduler sees it: less the room of its nominated pods."""
        if pod.scheduler == "closeknit":
            others = (
                other for other in self.pods.values() if other.scheduling and not other.node and other.uid != pod.uid
            )
            kept = [o.request for o in others if o.nominated == node and o.priority >= pod.priority]
        else:
            kept = [
                dict(g.request) for g in self.guards if g.node == node and _CLASSES[g.priority_class] >= pod.priority
            ]
        room = total([less(self.free(node), total(kept)), *(victim.request for victim in without)])
        return fits(pod.request, room)

    def _attempt(self, pod):
        rules = pod.scheduling.node_rules if pod.scheduling else None
        usable = [
            name
            for name, node in self.nodes.items()
            if not node.down and not (rules and rules.affinity and not rules.affinity.matches(name, node.labels))
        ]
        offered = [node for node in usable if self._has_room(pod, node)]
        if pod.scheduler != "closeknit":
            if offered:
                self._bind(pod, self.rng.choice(offered))
            return
        passed = self.offer(pod, [pod.nominated]) if pod.nominated in offered else []
        if passed := passed or (self.offer(pod, offered) if offered else []):
            scores = self.scheduler.prioritize(pod, passed) if len(passed) > 1 else {passed[0]: 0}
            self._bind(self.pods[pod.uid], max(passed, key=lambda node: (scores[node], self.rng.random())))
            return
        nominated = self._preempt(pod, [node for node in usable if node not in offered])
        self._retry_at[pod.uid] = self.now + 300
        (self._deaf.discard if offered else self._deaf.add)(pod.uid)
        pod = self.pods[pod.uid]
        if (pod.scheduling.tried, pod.nominated) != (True, nominated):
            self._put(pod, replace(pod, nominated=nominated, scheduling=replace(pod.scheduling, tried=True)))

    def offer(self, pod, nodes):
        response, must_record = self.scheduler.filter(pod, nodes)
        if must_record:
            self._write((pod.uid, keys.PLACEMENT_CONDITION))
        return response.passed

    def _preempt(self, pod, full):
        if pod.priority_class != "high" or not pod.scheduling.preempts:
            return ""
        lower = {node: [o for o in self.pods.values() if o.node == node and o.priority < pod.priority] for node in full}
        if any(other.terminating for other in lower.get(pod.nominated, ())):
            return pod.nominated
        offers = {n: Victims(tuple(o.uid for o in v), 0) for n, v in lower.items() if v and self._has_room(pod, n, v)}
        for node, victims in self.scheduler.preempt(pod, offers).items() if offers else ():
            self._guard(self.scheduler.actions().guards)
            for uid in victims.uids:
                self.evict(self.pods[uid])
            return node
        return ""

    def _bind(self, pod, node):
        assert fits(pod.request, self.free(node)), f"{pod.name} would overcommit {node}"
        self._put(pod, replace(pod, node=node, bound_at=self.now))
        self.on_bind(self.pods[pod.uid])

    def evict(self, pod):
        if not pod.terminating:
            self.evictions.append(pod)
            self._terminate(pod)

    def _write(self, key):
        update = self.scheduler.status_update(key)
        if update and (pod := self.pods.get(key[0])):
            spec = replace(pod.spec, **({_FIELDS[update.topic]: update.record} if update.record else {}))
            if update.wakes and pod.uid not in self._deaf:
                self._retry_at.pop(pod.uid, None)
            nominated = pod.nominated if update.nominated is None else update.nominated
            self._put(pod, replace(pod, nominated=nominated, scheduling=spec))
            self.scheduler.status_written(update)

    def _guard(self, guards):
        for guard in sorted(guards - self.guards.keys()):
            made = guard_pod(guard, "pause", [])
            made["metadata"] |= {"namespace": "closeknit", "uid": self._uid()}
            made["status"] = {"nominatedNodeName": guard.node}
            self.guards[guard] = pod_info(typed(made, Pod))
            self._watch.append((None, self.guards[guard]))

    def _extend(self):
        self.scheduler.step()
        actions = self.scheduler.actions()
        self._guard(actions.guards)
        victims = [order.pod for due in actions.evictions.values() for order in due.victims]
        for pod in filter(None, (self.pods.get(victim.uid) for victim in victims)):
            self.evict(pod)
        for pod in filter(None, (self.pods.get(pod.uid) for pod in actions.removals)):
            self._put(pod, None)
        for order in actions.additions:
            if not any(pod.name == order.name for pod in self.pods.values()):
                made = placeholder_pod(order, "pause", [])
                self._add_pod(made | {"metadata": made["metadata"] | {"namespace": "closeknit"}})
        for pod, node in actions.bindings:
            if pod.uid in self.pods and not self.pods[pod.uid].node:
                self._bind(self.pods[pod.uid], node)
        for guard in self.guards.keys() - actions.guards:
            if guard.name in actions.surplus_guards:
                self._watch.append((self.guards.pop(guard), None))
        self._unwritten = list(dict.fromkeys([*self._unwritten, *self.scheduler.take_stale_statuses()]))
        for _ in self._unwritten[: self.pace]:
            self._write(self._unwritten.pop(0))
