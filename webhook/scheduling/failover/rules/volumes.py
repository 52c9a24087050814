"""Volumes and claimed devices, as kube-scheduler's VolumeBinding, VolumeZone and VolumeRestrictions see them."""

from functools import cached_property, lru_cache

from webhook.model.pods import Volume
from webhook.model.selectors import NodeSelector, NodeSelectorTerm
from webhook.model.volumes import ZONE_LABELS, ZONE_SEPARATOR
from webhook.placement.pods import PodInfo
from webhook.scheduling.failover.rules.lookup import NOWHERE, Lookup, Narrowed, Nodes, has_other_node, is_gone_first


class VolumeRule:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._selected = lru_cache(None)(self._find_selected)
        self._in_zones = lru_cache(None)(self._find_in_zones)

    def narrow(self, pod: PodInfo, nodes: Nodes) -> Narrowed:
        if causes := pod.spec.unmodelled_devices:
            return NOWHERE, f"closeknit cannot know which nodes have its devices, as it does not model {causes[0]}"
        for volume in pod.spec.volumes:
            nodes, cause = self._mounting(pod, volume, nodes)
            if cause:
                return nodes, cause
        return nodes, ""

    def _mounting(self, pod: PodInfo, source: Volume, nodes: Nodes) -> Narrowed:
        if source.persistent_volume_claim is None:
            kind = "ephemeral volume" if source.ephemeral else "inline disk"
            return NOWHERE, f"closeknit cannot know which nodes could mount its {kind} {source.name}"
        index, name = self._lookup.cache.volumes, source.persistent_volume_claim.claim_name
        claim = index.claims.get((pod.namespace, name))
        if claim is None:
            return NOWHERE, f"its volume claim {name} does not exist, or closeknit may not read it"
        if claim.metadata.deletion_timestamp:
            return NOWHERE, f"its volume claim {name} is being deleted"
        if not claim.is_bound:
            return NOWHERE, f"its volume claim {name} is not bound, so closeknit cannot know which nodes could mount it"
        if "ReadWriteOncePod" in claim.spec.access_modes and not is_gone_first(pod):
            return NOWHERE, f"its volume claim {name} is ReadWriteOncePod, and the old pod would keep it"
        called = f"the volume {claim.spec.volume_name} of its claim {name}"
        volume = index.volumes.get(claim.spec.volume_name)
        if volume is None:
            return NOWHERE, f"{called} does not exist, or closeknit may not read it"
        if required := volume.spec.node_affinity.required:
            nodes = self._lookup.both(nodes, self._selected(required))
        for key, zones in volume.zone_labels.items():
            nodes = self._lookup.both(nodes, self._in_zones(key, zones))
        return nodes, "" if has_other_node(pod, nodes) else f"{called} can be mounted on no other node that would do"

    def _find_selected(self, selector: NodeSelector) -> Nodes:
        known = self._lookup.cache.nodes
        terms = selector.node_selector_terms
        return frozenset(n for term in terms for n in self._candidates(term) if term.matches(n, known[n].labels))

    def _candidates(self, term: NodeSelectorTerm) -> Nodes:
        """Each local volume has a selector of its own, which must not cost a pass over all nodes."""
        listed = (self._lookup.nodes_in(r.key, r.values) for r in term.match_expressions if r.operator == "In")
        return min(listed, key=len, default=self._all)

    def _find_in_zones(self, key: str, zones: str) -> Nodes:
        wanted, lookup = zones.split(ZONE_SEPARATOR), self._lookup
        by_newer_label = lookup.nodes_in(ZONE_LABELS[key], wanted) - lookup.nodes_in(key, lookup.domains(key))
        return lookup.nodes_in(key, wanted) | by_newer_label | self._zoneless

    @cached_property
    def _all(self) -> Nodes:
        return frozenset(self._lookup.cache.nodes)

    @cached_property
    def _zoneless(self) -> Nodes:
        """kube-scheduler takes a node with none of the labels to be in a cluster of one zone."""
        return frozenset(
            n for n, node in self._lookup.cache.nodes.items() if node.labels.keys().isdisjoint(ZONE_LABELS)
        )
