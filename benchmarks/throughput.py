"""Pods bound per second, beside the stock scheduler with preferred pod affinity."""

import os
import signal
import time

from benchmarks import manifests
from benchmarks.report import ratios, row, spread, title
from benchmarks.rig import Rig, rig
from sandbox.waiting import wait_for

JOBS, SIZE = 40, 16
PLACERS = ("closeknit", "preferred")


def run(sizes: tuple[int, ...], rounds: int) -> None:
    title(f"Pods bound per second: {JOBS} jobs of {SIZE} pods, each pod a whole node")
    row("", "closeknit", "stock, pod affinity", "ratio")
    for nodes in sizes:
        with rig(manifests.gpu_nodes(nodes)) as bench:
            bench.admit_through(bench.start_webhook()[1])
            bench.wait_for_mutation(True)
            for label, queued in (("queued", True), ("from apply", False)):
                rates = [[rate(bench, placer, queued) for placer in PLACERS] for _ in range(rounds)]
                ours, stock = zip(*rates, strict=True)
                row(f"{nodes:,} nodes, {label}", spread(ours), spread(stock), ratios(ours, stock))


def rate(bench: Rig, placer: str, queued: bool) -> float:
    """`queued` creates the pods while the scheduler is stopped. closeknit plans nothing until that first calls it."""
    extender = bench.start_extender() if placer == "closeknit" else None
    namespace, scheduler = bench.namespace(), bench.start_scheduler(placer)
    jobs = [manifests.job(f"job-{number}", SIZE, placer) for number in range(JOBS)]
    if queued:
        os.kill(scheduler.pid, signal.SIGSTOP)
        bench.create(jobs, namespace)
        wait_for(lambda: _active(bench, namespace) == JOBS * SIZE, "the pods to be created", 300)
    bench.await_rest()
    start = time.perf_counter()
    if queued:
        os.kill(scheduler.pid, signal.SIGCONT)
    else:
        bench.create(jobs, namespace)
    seconds = bench.await_bindings(namespace, JOBS * SIZE) - start
    bench.cluster.stop_scheduler()
    if extender:
        extender.kill()
    bench.clear(namespace)
    return JOBS * SIZE / seconds


def _active(bench: Rig, namespace: str) -> int:
    return sum(job["status"].get("active", 0) for job in bench.api.list("Job", namespace))
