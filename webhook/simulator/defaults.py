"""What the API server adds to a new pod."""

from collections.abc import Iterable, Mapping

from webhook.model.defaults import LimitRange, PriorityClass, priority_class
from webhook.model.meta import Json
from webhook.model.pods import Pod

UNREACHABLE = "node.kubernetes.io/unreachable"
NODE_FAILURES = ("node.kubernetes.io/not-ready", UNREACHABLE)
DEFAULT_TOLERANCE = 300


def set_priority(spec: Json, classes: Mapping[str, PriorityClass]) -> bool:
    """Returns False if the pod names a class that is not known."""
    name = spec.get("priorityClassName", "")
    if chosen := priority_class(name, classes):
        spec |= {"priority": chosen.value, "preemptionPolicy": chosen.preemption_policy}
        spec["priorityClassName"] = name or chosen.metadata.name
    return chosen is not None or not name


def set_tolerations(spec: Json) -> None:
    """How long a pod stays on a failed node, unless it says so itself."""
    for key in NODE_FAILURES:
        given = spec.get("tolerations", [])
        if not any(each.get("key", "") in ("", key) and each.get("effect", "") in ("", "NoExecute") for each in given):
            default = {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": DEFAULT_TOLERANCE}
            spec["tolerations"] = [*given, default]


def classes_shown_by(pods: Iterable[Pod]) -> dict[str, PriorityClass]:
    """A pod shows the value of its class, also where the class itself was not saved or may not be read."""
    named = {pod.spec.priority_class_name: pod.spec for pod in pods if pod.spec.priority_class_name}
    return {
        name: PriorityClass(value=spec.priority, preemption_policy=spec.preemption_policy)
        for name, spec in named.items()
    }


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
