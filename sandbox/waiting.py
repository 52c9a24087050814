"""Waiting for a condition, in place of sleeping for a guess."""

import time
from collections.abc import Callable
from typing import TypeVar

from sandbox.errors import WaitTimeoutError

T = TypeVar("T")


def wait_for(predicate: Callable[[], T | None], what: str, timeout: float = 60) -> T:
    """Polls until the predicate returns something truthy, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.02
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise WaitTimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value
