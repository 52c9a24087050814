"""`group-within` for the pods that are being planned: where each group is already, and what the others need."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from webhook.placement.packing import Groups
from webhook.placement.pods import PodInfo, TaskGroup
from webhook.placement.topology import Path, Topology


class Needs(NamedTuple):
    """What some identical pods need of the domains of their level."""

    level: str
    pinned: Counter[Path]  # pods that have to join their groups, by domain
    sizes: Counter[int]  # the other groups, by how many of these pods they have

    def missing(self, slots: Mapping[Path, int]) -> int:
        """Capacity for at least this many more pods is needed. It is exact if the groups have one size."""
        short = sum(max(0, pods - slots.get(domain, 0)) for domain, pods in self.pinned.items())
        return short + max((self._missing_for(size, slots) for size in self.sizes), default=0)

    def wanted(self, size: int) -> int:
        """How many groups have this many pods or more."""
        return sum(groups for other, groups in self.sizes.items() if other >= size)

    def available(self, size: int, slots: Mapping[Path, int]) -> int:
        return sum(pods // size for pods in self._spare(slots))

    def _missing_for(self, size: int, slots: Mapping[Path, int]) -> int:
        groups = self.wanted(size) - self.available(size, slots)
        if groups <= 0:
            return 0
        gaps = sorted(size - pods % size for pods in self._spare(slots))[:groups]
        return sum(gaps) + size * (groups - len(gaps))

    def _spare(self, slots: Mapping[Path, int]) -> Iterable[int]:
        return (max(0, pods - self.pinned.get(domain, 0)) for domain, pods in slots.items())


class TaskGroups:
    def __init__(self, topology: Topology, pods: Iterable[PodInfo], placed: Iterable[tuple[PodInfo, str]]) -> None:
        self._topology = topology
        self._of = {pod.uid: pod.spec.task_group for pod in pods}
        used = domains_in_use(topology, placed) if any(self._of.values()) else {}
        # A group on nodes without the label is in the empty domain, which nothing can join.
        self.pinned: dict[Hashable, Path] = {
            group: max(counts, key=lambda domain: (counts[domain], domain)) for group, counts in used.items()
        }

    def of(self, pod: PodInfo) -> TaskGroup | None:
        return self._of.get(pod.uid)

    def pinned_domain(self, pod: PodInfo) -> Path | None:
        return self.pinned.get(self.of(pod))

    def nodes_for(self, alike: Sequence[PodInfo]) -> Collection[str] | None:
        """The nodes that the rule leaves to any of these pods. None if it leaves them all."""
        groups = self._of_each(alike)
        if groups[0] is None or not all(groups):
            return None
        domains = self._topology.domains(groups[0].level)
        if not all(group in self.pinned for group in groups):
            return domains
        pinned = set(map(self.pinned.get, groups))
        return [node for node, domain in domains.items() if domain in pinned]

    def needs(self, alike: Sequence[PodInfo]) -> Needs | None:
        counts = Counter(filter(None, self._of_each(alike)))
        if not counts:
            return None
        needs = Needs(next(iter(counts)).level, Counter(), Counter())
        for group, pods in counts.items():
            if group in self.pinned:
                needs.pinned[self.pinned[group]] += pods
            else:
                needs.sizes[pods] += 1
        return needs

    def for_packer(self, alike: Sequence[PodInfo]) -> Groups | None:
        groups = self._of_each(alike)
        first = next(filter(None, groups), None)
        return Groups(first.level, groups, self.pinned) if first else None

    def _of_each(self, pods: Sequence[PodInfo]) -> list[TaskGroup | None]:
        return [self._of.get(pod.uid) for pod in pods]


def domains_in_use(topology: Topology, placed: Iterable[tuple[PodInfo, str]]) -> dict[TaskGroup, Counter[Path]]:
    """Each group's pods, counted by domain."""
    used: dict[TaskGroup, Counter[Path]] = defaultdict(Counter)
    for pod, node in placed:
        if group := pod.spec.task_group:
            used[group][topology.domains(group.level).get(node, ())] += 1
    return used


def has_split_group(topology: Topology, placed: Iterable[tuple[PodInfo, str]]) -> bool:
    return any(len(domains) > 1 or () in domains for domains in domains_in_use(topology, placed).values())
