"""One large job whose pods claim their GPUs through DRA, beside the stock scheduler with preferred pod affinity."""

import signal
import time
from collections.abc import Iterator

from benchmarks import manifests
from benchmarks.effort import Effort
from benchmarks.report import row, spread, title
from benchmarks.rig import Rig, rig
from benchmarks.usage import send_signal
from sandbox.api import Object
from sandbox.waiting import wait_for

_PODS, _NODES, _GPUS = 256, 128, 8
_DRIVER = "gpu.example.com"
_CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}


def run(effort: Effort) -> None:
    title(f"A job of {_PODS} pods that each claim a GPU, on {_NODES} nodes of {_GPUS}. Two racks suffice")
    row("", "seconds to bind", "full passes", "racks")
    nodes = manifests.gpu_nodes(_NODES, gpus=0)
    with rig(nodes) as bench:
        bench.create(_supply(nodes))
        bench.admit_through(bench.start_webhook()[1])
        bench.wait_for_mutation(True)
        bench.start_extender()
        for label, is_queued in (("queued", True), ("from apply", False)):
            for placer in ("closeknit", "preferred"):
                seconds, passes, racks = zip(
                    *(_round(bench, placer, is_queued) for _ in range(effort.rounds)), strict=True
                )
                shown = spread(passes) if placer == "closeknit" else "each pod"
                row(f"{label}, {placer}", spread(seconds, 1), shown, spread(racks))


def _round(bench: Rig, placer: str, is_queued: bool) -> tuple[float, float, int]:
    namespace, scheduler = bench.namespace(), bench.start_scheduler(placer)
    request = {"name": "gpu", "exactly": {"deviceClassName": _DRIVER}}
    bench.create([_object("ResourceClaimTemplate", "gpu", {"spec": {"devices": {"requests": [request]}}})], namespace)
    job = manifests.job("job", _PODS, placer, gpus=0, spec=_CLAIMS)
    before = bench.metric("closeknit_full_passes_total")
    if is_queued:
        send_signal([scheduler], signal.SIGSTOP)
        bench.create([job], namespace)
        wait_for(lambda: len(bench.api.list("ResourceClaim", namespace)) == _PODS, "the claims", 300)
    bench.await_rest()
    start = time.perf_counter()
    if is_queued:
        send_signal([scheduler], signal.SIGCONT)
    else:
        bench.create([job], namespace)
    seconds = bench.await_bindings(namespace, _PODS) - start
    rack_of = {node["metadata"]["name"]: node["metadata"]["labels"][manifests.RACK] for node in bench.api.list("Node")}
    racks = {rack_of[pod["spec"]["nodeName"]] for pod in bench.api.list("Pod", namespace)}
    bench.cluster.stop_scheduler()
    bench.clear(namespace)
    wait_for(lambda: not bench.api.list("ResourceClaim", namespace), "the claims to go", 300)
    return seconds, bench.metric("closeknit_full_passes_total") - before, len(racks)


def _supply(nodes: list[Object]) -> Iterator[Object]:
    yield _object("DeviceClass", _DRIVER, {"selectors": [{"cel": {"expression": f"device.driver == '{_DRIVER}'"}}]})
    devices = [{"name": f"gpu-{number}"} for number in range(_GPUS)]
    for name in (node["metadata"]["name"] for node in nodes):
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        yield _object("ResourceSlice", name, {"driver": _DRIVER, "nodeName": name, "pool": pool, "devices": devices})


def _object(kind: str, name: str, spec: Object) -> Object:
    return {"apiVersion": "resource.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
