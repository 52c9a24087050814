"""Whether capacity that was freed on a node could help a pod group that has found no plan.

A hint may say yes wrongly, which costs a plan. It must not say no wrongly.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field

from webhook.model import keys
from webhook.model.resources import Resources, add, less, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.freed import Freed
from webhook.scheduling.planner.inputs import Decision, FilterResult


@dataclass(frozen=True)
class Demand:
    """What a group waits for. Groups with equal demands get the same hint, so it is worked out once."""

    identity: Hashable
    preempting: int | None  # its priority, if it may evict pods below that
    is_beyond_preemption: bool
    is_unpredictable: bool  # a change on any node could help, as with affinity to other pods
    pod_sets: Sequence[tuple[PodInfo, int]] = field(compare=False)  # a sample of each kind of pod, and how many


def demand_of(
    cache: ClusterCache, pods: Sequence[PodInfo], decision: Decision, filter_results: Iterable[FilterResult]
) -> Demand:
    counts = Counter(pod.spec.signature.rules for pod in pods)
    samples = {pod.spec.signature.rules: pod for pod in pods}
    may_move = cache.settings.moves and any(pod.spec.intent.bounds for pod in samples.values())
    follows_pods = any(pod.spec.follows_pods for pod in samples.values())
    preempts = pods[0].job is not None and all(pod.spec.preempts for pod in samples.values())
    anchors = pods[0].namespace if any(pod.spec.intent.anchored for pod in samples.values()) else ""
    return Demand(
        identity=(frozenset(counts.items()), anchors),
        preempting=min(pod.priority for pod in pods) if preempts else None,
        is_beyond_preemption=decision.is_beyond_preemption,
        is_unpredictable=may_move or follows_pods or any(result.unpredicted for result in filter_results),
        pod_sets=[(samples[rules], count) for rules, count in counts.items()],
    )


class NodeHint:
    """`is_overtaker` says whether a pod belongs to a group that is behind the waiting ones in the queue."""

    def __init__(self, cache: ClusterCache, node: str, is_overtaker: Callable[[PodInfo], bool]) -> None:
        self._cache = cache
        self._node = node
        self._is_overtaker = is_overtaker
        self._most: dict[int | None, Resources] = {}

    def could_help(self, demand: Demand, freed: Freed | None = None) -> bool:
        """With no `freed`, whether the node could take any of the pods at all."""
        if demand.is_unpredictable:
            return True
        if freed and demand.is_beyond_preemption and freed.priority < (demand.preempting or 0):
            return False  # the last plan supposed these pods gone already
        usable: dict[str, int] = {}
        for pod, count in demand.pod_sets:
            if (fitting := slots(self._most_free(demand.preempting), pod.request)) and self._may_use(pod):
                add(usable, pod.request, min(count, fitting))
        if not usable or freed is None:
            return bool(usable)
        if not freed.is_amount_only or self._cache.reservations.is_withholding(self._node):
            return True
        # More of a resource helps only if there was less of it than the pods could use here.
        before = less(self._cache.usage.free(self._node), freed.amount)
        return any(usable.get(resource, -math.inf) > before[resource] for resource in freed.amount)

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
            self._most[preempting] = total([usage.free(self._node), *(pod.request for pod in gone)])
        return self._most[preempting]
