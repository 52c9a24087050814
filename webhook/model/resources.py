"""Amounts of resources, counted as kube-scheduler counts them."""

import re
from collections.abc import Iterable, Mapping

from webhook.model.devices import CLASS_PREFIX, DeviceResource
from webhook.model.pods import Container, ContainerStatus, Pod
from webhook.model.quantity import Quantity, nanos, scheduler_units, written
from webhook.model.refusal import Refusal

# Resource name to millicores or whole units.
Resources = Mapping[str, int]

_HUGE = "hugepages-"
_GPU = re.compile(r".+/gpu|nvidia\.com/(mig-.+|gpu\.shared)|gpu\.intel\.com/(i915|xe)")
_GPU_CLASS = re.compile(re.escape(CLASS_PREFIX) + r"(gpu|mig)\b\S*")
_RESOURCE = re.compile(r"cpu|memory|pods|ephemeral-storage|hugepages-\w+|\S+/\S+")


def total(amounts: Iterable[Resources]) -> dict[str, int]:
    result: dict[str, int] = {}
    for amount in amounts:
        add(result, amount)
    return result


def largest(amounts: Iterable[Resources]) -> dict[str, int]:
    """The greatest amount of each resource."""
    result: dict[str, int] = {}
    for amount in amounts:
        for resource, units in amount.items():
            result[resource] = max(result.get(resource, 0), units)
    return result


def add(into: dict[str, int], amount: Resources, times: int = 1) -> None:
    for resource, units in amount.items():
        into[resource] = into.get(resource, 0) + units * times


def less(amount: Resources, taken: Resources) -> dict[str, int]:
    result = dict(amount)
    add(result, taken, -1)
    return result


def lacking(wanted: Resources, present: Resources) -> dict[str, int]:
    return {resource: units for resource, units in less(wanted, present).items() if units > 0}


def described(amount: Resources) -> str:
    """The amounts as text, without the `pods` resource."""
    rest, claimed = dict(amount), []
    for name, units in sorted(amount.items()):
        if (devices := DeviceResource.named(name)) is None:
            continue
        kind, _, domain = devices.device_class.partition(".")
        # Claimed devices are also counted under their class, or under its extended resource, as in nvidia.com/gpu.
        whole = f"{domain}/{kind}" if f"{domain}/{kind}" in amount else CLASS_PREFIX + devices.device_class
        if name != whole and rest.get(whole, 0) >= units:
            add(rest, {name: units, whole: units}, -1)
            words = f"all of a node's {whole}" if devices.takes_all else f"{whole} {units}"
            claimed.append(words + (" from a claim with selectors" if devices.selector else " from a claim"))
    listed = ((name, units) for name, units in sorted(rest.items()) if name != "pods" and (units or not amount[name]))
    return ", ".join([*(f"{name} {written(name, units)}" for name, units in listed), *claimed])


def gpus(amounts: Resources) -> int:
    """Of any vendor. A slice of one counts as one."""
    named = sum(units for resource, units in amounts.items() if _GPU.fullmatch(resource))
    # A DeviceClass that has an extended resource name is counted under both.
    return named or sum(units for resource, units in amounts.items() if _GPU_CLASS.fullmatch(resource))


def fits(request: Resources, free: Resources) -> bool:
    return all(units <= free.get(resource, 0) for resource, units in request.items())


def amounts_of(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return _in_units(_exact(quantities))


def parse_amounts(text: str) -> dict[str, int]:
    """Reads a flag's value, such as cpu=8,memory=32Gi. Raises Refusal."""
    amounts = {}
    for part in filter(str.strip, text.split(",")):
        resource, _, quantity = (word.strip() for word in part.partition("="))
        fault = Refusal(f"{part!r} is not resource=quantity, such as cpu=8, memory=32Gi or nvidia.com/gpu=2")
        try:
            amounts[resource] = scheduler_units(resource, nanos(quantity))
        except Refusal:
            raise fault from None
        if amounts[resource] < 0 or not _RESOURCE.fullmatch(resource):
            raise fault
    return amounts


def effective_request(pod: Pod) -> dict[str, int]:
    """What a pod takes on its node: containers and sidecars, or an init container if more, plus overhead."""
    request = _of_containers(pod)
    own = pod.spec.resources
    if own.requests or own.limits:
        # A template is not defaulted yet: a pod-level limit stands in where no container asks for the resource, and
        # always for huge pages.
        limits = {name: value for name, value in own.limits.items() if name not in request or name.startswith(_HUGE)}
        for resource, amount in _exact(limits | own.requests).items():
            if resource in ("cpu", "memory") or resource.startswith(_HUGE):
                request[resource] = amount
    if pod.spec.overhead:
        add(request, _exact(pod.spec.overhead))
    return _in_units(request) | {"pods": 1}


def _of_containers(pod: Pod) -> dict[str, int]:
    statuses = {status.name: status for status in pod.status.container_statuses + pod.status.init_container_statuses}
    pending = pod.condition("PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"
    running: dict[str, int] = {}
    peaks = []
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            add(running, _resized(container, statuses.get(container.name), infeasible))
        else:
            peaks.append(total([running, _requested(container)]))
    for container in pod.spec.containers:
        add(running, _resized(container, statuses.get(container.name), infeasible))
    return largest([running, *peaks]) if peaks else running


def _resized(container: Container, status: ContainerStatus | None, infeasible: bool) -> Resources:
    if status is None or status.resources is None:
        return _requested(container)
    granted = [_exact(status.resources.requests), _exact(status.allocated_resources)]
    return largest(granted if infeasible else [*granted, _requested(container)])


def _requested(container: Container) -> Resources:
    return _exact(container.resources.limits | container.resources.requests)


def _exact(quantities: Mapping[str, Quantity]) -> dict[str, int]:
    return {resource: nanos(quantity) for resource, quantity in quantities.items()}


def _in_units(exact: Resources) -> dict[str, int]:
    return {resource: scheduler_units(resource, amount) for resource, amount in exact.items() if amount > 0}
