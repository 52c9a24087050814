"""Identical pods in groups of one size. Whether they fit is always answered exactly.

If the rule's domains are those of one level of the tree, each of them takes only whole groups, and the packing stays
exact. With any other rule, finding the tightest is as hard as finding a densest subgraph, so that search is bounded.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from itertools import combinations, groupby
from math import comb

from webhook.placement.packing.identical import by_rule, cheapest_leaves, fill, leaves_for
from webhook.placement.packing.inputs import Demand, Host, Path
from webhook.placement.packing.job import Budget
from webhook.placement.packing.tree import Grain, Leaf

STEPS_PER_LEVEL = 300_000
STEPS_PER_SUM = 4
MOST_TIED_HOSTS = 5_000  # Over all the choices that are carried to the next level.
MOST_TO_FINISH = 200_000  # Hosts times groups, for an exact finish that can prune none of the rule's domains.


def pack_identical_groups(
    hosts: Sequence[Host], demand: Demand, alone: bool, occupied: Set[Path], rule: str, groups: int
) -> dict[str, int] | None:
    """As `pack_identical`, and each domain of the rule gets whole groups."""
    size = demand.count // groups
    leaves = [leaf for leaf in leaves_for(hosts, demand, alone) if rule in leaf.host.domains]
    choices = by_rule(leaves, demand.within)
    if groups == 1:
        choices = [inside for choice in choices for inside in by_rule(choice, rule)]
        chosen = cheapest_leaves(leaves, choices, demand.count, occupied)
    elif (depth := _depth_of(rule, leaves)) is not None:
        chosen = cheapest_leaves(leaves, choices, demand.count, occupied, Grain(depth, size))
    else:
        chosen = _Crossing(rule, size, groups, occupied).cheapest(choices)
    if chosen is None:
        return None

    # As with hosts, the small domains are filled first, so that what is left over stays in one piece.
    placed, left = dict[str, int](), demand.count
    for inside in sorted(by_rule(chosen, rule), key=lambda inside: (_held(inside), inside[0].path)):
        pods = min(left, _held(inside) // size * size)
        placed |= fill(inside, pods, occupied)
        left -= pods
    return placed


def _held(leaves: Iterable[Leaf]) -> int:
    return sum(leaf.max_pods for leaf in leaves)


def _depth_of(rule: str, leaves: list[Leaf]) -> int | None:
    """The depth at which the tree has the same domains as the rule, if there is one."""
    runs = [list(run) for _, run in groupby(leaves, lambda leaf: leaf.host.domains[rule])]
    if not runs or len(runs) > len({run[0].host.domains[rule] for run in runs}):
        return None
    for depth in range(len(leaves[0].path) + 1):
        if len({run[0].path[:depth] for run in runs}) == len(runs):
            return depth if all(run[0].path[:depth] == run[-1].path[:depth] for run in runs) else None
    return None


class _Crossing:
    """Settles the tree's levels in turn, until each domain of the next lies in one of the rule's. The rest is exact."""

    def __init__(self, rule: str, size: int, groups: int, occupied: Set[Path]) -> None:
        self._rule, self._size, self._groups, self._occupied = rule, size, groups, occupied

    def cheapest(self, choices: list[list[Leaf]]) -> list[Leaf] | None:
        choices = [choice for choice in choices if self._holds([self._slots(choice)])]
        if not choices:
            return None
        levels = len(choices[0][0].path)
        for depth in range(1, levels + 1):
            is_small = sum(map(len, choices)) * self._groups <= MOST_TO_FINISH
            if is_small and not any(len(self._slots(run)) > 1 for each in choices for run in _runs(each, depth)):
                return self._finished(choices, depth)
            choices = self._with_fewest(choices, depth)
        return choices[0]

    def _slots(self, leaves: list[Leaf]) -> Counter[Hashable]:
        slots: Counter[Hashable] = Counter()
        for leaf in leaves:
            slots[leaf.host.domains[self._rule]] += leaf.max_pods
        return slots

    def _whole(self, slots: Mapping[Hashable, int]) -> int:
        return sum([pods // self._size for pods in slots.values()])

    def _holds(self, parts: Iterable[Counter[Hashable]]) -> bool:
        return self._whole(_summed(parts)) >= self._groups

    def _with_fewest(self, choices: list[list[Leaf]], depth: int) -> list[list[Leaf]]:
        """The parts of the choices that hold the groups in the fewest new domains at this depth."""
        budget, tied, fewest, hosts = Budget(STEPS_PER_LEVEL), list[list[Leaf]](), None, 0
        for choice in choices:
            runs = _runs(choice, depth)
            paid = [position for position, run in enumerate(runs) if run[0].path[:depth] in self._occupied]
            for new in self._fewest_runs([self._slots(run) for run in runs], paid, budget):
                if fewest is None or len(new) < fewest:
                    tied, fewest, hosts = [], len(new), 0
                if len(new) > fewest or hosts > MOST_TIED_HOSTS:
                    break
                tied.append([leaf for position in sorted((*paid, *new)) for leaf in runs[position]])
                hosts += len(tied[-1])
        return tied

    def _fewest_runs(self, slots: list[Counter[Hashable]], paid: list[int], budget: Budget) -> Iterator[Sequence[int]]:
        """Every smallest set of runs that completes the paid ones. If they are too many to try, one good set."""
        new = sorted(set(range(len(slots))).difference(paid))
        base, good = Counter(_summed(slots[position] for position in paid)), self._thinned(slots, new)
        steps = STEPS_PER_SUM * max(map(len, slots))
        largest = sorted((slots[position].total() for position in new), reverse=True)
        held = base.total()
        for count in range(len(good) + 1):
            held += largest[count - 1] if count else 0
            if held < self._groups * self._size:
                continue
            cost = comb(len(new), count) * (steps * (count + 2) + STEPS_PER_SUM * len(base))
            if count > 1 and cost > budget.steps:
                break
            budget.spend(cost)
            sets = [each for each in combinations(new, count) if self._holds([base, *(slots[at] for at in each)])]
            if sets:
                yield from sets
                return
        yield good

    def _thinned(self, slots: list[Counter[Hashable]], new: list[int]) -> list[int]:
        """Starts with all the runs, and drops each new one that can be spared, from the least useful."""
        left = Counter(_summed(slots))
        spare = self._whole(left) - self._groups

        def worth(position: int) -> float:
            return sum(pods * (left[domain] // self._size) / left[domain] for domain, pods in slots[position].items())

        kept = []
        for position in sorted(new, key=worth):
            own = slots[position]
            lost = sum(left[domain] // self._size - (left[domain] - own[domain]) // self._size for domain in own)
            if lost > spare:
                kept.append(position)
            else:
                spare -= lost
                left.subtract(own)
        return kept

    def _finished(self, choices: list[list[Leaf]], depth: int) -> list[Leaf] | None:
        """The levels above `depth` are settled, so the rule's domains can stand in for them, as if they were paid."""
        real = {leaf.host.name: leaf for choice in choices for leaf in choice}
        names: dict[Hashable, str] = defaultdict(lambda: f"{len(names):06}")
        moved, occupied = {}, set[Path]()
        for name, leaf in real.items():
            path = (names[leaf.host.domains[self._rule]], "\0".join(leaf.path[:depth]), *leaf.path[depth:])
            moved[name] = leaf._replace(path=path)
            paid = sum(leaf.path[:finer] in self._occupied for finer in range(depth, len(leaf.path) + 1))
            occupied.update(path[:end] for end in range(paid + 2))
        regrouped = [sorted((moved[leaf.host.name] for leaf in each), key=lambda leaf: leaf.path) for each in choices]
        pods = self._groups * self._size
        chosen = cheapest_leaves(list(moved.values()), regrouped, pods, occupied, Grain(1, self._size))
        return None if chosen is None else [real[leaf.host.name] for leaf in chosen]


def _runs(leaves: list[Leaf], depth: int) -> list[list[Leaf]]:
    return [list(run) for _, run in groupby(leaves, lambda leaf: leaf.path[:depth])]


def _summed(parts: Iterable[Counter[Hashable]]) -> dict[Hashable, int]:
    total: dict[Hashable, int] = {}  # the search's inner loop, for which Counter.update is slow
    for part in parts:
        for domain, pods in part.items():
            total[domain] = total.get(domain, 0) + pods
    return total
