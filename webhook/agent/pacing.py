"""Repeats a step, with backoff, and out of phase with the agents on other nodes."""

import logging
import random
import time
from collections.abc import Callable

from prometheus_client import Gauge

from webhook.agent.labels import SourceError
from webhook.cluster.client import ApiError

log = logging.getLogger(__name__)

_FAILING = Gauge("closeknit_agent_failing", "1 while this task's last attempt has failed.", ["task"])
_LONGEST_BACKOFF = 60.0


def jittered(seconds: float) -> float:
    return seconds * random.uniform(0.8, 1)


def pause(period: float, failures: int) -> float:
    """The wait after this many failures in a row."""
    return min(_LONGEST_BACKOFF, min(period, 1.0) * 2.0 ** min(failures - 1, 16)) if failures else period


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
