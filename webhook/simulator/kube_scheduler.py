"""Stands in for kube-scheduler and any other scheduler. Each sees bound pods, and its own nominated ones."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Set

from webhook.extender.verbs import filter_pod, preempt_for
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.resources import Resources, add, fits, less, total
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import NO_DEVICES, PodInfo, node_rules
from webhook.placement.rules.affinity import apart_keys, attracts, beside, clear_of, labelled, taken_domains
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.anti_affinity import AntiAffinityIndex
from webhook.scheduling.cache.cache import ClusterCache, why_not_admitted
from webhook.scheduling.cache.spread import constraints_of, within_skew
from webhook.scheduling.protocol.responses import Victims
from webhook.scheduling.settings import Settings
from webhook.simulator.api import ApiServer
from webhook.simulator.replica import Replica
from webhook.simulator.volumes import Storage
from webhook.views.shortage import shortage


class KubeScheduler:
    def __init__(self, api: ApiServer, nodes: Iterable[NodeInfo], storage: Storage | None = None) -> None:
        self._api = api
        self.storage = storage or Storage()
        self.cache = ClusterCache(Settings())  # only for nodes and their usage
        self.usage = self.cache.usage
        self.pending: dict[str, PodInfo] = {}
        self._anti_affinity = AntiAffinityIndex()
        # The requests of nominated pods, by scheduler and node, and then by priority.
        self._nominated: defaultdict[tuple[str, str], dict[int, dict[str, int]]] = defaultdict(dict)
        for node in nodes:
            self.cache.set_node(node.name, node)
        api.watchers.append(self._see_pod)

    def attempt(self, pod: PodInfo, extender: Replica) -> None:
        """Binds the pod, or else preempts for it if that would help, and marks it as unschedulable."""
        source, is_ours = self._api.pods[pod.uid], pod.scheduler == keys.SCHEDULER
        for among in ({pod.nominated}, None):
            nodes = self.candidates(pod, source, among)
            if nodes and is_ours:
                nodes = filter_pod(pod, nodes, extender.scheduler, extender.executor).passed
            if len(nodes) > 1 and is_ours:
                scores = extender.scheduler.prioritize(pod, nodes)
                top = max(scores.values())
                nodes = [node for node in nodes if scores[node] == top]
            if nodes:
                self._api.bind(pod.uid, self.best(pod, nodes))
                return
        self.mark_unschedulable(pod.uid, self._preempt(pod, source, extender))

    def mark_unschedulable(self, uid: str, nominated: str) -> None:
        pod = self._api.pods[uid]
        if pod.condition("PodScheduled") is None or pod.status.nominated_node_name != nominated:
            condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
            info = self._api.infos[uid]
            if self._api.devices.has_classes and any(self._lacks_devices(info, node) for node in self._allowed(pod)):
                condition["message"] = NO_DEVICES
            self._api.patch_status(uid, {"conditions": [condition], "nominatedNodeName": nominated}, {})

    def _preempt(self, pod: PodInfo, source: Pod, extender: Replica) -> str:
        """Returns the node to nominate."""
        if source.spec.preemption_policy == "Never":
            return ""
        if any(other.terminating and other.priority < pod.priority for other in self.usage.bound(pod.nominated)):
            return pod.nominated
        offers, infos = self._victims(pod, source), self._api.infos
        if offers and pod.scheduler == keys.SCHEDULER:
            offers = preempt_for(pod, offers, extender.scheduler, extender.executor)
        if not offers:
            return ""
        harm = {node: (max(infos[uid].priority for uid in v.uids), len(v.uids)) for node, v in offers.items()}
        node = min(offers, key=harm.__getitem__)
        for uid in offers[node].uids:
            self._api.events[uid] = f"Preempted on node {node} by pod {pod.name}."
            self._api.terminate(uid)
        return node

    def _see_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old and new and new.node and not old.node:
            assert fits(new.request, self.usage.free(new.node)), f"{new.name} overcommits node {new.node}"
        if old and not old.finished:
            if old.node:
                self.usage.unbind(old)
            self._count_nomination(old, -1)
        if new and not new.finished:
            if new.node:
                self.usage.bind(new)
            self._count_nomination(new, 1)
        if new and not (new.node or new.finished or self._api.pods[new.uid].spec.scheduling_gates):
            self.pending[new.uid] = new
        elif old:
            self.pending.pop(old.uid, None)
        if (pod := new or old) and pod.node and pod.domain_anti_affinity and not pod.finished:
            self._anti_affinity.see(pod.uid, new)

    def _count_nomination(self, pod: PodInfo, times: int) -> None:
        if pod.nominated and not pod.node:
            add(self._nominated[pod.scheduler, pod.nominated].setdefault(pod.priority, {}), pod.request, times)

    def _free(self, pod: PodInfo, node: str) -> Resources:
        """Less what the pod's scheduler keeps for its other nominated pods of no lower priority."""
        free = self.usage.free(node)
        for priority, kept in self._nominated.get((pod.scheduler, node), {}).items():
            if priority >= pod.priority:
                free = less(free, kept)
        if node == pod.nominated:
            free = total([free, pod.request])
        devices = self.cache.nodes[node].devices  # a nomination holds none of these
        return {**free, **{name: self.usage.free(node).get(name, 0) for name in devices}} if devices else free

    def _lacks_devices(self, pod: PodInfo, node: str) -> bool:
        """kube-scheduler preempts for no DRA device."""
        devices = self.cache.nodes[node].devices
        return bool(devices) and not devices.isdisjoint(shortage(pod.request, self.usage.free(node)))

    def has_capacity(self, pod: PodInfo, node: str) -> bool:
        if not fits(pod.request, self.usage.free(node)):  # the quick answer, for most nodes of a full cluster
            return False
        return fits(pod.request, self._free(pod, node)) and next(self.usage.clashing(pod, node), None) is None

    def candidates(self, pod: PodInfo, source: Pod, among: Set[str] | None = None) -> list[str]:
        suiting = self._by_affinity(pod, source, self._allowed(source, among))
        return sorted(node for node in suiting if self.has_capacity(pod, node))

    def _allowed(self, source: Pod, among: Set[str] | None = None) -> Set[str]:
        """By the rules for which no pod is preempted here."""
        nodes: Set[str] = self.cache.admitting(node_rules(source))
        if among is not None:
            nodes &= among
        if source.spec.volumes:
            if self.storage.why_no_node(source, self._api.pods.values()):
                return set()
            nodes = {node for node in nodes if self.storage.can_mount(source, self.cache.nodes[node])}
        return self._within_skew(source, nodes)

    def _within_skew(self, source: Pod, nodes: Set[str]) -> Set[str]:
        if not nodes or not source.spec.hard_spreads:
            return nodes
        pod = self._api.infos[source.metadata.uid]
        constraints = constraints_of(pod, source.spec.hard_spreads, node_rules(source))
        return within_skew(self.cache, pod, constraints, self._bound(), nodes)

    def _by_affinity(self, pod: PodInfo, source: Pod, nodes: Set[str], gone: Collection[str] = ()) -> Set[str]:
        cache, terms = self.cache, source.spec.affinity.pod_affinity.required
        if not nodes or not (terms or self._has_anti_affinity(pod)):
            return nodes
        bound = self._bound(gone)
        nodes = clear_of(pod, bound, cache.nodes, nodes)
        if not terms:
            return nodes
        if (near := beside(terms, pod.namespace, bound, cache.nodes, nodes)) is not None:
            return near
        return labelled(terms, cache.nodes, nodes) if attracts(terms, pod.namespace, pod) else set()

    def _has_anti_affinity(self, pod: PodInfo) -> bool:
        """Its own, or a bound pod's that may select it."""
        return bool(pod.domain_anti_affinity) or self._anti_affinity.concerns(pod)

    def _bound(self, gone: Collection[str] = ()) -> list[tuple[PodInfo, str]]:
        return [(pod, node) for node in self.cache.nodes for pod in self.usage.bound(node) if pod.uid not in gone]

    def best(self, pod: PodInfo, nodes: Iterable[str]) -> str:
        """The emptiest. The real one also weighs preferences and images, and draws lots among equals."""

        def share_left(node: str) -> float:
            free, size = self.usage.free(node), self.cache.nodes[node].allocatable
            return sum((free[r] - pod.request.get(r, 0)) / size[r] for r in ("cpu", "memory") if r in size)

        return min(nodes, key=lambda node: (-share_left(node), len(self.usage.bound(node)), node))

    def _victims(self, pod: PodInfo, source: Pod) -> dict[str, Victims]:
        """For each full node that would do, the pods of lower priority that cannot stay."""
        offers = {}
        for node in sorted(self._allowed(source)):
            lower = [other for other in self.usage.bound(node) if other.priority < pod.priority]
            if not lower or self._lacks_devices(pod, node):
                continue
            if any(other.priority >= pod.priority for other in self.usage.clashing(pod, node)):
                continue
            free = total([self._free(pod, node), *(other.request for other in lower)])
            if not fits(pod.request, free) or not self._by_affinity(pod, source, {node}, {o.uid for o in lower}):
                continue
            victims = []
            for other in sorted(lower, key=lambda other: (-other.priority, other.bound_at, other.name)):
                add(free, other.request, -1)
                if clash(pod, other) or apart_keys(pod, other) or not fits(pod.request, free):
                    add(free, other.request)
                    victims.append(other.uid)
            if victims:
                offers[node] = Victims(tuple(victims), 0)
        return offers

    def why_not(self, pod: PodInfo, source: Pod) -> str:
        if cause := self.storage.why_no_node(source, self._api.pods.values()):
            return cause
        terms = source.spec.affinity.pod_affinity.required
        if terms and not any(attracts(terms, pod.namespace, other) for other, _ in (*self._bound(), (pod, ""))):
            return "Its pod affinity selects no pod that has a node."
        rules, spreading = node_rules(source), self._within_skew(source, self.cache.nodes.keys())
        taken = taken_domains(pod, self._bound(), self.cache.nodes) if self._has_anti_affinity(pod) else {}

        def cause_on(node: NodeInfo) -> str:
            if not self.storage.can_mount(source, node):
                return "cannot mount its volumes"
            return self._lack(pod, node, taken) if node.name in spreading else "do not suit its topology spread"

        causes = Counter(why_not_admitted(rules, node) or cause_on(node) for node in self.cache.nodes.values())
        listed = "; ".join(f"{count} {cause}" for cause, count in causes.most_common())
        return f"None of the {causes.total()} nodes can take the pod: {listed}."

    def _lack(self, pod: PodInfo, node: NodeInfo, taken: Mapping[str, Set[str]]) -> str:
        if short := shortage(pod.request, self.usage.free(node.name)):
            return f"lack {' and '.join(sorted(short))}"
        if shared := [key for key, values in taken.items() if node.labels.get(key) in values]:
            return f"share their {min(shared)} with a pod that anti-affinity keeps apart from this one"
        return "do not suit its host ports or the affinity between pods"
