"""Hard topology spread constraints.

A domain admits a pod if its count of matching pods, with that pod, is at most `maxSkew` above the least count.
Terminating pods do not count, but a failed node's domain does. The worst that can happen to a domain is that all
the other matching pods of the failed node come back in it first.
"""

import heapq
from collections import Counter
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.model.objects import Taint
from webhook.model.pods import Spread, Toleration
from webhook.model.selectors import LabelSelector, Requirement
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules import taints
from webhook.scheduling.failover.rules.lookup import NOWHERE, Lookup, Narrowed, Nodes, has_other_node

_EVERY_TAINT = (Toleration(operator="Exists"),)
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
        self._counts: dict[tuple[bytes, NodeRules, frozenset[str]], _Counts] = {}

    def narrow(self, pod: PodInfo, nodes: Nodes) -> Narrowed:
        for spread in pod.spec.spreads:
            key = spread.topology_key
            nodes = self._within_skew(pod, spread, self._lookup.both(nodes, self._labelled(key)))
            if not has_other_node(pod, nodes):
                cause = f"its topology spread over {key} would admit no other node that would do"
                if spread.node_taints_policy != "Honor" and self._is_alone_in_domain(pod.node, key):
                    cause += ", since the failed node still counts unless nodeTaintsPolicy is Honor"
                return nodes, cause
        return nodes, ""

    def _within_skew(self, pod: PodInfo, spread: Spread, nodes: Nodes) -> Nodes:
        key, selector = spread.topology_key, _selector(spread, pod.labels)
        counts = self._count(pod, spread, selector)
        slack = spread.max_skew - (selector is not None and selector.matches(pod.labels))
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

    def _count(self, pod: PodInfo, spread: Spread, selector: LabelSelector | None) -> _Counts:
        own, keys = pod.spec.node_rules, frozenset(each.topology_key for each in pod.spec.spreads)
        rules = own if spread.node_affinity_policy == "Honor" else NodeRules((), None, own.tolerations)
        if spread.node_taints_policy != "Honor":
            rules = replace(rules, tolerations=_EVERY_TAINT)
        alike = msgspec.json.encode((pod.namespace, spread.topology_key, selector)), rules, keys
        if alike not in self._counts:
            # To kube-scheduler an empty selector counts no pod.
            pods = self._lookup.matching(selector, [pod.namespace]) if selector and selector.keys else []
            domains = self._domains(rules, keys, spread.topology_key)
            running = [other for other in pods if not other.terminating]
            self._counts[alike] = _Counts(self._lookup, spread.topology_key, domains, running)
        return self._counts[alike]

    def _find_domains(self, rules: NodeRules, keys: frozenset[str], key: str) -> _Domains:
        cache = self._lookup.cache
        nodes = cache.admitting(rules).intersection(*map(self._labelled, keys))
        return _Domains(nodes, Counter(cache.nodes[node].labels[key] for node in nodes))

    def _find_labelled(self, key: str) -> Nodes:
        return self._lookup.nodes_in(key, self._lookup.domains(key))

    def _is_alone_in_domain(self, node: str, key: str) -> bool:
        return len(self._lookup.nodes_in(key, [self._lookup.domain_of(node, key)])) == 1


def _selector(spread: Spread, labels: Mapping[str, str]) -> LabelSelector | None:
    """With `matchLabelKeys`, which only newer API servers have merged in."""
    selector = spread.label_selector
    alike = tuple(Requirement(key, "In", (labels[key],)) for key in spread.match_label_keys if key in labels)
    return replace(selector, match_expressions=selector.match_expressions + alike) if selector and alike else selector


def _tolerates_a_lost_node(rules: NodeRules) -> bool:
    return any(taints.why_not(rules, node) is None for node in _LOST_NODES)
