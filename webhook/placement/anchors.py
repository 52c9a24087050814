"""Which pods an anchor stands for."""

from collections.abc import Iterable, Mapping
from itertools import product

from webhook.model import bounds
from webhook.model.selectors import has_labels
from webhook.model.serving import serving_name
from webhook.model.workloads import DAEMON_SET, DEPLOYMENT, POD, STATEFUL_SET
from webhook.placement.pods import PodInfo

_OWNER_KINDS = {"deployment": DEPLOYMENT, "statefulset": STATEFUL_SET}


def possible_anchors(pod: PodInfo, services: Iterable[str]) -> list[tuple[str, str]]:
    """The kind and name of every anchor that could stand for the pod."""
    named = product((*_OWNER_KINDS, "pod", bounds.BY_NAME), (pod.name, pod.owner.stored.name))
    daemon = [("daemonset", pod.controller_name), (bounds.BY_NAME, pod.controller_name)]
    return [*named, *daemon, ("serving", serving_name(pod.labels) or ""), *(("service", name) for name in services)]


def anchor_pods(
    kind: str, name: str, pods: Iterable[PodInfo], selectors: Mapping[str, Mapping[str, str]]
) -> list[PodInfo]:
    """`pods` and the Services' `selectors` are those of the bound's namespace. Names match whole, never in part."""
    if kind in _OWNER_KINDS:
        return [pod for pod in pods if pod.owner.stored.name == name and pod.owner.stored.kind == _OWNER_KINDS[kind]]
    if kind == "daemonset":
        return [pod for pod in pods if pod.controller == DAEMON_SET and pod.controller_name == name]
    if kind == "service":
        selector = selectors.get(name)
        return [pod for pod in pods if has_labels(pod.labels, selector)] if selector else []
    if kind == "serving":
        return [pod for pod in pods if serving_name(pod.labels) == name]
    present = list(pods)
    owned = [pod for pod in present if pod.owner.stored.name == name and pod.owner.kind != POD]
    owned += anchor_pods("daemonset", name, present, selectors)
    return owned if owned and kind == bounds.BY_NAME else [pod for pod in present if pod.name == name]
