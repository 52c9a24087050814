"""Which of a large job's pods this replica writes next.

Every replica sees the same pods as due, from a cache that falls behind in a burst. Unless they take care, they write
each pod several times over, and the API server falls further behind.
"""

import random
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from webhook.training.tasks import Task

_PODS_PER_PASS = 50  # then other jobs get the worker, and this one's workloads are looked at again
_WRITERS = 6
WATCH_SECONDS = 5.0  # a write that the watch has not shown by then is made again


class PodWrites:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._made_at: dict[tuple[str, str, str], float] = {}
        # Each replica goes round the pods from a UID of its own, so it reaches another's only when those are long done.
        self._first_uid = f"{random.getrandbits(32):08x}"

    def make(self, verb: str, tasks: Sequence[Task], write: Callable[[Task], object]) -> bool:
        """Writes some of the pods. Returns whether none is left."""
        now = time.monotonic()
        with self._lock:
            self._made_at = {key: at for key, at in self._made_at.items() if now < at + WATCH_SECONDS}
            due = [task for task in tasks if (verb, task.uid, task.version) not in self._made_at]
        # A Job is about to count a pod that has ended, so those come first.
        due.sort(key=lambda task: (task.live, task.uid < self._first_uid, task.uid))

        def note(task: Task) -> None:
            write(task)
            with self._lock:
                self._made_at[verb, task.uid, task.version] = time.monotonic()

        if due:
            with ThreadPoolExecutor(_WRITERS) as writers:
                list(writers.map(note, due[:_PODS_PER_PASS]))
        return len(due) <= _PODS_PER_PASS
