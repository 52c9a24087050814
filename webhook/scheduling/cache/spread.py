"""Hard topology spread constraints, as kube-scheduler counts them.

A domain admits a pod if its count of matching pods, with that pod, is at most `maxSkew` above the least count.
"""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.model.pods import Spread, Toleration
from webhook.model.selectors import LabelSelector, Requirement
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules.affinity import Placed
from webhook.scheduling.cache.cache import ClusterCache

_EVERY_TAINT = (Toleration(operator="Exists"),)


class Constraint(NamedTuple):
    """One of a pod's constraints, with all that it takes from the pod."""

    spread: Spread
    namespace: str
    selector: LabelSelector | None  # with `matchLabelKeys`, which only newer API servers have merged in
    rules: NodeRules  # a node counts if these admit it,
    keys: tuple[str, ...]  # and it has all of these labels

    @property
    def identity(self) -> bytes:
        return msgspec.json.encode(self, order="sorted")

    def selects(self, pod: PodInfo) -> bool:
        return self.selector is not None and pod.namespace == self.namespace and self.selector.matches(pod.labels)

    def counts(self, pod: PodInfo) -> bool:
        """An empty selector selects the incoming pod, but counts no other."""
        return self.selects(pod) and bool(self.selector and self.selector.keys) and not pod.terminating


def constraints_of(pod: PodInfo, spreads: Sequence[Spread], own: NodeRules) -> list[Constraint]:
    keys, found = tuple(sorted({spread.topology_key for spread in spreads})), []
    for spread in spreads:
        rules = own if spread.node_affinity_policy == "Honor" else NodeRules((), None, own.tolerations)
        if spread.node_taints_policy != "Honor":
            rules = replace(rules, tolerations=_EVERY_TAINT)
        found.append(Constraint(spread, pod.namespace, _selector(spread, pod.labels), rules, keys))
    return found


def _selector(spread: Spread, labels: Mapping[str, str]) -> LabelSelector | None:
    selector = spread.label_selector
    alike = tuple(Requirement(key, "In", (labels[key],)) for key in spread.match_label_keys if key in labels)
    return replace(selector, match_expressions=selector.match_expressions + alike) if selector and alike else selector


def domains_for(cache: ClusterCache, rules: NodeRules, keys: Sequence[str], key: str) -> dict[str, str]:
    """The domain of each node that a constraint counts."""
    labelled, needed = ((node, cache.nodes[node].labels) for node in cache.admitting(rules)), set(keys)
    return {node: labels[key] for node, labels in labelled if labels.keys() >= needed}


class Skew:
    """How many matching pods each domain of one constraint has."""

    def __init__(self, cache: ClusterCache, constraint: Constraint, pods: Placed) -> None:
        self.constraint = constraint
        self.domains = domains_for(cache, constraint.rules, constraint.keys, constraint.spread.topology_key)
        self.counts = dict.fromkeys(self.domains.values(), 0)
        for pod, node in pods:
            if node in self.domains and constraint.counts(pod):
                self.counts[self.domains[node]] += 1
        self._with_count = Counter(self.counts.values())
        self._least = min(self._with_count, default=0)

    def copy(self) -> "Skew":
        other = copy.copy(self)
        other.counts, other._with_count = dict(self.counts), self._with_count.copy()
        return other

    def add(self, node: str) -> None:
        if node in self.domains:
            count = self.counts[self.domains[node]]
            self.counts[self.domains[node]] += 1
            self._with_count[count] -= 1
            self._with_count[count + 1] += 1
            if not self._with_count[self._least]:
                self._least += 1

    @property
    def least(self) -> int:
        return self._least if len(self.counts) >= self.constraint.spread.min_domains else 0

    def count(self, node: str) -> int:
        return self.counts[self.domains[node]]

    def headroom(self, node: str) -> int:
        """How many more matching pods the node's domain admits, until the least count rises. It may be negative."""
        return self.least + self.constraint.spread.max_skew - self.counts[self.domains[node]]


def within_skew(
    cache: ClusterCache, pod: PodInfo, constraints: Iterable[Constraint], others: Placed, nodes: Set[str]
) -> Set[str]:
    """Those of the nodes that admit the pod now. It reads `others` once for each constraint."""
    for constraint in constraints if nodes else ():
        skew, own = Skew(cache, constraint, others), constraint.selects(pod)
        nodes = {node for node in nodes if node in skew.domains and skew.headroom(node) >= own}
    return nodes
