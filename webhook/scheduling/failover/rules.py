"""Where kube-scheduler's rules about volumes and other pods would let a pod's replacement in, after its node failed."""

from collections.abc import Callable, Set
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache


class Companion(NamedTuple):
    """Pods that fail together with a pod, of which its replacement needs one nearby."""

    uids: frozenset[str]
    near: Callable[[str], Set[str]]  # the nodes that suit the replacement, if one of them comes back on that node
    name: str  # for the cause, such as "its anchor deployment/db"


class Admitted(NamedTuple):
    nodes: frozenset[str]
    cause: str = ""  # which rule took the last of the nodes, as the end of a sentence
    companions: tuple[Companion, ...] = ()


class ReplacementRules:
    """One look at the cluster. Pods with the same rules share the work."""

    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache

    def admitted(self, pod: PodInfo, nodes: frozenset[str]) -> Admitted:
        """`nodes` suit the pod's selectors and bounds, and may be cordoned or down. Capacity is not judged here."""
        usage = self._cache.usage
        if not usage.may_clash(pod):
            return Admitted(nodes)
        clear = frozenset(node for node in nodes if not any(usage.clashing(pod, node)))
        return Admitted(clear, "a host port or anti-affinity keeps it off the other nodes within its bounds")

    def is_concerned_by(self, other: PodInfo) -> bool:
        """Whether that pod's arrival or departure, anywhere, could change an answer that was given."""
        return False
