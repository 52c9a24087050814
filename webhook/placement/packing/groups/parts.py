"""Cuts a job's demands into pieces whose pods are interchangeable, and deals the pieces' hosts back to the pods.

Groups with the same pods in them are interchangeable too, so only their number matters until the hosts are dealt.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from webhook.placement.packing.inputs import Demand, Host, names_by_domain
from webhook.placement.packing.job import Placement

_Pod = tuple[int, int]  # The index of its demand, and its position there.
_Kinds = dict[int, list[_Pod]]  # By the index of their merged demand.


class Part(NamedTuple):
    """Pieces that are placed together. Each of the part's groups has an equal share of each piece."""

    pieces: list[int]
    rule: str = ""  # Empty if the pods have no domain to choose.
    groups: int = 1


class Parts:
    """The parts come in the order to place them: pinned groups, other groups from the largest, pods in no group."""

    def __init__(
        self,
        hosts: Sequence[Host],
        demands: Sequence[Demand],
        merged: Sequence[Demand],
        origins: Sequence[Sequence[int]],
    ) -> None:
        self._hosts, self._demands, self._merged = hosts, demands, merged
        self._members: dict[str, dict[Hashable, list[str]]] = {}
        self._kinds: list[int] = []  # For each piece, its merged demand.
        self._pods: list[list[_Pod]] = []  # For each piece, group after group.
        self.pieces: list[Demand] = []

        pinned: dict[tuple[int, str, Hashable], list[_Pod]] = defaultdict(list)
        free: dict[tuple[str, Hashable], _Kinds] = defaultdict(lambda: defaultdict(list))
        loose: _Kinds = defaultdict(list)
        for index, kind in sorted((index, kind) for kind, origin in enumerate(origins) for index in origin):
            groups = demands[index].groups
            for position in range(demands[index].count):
                if groups is None or groups.of_pods[position] is None:
                    loose[kind].append((index, position))
                elif (group := groups.of_pods[position]) in groups.pinned:
                    pinned[kind, groups.rule, groups.pinned[group]].append((index, position))
                else:
                    free[groups.rule, group][kind].append((index, position))

        confined = [self._add(kind, pods, self._inside(rule, domain)) for (kind, rule, domain), pods in pinned.items()]
        parts = [Part(confined), *self._of_identical_groups(free), Part([self._add(*each) for each in loose.items()])]
        self.parts = [part for part in parts if part.pieces]
        self._carry_over_avoids()

    def dealt(self, placement: Placement) -> list[list[str]]:
        """For each demand, one host name per pod. A part's groups follow the tree, and so do the pods of each."""
        rank = {host.name: position for position, host in enumerate(self._hosts)}
        answer = [[""] * demand.count for demand in self._demands]
        for part in self.parts:
            shares = [self._shares(part, placement[piece], rank) for piece in part.pieces]
            order = sorted(shares[0], key=lambda group: min(share[group][0] for share in shares))
            for piece, share in zip(part.pieces, shares, strict=True):
                ranks = (each for group in order for each in share[group])
                for (index, position), each in zip(self._pods[piece], ranks, strict=True):
                    answer[index][position] = self._hosts[each].name
        return answer

    def _shares(self, part: Part, pods: dict[str, int], rank: dict[str, int]) -> dict[Hashable, list[int]]:
        """The ranks of one piece's hosts, for each of the part's groups: by its domain, and its number there."""
        by_domain: dict[Hashable, list[int]] = defaultdict(list)
        for each in sorted(rank[name] for name, count in pods.items() for _ in range(count)):
            by_domain[self._hosts[each].domains.get(part.rule)].append(each)
        size = sum(pods.values()) // part.groups
        return {
            (domain, start // size): ranks[start : start + size]
            for domain, ranks in by_domain.items()
            for start in range(0, len(ranks), size)
        }

    def _of_identical_groups(self, free: dict[tuple[str, Hashable], _Kinds]) -> list[Part]:
        alike: dict[tuple[str, tuple[tuple[int, int], ...]], list[_Kinds]] = defaultdict(list)
        for (rule, _), kinds in free.items():
            alike[rule, tuple(sorted((kind, len(pods)) for kind, pods in kinds.items()))].append(kinds)
        parts = []
        for rule, shape in sorted(alike, key=lambda key: -sum(count for _, count in key[1])):
            groups = alike[rule, shape]
            pieces = [self._add(kind, [pod for group in groups for pod in group[kind]]) for kind, _ in shape]
            parts.append(Part(pieces, rule, len(groups)))
        return parts

    def _add(self, kind: int, pods: list[_Pod], among: Set[str] | None = None) -> int:
        demand = self._merged[kind]
        allowed = demand.allowed if among is None else among & demand.allowed
        self.pieces.append(replace(demand, count=len(pods), allowed=allowed))
        self._kinds.append(kind)
        self._pods.append(pods)
        return len(self.pieces) - 1

    def _inside(self, rule: str, domain: Hashable) -> Set[str]:
        if rule not in self._members:
            self._members[rule] = names_by_domain(self._hosts, rule)
        return set(self._members[rule].get(domain, ()))

    def _carry_over_avoids(self) -> None:
        pieces_of = defaultdict(list)
        for piece, kind in enumerate(self._kinds):
            pieces_of[kind].append(piece)
        for kind, pieces in pieces_of.items():
            avoids = frozenset(piece for other in self._merged[kind].avoids for piece in pieces_of[other])
            for piece in pieces:
                self.pieces[piece] = replace(self.pieces[piece], avoids=avoids)
