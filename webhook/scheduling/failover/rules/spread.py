"""Hard topology spread constraints, once a node has failed.

Terminating pods do not count, but a failed node's domain does. The worst that can happen to a domain is that all
the other matching pods of the failed node come back in it first.
"""

import heapq
from collections import Counter
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec

from webhook.model.objects import Taint
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules import taints
from webhook.scheduling.cache.spread import Constraint, constraints_of, domains_for
from webhook.scheduling.failover.rules.lookup import NOWHERE, Lookup, Narrowed, Nodes, has_other_node

# A node that is lost or drained gets at least one of these. Its NoExecute taints may come later.
_LOST_NODES = [
    NodeInfo("", {}, (Taint(f"node.kubernetes.io/{name}", "", "NoSchedule"),), {})
    for name in ("unreachable", "not-ready", "unschedulable")
]
_LEAST_KEPT = 3  # the least count is wanted apart from two domains at most


class _Domains(NamedTuple):
    """The nodes whose pods a constraint counts."""

    nodes: Nodes
    sizes: Counter[str]  # in nodes


class _Counts:
    """The matching pods of one constraint, as they are now."""

    def __init__(self, lookup: Lookup, key: str, domains: _Domains, pods: list[PodInfo]) -> None:
        self._lookup, self._key = lookup, key
        self.domains = domains
        self.by_node: dict[str, list[PodInfo]] = {}
        self.by_domain: Counter[str] = Counter()
        for pod in pods:
            self.by_node.setdefault(pod.node, []).append(pod)
            if pod.node in domains.nodes:
                self.by_domain[lookup.cache.nodes[pod.node].labels[key]] += 1
        empty = islice((value for value in domains.sizes if value not in self.by_domain), _LEAST_KEPT)
        self.least = heapq.nsmallest(_LEAST_KEPT, [*empty, *self.by_domain], key=self.by_domain.__getitem__)
        self.above = lru_cache(None)(self._find_above)

    def _find_above(self, count: int) -> Nodes:
        return self._lookup.nodes_in(self._key, (value for value, held in self.by_domain.items() if held > count))


class SpreadRule:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._labelled = lru_cache(None)(self._find_labelled)
        self._domains = lru_cache(None)(self._find_domains)
        self._amended = lru_cache(None)(self._amend)
        self._counts: dict[tuple[bytes, NodeRules, tuple[str, ...]], _Counts] = {}

    def narrow(self, pod: PodInfo, nodes: Nodes) -> Narrowed:
        for constraint in constraints_of(pod, pod.spec.spreads, pod.spec.node_rules):
            spread, key = constraint.spread, constraint.spread.topology_key
            nodes = self._within_skew(pod, constraint, self._lookup.both(nodes, self._labelled(key)))
            if not has_other_node(pod, nodes):
                cause = f"its topology spread over {key} would admit no other node that would do"
                if spread.node_taints_policy != "Honor" and self._is_alone_in_domain(pod.node, key):
                    cause += ", since the failed node still counts unless nodeTaintsPolicy is Honor"
                return nodes, cause
        return nodes, ""

    def _within_skew(self, pod: PodInfo, constraint: Constraint, nodes: Nodes) -> Nodes:
        spread, key, counts = constraint.spread, constraint.spread.topology_key, self._count(constraint)
        slack = spread.max_skew - constraint.selects(pod)
        beside = counts.by_node.get(pod.node, [])
        others = [other for other in beside if other.uid != pod.uid]
        moving = sum(other.is_replaceable for other in others)

        # `after` has the counts that the failure changes: the pod's own domain, without the failed node.
        home = self._lookup.domain_of(pod.node, key) if pod.node in counts.domains.nodes else None
        after = {value: counts.by_domain[value] for value in counts.least}
        size, staying = len(counts.domains.sizes), 0
        if home is not None:
            may_count = spread.node_taints_policy != "Honor" or _tolerates_a_lost_node(pod.spec.node_rules)
            after[home] = counts.by_domain[home] - len(beside)
            staying = len(others) - moving if may_count else 0
            if counts.domains.sizes[home] == 1:
                size -= 1
                if not may_count:
                    del after[home]

        def is_admitted(value: str) -> bool:
            count = after[value] + moving + (staying if value == home else 0)
            least = min([count, *(held for other, held in after.items() if other != value)])
            return count - (least if size >= spread.min_domains else 0) <= slack

        least = min(after.values(), default=0) if size >= spread.min_domains else 0
        most = least + slack - moving  # that any other domain may hold now
        left = self._lookup.without(nodes, counts.above(most)) if most >= 0 else NOWHERE
        # The pod's own domain and the emptiest differ from that. A domain of the failed node alone is of no interest.
        domains = self._lookup.domains(key)
        special = [value for value in after if has_other_node(pod, domains[value])]
        amended = ((value, is_admitted(value)) for value in special)
        changes = tuple((value, is_in) for value, is_in in amended if is_in != (counts.by_domain[value] <= most))
        return self._amended(nodes, left, key, changes) if changes else left

    def _amend(self, nodes: Nodes, left: Nodes, key: str, changes: tuple[tuple[str, bool], ...]) -> Nodes:
        for value, is_admitted in changes:
            domain = self._lookup.domains(key)[value]
            left = left | (nodes & domain) if is_admitted else left - domain
        return left

    def _count(self, constraint: Constraint) -> _Counts:
        spread, namespace, selector, rules, keys = constraint
        alike = msgspec.json.encode((namespace, spread.topology_key, selector)), rules, keys
        if alike not in self._counts:
            pods = self._lookup.matching(selector, [namespace]) if selector and selector.keys else []
            domains = self._domains(rules, keys, spread.topology_key)
            counted = list(filter(constraint.counts, pods))
            self._counts[alike] = _Counts(self._lookup, spread.topology_key, domains, counted)
        return self._counts[alike]

    def _find_domains(self, rules: NodeRules, keys: tuple[str, ...], key: str) -> _Domains:
        domains = domains_for(self._lookup.cache, rules, keys, key)
        return _Domains(frozenset(domains), Counter(domains.values()))

    def _find_labelled(self, key: str) -> Nodes:
        return self._lookup.nodes_in(key, self._lookup.domains(key))

    def _is_alone_in_domain(self, node: str, key: str) -> bool:
        return len(self._lookup.nodes_in(key, [self._lookup.domain_of(node, key)])) == 1


def _tolerates_a_lost_node(rules: NodeRules) -> bool:
    return any(taints.why_not(rules, node) is None for node in _LOST_NODES)
