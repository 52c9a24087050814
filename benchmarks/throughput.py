"""Pods bound per second, beside the stock scheduler with preferred pod affinity, and who used the cores meanwhile."""

import signal
import time
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import narrow_row, ratios, row, spread, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import IDLE, OTHER, cpu_seconds, send_signal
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


class Case(NamedTuple):
    label: str
    is_queued: bool  # the pods are created while the scheduler and the extender are stopped
    are_alike: bool  # otherwise each job asks for another amount of CPU, so that none is planned ahead


_CASES = (Case("queued", True, True), Case("queued, different", True, False), Case("from apply", False, True))


class Run(NamedTuple):
    rate: float
    cpu: dict[str, float]


def run(effort: Effort) -> None:
    for nodes in effort.sizes(1000, 5000):
        with rig(manifests.gpu_nodes(nodes)) as bench:
            port = bench.start_webhook()[1]
            bench.admit_through(port)
            bench.wait_for_mutation(True)
            for case in _CASES:
                title(f"{JOBS} jobs of {SIZE} whole-node pods on {nodes:,} nodes, {case.label}")
                _report(list(zip(*(_round(bench, port, case, n) for n in range(effort.rounds)), strict=True)))


def _report(sides: Sequence[Sequence[Run]]) -> None:
    ours, stock, checked = ([each.rate for each in side] for side in sides)
    row("", "closeknit", "stock, pod affinity", "ratio", "with the checks", "ratio")
    row(
        "Pods bound per second",
        spread(ours),
        spread(stock),
        ratios(ours, stock),
        spread(checked),
        ratios(checked, stock),
    )
    narrow_row("CPU seconds", *_USERS.values())
    for name, runs in zip(("closeknit", "stock", "with checks"), sides, strict=True):
        narrow_row(name, *(f"{median(each.cpu.get(user, 0) for each in runs):.1f}" for user in _USERS))


def _round(bench: Rig, webhook_port: int, case: Case, number: int) -> tuple[Run, Run, Run]:
    """The baseline is in the middle, and the other two swap places in each round."""

    def checked() -> Run:
        with bench.checking(webhook_port):
            return _timed(bench, "closeknit", case)

    if number % 2:
        third, second, first = checked(), _timed(bench, "preferred", case), _timed(bench, "closeknit", case)
        return first, second, third
    return _timed(bench, "closeknit", case), _timed(bench, "preferred", case), checked()


def _timed(bench: Rig, placer: str, case: Case) -> Run:
    extenders = [bench.start_extender()] if placer == "closeknit" else []
    namespace, scheduler = bench.namespace(), bench.start_scheduler(placer)
    cpus = (4000 if case.are_alike else 4000 + number for number in range(JOBS))
    jobs = [manifests.job(f"job-{number}", SIZE, placer, cpu=f"{cpu}m") for number, cpu in enumerate(cpus)]
    if case.is_queued:
        send_signal([scheduler, *extenders], signal.SIGSTOP)
        bench.create(jobs, namespace)
        wait_for(lambda: _active(bench, namespace) == JOBS * SIZE, "the pods to be created", 300)
    bench.await_rest()
    with cpu_seconds(bench.cluster.processes()) as used:
        start = time.perf_counter()
        if case.is_queued:
            send_signal([*extenders, scheduler], signal.SIGCONT)
        else:
            bench.create(jobs, namespace)
        seconds = bench.await_bindings(namespace, JOBS * SIZE) - start
    bench.cluster.stop_scheduler()
    for extender in extenders:
        extender.kill()
    bench.clear(namespace)
    return Run(JOBS * SIZE / seconds, used)


def _active(bench: Rig, namespace: str) -> int:
    return sum(job["status"].get("active", 0) for job in bench.api.list("Job", namespace))
