"""The webhook's view of jobs: a watch cache, confirmed by live reads where a wrong answer would last."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any
from weakref import WeakValueDictionary

from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.cluster.workloads import read_workload, workload_informers
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.workloads import JobKey, Ref, Workload
from webhook.training.tasks import Task, task_of

# Past this many workloads, the rest are small ones whose addresses a stale copy still gets right.
_MAX_CONFIRMED = 8
_EXPECT_SECONDS = 2.0


class _Read:
    """One read serves everyone who asked before it began."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.began = -1
        self.result: Workload | None = None


class Jobs:
    def __init__(self, client: Client, on_change: Callable[[JobKey], None]) -> None:
        self._client = client
        self._on_change = on_change
        self._lock = threading.Lock()
        self._workloads: dict[JobKey, dict[str, Workload]] = {}
        self._tasks: dict[JobKey, dict[str, Task]] = {}
        self._expected: dict[Ref, tuple[JobKey, float]] = {}
        self._reads: WeakValueDictionary[Ref, _Read] = WeakValueDictionary()
        self._ticks = itertools.count()
        self.informers: list[Informer[Any, Any]] = [
            *workload_informers(client, self._set_workload),
            Informer(client, "Pod", Pod, task_of, self._set_task, label=keys.JOB),
        ]

    def tasks(self, job: JobKey) -> list[Task]:
        with self._lock:
            return list(self._tasks.get(job, {}).values())

    def cached(self, job: JobKey) -> list[Workload]:
        with self._lock:
            return list(self._workloads.get(job, {}).values())

    def confirmed(self, job: JobKey, first: Iterable[Ref] = ()) -> list[Workload]:
        """The job's workloads as they are now, since a cache cannot tell that it is behind."""
        with self._lock:
            arrived, now = next(self._ticks), time.monotonic()
            known: dict[Ref, Workload | None] = {w.ref: w for w in self._workloads.get(job, {}).values()}
            expected = [ref for ref, (of, until) in self._expected.items() if of == job and now < until]
            largest_first = sorted(self._workloads.get(job, {}).values(), key=lambda workload: -workload.size)
        refs = dict.fromkeys([*first, *reversed(expected[-2:]), *(workload.ref for workload in largest_first)])
        for ref in itertools.islice(refs, _MAX_CONFIRMED):
            known[ref] = self._read(ref, arrived)
        return [workload for workload in known.values() if workload and workload.job == job]

    def expect(self, job: JobKey, ref: Ref) -> None:
        """Notes a workload that was just admitted, which the next request may need before the watch brings it."""
        with self._lock:
            now = time.monotonic()
            self._expected = {ref: entry for ref, entry in self._expected.items() if now < entry[1]}
            self._expected[ref] = (job, now + _EXPECT_SECONDS)

    def _read(self, ref: Ref, arrived: int) -> Workload | None:
        with self._lock:
            read = self._reads.setdefault(ref, _Read())
        with read.lock:
            if read.began < arrived:
                began = next(self._ticks)
                read.result, read.began = read_workload(self._client, ref), began
            return read.result

    def _set_workload(self, old: Workload | None, new: Workload | None) -> None:
        self._index(self._workloads, old, new)

    def _set_task(self, old: Task | None, new: Task | None) -> None:
        self._index(self._workloads, old.workload if old else None, new.workload if new else None)
        self._index(self._tasks, old, new)

    def _index(
        self, index: dict[JobKey, dict[str, Any]], old: Workload | Task | None, new: Workload | Task | None
    ) -> None:
        with self._lock:
            if old and old.job:
                del index[old.job][old.uid]
                if not index[old.job]:
                    del index[old.job]
            if new and new.job:
                index.setdefault(new.job, {})[new.uid] = new
        for job in {item.job for item in (old, new) if item and item.job}:
            self._on_change(job)
