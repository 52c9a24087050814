"""The cluster as the watches have shown it: nodes, bound pods, delays, and answers derived from them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from webhook.model import bounds, keys
from webhook.model.bounds import Bound
from webhook.model.keys import OWN_PODS
from webhook.model.objects import DisruptionBudget
from webhook.placement.anchors import anchor_pods
from webhook.placement.delays import Delays, labelled_pairs
from webhook.placement.levels import Place
from webhook.placement.nodes import NodeInfo
from webhook.placement.packing import Shortlist
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules import selection, taints
from webhook.placement.topology import Topology, place_of
from webhook.scheduling.cache.anti_affinity import AntiAffinityIndex
from webhook.scheduling.cache.freed import FreedCapacity
from webhook.scheduling.cache.guards import GuardPods
from webhook.scheduling.cache.measurements import Measurements
from webhook.scheduling.cache.reservations import ReservationTable
from webhook.scheduling.cache.usage import NodeUsage
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.settings import Settings

T = TypeVar("T")

_MAX_DEPARTED = 512
_MAX_CACHED = 512
_MAX_OTHER_SCHEDULERS = 2  # besides the default scheduler
_LATE_SECONDS = 10.0  # past its grace period, after which a terminating pod is stuck


def why_not_admitted(rules: NodeRules, node: NodeInfo) -> str | None:
    return selection.why_not(rules, node) or taints.why_not(rules, node)


class ClusterCache:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.now = 0.0  # monotonic. The scheduler sets both times when it takes its lock
        self.wall_time = 0.0
        self.usage = NodeUsage()
        self.freed = FreedCapacity()
        self.reservations = ReservationTable(self.usage, self.freed)
        self.guards = GuardPods()
        self.last_departure = -math.inf  # when a bound pod was last deleted, or began to terminate
        self.nodes: dict[str, NodeInfo] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self.placeholders: dict[str, dict[str, PodInfo]] = {}  # bound ones, by node
        self.terminating: dict[str, PodInfo] = {}
        self.stuck: set[str] = set()  # the terminating pods that are overdue
        self.down: set[str] = set()  # an index of the nodes
        self._stuck_at: Deadlines[str] = Deadlines()
        self._anti_affinity = AntiAffinityIndex()
        # A deleted anchor still stands for its place, so its labels are kept.
        self._departed: dict[str, NodeInfo] = {}
        self._bound: dict[str, dict[str, PodInfo]] = {}  # by namespace
        self._selectors: dict[str, dict[str, Mapping[str, str]]] = {}
        self._schedulers: Counter[str] = Counter()
        self._priorities: Counter[int] = Counter()
        self.measurements = Measurements(self.is_up)
        self._places: dict[str, Place] = {}
        self._topology: Topology | None = None
        self._shortlist: Shortlist | None = None
        self._delays: Delays | None = None
        self._admitting: dict[NodeRules, frozenset[str]] = {}
        self._anchors: dict[str, dict[tuple[str, str], list[PodInfo]]] = {}
        self._nearest: dict[frozenset[str], dict[str, int]] = {}

    def set_node(self, name: str, node: NodeInfo | None) -> None:
        old = self.nodes.pop(name, None)
        self._departed.pop(name, None)
        if node:
            self.nodes[name] = node
            self._places[name] = place_of(node, self.settings.levels)
        elif old:
            del self._places[name]
            self._departed[name] = old
            if len(self._departed) > _MAX_DEPARTED:
                del self._departed[next(iter(self._departed))]
        self.usage.resize(name, old.allocatable if old else {}, node.allocatable if node else {})
        self.down.discard(name)
        if node and node.down:
            self.down.add(name)
        elif node:
            self.freed.add(name)
        for rules, admitting in self._admitting.items():
            if (name in admitting) != (node is not None and not why_not_admitted(rules, node)):
                self._admitting[rules] = admitting ^ {name}
        if not (old and node and old.labels == node.labels):
            self._topology = self._shortlist = self._delays = None
            self._nearest.clear()

    def delays_changed(self, node: str) -> None:
        self._nearest.clear()

    def set_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        put(self.budgets, namespace, name, budget)

    def set_selector(self, namespace: str, service: str, selector: Mapping[str, str] | None) -> None:
        put(self._selectors, namespace, service, selector)
        self._anchors.pop(namespace, None)

    def move_pod(self, old: PodInfo | None, new: PodInfo | None) -> None:
        """Takes the bound forms of one pod, before and after."""
        for pod, kept in ((old, None), (new, new)):
            if pod is None:
                continue
            if kept:
                self.usage.bind(pod)
            else:
                self.usage.unbind(pod)
            put(self._bound, pod.namespace, pod.uid, kept)
            if self.is_ours(pod, keys.PLACEHOLDER):
                put(self.placeholders, pod.node, pod.uid, kept)
            _count(self._schedulers, pod.scheduler, kept is not None)
            _count(self._priorities, pod.priority, kept is not None)
            self.terminating.pop(pod.uid, None)
            self._anchors.pop(pod.namespace, None)
        if new and new.terminating:
            self.terminating[new.uid] = new
            if new.uid not in self._stuck_at and new.uid not in self.stuck:
                self._stuck_at.set(new.uid, self.now + new.grace + _LATE_SECONDS)
        elif old:
            self._stuck_at.discard(old.uid)
            self.stuck.discard(old.uid)
        if pod := new or old:
            self._anti_affinity.see(pod.uid, new)
        self._note_freed(old, new)

    def expire(self) -> None:
        for uid in self._stuck_at.pop_due(self.now):
            self.stuck.add(uid)
            self.freed.add(self.terminating[uid].node)  # a group that waited for this pod must be planned again

    def _note_freed(self, old: PodInfo | None, new: PodInfo | None) -> None:
        if old and (new is None or (new.terminating and not old.terminating)):
            self.last_departure = self.now
            self.freed.add_pod(old, old.node, old.priority)
        elif old and new and (old.request, old.labels) != (new.request, new.labels):
            self.freed.add(old.node)
        elif new and old is None and self.is_ours(new, keys.PLACEHOLDER):
            self.freed.add(new.node)  # a delay-bound pod may take a placeholder's capacity

    def is_predictable(self, pod: PodInfo) -> bool:
        """Whether we know all of the rules, its own and other pods', that decide where it can run."""
        return pod.spec.is_predictable and not self.is_under_anti_affinity(pod)

    def is_under_anti_affinity(self, pod: PodInfo) -> bool:
        return self._anti_affinity.concerns(pod)

    def is_ours(self, pod: PodInfo, component: str) -> bool:
        return (
            pod.namespace == self.settings.namespace
            and pod.labels.get(keys.COMPONENT) == component
            and pod.labels.get(keys.MANAGED_BY) == keys.MANAGER
        )

    def is_server(self, pod: PodInfo) -> bool:
        """Whether it is one of the chart's own pods."""
        key, _, value = OWN_PODS.partition("=")
        return pod.namespace == self.settings.namespace and pod.labels.get(key) == value

    def is_up(self, node: str) -> bool:
        return node in self.nodes and not self.nodes[node].down

    def is_cloud(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].is_cloud

    def is_bound(self, pod: PodInfo) -> bool:
        return pod.uid in self.bound_in(pod.namespace)

    def is_staying(self, pod: PodInfo) -> bool:
        return self.is_bound(pod) and pod.uid not in self.terminating

    def outranks_any(self, pod: PodInfo) -> bool:
        return pod.spec.preempts and pod.priority > min(self._priorities, default=pod.priority)

    def bound_in(self, namespace: str) -> Mapping[str, PodInfo]:
        return self._bound.get(namespace, {})

    @property
    def other_schedulers(self) -> list[str]:
        """The other schedulers that place pods here."""
        seen = [name for name, _ in self._schedulers.most_common() if name not in ("default-scheduler", keys.SCHEDULER)]
        return sorted(["default-scheduler", *seen[:_MAX_OTHER_SCHEDULERS]])

    @property
    def topology(self) -> Topology:
        if self._topology is None:
            self._topology = Topology(self._departed | self.nodes, self.settings.levels, self._places)
        return self._topology

    @property
    def shortlist(self) -> Shortlist:
        """For jobs with no delay bound, which prefer the cloud."""
        if self._shortlist is None:
            paths = {name: self.topology.path(name) for name in self.nodes}
            self._shortlist = Shortlist(paths, lambda node: int(not self.is_cloud(node)))
        return self._shortlist

    @property
    def delays(self) -> Delays:
        if self._delays is None:
            labelled = labelled_pairs(self._departed.values()) | labelled_pairs(self.nodes.values())
            self._delays = Delays(self.topology, self.measurements.measured, labelled, self.settings.delays)
        return self._delays

    def admitting(self, rules: NodeRules) -> frozenset[str]:
        """The nodes whose labels and taints let such a pod in."""
        if rules not in self._admitting:
            _limit(self._admitting)
            self._admitting[rules] = frozenset(
                name for name, node in self.nodes.items() if not why_not_admitted(rules, node)
            )
        return self._admitting[rules]

    def names_node(self, bound: Bound, namespace: str) -> bool:
        if bound.kind != bounds.BY_NAME:
            return bound.kind == bounds.NODE
        # With no pod of that name either, it may be a deleted node whose delays are still known.
        return bound.name in self.nodes or bound.name in self._departed or not self.anchor_pods(bound, namespace)

    def anchor_pods(self, bound: Bound, namespace: str) -> list[PodInfo]:
        cached = self._anchors.setdefault(namespace, {})
        if (bound.kind, bound.name) not in cached:
            _limit(cached)
            staying = (pod for pod in self.bound_in(namespace).values() if not pod.terminating)
            cached[bound.kind, bound.name] = anchor_pods(bound, staying, self._selectors.get(namespace, {}))
        return cached[bound.kind, bound.name]

    def anchor_nodes(self, bound: Bound, pod: PodInfo) -> frozenset[str]:
        """Being near any one of them keeps the bound."""
        if self.names_node(bound, pod.namespace):
            return frozenset([bound.name])
        others = (other for other in self.anchor_pods(bound, pod.namespace) if other.uid != pod.uid)
        return frozenset(other.node for other in others if self.is_up(other.node))

    def nearest(self, anchors: frozenset[str]) -> Mapping[str, int]:
        """Each node's least known delay to any of these."""
        if anchors not in self._nearest:
            _limit(self._nearest)
            between = self.delays.between
            known = ((node, [d for a in anchors if (d := between(node, a)) is not None]) for node in self.nodes)
            self._nearest[anchors] = {node: min(delays) for node, delays in known if delays}
        return self._nearest[anchors]

    def within_bounds(self, limits: Iterable[tuple[frozenset[str], int]]) -> dict[str, int] | None:
        """The nodes that keep every (anchors, limit), each with its summed delay. None if there is no limit."""
        result: dict[str, int] | None = None
        for anchors, limit in limits:
            near = {node: delay for node, delay in self.nearest(anchors).items() if delay <= limit}
            result = near if result is None else {n: result[n] + delay for n, delay in near.items() if n in result}
        return result

    def reach(self, pod: PodInfo) -> dict[str, int] | None:
        """`within_bounds` for a pod's anchors as they stand. `peers` concerns a whole job, and is left out."""
        return self.within_bounds((self.anchor_nodes(bound, pod), bound.limit) for bound in pod.spec.intent.anchored)


def put(index: dict[str, dict[str, T]], outer: str, inner: str, value: T | None) -> None:
    """Sets or, given None, removes an entry of a two-level index."""
    if value is not None:
        index.setdefault(outer, {})[inner] = value
    elif index.get(outer, {}).pop(inner, None) is not None and not index[outer]:
        del index[outer]


def _count(counter: Counter[T], key: T, arriving: bool) -> None:
    counter[key] += 1 if arriving else -1
    if not counter[key]:
        del counter[key]


def _limit(cache: dict[Any, Any]) -> None:
    if len(cache) >= _MAX_CACHED:
        cache.clear()
