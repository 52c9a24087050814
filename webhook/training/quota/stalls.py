"""Finds the jobs that may create pods but do not, as when a policy refuses them. They must not hold up the line."""

from collections.abc import Mapping

from webhook.model.workloads import JobKey
from webhook.training.quota.turns import Expected

TURN_SECONDS = 30.0
UNDERWAY_SECONDS = 660.0  # after failures, the Job controller waits up to 10 minutes before it makes a pod
ASIDE_SECONDS = 300.0  # then the job gets its place back, in case the cause has been removed


class Stalls:
    def __init__(self) -> None:
        self._since: dict[JobKey, tuple[Expected, float]] = {}
        self._until: dict[JobKey, float] = {}

    @property
    def jobs(self) -> frozenset[JobKey]:
        return frozenset(self._until)

    def observe(self, expected: Mapping[JobKey, Expected], now: float) -> None:
        self._until = {job: until for job, until in self._until.items() if now < until}
        before, self._since = self._since, {}
        for job, state in expected.items():
            old, since = before.get(job, (state, now))
            if old != state:
                since = now
            if now - since < (UNDERWAY_SECONDS if state.is_underway else TURN_SECONDS):
                self._since[job] = state, since
            else:
                self._until[job] = now + ASIDE_SECONDS
