"""Pods bound per second, beside the stock scheduler with preferred pod affinity, and who used the cores meanwhile."""

import os
import signal
import time
from statistics import median
from typing import NamedTuple

from benchmarks import manifests
from benchmarks.report import narrow_row, ratios, row, spread, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import IDLE, OTHER, cpu_seconds
from sandbox.waiting import wait_for

JOBS, SIZE = 40, 16

_USERS = {
    "kube-apiserver": "API server",
    "etcd": "etcd",
    "kube-scheduler": "scheduler",
    "kube-controller-manager": "controllers",
    "extender": "extender",
    "webhook": "webhook",
    OTHER: "other",
    IDLE: "idle",
}


class Run(NamedTuple):
    rate: float
    cpu: dict[str, float]


def run(sizes: tuple[int, ...], rounds: int) -> None:
    title(f"Pods bound per second: {JOBS} jobs of {SIZE} pods, each pod a whole node")
    row("", "closeknit", "stock, pod affinity", "ratio", "with the checks", "ratio")
    cases = {}
    for nodes in sizes:
        with rig(manifests.gpu_nodes(nodes)) as bench:
            port = bench.start_webhook()[1]
            bench.admit_through(port)
            bench.wait_for_mutation(True)
            for label, queued in (("queued", True), ("from apply", False)):
                case = f"{nodes:,} nodes, {label}"
                cases[case] = list(zip(*(_round(bench, port, queued) for _ in range(rounds)), strict=True))
                ours, stock, checked = ([each.rate for each in side] for side in cases[case])
                row(case, spread(ours), spread(stock), ratios(ours, stock), spread(checked), ratios(checked, stock))
    for case, sides in cases.items():
        title(f"CPU seconds, {case}")
        narrow_row("", *_USERS.values())
        for name, runs in zip(("closeknit", "stock", "with checks"), sides, strict=True):
            narrow_row(name, *(f"{median(each.cpu.get(user, 0) for each in runs):.1f}" for user in _USERS))


def _round(bench: Rig, webhook_port: int, queued: bool) -> tuple[Run, Run, Run]:
    ours, stock = _timed(bench, "closeknit", queued), _timed(bench, "preferred", queued)
    with bench.checking(webhook_port):
        return ours, stock, _timed(bench, "closeknit", queued)


def _timed(bench: Rig, placer: str, queued: bool) -> Run:
    """`queued` creates the pods while the scheduler is stopped. closeknit plans nothing until that first calls it."""
    extender = bench.start_extender() if placer == "closeknit" else None
    namespace, scheduler = bench.namespace(), bench.start_scheduler(placer)
    jobs = [manifests.job(f"job-{number}", SIZE, placer) for number in range(JOBS)]
    if queued:
        os.kill(scheduler.pid, signal.SIGSTOP)
        bench.create(jobs, namespace)
        wait_for(lambda: _active(bench, namespace) == JOBS * SIZE, "the pods to be created", 300)
    bench.await_rest()
    with cpu_seconds(bench.cluster.processes()) as used:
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
    return Run(JOBS * SIZE / seconds, used)


def _active(bench: Rig, namespace: str) -> int:
    return sum(job["status"].get("active", 0) for job in bench.api.list("Job", namespace))
