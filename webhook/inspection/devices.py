"""A cluster's DRA objects."""

from collections.abc import Sequence

from webhook.inspection.reader import Reader
from webhook.model.devices import DeviceClass, DeviceObject, ResourceClaim, ResourceClaimTemplate, ResourceSlice
from webhook.model.pods import Pod
from webhook.placement.devices.objects import DeviceObjectInfo, device_object_info


def read_devices(reader: Reader, pods: Sequence[Pod], fallback: str) -> list[DeviceObjectInfo]:
    """Most clusters have none, so a user who may not list them is told only if a pod has a claim."""
    loss = "DRA devices are not counted"
    if any(pod.spec.resource_claims or pod.status.extended_resource_claim_status for pod in pods):
        classes = reader.want("DeviceClass", DeviceClass, loss=loss)
    else:
        classes = reader.peek("DeviceClass", DeviceClass) or []
    if not classes:
        return []
    found: list[DeviceObject] = [*classes, *reader.want("ResourceSlice", ResourceSlice, loss=loss)]
    loss = "some DRA devices that are in use count as free"
    found += reader.want("ResourceClaim", ResourceClaim, "", fallback, loss=loss)
    found += reader.want("ResourceClaimTemplate", ResourceClaimTemplate, "", fallback, loss=loss)
    return list(map(device_object_info, found))
