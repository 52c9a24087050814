"""Manifests of DRA objects, as NVIDIA's driver writes them."""

from tests.builders import GPU
from webhook.model.devices import KINDS
from webhook.model.meta import typed
from webhook.placement.devices.objects import device_object_info

API_VERSION = "resource.k8s.io/v1"
DRIVER = "gpu.nvidia.com"
CLASS_RESOURCE = f"deviceclass.resource.kubernetes.io/{DRIVER}"


def info(made, **metadata):
    return device_object_info(typed(made | {"metadata": made["metadata"] | metadata}, KINDS[made["kind"]]))


def attribute(name):
    return f"device.attributes['{DRIVER}'].{name}"


def of_model(model):
    return f"{attribute('productName')} == '{model}'"


def device_class(name=DRIVER, *, extended=False, selectors=()):
    expressions = [f"device.driver == '{DRIVER}' && {attribute('type')} == 'gpu'", *selectors]
    spec = {"selectors": _selectors(expressions)} | ({"extendedResourceName": GPU} if extended else {})
    return {"apiVersion": API_VERSION, "kind": "DeviceClass", "metadata": {"name": name}, "spec": spec}


def gpu(name, model="H100", **extra):
    attributes = {
        "type": {"string": "gpu"},
        "productName": {"string": model},
        "uuid": {"string": name},
        "driverVersion": {"version": "570.86.15"},
    }
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": "80Gi"}}} | extra


def resource_slice(node, devices, *, name=None, generation=1, count=1, model="H100"):
    """`devices` is their number, or their manifests."""
    if isinstance(devices, int):
        devices = [gpu(f"gpu-{number}", model) for number in range(devices)]
    pool = {"name": node or "shared", "generation": generation, "resourceSliceCount": count}
    spec = {"driver": DRIVER, "pool": pool, "devices": devices} | ({"nodeName": node} if node else {"allNodes": True})
    return {
        "apiVersion": API_VERSION,
        "kind": "ResourceSlice",
        "metadata": {"name": name or pool["name"]},
        "spec": spec,
    }


def slices(nodes, devices, **options):
    return [resource_slice(node["metadata"]["name"], devices, **options) for node in nodes]


def claim_spec(count=1, selectors=(), device_class=DRIVER, constraints=(), **exactly):
    exactly = {"deviceClassName": device_class, "selectors": _selectors(selectors)} | exactly
    request = {"name": "gpu", "exactly": ({"allocationMode": "All"} if count == "All" else {"count": count}) | exactly}
    return {"devices": {"requests": [request], "constraints": list(constraints)}}


def claim_template(name="gpu", count=1, **options):
    spec = {"spec": claim_spec(count, **options)}
    return {"apiVersion": API_VERSION, "kind": "ResourceClaimTemplate", "metadata": {"name": name}, "spec": spec}


def allocated_claim(name, node, devices, *, owner=None, admin_access=False, **options):
    results = [{"driver": DRIVER, "pool": node, "device": device, "adminAccess": admin_access} for device in devices]
    on_node = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]}
    owners = [{"apiVersion": "v1", "kind": "Pod", "name": owner, "uid": owner, "controller": True}] if owner else []
    return {
        "apiVersion": API_VERSION,
        "kind": "ResourceClaim",
        "metadata": {"name": name, "ownerReferences": owners},
        "spec": claim_spec(**{"count": len(devices)} | options),
        "status": {"allocation": {"devices": {"results": results}, "nodeSelector": on_node}},
    }


def claiming(template="gpu", **spec):
    """A part of a pod's spec."""
    return {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": template}]} | spec


def _selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


_MEMORY = f"device.capacity['{DRIVER}'].memory"
# Each with its answer for `gpu`.
SELECTORS = {
    of_model("H100"): True,
    of_model("L4"): False,
    f"{attribute('productName')}.lowerAscii().matches('^.*h100.*$')": True,
    attribute("productName") + r".matches('^H\\d+$')": True,
    f"{attribute('productName')} in ['A100', 'L4']": False,
    f"{_MEMORY}.isGreaterThan(quantity('40Gi'))": True,
    f"{_MEMORY}.compareTo(quantity('81920Mi')) == 0": True,
    f"{_MEMORY} == quantity('80Gi')": True,
    f"{_MEMORY}.isLessThan(quantity('80G'))": False,
    f"{attribute('driverVersion')}.isGreaterThan(semver('570.9.0'))": True,
    f"{attribute('driverVersion')}.isLessThan(semver('570.86.15-rc.1'))": False,
    f"{attribute('driverVersion')}.major() == 570": True,
    f"has({attribute('mig')})": False,
    "has(device.attributes['other.example.com'].model)": False,
    f"'{DRIVER}' in device.attributes && 'uuid' in device.attributes['{DRIVER}']": True,
    f"device.attributes['{DRIVER}'].?mig.orValue('no') == 'no'": True,
    f"cel.bind(own, device.attributes['{DRIVER}'], own.type == 'gpu' && own.productName != 'H100')": False,
}
