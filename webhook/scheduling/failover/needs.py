"""Where each delay-bound pod could go if its node failed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from webhook.model.bounds import Bound
from webhook.placement.cover import Need
from webhook.placement.pods import NodeRules, PodInfo
from webhook.scheduling.cache.cache import ClusterCache


class Limit(NamedTuple):
    """To be within so many microseconds of any of the nodes."""

    nodes: frozenset[str]
    microseconds: int


def is_entitled(pod: PodInfo) -> bool:
    return pod.is_replaceable and pod.spec.intent.wants_backup(pod.request)


class Needs:
    """One look at the running pods. Pods with the same rules and anchors share the work, and their set of options.

    `is_trusted` says, by UID, whether a pod's present backup node still counts though a delay to it is unknown.
    """

    def __init__(
        self,
        cache: ClusterCache,
        pods: Sequence[PodInfo],
        current: Mapping[str, str],
        is_trusted: Callable[[str], bool],
    ) -> None:
        self._cache, self._current, self._is_trusted = cache, current, is_trusted
        self._reachable, self._relying = lru_cache(None)(self._find_reachable), lru_cache(None)(self._find_relying)
        self._dependants = self._find_dependants(pods)
        self.candidates: set[str] = set()  # the nodes whose capacity may matter
        self.limits: dict[str, list[Limit]] = {}  # by UID: what the pod's options rest on
        self.cut_off: set[str] = set()  # the anchor pods that cannot come back near the pods that depend on them
        self.all = [self._need(pod) for pod in pods if is_entitled(pod)]

    def _need(self, pod: PodInfo) -> Need:
        cache, present = self._cache, self._current.get(pod.uid)
        anchors = [self._surviving_anchors(pod, bound) for bound in pod.spec.intent.anchored]
        self.limits[pod.uid] = [limit for limit, _ in anchors]
        options = self._reachable(pod.spec.node_rules, *self.limits[pod.uid])
        for limit, failed in anchors:
            if failed and (lost := self._relying(limit).get(failed)):
                options -= lost
        if present and present not in options and self._is_only_unknown(pod, present, anchors):
            options = options | {present} if self._is_trusted(pod.uid) else options
        if cache.usage.may_clash(pod):
            options = frozenset(node for node in options if not any(cache.usage.clashing(pod, node)))
        # Where it can, an anchor comes back near the pods that have no other.
        near = options
        for microseconds, nodes in self._dependants.get(pod.uid, {}).items():
            self.limits[pod.uid].append(Limit(frozenset(nodes), microseconds))
            near = near.intersection(cache.delays.farthest(frozenset(nodes)).within(microseconds))
        if near is not options and near <= {pod.node}:
            self.cut_off.add(pod.uid)
            near = options
        return Need(pod.uid, pod.namespace, pod.node, pod.request, near, present)

    def _find_reachable(self, rules: NodeRules, *limits: Limit) -> frozenset[str]:
        nodes = self._cache.admitting(rules) if limits else frozenset()
        for limit in limits:
            nodes = nodes.intersection(self._cache.delays.nearest(limit.nodes).within(limit.microseconds))
        nodes -= self._cache.down
        self.candidates |= nodes
        return nodes

    def _find_relying(self, limit: Limit) -> dict[str, set[str]]:
        """For each of the anchor's nodes, the nodes that are near no other."""
        found: dict[str, set[str]] = {}
        distances = self._cache.delays.nearest(limit.nodes)
        for node in distances.within(limit.microseconds):
            near = [member for delay, member in distances.ranking(node) if delay <= limit.microseconds]
            if len(near) == 1:
                found.setdefault(near[0], set()).add(node)
        return found

    def _find_dependants(self, pods: Iterable[PodInfo]) -> dict[str, dict[int, set[str]]]:
        """By an anchor pod's UID and by limit: the nodes of the pods elsewhere whose bound would fail with its node."""
        anchors = self._cache.anchors
        found: dict[str, dict[int, set[str]]] = {}
        for pod in pods:
            for bound in (bound for bound in pod.spec.intent.anchored if not anchors.names_node(bound, pod.namespace)):
                nodes, own = anchors.all_nodes(bound, pod)
                ranking = self._cache.delays.nearest(nodes).ranking(pod.node)
                near = [member for delay, member in ranking if delay <= bound.limit and member != own]
                if len(near) == 1 and near[0] != pod.node:
                    uid = min(anchors.of(bound, pod.namespace).by_node[near[0]])
                    found.setdefault(uid, {}).setdefault(bound.limit, set()).add(pod.node)
        return found

    def _is_only_unknown(self, pod: PodInfo, node: str, anchors: Iterable[tuple[Limit, str]]) -> bool:
        cache = self._cache
        delays = [(cache.delays.nearest(nodes).get(node, failed), limit) for (nodes, limit), failed in anchors]
        usable = cache.is_up(node) and node in cache.admitting(pod.spec.node_rules)
        return usable and any(d is None for d, _ in delays) and all(d is None or d <= limit for d, limit in delays)

    def _surviving_anchors(self, pod: PodInfo, bound: Bound) -> tuple[Limit, str]:
        """Also gives the one of those nodes that is left out, if any: an anchor's pods on the pod's node fail with it.

        If they are all that the anchor has, they come back in their own backup room.
        """
        anchors = self._cache.anchors
        nodes, own = anchors.all_nodes(bound, pod)
        if anchors.names_node(bound, pod.namespace) or pod.node not in nodes:
            return Limit(nodes, bound.limit), ""
        if own or len(nodes) > 1:
            return Limit(nodes, bound.limit), pod.node
        others = (other.uid for other in anchors.of(bound, pod.namespace).pods if other.uid != pod.uid)
        return Limit(frozenset(self._current[uid] for uid in others if uid in self._current) or nodes, bound.limit), ""
