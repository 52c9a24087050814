"""A small job that fits, behind many that do not, while pods end."""

from collections.abc import Iterator
from itertools import count
from statistics import median
from typing import NamedTuple

from benchmarks import manifests
from benchmarks.bounded.rig import Rig, annotated, plain
from benchmarks.effort import Effort
from benchmarks.report import ratios, row, spread, title
from sandbox.api import Object
from webhook.placement.pods import PodInfo

_SIZES = ((500, 100), (5000, 1000))  # nodes, and waiting jobs
_SMALL_PODS = 10  # of lower priority, on each node
_HIGH = {"priority": 100}
_TRIES = 9


class _Figures(NamedTuple):
    call: float  # the small job's /filter call, with the longest wait for the lock that it could have had
    background: float  # for one pod that ends


def run(effort: Effort) -> None:
    title("Milliseconds of CPU to place a one-pod job behind a backlog. No two waiting jobs ask for the same")
    row("Nodes, jobs", "behind the backlog", "with none", "ratio", "for each pod ending")
    for nodes, jobs in effort.sizes(*_SIZES):
        ours, baseline = _Scene(nodes, jobs), _Scene(nodes, 0)
        for label, ends_task in (("small pods end", False), ("tasks end", True)):
            pairs = [(ours.measure(ends_task), baseline.measure(ends_task)) for _ in range(effort.rounds)]
            behind, alone = ([1000 * side.call for side in sides] for sides in zip(*pairs, strict=True))
            background = [1000 * figures.background for figures, _ in pairs]
            cells = spread(behind, 1), spread(alone, 1), ratios(behind, alone), spread(background, 1)
            row(f"{nodes:,}, {jobs:,}, {label}", *cells)


def waiting_job(number: int, placer: str, spec: Object) -> Object:
    made = manifests.job(f"waits-{number:04}", 8, placer, spec=spec, cpu=f"{4000 + number}m")
    return annotated(made, {"within": "rack"}) if placer == "closeknit" else made


class _Scene:
    """Every GPU is taken. The waiting jobs each need 8 whole nodes in one rack, and may evict the small pods."""

    def __init__(self, nodes: int, jobs: int) -> None:
        self._rig = rig = Rig(manifests.gpu_nodes(nodes))
        self._names = names = list(rig.nodes)
        self._serials = count()
        running = [rig.job(manifests.job(f"on-{name}", 1, "closeknit", spec=_HIGH), [name])[0] for name in names]
        self._tasks: Iterator[PodInfo] = (pod for start in range(7) for pod in running[start::16])  # no rack gets 8
        small = [rig.pod(f"{name}-{n}", plain("100m"), name, "web") for n in range(_SMALL_PODS) for name in names]
        self._small = iter(small)
        for number in range(jobs):
            rig.job(waiting_job(number, "closeknit", _HIGH), is_tried=True)
        rig.settle()
        rig.settle()

    def measure(self, ends_task: bool) -> _Figures:
        tries = [self._try(next(self._tasks if ends_task else self._small)) for _ in range(_TRIES)]
        return _Figures(*map(median, zip(*tries, strict=True)))

    def _try(self, ending: PodInfo) -> _Figures:
        rig, scheduler = self._rig, self._rig.scheduler
        (pod,) = rig.job(manifests.job(f"small-{next(self._serials)}", 1, "closeknit", gpus=0, cpu="1"))
        if ending.job:
            scheduler.see_workload(rig.workloads.pop(ending.job.name), None)
        scheduler.see_pod(ending, None)
        ahead = rig.timed(scheduler.step)
        rig.skip(1.1)  # waiting jobs pause for a second after a pod ends
        passed: list[str] = []
        call = rig.timed(lambda: passed.extend(scheduler.filter(pod, self._names)[0].passed))
        rig.bind(pod, passed[0])
        rest = rig.timed(lambda: rig.settle(0))
        return _Figures(call.total + max(ahead.longest_lock, rest.longest_lock), ahead.total + rest.total)
