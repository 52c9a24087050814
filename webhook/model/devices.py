"""The objects of Dynamic Resource Allocation (resource.k8s.io/v1), as far as they decide where a pod fits."""

import re
from typing import NamedTuple

from webhook.model.meta import Object, Wire
from webhook.model.pods import Present
from webhook.model.quantity import Quantity
from webhook.model.selectors import NodeSelector

API_VERSION = "resource.k8s.io/v1"
# Followed by a DeviceClass's name, it is the extended resource that every class has.
CLASS_PREFIX = "deviceclass.resource.kubernetes.io/"
_ALL, _SELECTOR = "all of a node's", "selector "
_RESOURCE = re.compile(rf"{re.escape(CLASS_PREFIX)}(\S+)(?: \(({_ALL})?(?:, )?(?:{_SELECTOR}(\w+))?\))?")


class DeviceResource(NamedTuple):
    """The resource under which claimed devices are counted. Amounts are keyed by name, so the name says it all."""

    device_class: str
    selector: str = ""  # a digest
    takes_all: bool = False

    @property
    def name(self) -> str:
        words = [_ALL] if self.takes_all else []
        if self.selector:
            words.append(_SELECTOR + self.selector)
        name = CLASS_PREFIX + self.device_class
        return f"{name} ({', '.join(words)})" if words else name

    @classmethod
    def named(cls, name: str) -> "DeviceResource | None":
        match = _RESOURCE.fullmatch(name)
        return cls(match[1], match[3] or "", bool(match[2])) if match else None


class _Cel(Wire, frozen=True):
    expression: str = ""


class DeviceSelector(Wire, frozen=True):
    cel: _Cel = _Cel()


class _ClassSpec(Wire, frozen=True):
    selectors: tuple[DeviceSelector, ...] = ()
    extended_resource_name: str = ""


class DeviceClass(Object, frozen=True):
    spec: _ClassSpec = _ClassSpec()


class Attribute(Wire, frozen=True, rename={"number": "int", "truth": "bool"}):
    string: str | None = None
    number: int | None = None
    truth: bool | None = None
    version: str | None = None


class _Capacity(Wire, frozen=True):
    value: Quantity = 0


class _DeviceTaint(Wire, frozen=True):
    effect: str = ""


class Device(Wire, frozen=True):
    name: str = ""
    attributes: dict[str, Attribute] = {}
    capacity: dict[str, _Capacity] = {}
    node_name: str = ""
    taints: tuple[_DeviceTaint, ...] = ()
    consumes_counters: tuple[Present, ...] = ()
    allow_multiple_allocations: bool = False


class _Pool(Wire, frozen=True):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 1


class _SliceSpec(Wire, frozen=True):
    driver: str = ""
    pool: _Pool = _Pool()
    node_name: str = ""
    devices: tuple[Device, ...] = ()


class ResourceSlice(Object, frozen=True):
    spec: _SliceSpec = _SliceSpec()


class ExactRequest(Wire, frozen=True):
    device_class_name: str = ""
    selectors: tuple[DeviceSelector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: int = 1
    admin_access: bool = False
    tolerations: tuple[Present, ...] = ()
    capacity: Present | None = None


class _Request(Wire, frozen=True):
    name: str = ""
    exactly: ExactRequest | None = None
    first_available: tuple[ExactRequest, ...] = ()


class DeviceClaim(Wire, frozen=True):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[Present, ...] = ()


class _ClaimSpec(Wire, frozen=True):
    devices: DeviceClaim = DeviceClaim()


class _Result(Wire, frozen=True):
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool = False


class _Results(Wire, frozen=True):
    results: tuple[_Result, ...] = ()


class _Allocation(Wire, frozen=True):
    devices: _Results = _Results()
    node_selector: NodeSelector | None = None


class _ClaimStatus(Wire, frozen=True):
    allocation: _Allocation = _Allocation()


class ResourceClaim(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()
    status: _ClaimStatus = _ClaimStatus()

    @property
    def node(self) -> str:
        """The node whose own devices it was allocated."""
        selector = self.status.allocation.node_selector
        for term in selector.node_selector_terms if selector else ():
            for field in term.match_fields:
                if field.operator == "In" and len(field.values) == 1:
                    return field.values[0]
        return ""


class _TemplateSpec(Wire, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class ResourceClaimTemplate(Object, frozen=True):
    spec: _TemplateSpec = _TemplateSpec()


DeviceObject = DeviceClass | ResourceSlice | ResourceClaim | ResourceClaimTemplate
KINDS: dict[str, type[DeviceObject]] = {
    "DeviceClass": DeviceClass,
    "ResourceSlice": ResourceSlice,
    "ResourceClaim": ResourceClaim,
    "ResourceClaimTemplate": ResourceClaimTemplate,
}
