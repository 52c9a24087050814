"""Turns a group's pods and hard rules into a packing problem, and solves it against a snapshot."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cached_property, partial

from webhook.model import keys
from webhook.model.resources import add
from webhook.placement.packing import Demand, Follows, Host, pack_with_followers
from webhook.placement.packing import slots as count_slots
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.rules.affinity import Placed, apart_keys, beside, clear_of, labelled
from webhook.placement.rules.clashes import clash
from webhook.placement.topology import Path
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.inputs import FilterResult, Nodes
from webhook.scheduling.planner.local_volumes import LocalVolumes
from webhook.scheduling.planner.peer_delay import MAX_HOSTS_TO_TIGHTEN, keep_near
from webhook.scheduling.planner.preferences import Preferences
from webhook.scheduling.planner.relations import (
    groups_of,
    is_led_by,
    keys_of,
    kinds_of,
    leaders_of,
    leaders_outside,
    rule_of,
    rule_of_keys,
)
from webhook.scheduling.planner.spread import SpreadPacker
from webhook.scheduling.planner.spread_order import MAX_CONSTRAINTS, Spreading, constraints_by_pod
from webhook.scheduling.planner.task_groups import TaskGroups

SPREAD = "topologySpreadConstraints"
VOLUMES = "volumes"
_UNKNOWN_DELAY = 10_000_000
_OVER_ANY_DELAY = 100 * _UNKNOWN_DELAY


class FitProblem:
    def __init__(
        self,
        cache: ClusterCache,
        pods: Sequence[PodInfo],
        placed: Sequence[tuple[PodInfo, str]] = (),
        filter_results: Mapping[PodSignature, FilterResult] | None = None,
        *,
        ignoring: str = "",
    ) -> None:
        """`ignoring` is the key of a rule to leave out: `within`, `group-within`, `SPREAD` or `VOLUMES`."""
        self.cache = cache
        self.placed = placed
        self.filter_results = filter_results or {}
        self.samples = {pod.spec.signature: pod for pod in reversed(pods)}
        self._pods = pods
        self._ignoring = ignoring
        self.has_spread = ignoring != SPREAD and any(pod.job and pod.spec.spreads for pod in self.samples.values())
        self.task_groups = TaskGroups(cache.topology, () if ignoring == keys.GROUP_WITHIN else pods, placed)
        self._left_by_groups = {rules: self.task_groups.nodes_for(alike) for rules, alike in by_rules(pods).items()}
        self.volumes = LocalVolumes(cache.volumes, () if ignoring == VOLUMES else pods)
        self._occupied = frozenset(node for _, node in placed)
        self._placed_with_anti_affinity = [(pod, node) for pod, node in placed if pod.domain_anti_affinity]
        everyone = (*self.samples.values(), *(pod for pod, _ in placed))
        self.peer_limit = min((limit for pod in everyone if (limit := pod.spec.intent.peers) is not None), default=None)
        self._reach = {signature: cache.reach(pod) for signature, pod in self.samples.items()}
        self.allowed = {signature: self.permitted(pod, self.admitting(pod)) for signature, pod in self.samples.items()}

    @cached_property
    def preferences(self) -> Preferences:
        return Preferences(self.cache, [alike[0] for alike in by_rules(self.samples.values()).values()])

    @cached_property
    def has_too_many_spreads(self) -> bool:
        """`matchLabelKeys` can give each pod constraints of its own."""
        return self.has_spread and len(set[bytes]().union(*constraints_by_pod(self._pods).values())) > MAX_CONSTRAINTS

    def admitting(self, pod: PodInfo) -> frozenset[str]:
        """By kube-scheduler's rules: as predicted, corrected by what it has offered."""
        nodes = self.cache.admitting(pod.spec.node_rules)
        seen = self.filter_results.get(pod.spec.signature)
        if self.has_spread:  # the skew hides nodes, so kube-scheduler's offers would not show where a volume is
            for volume in self.cache.volumes.bound_to(pod.namespace, pod.spec.signature.claims):
                nodes = frozenset(node for node in nodes if volume.reaches(node, self._labels(node)))
        return (nodes | seen.unpredicted) - seen.refused if seen and not seen.is_as_predicted else nodes

    def pinned_domain(self, level: str) -> tuple[str, ...] | None:
        """Where the job already is. Empty if that is on nodes without the label, which nothing can join."""
        domains = self.cache.topology.domains(level)
        used = Counter(domains.get(node, ()) for pod, node in self.placed if pod.spec.intent.within == level)
        return max(used, key=lambda domain: (used[domain], domain)) if used else None

    def slots(self, signature: PodSignature, snapshot: Snapshot) -> dict[str, int]:
        """How many such pods each node could take. One node stands for a domain that takes only one."""
        pod = self.samples[signature]
        slots = self._usable_slots(pod, snapshot)
        for key in sorted(apart_keys(pod, pod)):
            labels = {node: self._labels(node) for node in sorted(slots, reverse=True)}
            standing = {of_node[key]: node for node, of_node in labels.items() if key in of_node}
            unlabelled = {node: slots[node] for node in slots if key not in labels[node]}
            slots = unlabelled | dict.fromkeys(standing.values(), 1)
        return slots

    def _usable_slots(self, pod: PodInfo, snapshot: Snapshot) -> dict[str, int]:
        slots = snapshot.slots(pod.request, self._by_affinity(pod, snapshot))
        if self.cache.usage.may_clash(pod):
            alone = clash(pod, pod)
            slots = {node: 1 if alone else count for node, count in slots.items() if snapshot.is_clear(pod, node)}
        return slots

    def _by_affinity(self, pod: PodInfo, snapshot: Snapshot) -> Set[str]:
        """The allowed nodes that suit the job's placed pods. kube-scheduler tells us about other bound pods."""
        cache, terms = self.cache, pod.spec.affinity
        nodes: Set[str] = self.allowed[pod.spec.signature]
        if terms:
            near = beside(terms, pod.namespace, self._company(snapshot), cache.nodes, nodes)
            if near is None or (not pod.spec.together and any(is_led_by(pod, other) for other in self._pods)):
                near = labelled(terms, cache.nodes, nodes)  # a pod that is yet to be placed may open any domain
            nodes = near
        if pod.domain_anti_affinity:
            return clear_of(pod, (*self.placed, *snapshot.planned), cache.nodes, nodes)
        return clear_of(pod, self._placed_with_anti_affinity, cache.nodes, nodes)

    @cached_property
    def _outsiders(self) -> list[PodInfo]:
        return leaders_outside(self.cache, self._pods, [pod for pod, _ in self.placed])

    def _company(self, snapshot: Snapshot) -> list[tuple[PodInfo, str]]:
        """The pods with a node that may meet an affinity."""
        return [*self.placed, *((pod, pod.node) for pod in self._outsiders if not snapshot.is_gone(pod))]

    def _labels(self, node: str) -> Mapping[str, str]:
        return self.cache.nodes[node].labels if node in self.cache.nodes else {}

    def place(
        self,
        pods: Sequence[PodInfo],
        snapshot: Snapshot,
        *,
        barred: Mapping[PodSignature, Set[str]] | None = None,
        cost: Callable[[str], int] | None = None,
    ) -> Nodes | None:
        """All of the pods, or None. `cost` outweighs `penalty` among equally tight answers."""
        if self.has_too_many_spreads:
            return None
        kinds = kinds_of(pods)
        slots_by_kind, spreading = [], self.spreading(pods, snapshot) if self.has_spread else None
        for alike in kinds:
            slots = self._usable_slots(alike[0], snapshot)
            for node in (barred or {}).get(alike[0].spec.signature, ()):
                slots.pop(node, None)
            if spreading:
                slots = {node: count for node, count in slots.items() if spreading.is_labelled(alike[0], node)}
            if not self._has_enough(alike, slots):
                return None
            slots_by_kind.append(slots)
        if len(kinds) == 1 and cost is None and not spreading:
            slots_by_kind = [self._shortlisted(pods, slots_by_kind[0])]
        if not all(map(self._has_whole_groups, kinds, slots_by_kind)):  # a shortlist makes this count cheap
            return None

        demands = self._demands(kinds, slots_by_kind, self._company(snapshot))
        hosts = self._hosts(demands, snapshot, cost)
        occupied = [self.cache.topology.path(node) for node in self._occupied]
        plain = partial(pack_with_followers, demands=demands, occupied=occupied)
        solve = SpreadPacker(spreading, kinds, demands, occupied).pack if spreading else plain
        answer = keep_near(self.cache, hosts, demands, self.peer_limit, solve)
        if answer is None:
            return None
        pairs = zip(kinds, answer, strict=True)
        return {pod.uid: node for alike, nodes in pairs for pod, node in zip(alike, nodes, strict=True)}

    def spreading(self, pods: Sequence[PodInfo], snapshot: Snapshot) -> Spreading:
        return Spreading(self.cache, pods, [*snapshot.pods_in(pods[0].namespace), *self.placed])

    def can_place(self, pods: Sequence[PodInfo], snapshot: Snapshot) -> bool:
        """For identical pods with no rule between them, counting slots is exact, and far cheaper than packing."""
        kinds, pod = kinds_of(pods), pods[0]
        are_related = self.peer_limit is not None or pod.spec.affinity or pod.domain_anti_affinity or self.has_spread
        if len(kinds) > 1 or are_related or self.volumes.classes:
            return self.place(pods, snapshot) is not None
        if (needs := self.task_groups.needs(pods)) and len(needs.sizes) > 1:
            return self.place(pods, snapshot) is not None
        slots = self._usable_slots(pod, snapshot)
        return self._has_enough(pods, slots) and self._has_whole_groups(pods, slots)

    def shortfall(
        self, pods: Sequence[PodInfo], preempting: int | None, gone: Iterable[tuple[PodInfo, str]] = ()
    ) -> int:
        """At least this many pods would find no node, even without the `gone` pods and those below that priority."""
        usage, freed = self.cache.usage, dict[str, dict[str, int]]()
        for pod, node in gone:
            add(freed.setdefault(node, dict(usage.free(node, preempting))), pod.request)
        unpredicted = frozenset[str]().union(*(result.unpredicted for result in self.filter_results.values()))
        most_missing = 0
        for alike in by_rules(pods).values():
            pod = alike[-1]
            counts = {**usage.slots(pod.request, preempting), **{n: count_slots(freed[n], pod.request) for n in freed}}
            nodes = unpredicted.union(self.cache.admitting(pod.spec.node_rules).intersection(counts))
            counts = {node: counts.get(node, 0) for node in self.permitted(pod, nodes)}
            most_missing = max(most_missing, self._missing(alike, counts))
        return most_missing

    def alternatives(self, pod: PodInfo, slots: Mapping[str, int]) -> list[Mapping[str, int]]:
        """The slots of each domain that `within` could choose, or without that rule, all of them. Never none."""
        level = self._within(pod)
        if level is None or not slots:
            return [slots]
        domains, parts = self.cache.topology.domains(level), defaultdict[Path, dict[str, int]](dict)
        for node, count in slots.items():
            parts[domains[node]][node] = count
        return list(parts.values())

    def _missing(self, alike: Sequence[PodInfo], slots: Mapping[str, int]) -> int:
        needs = self.task_groups.needs(alike)

        def missing(part: Mapping[str, int]) -> int:
            for_groups = needs.missing(slots_by_domain(part, self.cache.topology.domains(needs.level))) if needs else 0
            return max(for_groups, len(alike) - sum(part.values()))

        return min(map(missing, self.alternatives(alike[0], slots)))

    def _has_whole_groups(self, alike: Sequence[PodInfo], slots: Mapping[str, int]) -> bool:
        return alike[0].spec.intent.group_within is None or not self._missing(alike, slots)

    def _has_enough(self, alike: Sequence[PodInfo], slots: Mapping[str, int]) -> bool:
        level = self._within(alike[0])
        if level is None or len(alike) == 1:
            return sum(slots.values()) >= len(alike)
        domains, found = self.cache.topology.domains(level), Counter[Path]()
        for node, count in slots.items():
            found[domains[node]] += count
            if found[domains[node]] >= len(alike):
                return True
        return False

    def _demands(
        self, kinds: Sequence[Sequence[PodInfo]], slots_by_kind: Sequence[Mapping[str, int]], company: Placed
    ) -> list[Demand]:
        samples = [alike[0] for alike in kinds]
        together = groups_of(kinds, [pod for pod, _ in company])
        follows = self._follows(kinds, company)
        with_anti_affinity = samples if any(sample.domain_anti_affinity for sample in samples) else []
        return [
            Demand(
                count=len(kinds[index]),
                request={**pod.request, **self.volumes.request(kinds[index])} if self.volumes.classes else pod.request,
                allowed=frozenset(slots_by_kind[index]),
                within=self._within(pod),
                avoids=frozenset(other for other, sample in enumerate(samples) if clash(pod, sample)),
                groups=self.task_groups.for_packer(kinds[index]),
                together=together.get(index),
                follows=follows.get(index),
                apart=frozenset(
                    (other, rule_of_keys(key))
                    for other, sample in enumerate(with_anti_affinity)
                    for key in apart_keys(pod, sample)
                ),
            )
            for index, pod in enumerate(samples)
        ]

    def _follows(self, kinds: Sequence[Sequence[PodInfo]], company: Placed) -> dict[int, Follows]:
        follows, nodes = {}, self.cache.nodes
        settled: dict[bytes, frozenset[str]] = {}  # pods with a volume each are many kinds with the same rules
        for index, leaders in leaders_of(kinds, [pod for pod, _ in company]).items():
            pod = kinds[index][0]
            terms, rules = pod.spec.affinity, pod.spec.signature.rules
            if rules not in settled:
                settled[rules] = frozenset(beside(terms, pod.namespace, company, nodes, nodes.keys()) or ())
            follows[index] = Follows(leaders, rule_of(terms), settled[rules])
        return follows

    def _shortlisted(self, pods: Sequence[PodInfo], slots: dict[str, int]) -> dict[str, int]:
        """On a large cluster, only the domain that will win, where capacity and the tree alone decide that."""
        pod, shortlist, grain = pods[0], self.cache.shortlist, None
        if len(slots) <= MAX_HOSTS_TO_TIGHTEN or self.placed or pod.spec.intent.bounds or clash(pod, pod):
            return slots
        if pod.spec.affinity or pod.domain_anti_affinity or self.preferences.kept or self.volumes.classes:
            return slots
        if needs := self.task_groups.needs(pods):
            size = max(needs.sizes)  # nothing is placed, so no group is pinned
            if size * needs.sizes[size] == len(pods):
                grain = shortlist.grain(slots, self.cache.topology.domains(needs.level), size)
            if grain is None:
                return slots
        best = {node: slots[node] for node in shortlist.best(slots, len(pods), grain) or () if node in slots}
        level = self._within(pod)
        keeps_rule = level is None or len({self.cache.topology.domains(level)[node] for node in best}) == 1
        return best if best and keeps_rule else slots

    def _within(self, pod: PodInfo) -> str | None:
        return None if self._ignoring == keys.WITHIN else pod.spec.intent.within

    def permitted(self, pod: PodInfo, nodes: frozenset[str]) -> frozenset[str]:
        """The nodes that keep closeknit's own hard rules."""
        if self.cache.down:  # the taint comes later, and may be tolerated
            nodes -= self.cache.down
        if (reach := self._reach[pod.spec.signature]) is not None:
            nodes = nodes.intersection(reach)
        if self.cache.settings.cloud_only and not pod.spec.intent.bounds:
            nodes = frozenset(filter(self.cache.is_cloud, nodes))
        if level := self._within(pod):
            domains, pinned = self.cache.topology.domains(level), self.pinned_domain(level)
            nodes = nodes.intersection(domains if pinned is None else (n for n in domains if domains[n] == pinned))
        if (left := self._left_by_groups[pod.spec.signature.rules]) is not None:
            nodes = nodes.intersection(left)
        if self.peer_limit is not None and self._occupied:
            nodes = nodes.intersection(self.cache.delays.farthest(self._occupied).within(self.peer_limit))
        return nodes

    def _hosts(self, demands: Sequence[Demand], snapshot: Snapshot, cost: Callable[[str], int] | None) -> list[Host]:
        topology = self.cache.topology
        levels = {demand.within for demand in demands} | {demand.groups.rule for demand in demands if demand.groups}
        domains = {level: topology.domains(level) for level in levels if level}
        names = frozenset().union(*(demand.allowed for demand in demands))
        rules = {demand.together.rule for demand in demands if demand.together}
        rules |= {demand.follows.rule for demand in demands if demand.follows}
        for rule in rules.union(rule for demand in demands for _, rule in demand.apart):
            domains[rule] = self.label_domains(keys_of(rule), names)
        volumes = self.volumes.free(snapshot) if self.volumes.classes else {}
        return [
            Host(
                node,
                topology.path(node),
                {**snapshot.free(node), **volumes[node]} if node in volumes else snapshot.free(node),
                (cost(node) * self.preferences.ranks * _OVER_ANY_DELAY if cost else 0) + self.penalty(node),
                {level: of_node[node] for level, of_node in domains.items() if node in of_node},
            )
            for node in names
        ]

    def label_domains(self, names: Sequence[str], nodes: Iterable[str]) -> dict[str, Path]:
        """Each node's values for these labels, if it has them all."""
        found = ((node, self._labels(node)) for node in nodes)
        return {node: tuple(labels[key] for key in names) for node, labels in found if labels.keys() >= set(names)}

    def penalty(self, node: str) -> int:
        """The preferences come first. Then delay, or for pods with no bound, being outside the cloud."""
        cache = self.cache
        reaches = [reach.get(node, 0) for reach in self._reach.values() if reach is not None]
        penalty = max(reaches) if reaches else int(self.peer_limit is None and not cache.is_cloud(node))
        if self._occupied and cache.delays.any_known and not cache.topology.place(node):
            delay = cache.delays.farthest(self._occupied).get(node)
            penalty += _UNKNOWN_DELAY if delay is None else delay
        return self.preferences.rank(node) * _OVER_ANY_DELAY + penalty


def by_rules(pods: Iterable[PodInfo]) -> dict[bytes, list[PodInfo]]:
    """Pods that differ only in their volumes count as one kind."""
    kinds = defaultdict(list)
    for pod in pods:
        kinds[pod.spec.signature.rules].append(pod)
    return kinds


def slots_by_domain(slots: Mapping[str, int], domains: Mapping[str, Path]) -> Counter[Path]:
    found: Counter[Path] = Counter()
    for node, count in slots.items():
        if node in domains:
            found[domains[node]] += count
    return found
