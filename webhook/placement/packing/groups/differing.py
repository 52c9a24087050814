"""Places a job of several parts in one scope: part after part, each as near to those before it as it can be.

The answer is valid, but may not be the tightest, and a job that only just fits may be refused.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import replace
from itertools import islice

from webhook.placement.packing.differing import fit_tightly
from webhook.placement.packing.fitting import Fitter
from webhook.placement.packing.groups.identical import pack_identical_groups
from webhook.placement.packing.groups.parts import Part
from webhook.placement.packing.identical import pack_identical
from webhook.placement.packing.inputs import Demand, Path, domains_of, left_after, names_by_domain, slots
from webhook.placement.packing.job import Budget, Job, Placement, Scope
from webhook.placement.packing.tightening import STEPS_PER_HOST, tighten

ROUNDS = 8
OTHER_ORDERS = 3


def place_in_turn(
    parts: Sequence[Part], fitter: Fitter, scope: Scope, depth: int, fitting: Budget, tightening: Budget
) -> Placement | None:
    """The first part decides where the others go, so a few of them get to be first while there are steps left."""
    job = fitter.job
    first = _first_fit(parts, job, scope, fitting, tightening)
    if first is None:
        return None
    drafts = [first]
    for part in parts[1 : 1 + OTHER_ORDERS]:
        if tightening.steps > STEPS_PER_HOST * len(scope.names) * len(parts):
            layout = _Layout(job, scope, tightening, tightening)
            if all(map(layout.add, (part, *(other for other in parts if other != part)))):
                drafts.append(layout.placement)
    drafts.sort(key=lambda draft: job.cost(draft, depth))
    tight = [
        _tightened(parts, job, job.around(draft, scope, min(depth + 1, job.levels)), draft, tightening)
        for draft in drafts
    ]
    return min(*drafts, *tight, key=lambda draft: job.cost(draft, depth))


def _tightened(parts: Sequence[Part], job: Job, scope: Scope, draft: Placement, budget: Budget) -> Placement:
    """With each group kept in its domain, what remains is an ordinary job of pods that differ."""
    shares: dict[tuple[int, str, Hashable], dict[str, int]] = defaultdict(dict)
    for part in parts:
        for piece in part.pieces:
            for name, pods in draft[piece].items():
                shares[piece, part.rule, job.hosts[name].domains.get(part.rule)][name] = pods
    steps = len(shares) * (len(shares) + len(scope.names)) + STEPS_PER_HOST * len(scope.names)
    if steps > budget.steps:
        return draft
    budget.spend(steps)
    demands = []
    for (piece, rule, domain), held in shares.items():
        demand = job.demands[piece]
        allowed = {name for name in scope.usable[piece] if job.hosts[name].domains.get(rule) == domain}
        avoids = frozenset(position for position, (other, _, _) in enumerate(shares) if other in demand.avoids)
        demands.append(Demand(sum(held.values()), demand.request, allowed, avoids=avoids))
    confined = Job([job.hosts[name] for name in scope.names], demands, job.occupied)
    placement: Placement = [{} for _ in draft]
    tight = tighten(Fitter(confined), confined.everywhere, 0, list(shares.values()), budget)
    for (piece, _, _), held in zip(shares, tight, strict=True):
        placement[piece] |= held
    return placement


def _first_fit(parts: Sequence[Part], job: Job, scope: Scope, fitting: Budget, tightening: Budget) -> Placement | None:
    """A part that fails goes first in the next round. If it has been first, its rival must look elsewhere."""
    order, were_first = list(parts), list[Part]()
    for _ in range(ROUNDS):
        layout = _Layout(job, scope, fitting, tightening)
        stuck = next((part for part in order if not layout.add(part)), None)
        if stuck is None:
            return layout.placement
        if stuck == order[0] or fitting.is_spent:
            break
        were_first.append(order[0])
        lone = next((part for part in order[: order.index(stuck)] if part.rule and part.groups == 1), None)
        if lone and stuck in were_first:
            scope = _away_from(job, scope, lone, layout.placement)
        else:
            order = [stuck, *(part for part in order if part != stuck)]
    return None


def _away_from(job: Job, scope: Scope, part: Part, placement: Placement) -> Scope:
    """The scope, without the domain that a part of one group took."""
    domain = job.hosts[min(placement[part.pieces[0]])].domains[part.rule]
    inside = {name for name in scope.names if job.hosts[name].domains.get(part.rule) == domain}
    return Scope(scope.names, {**scope.usable, **{piece: scope.usable[piece] - inside for piece in part.pieces}})


class _Layout:
    """The parts that have been placed so far, and the capacity that they leave."""

    def __init__(self, job: Job, scope: Scope, fitting: Budget, tightening: Budget) -> None:
        self.placement: Placement = [{} for _ in job.demands]
        self._job, self._scope, self._fitting, self._tightening = job, scope, fitting, tightening
        self._hosts = {name: job.hosts[name] for name in scope.names}
        self._near = set(job.occupied)
        self._domains: dict[str, list[list[str]]] = {}

    def add(self, part: Part) -> bool:
        demands = [self._demand(part, piece) for piece in part.pieces]
        if not part.rule:
            names = [name for name in self._hosts if any(name in demand.allowed for demand in demands)]
            return self._take(part, self._packed(names, demands))
        if len(demands) == 1 and self._fitting.spend(STEPS_PER_HOST * len(demands[0].allowed)):
            hosts, alone = list(self._hosts.values()), bool(demands[0].avoids)
            pods = pack_identical_groups(hosts, demands[0], alone, self._near, part.rule, part.groups)
            return self._take(part, None if pods is None else [pods])
        return self._by_domain(part, [replace(demand, count=demand.count // part.groups) for demand in demands])

    def _demand(self, part: Part, piece: int) -> Demand:
        demand, allowed = self._job.demands[piece], self._scope.usable[piece]
        if avoided := set[str]().union(*(self.placement[other] for other in demand.avoids)):
            allowed = allowed - avoided
        avoids = frozenset(position for position, other in enumerate(part.pieces) if other in demand.avoids)
        return Demand(demand.count, demand.request, allowed, avoids=avoids)

    def _by_domain(self, part: Part, group: list[Demand]) -> bool:
        """Fills one domain after another with as many such groups as it takes."""
        left = part.groups
        for names in self._ranked(part, group):
            fits, too_many, best = 0, min(left, self._most_groups(names, group, left)) + 1, None
            trial = too_many - 1
            while trial > fits:
                if packed := self._packed(names, [replace(demand, count=demand.count * trial) for demand in group]):
                    fits, best = trial, packed
                else:
                    too_many = trial
                trial = (fits + too_many) // 2
            self._take(part, best)
            if not (left := left - fits):
                return True
        return False

    def _ranked(self, part: Part, group: list[Demand]) -> list[list[str]]:
        """At each level of the tree, the domains that are in use come first, and then those that take the most."""
        if part.rule not in self._domains:
            self._domains[part.rule] = list(names_by_domain(self._hosts.values(), part.rule).values())
        domains = self._domains[part.rule]
        if not self._fitting.spend(5 * len(self._hosts) * len(group) + 30 * len(domains)):
            return domains
        most = {names[0]: self._most_groups(names, group, part.groups) for names in domains}
        under: Counter[Path] = Counter()
        for name, groups in most.items():
            under.update(dict.fromkeys(domains_of([self._hosts[name].path]), groups))

        def rank(names: list[str]) -> list[tuple[bool, int, int, Path]]:
            path = self._hosts[names[0]].path
            above = (path[:depth] for depth in range(1, len(path) + 1))
            return [(each not in self._near, -min(under[each], part.groups), under[each], each) for each in above]

        return sorted((names for names in domains if most[names[0]]), key=rank)

    def _most_groups(self, names: list[str], group: list[Demand], enough: int) -> int:
        """No more groups than this fit on the hosts. Counting stops once there is capacity for `enough`."""
        most = enough
        for position, demand in enumerate(group):
            usable = islice(self._with_capacity(names, demand), most * demand.count)
            pods = sum(1 if position in demand.avoids else count for _, count in usable)
            if not (most := min(most, pods // demand.count)):
                break
        return most

    def _with_capacity(self, names: list[str], demand: Demand) -> Iterator[tuple[str, int]]:
        for name in filter(demand.allowed.__contains__, names):
            if count := slots(self._hosts[name].free, demand.request):
                yield name, count

    def _packed(self, names: list[str], demands: list[Demand]) -> Placement | None:
        if not self._fitting.spend(STEPS_PER_HOST * len(names)):
            # With a host for each pod of them all, a demand has a place whatever the others do.
            pods = sum(demand.count for demand in demands)
            kept: Set[str] = {name for each in demands for name, _ in islice(self._with_capacity(names, each), pods)}
            names = sorted(kept, key=lambda name: self._hosts[name].path)
        hosts = [self._hosts[name] for name in names]
        if len(demands) == 1:
            placed = pack_identical(hosts, demands[0], bool(demands[0].avoids), self._near)
            return None if placed is None else [placed]
        if not hosts:
            return None
        here = frozenset(names)
        job = Job(hosts, [replace(demand, allowed=here & demand.allowed) for demand in demands], self._near)
        return fit_tightly(Fitter(job), job.everywhere, 0, self._fitting, self._tightening)

    def _take(self, part: Part, placement: Placement | None) -> bool:
        if placement is None:
            return False
        for piece, pods in zip(part.pieces, placement, strict=True):
            self.placement[piece] |= pods
            for name, count in pods.items():
                host = self._hosts[name]
                self._hosts[name] = replace(host, free=left_after(host.free, self._job.demands[piece].request, count))
            self._near |= domains_of(self._hosts[name].path for name in pods)
        return True
