"""Turns a group's pods and hard rules into a packing problem, and solves it against a view of the room."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set

from webhook.placement.packing import Demand, Host, pack
from webhook.placement.pods import PodInfo, Shape
from webhook.placement.rules.clashes import clash
from webhook.scheduling.group import Evidence
from webhook.scheduling.peers import MAX_HOSTS_TO_TIGHTEN, keep_near
from webhook.scheduling.site import Site
from webhook.scheduling.view import View

Nodes = dict[str, str]  # pod UID to node

_UNKNOWN_DELAY = 10_000_000


class Fitting:
    def __init__(
        self,
        site: Site,
        pods: Sequence[PodInfo],
        placed: Sequence[tuple[PodInfo, str]] = (),
        evidence: Mapping[Shape, Evidence] | None = None,
        *,
        ignore_within: bool = False,
    ) -> None:
        self.site = site
        self.placed = placed
        self.evidence = evidence or {}
        self.samples = {pod.asked.shape: pod for pod in reversed(pods)}
        self._ignore_within = ignore_within
        self._occupied = {node for _, node in placed}
        everyone = (*self.samples.values(), *(pod for pod, _ in placed))
        self.peer_limit = min(
            (limit for pod in everyone if (limit := pod.asked.intent.peers) is not None), default=None
        )
        self._reach = {shape: site.reach(pod) for shape, pod in self.samples.items()}
        self.allowed = {shape: self.permitted(pod, self.admitting(pod)) for shape, pod in self.samples.items()}

    def admitting(self, pod: PodInfo) -> frozenset[str]:
        """By kube-scheduler's rules: as we foresee them, corrected by what it has offered."""
        nodes = self.site.admitting(pod.asked.node_rules)
        seen = self.evidence.get(pod.asked.shape)
        return (nodes | seen.unforeseen) - seen.refused if seen and not seen.is_as_foreseen else nodes

    def pinned_domain(self, level: str) -> tuple[str, ...] | None:
        """Where the job already is. Empty if that is on nodes without the label, which nothing can join."""
        domains = self.site.topology.domains(level)
        used = Counter(domains.get(node, ()) for pod, node in self.placed if pod.asked.within == level)
        return max(used, key=lambda domain: (used[domain], domain)) if used else None

    def slots(self, shape: Shape, view: View) -> dict[str, int]:
        """How many pods of the shape each node could take."""
        pod = self.samples[shape]
        room = view.slots(pod.request, self.allowed[shape])
        if self.site.room.may_clash(pod):
            alone = clash(pod, pod)
            room = {node: 1 if alone else count for node, count in room.items() if view.is_clear(pod, node)}
        return self._one_per_domain(pod.asked.apart, room) if pod.asked.apart else room

    def _one_per_domain(self, key: str, room: Mapping[str, int]) -> dict[str, int]:
        """Only the best node of each domain that has no such pod yet. One without the label is a domain of its own."""

        def domain(node: str) -> object:
            return self.site.nodes[node].labels.get(key, (node,)) if node in self.site.nodes else None

        taken = {domain(node) for pod, node in self.placed if pod.asked.apart == key}
        worst_first = sorted(room, key=lambda node: (self.penalty(node), room[node], node), reverse=True)
        best = {domain(node): node for node in worst_first}
        return {node: 1 for place, node in best.items() if place not in taken}

    def place(
        self,
        pods: Sequence[PodInfo],
        view: View,
        *,
        barred: Mapping[Shape, Set[str]] | None = None,
        cost: Callable[[str], int] | None = None,
    ) -> Nodes | None:
        """All of the pods, or None. `cost` outweighs delay among equally tight answers."""
        by_shape: dict[Shape, list[PodInfo]] = {}
        for pod in sorted(pods, key=lambda pod: pod.asked.rank):
            by_shape.setdefault(pod.asked.shape, []).append(pod)
        room = {shape: self.slots(shape, view) for shape in by_shape}
        for shape, nodes in (barred or {}).items():
            room[shape] = {node: count for node, count in room.get(shape, {}).items() if node not in nodes}
        if any(sum(room[shape].values()) < len(alike) for shape, alike in by_shape.items()):
            return None

        samples = [alike[0] for alike in by_shape.values()]
        if len(samples) == 1 and cost is None:
            room = {shape: self._shortlisted(samples[0], len(pods), slots) for shape, slots in room.items()}
        demands = [
            Demand(
                count=len(alike),
                request=alike[0].request,
                allowed=frozenset(room[shape]),
                within=self._within(alike[0]),
                avoids=frozenset(other for other, sample in enumerate(samples) if clash(alike[0], sample)),
            )
            for shape, alike in by_shape.items()
        ]
        hosts = self._hosts(demands, view, cost)
        occupied = [self.site.topology.path(node) for node in self._occupied]
        answer = keep_near(self.site, hosts, demands, self.peer_limit, lambda some: pack(some, demands, occupied))
        if answer is None:
            return None
        pairs = zip(by_shape.values(), answer, strict=True)
        return {pod.uid: node for alike, nodes in pairs for pod, node in zip(alike, nodes, strict=True)}

    def _shortlisted(self, pod: PodInfo, pods: int, slots: dict[str, int]) -> dict[str, int]:
        """On a large cluster, only the domain that will win, where room and the tree alone decide that."""
        if len(slots) <= MAX_HOSTS_TO_TIGHTEN or self.placed or pod.asked.intent.bounds or clash(pod, pod):
            return slots
        best = {node: slots[node] for node in self.site.shortlist.best(slots, pods) or () if node in slots}
        level = self._within(pod)
        keeps_rule = level is None or len({self.site.topology.domains(level)[node] for node in best}) == 1
        return best if best and keeps_rule else slots

    def _within(self, pod: PodInfo) -> str | None:
        return None if self._ignore_within else pod.asked.within

    def permitted(self, pod: PodInfo, nodes: frozenset[str]) -> frozenset[str]:
        """Those that keep closeknit's own hard rules."""
        if self.site.down:  # the taint comes later, and may be tolerated
            nodes -= self.site.down
        if (reach := self._reach[pod.asked.shape]) is not None:
            nodes = nodes.intersection(reach)
        if self.site.settings.cloud_only and not pod.asked.intent.bounds:
            nodes = frozenset(filter(self.site.is_cloud, nodes))
        if level := self._within(pod):
            domains, pinned = self.site.topology.domains(level), self.pinned_domain(level)
            nodes = nodes.intersection(domains if pinned is None else (n for n in domains if domains[n] == pinned))
        if self.peer_limit is not None:
            near = self.site.within_bounds((frozenset([node]), self.peer_limit) for node in self._occupied)
            nodes = nodes if near is None else nodes.intersection(near)
        return nodes

    def _hosts(self, demands: Sequence[Demand], view: View, cost: Callable[[str], int] | None) -> list[Host]:
        topology = self.site.topology
        domains = {demand.within: topology.domains(demand.within) for demand in demands if demand.within}
        return [
            Host(
                node,
                topology.path(node),
                view.free(node),
                (cost(node) * 100 * _UNKNOWN_DELAY if cost else 0) + self.penalty(node),
                {level: of_node[node] for level, of_node in domains.items() if node in of_node},
            )
            for node in frozenset().union(*(demand.allowed for demand in demands))
        ]

    def penalty(self, node: str) -> int:
        """Delay, or for pods with no bound, being outside the cloud."""
        site = self.site
        reaches = [reach.get(node, 0) for reach in self._reach.values() if reach is not None]
        penalty = max(reaches) if reaches else int(self.peer_limit is None and not site.is_cloud(node))
        if self._occupied and site.delays.any_known and not site.topology.place(node):
            delays = [site.delays.between(node, other) for other in self._occupied]
            penalty += max(_UNKNOWN_DELAY if delay is None else delay for delay in delays)
        return penalty
