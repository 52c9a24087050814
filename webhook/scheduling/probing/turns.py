"""Rotates the anchors through the ProbeSet, when they do not all fit in it at once."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from webhook.model.measurements import MAX_ANCHORS
from webhook.scheduling.probing.needs import AnchorNode, Survey

TURN_SECONDS = 40.0  # an agent needs 10 s for a reading, and may then wait 30 s to write it
LACKING_SECONDS = 120.0  # between the turns of an anchor whose pods lack something
ROUTINE_SECONDS = 600.0  # between those of any other anchor
_MAX_ROUTINE = MAX_ANCHORS // 2  # the other places are kept for nodes that have had no turn
_MAX_PER_NAMESPACE = MAX_ANCHORS - 8  # so that another namespace need not wait for a turn to end
_NEW_NODE = AnchorNode(0, {""}, {""})  # new nodes share the places as one namespace would


class _Turn(NamedTuple):
    began: float
    radius: int
    address: str
    namespace: str = ""
    is_urgent: bool = False


class _Claim(NamedTuple):
    """In a namespace's order."""

    is_routine: bool
    due: float
    node: str


class Turns:
    """Each free place goes to the namespace that holds the fewest, so no tenant can keep another's anchors out."""

    def __init__(self) -> None:
        self._last: dict[str, _Turn] = {}
        self._members: list[str] = []
        self._served: dict[str, float] = {}  # when each namespace last got a place

    def skip(self, survey: Survey, now: float) -> None:
        """Every anchor is about to have a turn, which the nodes that work now will take part in."""
        others = survey.working - survey.needs.anchors.keys()
        self._last = {node: _Turn(now - TURN_SECONDS, 0, "") for node in others}

    def members(self, survey: Survey, now: float) -> list[str]:
        """Those whose turn it is, then other anchors until their places are wanted."""
        # A node that was away has missed the others' turns, so it is new again.
        self._last = last = {node: turn for node, turn in self._last.items() if node in survey.working}
        present = [node for node in self._members if node in last]
        running = {node: last[node] for node in present if now < last[node].began + TURN_SECONDS}
        for namespace, claim in self._in_fair_order(survey, running, now):
            radius = survey.needs.anchors.get(claim.node, _NEW_NODE).radius
            turn = _Turn(now, radius, survey.reports[claim.node].address, namespace, not claim.is_routine)
            running[claim.node] = last[claim.node] = turn
            self._served[namespace] = now
        self._members = [*running, *self._others(survey, running)][:MAX_ANCHORS]
        return self._members

    def _others(self, survey: Survey, running: dict[str, _Turn]) -> list[str]:
        """A namespace with few anchors keeps them all in the ProbeSet, however many another has."""
        anchors, present = survey.needs.anchors, set(self._members)
        held, ranked = Counter(turn.namespace for turn in running.values()), []
        others = (anchors.keys() & survey.working) - running.keys()
        for is_absent, node in sorted((node not in present, node) for node in others):
            namespace = min(sorted(anchors[node].namespaces), key=held.__getitem__)
            held[namespace] += 1
            ranked.append((held[namespace], is_absent, node))
        return [node for *_, node in sorted(ranked)]

    def _in_fair_order(self, survey: Survey, running: dict[str, _Turn], now: float) -> Iterator[tuple[str, _Claim]]:
        """The caller adds each to `running`."""
        queues = self._claims(survey, now)
        self._served = {name: at for name, at in self._served.items() if now < at + ROUTINE_SECONDS}
        held = Counter(turn.namespace for turn in running.values())
        routine = sum(not turn.is_urgent for turn in running.values())
        heap = sorted((held[name], self._served.get(name, -math.inf), name) for name in queues)
        while heap and len(running) < MAX_ANCHORS:
            count, _, namespace = heapq.heappop(heap)
            claim = next((claim for claim in queues[namespace] if claim.node not in running), None)
            if claim and count < _MAX_PER_NAMESPACE and not (claim.is_routine and routine >= _MAX_ROUTINE):
                routine += claim.is_routine
                yield namespace, claim
                heapq.heappush(heap, (count + 1, now, namespace))

    def _claims(self, survey: Survey, now: float) -> dict[str, Iterator[_Claim]]:
        claims: dict[str, list[_Claim]] = {}
        for node in survey.working:
            anchor, last = survey.needs.anchors.get(node), self._last.get(node)
            if anchor is None and last:
                continue
            anchor = anchor or _NEW_NODE
            for namespace in anchor.namespaces:
                is_lacking = namespace in anchor.lacking
                if last is None or last.radius < anchor.radius or last.address != survey.reports[node].address:
                    claim = _Claim(not is_lacking, last.began if last else -math.inf, node)
                else:
                    claim = _Claim(True, last.began + (LACKING_SECONDS if is_lacking else ROUTINE_SECONDS), node)
                if claim.due <= now:
                    claims.setdefault(namespace, []).append(claim)
        return {namespace: iter(sorted(each)) for namespace, each in claims.items()}
