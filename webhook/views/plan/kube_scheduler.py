"""Stands in for kube-scheduler's own filters, scores and choice of victims. It sees bound pods, and no holds."""

from collections import Counter
from collections.abc import Collection, Iterable, Set

from webhook.model.pods import Pod
from webhook.model.resources import add, fits, total
from webhook.placement.pods import NodeRules, PodInfo, node_rules
from webhook.placement.rules.affinity import apart_keys, attracts, beside, clear_of, labelled
from webhook.placement.rules.clashes import clash
from webhook.scheduling.room import Room
from webhook.scheduling.site import Site, why_not_admitted
from webhook.scheduling.verdicts import Victims
from webhook.views.shortage import shortage


class KubeScheduler:
    def __init__(self, site: Site) -> None:
        self._site = site
        self.room = Room()
        for node in site.nodes.values():
            self.room.resize(node.name, {}, node.allocatable)

    def has_room(self, pod: PodInfo, node: str) -> bool:
        return fits(pod.request, self.room.free(node)) and next(self.room.clashing(pod, node), None) is None

    def candidates(self, pod: PodInfo, source: Pod, among: Set[str] | None = None) -> list[str]:
        nodes = self._site.admitting(node_rules(source))
        suiting = self._by_affinity(pod, source, nodes if among is None else nodes & among)
        return sorted(node for node in suiting if self.has_room(pod, node))

    def _by_affinity(self, pod: PodInfo, source: Pod, nodes: Set[str], gone: Collection[str] = ()) -> Set[str]:
        site, terms = self._site, source.spec.affinity.pod_affinity.required
        if not nodes or not (terms or pod.shuns or site.is_shunned(pod)):
            return nodes
        bound = [(other, node) for node in site.nodes for other in self.room.bound(node) if other.uid not in gone]
        nodes = clear_of(pod, bound, site.nodes, nodes)
        if not terms:
            return nodes
        if (near := beside(terms, pod.namespace, bound, site.nodes, nodes)) is not None:
            return near
        return labelled(terms, site.nodes, nodes) if attracts(terms, pod.namespace, pod) else set()

    def best(self, pod: PodInfo, nodes: Iterable[str]) -> str:
        """The emptiest. The real one also weighs preferences and images, and draws lots among equals."""

        def share_left(node: str) -> float:
            free, size = self.room.free(node), self._site.nodes[node].allocatable
            return sum((free[r] - pod.request.get(r, 0)) / size[r] for r in ("cpu", "memory") if r in size)

        return min(nodes, key=lambda node: (-share_left(node), len(self.room.bound(node)), node))

    def victims(self, pod: PodInfo, source: Pod) -> dict[str, Victims]:
        """For each full node that would do, the pods of lower priority that cannot stay."""
        offers = {}
        for node in sorted(self._site.admitting(node_rules(source))):
            lower = [other for other in self.room.bound(node) if other.priority < pod.priority]
            if not lower or any(other.priority >= pod.priority for other in self.room.clashing(pod, node)):
                continue
            free = total([self.room.free(node), *(other.request for other in lower)])
            if not fits(pod.request, free) or not self._by_affinity(pod, source, {node}, {o.uid for o in lower}):
                continue
            leaving = []
            for other in sorted(lower, key=lambda other: (-other.priority, other.bound_at, other.name)):
                add(free, other.request, -1)
                if clash(pod, other) or apart_keys(pod, other) or not fits(pod.request, free):
                    add(free, other.request)
                    leaving.append(other.uid)
            if leaving:
                offers[node] = Victims(tuple(leaving), 0)
        return offers

    def why_not(self, pod: PodInfo, rules: NodeRules) -> str:
        causes = Counter(
            why_not_admitted(rules, node) or self._lack(pod, node.name) for node in self._site.nodes.values()
        )
        listed = "; ".join(f"{count} {cause}" for cause, count in causes.most_common())
        return f"None of the {causes.total()} nodes can take the pod: {listed}."

    def _lack(self, pod: PodInfo, node: str) -> str:
        short = shortage(pod.request, self.room.free(node))
        return (
            f"lack {' and '.join(sorted(short))}"
            if short
            else "do not suit its host ports or the affinity between pods"
        )
