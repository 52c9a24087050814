"""What the delay-bound pods need measured. All of it runs under the scheduler's lock."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import combinations
from typing import NamedTuple

from webhook.model.bounds import PEERS, Bound
from webhook.model.measurements import MAX_ANCHORS, MAX_ASSIGNED, NEAREST, Pair, Report, pair_of
from webhook.model.names import is_dns_name
from webhook.model.workloads import Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.probing.unmeasured import unmeasured_bounds

_REVIEW_SECONDS = 30.0  # the needs also follow the delays, which change too often to look each time
_HANDOVER_SECONDS = 90.0  # for which pairs still matter once the anchors fit again: a review, and a turn
_ANCHOR_NODES_IN_USE = 2  # of an anchor with many: the nearest, and the one that would take its place
_SEARCH_SECONDS = 300.0  # for turns to find a pod's near anchor. A far reading sooner than that could get it moved


@dataclass(slots=True)
class AnchorNode:
    radius: int = 0  # the widest bound that refers to it, in microseconds
    namespaces: set[str] = field(default_factory=set)  # those bounds'
    lacking: set[str] = field(default_factory=set)  # of those, where a pod lacks a node, a backup or a measurement


class Needs(NamedTuple):
    anchors: Mapping[str, AnchorNode]
    in_use: Mapping[str, Set[Pair]]  # by namespace: the pairs that pods and their backup room rest on
    hints: Mapping[str, Set[str]]  # by anchor: the nodes that labels or the table suggest are near


class Survey(NamedTuple):
    """A copy, to be read without the lock."""

    needs: Needs
    reports: Mapping[str, Report]
    working: Set[str]  # the nodes that are up, and whose agents report


class _Demand(NamedTuple):
    """Of the pods that share a bound."""

    namespace: str
    nodes: frozenset[str]  # the anchor's
    limit: int
    pods: Sequence[PodInfo]  # none for `peers`
    pairs: Iterator[Pair]  # worked out only if they are read


class Probing:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._pods: dict[str, PodInfo] = {}  # every delay-bound pod, placed or not
        self._needs = Needs({}, {}, {})
        self._review_at = -math.inf
        self._in_use: set[Pair] = set()  # empty while the ProbeSet holds every anchor
        self._arrivals: set[str] = set()  # the pods whose pairs are not in it yet
        self._unmeasured_since: dict[str, float] = {}  # by UID, for running pods whose anchor has many nodes
        self._are_turns_taken = False
        self._turns_until = -math.inf
        cache.delays.is_in_use = self._is_in_use

    def see_pod(self, uid: str, pod: PodInfo | None) -> None:
        old, new = self._pods.pop(uid, None), pod if pod and pod.scheduling and pod.spec.intent.bounds else None
        self._arrivals.discard(uid)
        if new:
            self._pods[uid] = new
            self._arrivals.add(uid)
        if (old and _standing(old)) != (new and _standing(new)):
            self._review_at = -math.inf

    def see_anchors(self) -> None:
        self._review_at = -math.inf

    def see_node(self, name: str) -> None:
        """The node has come, gone or changed."""
        self._review_at = -math.inf

    def survey(self) -> Survey:
        cache, reports = self._cache, self._cache.delays.reports
        if reports and cache.now >= self._review_at:
            self._review()
        # An agent that has only just started has an address, and no report yet.
        started = (node for node, each in reports.items() if not each.measured_at or not each.is_stale(cache.wall_time))
        working = {node for node in started if cache.is_up(node) and reports[node].address}
        return Survey(self._needs if reports else Needs({}, {}, {}), dict(reports), working)

    def obsolete_node_delays(self) -> list[str]:
        """The nodes that are gone, whose agents have stopped, and that no bound refers to."""
        cache, reports = self._cache, self._cache.delays.reports
        gone = {node for node in reports.keys() - cache.nodes.keys() if reports[node].is_stale(cache.wall_time)}
        return sorted(gone - self.survey().needs.anchors.keys()) if gone else []

    def unmeasured(self) -> Counter[Ref]:
        """The pods that have a bound which is not measured, by workload."""
        return Counter(self._pods[uid].spec.family for uid in unmeasured_bounds(self._cache, self._pods.values()))

    def _review(self) -> None:
        cache = self._cache
        by_bound: dict[tuple[str, Bound], list[PodInfo]] = {}
        jobs: dict[object, list[PodInfo]] = {}
        for pod in self._pods.values():
            for bound in pod.spec.intent.bounds:
                if bound.kind != PEERS:
                    by_bound.setdefault((pod.namespace, bound), []).append(pod)
                elif pod.node:
                    jobs.setdefault(pod.job, []).append(pod)
        demands = [self._demand(bound, pods) for (_, bound), pods in by_bound.items()]
        demands += map(_among_peers, jobs.values())
        nodes = set[str]().union(*(demand.nodes for demand in demands))
        if len(nodes & cache.delays.reports.keys()) > MAX_ANCHORS:
            self._turns_until = cache.now + _HANDOVER_SECONDS
        # While the ProbeSet holds every anchor, the pairs do not matter, and finding them is most of the work.
        self._are_turns_taken = cache.now < self._turns_until
        self._note_unmeasured(demands if self._are_turns_taken else ())
        anchors = {node: AnchorNode() for node in nodes if is_dns_name(node)}
        in_use: dict[str, set[Pair]] = {}
        for demand in demands:
            pairs = set(demand.pairs) if self._are_turns_taken else set()
            in_use.setdefault(demand.namespace, set()).update(pairs)
            is_lacking = any(_lacks_a_node(pod) or pod.uid in self._unmeasured_since for pod in demand.pods)
            is_lacking = is_lacking or not all(map(self._is_measured, pairs))
            for node in demand.nodes:
                if anchor := anchors.get(node):
                    anchor.radius = max(anchor.radius, demand.limit)
                    anchor.namespaces.add(demand.namespace)
                    if is_lacking:
                        anchor.lacking.add(demand.namespace)
        self._needs = Needs(anchors, in_use, self._hints(anchors) if self._are_turns_taken else {})
        self._in_use = set[Pair]().union(*in_use.values())
        self._arrivals.clear()
        self._review_at = cache.now + _REVIEW_SECONDS

    def _note_unmeasured(self, demands: Iterable[_Demand]) -> None:
        pods = (pod for each in demands if len(each.nodes) > _ANCHOR_NODES_IN_USE for pod in each.pods if pod.node)
        before, now = self._unmeasured_since, self._cache.now
        self._unmeasured_since = {uid: before.get(uid, now) for uid in unmeasured_bounds(self._cache, pods)}

    def _demand(self, bound: Bound, pods: list[PodInfo]) -> _Demand:
        index, namespace = self._cache.anchors, pods[0].namespace
        nodes = index.all_nodes(bound, pods[0])[0]
        if not index.names_node(bound, namespace):  # after a failure, an anchor is where its backup room is now
            known = (self._pods.get(pod.uid) for pod in index.of(bound, namespace).pods)
            nodes = nodes.union(*(_backup_nodes(pod) for pod in known if pod))
        pairs = (pair for pod in pods for pair in self._pairs(pod, bound))
        return _Demand(namespace, nodes, bound.limit, pods, pairs)

    def _pairs(self, pod: PodInfo, bound: Bound) -> Iterator[Pair]:
        """From the pod's node, and from its backup room, to the anchor."""
        if not pod.node:
            return
        nodes, own = self._cache.anchors.all_nodes(bound, pod)
        # No turn reports a node beyond the radius, so only an assigned pair can show that all of them are too far.
        is_overdue = self._cache.now >= self._unmeasured_since.get(pod.uid, math.inf) + _SEARCH_SECONDS
        for start in (pod.node, *_backup_nodes(pod)):
            ends: Iterable[str] = nodes
            if len(nodes) > _ANCHOR_NODES_IN_USE:
                ranking = self._cache.delays.nearest(nodes).ranking(start)
                usable = (node for delay, node in ranking if node != own and (delay < math.inf or is_overdue))
                ends = list(usable)[:_ANCHOR_NODES_IN_USE]
            yield from (pair_of(start, end) for end in ends if end not in (start, own))

    def _is_measured(self, pair: Pair) -> bool:
        delays = self._cache.delays
        ways = (pair, pair[::-1])
        return any(peer in delays.measured.get(node, ()) and not delays.is_held(node, peer) for node, peer in ways)

    def _is_in_use(self, pair: Pair) -> bool:
        """A pod that was placed since the last review counts too."""
        if self._are_turns_taken:
            for pod in (self._pods[uid] for uid in self._arrivals):
                self._in_use.update(*(self._pairs(pod, bound) for bound in pod.spec.intent.anchored))
            self._arrivals.clear()
        return pair in self._in_use

    def _hints(self, anchors: Mapping[str, AnchorNode]) -> dict[str, set[str]]:
        """A hint that names many nodes says too little, so the anchor's turn decides."""
        cache = self._cache
        domains: dict[object, set[str]] = {}
        for node in cache.nodes:
            if place := cache.topology.place(node):
                domains.setdefault(place, set()).add(node)
        hints = {}
        for node, anchor in anchors.items():
            declared = cache.delays.declared_within(node, anchor.radius, NEAREST + 1)
            alike = domains.get(cache.topology.place(node), set())
            if near := (declared | alike if len(alike) <= NEAREST + 1 else declared) - {node}:
                hints[node] = near
        return hints


def _among_peers(tasks: list[PodInfo]) -> _Demand:
    nodes = frozenset(pod.node for pod in tasks)
    pairs = combinations(sorted(nodes), 2) if len(nodes) <= MAX_ASSIGNED + 1 else iter(())
    return _Demand(tasks[0].namespace, nodes, min(pod.spec.intent.peers or 0 for pod in tasks), (), pairs)


def _backup_nodes(pod: PodInfo) -> list[str]:
    return [record.node for record in (pod.spec.backed_up, pod.spec.replacement) if record and record.node]


def _lacks_a_node(pod: PodInfo) -> bool:
    """To run on, or for its backup room."""
    said = pod.spec.backed_up
    return not pod.node or (said is not None and said.status != "True" and said.reason != "NotWanted")


def _standing(pod: PodInfo) -> object:
    return pod.node, pod.spec.intent, pod.spec.backed_up, pod.spec.replacement
