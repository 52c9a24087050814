"""An assignment in the making, with the running sums that make a move cheap to price, check and throw away."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Generic, Self, TypeVar

from webhook.model.resources import Resources
from webhook.placement.cover.lanes import Lanes
from webhook.placement.cover.needs import Need

_Key = TypeVar("_Key")


@dataclass(eq=False)
class Pod:
    """A need, in the solver's units."""

    index: int  # Largest first.
    need: Need
    home: str
    amount: int
    size: int
    options: frozenset[str]

    @cached_property
    def sorted_options(self) -> list[str]:
        return sorted(self.options)


class Peaks(Generic[_Key]):
    """For each key, the load from each home and the largest of them."""

    def __init__(self, lanes: Lanes) -> None:
        self._lanes = lanes
        # The inner dicts are replaced and never changed, so that copies can share them.
        self.loads: dict[_Key, dict[str, int]] = {}
        self.peak: dict[_Key, int] = {}

    def copy(self) -> "Peaks[_Key]":
        twin: Peaks[_Key] = Peaks(self._lanes)
        twin.loads, twin.peak = self.loads.copy(), self.peak.copy()
        return twin

    def load_with(self, key: _Key, pod: Pod) -> int:
        return self.loads[key].get(pod.home, 0) + pod.amount if key in self.loads else pod.amount

    def growth(self, key: _Key, pod: Pod) -> int:
        return self._lanes.excess(self.load_with(key, pod), self.peak.get(key, 0))

    def add(self, key: _Key, pod: Pod) -> int:
        """Returns by how much the peak grew."""
        loads = self.loads[key] = self.loads.get(key, {}).copy()
        load = loads[pod.home] = loads.get(pod.home, 0) + pod.amount
        peak = self.peak.get(key, 0)
        growth = self._lanes.excess(load, peak)
        self.peak[key] = peak + growth
        return growth

    def remove(self, key: _Key, pods: Iterable[Pod]) -> int:
        """Returns by how much the peak fell."""
        loads, before = self.loads.pop(key).copy(), self.peak.pop(key)
        for pod in pods:
            loads[pod.home] -= pod.amount
            if not loads[pod.home]:
                del loads[pod.home]
        if loads:
            self.loads[key], self.peak[key] = loads, self._lanes.largest(loads.values())
        return before - self.peak.get(key, 0)


class Layout:
    """Starts with nothing covered. Whatever is put where `allows` agrees stays within capacity and caps."""

    def __init__(self, needs: Sequence[Need], capacity: Mapping[str, Resources], cap: Resources) -> None:
        self.lanes = Lanes([need.request for need in needs])
        self.pods = _pods(needs, self.lanes)
        self.by_home: dict[str, list[Pod]] = {}
        for pod in self.pods:
            self.by_home.setdefault(pod.home, []).append(pod)
        self.capacity = _Capacities(capacity, self.lanes)
        self.cap = self.lanes.cap(cap) if cap else None

        self.where: list[str | None] = [None] * len(needs)
        self.cost = 0
        self.nodes: Peaks[str] = Peaks(self.lanes)
        # What each namespace would need alone: by namespace and node, and in all. Kept only under a cap.
        self.shares: Peaks[tuple[str, str]] = Peaks(self.lanes)
        self._charged: dict[str, int] = {}

    def copy(self) -> Self:
        twin = copy(self)
        twin.where, twin.nodes = self.where.copy(), self.nodes.copy()
        twin.shares, twin._charged = self.shares.copy(), self._charged.copy()
        return twin

    def uncovered(self, pods: Iterable[Pod]) -> list[Pod]:
        return [pod for pod in pods if self.where[pod.index] is None]

    def covered_on(self, node: str, home: str) -> list[Pod]:
        return [pod for pod in self.by_home[home] if self.where[pod.index] == node]

    def has_capacity(self, pod: Pod, node: str) -> bool:
        return self.lanes.fits(self.nodes.load_with(node, pod), self.capacity[node])

    def within_cap(self, pod: Pod, node: str) -> bool:
        if self.cap is None:
            return True
        namespace = pod.need.namespace
        return self.lanes.fits(self._charged.get(namespace, 0) + self.shares.growth((namespace, node), pod), self.cap)

    def may_start_afresh(self, pod: Pod) -> bool:
        """Whether the cap lets the pod go where it would share nothing."""
        return self.cap is None or self.lanes.fits(self._charged.get(pod.need.namespace, 0) + pod.amount, self.cap)

    def allows(self, pod: Pod, node: str) -> bool:
        return self.has_capacity(pod, node) and self.within_cap(pod, node)

    def put(self, pod: Pod, node: str) -> None:
        self.where[pod.index] = node
        self.cost += self.lanes.cost(self.nodes.add(node, pod))
        if self.cap is not None:
            namespace = pod.need.namespace
            self._charged[namespace] = self._charged.get(namespace, 0) + self.shares.add((namespace, node), pod)

    def lift(self, pods: Iterable[Pod]) -> None:
        by_node: dict[str, list[Pod]] = {}
        by_share: dict[tuple[str, str], list[Pod]] = {}
        for pod in pods:
            if (node := self.where[pod.index]) is not None:
                self.where[pod.index] = None
                by_node.setdefault(node, []).append(pod)
                if self.cap is not None:
                    by_share.setdefault((pod.need.namespace, node), []).append(pod)
        for node, lifted in by_node.items():
            self.cost -= self.lanes.cost(self.nodes.remove(node, lifted))
        for share, lifted in by_share.items():
            self._charged[share[0]] -= self.shares.remove(share, lifted)


class _Capacities(dict[str, int]):
    """Converts a node's capacity when it is first asked for: most nodes of a large cluster never are."""

    def __init__(self, capacity: Mapping[str, Resources], lanes: Lanes) -> None:
        self._capacity, self._lanes = capacity, lanes

    def __missing__(self, node: str) -> int:
        self[node] = self._lanes.capacity(self._capacity.get(node, {}))
        return self[node]


def _pods(needs: Sequence[Need], lanes: Lanes) -> list[Pod]:
    amounts = {need.uid: lanes.request(need.request) for need in needs}
    pods = []
    for index, need in enumerate(sorted(needs, key=lambda need: (-lanes.cost(amounts[need.uid]), need.uid))):
        options = frozenset(need.options - {need.home} if need.home in need.options else need.options)
        pods.append(Pod(index, need, need.home, amounts[need.uid], lanes.cost(amounts[need.uid]), options))
    return pods
