"""Where each delay-bound pod's replacement would be placed if its node failed."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model.bounds import Bound
from webhook.model.pods import Toleration
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.cover import Companion, Need
from webhook.placement.pods import NodeRules, PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.rules import ReplacementRules

_PASSING_TAINTS = (
    *(f"node.kubernetes.io/{state}" for state in ("unschedulable", "not-ready", "unreachable", "out-of-service")),
    "node.cloudprovider.kubernetes.io/shutdown",
)
_PASSING = tuple(Toleration(key, "Exists") for key in _PASSING_TAINTS)
_NO_NODE = "no other node that it may use is within its bounds"


class Limit(NamedTuple):
    """To be within so many microseconds of any of the nodes."""

    nodes: frozenset[str]
    microseconds: int


class _Anchoring(NamedTuple):
    """What one bound asks of a pod's backup node."""

    limit: Limit | None = None
    companion: Companion | None = None
    cause: str = ""  # why no node can do
    is_broken: bool = False  # the pod is near none of the anchor's pods


def is_entitled(pod: PodInfo) -> bool:
    return pod.is_replaceable and pod.spec.intent.wants_backup(pod.request)


class Needs:
    """One look at the pods. Pods with the same rules and anchors share the work, and their set of options.

    `is_recent` says, by UID, whether the pod's backup node stopped suiting it so recently that it is kept for now.
    """

    def __init__(
        self,
        cache: ClusterCache,
        pods: Sequence[PodInfo],
        current: Mapping[str, str],
        is_recent: Callable[[str], bool],
    ) -> None:
        self._cache, self._current, self._is_recent = cache, current, is_recent
        self._reachable = lru_cache(None)(self._find_reachable)
        self._places = lru_cache(None)(self._find_places)
        self._near = lru_cache(None)(self._find_near)
        self._dependants = self._find_dependants(pods)
        self.unavailable = frozenset(cache.down | cache.cordoned)
        self.rules = ReplacementRules(cache)
        self.limits: dict[str, list[Limit]] = {}  # by UID, as are the rest: what the pod's options rest on
        self.later: dict[str, frozenset[str]] = {}  # nodes that it cannot use now, and may well be able to soon
        self.causes: dict[str, str] = {}  # why it has no option
        self.all = [self._need(pod) for pod in pods if is_entitled(pod)]

    def _need(self, pod: PodInfo) -> Need:
        present, limits = self._current.get(pod.uid), self.limits.setdefault(pod.uid, [])
        bounds = pod.spec.intent.anchored
        anchorings = [self._anchoring(pod, bound) for bound in bounds]
        direct = [each.limit for each in anchorings if each.limit]
        within = self._reachable(pod.spec.node_rules, *direct) if bounds else frozenset()
        admitted = self.rules.admitted(pod, within)
        companions = (*(each.companion for each in anchorings if each.companion), *admitted.companions)
        lasting = next((each.cause for each in anchorings if each.cause), "") or self._not_coming_back(pod, companions)
        nodes = frozenset() if lasting else admitted.nodes
        # A pod whose anchor is restarting must not have its backup moved to another site's.
        if present and any(each.is_broken for each in anchorings) and self._is_recent(pod.uid):
            nodes &= {present}
        later = nodes & self.unavailable
        if present and present not in nodes and self._suits_but_for_delay(pod, present) and self._is_recent(pod.uid):
            later |= {present}
        options = nodes - later if later else nodes
        if companions:
            later = frozenset(n for n in later if n == present or all(n in c.near(pod.node) for c in companions))
        self.later[pod.uid] = later - {pod.node}
        if options <= {pod.node}:
            self.causes[pod.uid] = lasting or (admitted.cause if within - {pod.node} and not later else "") or _NO_NODE

        # Where it can, an anchor comes back near the pods that have no other, and a replica near all that it serves.
        wishes = [Limit(frozenset(on), limit) for limit, on in self._dependants.get(pod.uid, {}).items()]
        wishes += (limit for limit in direct if len(limit.nodes) > 1 and not any(a.is_broken for a in anchorings))
        limits += (*direct, *wishes)
        preferred = tuple(self._cache.delays.farthest(on).within(limit).keys() for on, limit in wishes)
        return Need(
            pod.uid, pod.namespace, pod.node, pod.request, options, present, pod.priority, preferred, companions
        )

    def _anchoring(self, pod: PodInfo, bound: Bound) -> _Anchoring:
        """A backup serves the anchor's pods that the pod is nearest to, so that a site keeps its replica."""
        cache = self._cache
        if cache.anchors.names_node(bound, pod.namespace):
            return _Anchoring(Limit(frozenset([bound.name]), bound.limit))
        places, on_node = self._places(bound, pod.namespace)
        self.limits[pod.uid].append(Limit(places, bound.limit))
        neighbours = frozenset(on_node.get(pod.node, ())) - {pod.uid}
        ranking = cache.delays.nearest(places).ranking(pod.node)
        served = [node for delay, node in ranking if delay <= bound.limit and node != pod.node]
        if surviving := frozenset(filter(cache.is_up, served)):
            return _Anchoring(Limit(surviving | self._also_served(pod, bound, surviving), bound.limit))
        if neighbours:
            # The replacement's bound is measured from where they come back.
            backups = {self._current[uid] for uid in neighbours if uid in self._current}
            self.limits[pod.uid] += (Limit(frozenset([node]), bound.limit) for node in backups)
            name = f"its anchor {bound.anchor}"
            return _Anchoring(companion=Companion(neighbours, lambda node: self._near(node, bound.limit), name))
        if served:
            return _Anchoring(cause=f"the pods of {bound.anchor} that it is near are on nodes that are down")
        others = cache.anchors.nodes(bound, pod) - {pod.node}
        cause = "" if others else f"its anchor {bound.anchor} has no pod on another working node"
        return _Anchoring(Limit(others, bound.limit), cause=cause, is_broken=True)

    def _also_served(self, pod: PodInfo, bound: Bound, nearest: frozenset[str]) -> set[str]:
        """An anchor's node that keeps the present backup node right, though a small change has made others nearer."""
        delays, present = self._cache.delays, self._current.get(pod.uid)
        if present is None or present in delays.nearest(nearest).within(bound.limit):
            return set()
        both = self._near(pod.node, bound.limit) & self._near(present, bound.limit)
        return set(sorted(both & self._cache.anchors.nodes(bound, pod) - {pod.node})[:1])

    def _not_coming_back(self, pod: PodInfo, companions: Iterable[Companion]) -> str:
        bound = self._cache.bound_in(pod.namespace)
        named = {each.name for each in pod.spec.intent.anchored}

        def comes_back(other: PodInfo | None) -> bool:
            if other is None or other.scheduling is None or not is_entitled(other):
                return False
            return other.name not in named or other.owner.kind == STATEFUL_SET  # another would have a new name

        for companion in companions:
            if not any(comes_back(bound.get(uid)) for uid in companion.uids):
                return f"{companion.name} runs on the same node, and nothing is kept for it to come back nearby"
        return ""

    def _suits_but_for_delay(self, pod: PodInfo, node: str) -> bool:
        alone = frozenset([node])
        return node in self._reachable(pod.spec.node_rules) and bool(self.rules.admitted(pod, alone).nodes)

    def _find_reachable(self, rules: NodeRules, *limits: Limit) -> frozenset[str]:
        """Nodes that are cordoned or down are among them."""
        nodes = self._cache.admitting(replace(rules, tolerations=rules.tolerations + _PASSING))
        for limit in limits:
            nodes = nodes.intersection(self._cache.delays.nearest(limit.nodes).within(limit.microseconds))
        return nodes

    def _find_near(self, node: str, limit: int) -> Set[str]:
        return frozenset(self._cache.delays.nearest(frozenset([node])).within(limit))

    def _find_places(self, bound: Bound, namespace: str) -> tuple[frozenset[str], dict[str, list[str]]]:
        """The nodes of the anchor's pods, even those that are down, and the UIDs on each."""
        on_node: dict[str, list[str]] = {}
        for pod in self._cache.anchors.of(bound, namespace).pods:
            on_node.setdefault(pod.node, []).append(pod.uid)
        return frozenset(on_node), on_node

    def _find_dependants(self, pods: Iterable[PodInfo]) -> dict[str, dict[int, set[str]]]:
        """By an anchor pod's UID and by limit: the nodes of the pods elsewhere whose bound would fail with its node."""
        anchors = self._cache.anchors
        found: dict[str, dict[int, set[str]]] = {}
        for pod in pods:
            for bound in (bound for bound in pod.spec.intent.anchored if not anchors.names_node(bound, pod.namespace)):
                nodes, own = anchors.all_nodes(bound, pod)
                ranking = self._cache.delays.nearest(nodes).ranking(pod.node)
                near = [member for delay, member in ranking if delay <= bound.limit and member != own]
                if len(near) == 1 and near[0] != pod.node:
                    uid = min(anchors.of(bound, pod.namespace).by_node[near[0]])
                    found.setdefault(uid, {}).setdefault(bound.limit, set()).add(pod.node)
        return found
