"""How much each node has free, after the pods that are bound to it or planned on it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from webhook.model.resources import Resources, add, fits, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash

_MAX_COUNTED = 16  # requests whose slots are kept up to date


@dataclass
class _Count:
    request: Resources
    preempting: int | None
    slots: dict[str, int]
    stale: set[str]  # the nodes to count again


class NodeUsage:
    def __init__(self) -> None:
        self._free: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._bound: dict[str, dict[str, PodInfo]] = {}
        self._planned: dict[str, dict[str, PodInfo]] = {}
        self._by_priority: dict[str, dict[int, dict[str, int]]] = {}  # bound pods' requests, summed when first needed
        self._with_anti_affinity: Counter[str] = Counter()
        self._counts: list[_Count] = []  # the most recently used is last

    def slots(self, request: Resources, preempting: int | None = None) -> Mapping[str, int]:
        """How many such pods each node could take, where that is any. See `free` for `preempting`."""
        count = self._count(request, preempting)
        for node in count.stale:
            if fitting := slots(self.free(node, preempting), request):
                count.slots[node] = fitting
            else:
                count.slots.pop(node, None)
        count.stale.clear()
        return count.slots

    def free(self, node: str, preempting: int | None = None) -> Resources:
        """Negative while a plan waits for its victims. Pods below the priority `preempting` count as gone."""
        free = self._free.get(node, {})
        if preempting is None or node not in self._bound:
            return free
        if node not in self._by_priority:
            self._by_priority[node] = {}
            for pod in self.bound(node):
                add(self._by_priority[node].setdefault(pod.priority, {}), pod.request)
        return total([free, *(used for priority, used in self._by_priority[node].items() if priority < preempting)])

    def bound(self, node: str) -> Collection[PodInfo]:
        return self._bound.get(node, {}).values()

    def planned(self, node: str) -> Collection[PodInfo]:
        return self._planned.get(node, {}).values()

    @property
    def planned_nodes(self) -> Collection[str]:
        return self._planned.keys()

    def resize(self, node: str, old: Resources, new: Resources) -> None:
        add(self._free[node], old, -1)
        add(self._free[node], new)
        self._changed(node)

    def bind(self, pod: PodInfo) -> None:
        self._by_priority.pop(pod.node, None)
        self._add(self._bound, pod, pod.node)

    def unbind(self, pod: PodInfo) -> None:
        self._by_priority.pop(pod.node, None)
        self._remove(self._bound, pod, pod.node)

    def plan(self, pod: PodInfo, node: str) -> None:
        self._add(self._planned, pod, node)

    def unplan(self, pod: PodInfo, node: str) -> None:
        self._remove(self._planned, pod, node)

    def may_clash(self, pod: PodInfo) -> bool:
        return bool(pod.ports or pod.host_anti_affinity or self._with_anti_affinity)

    def clashing(self, pod: PodInfo, node: str) -> Iterator[PodInfo]:
        if pod.ports or pod.host_anti_affinity or node in self._with_anti_affinity:
            for other in (*self.bound(node), *self.planned(node)):
                if other.uid != pod.uid and clash(pod, other):
                    yield other

    def _count(self, request: Resources, preempting: int | None) -> _Count:
        alike = [count for count in self._counts if count.preempting == preempting]
        found = next((count for count in alike if count.request == request), None)
        if found is None:
            # A node that cannot take a smaller request need not be looked at, and in a full cluster that is most.
            smaller = [count for count in alike if fits(count.request, request)]
            best = min(smaller, key=lambda count: len(count.slots) + len(count.stale), default=None)
            found = _Count(request, preempting, {}, best.stale.union(best.slots) if best else set(self._free))
            self._counts.append(found)
            if best:
                self._mark_used(best)
        self._mark_used(found)
        return found

    def _mark_used(self, count: _Count) -> None:
        self._counts = [*(other for other in self._counts if other is not count), count][-_MAX_COUNTED:]

    def _add(self, index: dict[str, dict[str, PodInfo]], pod: PodInfo, node: str) -> None:
        index.setdefault(node, {})[pod.uid] = pod
        add(self._free[node], pod.request, -1)
        if pod.host_anti_affinity:
            self._with_anti_affinity[node] += 1
        self._changed(node)

    def _remove(self, index: dict[str, dict[str, PodInfo]], pod: PodInfo, node: str) -> None:
        del index[node][pod.uid]
        if not index[node]:
            del index[node]
        add(self._free[node], pod.request)
        if pod.host_anti_affinity:
            self._with_anti_affinity -= Counter([node])
        self._changed(node)

    def _changed(self, node: str) -> None:
        for count in self._counts:
            count.stale.add(node)
        if node not in self._bound and node not in self._planned and not any(self._free[node].values()):
            del self._free[node]
