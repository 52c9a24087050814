"""The exact packing of pods that are all alike.

Costs add over domains, so an optimum's part in any domain is the cheapest way to hold that many pods there. Each
domain therefore reports a frontier of pods against cost, joined from its children's. Greedy descent is not exact:
the largest block may need more racks than a smaller one.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence, Set
from functools import partial

from webhook.placement.packing.frontiers import Ask, Choice, Frontier, Split
from webhook.placement.packing.inputs import Demand, Host, Path, slots
from webhook.placement.packing.prices import Prices, lowest
from webhook.placement.packing.tree import Domain, Leaf, finest_holders

# Joining frontiers is quadratic in their length. From about this many pods a child, a first pass that prices only
# the leading digits, and so has short frontiers, saves more than it costs. It never changes the optimum.
NARROW_FROM = 96


def pack_like(hosts: Sequence[Host], demand: Demand, alone: bool, occupied: Set[Path]) -> dict[str, int] | None:
    """Pods per host, given hosts in tree order and the occupied domains. `alone` means one pod per host."""
    leaves = [
        Leaf(host.path, 1 if alone else capacity, capacity, host)
        for host in hosts
        if host.name in demand.allowed and (capacity := slots(host.free, demand.request))
    ]
    roots = [Domain(group, 0, occupied) for group in _by_rule(leaves, demand.within)]
    scopes = [root for root in roots if root.max_pods >= demand.count]
    if not scopes:
        return None
    levels = len(leaves[0].path)
    if not occupied:
        scopes = finest_holders(scopes, demand.count)

    prices = partial(
        Prices,
        levels,
        hosts=len(leaves),
        penalty=sum(leaf.host.penalty for leaf in leaves),
        capacity=sum(leaf.capacity for leaf in leaves),
    )
    search = _Search(prices(), [prices(horizon=depth) for depth in range(levels + 1)])
    tied = search.cheapest(scopes, demand.count)
    best = _in_fullest_surroundings(list(tied), leaves)
    return _fill(list(_chosen_leaves(tied[best])), demand.count, occupied)


class _Search:
    def __init__(self, exact: Prices, rough: list[Prices]) -> None:
        self._exact = exact
        self._rough = rough  # By horizon.

    def cheapest(self, scopes: list[Domain], pods: int) -> dict[Domain, Choice]:
        """The scopes that hold the pods at the lowest cost, with the hosts to use in each."""
        if all(len(scope.leaves) > 1 for scope in scopes):
            children = [Split(Ask(scope, pods, pods)).limit for scope in scopes]
            scopes = lowest(scopes, children)
        passes = self._rough[scopes[0].depth + 2 :] if pods >= NARROW_FROM else []
        for prices in passes:
            if len(scopes) > 1:
                scopes = lowest(scopes, [self._frontier(Ask(scope, pods, pods), prices)[0][1] for scope in scopes])
        points = {scope: self._frontier(Ask(scope, pods, pods), self._exact)[0] for scope in scopes}
        return {scope: points[scope][2] for scope in lowest(scopes, [cost for _, cost, _ in points.values()])}

    def _frontier(self, ask: Ask, prices: Prices) -> Frontier:
        domain, _, most = ask
        if len(domain.leaves) == 1:
            cost = prices.of_single_host(domain.first_new_depth(), domain.capacity, domain.leaves[0].host.penalty)
            return [(most, cost, domain)]
        own = prices.of_domain(domain.depth, domain.capacity) if domain.is_new else 0
        if domain.depth == prices.horizon:
            return [(most, own, None)]

        split = Split(ask)
        asks = split.asks()
        if prices is self._exact and most >= NARROW_FROM:
            asks = self._narrowed(split, asks, domain.depth + 1)
        frontiers = [self._frontier(child, prices) for child in asks]
        joined = split.join(asks, frontiers, prices.domain[domain.depth + 1])
        return [(pods, cost + own, choice) for pods, cost, choice in joined]

    def _narrowed(self, split: Split, asks: list[Ask], depth: int) -> list[Ask]:
        for prices in self._rough[depth + 1 :]:
            if len(asks) == 1 or sum(ask.most for ask in asks) < NARROW_FROM * len(asks):
                break
            asks = split.narrow(asks, [self._frontier(ask, prices) for ask in asks], prices.domain[depth])
        return asks


def _by_rule(leaves: list[Leaf], rule: str | None) -> list[list[Leaf]]:
    if rule is None:
        return [leaves] if leaves else []
    groups: dict[Hashable, list[Leaf]] = defaultdict(list)
    for leaf in leaves:
        if rule in leaf.host.domains:
            groups[leaf.host.domains[rule]].append(leaf)
    return list(groups.values())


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


def _fill(leaves: list[Leaf], pods: int, occupied: Set[Path]) -> dict[str, int]:
    """Fill the small hosts first, so that what is left over stays in one piece on the largest."""
    placed = {}
    for leaf in sorted(leaves, key=lambda leaf: (leaf.path not in occupied, leaf.capacity, leaf.path)):
        if pods:
            placed[leaf.host.name] = min(pods, leaf.max_pods)
            pods -= placed[leaf.host.name]
    return placed
