"""Looks for the victims that cost least. This is set cover, so the search is exact only until its steps run out.

A greedy pass gives each pod the node that is cheapest to clear, with a job's cost shared among the pods that it would
free capacity for. Any cheaper answer must spare a job or pod that this one stops, so the pass is run again for each of
those: with it spared, and with the ones before it paid for. That splits the other answers with no overlap.

It knows resources, clashes, budgets, one rule for a common domain, and groups of tasks, each of which gets the domain
that is cheapest to clear. The caller checks each answer against the rest.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import count, groupby
from operator import itemgetter
from typing import NamedTuple

from webhook.model.resources import Resources, add, fits
from webhook.placement.pods import PodInfo, PodSignature, TaskGroup
from webhook.placement.rules.clashes import clash
from webhook.placement.topology import Path
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.budgets import Budgets
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.relations import keys_of, rule_of
from webhook.scheduling.planner.sparing import Pool, cheapest_to_leave
from webhook.scheduling.planner.work import Costs, Unit

# A step is one look at a node, or at a pod on it.
_STEPS = 6000  # after the first pass in each domain
_STEPS_PER_ANSWER = 100  # for the caller's check, besides one for each pod
_MAX_FIRST_STEPS = 30_000  # kinds of pod times their nodes
_MAX_GROUP_STEPS = 100_000  # in the first passes, which try each group in many domains
_MAX_REPRICED = 300  # in one pass, or one for each node in the first. Prices rise as fewer pods are left to share them
_WHOLE = 1024  # the capacity that one pod needs, so that parts of it are whole numbers


@dataclass(eq=False)
class _Kind:
    """Identical pods, and the nodes that they may use in one domain."""

    pod: PodInfo
    count: int
    slots: Mapping[str, int]  # with every candidate gone
    groups: Counter[TaskGroup | None]  # its pods, by group
    held: dict[tuple[Unit, str], int] = field(default_factory=dict)  # the capacity that a unit holds on a node
    held_in_all: dict[Unit, int] = field(default_factory=dict)
    prices: dict[str, int] = field(default_factory=dict)  # of each node's first pod, before anything is paid for
    heap: list[tuple[int, int, str]] = field(default_factory=list)
    parts: dict[Path, "_Kind"] = field(default_factory=dict)  # for each domain that a group could choose


@dataclass
class _Pass:
    kinds: Sequence[_Kind]
    paid_before: frozenset[Unit]
    spared: frozenset[Unit]
    budgets: Budgets
    paid: set[Unit] = field(default_factory=set)
    cheapened: set[str] = field(default_factory=set)  # the nodes on which a paid unit has a pod
    domains: dict[TaskGroup, Path] = field(default_factory=dict)
    victims: dict[str, PodInfo] = field(default_factory=dict)
    arrived: dict[str, list[PodInfo]] = field(default_factory=dict)
    is_whole: bool = False

    def for_trial(self) -> "_Pass":
        paid, cheapened, victims, arrived = set(self.paid), set(self.cheapened), dict(self.victims), dict(self.arrived)
        return replace(
            self, budgets=self.budgets.copy(), paid=paid, cheapened=cheapened, victims=victims, arrived=arrived
        )


class Answer(NamedTuple):
    victims: list[PodInfo]
    as_cheap: Callable[[], set[str]]  # the nodes that cost no more to clear than one that it uses


class VictimSearch:
    def __init__(self, problem: FitProblem, snapshot: Snapshot, pool: Pool, costs: Costs, budgets: Budgets) -> None:
        self._problem, self._costs, self._budgets = problem, costs, budgets
        self._snapshot, self._emptied = snapshot, pool.emptied
        self._on_node = pool.on_node
        self.pods_of: dict[Unit, list[PodInfo]] = {}
        for pod in pool.pods:
            self.pods_of.setdefault(costs.unit[pod.uid], []).append(pod)
        self._order: dict[str, int] = {}
        self._prices: dict[str, dict[str, int]] = {}  # in all domains, by the UID of a kind's pod
        self._steps = 0
        self._was_cut_short = False

    @property
    def has_run(self) -> bool:
        return bool(self._prices) and not self._was_cut_short

    def answers(
        self, pods: Sequence[PodInfo], barred: Mapping[PodSignature, Set[str]], limit: Callable[[], int]
    ) -> Iterator[Answer]:
        """Sets of victims that cost less than `limit`, which the caller lowers as it accepts them."""
        serials, queue = count(), list[tuple[bool, int, int, _Pass]]()

        def run(kinds: Sequence[_Kind], paid: frozenset[Unit], spared: frozenset[Unit]) -> None:
            done = _Pass(kinds, paid, spared, self._budgets.copy())
            self._pay(done, paid)
            done.is_whole = all(self._place_all(kind, done) for kind in kinds)
            heapq.heappush(queue, (not done.is_whole, self._costs.of(done.victims.values()), next(serials), done))

        for kinds in self._by_domain(pods, barred):
            run(kinds, frozenset(), frozenset())
        self._steps = 0
        while queue:
            _, cost, _, done = heapq.heappop(queue)
            if done.is_whole and cost < limit():
                yield self._answer(done)
                self._steps += _STEPS_PER_ANSWER + len(pods)
            if self._steps > _STEPS:
                return
            paid, price = done.paid_before, self._costs.of_unit.__getitem__
            stopped = dict.fromkeys(self._costs.unit[uid] for uid in done.victims)
            for unit in sorted((unit for unit in stopped if unit not in paid and price(unit)), key=price, reverse=True):
                if self._steps > _STEPS or sum(map(price, paid)) >= limit():
                    break
                run(done.kinds, paid, done.spared | {unit})
                paid |= {unit}

    def _answer(self, done: _Pass) -> Answer:
        def as_cheap() -> set[str]:
            nodes: set[str] = set()
            for kind in done.kinds:
                highest = max(kind.prices.get(node, 0) for node in done.arrived)
                nodes.update(node for node, price in self._prices[kind.pod.uid].items() if price <= highest)
            return nodes

        return Answer(list(done.victims.values()), as_cheap)

    def _by_domain(self, pods: Sequence[PodInfo], barred: Mapping[PodSignature, Set[str]]) -> Iterator[list[_Kind]]:
        """The kinds of pod, largest first, once for each domain that they could share."""
        kinds = self._kinds(pods, barred)
        nodes = {node for kind in kinds for node in kind.slots}
        self._order = self._in_order(nodes)
        ruled = next((kind.pod for kind in kinds if _rule(kind.pod)), None)
        if ruled is None:
            if kinds:
                yield [self._priced(kind) for kind in kinds]
            return
        if level := ruled.spec.intent.within:
            domains = self._problem.cache.topology.domains(level)
        else:
            domains = self._problem.label_domains(keys_of(rule_of(ruled.spec.affinity)), nodes)
        members: dict[Path, list[str]] = {}
        for node in filter(domains.__contains__, self._order):
            members.setdefault(domains[node], []).append(node)
        anywhere = {kind: self._priced(kind) for kind in kinds if _rule(kind.pod) != _rule(ruled)}
        for inside in members.values():
            here = [
                anywhere.get(kind) or _Kind(kind.pod, kind.count, _slots_on(kind, inside), kind.groups)
                for kind in kinds
            ]
            if all(sum(kind.slots.values()) >= kind.count for kind in here):
                yield [kind if kind in anywhere else self._priced(kind) for kind in here]

    def _kinds(self, pods: Sequence[PodInfo], barred: Mapping[PodSignature, Set[str]]) -> list[_Kind]:
        """Empty if they are too many. Pods with different volumes are alike if they may use the same nodes."""
        kinds: dict[object, _Kind] = {}
        by_signature, steps = dict[PodSignature, list[PodInfo]](), 0
        for pod in pods:
            by_signature.setdefault(pod.spec.signature, []).append(pod)
        for signature, alike in by_signature.items():
            closed = frozenset(barred.get(signature, ()))
            key = (signature.rules, closed, self._problem.allowed[signature])
            if key not in kinds:
                slots = self._problem.slots(signature, self._emptied)
                kinds[key] = _Kind(alike[-1], 0, {node: slots[node] for node in slots.keys() - closed}, Counter())
                if (steps := steps + len(slots)) > _MAX_FIRST_STEPS:
                    return []
            kinds[key].count += len(alike)
            kinds[key].groups.update(map(self._problem.task_groups.of, alike))
        return sorted(kinds.values(), key=lambda kind: sum(kind.slots.values()))

    def _in_order(self, nodes: Set[str]) -> dict[str, int]:
        """Equal prices go to the domains that have free nodes or the job's own pods, and then along the tree."""
        path = self._problem.cache.topology.path
        near = [*(node for node in nodes if node not in self._on_node), *(node for _, node in self._problem.placed)]
        company = Counter(path(node)[:depth] for node in near for depth in range(1, len(path(node))))

        def nearness(node: str) -> list[tuple[int, str]]:
            steps = path(node)
            return [(-company.get(steps[:depth], 0), step) for depth, step in enumerate(steps, 1)]

        return {node: rank for rank, node in enumerate(sorted(nodes, key=nearness if company else path))}

    def _priced(self, kind: _Kind) -> _Kind:
        request, unit_of = kind.pod.request, self._costs.unit
        for node in kind.slots:
            free, pods = self._snapshot.free(node), self._on_node.get(node, ())
            scarce = min(request, key=lambda resource: free.get(resource, 0) / request[resource])
            for pod in pods:
                unit, held = unit_of[pod.uid], _WHOLE * pod.request.get(scarce, 0) // request[scarce]
                kind.held[unit, node] = kind.held.get((unit, node), 0) + held
                kind.held_in_all[unit] = kind.held_in_all.get(unit, 0) + held
        untouched = _Pass((), frozenset(), frozenset(), self._budgets)
        for node in kind.slots:
            if offer := self._offer(kind, node, kind.count, untouched):
                kind.prices[node] = offer[0]
        kind.heap = sorted((price, self._order[node], node) for node, price in kind.prices.items())
        self._prices.setdefault(kind.pod.uid, {}).update(kind.prices)
        if group := next(filter(None, kind.groups), None):
            domains, heaps = self._problem.cache.topology.domains(group.level), dict[Path, list[tuple[int, int, str]]]()
            for entry in (entry for entry in kind.heap if entry[2] in domains):
                heaps.setdefault(domains[entry[2]], []).append(entry)
            for domain, heap in heaps.items():
                kind.parts[domain] = replace(kind, slots=_slots_on(kind, map(itemgetter(2), heap)), heap=heap)
        return kind

    def _place_all(self, kind: _Kind, done: _Pass) -> bool:
        """First the groups that have a domain, then the others from the largest, and then the pods in no group."""
        left, free = kind.count, []
        for group, size in kind.groups.most_common():
            if group is None:
                continue
            domain = done.domains.get(group, self._problem.task_groups.pinned.get(group))
            if domain is None:
                free.append((group, size))
                continue
            if domain not in kind.parts or self._place(kind.parts[domain], done, size, left) is None:
                return False
            left -= size
        for size, alike in groupby(free, itemgetter(1)):
            groups = [group for group, _ in alike]
            if not self._place_groups(kind, done, groups, size, left):
                return False
            left -= size * len(groups)
        return not left or self._place(kind, done, left, left) is not None

    def _place_groups(self, kind: _Kind, done: _Pass, groups: Sequence[TaskGroup], size: int, left: int) -> bool:
        """A domain is listed at a hopeful price, and is tried only when that is the lowest."""
        domains, seen = self._problem.cache.topology.domains(groups[0].level), set[str]()
        heap = sorted((size * part.heap[0][0], part.heap[0][1], domain) for domain, part in kind.parts.items())
        for group in groups:
            for domain in {domains.get(node, ()) for node in done.cheapened - seen} & kind.parts.keys():
                heapq.heappush(heap, (0, kind.parts[domain].heap[0][1], domain))
            seen |= done.cheapened
            while heap and group not in done.domains:
                if self._steps > _MAX_GROUP_STEPS:
                    self._was_cut_short = True
                    return False
                listed, order, domain = heap[0]
                price = self._place(kind.parts[domain], done.for_trial(), size, left)
                if price is None:
                    heapq.heappop(heap)
                elif price > listed:
                    heapq.heapreplace(heap, (price, order, domain))
                else:
                    self._place(kind.parts[domain], done, size, left)
                    done.domains[group], left = domain, left - size
        return all(group in done.domains for group in groups)

    def _pay(self, done: _Pass, units: Set[Unit]) -> set[str]:
        """Returns the nodes that this makes cheaper."""
        nodes = {pod.node for unit in units - done.paid for pod in self.pods_of[unit]}
        done.paid |= units
        done.cheapened |= nodes
        return nodes

    def _place(self, kind: _Kind, done: _Pass, pods: int, left: int) -> int | None:
        """Places some of the pods that are `left`, and returns their price. None if they do not fit."""
        heap, spent = list(kind.heap), 0
        may_reprice = _MAX_REPRICED if done.spared else max(_MAX_REPRICED, len(heap))

        def look_again(nodes: Set[str]) -> None:
            for node in kind.slots.keys() & nodes:
                if offer := self._offer(kind, node, left, done):
                    heapq.heappush(heap, (offer[0], self._order[node], node))

        look_again(done.cheapened)
        while heap:
            listed, order, node = heapq.heappop(heap)
            offer = self._offer(kind, node, left, done)
            if offer is None:
                continue
            price, victims = offer
            if price > listed and may_reprice:
                may_reprice -= 1
                heapq.heappush(heap, (price, order, node))
                continue
            for victim in victims:
                done.victims[victim.uid] = victim
                done.budgets.spend(victim)
            done.arrived[node] = [*done.arrived.get(node, ()), kind.pod]
            cheaper = self._pay(done, {self._costs.unit[victim.uid] for victim in victims})
            spent, pods, left = spent + price, pods - 1, left - 1
            if not pods:
                return spent
            look_again(cheaper | {node})
        return None

    def _offer(self, kind: _Kind, node: str, left: int, done: _Pass) -> tuple[int, list[PodInfo]] | None:
        """The price of one more pod on the node, with `left` still to place, and who would leave for it."""
        self._steps += 1 + len(self._on_node.get(node, ()))
        pod, costs, arrived = kind.pod, self._costs, done.arrived.get(node, [])
        if arrived and any(clash(pod, other) for other in arrived):
            return None

        def price(unit: Unit) -> int:
            if unit in done.paid:
                return 0
            held, cost = kind.held[unit, node], costs.of_unit[unit] * _WHOLE
            return cost * min(held, _WHOLE) // min(kind.held_in_all[unit], left * _WHOLE) if held else cost

        present = [other for other in self._on_node.get(node, ()) if other.uid not in done.victims]
        staying = [other for other in present if costs.unit[other.uid] in done.spared] if done.spared else []
        while True:
            free = self._free(node, [*arrived, *staying])
            if (arrived or staying) and not fits(pod.request, free):
                return None
            if staying:
                if any(clash(pod, other) for other in staying):
                    return None
                kept = {other.uid for other in staying}
                present = [other for other in present if other.uid not in kept]
            victims = cheapest_to_leave([pod], present, free, costs, price)
            refused = done.budgets.refused(victims)
            if not refused:
                return sum(map(price, {costs.unit[victim.uid] for victim in victims})), victims
            staying += refused

    def _free(self, node: str, pods: Sequence[PodInfo]) -> Resources:
        if not pods:
            return self._emptied.free(node)
        free = dict(self._emptied.free(node))
        for pod in pods:
            add(free, pod.request, -1)
        return free


def _slots_on(kind: _Kind, nodes: Iterable[str]) -> dict[str, int]:
    return {node: kind.slots[node] for node in nodes if node in kind.slots}


def _rule(pod: PodInfo) -> object:
    """What keeps the pod in one domain with others, if anything does."""
    return pod.spec.intent.within or (pod.spec.together and pod.spec.affinity)
