"""Finds nodes and bound pods for the rules, without a pass over the cluster for each, and notes what they read."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache

from webhook.model import keys
from webhook.model.pods import PodTerm
from webhook.model.selectors import Label, LabelSelector
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache

Nodes = frozenset[str]
Narrowed = tuple[Nodes, str]  # with the cause, if none but the pod's own is left

NOWHERE: Nodes = frozenset()


def has_other_node(pod: PodInfo, nodes: Nodes) -> bool:
    return len(nodes) > (pod.node in nodes)


def is_gone_first(pod: PodInfo) -> bool:
    """A StatefulSet makes no replacement while the old pod exists. Any other controller may."""
    return pod.controller == STATEFUL_SET


def _both(nodes: Nodes, others: Nodes) -> Nodes:
    return nodes if nodes <= others else nodes & others


def _without(nodes: Nodes, others: Nodes) -> Nodes:
    return nodes if nodes.isdisjoint(others) else nodes - others


class Lookup:
    def __init__(self, cache: ClusterCache) -> None:
        self.cache = cache
        self.has_read_nodes = False
        # Identical pods come with the same sets, so the results are cached.
        self.both, self.without = lru_cache(None)(_both), lru_cache(None)(_without)
        self.domains = lru_cache(None)(self._find_domains)
        self._by_value = lru_cache(None)(self._find_by_value)
        self._asked: set[Label] = set()  # the labels of the pods that were asked about
        self._found: set[str] = set()  # by UID, since a pod may lose the label that it was found by
        self._labels: set[Label] = set()  # that the selectors need
        self._selectors: list[LabelSelector] = []  # that need no label
        self._ports: set[str] = set()

    def domain_of(self, node: str, key: str) -> str | None:
        known = self.cache.nodes.get(node)
        return known.labels.get(key) if known else None

    def nodes_in(self, key: str, values: Iterable[str | None]) -> Nodes:
        domains = self.domains(key)
        found = [domains[value] for value in set(values) if value is not None and value in domains]
        return found[0] if len(found) == 1 else NOWHERE.union(*found)

    def matching(self, selector: LabelSelector, namespaces: Iterable[str]) -> list[PodInfo]:
        """Terminating pods too. closeknit's placeholders are left out: they follow from the answers."""
        self._labels.update(selector.needed_labels)
        if not selector.needed_labels:
            self._selectors.append(selector)
        candidates = (pod for namespace in namespaces for pod in self._candidates(selector, namespace))
        found = [pod for pod in candidates if selector.matches(pod.labels) and not self._is_placeholder(pod)]
        self._found.update(pod.uid for pod in found)
        return found

    def selected(self, term: PodTerm, home: str) -> list[PodInfo]:
        """The pods that the term selects, or that it may, for all that we know of their namespaces."""
        if term.label_selector is None:
            return []
        namespaces = (term.namespaces or (home,)) if term.namespace_selector is None else self._namespaces
        found = self.matching(term.label_selector, set(namespaces))
        return [pod for pod in found if term.selects(home, pod.namespace, pod.labels, if_unknown=True)]

    def with_port(self, port: str) -> list[PodInfo]:
        self._ports.add(port)
        return self._by_port.get(port, [])

    def note_asked(self, pod: PodInfo) -> None:
        self._asked.update(pod.labels.items())

    def is_concerned_by(self, other: PodInfo) -> bool:
        if self._is_placeholder(other):
            return False
        if other.uid in self._found or not self._ports.isdisjoint(other.ports):
            return True
        if not self._labels.isdisjoint(other.labels.items()) or any(s.matches(other.labels) for s in self._selectors):
            return True
        needed = (term.label_selector.needed_labels for term in other.anti_affinity if term.label_selector)
        return any(not labels or not self._asked.isdisjoint(labels) for labels in needed)

    def _is_placeholder(self, pod: PodInfo) -> bool:
        return self.cache.is_ours(pod, keys.PLACEHOLDER)

    def _candidates(self, selector: LabelSelector, namespace: str) -> Iterable[PodInfo]:
        def labelled(key: str, value: str) -> list[PodInfo]:
            return self._by_value(namespace, key).get(value, [])

        if selector.match_labels:
            return min((labelled(*label) for label in selector.match_labels.items()), key=len)
        if selector.needed_labels:
            return [pod for label in set(selector.needed_labels) for pod in labelled(*label)]
        return self.cache.bound_in(namespace).values()

    def _find_by_value(self, namespace: str, key: str) -> Mapping[str, list[PodInfo]]:
        found: dict[str, list[PodInfo]] = {}
        for pod in self.cache.bound_in(namespace).values():
            if key in pod.labels:
                found.setdefault(pod.labels[key], []).append(pod)
        return found

    def _find_domains(self, key: str) -> Mapping[str, Nodes]:
        self.has_read_nodes = True
        found: dict[str, list[str]] = {}
        for name, node in self.cache.nodes.items():
            if key in node.labels:
                found.setdefault(node.labels[key], []).append(name)
        return {value: frozenset(names) for value, names in found.items()}

    def _all_pods(self) -> Iterator[PodInfo]:
        return (pod for node in self.cache.nodes for pod in self.cache.usage.bound(node))

    @cached_property
    def _namespaces(self) -> set[str]:
        return {pod.namespace for pod in self._all_pods()}

    @cached_property
    def _by_port(self) -> Mapping[str, list[PodInfo]]:
        found: dict[str, list[PodInfo]] = {}
        for pod in self._all_pods():
            if pod.ports and not self._is_placeholder(pod):
                for port in pod.ports:
                    found.setdefault(port, []).append(pod)
        return found
