"""How much the capacity that was freed on a node could help a pod group that has found no plan.

A hint may overstate that, which costs a plan. It must never understate it.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field

from webhook.model import keys
from webhook.model.resources import Resources, add, fits, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.freed import Freed
from webhook.scheduling.planner.inputs import Decision
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.waits import Reason


@dataclass(frozen=True)
class Demand:
    """What a group waits for. Groups with equal demands get the same hint, so it is worked out once."""

    identity: Hashable
    within: str | None  # the level, if all of its pods name the same
    preempting: int | None  # its priority, if it may evict pods below that
    is_beyond_preemption: bool  # so it gains nothing when such pods end
    is_withheld: bool  # its wait names a reservation, which may end with no gain for it
    is_woken_by_all: bool  # by capacity on any node, as it has rules that hints do not model, or much to lose
    is_unforeseeable: bool  # a node may help it without taking one of its pods, or against the rules that we know
    has_started: bool  # some of its pods have a node, or a plan
    pod_sets: Sequence[tuple[PodInfo, int]] = field(compare=False)  # a sample of each kind of pod, and how many


def demand_of(cache: ClusterCache, group: PodGroup, pods: Sequence[PodInfo], decision: Decision) -> Demand:
    counts = Counter(pod.spec.signature.rules for pod in pods)
    samples = {pod.spec.signature.rules: pod for pod in pods}
    may_move = cache.settings.moves and any(pod.spec.intent.bounds for pod in samples.values())
    follows_pods = any(pod.spec.follows_pods for pod in samples.values())
    is_surprising = any(result.unpredicted for result in group.state.filter_results.values())
    preempts = pods[0].job is not None and all(pod.spec.preempts for pod in samples.values())
    preempts = preempts and not cache.settings.no_preemption
    levels = {pod.spec.intent.within for pod in samples.values()}
    anchors = pods[0].namespace if any(pod.spec.intent.anchored for pod in samples.values()) else ""
    return Demand(
        identity=(frozenset(counts.items()), anchors),
        within=levels.pop() if len(levels) == 1 else None,
        preempting=min(pod.priority for pod in pods) if preempts else None,
        is_beyond_preemption=decision.is_beyond_preemption,
        is_withheld=decision.wait is not None and decision.wait.reason is Reason.RoomKept,
        is_woken_by_all=may_move or follows_pods or is_surprising or bool(group.placed),
        is_unforeseeable=may_move or is_surprising,
        has_started=bool(group.placed or decision.nodes),
        pod_sets=[(samples[rules], count) for rules, count in counts.items()],
    )


def could_fit(cache: ClusterCache, demand: Demand) -> bool:
    """Whether each kind of pod has enough slots at this moment, in one domain if its rules say so."""
    if demand.has_started:
        return True
    for pod, count in demand.pod_sets:
        may_take_backup_room = bool(cache.placeholders) and (pod.spec.intent.bounds or cache.settings.no_preemption)
        is_counted = pod.spec.intent.all_or_nothing and not may_take_backup_room
        if is_counted and not _has_slots(cache, pod, count, demand.preempting):
            return False
    return True


def _has_slots(cache: ClusterCache, pod: PodInfo, count: int, preempting: int | None) -> bool:
    admitting, level = cache.admitting(pod.spec.node_rules), pod.spec.intent.within
    domains = cache.topology.domains(level) if level else {}
    shared_labels = [term.topology_key for term in pod.spec.affinity if pod.spec.together]
    found: Counter[Hashable] = Counter()
    for node, fitting in cache.usage.slots(pod.request, preempting).items():
        if node in admitting and (level is None or node in domains):
            domain = (domains.get(node), *map(cache.nodes[node].labels.get, shared_labels))
            found[domain] += fitting
            if found[domain] >= count:
                return True
    return False


@dataclass
class Unschedulable:
    """One group's progress towards its demand."""

    demand: Demand
    shortfall: int
    gained: dict[Hashable, int] = field(default_factory=dict)  # the slots freed since its last plan, by domain

    def gain(self, domain: Hashable, slots: int) -> bool:
        """Returns whether that may be enough."""
        self.gained[domain] = self.gained.get(domain, 0) + slots
        return slots > 0 and self.gained[domain] >= self.shortfall


class NodeHint:
    """`is_overtaker` says whether a pod belongs to a group that is behind the waiting ones in the queue."""

    def __init__(self, cache: ClusterCache, node: str, is_overtaker: Callable[[PodInfo], bool]) -> None:
        self._cache = cache
        self._node = node
        self._is_overtaker = is_overtaker
        self._free = cache.usage.free(node)
        self._most: dict[int | None, Resources] = {}

    def slots(self, demand: Demand, freed: Freed | None = None) -> int:
        """The most pods of one kind that the node could take. It is 0 too if what was `freed` makes no difference."""
        most_free, most = self._most_free(demand.preempting), 0
        usable: dict[str, int] = {}
        for pod, count in demand.pod_sets:
            fitting = min(count, slots(most_free, pod.request))
            if fitting and self._may_use(pod):
                most = max(most, fitting)
                add(usable, pod.request, fitting)
        if not most or freed is None or not freed.is_amount_only or self._cache.reservations.is_withholding(self._node):
            return most
        if any(pod.host_anti_affinity for pod, _ in demand.pod_sets):
            return most  # the pod that has left may be one that it avoids
        # More of a resource matters only if there was less of it than the pods could use here.
        for resource, amount in freed.amount.items():
            if resource in usable and usable[resource] > self._free.get(resource, 0) - amount:
                return most
        return 0

    def could_take_any(self, least: Resources, preempting: int | None) -> bool:
        return fits(least, self._most_free(preempting))

    def domain(self, demand: Demand) -> Hashable:
        return self._cache.topology.domains(demand.within).get(self._node) if demand.within else None

    def _may_use(self, pod: PodInfo) -> bool:
        if self._node not in self._cache.admitting(pod.spec.node_rules):
            return False
        reach = self._cache.reach(pod)
        return reach is None or self._node in reach

    def _most_free(self, preempting: int | None) -> Resources:
        """The node's free capacity with every pod gone that a plan might suppose gone."""
        if preempting not in self._most:
            usage, below = self._cache.usage, -math.inf if preempting is None else preempting
            gone = [pod for pod in usage.planned(self._node) if self._is_overtaker(pod)]
            for pod in usage.bound(self._node):
                is_victim = pod.priority < below or self._cache.is_ours(pod, keys.PLACEHOLDER)
                if pod.terminating or is_victim or self._is_overtaker(pod):
                    gone.append(pod)
            self._most[preempting] = total([self._free, *(pod.request for pod in gone)])
        return self._most[preempting]
