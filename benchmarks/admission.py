"""Pod creation through the API server, beside a Flask webhook that does nothing."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks import manifests
from benchmarks.report import percentile, ratios, row, spread, title
from benchmarks.rig import Rig, rig
from sandbox import probes
from sandbox.api import Object
from sandbox.paths import REPOSITORY
from sandbox.ports import LOCALHOST, free_port

PODS = 1000
CLIENTS = 8


def run(rounds: int) -> None:
    title(f"Milliseconds to create a pod, {PODS:,} pods from {CLIENTS} clients")
    row("", "closeknit", "do-nothing webhook", "ratio")
    with rig() as bench:
        idle = _start_idle_webhook(bench)
        for size in (20, 100, PODS):
            runs = [(_with_closeknit(bench, size), _burst(bench, size, idle, False)) for _ in range(rounds)]
            for label, share in (("p50", 0.5), ("p99", 0.99)):
                ours, baseline = ([percentile(times, share) for times in side] for side in zip(*runs, strict=True))
                row(f"jobs of {size:,}, {label}", spread(ours, 1), spread(baseline, 1), ratios(ours, baseline))


def _start_idle_webhook(bench: Rig) -> int:
    port, (certificate, key) = free_port(), bench.tls_files
    flags = [
        "--threads=16",
        "--keep-alive=120",
        f"--certfile={certificate}",
        f"--keyfile={key}",
        f"--chdir={REPOSITORY}",
    ]
    argv = [sys.executable, "-m", "gunicorn", f"--bind={LOCALHOST}:{port}", *flags, "benchmarks.idle_webhook:app"]
    bench.cluster.spawn("idle-webhook", argv).wait_until(lambda: probes.answers(LOCALHOST, port, "/readyz", tls=True))
    return port


def _with_closeknit(bench: Rig, size: int) -> list[float]:
    """It runs only for its own turn, as it would otherwise watch the baseline's pods."""
    webhook, port = bench.start_webhook()
    try:
        return _burst(bench, size, port, True)
    finally:
        webhook.kill()


def _burst(bench: Rig, size: int, port: int, mutates: bool) -> list[float]:
    """Stands in for the Job controller, so that each call can be timed."""
    bench.admit_through(port)
    bench.wait_for_mutation(mutates)
    namespace, pods = bench.namespace(), []
    for number in range(PODS // size):
        job = manifests.job(f"job-{number}", size, "closeknit")
        job["spec"]["managedBy"] = "example.com/benchmark"
        job["metadata"]["namespace"] = namespace
        made = bench.api.create(job)
        pods += [_task(made, index) for index in range(size)]

    def timed(pod: Object) -> float:
        start = time.perf_counter()
        bench.api.create(pod)
        return 1000 * (time.perf_counter() - start)

    bench.await_rest()
    with ThreadPoolExecutor(CLIENTS) as pool:
        times = list(pool.map(timed, pods))
    bench.clear(namespace)
    return times


def _task(job: Object, index: int) -> Object:
    meta, template = job["metadata"], job["spec"]["template"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"], "controller": True}
    return manifests.pod(
        f"{meta['name']}-{index}",
        template["spec"] | {"hostname": f"{meta['name']}-{index}"},
        namespace=meta["namespace"],
        labels=template["metadata"]["labels"],
        annotations={"batch.kubernetes.io/job-completion-index": str(index)},
        ownerReferences=[owner],
    )
