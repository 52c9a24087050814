"""The time from a crash until all of a job's tasks have nodes again, with the whole chart installed."""

import time

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import row, spread, title
from benchmarks.usage import cpu_seconds
from sandbox import pod_status
from sandbox.api import Object
from sandbox.cluster import Cluster
from sandbox.waiting import wait_for
from webhook.model import keys

_SIZES = (16, 512)
_TIMEOUT = 600


def run(effort: Effort) -> None:
    title("Seconds from a crash until all tasks are bound again, with no grace period")
    row("", "restart", "first start", "kube-apiserver CPU", "failures counted")
    with Cluster() as cluster:
        cluster.add_nodes(manifests.gpu_nodes(max(_SIZES) // 8))
        cluster.install()
        for size in effort.sizes(*_SIZES):
            starts, restarts, cpu, counted = zip(*(_round(cluster, size) for _ in range(effort.rounds)), strict=True)
            row(f"{size} tasks", spread(restarts, 1), spread(starts, 1), spread(cpu, 1), sum(counted))


def _round(cluster: Cluster, size: int) -> tuple[float, float, float, int]:
    api, job = cluster.api, manifests.job("train", size, "closeknit", gpus=1)
    job["spec"]["template"]["metadata"]["annotations"] = {keys.RESTART: "job"}

    def status() -> Object:
        return (api.get("Job", "train", "default") or {}).get("status") or {}

    version, start = _version(cluster), time.perf_counter()
    api.create(job)
    first, started = _await_bindings(cluster, version, size, "0"), time.perf_counter() - start
    wait_for(lambda: status().get("ready") == size, "the job to run", _TIMEOUT)

    pod, version = api.get("Pod", first, "default"), _version(cluster)
    assert pod is not None
    with cpu_seconds(cluster.processes()) as used:
        start = time.perf_counter()
        pod_status.write(api, pod, pod_status.finished(pod, "Failed"))
        _await_bindings(cluster, version, size, "1")
        restarted = time.perf_counter() - start
    wait_for(lambda: status().get("ready") == size, "the job to run again", _TIMEOUT)
    counted = status().get("failed", 0)
    api.delete("Job", "train", "default")
    wait_for(lambda: not api.request("GET", _pods(cluster) + "?limit=1")["items"], "the pods to go", _TIMEOUT)
    return started, restarted, used["kube-apiserver"], counted


def _await_bindings(cluster: Cluster, version: str, size: int, attempt: str) -> str:
    """Returns the name of one pod. The watch shows each only from its binding until it runs."""
    selector, bound = "spec.nodeName!=,status.phase=Pending", set()
    query = {"fieldSelector": selector, "allowWatchBookmarks": "true", "timeoutSeconds": "60"}
    deadline = time.monotonic() + _TIMEOUT
    while time.monotonic() < deadline:  # a busy API server ends a watch that falls behind
        for event in cluster.api.watch(_pods(cluster), resourceVersion=version, **query):
            meta = event["object"]["metadata"]
            version = meta["resourceVersion"]
            if meta.get("annotations", {}).get(keys.ATTEMPT) == attempt:
                bound.add(meta["name"])
            if len(bound) == size:
                return str(meta["name"])
    raise TimeoutError(f"only {len(bound)} of {size} pods were bound in {_TIMEOUT} s")


def _version(cluster: Cluster) -> str:
    return str(cluster.api.request("GET", _pods(cluster) + "?limit=1")["metadata"]["resourceVersion"])


def _pods(cluster: Cluster) -> str:
    return cluster.api.path("Pod", None, "default")
