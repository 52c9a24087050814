"""The webhook's view of jobs: a watch cache, confirmed by live reads where a wrong answer would last."""

import itertools
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from weakref import WeakValueDictionary

from webhook.cluster import kinds, listing
from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.cluster.workloads import read_controller, read_leader, workload_informers
from webhook.model import keys, names
from webhook.model.pods import Pod
from webhook.model.workloads import LEADER, POD, JobKey, Ref, Workload
from webhook.training.tasks import Task, bare_workload, task_of

# Only a job's largest workloads are read live. For the small ones, a stale copy still gives the right addresses.
_MAX_CONFIRMED = 8
_MAX_EXPECTED = 2
_EXPECT_SECONDS = 2.0
# How long a live read that agreed with the cache is trusted. The watch goes on meanwhile, so an answer is stale
# only if the watch is behind too, and then by no more than this.
RECENT_SECONDS = 0.25


class _Read:
    """A live read of a workload, shared by all the requests that arrived before it began."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.began = -1.0
        self.result: Workload | None = None


class Jobs:
    def __init__(self, client: Client, on_change: Callable[[JobKey], None]) -> None:
        self._client = client
        self._on_change = on_change
        self._lock = threading.Lock()
        self._workloads: dict[JobKey, dict[Ref, Workload]] = {}
        self._largest_first: dict[JobKey, tuple[Workload, ...]] = {}
        self._tasks: dict[JobKey, dict[Ref, Task]] = {}
        self._expected: dict[Ref, tuple[JobKey, float]] = {}
        self._agreed: dict[Ref, float] = {}  # when a live read last matched the cached workload
        self._reads: WeakValueDictionary[Ref, _Read] = WeakValueDictionary()
        self.informers: list[Informer[Any, Any]] = [
            *workload_informers(client, self._set_workload),
            Informer(client, "Pod", Pod, task_of, self._set_task, label=keys.JOB),
        ]

    def tasks(self, job: JobKey) -> list[Task]:
        with self._lock:
            return list(self._tasks.get(job, {}).values())

    def live_tasks(self, job: JobKey) -> list[Task]:
        """From the API server, for a decision that rests on a pod's absence."""
        query = {"labelSelector": "=".join(job.selector)}
        found = map(task_of, listing.objects(self._client, kinds.path(POD, job.namespace), query, Pod))
        return [task for task in found if task.job == job]

    def on_node(self, node: str) -> list[JobKey]:
        with self._lock:
            return [job for job, tasks in self._tasks.items() if any(task.node == node for task in tasks.values())]

    def in_namespace(self, namespace: str) -> dict[JobKey, Sequence[Workload]]:
        with self._lock:
            return {job: self._sorted(job) for job in self._workloads if job.namespace == namespace}

    def cached(self, job: JobKey) -> Sequence[Workload]:
        with self._lock:
            return self._sorted(job)

    def confirmed(self, job: JobKey, first: Iterable[Ref] = ()) -> Sequence[Workload]:
        """The job's workloads as they are now, since a cache cannot tell that it is behind."""
        return self._since(job, first, time.monotonic())

    def recent(self, job: JobKey, first: Iterable[Ref] = ()) -> Sequence[Workload]:
        """The job's workloads, at most RECENT_SECONDS old, so that a burst of pods shares its live reads."""
        unknown = [ref for ref in first if ref not in self._workloads.get(job, ())]
        return self._since(job, unknown, time.monotonic() - RECENT_SECONDS)

    def expect(self, job: JobKey, ref: Ref) -> None:
        """Notes a workload that was just admitted, which the next request may need before the watch brings it."""
        with self._lock:
            now = time.monotonic()
            self._expected = {other: entry for other, entry in self._expected.items() if now < entry[1]}
            self._expected[ref] = (job, now + _EXPECT_SECONDS)
            self._agreed.pop(ref, None)

    def _since(self, job: JobKey, first: Iterable[Ref], moment: float) -> Sequence[Workload]:
        with self._lock:
            arrived, cached = time.monotonic(), self._sorted(job)
            expected = [ref for ref, (of, until) in self._expected.items() if of == job and arrived < until]
            refs = dict.fromkeys([*first, *expected[-_MAX_EXPECTED:], *(w.ref for w in cached[:_MAX_CONFIRMED])])
            doubted = [ref for ref in itertools.islice(refs, _MAX_CONFIRMED) if self._agreed.get(ref, moment) <= moment]
        if not doubted:
            return cached
        known: dict[Ref, Workload | None] = {workload.ref: workload for workload in cached}
        known |= {ref: self._read(job, ref, arrived) for ref in doubted}
        return [workload for workload in known.values() if workload and workload.job == job]

    def _sorted(self, job: JobKey) -> tuple[Workload, ...]:
        if job in self._workloads and job not in self._largest_first:
            self._largest_first[job] = tuple(sorted(self._workloads[job].values(), key=lambda w: (-w.size, w.ref)))
        return self._largest_first.get(job, ())

    def _read(self, job: JobKey, ref: Ref, arrived: float) -> Workload | None:
        with self._lock:
            read = self._reads.setdefault(ref, _Read())
        with read.lock:
            if read.began <= arrived:
                began = time.monotonic()
                read.result, read.began = read_workload(self._client, ref), began
            with self._lock:
                cached = self._workloads.get(job, {}).get(ref)
                if cached is None or cached != read.result:
                    self._agreed.pop(ref, None)
                    return read.result
                self._agreed[ref] = read.began
                return cached

    def _set_workload(self, old: Workload | None, new: Workload | None) -> None:
        if old == new:
            return
        with self._lock:
            jobs = _index(self._workloads, old, new)
            for changed in filter(None, (old, new)):
                self._agreed.pop(changed.ref, None)
            if new and not old:
                self._expected.pop(new.ref, None)
            for job in jobs:
                self._largest_first.pop(job, None)
        for job in jobs:
            self._on_change(job)

    def _set_task(self, old: Task | None, new: Task | None) -> None:
        self._set_workload(old.workload if old else None, new.workload if new else None)
        with self._lock:
            jobs = _index(self._tasks, old, new)
        for job in jobs:
            self._on_change(job)


def read_workload(client: Client, ref: Ref) -> Workload | None:
    if ref.kind == LEADER and names.is_dns_name(ref.name) and names.is_dns_name(ref.stored.name):
        return read_leader(client, ref)
    return next((workload for workload in read_workloads(client, ref.stored) if workload.ref == ref), None)


def read_workloads(client: Client, stored: Ref) -> list[Workload]:
    """Those of one object."""
    if not names.is_dns_name(stored.name):  # no workload has such a name, and an empty one would list them all
        return []
    if stored.kind != POD:
        return read_controller(client, stored)
    pod = client.find(kinds.path(*stored), Pod)
    workload = None if pod is None else bare_workload(pod)
    return [workload] if workload else []


def _index(
    index: dict[JobKey, dict[Ref, Any]], old: Workload | Task | None, new: Workload | Task | None
) -> set[JobKey]:
    """Returns the jobs that changed."""
    if old and old.job:
        del index[old.job][old.ref]
        if not index[old.job]:
            del index[old.job]
    if new and new.job:
        index.setdefault(new.job, {})[new.ref] = new
    return {item.job for item in (old, new) if item and item.job}
