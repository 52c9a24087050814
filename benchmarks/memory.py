"""The servers' memory on a cluster of the largest size that Kubernetes supports."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import row, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import megabytes
from sandbox.api import Object
from sandbox.ports import free_port
from sandbox.processes import Process
from sandbox.waiting import wait_for

_JOB_SIZE, _APP_SIZE = 50, 30


def run(effort: Effort) -> None:
    nodes = max(effort.sizes(500, 5000))
    pods = 30 * nodes
    jobs = pods // 15 // _JOB_SIZE
    title(f"Megabytes (PSS) with {nodes:,} nodes and {pods:,} pods, of which {jobs * _JOB_SIZE:,} are in jobs")
    with rig(manifests.gpu_nodes(nodes)) as bench:
        _fill(bench, nodes, jobs, pods - jobs * _JOB_SIZE)
        servers = {
            "extender": bench.start_extender(),
            "webhook": bench.start_webhook()[0],
            "agent": bench.serve("agent", free_port(), ["--node-name", "n0000"], tls=False),
        }
        synced = {name: megabytes(server) for name, server in servers.items()}
        with _peaks(servers) as peaks:
            _relist(bench, servers["extender"])
        row("", "in step", "peak in a relist")
        for name in servers:
            row(name, synced[name], peaks[name])


def _fill(bench: Rig, nodes: int, jobs: int, others: int) -> None:
    webhook, port = bench.start_webhook()
    bench.admit_through(port)
    bench.wait_for_mutation(True)
    made = (manifests.job(f"job-{n}", _JOB_SIZE, "closeknit", 0, {"nodeName": f"n{n:04}"}) for n in range(jobs))
    bench.create(made)
    wait_for(lambda: all(job["status"].get("active") == _JOB_SIZE for job in bench.api.list("Job")), "the jobs", 900)
    webhook.kill()
    for start in range(0, others, 5000):
        bench.create(_ordinary(number, nodes) for number in range(start, min(others, start + 5000)))


def _ordinary(number: int, nodes: int) -> Object:
    app = f"app-{number // _APP_SIZE}"
    labels = {"app.kubernetes.io/name": app, "app.kubernetes.io/part-of": "shop", "pod-template-hash": f"h{app}"}
    spec = {
        "nodeName": f"n{number % nodes:04}",
        "containers": [manifests.container(f"{100 + number // _APP_SIZE % 50}m")],
    }
    return manifests.pod(f"{app}-7d9f8b6c5d-{number:06}", spec, labels=labels)


def _relist(bench: Rig, extender: Process) -> None:
    """A new API server has no history, so every watch has to start again from a list."""
    bench.namespace()
    bench.cluster.restart_apiserver()
    restarted = time.monotonic()
    wait_for(lambda: "watching Pod: too old resource version" in extender.log.read_text(), "the watch to expire", 600)

    def has_relisted() -> bool:
        """The age is that of the oldest watch on pods, and a quiet one shows life only twice a minute."""
        return time.monotonic() - restarted > bench.metric('closeknit_cache_age_seconds{kind="Pod"}')

    wait_for(has_relisted, "the relist to end", 900)


@contextmanager
def _peaks(servers: dict[str, Process]) -> Iterator[dict[str, int]]:
    peaks, stop = dict.fromkeys(servers, 0), threading.Event()

    def sample() -> None:
        while not stop.wait(0.2):
            peaks.update({name: max(peaks[name], megabytes(server)) for name, server in servers.items()})

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        stop.set()
        sampler.join()
