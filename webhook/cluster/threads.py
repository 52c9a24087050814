"""Background threads, watched so that liveness can fail when one dies."""

import logging
import threading
from collections.abc import Callable

log = logging.getLogger(__name__)

_dead: list[str] = []


def start(name: str, target: Callable[[], None]) -> None:
    def run() -> None:
        try:
            target()
        except BaseException:
            _dead.append(name)
            log.critical("the thread %r has died", name, exc_info=True)

    threading.Thread(target=run, name=name, daemon=True).start()


def dead() -> list[str]:
    return list(_dead)
