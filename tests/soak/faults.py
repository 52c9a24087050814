"""Pods that fail, nodes that go and come back, and servers that are killed."""

import time

from tests.soak.state import OUTAGE
from tests.soak.topology import EDGE, NODES

_MOST_CLOSED_NODES = 5
_UNREACHABLE = [{"key": "node.kubernetes.io/unreachable", "effect": effect} for effect in ("NoSchedule", "NoExecute")]
# Kubernetes removes a deleted Node's pods after about a minute.
_UNTIL_PODS_ARE_COLLECTED = 75


class Faults:
    def __init__(self, cluster, state, report, actions, rng):
        self._cluster, self._api = cluster, cluster.api
        self._state, self._report, self._actions, self._rng = state, report, actions, rng

    def break_pod(self):
        if not (pods := self._state.running()):
            return
        pod = self._rng.choice(pods)
        self._record("pod faults", f"break pod {pod}")
        if self._rng.random() < 0.5:
            self._api.delete("Pod", pod.name, pod.namespace)
        else:
            self._crash(pod)

    def crash_attempt(self):
        """Few pods belong to a job that restarts as a group, so `break_pod` seldom meets one."""
        if pods := [pod for pod in self._state.running() if pod.attempt and pod.owner_kind == "Job"]:
            pod = self._rng.choice(pods)
            self._record("pod faults", f"crash pod {pod}")
            self._crash(pod)

    def _crash(self, pod):
        self._state.crashes[pod.job] += 1
        peers = [peer for peer in self._state.members(pod.job) if peer.node and peer.uid != pod.uid]
        # Tasks that restart together also crash together. A StatefulSet's next pod would have the same name.
        cascade = [peer for peer in peers if pod.attempt and peer.attempt == pod.attempt and peer.owner_kind == "Job"]
        for crashed in (pod, *cascade):
            self._actions.now(self._cluster.finish_pod, crashed.namespace, crashed.name, "Failed")

    def break_node(self):
        name = self._rng.choice(EDGE if self._rng.random() < 0.35 else sorted(NODES))
        how = self._rng.choice(("cordon", "drain", "taint", "delete"))
        if name in self._state.closed_at or len(self._state.closed_at) >= _MOST_CLOSED_NODES:
            return
        self._record("node faults", f"{how} node {name}")
        self._state.faults_at.append(time.monotonic())
        seconds = self._rng.uniform(15, 45)
        if how in ("cordon", "drain"):
            self._api.patch("Node", name, {"spec": {"unschedulable": True}})
            for pod in self._state.on_node(name) if how == "drain" else ():
                self._actions.now(self._evict, pod)
        elif how == "taint":
            self._api.patch("Node", name, {"spec": {"taints": NODES[name]["spec"]["taints"] + _UNREACHABLE}})
        else:
            self._api.delete("Node", name)
            seconds = _UNTIL_PODS_ARE_COLLECTED
        self._state.closed_at[name] = time.monotonic()
        self._actions.after(seconds, self._restore_node, name, how)

    def kill_server(self):
        name = self._rng.choice(("extender", "extender", "webhook", "webhook", "kube-scheduler"))
        containers = self._cluster.containers(name)
        if self._rng.random() < 0.5:
            containers = containers[:1]
        if name != "webhook" and containers:
            now = time.monotonic()
            if now < self._state.scheduler_killed_at + 1.5 * OUTAGE:  # leaves the scheduler some time to work
                return
            self._state.scheduler_killed_at = now
            self._state.faults_at.append(now)
        for container in containers:
            self._record("kills", f"kill {name} of {container.pod}")
            container.kill()

    def _evict(self, pod):
        self._state.drained.add(pod.uid)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
        eviction["deleteOptions"] = {"preconditions": {"uid": pod.uid}}
        self._api.request("POST", self._api.path("Pod", pod.name, pod.namespace) + "/eviction", eviction)

    def _restore_node(self, name, how):
        self._report.log(f"restore node {name}")
        del self._state.closed_at[name]
        if how == "delete":
            self._api.create(NODES[name])
        else:
            self._api.patch("Node", name, {"spec": {"unschedulable": None, "taints": NODES[name]["spec"]["taints"]}})

    def _record(self, counted_as, text):
        self._report.counts[counted_as] += 1
        self._report.log(text)
