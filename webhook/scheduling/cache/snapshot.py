"""The room that one waiting group may use, perhaps supposing that some pods were gone."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from webhook.model.resources import Resources, add, fits, lacking, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache


@dataclass(frozen=True)
class Reserved:
    """Room, by node, that is free but spoken for."""

    claimed: Mapping[str, Resources] = field(default_factory=dict)  # by jobs that have waited longer
    promised: Mapping[str, Resources] = field(default_factory=dict)  # to placeholders on their way, and replaced tasks
    backed: Mapping[str, Resources] = field(default_factory=dict)  # to replacements, as far as placeholders lack it
    vacated: Mapping[str, Sequence[PodInfo]] = field(default_factory=dict)  # their ports and anti-affinity still count


class Snapshot:
    def __init__(self, cache: ClusterCache, reserved: Reserved, gone: Iterable[tuple[PodInfo, str]] = ()) -> None:
        self.cache = cache
        self.reserved = reserved
        self._gone: dict[str, tuple[PodInfo, str]] = {pod.uid: (pod, node) for pod, node in gone}
        self._adjusted: dict[str, dict[str, int]] = {}
        for pod, node in self._gone.values():
            add(self._adjusting(node), pod.request)
        for node, amount in (*reserved.claimed.items(), *reserved.promised.items()):
            add(self._adjusting(node), amount, -1)
        for node, amount in reserved.backed.items():
            staying = (pod.request for pod in cache.placeholders.get(node, {}).values() if pod.uid not in self._gone)
            add(self._adjusting(node), lacking(amount, total(staying)), -1)

    def without(self, pods: Iterable[PodInfo], held: Iterable[tuple[PodInfo, str]] = ()) -> "Snapshot":
        return Snapshot(self.cache, self.reserved, (*self._gone.values(), *((pod, pod.node) for pod in pods), *held))

    def free(self, node: str) -> Resources:
        return self._adjusted.get(node) or self.cache.usage.free(node)

    def slots(self, request: Resources, nodes: Set[str]) -> dict[str, int]:
        """How many such pods each of the nodes has room for, where that is any."""
        counts = self.cache.usage.slots(request)
        if 2 * len(nodes) > len(counts):  # copying is far quicker than picking
            found = dict(counts)
            for node in counts.keys() - nodes:
                del found[node]
        else:
            found = {node: counts[node] for node in nodes if node in counts}
        for node in nodes & self._adjusted.keys():
            found[node] = slots(self._adjusted[node], request)
            if not found[node]:
                del found[node]
        return found

    def is_clear(self, pod: PodInfo, node: str) -> bool:
        if any(clash(pod, task) for task in self.reserved.vacated.get(node, ())):
            return False
        return all(other.uid in self._gone for other in self.cache.usage.clashing(pod, node))

    def has_capacity(self, pod: PodInfo, node: str) -> bool:
        return fits(pod.request, self.free(node)) and self.is_clear(pod, node)

    def is_intact(self, pod: PodInfo, node: str) -> bool:
        """For a pod whose room is already counted as taken."""
        return fits(dict.fromkeys(pod.request, 0), self.free(node)) and self.is_clear(pod, node)

    @property
    def held(self) -> list[tuple[PodInfo, str]]:
        """The pods that room is held for, each with its node."""
        room = self.cache.usage
        return [(pod, node) for node in room.reserved_nodes for pod in room.held(node) if pod.uid not in self._gone]

    @property
    def contested(self) -> set[str]:
        """The nodes on which we know of something that kube-scheduler does not."""
        return {*self._adjusted, *self.cache.usage.reserved_nodes}

    def _adjusting(self, node: str) -> dict[str, int]:
        if node not in self._adjusted:
            self._adjusted[node] = dict(self.cache.usage.free(node))
        return self._adjusted[node]
