"""Which nodes the agents should measure their delays to."""

from collections import Counter

from webhook.model import bounds
from webhook.model.names import is_dns_name
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache


class Probing:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self._anchor_nodes: list[str] | None = None

    def see_pod(self, uid: str, pod: PodInfo | None) -> None:
        old, new = self._pods.pop(uid, None), pod if pod and pod.scheduling and pod.spec.intent.bounds else None
        if new:
            self._pods[uid] = new
        if (old and (old.node, old.spec.intent)) != (new and (new.node, new.spec.intent)):
            self._anchor_nodes = None

    def see_anchors(self) -> None:
        self._anchor_nodes = None

    def see_node(self, name: str) -> None:
        """The node has come, gone or changed."""

    def anchor_addresses(self) -> dict[str, str]:
        """The agents' addresses on the nodes that bounds refer to, the most used first. Empty if no agent runs."""
        reports = self._cache.delays.reports
        nodes = self._anchors() if reports else []
        return {node: reports[node].address if node in reports else "" for node in nodes}

    def obsolete_node_delays(self) -> list[str]:
        """The nodes that are gone, whose agents have stopped, and that no bound refers to."""
        cache, reports = self._cache, self._cache.delays.reports
        gone = {node for node in reports.keys() - cache.nodes.keys() if reports[node].is_stale(cache.wall_time)}
        return sorted(gone.difference(self._anchors())) if gone else []

    def _anchors(self) -> list[str]:
        if self._anchor_nodes is None:
            sets: Counter[frozenset[str]] = Counter()
            uses: Counter[str] = Counter()
            for pod in self._pods.values():
                uses[pod.node] += sum(bound.kind == bounds.PEERS for bound in pod.spec.intent.bounds)
                for bound in pod.spec.intent.anchored:
                    nodes, own = self._cache.anchors.all_nodes(bound, pod)
                    sets[nodes] += 1
                    uses[own] -= 1
            for nodes, count in sets.items():
                uses.update(dict.fromkeys(nodes, count))
            self._anchor_nodes = sorted(filter(is_dns_name, +uses), key=lambda node: (-uses[node], node))
        return self._anchor_nodes
