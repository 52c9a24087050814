"""The peers that each agent keeps probing. A pair goes to both ends, and is measured if either has a free slot."""

import heapq
from collections import Counter
from collections.abc import Iterator

from webhook.model.measurements import MAX_ASSIGNED, NEAREST, Assignment, pair_of
from webhook.scheduling.probing.needs import Survey

_NEARER_BY = 2  # how much nearer a node must be to replace one that is assigned, or jitter would keep swapping them


def assignments(survey: Survey) -> dict[str, Assignment]:
    """For the working nodes that have anything to probe. Pairs in use come first, then each anchor's nearest."""
    ranked: dict[str, list[tuple[int, int, str]]] = {}  # by node: its peers, each after its priority
    for node, rank, peer in _in_use(survey):
        ranked.setdefault(node, []).append((0, rank, peer))
    for anchor, near in _nearest(survey).items():
        for rank, node in enumerate(near):
            ranked.setdefault(anchor, []).append((1, rank, node))
            ranked.setdefault(node, []).append((2, rank, anchor))
    anchors, reports, found = survey.needs.anchors, survey.reports, {}
    for node in survey.working & (ranked.keys() | anchors.keys()):
        peers = list(dict.fromkeys(peer for *_, peer in sorted(ranked.get(node, ()))))[:MAX_ASSIGNED]
        addresses = {peer: reports[peer].address if peer in reports else "" for peer in peers}
        found[node] = Assignment(addresses, anchors[node].radius if node in anchors else 0)
    return found


def _in_use(survey: Survey) -> Iterator[tuple[str, int, str]]:
    """A node, a rank and a peer. Each namespace has its own ranks, so on a full node they take equal shares."""
    load = Counter(node for pairs in survey.needs.in_use.values() for pair in pairs for node in pair)
    for pairs in survey.needs.in_use.values():
        ranks: Counter[str] = Counter()
        ways = (way for pair in pairs for way in (pair, pair[::-1]))
        # A peer that has a free slot measures the pair itself, so it comes last.
        for node, peer in sorted(ways, key=lambda way: (load[way[1]] <= MAX_ASSIGNED, way)):
            ranks[node] += 1
            yield node, ranks[node], peer


def _nearest(survey: Survey) -> dict[str, list[str]]:
    """For each anchor, by the last good delays. A pair stays assigned while it is too far or silent: it may mend."""
    anchors, reports = survey.needs.anchors, survey.reports
    assigned = {pair_of(node, peer) for node, report in reports.items() for peer in report.assignment.addresses}
    delays = _last_good_delays(survey)
    # A pair with no reading yet is taken to be at the radius.
    hinted = ((anchor, node) for anchor, nodes in survey.needs.hints.items() for node in nodes)
    for anchor, node in (*assigned, *(pair[::-1] for pair in assigned), *hinted):
        if anchor in anchors:
            delays[anchor].setdefault(node, anchors[anchor].radius)
    nearest = {}
    for anchor, known in delays.items():
        radius, hints = anchors[anchor].radius, survey.needs.hints.get(anchor, ())
        scored = []
        for node in known:
            if node == anchor or node not in reports:
                continue
            if pair_of(anchor, node) in assigned:
                scored.append((node not in survey.working, known[node] / _NEARER_BY, node))
            elif known[node] <= radius or node in hints:
                scored.append((node not in survey.working, known[node], node))
        nearest[anchor] = [node for *_, node in heapq.nsmallest(NEAREST, scored)]
    return nearest


def _last_good_delays(survey: Survey) -> dict[str, dict[str, int]]:
    """By anchor and node: the larger of the two directions."""
    delays: dict[str, dict[str, int]] = {anchor: {} for anchor in survey.needs.anchors}
    for node, report in survey.reports.items():
        own = delays.get(node)
        for peer, reading in report.peers.items():
            if (delay := reading.microseconds) is not None:
                if own is not None and delay > own.get(peer, -1):
                    own[peer] = delay
                if peer in delays and delay > delays[peer].get(node, -1):
                    delays[peer][node] = delay
    return delays
