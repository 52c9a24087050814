"""How long /filter takes, called over HTTP as kube-scheduler calls it."""

import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import count
from multiprocessing import get_context
from random import Random

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import percentile, ratios, row, spread, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import pinned
from sandbox.api import Object
from sandbox.nodes import node
from sandbox.ports import LOCALHOST
from sandbox.waiting import wait_for

SITES, SITE_SIZE = 20, 10
UPDATES = 200  # a second
_CALLS, _PAUSE = 1000, 0.005


def planning(effort: Effort) -> None:
    title("Milliseconds for the call that plans a whole job, on nodes that are each used to a random degree")
    sizes = (16, 128, 1024)
    row("", *(f"{size:,} pods" for size in sizes))
    for nodes in effort.sizes(500, 1000, 5000):
        rng, made = Random(nodes), manifests.gpu_nodes(nodes)
        names = [each["metadata"]["name"] for each in made]
        with rig(made) as bench:
            bench.create(_squatter(name, rng.randint(1, 8)) for name in names if rng.random() < 0.8)
            row(
                f"{nodes:,} nodes",
                *(spread([_plan(bench, names, size) for _ in range(effort.rounds)]) for size in sizes),
            )


def backed_up(effort: Effort) -> None:
    title(f"Milliseconds for a delay-bound pod's call, on {SITES * SITE_SIZE} nodes")
    row("", "1,000 backed-up pods", "100", "ratio")
    names = [f"s{site}-{slot}" for site in range(SITES) for slot in range(SITE_SIZE)]
    with rig(node(name, {manifests.RACK: name.partition("-")[0]}, cpu="32", memory="128Gi") for name in names) as bench:
        table = bench.cluster.directory / "delays.csv"
        rows = ([f"s{a}", *(str(1 + 2 * abs(a - b)) for b in range(SITES))] for a in range(SITES))
        table.write_text("\n".join(map(",".join, [["", *(f"s{site}" for site in range(SITES))], *rows])))
        bench.start_extender("--delays", table)
        bench.admit_through(bench.start_webhook()[1])
        bench.wait_for_mutation(True)
        namespace, runs = bench.namespace(), {}
        for first, last in ((0, 100), (100, 1000)):
            bench.start_scheduler("closeknit")
            bounds = ((n, f"node/{names[n * 7 % len(names)]}=5ms") for n in range(first, last))
            bench.create((manifests.delay_bound(f"app-{n}", bound, "500m", "1Gi") for n, bound in bounds), namespace)
            _await_cover(bench, namespace, last)
            bench.cluster.stop_scheduler()
            runs[last] = [_repeated(bench, names, "node/s5-0=5ms") for _ in range(effort.rounds)]
        _compare(runs[1000], runs[100])


def churn(effort: Effort) -> None:
    title(f"Milliseconds for a lone pod's call on 1,000 nodes, with {UPDATES} updates a second to unrelated pods")
    row("", "with updates", "quiet", "ratio")
    made = manifests.gpu_nodes(1000)
    names = [each["metadata"]["name"] for each in made]
    with rig(made) as bench:
        bench.create(_squatter(name, 1) for name in names)
        extender, pods = bench.start_extender(), [f"on-{name}" for name in names]
        own, *rest = sorted(os.sched_getaffinity(0))
        others = [process.pid for process in bench.cluster.processes() if process is not extender]
        _busy_and_quiet(bench, names, pods, effort.rounds)
        if rest:  # as on a real cluster, where the API server makes the updates on another machine
            with pinned([extender.pid], {own}), pinned(others, set(rest)):
                _busy_and_quiet(bench, names, pods, effort.rounds, {own})


def _busy_and_quiet(bench: Rig, names: list[str], pods: list[str], rounds: int, cores: set[int] | None = None) -> None:
    """`cores` are for the caller, which stands for kube-scheduler and so sits beside the extender."""
    busy, quiet, rates = [], [], []
    for _ in range(rounds):
        quiet.append(_repeated(bench, names, None, cores=cores))
        with _updating(bench, pods, os.sched_getaffinity(0) - (cores or set())) as rate:
            busy.append(_repeated(bench, names, None, rest=False, cores=cores))
            rates.append(rate())
    case = "on its own core, " if cores else "sharing all cores, "
    _compare(busy, quiet, case)
    row(f"{case}updates/s", spread(rates))


def _compare(ours: list[list[float]], baseline: list[list[float]], case: str = "") -> None:
    for label, share in (("p50", 0.5), ("p99", 0.99)):
        one, other = ([percentile(times, share) for times in side] for side in (ours, baseline))
        row(case + label, spread(one, 2), spread(other, 2), ratios(one, other))


def _squatter(name: str, gpus: int) -> Object:
    return manifests.pod(f"on-{name}", {"nodeName": name, "containers": [manifests.container(gpus=gpus)]})


def _plan(bench: Rig, names: list[str], size: int) -> float:
    """With a new extender, which has nothing remembered."""
    namespace = bench.namespace()
    bench.create([manifests.job("job", size, "closeknit", 1, {"schedulerName": "closeknit"})], namespace)
    wait_for(lambda: bench.api.list("Job", namespace)[0]["status"].get("active") == size, "the job's pods", 300)
    extender = bench.start_extender()
    pod = bench.api.list("Pod", namespace)[0]
    bench.await_rest()
    milliseconds = _call(HTTPConnection(LOCALHOST, bench.extender_port, timeout=120), _body(pod, names))
    extender.kill()
    bench.clear(namespace)
    return milliseconds


def _repeated(
    bench: Rig, names: list[str], bound: str | None, *, rest: bool = True, cores: set[int] | None = None
) -> list[float]:
    namespace = bench.namespace()
    spec = {"schedulerName": "closeknit", "containers": [manifests.container("500m", "1Gi")]}
    annotations = {"closeknit.io/max-delay": bound} if bound else {}
    body = _body(bench.api.create(manifests.pod("asking", spec, namespace=namespace, annotations=annotations)), names)
    if rest:
        bench.await_rest()
    # In a process of its own, so that it does not wait for the threads that make the updates.
    with ProcessPoolExecutor(1, get_context("spawn")) as caller:
        times = caller.submit(_paced, bench.extender_port, body, cores).result()
    bench.clear(namespace)
    return times


def _paced(port: int, body: bytes, cores: set[int] | None) -> list[float]:
    if cores:
        os.sched_setaffinity(0, cores)
    connection, times = HTTPConnection(LOCALHOST, port, timeout=120), []
    for _ in range(_CALLS):
        times.append(_call(connection, body))
        time.sleep(_PAUSE)
    return times


def _body(pod: Object, names: list[str]) -> bytes:
    pod["metadata"].pop("managedFields", None)
    return json.dumps({"Pod": pod, "Nodes": None, "NodeNames": names}).encode()


def _call(connection: HTTPConnection, body: bytes) -> float:
    start = time.perf_counter()
    connection.request("POST", "/filter", body, {"Content-Type": "application/json"})
    reply = connection.getresponse().read()
    milliseconds = 1000 * (time.perf_counter() - start)
    if not json.loads(reply)["NodeNames"]:
        raise RuntimeError(f"no node passed: {reply[:300]!r}")
    return milliseconds


def _await_cover(bench: Rig, namespace: str, pods: int) -> None:
    def is_covered(pod: Object) -> bool:
        return any(c["type"] == "closeknit.io/BackedUp" and c["status"] == "True" for c in pod["status"]["conditions"])

    bench.await_bindings(namespace, pods, 600)
    bench.await_rest()
    wait_for(lambda: all(map(is_covered, bench.api.list("Pod", namespace))), "every pod to be covered", 300)


@contextmanager
def _updating(bench: Rig, pods: list[str], cores: set[int]) -> Iterator[Callable[[], float]]:
    """Gives a function for the rate so far, as a slow machine's API server does not keep up."""
    stop, start, serials = threading.Event(), time.monotonic(), count()

    def update() -> None:
        os.sched_setaffinity(0, cores)  # of this thread
        while not stop.wait(max(0, start + (serial := next(serials)) / UPDATES - time.monotonic())):
            bench.api.patch(
                "Pod", pods[serial % len(pods)], {"status": {"message": f"{start} {serial}"}}, None, "status"
            )

    threads = [threading.Thread(target=update) for _ in range(12)]
    for thread in threads:
        thread.start()
    try:
        yield lambda: next(serials) / (time.monotonic() - start)
    finally:
        stop.set()
        for thread in threads:
            thread.join()
