"""The pods and nodes that each anchor stands for. An answer is kept until a change concerns it."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from webhook.model import bounds
from webhook.model.bounds import Bound
from webhook.placement.anchors import anchor_pods, possible_anchors
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.dependents import DependentIndex, Dependents

_MAX_ANCHORS = 4096  # in one namespace

Anchor = tuple[str, str, str]  # its namespace, kind and name


class AnchorPods(NamedTuple):
    pods: list[PodInfo]  # bound, and not terminating
    by_node: dict[str, list[str]]  # the UIDs of those on nodes that are up
    nodes: frozenset[str]


class AnchorIndex:
    """A change returns the anchors that it concerns, of those that were asked about since they last changed."""

    def __init__(
        self,
        bound_in: Callable[[str], Mapping[str, PodInfo]],
        is_up: Callable[[str], bool],
        is_node: Callable[[str], bool],
    ) -> None:
        self._bound_in = bound_in
        self._is_up = is_up
        self._is_node = is_node
        self._selectors: dict[str, dict[str, Mapping[str, str]]] = {}
        self._known: dict[str, dict[tuple[str, str], AnchorPods]] = {}
        self._dependents = DependentIndex()

    def set_selector(self, namespace: str, service: str, selector: Mapping[str, str] | None) -> set[Anchor]:
        """None is for a Service that is gone. One that exists may have an empty selector."""
        selectors = self._selectors.pop(namespace, {})
        old = selectors.pop(service, None)
        if selector is not None:
            selectors[service] = selector
        if selectors:
            self._selectors[namespace] = selectors
        return self._forget(namespace, [("service", service)] if old != selectors.get(service) else [])

    def pods_changed(self, pods: Iterable[PodInfo]) -> set[Anchor]:
        changed: set[Anchor] = set()
        for pod in pods:
            self._dependents.see(pod.uid, self._bound_in(pod.namespace).get(pod.uid))
            known, selectors = self._known.get(pod.namespace, {}), self.selectors(pod.namespace)
            if len(known) > _MAX_ANCHORS:
                changed |= self._forget(pod.namespace, list(known))
            elif known:
                asked = (key for key in possible_anchors(pod, selectors) if key in known)
                changed |= self._forget(pod.namespace, [key for key in asked if anchor_pods(*key, [pod], selectors)])
        return changed

    def node_changed(self, node: str, pods: Iterable[PodInfo]) -> set[Anchor]:
        """The node of these pods has come, gone, failed or recovered. A `delay_` label may name it."""
        named = (self._forget(namespace, [(bounds.BY_NAME, node)]) for namespace in list(self._known))
        return self.pods_changed(pods).union(*named)

    def of(self, bound: Bound, namespace: str) -> AnchorPods:
        known = self._known.setdefault(namespace, {})
        if (bound.kind, bound.name) not in known:
            staying = (pod for pod in self._bound_in(namespace).values() if not pod.terminating)
            pods = anchor_pods(bound.kind, bound.name, staying, self.selectors(namespace))
            by_node: dict[str, list[str]] = {}
            for pod in pods:
                if self._is_up(pod.node):
                    by_node.setdefault(pod.node, []).append(pod.uid)
            known[bound.kind, bound.name] = AnchorPods(pods, by_node, frozenset(by_node))
        return known[bound.kind, bound.name]

    def selectors(self, namespace: str) -> Mapping[str, Mapping[str, str]]:
        """By Service."""
        return self._selectors.get(namespace, {})

    def dependents_of(self, pod: PodInfo) -> dict[tuple[str, str], Dependents]:
        """By the kind and name of each anchor that would stand for the pod once it is placed."""
        dependents, selectors = self._dependents.within(pod.namespace), self.selectors(pod.namespace)
        return {
            (kind, name): dependents[kind, name]
            for kind, name in (possible_anchors(pod, selectors) if dependents else ())
            if (kind, name) in dependents and anchor_pods(kind, name, [pod], selectors)
            if not (kind == bounds.BY_NAME and self._is_node(name))
        }

    def names_node(self, bound: Bound, namespace: str) -> bool:
        if bound.kind != bounds.BY_NAME:
            return bound.kind == bounds.NODE
        # With no pod of that name either, it may be a deleted node whose delays are still known.
        return self._is_node(bound.name) or not self.of(bound, namespace).pods

    def all_nodes(self, bound: Bound, pod: PodInfo) -> tuple[frozenset[str], str]:
        """The anchor's nodes, which pods share, and the one that only the pod itself puts among them, if any."""
        if self.names_node(bound, pod.namespace):
            return frozenset([bound.name]), ""
        found = self.of(bound, pod.namespace)
        return found.nodes, pod.node if found.by_node.get(pod.node) == [pod.uid] else ""

    def nodes(self, bound: Bound, pod: PodInfo) -> frozenset[str]:
        """Being near any one of them keeps the bound."""
        nodes, own = self.all_nodes(bound, pod)
        return nodes - {own} if own else nodes

    def _forget(self, namespace: str, keys: Iterable[tuple[str, str]]) -> set[Anchor]:
        known = self._known.get(namespace, {})
        changed = {(namespace, *key) for key in keys if known.pop(key, None)}
        if not known:
            self._known.pop(namespace, None)
        return changed
