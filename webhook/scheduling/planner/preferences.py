"""What counts before least delay when a node is chosen: the pods that depend on this one, then Ready anchor pods.

Neither is a hard rule. A pod that fits only near an anchor pod that is still starting goes there.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from webhook.model.bounds import Bound
from webhook.model.workloads import DEPLOYMENT
from webhook.placement.anchors import anchor_pods
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache

_TEMPLATE = "pod-template-hash"


class Preferences:
    def __init__(self, cache: ClusterCache, pods: Collection[PodInfo]) -> None:
        """`pods` has one of each kind that is being placed."""
        self.at_stake = 0  # the running pods' bounds that no other anchor pod will keep
        self.kept: Counter[str] = Counter()  # how many of those each node would keep
        for node, limit, count in (each for pod in pods for each in _dependents_at_stake(cache, pod)):
            self.at_stake += count
            for near in cache.delays.nearest(frozenset([node])).within(limit):
                self.kept[near] += count
        found = (_near_ready(cache, pod, bound) for pod in pods for bound in pod.spec.intent.anchored)
        self._near_ready = [nodes for nodes in found if nodes is not None]

    @property
    def ranks(self) -> int:
        return (self.at_stake + 1) * (len(self._near_ready) + 1)

    def rank(self, node: str) -> int:
        """From 0, the best, to below `ranks`."""
        if not self._near_ready:
            return self.at_stake - self.kept.get(node, 0)
        unready = sum(node not in nodes for nodes in self._near_ready)
        return (self.at_stake - self.kept.get(node, 0)) * (len(self._near_ready) + 1) + unready


def _dependents_at_stake(cache: ClusterCache, pod: PodInfo) -> Iterator[tuple[str, int, int]]:
    """The node, limit and number of the running pods that are near no lasting pod of an anchor that this pod joins."""
    for (kind, name), dependents in cache.anchors.dependents_of(pod).items():
        others = cache.anchors.of(Bound(kind, name, 0), pod.namespace).pods
        lasting = {other.node for other in others if other.uid != pod.uid and not _is_leaving(cache, other, pod)}
        lasting.update(_planned_nodes(cache, kind, name, pod))
        distances = cache.delays.nearest(frozenset(lasting))
        for (node, limit), count in dependents.items():
            delay = distances.get(node)
            if cache.is_up(node) and (delay is None or delay > limit):
                yield node, limit, count


def _planned_nodes(cache: ClusterCache, kind: str, name: str, pod: PodInfo) -> Iterator[str]:
    """Where the anchor's other pods are about to be bound."""
    selectors = cache.anchors.selectors(pod.namespace)
    for node in cache.usage.planned_nodes:
        others = (each for each in cache.usage.planned(node) if each.namespace == pod.namespace and each.uid != pod.uid)
        if anchor_pods(kind, name, others, selectors):
            yield node


def _near_ready(cache: ClusterCache, pod: PodInfo, bound: Bound) -> Mapping[str, int] | None:
    """The nodes that a Ready pod of the anchor keeps within the bound. None if all of its pods count alike."""
    if cache.anchors.names_node(bound, pod.namespace):
        return None
    present, by_node = cache.bound_in(pod.namespace), cache.anchors.of(bound, pod.namespace).by_node
    # The index does not follow readiness, so that a flap wakes nothing.
    ready = {node for node, uids in by_node.items() if any(present[uid].is_ready and uid != pod.uid for uid in uids)}
    if len(ready) in (0, len(by_node)):
        return None
    # A site keeps its replica while its anchor pod restarts.
    everywhere = cache.delays.nearest(frozenset(by_node))
    siblings = (other for other in present.values() if other.owner == pod.owner and other.uid != pod.uid)
    for left in {other.node for other in siblings if _is_leaving(cache, other, pod)}:
        near = [node for delay, node in everywhere.ranking(left) if delay <= bound.limit]
        if ready.isdisjoint(near):
            ready.update(near)
    return cache.delays.nearest(frozenset(ready)).within(bound.limit)


def _is_leaving(cache: ClusterCache, other: PodInfo, pod: PodInfo) -> bool:
    """A Deployment's rollout stops an old pod once the new one is ready. A StatefulSet's stops it first."""
    if other.terminating or not cache.is_up(other.node):
        return True
    is_sibling = pod.owner.kind == DEPLOYMENT and other.owner == pod.owner
    return is_sibling and other.labels.get(_TEMPLATE) != pod.labels.get(_TEMPLATE)
