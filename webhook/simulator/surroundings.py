"""The delay-bound pods and the placeholders that a node's loss can concern.

The extender looks at all backup room several times during a failover. With these alone that costs as little on a large
cluster as on a small one. The other pods still use capacity, and count as anchors and for kube-scheduler's rules.
"""

from collections import defaultdict
from collections.abc import Iterable, Set

from webhook.model import keys
from webhook.placement.pods import PodInfo
from webhook.simulator.simulation import Simulation


class Surroundings:
    def __init__(self, settled: Simulation) -> None:
        self._cache = cache = settled.cache
        self._pods: defaultdict[str, list[PodInfo]] = defaultdict(list)
        self._linked: defaultdict[str, set[str]] = defaultdict(set)  # one node has backup room for the other's pods
        for pod in settled.api.infos.values():
            is_bounded = pod.scheduling and pod.spec.intent.bounds and not pod.job
            if pod.node and not pod.finished and (is_bounded or cache.is_ours(pod, keys.PLACEHOLDER)):
                self._pods[pod.node].append(pod)
                if backup := _backup_node(pod):
                    self._linked[pod.node].add(backup)
                    self._linked[backup].add(pod.node)
        self.all = {pod.uid for pods in self._pods.values() for pod in pods}

    def of(self, lost: str, dependants: Iterable[PodInfo]) -> set[str]:
        """By UID."""
        nodes = {lost, *(pod.node for pod in dependants)}
        for pod in self._pods.get(lost, ()):
            if pod.scheduling and pod.spec.intent.bounds and not _backup_node(pod):
                nodes |= self._may_go_to(pod)  # it may take other pods' backup room
        unseen = list(nodes)
        while unseen:
            found = self._linked.get(unseen.pop(), set()) - nodes
            nodes |= found
            unseen += found
        return {pod.uid for node in nodes for pod in self._pods.get(node, ())}

    def _may_go_to(self, pod: PodInfo) -> Set[str]:
        cache = self._cache
        nodes = cache.admitting(pod.spec.node_rules)
        for bound in pod.spec.intent.anchored:
            # An anchor that fails with the pod may come back anywhere.
            if cache.anchors.names_node(bound, pod.namespace) or pod.node not in cache.anchors.nodes(bound, pod):
                nodes = nodes.intersection(cache.nearest(bound, pod).within(bound.limit))
        return nodes


def _backup_node(pod: PodInfo) -> str:
    return pod.spec.backed_up.node if pod.scheduling and pod.spec.backed_up else ""
