"""Required anti-affinity, the pod's own and other pods'. To kube-scheduler a terminating pod is still in the way."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from webhook.model import keys
from webhook.model.pods import PodTerm
from webhook.placement.pods import HOSTNAME, PodInfo
from webhook.scheduling.cache.anti_affinity import term_key
from webhook.scheduling.failover.rules.lookup import NOWHERE, Lookup, Narrowed, Nodes, has_other_node, is_gone_first

_PLACEHOLDER_LABELS = {keys.MANAGED_BY: keys.MANAGER, keys.COMPONENT: keys.PLACEHOLDER}


class _Avoided(NamedTuple):
    """The pods that one term keeps a replacement away from."""

    term: PodTerm
    name: str  # for the cause
    by_node: dict[str, list[PodInfo]]
    counts: Counter[str | None]  # by domain
    nodes: Nodes  # of those domains


class AntiAffinityRule:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._own: dict[bytes, _Avoided] = {}
        self._others: dict[bytes, _Avoided] = {}

    def narrow(self, pod: PodInfo, nodes: Nodes) -> Narrowed:
        ours = self._lookup.cache.settings.namespace
        if any(term.selects(pod.namespace, ours, _PLACEHOLDER_LABELS, if_unknown=True) for term in pod.anti_affinity):
            return NOWHERE, "its anti-affinity may select the placeholder pod that would hold its backup room"
        for avoided in self._avoided(pod):
            nodes, cause = self._clear_of(pod, avoided, nodes)
            if cause and avoided.term.reads_namespace_labels:
                return nodes, f"{avoided.name} has a namespaceSelector, and closeknit cannot read namespaces' labels"
            if cause:
                return nodes, cause
        return nodes, ""

    def _clear_of(self, pod: PodInfo, avoided: _Avoided, nodes: Nodes) -> Narrowed:
        lookup, key, beside = self._lookup, avoided.term.topology_key, avoided.by_node.get(pod.node, [])
        if not key:
            return NOWHERE, f"{avoided.name} is too large for closeknit to read"
        # Such pods share a node if it lacks the label, or if one of them was relabelled.
        if rival := next((other for other in beside if other.uid != pod.uid and other.is_replaceable), None):
            return NOWHERE, f"{avoided.name} may keep it from where pod {rival.name}, of the same node, comes back"
        left = lookup.without(nodes, avoided.nodes)
        home = lookup.domain_of(pod.node, key)
        is_alone_at_home = home is not None and avoided.counts[home] == 1 and any(o.uid == pod.uid for o in beside)
        at_home = lookup.both(nodes, lookup.domains(key)[home]) if home is not None and is_alone_at_home else NOWHERE
        if is_gone_first(pod) and has_other_node(pod, at_home):
            left |= at_home
        if has_other_node(pod, left):
            return left, ""
        if has_other_node(pod, at_home):
            return left, f"the old pod would linger, and {avoided.name} would keep its replacement out of {key}={home}"
        return left, f"{avoided.name} by {key} keeps it off every other node that would do"

    def _avoided(self, pod: PodInfo) -> Iterator[_Avoided]:
        for term in pod.anti_affinity:
            key = term_key(pod.namespace, term)
            if key not in self._own:
                self._own[key] = self._gather(term, "its anti-affinity", self._lookup.selected(term, pod.namespace))
            yield self._own[key]
        for key, home, term, pods in self._lookup.cache.anti_affinity.selecting(pod):
            if key not in self._others:
                self._others[key] = self._gather(term, f"the anti-affinity of a pod in namespace {home}", pods.values())
            yield self._others[key]

    def _gather(self, term: PodTerm, name: str, pods: Iterable[PodInfo]) -> _Avoided:
        by_node: dict[str, list[PodInfo]] = {}
        counts: Counter[str | None] = Counter()
        for pod in pods:
            by_node.setdefault(pod.node, []).append(pod)
            counts[self._lookup.domain_of(pod.node, term.topology_key)] += 1
        nodes = self._lookup.nodes_in(term.topology_key, counts)
        if term.topology_key == HOSTNAME:
            nodes = nodes.union(by_node)  # the planner goes by a node's name, whatever its labels
        return _Avoided(term, name, by_node, counts, nodes)
