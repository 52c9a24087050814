"""The extender's part in measuring: it tells the agents which nodes matter, and clears up after those that are gone."""

import math
import time
from collections.abc import Callable

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, Client, ignoring
from webhook.cluster.queue import WorkQueue
from webhook.model.measurements import PROBE_SET_NAME, ProbeSet, assignment_patch, probe_set
from webhook.scheduling.probing.planner import PLAN_SECONDS, ProbePlan, ProbePlanner
from webhook.scheduling.scheduler import Scheduler

_INTERVAL = 2.0
_REWRITE_SECONDS = 60.0  # nothing watches the ProbeSet, and someone may have deleted it


class Measuring:
    def __init__(self, client: Client, scheduler: Scheduler, may_act: Callable[[], bool]) -> None:
        self._client = client
        self._scheduler = scheduler
        self._may_act = may_act
        self._planner = ProbePlanner()
        self._interval = _INTERVAL
        self._written: tuple[dict[str, str], dict[str, int]] = {}, {}
        self._rewrite_at = math.inf
        self._queue: WorkQueue[str] = WorkQueue("measuring", self.reconcile)

    def start(self) -> None:
        self._queue.start(workers=1)

    def collect(self) -> None:
        self._queue.add(PROBE_SET_NAME, self._interval)

    def reconcile(self, name: str) -> None:
        if not self._may_act():
            return
        with self._scheduler.probing() as probing:
            survey, obsolete = probing.survey(), probing.obsolete_node_delays()
        plan = self._planner.plan(survey, time.monotonic())
        self._interval = PLAN_SECONDS if plan.takes_turns else _INTERVAL
        self._name_anchors(name, plan)
        for node in obsolete:
            self._client.delete(kinds.path("NodeDelay", name=node))
        for node, assignment in plan.assignments.items():
            if self._may_act():
                with ignoring(404):
                    self._client.patch(kinds.path("NodeDelay", name=node), assignment_patch(assignment), MERGE)

    def _name_anchors(self, name: str, plan: ProbePlan) -> None:
        if (plan.addresses, plan.radii) == self._written and time.monotonic() < self._rewrite_at:
            return
        path = kinds.path("ProbeSet", name=name)
        if previous := self._client.find(path, ProbeSet):
            self._client.patch(path, probe_set(plan.addresses, previous, plan.radii), MERGE)
        else:
            self._client.create(kinds.path("ProbeSet"), probe_set(plan.addresses, None, plan.radii))
        self._written = plan.addresses, plan.radii
        self._rewrite_at = time.monotonic() + _REWRITE_SECONDS
