"""What placement keeps of DeviceClasses, ResourceSlices, ResourceClaims and their templates."""

import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from webhook.model import names
from webhook.model.devices import (
    Attribute,
    Device,
    DeviceClaim,
    DeviceClass,
    DeviceObject,
    DeviceResource,
    DeviceSelector,
    ResourceClaim,
    ResourceSlice,
)
from webhook.model.quantity import NANO, nanos

DeviceId = tuple[str, str, str]  # driver, pool and name


class Version(NamedTuple):
    text: str


Value = str | int | float | bool | Version


class DeviceInfo(NamedTuple):
    id: DeviceId
    node: str  # empty if several nodes can use it
    attributes: Mapping[str, Value]  # by name, with or without its domain
    capacity: Mapping[str, float]
    is_tainted: bool
    is_partition: bool
    is_shareable: bool


class Selection(NamedTuple):
    """The devices that a request may be given."""

    device_class: str
    selectors: tuple[str, ...] = ()
    takes_all: bool = False  # it needs every one of them on its node, which then counts as one

    @property
    def is_plain(self) -> bool:
        return not (self.selectors or self.takes_all)

    @property
    def resource(self) -> str:
        return _resource(self)


Requests = tuple[tuple[Selection, int], ...]  # each with its count


class Demand(NamedTuple):
    """What one claim asks for."""

    requests: Requests
    unmodelled: tuple[str, ...]
    written: DeviceClaim = DeviceClaim()


class ClassInfo(NamedTuple):
    name: str
    selectors: tuple[str, ...]
    extended_resource: str
    created: float


class SliceInfo(NamedTuple):
    name: str
    pool: tuple[str, str]  # with its driver
    generation: int
    slice_count: int
    devices: tuple[DeviceInfo, ...]


class TemplateInfo(NamedTuple):
    namespace: str
    name: str
    demand: Demand


class ClaimInfo(NamedTuple):
    namespace: str
    name: str
    demand: Demand
    owner: str  # the UID of the pod that it was made for, whose request counts it
    node: str
    devices: tuple[DeviceId, ...]


DeviceObjectInfo = ClassInfo | SliceInfo | TemplateInfo | ClaimInfo


def device_object_info(source: DeviceObject) -> DeviceObjectInfo:
    meta = source.metadata
    if isinstance(source, DeviceClass):
        return ClassInfo(
            meta.name, _expressions(source.spec.selectors), source.spec.extended_resource_name, meta.created
        )
    if isinstance(source, ResourceSlice):
        spec, pool = source.spec, (sys.intern(source.spec.driver), source.spec.pool.name)
        devices = tuple(_device_info(device, pool, spec.node_name) for device in spec.devices)
        return SliceInfo(meta.name, pool, spec.pool.generation, spec.pool.resource_slice_count, devices)
    if isinstance(source, ResourceClaim):
        results = source.status.allocation.devices.results
        taken = tuple((sys.intern(each.driver), each.pool, each.device) for each in results if not each.admin_access)
        owner = meta.controller.uid if meta.controller and meta.controller.kind == "Pod" else ""
        return ClaimInfo(meta.namespace, meta.name, _demand(source.spec.devices), owner, source.node, taken)
    return TemplateInfo(meta.namespace, meta.name, _demand(source.spec.spec.devices))


@lru_cache(maxsize=1024)  # the claims of one template share the answer
def _demand(claim: DeviceClaim) -> Demand:
    requests, unmodelled = [], {"constraints between devices"} if claim.constraints else set()
    for request in claim.requests:
        exact = request.exactly
        if exact is None:
            unmodelled.add("firstAvailable device requests")
        elif exact.admin_access:
            unmodelled.add("admin access to devices")
        elif exact.tolerations:
            unmodelled.add("tolerations of device taints")
        else:
            takes_all = exact.allocation_mode == "All"
            selection = Selection(exact.device_class_name, _expressions(exact.selectors), takes_all)
            requests.append((selection, 1 if takes_all else exact.count))
        if exact and exact.capacity:
            unmodelled.add("requests for a part of a device")
    return Demand(tuple(requests), tuple(sorted(unmodelled)), claim)


def _expressions(selectors: tuple[DeviceSelector, ...]) -> tuple[str, ...]:
    return tuple(selector.cel.expression for selector in selectors)


@lru_cache(maxsize=1024)
def _resource(selection: Selection) -> str:
    selector = names.digest(selection.selectors, 12) if selection.selectors else ""
    return DeviceResource(selection.device_class, selector, selection.takes_all).name


def _device_info(device: Device, pool: tuple[str, str], node: str) -> DeviceInfo:
    return DeviceInfo(
        id=(*pool, sys.intern(device.name)),
        node=sys.intern(node or device.node_name),
        attributes={sys.intern(name): _value(attribute) for name, attribute in device.attributes.items()},
        capacity={sys.intern(name): nanos(each.value) / NANO for name, each in device.capacity.items()},
        is_tainted=any(taint.effect in ("NoSchedule", "NoExecute") for taint in device.taints),
        is_partition=bool(device.consumes_counters),
        is_shareable=device.allow_multiple_allocations,
    )


@lru_cache(maxsize=1024)  # most attributes are the same on every device
def _value(attribute: Attribute) -> Value:
    if attribute.version is not None:
        return Version(attribute.version)
    if attribute.number is not None:
        return attribute.number
    if attribute.truth is not None:
        return attribute.truth
    return attribute.string or ""
