"""The domains as boxes, and each node as a bar that its jobs fill."""

from collections.abc import Mapping
from math import ceil

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.resources import add, total
from webhook.placement.levels import domain_name
from webhook.views.map.markup import Html, tag
from webhook.views.topology import NODE, Domain
from webhook.views.words import amount

_MOST_NAMED = 100  # beyond this many nodes, each is a square with its name in a tooltip
_LEAST_SHARE = 0.15  # so that a job's smallest pod still shows


class Racks:
    def __init__(self, snapshot: ClusterState, root: Domain) -> None:
        self._snapshot, self._cache, self._root = snapshot, snapshot.cache, root
        self._dense = root.nodes > _MOST_NAMED
        self._classes = {job: f"j{number}" for number, job in enumerate(root.jobs)}

    def key(self, states: Mapping[str, str]) -> Html:
        root = self._root
        jobs = (
            tag("span", tag("i", kind=kind), job, " ", tag("small", states.get(job, "")))
            for job, kind in self._classes.items()
        )
        marks = (
            ("other", "other pods", True),
            ("backup", "backup room", root.backup),
            ("held", "held for pods to come", root.held),
            ("free", "free", True),
            ("down", "down", root.down),
            ("cordoned", "cordoned", root.cordoned),
        )
        others = (tag("span", tag("i", kind=kind), text) for kind, text, present in marks if present)
        return tag("div", *jobs, *others, kind="keys")

    def picture(self) -> Html:
        return tag("div", self._inside(self._root), kind="dense" if self._dense else "")

    def _inside(self, domain: Domain) -> Html:
        children = [
            child.children[0] if child.level == "machine" and child.nodes == 1 else child for child in domain.children
        ]
        parts = [self._domain(child) for child in children if child.level != NODE]
        if nodes := [child for child in children if child.level == NODE]:
            loose = bool(parts) and domain is self._root
            grid = self._grid(nodes)
            parts.append(
                tag("div", tag("h3", tag("small", "no topology labels")), grid, kind="domain") if loose else grid
            )
        return tag("div", *parts, kind="inside")

    def _domain(self, domain: Domain) -> Html:
        """Levels that do not branch share one box."""
        heading: list[Html | str] = []
        outer = domain
        while True:
            heading += [tag("small", f"{domain.level} "), f"{domain_name(domain.name)} "]
            if len(domain.children) != 1 or domain.children[0].level in (NODE, "machine"):
                break
            domain = domain.children[0]
        return tag("div", tag("h3", *heading, title=_summary(outer)), self._inside(domain), kind="domain")

    def _grid(self, nodes: list[Domain]) -> Html:
        count = len(nodes)
        across = min(48, max(ceil(count**0.5), min(count, 4), count // 8)) if self._dense else min(8, ceil(count / 6))
        return tag("div", *map(self._node, nodes), kind="nodes", style=f"--across:{across}")

    def _node(self, node: Domain) -> Html:
        state = "down" if node.down else "cordoned" if node.cordoned else ""
        parts = (tag("i", kind=kind, style=f"width:{share:.0%}") for kind, share in self._shares(node))
        name = "" if self._dense else f"{node.name} ({state})" if state else node.name
        return tag("div", name, tag("div", *parts, kind="bar"), kind=f"node {state}".strip(), title=_summary(node))

    def _shares(self, node: Domain) -> list[tuple[str, float]]:
        """Of the resource that the node has least of left."""
        taken: dict[str, dict[str, int]] = {}
        for pod in self._cache.usage.bound(node.name):
            other = "backup" if self._cache.is_ours(pod, keys.PLACEHOLDER) else "other"
            kind = self._classes[self._snapshot.title_of(pod.job)] if pod.job else other
            add(taken.setdefault(kind, {}), pod.request)
        if node.held:
            taken["held"] = node.held
        all_taken = total(taken.values())
        capacity = {resource: max(node.allocatable.get(resource, 0), 1) for resource in node.resources}
        scarce = max(capacity, key=lambda resource: all_taken.get(resource, 0) / capacity[resource])
        shares = {kind: min(used.get(scarce, 0) / capacity[scarce], 1) for kind, used in taken.items()}
        order = sorted(shares, key=lambda kind: (kind == "held", kind == "backup", kind == "other", kind))
        return [(kind, shares[kind] if kind == "other" else max(shares[kind], _LEAST_SHARE)) for kind in order]


def _summary(domain: Domain) -> str:
    lines = [f"{domain.level} {domain_name(domain.name)}"]
    for resource in domain.resources:
        free, whole = (amount(resource, part.get(resource, 0)) for part in (domain.free, domain.allocatable))
        held = f", {amount(resource, domain.held[resource])} held" if resource in domain.held else ""
        lines.append(f"{resource}: {free} free of {whole}{held}")
    lines += [f"held for {holder}" for holder in domain.held_for]
    return "\n".join(lines + [f"{job}: {pods} of its pods" for job, pods in domain.jobs.items()])
