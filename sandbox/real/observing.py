"""Waiting for what the demo shows and the tests check: a task's result, and the course of a failover."""

import json
import time
from collections.abc import Callable
from typing import NamedTuple

from sandbox.api import Api, Object
from sandbox.errors import SandboxError
from sandbox.real.cluster import RealCluster
from sandbox.waiting import wait_for


class Failover(NamedTuple):
    """The times are in seconds from the fault."""

    tainted: float
    running: float
    replacement: Object


def result(cluster: RealCluster, pod: Object, timeout: float = 240) -> Object:
    """Waits for an example's task to end, and returns the line of JSON that it printed."""
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]

    def final_phase() -> str | None:
        if not (current := cluster.api.get("Pod", name, namespace)):
            raise SandboxError(f"pod {name} was deleted before it ended")
        phase: str = current["status"]["phase"]
        return phase if phase in ("Succeeded", "Failed") else None

    phase, log = wait_for(final_phase, f"pod {name} to end", timeout), cluster.logs(pod)
    if phase == "Failed":
        raise SandboxError(f"pod {name} failed:\n{log[-3000:]}")
    return printed_result(log)


def printed_result(log: str) -> Object:
    printed = [line for line in log.splitlines() if line.startswith('{"')]
    if len(printed) != 1:
        raise SandboxError(f"a task printed {len(printed)} lines of JSON, and not one:\n{log[-3000:]}")
    values: Object = json.loads(printed[0])
    return values


def is_true(pod: Object, condition: str) -> bool:
    return any(c["type"] == condition and c["status"] == "True" for c in pod["status"].get("conditions", ()))


def backed_up(api: Api, namespace: str, labels: str) -> Object:
    """Waits for a pod that is ready and has backup room."""

    def find() -> Object | None:
        pods = (pod for pod in api.list("Pod", namespace, labels) if "deletionTimestamp" not in pod["metadata"])
        return next((pod for pod in pods if is_true(pod, "Ready") and is_true(pod, "closeknit.io/BackedUp")), None)

    return wait_for(find, f"a pod with {labels} to run and be backed up", 120)


def is_evicting(api: Api, node: str) -> bool:
    taints = (api.get("Node", node) or {})["spec"].get("taints", ())
    return any(taint["effect"] == "NoExecute" for taint in taints)


def failover(api: Api, pod: Object, fault: Callable[[], None]) -> Failover:
    """Brings about a fault of the pod's node, and waits for another pod of its workload to be ready."""
    node, namespace = pod["spec"]["nodeName"], pod["metadata"]["namespace"]

    def replacement() -> Object | None:
        siblings = api.list("Pod", namespace, pod["metadata"]["labels"])
        return next((p for p in siblings if p["spec"].get("nodeName") != node and is_true(p, "Ready")), None)

    fault()
    started = time.monotonic()
    wait_for(lambda: is_evicting(api, node), f"node {node} to be tainted", 120)
    noticed = time.monotonic()
    running = wait_for(replacement, f"pod {pod['metadata']['name']} to be replaced", 120)
    return Failover(noticed - started, time.monotonic() - started, running)
