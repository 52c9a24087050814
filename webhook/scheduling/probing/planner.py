"""Decides what the ProbeSet and the agents' assignments should be. It runs outside the scheduler's lock."""

import math
from typing import NamedTuple

from webhook.model.measurements import MAX_ANCHORS, UNASSIGNED, Assignment
from webhook.scheduling.probing.assignments import assignments
from webhook.scheduling.probing.needs import Survey
from webhook.scheduling.probing.turns import TURN_SECONDS, Turns

PLAN_SECONDS = 5.0  # between two plans while anchors take turns, since each new ProbeSet goes to every agent
MAX_WRITES = 200  # of assignments, for each plan


class ProbePlan(NamedTuple):
    addresses: dict[str, str]  # the ProbeSet's
    radii: dict[str, int]
    assignments: dict[str, Assignment]  # those to write now
    takes_turns: bool = False


class ProbePlanner:
    def __init__(self) -> None:
        self._turns: Turns | None = None
        self._assigns_until = -math.inf
        self._unwritten: dict[str, None] = {}  # the nodes whose assignment is out of date, the longest first

    def plan(self, survey: Survey, now: float) -> ProbePlan:
        anchors, reports = survey.needs.anchors, survey.reports
        radii = {}
        if len(anchors.keys() & reports.keys()) > MAX_ANCHORS:
            if self._turns is None:
                self._turns = Turns()
                self._turns.skip(survey, now)
            members = self._turns.members(survey, now)
            radii = {node: anchors[node].radius if node in anchors else 0 for node in members}
            self._assigns_until = now + TURN_SECONDS  # by then the ProbeSet would have taken over
        else:
            self._turns = None
            # A name with no agent cannot be probed, so it gets only a place that is left over.
            members = sorted(anchors, key=lambda node: (node not in reports, node))[:MAX_ANCHORS]
        addresses = {node: reports[node].address if node in reports else "" for node in members}
        wanted = assignments(survey) if now < self._assigns_until else {}
        stale = sorted(node for node in survey.working if reports[node].assignment != wanted.get(node, UNASSIGNED))
        self._unwritten = dict.fromkeys([*filter(set(stale).__contains__, self._unwritten), *stale])
        due = {node: wanted.get(node, UNASSIGNED) for node in list(self._unwritten)[:MAX_WRITES]}
        for node in due:
            del self._unwritten[node]
        return ProbePlan(addresses, radii, due, self._turns is not None)
