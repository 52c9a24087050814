"""By how much a pod misses the capacity on a node."""

from collections.abc import Callable, Iterable

from webhook.model.resources import Resources, lacking


def shortage(request: Resources, free: Resources) -> dict[str, int]:
    """What the node lacks of the request. A resource that the pod does not request may be overcommitted."""
    return {name: units for name, units in lacking(request, free).items() if name in request}


def least_short(request: Resources, nodes: Iterable[str], free: Callable[[str], Resources]) -> str:
    def share_missing(node: str) -> float:
        return sum(units / request[name] for name, units in shortage(request, free(node)).items())

    return min(sorted(nodes), key=share_missing)
