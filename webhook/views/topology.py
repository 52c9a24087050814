"""The tree of domains, with the capacity and the jobs in each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.resources import less, total
from webhook.placement.levels import has_domain
from webhook.scheduling.cache.cache import ClusterCache
from webhook.views.held_room import Hold, held_room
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
    held: dict[str, int]  # for pods that are not bound yet. It is neither used nor free
    held_for: list[str]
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


def tree(snapshot: ClusterState) -> Domain:
    """A node hangs under only the levels that it is labelled with."""
    cache, held = snapshot.cache, held_room(snapshot)
    leaves = {name: _node(snapshot, name, held.get(name, ())) for name in cache.nodes}
    return _domain(cache, leaves, CLUSTER, CLUSTER, sorted(cache.nodes, key=natural), 0)


def _domain(
    cache: ClusterCache, by_node: Mapping[str, Domain], level: str, name: str, nodes: Sequence[str], depth: int
) -> Domain:
    below: dict[tuple[float, str, str], list[str]] = {}
    leaves = []
    for node in nodes:
        if rest := cache.topology.place(node)[depth:]:
            below.setdefault((-rest[0].height, rest[0].level, rest[0].value), []).append(node)
        else:
            leaves.append(by_node[node])
    order = sorted(below, key=lambda key: (key[0], natural(key[2])))
    children = [_domain(cache, by_node, key[1], key[2], below[key], depth + 1) for key in order] + leaves
    return Domain(
        level=level,
        name=name,
        nodes=len(nodes),
        down=sum(child.down for child in children),
        cordoned=sum(child.cordoned for child in children),
        allocatable=total(child.allocatable for child in children),
        used=total(child.used for child in children),
        backup=total(child.backup for child in children),
        held=total(child.held for child in children),
        held_for=sorted({holder for child in children for holder in child.held_for}),
        free=total(child.free for child in children),
        jobs=_most_first(total(child.jobs for child in children).items()),
        children=children,
    )


def _node(snapshot: ClusterState, name: str, holds: Sequence[Hold]) -> Domain:
    cache, held = snapshot.cache, total(hold.request for hold in holds)
    node, pods, free = cache.nodes[name], cache.usage.bound(name), less(cache.usage.free(name), held)
    usable, once = not node.down and not node.cordoned, cache.devices.without_subsets
    beyond = {pod.uid: cache.devices.beyond_request(pod.uid, name) for pod in pods if pod.claimed}
    taken = {pod.uid: total([pod.request, beyond[pod.uid]]) if pod.claimed else pod.request for pod in pods}
    return Domain(
        level=NODE,
        name=name,
        nodes=1,
        down=int(node.down),
        cordoned=int(node.cordoned and not node.down),
        allocatable=once(total([node.allocatable, *beyond.values()])),
        used=once(total(taken.values())),
        backup=once(total(taken[pod.uid] for pod in pods if cache.is_ours(pod, keys.PLACEHOLDER))),
        held=once(held),
        held_for=sorted({hold.holder for hold in holds}),
        free={resource: max(free.get(resource, 0), 0) if usable else 0 for resource in once(node.allocatable)},
        jobs=_most_first(Counter(snapshot.title_of(pod.job) for pod in pods if pod.job).items()),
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
