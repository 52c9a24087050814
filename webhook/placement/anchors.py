"""Which pods an anchor stands for."""

from collections.abc import Iterable, Mapping

from webhook.model import bounds
from webhook.model.bounds import Bound
from webhook.model.selectors import has_labels
from webhook.model.serving import serving_name
from webhook.model.workloads import DEPLOYMENT, POD, STATEFUL_SET
from webhook.placement.pods import PodInfo

_OWNER_KINDS = {"deployment": DEPLOYMENT, "statefulset": STATEFUL_SET}


def anchor_pods(bound: Bound, pods: Iterable[PodInfo], selectors: Mapping[str, Mapping[str, str]]) -> list[PodInfo]:
    """`pods` and the Services' `selectors` are those of the bound's namespace. Names match whole, never in part."""
    name = bound.name
    if bound.kind in _OWNER_KINDS:
        return [pod for pod in pods if pod.owner.name == name and pod.owner.kind == _OWNER_KINDS[bound.kind]]
    if bound.kind == "service":
        selector = selectors.get(name)
        return [pod for pod in pods if has_labels(pod.labels, selector)] if selector else []
    if bound.kind == "serving":
        return [pod for pod in pods if serving_name(pod.labels) == name]
    present = list(pods)
    owned = [pod for pod in present if pod.owner.name == name and pod.owner.kind != POD]
    return owned if owned and bound.kind == bounds.BY_NAME else [pod for pod in present if pod.name == name]
