"""How much each node has left, after the pods bound to it and the holds on it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from webhook.model.resources import Resources, add
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash

_MAX_COUNTED = 16  # requests whose slots are kept up to date


class NodeUsage:
    def __init__(self) -> None:
        self._free: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._bound: dict[str, dict[str, PodInfo]] = {}
        self._held: dict[str, dict[str, PodInfo]] = {}
        self._repellers: Counter[str] = Counter()
        self._slots: dict[frozenset[tuple[str, int]], tuple[dict[str, int], set[str]]] = {}  # with the nodes to recount

    def slots(self, request: Resources) -> Mapping[str, int]:
        """How many such pods each node has room for, where that is any."""
        key = frozenset(request.items())
        counts, changed = self._slots.pop(key) if key in self._slots else ({}, set(self._free))
        if len(self._slots) == _MAX_COUNTED:
            del self._slots[next(iter(self._slots))]
        self._slots[key] = (counts, set())
        for node in changed:
            counts[node] = slots(self.free(node), request)
            if not counts[node]:
                del counts[node]
        return counts

    def free(self, node: str) -> Resources:
        """Negative where a node is overcommitted, as it is while a plan waits for its victims."""
        return self._free.get(node, {})

    def bound(self, node: str) -> Collection[PodInfo]:
        return self._bound.get(node, {}).values()

    def held(self, node: str) -> Collection[PodInfo]:
        return self._held.get(node, {}).values()

    @property
    def reserved_nodes(self) -> Collection[str]:
        return self._held.keys()

    def resize(self, node: str, old: Resources, new: Resources) -> None:
        add(self._free[node], old, -1)
        add(self._free[node], new)
        self._changed(node)

    def bind(self, pod: PodInfo) -> None:
        self._enter(self._bound, pod, pod.node)

    def unbind(self, pod: PodInfo) -> None:
        self._leave(self._bound, pod, pod.node)

    def hold(self, pod: PodInfo, node: str) -> None:
        self._enter(self._held, pod, node)

    def release(self, pod: PodInfo, node: str) -> None:
        self._leave(self._held, pod, node)

    def may_clash(self, pod: PodInfo) -> bool:
        return bool(pod.ports or pod.host_anti_affinity or self._repellers)

    def clashing(self, pod: PodInfo, node: str) -> Iterator[PodInfo]:
        if pod.ports or pod.host_anti_affinity or node in self._repellers:
            for other in (*self.bound(node), *self.held(node)):
                if other.uid != pod.uid and clash(pod, other):
                    yield other

    def _enter(self, index: dict[str, dict[str, PodInfo]], pod: PodInfo, node: str) -> None:
        index.setdefault(node, {})[pod.uid] = pod
        add(self._free[node], pod.request, -1)
        if pod.host_anti_affinity:
            self._repellers[node] += 1
        self._changed(node)

    def _leave(self, index: dict[str, dict[str, PodInfo]], pod: PodInfo, node: str) -> None:
        del index[node][pod.uid]
        if not index[node]:
            del index[node]
        add(self._free[node], pod.request)
        if pod.host_anti_affinity:
            self._repellers -= Counter([node])
        self._changed(node)

    def _changed(self, node: str) -> None:
        for _, changed in self._slots.values():
            changed.add(node)
        if node not in self._bound and node not in self._held and not any(self._free[node].values()):
            del self._free[node]
