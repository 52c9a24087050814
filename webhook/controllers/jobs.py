"""Brings each job's Services, gates and notices up to date. Every replica does the same, idempotently."""

import random
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from webhook.cluster.client import Client
from webhook.cluster.events import REPEAT_SECONDS, Events
from webhook.cluster.informer import Informer
from webhook.cluster.queue import WorkQueue
from webhook.controllers.job_cache import Jobs
from webhook.controllers.services import Services
from webhook.controllers.tasks import carry_out, is_unwritten
from webhook.model.meta import Condition
from webhook.model.workloads import JobKey, Workload
from webhook.training.assembly import assemble
from webhook.training.members import valid_members
from webhook.training.runs import current_run
from webhook.training.tasks import Start, Task, due, stranded

# Gathers a burst of pod events into one pass over the job.
_BATCH_SECONDS = 0.1
# A pass writes this many pods, then lets other jobs have the worker and looks at the workloads again.
_WRITES_PER_PASS = 50
_WRITERS = 6
# A job also looks incomplete for a moment while it is deleted or replaced, one workload after another.
_STRANDED_SECONDS = 3.0


class JobController:
    def __init__(self, client: Client, cluster_domain: str) -> None:
        self._client = client
        self._cluster_domain = cluster_domain
        self._events = Events(client)
        self._stranded_since: dict[JobKey, float] = {}
        self._queue: WorkQueue[JobKey] = WorkQueue("job", self._reconcile)
        self._services = Services(client, self._events, self._queue.add)
        self.jobs = Jobs(client, lambda job: self._queue.add(job, _BATCH_SECONDS))
        self.informers: list[Informer[Any, Any]] = [*self.jobs.informers, self._services.informer]

    def start(self) -> None:
        for informer in self.informers:
            informer.start()
        self._queue.start(workers=4)

    def _reconcile(self, job: JobKey) -> None:
        if not all(informer.is_current for informer in self.informers):
            self._queue.add(job, _BATCH_SECONDS)
            return
        workloads = self.jobs.cached(job)
        tasks = self.jobs.tasks(job)
        try:
            self._update_tasks(job, tasks, workloads)
        finally:
            self._services.reconcile(job, valid_members(current_run(workloads)))

    def _update_tasks(self, job: JobKey, tasks: list[Task], workloads: Sequence[Workload]) -> None:
        work = self._due(job, tasks, workloads)
        if any(is_unwritten(task, action) for task, action in work):
            work = self._due(job, tasks, self.jobs.confirmed(job))
        unwritten = [entry for entry in work if is_unwritten(*entry)]
        # At random, so that the replicas share the pods instead of racing for each. Gates come before notices.
        unwritten.sort(key=lambda entry: (not isinstance(entry[1], Start), random.random()))
        if batch := unwritten[:_WRITES_PER_PASS]:
            with ThreadPoolExecutor(_WRITERS) as writers:
                list(writers.map(lambda entry: carry_out(self._client, self._events, *entry), batch))
        if len(unwritten) > _WRITES_PER_PASS:
            self._queue.add(job)
            return
        for entry in work:
            if not is_unwritten(*entry):  # the pod's Event may have to be repeated
                carry_out(self._client, self._events, *entry)
        if work:
            self._queue.add(job, REPEAT_SECONDS)

    def _due(
        self, key: JobKey, tasks: list[Task], workloads: Sequence[Workload]
    ) -> list[tuple[Task, Start | Condition]]:
        run = current_run(workloads)
        job = assemble(run, self._cluster_domain)
        members = {workload.ref: member for workload, member in valid_members(run)}
        work = [(task, action) for task in tasks if (action := due(task, members.get(task.owner), job))]
        notices = [(task, notice) for task in tasks if (notice := stranded(task, members.get(task.owner), job))]
        if not notices:
            self._stranded_since.pop(key, None)
            return work
        now = time.monotonic()
        if (wait := self._stranded_since.setdefault(key, now) + _STRANDED_SECONDS - now) > 0:
            self._queue.add(key, wait)
            return work
        return [*work, *notices]
