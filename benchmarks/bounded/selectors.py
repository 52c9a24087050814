"""How long the first pod with a new DRA selector keeps the extender from answering."""

from benchmarks import manifests
from benchmarks.bounded.rig import Rig
from benchmarks.effort import Effort
from benchmarks.report import row, spread, title
from sandbox.api import Object
from webhook.model.devices import KINDS
from webhook.model.meta import typed
from webhook.placement.devices.objects import device_object_info

_DRIVER, _GPUS = "gpu.example.com", 8
_ATTRIBUTES = f"device.attributes['{_DRIVER}']"
# Each round fills in its number, so that the selector is new.
_SELECTORS = {
    "by model": _ATTRIBUTES + ".model != 'm%d'",
    "by each device's own UUID": _ATTRIBUTES + ".uuid != 'u%d'",
    "by a pattern on the UUID": _ATTRIBUTES + ".uuid.matches('(.*-)*[0-9a-z]+%d?$')",
}


def run(effort: Effort) -> None:
    title(f"Milliseconds with the lock held, for the first pod that has a new selector. Each node has {_GPUS} devices")
    for nodes in effort.sizes(500, 5000):
        rig = Rig(manifests.gpu_nodes(nodes, gpus=0))
        _show(rig, "DeviceClass", _DRIVER, {"selectors": [{"cel": {"expression": f"device.driver == '{_DRIVER}'"}}]})
        for node in rig.nodes:
            _show(rig, "ResourceSlice", node, _slice(node))
        for number, (label, selector) in enumerate(_SELECTORS.items()):
            times = [_first_pod(rig, f"job-{number}-{n}", selector % n) for n in range(effort.rounds)]
            row(f"{nodes:,} nodes, {label}", spread(times))


def _first_pod(rig: Rig, name: str, selector: str) -> float:
    request = {"name": "gpu", "exactly": {"deviceClassName": _DRIVER, "selectors": [{"cel": {"expression": selector}}]}}
    claims = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]}

    def arrive() -> None:
        _show(rig, "ResourceClaimTemplate", name, {"spec": {"devices": {"requests": [request]}}})
        rig.job(manifests.job(name, 1, "closeknit", gpus=0, spec=claims))

    return 1000 * rig.timed(arrive).longest_lock


def _slice(node: str) -> Object:
    devices = [
        {"name": f"gpu-{n}", "attributes": {"model": {"string": "H100"}, "uuid": {"string": f"{node}-{n}"}}}
        for n in range(_GPUS)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    return {"driver": _DRIVER, "nodeName": node, "pool": pool, "devices": devices}


def _show(rig: Rig, kind: str, name: str, spec: Object) -> None:
    namespace = "default" if kind == "ResourceClaimTemplate" else ""
    made = {"metadata": {"name": name, "namespace": namespace}, "spec": spec}
    rig.scheduler.see_device_object(None, device_object_info(typed(made, KINDS[kind])))
