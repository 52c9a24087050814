"""Where kube-scheduler's rules about volumes and other pods would let a pod's replacement in, after its node failed.

An answer holds however the failure goes. The node may be tainted, cordoned or deleted. Each of its pods may linger
there, running or terminating, or be gone, or have been replaced first. What cannot be known admits no node.
"""

from typing import NamedTuple

from webhook.placement.cover import Companion
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.rules.affinity import AffinityRule
from webhook.scheduling.failover.rules.anti_affinity import AntiAffinityRule
from webhook.scheduling.failover.rules.lookup import Lookup, has_other_node
from webhook.scheduling.failover.rules.ports import PortRule
from webhook.scheduling.failover.rules.spread import SpreadRule
from webhook.scheduling.failover.rules.volumes import VolumeRule


class Admitted(NamedTuple):
    nodes: frozenset[str]
    cause: str = ""  # which rule took the last of the nodes, as the end of a sentence
    companions: tuple[Companion, ...] = ()


class ReplacementRules:
    """One look at the cluster. Pods with the same rules share the work."""

    def __init__(self, cache: ClusterCache) -> None:
        self._lookup = lookup = Lookup(cache)
        self._rules = VolumeRule(lookup), PortRule(lookup), AntiAffinityRule(lookup), SpreadRule(lookup)
        self._affinity = AffinityRule(lookup)

    @property
    def reads_all_nodes(self) -> bool:
        """Whether a change to any node, however far from the pods, could change an answer that was given."""
        return self._lookup.has_read_nodes

    def admitted(self, pod: PodInfo, nodes: frozenset[str]) -> Admitted:
        """`nodes` suit the pod's selectors and bounds, and may be cordoned or down. Capacity is not judged here."""
        self._lookup.note_asked(pod)
        if not has_other_node(pod, nodes):
            return Admitted(nodes, "no other node that it may use is within its bounds")
        if not self._has_rules(pod):
            return Admitted(nodes)
        for rule in self._rules:
            nodes, cause = rule.narrow(pod, nodes)
            if cause:
                return Admitted(nodes, cause)
        # Affinity is last, so that it asks for a companion only if no surviving pod is near the nodes that are left.
        return Admitted(*self._affinity.narrow(pod, nodes))

    def is_concerned_by(self, other: PodInfo) -> bool:
        """Whether that pod's arrival or departure, anywhere, could change an answer that was given."""
        return self._lookup.is_concerned_by(other)

    def _has_rules(self, pod: PodInfo) -> bool:
        spec = pod.spec
        if spec.follows_pods or spec.volumes or spec.unmodelled_devices or pod.ports or pod.host_anti_affinity:
            return True
        return any(self._lookup.cache.anti_affinity.selecting(pod))
