"""Required pod affinity. The pods of the failed node may be gone, so only their replacements can be relied on."""

from collections import Counter

import msgspec

from webhook.placement.cover import Companion
from webhook.placement.pods import PodInfo
from webhook.placement.rules.affinity import attracts
from webhook.scheduling.failover.rules.lookup import NOWHERE, Lookup, Nodes, has_other_node, is_gone_first


class _Attracting:
    """The pods that meet all the terms of one affinity."""

    def __init__(self, lookup: Lookup, pod: PodInfo) -> None:
        terms, home = pod.spec.affinity, pod.namespace
        self._lookup = lookup
        self._keys = sorted({term.topology_key for term in terms})
        self.is_unreadable = any(term.reads_namespace_labels for term in terms)
        self.present: dict[str, list[PodInfo]] = {}  # by node: all that kube-scheduler may count
        self.running: dict[str, list[PodInfo]] = {}  # of those, the ones that it surely does, but not terminating
        for other in lookup.selected(terms[0], home):
            if attracts(terms, home, other):
                self.present.setdefault(other.node, []).append(other)
            is_sure = all(term.selects(home, other.namespace, other.labels, if_unknown=False) for term in terms)
            if is_sure and not other.terminating:
                self.running.setdefault(other.node, []).append(other)
        self._up = set(filter(lookup.cache.is_up, self.running))
        self._counts = {key: Counter(lookup.domain_of(node, key) for node in self._up) for key in self._keys}
        self._near_running = _common([lookup.nodes_in(key, counts) for key, counts in self._counts.items()])

    def near(self, node: str) -> Nodes:
        return _common([self._lookup.nodes_in(key, [self._lookup.domain_of(node, key)]) for key in self._keys])

    def labelled(self) -> Nodes:
        return _common([self._lookup.nodes_in(key, self._lookup.domains(key)) for key in self._keys])

    def near_survivors(self, failed: str, nodes: Nodes) -> Nodes:
        lookup = self._lookup
        nodes = lookup.both(nodes, self._near_running)
        for key in self._keys if failed in self._up else ():
            value = lookup.domain_of(failed, key)
            domain = lookup.nodes_in(key, [value])
            if self._counts[key][value] == 1 and len(domain) > 1:
                nodes = lookup.without(nodes, domain)
        return nodes


class AffinityRule:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._attracting: dict[bytes, _Attracting] = {}

    def narrow(self, pod: PodInfo, nodes: Nodes) -> tuple[Nodes, str, tuple[Companion, ...]]:
        if not pod.spec.affinity:
            return nodes, "", ()
        found = self._find(pod)
        left = found.near_survivors(pod.node, nodes)
        if has_other_node(pod, left):
            return left, "", ()
        beside = [o for o in found.running.get(pod.node, ()) if o.uid != pod.uid and o.is_replaceable]
        if free := [other for other in beside if not self._waits_for(other, pod)]:
            left, beside = self._lookup.both(nodes, found.labelled()), free
        elif self._may_be_first(pod):
            left = self._as_first(pod, nodes)
        if has_other_node(pod, left):
            name = f"the pod {min(o.name for o in beside)} that its affinity selects" if beside else ""
            return left, "", (Companion(frozenset(o.uid for o in beside), found.near, name),) if beside else ()
        if found.is_unreadable:
            return NOWHERE, "its affinity has a namespaceSelector, and closeknit cannot read namespaces' labels", ()
        return NOWHERE, "its pod affinity would be met on no other node that would do", ()

    def _find(self, pod: PodInfo) -> _Attracting:
        key = msgspec.json.encode((pod.namespace, pod.spec.affinity))
        if key not in self._attracting:
            self._attracting[key] = _Attracting(self._lookup, pod)
        return self._attracting[key]

    def _may_be_first(self, pod: PodInfo) -> bool:
        """kube-scheduler waives an affinity that selects the pod itself while no other such pod exists."""
        found = self._find(pod)
        return pod.spec.together and not found.is_unreadable and found.present.keys() <= {pod.node}

    def _as_first(self, pod: PodInfo, nodes: Nodes) -> Nodes:
        """An old pod that lingers ends the waiver, and holds the replacement in the failed node's domains."""
        found = self._find(pod)
        may_linger = any(other.uid != pod.uid or not is_gone_first(pod) for other in found.present.get(pod.node, ()))
        return self._lookup.both(nodes, found.near(pod.node) if may_linger else found.labelled())

    def _waits_for(self, pod: PodInfo, awaited: PodInfo) -> bool:
        """Whether a chain of affinities on their node leads from one to the other, so that neither could go first."""
        seen, chain = {pod.uid}, [pod]
        while chain and awaited.uid not in seen:
            link = chain.pop()
            if link.scheduling and link.spec.affinity:
                further = [other for other in self._find(link).running.get(pod.node, ()) if other.uid not in seen]
                seen.update(other.uid for other in further)
                chain += further
        return awaited.uid in seen


def _common(sets: list[Nodes]) -> Nodes:
    return sets[0] if len(sets) == 1 else sets[0].intersection(*sets[1:])
