"""PriorityClasses and LimitRanges, from which the API server fills in a new pod."""

from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Object, Wire
from webhook.model.pods import Container, Pod, Requirements
from webhook.model.quantity import Quantity


class PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False
    preemption_policy: str = ""


class _Limits(Wire, frozen=True):
    type: str = ""
    max: dict[str, Quantity] = {}
    min: dict[str, Quantity] = {}
    default: dict[str, Quantity] = {}
    default_request: dict[str, Quantity] = {}


class _LimitRangeSpec(Wire, frozen=True):
    limits: tuple[_Limits, ...] = ()


class LimitRange(Object, frozen=True):
    spec: _LimitRangeSpec = _LimitRangeSpec()


BUILT_IN_CLASSES = {
    "system-cluster-critical": PriorityClass(value=2_000_000_000),
    "system-node-critical": PriorityClass(value=2_000_001_000),
    keys.PLACEHOLDER_CLASS: PriorityClass(value=1_000_000_000, preemption_policy="Never"),
    keys.GUARD_CLASS: PriorityClass(value=999_999_999, preemption_policy="Never"),
    keys.STAND_IN_CLASS: PriorityClass(value=-1, preemption_policy="Never"),
}


def priority_class(name: str, classes: Mapping[str, PriorityClass]) -> PriorityClass | None:
    """The class of a pod that names this one, or none."""
    if name:
        return classes.get(name) or BUILT_IN_CLASSES.get(name)
    return min((each for each in classes.values() if each.global_default), key=lambda each: each.value, default=None)


def with_defaults(template: Pod, ranges: Iterable[LimitRange], classes: Mapping[str, PriorityClass]) -> Pod:
    """The pod that the API server makes of a template, as far as its resources and its priority go."""
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    for item in (item for found in ranges for item in found.spec.limits if item.type == "Container"):
        limits = item.max | item.default | limits
        requests = item.min | item.max | item.default | item.default_request | requests

    def filled(container: Container) -> Container:
        own = container.resources  # its own limit comes before a LimitRange's default request
        return replace(container, resources=Requirements(requests | own.limits | own.requests, limits | own.limits))

    spec = template.spec
    containers, init_containers = tuple(map(filled, spec.containers)), tuple(map(filled, spec.init_containers))
    spec = replace(spec, containers=containers, init_containers=init_containers)
    if chosen := priority_class(spec.priority_class_name, classes):
        name = spec.priority_class_name or chosen.metadata.name
        spec = replace(spec, priority=chosen.value, priority_class_name=name)
    return replace(template, spec=spec)
