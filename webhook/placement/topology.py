"""The tree of domains that a cluster's nodes form."""

from collections.abc import Mapping, Sequence

from webhook.model.intent import NAMED_LEVELS
from webhook.placement.levels import GPU_CLIQUE, Place, configured_place, detected_place, domain_name, has_domain
from webhook.placement.nodes import NodeInfo

Path = tuple[str, ...]

_NONE: Mapping[str, Place] = {}


def place_of(node: NodeInfo, keys: Sequence[str]) -> Place:
    return configured_place(node.labels, keys) if keys else detected_place(node.labels)


class Topology:
    """A domain is its whole path: two blocks may each have a rack called r1."""

    def __init__(
        self, nodes: Mapping[str, NodeInfo], keys: Sequence[str] = (), known: Mapping[str, Place] = _NONE
    ) -> None:
        """`known` are places that have been read already."""
        self._nodes = dict(nodes)
        self._places = {name: known[name] if name in known else place_of(node, keys) for name, node in nodes.items()}
        names = {step.height: step.level for place in self._places.values() for step in place}
        self._heights = sorted(names, reverse=True)
        self.levels = (*(names[height] for height in self._heights), "node")
        self._paths = {name: self._path(name, place) for name, place in self._places.items()}
        self._domains: dict[str, dict[str, Path]] = {}

    def place(self, node: str) -> Place:
        """Only the levels that the node is labelled with."""
        return self._places.get(node, ())

    def path(self, node: str) -> Path:
        """One domain's name for each of `levels`."""
        return self._paths.get(node) or self._path(node, ())

    def domains(self, level: str) -> Mapping[str, Path]:
        """Each node's domain at a level, given by name or by label key. A node without that label has none."""
        if level not in self._domains:
            found = ((name, self._domain(node, level)) for name, node in self._nodes.items())
            if len(self._domains) > 64:  # tenants choose the keys
                self._domains.clear()
            self._domains[level] = {name: domain for name, domain in found if domain}
        return self._domains[level]

    def _domain(self, node: NodeInfo, level: str) -> Path | None:
        if level == "node":
            return (node.name,)
        # A clique's value is unique, and NVLink may join nodes under several switches, so its path must not split it.
        if level != GPU_CLIQUE and (domain := _down_to(self._places[node.name], level)):
            return domain
        if level in NAMED_LEVELS:  # a level that the configured keys leave out
            return None if level in self.levels else _down_to(detected_place(node.labels), level)
        return (domain_name(node.labels[level]),) if has_domain(node.labels, level) else None

    def _path(self, node: str, place: Place) -> Path:
        """If a node lacks a level's label, its finer domain is taken to be alone at that level."""
        values = {step.height: domain_name(step.value) for step in place}
        path = [node]
        for height in reversed(self._heights):
            path.append(values.get(height) or "?" + path[-1].removeprefix("?"))
        return tuple(reversed(path))


def _down_to(place: Place, level: str) -> Path | None:
    for depth, step in enumerate(place, 1):
        if level in (step.level, step.key):
            return tuple(domain_name(step.value) for step in place[:depth])
    return None
