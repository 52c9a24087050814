"""What the API server adds to a new pod."""

from collections.abc import Iterable, Mapping

from webhook.model import keys
from webhook.model.meta import Json, Object, Wire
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
}


def set_priority(spec: Json, classes: Mapping[str, PriorityClass]) -> bool:
    """Returns False if the pod names a class that is not known."""
    if name := spec.get("priorityClassName"):
        chosen = classes.get(name) or BUILT_IN_CLASSES.get(name)
    else:
        chosen = min((c for c in classes.values() if c.global_default), key=lambda c: c.value, default=None)
    if chosen:
        spec |= {"priority": chosen.value, "preemptionPolicy": chosen.preemption_policy}
    return chosen is not None or not name


def merge_label_keys(pod: Json) -> None:
    """matchLabelKeys and mismatchLabelKeys become part of their term's selector. This happens after admission."""
    labels, affinity = pod["metadata"].get("labels", {}), pod["spec"].get("affinity", {})
    for kind in ("podAffinity", "podAntiAffinity"):
        for term in affinity.get(kind, {}).get("requiredDuringSchedulingIgnoredDuringExecution", ()):
            for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
                for key in term.get(field, ()):
                    if key in labels and "labelSelector" in term:
                        requirement = {"key": key, "operator": operator, "values": [labels[key]]}
                        term["labelSelector"].setdefault("matchExpressions", []).append(requirement)


def set_requests(spec: Json, ranges: Iterable[LimitRange]) -> None:
    """A container's own limit comes before a LimitRange's default request."""
    for limits in (limits for found in ranges for limits in found.spec.limits if limits.type == "Container"):
        defaults = limits.min | limits.max | limits.default | limits.default_request
        for container in (*spec.get("containers", ()), *spec.get("initContainers", ())):
            resources = container.setdefault("resources", {})
            resources["requests"] = defaults | resources.get("limits", {}) | resources.get("requests", {})
