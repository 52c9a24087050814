"""Stands in for kube-scheduler's filter PodTopologySpread."""

from collections import Counter
from collections.abc import Set

from msgspec.structs import replace

from webhook.model.pods import Pod, Spread, Toleration
from webhook.placement.pods import NodeRules, node_rules
from webhook.scheduling.cache.cache import ClusterCache


def within_skew(pod: Pod, cache: ClusterCache, nodes: Set[str]) -> Set[str]:
    """Those of the nodes that every hard constraint of the pod admits."""
    for spread in pod.spec.hard_spreads if nodes else ():
        counts, key = _counts(pod, spread, cache), spread.topology_key
        least = min(counts.values(), default=0) if len(counts) >= spread.min_domains else 0
        own = spread.label_selector is not None and spread.label_selector.matches(pod.metadata.labels)
        domains = ((node, cache.nodes[node].labels.get(key)) for node in nodes)
        nodes = {n for n, domain in domains if domain is not None and counts[domain] + own - least <= spread.max_skew}
    return nodes


def _counts(pod: Pod, spread: Spread, cache: ClusterCache) -> Counter[str]:
    """The matching pods of each domain. A failed node counts too, unless the constraint honours taints."""
    meta, rules, selector = pod.metadata, node_rules(pod), spread.label_selector
    if spread.node_affinity_policy != "Honor":
        rules = NodeRules((), None, rules.tolerations)
    if spread.node_taints_policy != "Honor":
        rules = replace(rules, tolerations=(Toleration(operator="Exists"),))
    keys = {each.topology_key for each in pod.spec.hard_spreads}
    alike = {key: meta.labels[key] for key in spread.match_label_keys if key in meta.labels}
    counts = Counter[str]()
    for node in cache.admitting(rules):
        labels = cache.nodes[node].labels
        if not keys <= labels.keys():
            continue
        counts[labels[spread.topology_key]] += 0
        if selector is None or not (selector.keys or alike):  # an empty selector counts no pod
            continue
        for other in cache.usage.bound(node):
            is_counted = other.namespace == meta.namespace and not other.terminating
            if is_counted and selector.matches(other.labels) and alike.items() <= other.labels.items():
                counts[labels[spread.topology_key]] += 1
    return counts
