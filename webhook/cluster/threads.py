"""Background threads, remembered so that liveness can fail when one dies."""

import threading
from collections.abc import Callable

_started: list[threading.Thread] = []


def start(name: str, target: Callable[[], None]) -> None:
    thread = threading.Thread(target=target, name=name, daemon=True)
    thread.start()
    _started.append(thread)


def dead() -> list[str]:
    return [thread.name for thread in _started if not thread.is_alive()]
