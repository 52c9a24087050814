"""Stands in for kube-scheduler's own filters, scores and choice of victims. It sees bound pods, and no holds."""

from collections import Counter
from collections.abc import Collection, Iterable, Set

from webhook.model.pods import Pod
from webhook.model.resources import add, fits, total
from webhook.placement.pods import NodeRules, PodInfo, node_rules
from webhook.placement.rules.affinity import apart_keys, attracts, beside, clear_of, labelled
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache, why_not_admitted
from webhook.scheduling.cache.usage import NodeUsage
from webhook.scheduling.protocol.responses import Victims
from webhook.views.shortage import shortage


class KubeScheduler:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self.usage = NodeUsage()
        for node in cache.nodes.values():
            self.usage.resize(node.name, {}, node.allocatable)

    def has_capacity(self, pod: PodInfo, node: str) -> bool:
        return fits(pod.request, self.usage.free(node)) and next(self.usage.clashing(pod, node), None) is None

    def candidates(self, pod: PodInfo, source: Pod, among: Set[str] | None = None) -> list[str]:
        nodes = self._cache.admitting(node_rules(source))
        suiting = self._by_affinity(pod, source, nodes if among is None else nodes & among)
        return sorted(node for node in suiting if self.has_capacity(pod, node))

    def _by_affinity(self, pod: PodInfo, source: Pod, nodes: Set[str], gone: Collection[str] = ()) -> Set[str]:
        cache, terms = self._cache, source.spec.affinity.pod_affinity.required
        if not nodes or not (terms or pod.domain_anti_affinity or cache.is_under_anti_affinity(pod)):
            return nodes
        bound = [(other, node) for node in cache.nodes for other in self.usage.bound(node) if other.uid not in gone]
        nodes = clear_of(pod, bound, cache.nodes, nodes)
        if not terms:
            return nodes
        if (near := beside(terms, pod.namespace, bound, cache.nodes, nodes)) is not None:
            return near
        return labelled(terms, cache.nodes, nodes) if attracts(terms, pod.namespace, pod) else set()

    def best(self, pod: PodInfo, nodes: Iterable[str]) -> str:
        """The emptiest. The real one also weighs preferences and images, and draws lots among equals."""

        def share_left(node: str) -> float:
            free, size = self.usage.free(node), self._cache.nodes[node].allocatable
            return sum((free[r] - pod.request.get(r, 0)) / size[r] for r in ("cpu", "memory") if r in size)

        return min(nodes, key=lambda node: (-share_left(node), len(self.usage.bound(node)), node))

    def victims(self, pod: PodInfo, source: Pod) -> dict[str, Victims]:
        """For each full node that would do, the pods of lower priority that cannot stay."""
        offers = {}
        for node in sorted(self._cache.admitting(node_rules(source))):
            lower = [other for other in self.usage.bound(node) if other.priority < pod.priority]
            if not lower or any(other.priority >= pod.priority for other in self.usage.clashing(pod, node)):
                continue
            free = total([self.usage.free(node), *(other.request for other in lower)])
            if not fits(pod.request, free) or not self._by_affinity(pod, source, {node}, {o.uid for o in lower}):
                continue
            terminating = []
            for other in sorted(lower, key=lambda other: (-other.priority, other.bound_at, other.name)):
                add(free, other.request, -1)
                if clash(pod, other) or apart_keys(pod, other) or not fits(pod.request, free):
                    add(free, other.request)
                    terminating.append(other.uid)
            if terminating:
                offers[node] = Victims(tuple(terminating), 0)
        return offers

    def why_not(self, pod: PodInfo, rules: NodeRules) -> str:
        causes = Counter(
            why_not_admitted(rules, node) or self._lack(pod, node.name) for node in self._cache.nodes.values()
        )
        listed = "; ".join(f"{count} {cause}" for cause, count in causes.most_common())
        return f"None of the {causes.total()} nodes can take the pod: {listed}."

    def _lack(self, pod: PodInfo, node: str) -> str:
        short = shortage(pod.request, self.usage.free(node))
        return (
            f"lack {' and '.join(sorted(short))}"
            if short
            else "do not suit its host ports or the affinity between pods"
        )
