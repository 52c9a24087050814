"""The tree of domains, with the capacity and the jobs in each."""

from collections import Counter
from collections.abc import Iterable, Sequence

from webhook.model import keys
from webhook.model.resources import total
from webhook.placement.levels import has_domain
from webhook.scheduling.cache.cache import ClusterCache
from webhook.views.view import View
from webhook.views.words import natural

CLUSTER, NODE = "cluster", "node"
_ALWAYS_SHOWN = ("cpu", "memory")


class Domain(View, frozen=True):
    """Amounts are in millicores, bytes or whole units. A node that is down or cordoned has no free capacity."""

    level: str
    name: str
    nodes: int
    down: int
    cordoned: int
    allocatable: dict[str, int]
    used: dict[str, int]
    backup: dict[str, int]  # the part of `used` that is kept as backup room
    free: dict[str, int]
    jobs: dict[str, int]  # namespace/name to its number of pods here
    children: list["Domain"]

    @property
    def devices(self) -> list[str]:
        """GPUs and other extended resources."""
        return sorted(resource for resource in self.allocatable if "/" in resource)

    @property
    def resources(self) -> list[str]:
        return [*_ALWAYS_SHOWN, *self.devices]


def tree(cache: ClusterCache) -> Domain:
    """A node hangs under only the levels that it is labelled with."""
    return _domain(cache, CLUSTER, CLUSTER, sorted(cache.nodes, key=natural), 0)


def _domain(cache: ClusterCache, level: str, name: str, nodes: Sequence[str], depth: int) -> Domain:
    below: dict[tuple[float, str, str], list[str]] = {}
    leaves = []
    for node in nodes:
        if rest := cache.topology.place(node)[depth:]:
            below.setdefault((-rest[0].height, rest[0].level, rest[0].value), []).append(node)
        else:
            leaves.append(_node(cache, node))
    order = sorted(below, key=lambda key: (key[0], natural(key[2])))
    children = [_domain(cache, key[1], key[2], below[key], depth + 1) for key in order] + leaves
    return Domain(
        level=level,
        name=name,
        nodes=len(nodes),
        down=sum(child.down for child in children),
        cordoned=sum(child.cordoned for child in children),
        allocatable=total(child.allocatable for child in children),
        used=total(child.used for child in children),
        backup=total(child.backup for child in children),
        free=total(child.free for child in children),
        jobs=_most_first(total(child.jobs for child in children).items()),
        children=children,
    )


def _node(cache: ClusterCache, name: str) -> Domain:
    node, pods, free = cache.nodes[name], cache.usage.bound(name), cache.usage.free(name)
    usable = not node.down and not node.cordoned
    return Domain(
        level=NODE,
        name=name,
        nodes=1,
        down=int(node.down),
        cordoned=int(node.cordoned and not node.down),
        allocatable=dict(node.allocatable),
        used=total(pod.request for pod in pods),
        backup=total(pod.request for pod in pods if cache.is_ours(pod, keys.PLACEHOLDER)),
        free={resource: max(free.get(resource, 0), 0) if usable else 0 for resource in node.allocatable},
        jobs=_most_first(Counter(pod.job.namespaced_name for pod in pods if pod.job).items()),
        children=[],
    )


def _most_first(counts: Iterable[tuple[str, int]]) -> dict[str, int]:
    return dict(sorted(counts, key=lambda item: (-item[1], item[0])))


def absent_levels(cache: ClusterCache) -> list[str]:
    """The configured label keys that give no node a domain."""
    return [
        key for key in cache.settings.levels if not any(has_domain(node.labels, key) for node in cache.nodes.values())
    ]


def unused_levels(cache: ClusterCache) -> list[str]:
    """Notes for configured levels that do nothing, as when a level's name is given for its label key."""
    return [
        f"no node has the label {key}: --levels takes label keys, such as topology.kubernetes.io/zone"
        for key in absent_levels(cache)
        if cache.nodes
    ]
