"""A small job's time to bind behind a backlog, on the real control plane, beside the stock scheduler."""

import time
from collections.abc import Iterator
from itertools import count
from statistics import median

from benchmarks import manifests
from benchmarks.bounded.backlog import waiting_job
from benchmarks.effort import Effort
from benchmarks.report import row, spread, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import cpu_seconds
from sandbox.api import Object
from sandbox.waiting import wait_for

# Nodes, and waiting jobs. At ten times the larger size, kube-scheduler would try 8,000 pods on 5,000 nodes each round.
_SIZES = ((50, 10), (500, 100))
_HIGH = {"priorityClassName": "high"}
_serials = count()


def run(effort: Effort) -> None:
    title("Seconds from creating a one-pod job to its binding, just after a pod of lower priority has ended")
    row("", "behind the backlog", "with none", "kube-scheduler CPU", "extender CPU")
    for nodes, jobs in effort.sizes(*_SIZES):
        made = manifests.gpu_nodes(nodes)
        with rig(made) as bench:
            bench.api.create({"kind": "PriorityClass", "metadata": {"name": "high"}, "value": 100})
            names = [each["metadata"]["name"] for each in made]
            bench.create(_bound(f"gpus-{name}", name, 8, _HIGH) for name in names)
            bench.create(_bound(f"small-{name}", name, 0, {}) for name in names)
            bench.admit_through(bench.start_webhook()[1])
            bench.wait_for_mutation(True)
            bench.start_extender()
            ending = (f"small-{name}" for name in names)
            for placer in ("closeknit", "stock"):
                row(f"{nodes:,} nodes, {jobs:,} jobs, {placer}", *_compare(bench, placer, jobs, ending, effort.rounds))


def _compare(bench: Rig, placer: str, jobs: int, ending: Iterator[str], rounds: int) -> list[str]:
    bench.start_scheduler(placer)
    _timed(bench, placer, next(ending))  # the first call fills caches
    alone = [_timed(bench, placer, next(ending))[0] for _ in range(rounds)]
    namespace = bench.namespace()
    bench.create((waiting_job(number, placer, _HIGH) for number in range(jobs)), namespace)
    wait_for(lambda: bench.api.list("Job", namespace)[-1]["status"].get("active") == 8, "the backlog's pods", 1800)
    wait_for(lambda: _tried(bench, namespace) == 8 * jobs, "kube-scheduler to try them all", 1800)
    behind, used = zip(*(_timed(bench, placer, next(ending)) for _ in range(rounds)), strict=True)
    bench.cluster.stop_scheduler()
    bench.clear(namespace)
    cpu = [f"{median(each.get(name, 0) for each in used):.2f}" for name in ("kube-scheduler", "extender")]
    return [spread(behind, 2), spread(alone, 2), *cpu]


def _timed(bench: Rig, placer: str, ending: str) -> tuple[float, dict[str, float]]:
    namespace = bench.namespace()
    bench.await_rest()
    with cpu_seconds(bench.cluster.processes()) as used:
        bench.api.request("DELETE", bench.api.path("Pod", ending, "default") + "?gracePeriodSeconds=0")
        start = time.perf_counter()
        bench.create([manifests.job(f"small-{next(_serials)}", 1, placer, gpus=0, cpu="1")], namespace)
        seconds = bench.await_bindings(namespace, 1, timeout=1800) - start
    return seconds, used


def _tried(bench: Rig, namespace: str) -> int:
    bench.await_rest()
    conditions = (each for pod in bench.api.list("Pod", namespace) for each in pod["status"].get("conditions", ()))
    return sum(condition["type"] == "PodScheduled" for condition in conditions)


def _bound(name: str, node: str, gpus: int, spec: Object) -> Object:
    return manifests.pod(name, {"nodeName": node, "containers": [manifests.container("100m", "128Mi", gpus)], **spec})
