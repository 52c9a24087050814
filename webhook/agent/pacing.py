"""When an agent writes and tries again: seldom, and out of phase with the agents on other nodes."""

import logging
import random
import time
from collections.abc import Callable, Sequence

from prometheus_client import Gauge

from webhook.agent.labels import SourceError
from webhook.agent.reports import is_news
from webhook.cluster.client import ApiError
from webhook.model.measurements import REFRESH_SECONDS, Reading

log = logging.getLogger(__name__)

_FAILING = Gauge("closeknit_agent_failing", "1 while this task's last attempt has failed.", ["task"])
_LONGEST_BACKOFF = 60.0
_RANDOM = random.Random()
_ROUNDS_BETWEEN_WRITES = 5
_ROUNDS_BETWEEN_WRITES_WHEN_CROWDED = 15


class Writes:
    """When the NodeDelay is due to be written."""

    def __init__(self, interval: float, now: float, rng: random.Random = _RANDOM) -> None:
        self._interval = interval
        self._rng = rng
        self._published: Sequence[Reading] | None = None
        self._quiet_until = 0.0
        self._refresh_at = now + REFRESH_SECONDS

    def is_due(self, readings: Sequence[Reading], now: float, *, is_settled: bool) -> bool:
        if now >= self._refresh_at:
            return True
        if self._published is None:
            return is_settled  # until every peer is live or silent, the previous run's report is better
        return now >= self._quiet_until and is_news(self._published, readings)

    def note(self, readings: Sequence[Reading], now: float, *, is_crowded: bool) -> None:
        rounds = _ROUNDS_BETWEEN_WRITES_WHEN_CROWDED if is_crowded else _ROUNDS_BETWEEN_WRITES
        self._published = readings
        self._quiet_until = now + rounds * self._interval
        self._refresh_at = now + jittered(REFRESH_SECONDS, self._rng)


def jittered(seconds: float, rng: random.Random = _RANDOM) -> float:
    return seconds * rng.uniform(0.8, 1)


def pause(period: float, failures: int) -> float:
    """The wait after this many failures in a row."""
    if not failures:
        return period
    return min(_LONGEST_BACKOFF, min(period, 1.0) * 2.0 ** min(failures - 1, 16))


def repeat(task: str, step: Callable[[], None], period: float) -> None:
    failures = 0
    while True:
        try:
            step()
            failures = 0
        except (ApiError, SourceError) as error:
            log.warning("%s: %s", task, error)
            failures += 1
        _FAILING.labels(task).set(failures > 0)
        time.sleep(jittered(pause(period, failures)))
