"""The tree of domains that a cluster's nodes form."""

from collections import Counter
from collections.abc import Mapping, Sequence

from webhook.model.intent import NAMED_LEVELS
from webhook.placement.levels import GPU_CLIQUE, Place, configured_place, detected_place, domain_name, has_domain
from webhook.placement.nodes import NodeInfo

Path = tuple[str, ...]


class Topology:
    """A domain is its whole path: two blocks may each have a rack called r1."""

    def __init__(self, keys: Sequence[str] = ()) -> None:
        self._keys = keys
        self._nodes: dict[str, NodeInfo] = {}
        self._places: dict[str, Place] = {}
        self._uses: Counter[tuple[float, str]] = Counter()  # of each height and name of a level
        self._heights: list[float] = []
        self.levels: tuple[str, ...] = ("node",)
        self._paths: dict[str, Path] = {}
        self._domains: dict[str, dict[str, Path]] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._nodes

    def set_node(self, name: str, node: NodeInfo | None) -> bool:
        """Returns whether any path has changed. Other nodes' paths change only if a level comes or goes."""
        self._nodes.pop(name, None)
        self._paths.pop(name, None)
        old = self._places.pop(name, ())
        new: Place = ()
        if node:
            self._nodes[name] = node
            new = configured_place(node.labels, self._keys) if self._keys else detected_place(node.labels)
            self._places[name] = new
        self._uses.update((step.height, step.level) for step in new)
        self._uses.subtract((step.height, step.level) for step in old)
        names = dict(sorted(+self._uses, reverse=True))
        if (list(names), (*names.values(), "node")) != (self._heights, self.levels):
            self._heights, self.levels = list(names), (*names.values(), "node")
            self._paths, self._domains = {}, {}
        for level, domains in self._domains.items():
            domains.pop(name, None)
            if node and (domain := self._domain(node, level)):
                domains[name] = domain
        return new != old

    def place(self, node: str) -> Place:
        """Only the levels that the node is labelled with."""
        return self._places.get(node, ())

    def path(self, node: str) -> Path:
        """One domain's name for each of `levels`."""
        if node not in self._paths and node in self._places:
            self._paths[node] = self._path(node, self._places[node])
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
