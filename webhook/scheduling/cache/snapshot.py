"""The capacity that one pod group may use, perhaps supposing that some pods were gone."""

from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

from webhook.model.resources import Resources, add, fits, lacking, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Withheld

_NOTHING = Withheld()


class Snapshot:
    """It reads through to the cache for the nodes that it does not adjust, so it is good only under the lock."""

    def __init__(
        self, cache: ClusterCache, withheld: Withheld = _NOTHING, gone: Iterable[tuple[PodInfo, str]] = ()
    ) -> None:
        self.cache = cache
        self.withheld = withheld
        self._gone: dict[str, tuple[PodInfo, str]] = {pod.uid: (pod, node) for pod, node in gone}
        self._adjusted: dict[str, dict[str, int]] = {}
        for pod, node in self._gone.values():
            add(self._adjusting(node), pod.request)
        for node, amount in (*withheld.for_older_jobs.items(), *withheld.for_pods.items()):
            add(self._adjusting(node), amount, -1)
        for node, amount in withheld.backup_room.items():
            staying = (pod.request for pod in cache.placeholders.get(node, {}).values() if pod.uid not in self._gone)
            add(self._adjusting(node), lacking(amount, total(staying)), -1)

    def without(self, pods: Iterable[PodInfo], planned: Iterable[tuple[PodInfo, str]] = ()) -> "Snapshot":
        return Snapshot(self.cache, self.withheld, (*self._gone.values(), *((pod, pod.node) for pod in pods), *planned))

    def sparing(self, backup_room: Mapping[str, Resources]) -> "Snapshot":
        """With so much more backup room kept on each node, even if its placeholders were gone."""
        room = dict(self.withheld.backup_room)
        room |= {node: total([room.get(node, {}), amount]) for node, amount in backup_room.items()}
        return Snapshot(self.cache, replace(self.withheld, backup_room=room), self._gone.values())

    def free(self, node: str) -> Resources:
        return self._adjusted.get(node) or self.cache.usage.free(node)

    def slots(self, request: Resources, nodes: Set[str]) -> dict[str, int]:
        """How many such pods each of the nodes could take, where that is any."""
        counts = self.cache.usage.slots(request)
        if 2 * len(nodes) > len(counts):  # copying is far quicker than picking
            found = dict(counts)
            for node in counts.keys() - nodes:
                del found[node]
        else:
            found = {node: counts[node] for node in nodes if node in counts}
        for node in self._adjusted.keys() & nodes:
            found[node] = slots(self._adjusted[node], request)
            if not found[node]:
                del found[node]
        return found

    def is_gone(self, pod: PodInfo) -> bool:
        return pod.uid in self._gone

    def is_clear(self, pod: PodInfo, node: str) -> bool:
        """Whether no host port or anti-affinity keeps the pod off the node."""
        if any(clash(pod, task) for task in self.withheld.departed_tasks.get(node, ())):
            return False
        return all(other.uid in self._gone for other in self.cache.usage.clashing(pod, node))

    def has_capacity(self, pod: PodInfo, node: str) -> bool:
        return fits(pod.request, self.free(node)) and self.is_clear(pod, node)

    def is_intact(self, pod: PodInfo, node: str) -> bool:
        """`has_capacity`, for a pod that the node's usage already counts."""
        return fits(dict.fromkeys(pod.request, 0), self.free(node)) and self.is_clear(pod, node)

    @property
    def planned(self) -> list[tuple[PodInfo, str]]:
        usage = self.cache.usage
        return [(pod, node) for node in usage.planned_nodes for pod in usage.planned(node) if pod.uid not in self._gone]

    def pods_in(self, namespace: str) -> list[tuple[PodInfo, str]]:
        """Bound or planned."""
        bound = ((pod, pod.node) for pod in self.cache.bound_in(namespace).values() if pod.uid not in self._gone)
        return [*bound, *(each for each in self.planned if each[0].namespace == namespace)]

    @property
    def contested(self) -> set[str]:
        """The nodes with a reservation that kube-scheduler cannot see."""
        return {*self._adjusted, *self.cache.usage.planned_nodes}

    def _adjusting(self, node: str) -> dict[str, int]:
        if node not in self._adjusted:
            self._adjusted[node] = dict(self.cache.usage.free(node))
        return self._adjusted[node]
