"""Host ports. Pods that shared a node have none in common, so only the pods that stay can be in the way."""

from functools import lru_cache

from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import share_a_port
from webhook.scheduling.failover.rules.lookup import Lookup, Narrowed, Nodes, has_other_node


class PortRule:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._taken = lru_cache(None)(self._find_taken)

    def narrow(self, pod: PodInfo, nodes: Nodes) -> Narrowed:
        for port, addresses in pod.ports.items():
            nodes = self._lookup.without(nodes, self._taken(port, addresses))
            if not has_other_node(pod, nodes):
                return nodes, f"its host port {port} is taken on every other node that would do"
        return nodes, ""

    def _find_taken(self, port: str, addresses: frozenset[str]) -> Nodes:
        users = self._lookup.with_port(port)
        return frozenset(other.node for other in users if share_a_port({port: addresses}, other.ports))
