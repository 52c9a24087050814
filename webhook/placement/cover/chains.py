"""Backup nodes for pods that fail together and need each other afterwards, such as a pod and its anchor.

One node fails at a time, so only the pods of one node compete for capacity, and each node's chains are solved alone.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from itertools import islice

from webhook.model.resources import Resources, add, fits, total
from webhook.placement.cover.needs import Need

_STEPS = 400  # nodes tried for one node's pods, after the first answer
_BREADTH = 12  # nodes tried for a pod that others need


def options_beside(need: Need, nodes: Mapping[str, str]) -> Set[str]:
    """Those of its options that suit it, if the pods that it needs come back on these nodes."""
    options = need.options
    for companion in need.companions:
        near = [companion.near(nodes[uid]) for uid in companion.uids if uid in nodes]
        options = options & near[0] if len(near) == 1 else options & set().union(*near)
    return options


def in_starting_order(needs: Iterable[Need], can_start: Callable[[Need, Set[str]], bool]) -> list[Need]:
    """Each after those that it needs. Pods that only wait for each other are left out."""
    waiting, order, started = list(needs), [], set[str]()
    while ready := [need for need in waiting if not need.companions or can_start(need, started)]:
        order += ready
        started.update(need.uid for need in ready)
        waiting = [need for need in waiting if need.uid not in started]
    return order


def below_their_anchors(needs: Sequence[Need]) -> list[Need]:
    """No pod keeps a higher priority than those that it needs, or it would take their place and lose both backups."""
    priorities, before = {need.uid: need.priority for need in needs}, dict[str, int]()
    while priorities != before:
        before = dict(priorities)
        for need in needs:
            for companion in need.companions:
                highest = max(priorities.get(uid, need.priority) for uid in companion.uids)
                priorities[need.uid] = min(priorities[need.uid], highest)
    return [replace(need, priority=priorities[need.uid]) for need in needs]


def restartable(needs: Iterable[Need], nodes: Mapping[str, str], settled: Mapping[str, str]) -> dict[str, str]:
    """The part of an assignment in which every pod finds what it needs. `settled` pods have their nodes already."""

    def can_start(need: Need, started: Set[str]) -> bool:
        return all(
            any(
                nodes[need.uid] in companion.near(nodes[uid] if uid in started else settled[uid])
                for uid in companion.uids
                if uid in started or uid in settled
            )
            for companion in need.companions
        )

    order = in_starting_order((need for need in needs if need.uid in nodes), can_start)
    return {need.uid: nodes[need.uid] for need in order}


class ChainSearch:
    """For the pods of one node. `held` is the backup room that a node has already, which costs nothing to share."""

    def __init__(
        self,
        needs: Sequence[Need],
        settled: Mapping[str, str],
        capacity: Callable[[str], Resources],
        held: Callable[[str], Resources],
    ) -> None:
        self._capacity, self._held = capacity, held
        self._needed = {uid for need in needs for companion in need.companions for uid in companion.uids}
        self._order = in_starting_order(
            (need for need in needs if need.companions or need.uid in self._needed),
            lambda need, started: all(each.uids & started or each.uids & settled.keys() for each in need.companions),
        )
        self._order.sort(key=lambda need: need.uid not in self._needed)
        self._settled = settled
        self._loads: dict[str, dict[str, int]] = {}
        for need in needs:
            if need.current and not need.companions and need.uid not in self._needed:
                add(self._loads.setdefault(need.current, {}), need.request)
        self._best: dict[str, str] = {}
        self._steps = _STEPS + len(self._order)

    def run(self) -> dict[str, str]:
        """Nodes for as many of the chains' pods as a bounded search finds. An answer that is fed back is kept."""
        self._extend(0, {})
        return self._best

    def _extend(self, position: int, nodes: dict[str, str]) -> None:
        if len(nodes) + len(self._order) - position <= len(self._best) or (self._steps <= 0 and self._best):
            return
        if position == len(self._order):
            self._best = dict(nodes)
            return
        need, is_placed = self._order[position], False
        for node in islice(self._candidates(need, nodes), _BREADTH if need.uid in self._needed else 1):
            self._steps, is_placed = self._steps - 1, True
            add(self._loads.setdefault(node, {}), need.request)
            self._extend(position + 1, nodes | {need.uid: node})
            add(self._loads[node], need.request, -1)
        if not is_placed:
            self._extend(position + 1, nodes)

    def _candidates(self, need: Need, nodes: Mapping[str, str]) -> Iterator[str]:
        options = options_beside(need, {**self._settled, **nodes})

        def load(node: str) -> Resources:
            return total([self._loads.get(node, {}), need.request])

        def cost(node: str) -> tuple[bool, bool, int, str]:
            # With no backup room to share, the emptiest node leaves most for the rest of the chain.
            is_preferred = all(node in preferred for preferred in need.preferred)
            return not is_preferred, not fits(load(node), self._held(node)), -self._capacity(node).get("cpu", 0), node

        present = need.current
        if present and present in options and fits(load(present), self._capacity(present)):
            yield present
        others = (node for node in options if node not in (need.home, present))
        yield from sorted((node for node in others if fits(load(node), self._capacity(node))), key=cost)
