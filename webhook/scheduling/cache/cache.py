"""The cluster as the watches have shown it: nodes, bound pods, and the indexes that follow them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

from webhook.model import keys
from webhook.model.bounds import Bound
from webhook.model.keys import OWN_PODS
from webhook.model.objects import DisruptionBudget
from webhook.model.resources import Resources
from webhook.placement.devices.index import DeviceIndex
from webhook.placement.distances import Distances
from webhook.placement.nodes import NodeInfo
from webhook.placement.packing import Shortlist
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules import selection, taints
from webhook.placement.topology import Topology
from webhook.scheduling.cache.anchors import Anchor, AnchorIndex
from webhook.scheduling.cache.anti_affinity import AntiAffinityIndex
from webhook.scheduling.cache.delays import DelayChange, DelayIndex
from webhook.scheduling.cache.freed import FreedCapacity
from webhook.scheduling.cache.guards import GuardPods
from webhook.scheduling.cache.reservations import ReservationTable
from webhook.scheduling.cache.stateful_sets import StatefulSets
from webhook.scheduling.cache.untracked import UntrackedPods
from webhook.scheduling.cache.usage import NodeUsage
from webhook.scheduling.cache.volumes import VolumeIndex
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.settings import Settings

T = TypeVar("T")

_MAX_DEPARTED = 512
_MAX_CACHED = 512
_MAX_OTHER_SCHEDULERS = 2  # besides the default scheduler
_LATE_SECONDS = 10.0  # past its grace period, after which a terminating pod is stuck


def why_not_admitted(rules: NodeRules, node: NodeInfo) -> str | None:
    return selection.why_not(rules, node) or taints.why_not(rules, node)


class NodeChange(NamedTuple):
    delays: list[DelayChange]
    anchors: set[Anchor]


class ClusterCache:
    def __init__(self, settings: Settings, devices: DeviceIndex | None = None) -> None:
        self.settings = settings
        self.now = 0.0  # monotonic. The scheduler sets both times when it takes its lock
        self.wall_time = 0.0
        self.usage = NodeUsage()
        self.freed = FreedCapacity()
        self.reservations = ReservationTable(self.usage, self.freed)
        self.guards = GuardPods()
        self.volumes = VolumeIndex()
        self.devices = devices or DeviceIndex()
        self.stateful_sets = StatefulSets()
        self.untracked = UntrackedPods()
        self.last_departure = -math.inf  # when a bound pod was last deleted, or began to terminate
        self.nodes: dict[str, NodeInfo] = {}
        self.budgets: dict[str, dict[str, DisruptionBudget]] = {}
        self.placeholders: dict[str, dict[str, PodInfo]] = {}  # bound ones, by node
        self.terminating: dict[str, PodInfo] = {}
        self.stuck: set[str] = set()  # the terminating pods that are overdue
        self.down: set[str] = set()  # an index of the nodes, as is the next
        self.cordoned: set[str] = set()
        self._stuck_at: Deadlines[str] = Deadlines()
        self.anti_affinity = AntiAffinityIndex()
        # A deleted anchor still stands for its place, so its labels are kept.
        self._departed: dict[str, NodeInfo] = {}
        self._bound: dict[str, dict[str, PodInfo]] = {}  # by namespace
        self._schedulers: Counter[str] = Counter()
        self._priorities: Counter[int] = Counter()
        self.topology = Topology(settings.levels)
        self.delays = DelayIndex(self.topology, settings.delays, self.is_up)
        self.anchors = AnchorIndex(self.bound_in, self.is_up, self.topology.__contains__)
        self._shortlist: Shortlist | None = None
        self._admitting: dict[NodeRules, frozenset[str]] = {}

    def set_node(self, name: str, node: NodeInfo | None) -> NodeChange:
        old = self.nodes.pop(name, None)
        self._departed.pop(name, None)
        if node:
            self.nodes[name] = node
        elif old:
            self._departed[name] = old
        self.usage.resize(name, old.allocatable if old else {}, node.allocatable if node else {})
        self.down.discard(name)
        self.cordoned.discard(name)
        if node and node.cordoned:
            self.cordoned.add(name)
        if node and node.down:
            self.down.add(name)
        elif node:
            self.freed.add(name)
        for rules, admitting in self._admitting.items():
            if (name in admitting) != (node is not None and not why_not_admitted(rules, node)):
                self._admitting[rules] = admitting ^ {name}
        is_moved = self.topology.set_node(name, node or old)
        if is_moved or not (old and node and old.is_cloud == node.is_cloud):
            self._shortlist = None
        delays = self.delays.set_node(name, node or old, is_deleted=node is None)
        anchors: set[Anchor] = set()
        if not (old and node and old.down == node.down):
            readings = self.delays.came_or_went(name)
            delays, anchors = delays or readings, self.anchors.node_changed(name, self.usage.bound(name))
        change = NodeChange([delays] if delays else [], anchors)
        if len(self._departed) > _MAX_DEPARTED:
            change.delays.extend(self.set_node(next(iter(self._departed)), None).delays)
        return change

    def set_budget(self, namespace: str, name: str, budget: DisruptionBudget | None) -> None:
        put(self.budgets, namespace, name, budget)

    def move_pod(self, old: PodInfo | None, new: PodInfo | None) -> set[Anchor]:
        """Takes the bound forms of one pod, before and after. Returns the anchors that have changed."""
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
        if new and new.terminating:
            self.terminating[new.uid] = new
            if new.uid not in self._stuck_at and new.uid not in self.stuck:
                self._stuck_at.set(new.uid, self.now + new.grace + _LATE_SECONDS)
        elif old:
            self._stuck_at.discard(old.uid)
            self.stuck.discard(old.uid)
        if pod := new or old:
            self.anti_affinity.see(pod.uid, new)
        self._note_freed(old, new)
        if old and new and _as_anchor(old) == _as_anchor(new):
            return set()
        return self.anchors.pods_changed(pod for pod in (old, new) if pod and not pod.terminating)

    def expire(self) -> list[PodInfo]:
        """Returns the pods that are now stuck."""
        overdue = [self.terminating[uid] for uid in self._stuck_at.pop_due(self.now)]
        for pod in overdue:
            self.stuck.add(pod.uid)
            self.freed.add(pod.node)  # a group that waited for this pod must be planned again
        return overdue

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
        return self.anti_affinity.concerns(pod)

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

    def is_available(self, node: str) -> bool:
        return self.is_up(node) and node not in self.cordoned

    def allocates(self, node: str, request: Resources) -> bool:
        """Whether the request takes DRA devices there, which no nomination holds and only kube-scheduler gives."""
        return node in self.nodes and self.nodes[node].allocates(request)

    def has_leftover_claim(self, node: str) -> bool:
        """Whether a pod has left the node, and its claim has yet to be deallocated."""
        present = {pod.uid for pod in (*self.usage.bound(node), *self.usage.planned(node))}
        return not self.devices.claim_owners(node) <= present

    def is_cloud(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].is_cloud

    def is_bound(self, pod: PodInfo) -> bool:
        return pod.uid in self.bound_in(pod.namespace)

    def is_staying(self, pod: PodInfo) -> bool:
        return self.is_bound(pod) and pod.uid not in self.terminating

    def outranks_any(self, pod: PodInfo) -> bool:
        return pod.spec.preempts and pod.priority > min(self._priorities, default=pod.priority)

    def placeholders_on(self, nodes: Iterable[str]) -> tuple[PodInfo, ...]:
        return tuple(pod for node in nodes for pod in self.placeholders.get(node, {}).values())

    def bound_in(self, namespace: str) -> Mapping[str, PodInfo]:
        return self._bound.get(namespace, {})

    @property
    def other_schedulers(self) -> list[str]:
        """The other schedulers that place pods here."""
        seen = [name for name, _ in self._schedulers.most_common() if name not in ("default-scheduler", keys.SCHEDULER)]
        return sorted(["default-scheduler", *seen[:_MAX_OTHER_SCHEDULERS]])

    @property
    def shortlist(self) -> Shortlist:
        """For jobs with no delay bound, which prefer the cloud."""
        if self._shortlist is None:
            paths = {name: self.topology.path(name) for name in self.nodes}
            self._shortlist = Shortlist(paths, lambda node: int(not self.is_cloud(node)))
        return self._shortlist

    def admitting(self, rules: NodeRules) -> frozenset[str]:
        """The nodes whose labels and taints let such a pod in."""
        if rules not in self._admitting:
            if len(self._admitting) >= _MAX_CACHED:
                self._admitting.clear()
            self._admitting[rules] = frozenset(
                name for name, node in self.nodes.items() if not why_not_admitted(rules, node)
            )
        return self._admitting[rules]

    def nearest(self, bound: Bound, pod: PodInfo) -> Distances:
        """Each node's least known delay to the bound's anchor."""
        return self.delays.nearest(self.anchors.nodes(bound, pod))

    def reach(self, pod: PodInfo) -> Mapping[str, int] | None:
        """The nodes within all of a pod's anchored bounds, each with its summed delay. None if it has no such bound."""
        result: Mapping[str, int] | None = None
        for bound in pod.spec.intent.anchored:
            near = self.nearest(bound, pod).within(bound.limit)
            result = near if result is None else {n: result[n] + delay for n, delay in near.items() if n in result}
        return result


def put(index: dict[str, dict[str, T]], outer: str, inner: str, value: T | None) -> None:
    """Sets or, given None, removes an entry of a two-level index."""
    if value is not None:
        index.setdefault(outer, {})[inner] = value
    elif index.get(outer, {}).pop(inner, None) is not None and not index[outer]:
        del index[outer]


def _as_anchor(pod: PodInfo) -> object:
    return pod.node, pod.owner, pod.labels, pod.terminating, pod.scheduling and pod.spec.intent.bounds


def _count(counter: Counter[T], key: T, arriving: bool) -> None:
    counter[key] += 1 if arriving else -1
    if not counter[key]:
        del counter[key]
