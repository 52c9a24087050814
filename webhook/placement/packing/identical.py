"""The exact packing of identical pods.

Costs add over domains, so an optimum's part in any domain is the cheapest way to hold that many pods there. Each
domain therefore reports a frontier of pods against cost, joined from its children's. Greedy descent is not exact:
the largest block may need more racks than a smaller one. It is used only if the exact search runs out of steps.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from functools import partial

from webhook.placement.packing.frontiers import Ask, Choice, Frontier, Split
from webhook.placement.packing.inputs import Demand, Host, Path, slots
from webhook.placement.packing.job import Budget, TooLargeError
from webhook.placement.packing.prices import Prices, lowest
from webhook.placement.packing.tree import Domain, Grain, Leaf, finest_holders

# Joining frontiers is quadratic in their length. From about this many pods a child, a first pass that prices only
# the leading digits, and so has short frontiers, saves more than it costs. It never changes the optimum.
NARROW_FROM = 96
# About a second, well within kube-scheduler's 5 s timeout for a call. Only jobs of over a thousand pods need more.
MAX_STEPS = 10_000_000


def pack_identical(hosts: Sequence[Host], demand: Demand, alone: bool, occupied: Set[Path]) -> dict[str, int] | None:
    """Pods per host, given hosts in tree order and the occupied domains. `alone` means one pod per host."""
    leaves = leaves_for(hosts, demand, alone)
    chosen = cheapest_leaves(leaves, by_rule(leaves, demand.within), demand.count, occupied)
    return None if chosen is None else fill(chosen, demand.count, occupied)


def leaves_for(hosts: Sequence[Host], demand: Demand, alone: bool) -> list[Leaf]:
    return [
        Leaf(host.path, 1 if alone else capacity, capacity, host)
        for host in hosts
        if host.name in demand.allowed and (capacity := slots(host.free, demand.request))
    ]


def cheapest_leaves(
    leaves: list[Leaf], choices: list[list[Leaf]], pods: int, occupied: Set[Path], grain: Grain | None = None
) -> list[Leaf] | None:
    """The hosts to use, all from one of the choices. Each choice is a part of `leaves`, in tree order."""
    roots = [Domain(choice, 0, occupied, grain) for choice in choices]
    scopes = [root for root in roots if root.max_pods >= pods]
    if not scopes:
        return None
    levels = len(leaves[0].path)
    if not occupied:
        scopes = finest_holders(scopes, pods)

    prices = partial(
        Prices,
        levels,
        hosts=len(leaves),
        penalty=sum(leaf.host.penalty for leaf in leaves),
        capacity=sum(leaf.capacity for leaf in leaves),
    )
    search = _Search(prices(), [prices(horizon=depth) for depth in range(levels + 1)])
    try:
        tied = search.cheapest(scopes, pods)
    except TooLargeError:
        tied = search.largest_first(scopes, pods)
    return list(_chosen_leaves(tied[_in_fullest_surroundings(list(tied), leaves)]))


class _Search:
    def __init__(self, exact: Prices, rough: list[Prices]) -> None:
        self._exact = exact
        self._rough = rough  # By horizon.
        self._budget = Budget(MAX_STEPS)

    def cheapest(self, scopes: list[Domain], pods: int) -> dict[Domain, Choice]:
        """The scopes that hold the pods at the lowest cost, with the hosts to use in each."""
        if all(len(scope.leaves) > 1 for scope in scopes):
            children = [Split(Ask(scope, pods, pods), self._budget).limit for scope in scopes]
            scopes = lowest(scopes, children)
        passes = self._rough[scopes[0].depth + 2 :] if pods >= NARROW_FROM else []
        for prices in passes:
            if len(scopes) > 1:
                scopes = lowest(scopes, [self._frontier(Ask(scope, pods, pods), prices)[0][1] for scope in scopes])
        points = {scope: self._frontier(Ask(scope, pods, pods), self._exact)[0] for scope in scopes}
        return {scope: points[scope][2] for scope in lowest(scopes, [cost for _, cost, _ in points.values()])}

    def largest_first(self, scopes: list[Domain], pods: int) -> dict[Domain, Choice]:
        """As `cheapest`, but exact only at the coarsest level that is split. Its work is linear in the hosts."""
        points = {scope: self._descend([scope], pods) for scope in scopes}
        return {scope: points[scope][1] for scope in lowest(scopes, [cost for cost, _ in points.values()])}

    def _descend(self, domains: list[Domain], pods: int) -> tuple[int, Choice]:
        """Takes the fewest of these domains, then the fewest of all their children, and so on down to the hosts."""
        cost, taken = 0, []
        chosen: Choice = None
        for domain in sorted(domains, key=_preference):
            if pods or not domain.is_new:
                share = min(pods, domain.max_pods)
                taken.append((domain, share))
                pods -= share
                cost += self._exact.of_domain(domain.depth, domain.capacity) if domain.is_new else 0
        first = domains[0]
        if first.depth == len(first.leaves[0].path):
            for domain in (domain for domain, share in taken if share):
                cost, chosen = cost + self._exact.penalty * domain.leaves[0].host.penalty, (chosen, domain)
            return cost, chosen
        if first.step > 1:  # each must keep whole groups, so they cannot share what is spare
            parts = [(domain.children, share) for domain, share in taken if share]
        else:
            parts = [([child for domain, _ in taken for child in domain.children], sum(share for _, share in taken))]
        for children, share in parts:
            more, choice = self._descend(children, share)
            cost, chosen = cost + more, (chosen, choice)
        return cost, chosen

    def _frontier(self, ask: Ask, prices: Prices) -> Frontier:
        domain, least, most = ask
        if len(domain.leaves) == 1:
            cost = prices.of_single_host(domain.first_new_depth(), domain.capacity, domain.leaves[0].host.penalty)
            return [(most, cost, domain)]
        own = prices.of_domain(domain.depth, domain.capacity) if domain.is_new else 0
        if domain.depth == prices.horizon:
            return [(most, own, None)]

        split = Split(Ask(domain, least + -least % domain.step, most), self._budget)
        asks = split.asks()
        if prices is self._exact and most >= NARROW_FROM:
            asks = self._narrowed(split, asks, domain.depth + 1)
        frontiers = [self._frontier(child, prices) for child in asks]
        joined = split.join(asks, frontiers, prices.domain[domain.depth + 1])
        if domain.step > 1:
            joined = _rounded_down(joined, domain.step)
        return [(pods, cost + own, choice) for pods, cost, choice in joined]

    def _narrowed(self, split: Split, asks: list[Ask], depth: int) -> list[Ask]:
        for prices in self._rough[depth + 1 :]:
            if len(asks) == 1 or sum(ask.most for ask in asks) < NARROW_FROM * len(asks):
                break
            asks = split.narrow(asks, [self._frontier(ask, prices) for ask in asks], prices.domain[depth])
        return asks


def _preference(domain: Domain) -> tuple[bool, int, int, int]:
    return domain.is_new, -domain.max_pods, len(domain.leaves), sum(leaf.host.penalty for leaf in domain.leaves)


def _rounded_down(frontier: Frontier, step: int) -> Frontier:
    """The cheapest point for each number of whole groups."""
    kept: Frontier = []
    for pods, cost, choice in frontier:
        if not kept or pods - kept[-1][0] >= step:
            kept.append((pods - pods % step, cost, choice))
    return kept


def by_rule(leaves: list[Leaf], rule: str | None) -> list[list[Leaf]]:
    if rule is None:
        return [leaves] if leaves else []
    members: dict[Hashable, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        if rule in leaf.host.domains:
            members[leaf.host.domains[rule]].append(leaf)
    return list(members.values())


def _in_fullest_surroundings(scopes: list[Domain], leaves: list[Leaf]) -> Domain:
    """Among equally good scopes, the one whose parent has least capacity, then whose grandparent has, and so on."""
    capacities = {leaf.path: leaf.capacity for leaf in leaves} if len(scopes) > 1 else {}
    for depth in range(scopes[0].depth - 1, 0, -1):
        if len(scopes) == 1:
            break
        finer, capacities = capacities, defaultdict(int)
        for path, capacity in finer.items():
            capacities[path[:depth]] += capacity
        scopes = lowest(scopes, [capacities[scope.leaves[0].path[:depth]] for scope in scopes])
    return min(scopes, key=lambda scope: scope.leaves[0].path)


def _chosen_leaves(choice: Choice) -> Iterator[Leaf]:
    pending = [choice]
    while pending:
        part = pending.pop()
        if isinstance(part, tuple):
            pending.extend(part)
        elif part is not None:
            yield part.leaves[0]


def fill(leaves: list[Leaf], pods: int, occupied: Set[Path]) -> dict[str, int]:
    """Fill the small hosts first, so that what is left over stays in one piece on the largest."""
    placed = {}
    for leaf in sorted(leaves, key=lambda leaf: (leaf.path not in occupied, leaf.capacity, leaf.path)):
        if pods:
            placed[leaf.host.name] = min(pods, leaf.max_pods)
            pods -= placed[leaf.host.name]
    return placed
