"""Pod creation through the API server, beside a Flask webhook that does nothing, and one that only replays a patch.

The second shows what the API server itself spends on a pod that has its variables.
"""

import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from typing import NamedTuple

import urllib3

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import percentile, ratios, row, spread, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import cpu_seconds
from sandbox import probes
from sandbox.api import Object
from sandbox.paths import REPOSITORY
from sandbox.ports import LOCALHOST, free_port

PODS = 1000
CLIENTS = 8


class Burst(NamedTuple):
    times: list[float]
    cpu: dict[str, float]  # seconds


def run(effort: Effort) -> None:
    title(f"Milliseconds to create a pod, {PODS:,} pods from {CLIENTS} clients")
    row("", "closeknit", "do-nothing", "ratio", "ratio to replay")
    with rig() as bench:
        idle = _start_idle_webhook(bench)
        _round(bench, 100, idle)  # warms the API server up
        sides = {}
        for size in effort.sizes(20, 100, PODS):
            sides[size] = list(zip(*(_round(bench, size, idle) for _ in range(effort.rounds)), strict=True))
            for label, share in (("p50", 0.5), ("p99", 0.99)):
                ours, nothing, replay = ([percentile(each.times, share) for each in side] for side in sides[size])
                figures = spread(ours, 1), spread(nothing, 1), ratios(ours, nothing), ratios(ours, replay)
                row(f"jobs of {size:,}, {label}", *figures)
    title("Milliseconds of CPU for each pod: the API server with etcd, and the webhook")
    row("", "closeknit", "do-nothing", "replay")
    for size, bursts in sides.items():
        row(f"jobs of {size:,}", *map(_costs, bursts))


def _costs(bursts: Sequence[Burst]) -> str:
    def milliseconds(*names: str) -> float:
        return median(sum(each.cpu.get(name, 0) for name in names) for each in bursts) * 1000 / PODS

    return f"{milliseconds('kube-apiserver', 'etcd'):.1f} + {milliseconds('webhook', 'idle-webhook'):.1f}"


def _round(bench: Rig, size: int, idle: int) -> tuple[Burst, Burst, Burst]:
    """closeknit runs only for its own turn, as it would otherwise watch the baselines' pods."""
    webhook, port = bench.start_webhook()
    bench.admit_through(port)
    bench.wait_for_mutation(True)
    pods = _tasks(bench, size)
    review = {"apiVersion": "admission.k8s.io/v1", "request": {"uid": "sample", "object": pods[0]}}
    answer = _send(bench, "POST", port, "/mutate", review).json()["response"]
    bursts = [_burst(bench, pods)]
    webhook.kill()
    bench.admit_through(idle)
    bench.wait_for_mutation(False)
    for patch in ({}, {"patchType": answer["patchType"], "patch": answer["patch"]}):
        _send(bench, "PUT", idle, "/patch", patch)
        bursts.append(_burst(bench, _tasks(bench, size)))
    return bursts[0], bursts[1], bursts[2]


def _start_idle_webhook(bench: Rig) -> int:
    port, (certificate, key) = free_port(), bench.tls_files
    flags = [f"--bind={LOCALHOST}:{port}", f"--certfile={certificate}", f"--keyfile={key}", f"--chdir={REPOSITORY}"]
    argv = [sys.executable, "-m", "gunicorn", "--threads=16", "--keep-alive=120", *flags, "benchmarks.idle_webhook:app"]
    bench.cluster.spawn("idle-webhook", argv).wait_until(lambda: probes.answers(LOCALHOST, port, "/readyz", tls=True))
    return port


def _send(bench: Rig, method: str, port: int, path: str, body: Object) -> urllib3.BaseHTTPResponse:
    with urllib3.HTTPSConnectionPool(LOCALHOST, port, ca_certs=str(bench.ca)) as pool:
        return pool.request(method, path, json=body)


def _tasks(bench: Rig, size: int) -> list[Object]:
    """The benchmark stands in for the Job controller, so that it can time each call."""
    namespace, pods = bench.namespace(), []
    for number in range(PODS // size):
        job = manifests.job(f"job-{number}", size, "closeknit")
        job["spec"]["managedBy"] = "example.com/benchmark"
        job["metadata"]["namespace"] = namespace
        made = bench.api.create(job)
        pods += [_task(made, index) for index in range(size)]
    return pods


def _burst(bench: Rig, pods: list[Object]) -> Burst:
    def timed(pod: Object) -> float:
        start = time.perf_counter()
        bench.api.create(pod)
        return 1000 * (time.perf_counter() - start)

    bench.await_rest()
    with cpu_seconds(bench.cluster.processes()) as used, ThreadPoolExecutor(CLIENTS) as pool:
        times = list(pool.map(timed, pods))
    bench.clear(pods[0]["metadata"]["namespace"])
    return Burst(times, used)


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
