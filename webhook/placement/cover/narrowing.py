"""Turns what pods prefer, and what they need of each other, into plain options for the solver."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from webhook.model.resources import Resources, add, fits, total
from webhook.placement.cover.chains import ChainSearch, below_their_anchors, options_beside
from webhook.placement.cover.needs import Need


def narrowed(
    needs: Sequence[Need],
    settled: Mapping[str, str],
    capacity: Callable[[str], Resources],
    held: Callable[[str], Resources],
) -> list[Need]:
    """`settled` are the nodes that are reserved for pods whose node has failed already."""
    by_home: dict[str, list[Need]] = {}
    for need in needs:
        by_home.setdefault(need.home, []).append(need)
    result = []
    for neighbours in by_home.values():
        if any(need.preferred for need in neighbours):
            neighbours = _with_preferences(neighbours, capacity)
        if any(need.companions for need in neighbours):
            neighbours = _with_chains(neighbours, settled, ChainSearch(neighbours, settled, capacity, held).run())
        result += neighbours
    return result


def _with_preferences(needs: Sequence[Need], capacity: Callable[[str], Resources]) -> list[Need]:
    """A preference counts only where it can be met, so that it never costs a pod its backup."""
    loads: dict[str, dict[str, int]] = {}
    for need in needs:
        if need.current:
            add(loads.setdefault(need.current, {}), need.request)

    def has_capacity(need: Need, node: str) -> bool:
        load = loads.get(node, {}) if node == need.current else total([loads.get(node, {}), need.request])
        return node != need.home and fits(load, capacity(node))

    result = []
    for need in needs:
        options, found = need.options, None
        for preferred in () if need.companions else need.preferred:
            both = options & preferred
            if need.current and need.current in both and has_capacity(need, need.current):
                options, found = both, None
            elif node := next((node for node in sorted(both) if has_capacity(need, node)), None):
                options, found = both, node
        if found:
            add(loads.setdefault(found, {}), need.request)
        result.append(replace(need, options=options))
    return result


def _with_chains(needs: Sequence[Need], settled: Mapping[str, str], nodes: Mapping[str, str]) -> list[Need]:
    """A pod that others need is held to its node. The solver may still move the rest."""
    needed = {uid for need in needs for companion in need.companions for uid in companion.uids}
    result = []
    for need in below_their_anchors(needs):
        node = nodes.get(need.uid)
        if node and need.uid in needed:
            result.append(replace(need, options=frozenset([node]), current=node))
        else:
            result.append(
                replace(need, options=options_beside(need, {**settled, **nodes}), current=node or need.current)
            )
    return result
