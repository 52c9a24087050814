"""Brings each job's restarts, gates, notices and Services up to date. Every replica does the same, idempotently."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from webhook.cluster.client import Client, ignoring
from webhook.cluster.events import REPEAT_SECONDS, Events
from webhook.cluster.informer import Informer
from webhook.cluster.queue import WorkQueue
from webhook.cluster.workload_writes import end_job
from webhook.controllers.job_cache import Jobs
from webhook.controllers.lifecycle import Lifecycle
from webhook.controllers.nodes import NodeHealth
from webhook.controllers.quotas import QuotaController
from webhook.controllers.services import Services
from webhook.controllers.sharing import WATCH_SECONDS, PodWrites
from webhook.controllers.tasks import GATED_SECONDS, carry_out, is_passing, is_unwritten
from webhook.model import keys
from webhook.model.meta import Condition
from webhook.model.workloads import JobKey, Workload
from webhook.training import restarts
from webhook.training.assembly import assemble
from webhook.training.lifecycle import Steps, has_lifecycle, steps_for
from webhook.training.members import valid_members
from webhook.training.observed import ObservedJob, holders
from webhook.training.runs import current_run
from webhook.training.tasks import Start, Task, due, stranded
from webhook.training.ticks import skipped, tick_of

# Gathers a burst of pod events into one pass over the job.
_BATCH_SECONDS = 0.1
# A job also looks incomplete for a moment while it is deleted or replaced, one workload after another.
_STRANDED_SECONDS = 3.0
_RETRY_SECONDS = 1.0  # a write that was lost to another's, or changed nothing, brings no news from a watch

Work = list[tuple[Task, Start | Condition]]


class JobController:
    def __init__(self, client: Client, cluster_domain: str) -> None:
        self._client = client
        self._cluster_domain = cluster_domain
        self._events = Events(client)
        self._stranded_since: dict[JobKey, float] = {}
        self._queue: WorkQueue[JobKey] = WorkQueue("job", self._reconcile)
        self._services = Services(client, self._events, self._queue.add)
        self.jobs = Jobs(client, self._see_change)
        self._turns = QuotaController(client, self._events, self.jobs)
        self.quotas = self._turns.quotas
        self._writes = PodWrites()
        self._lifecycle = Lifecycle(client, self._events, self._writes)
        self._nodes = NodeHealth(client, self._see_down)
        self.informers: list[Informer[Any, Any]] = [
            *self.jobs.informers,
            *self.quotas.informers,
            self._services.informer,
            self._nodes.informer,
        ]

    def start(self) -> None:
        for informer in self.informers:
            informer.start()
        self._queue.start(workers=4)
        self._turns.start()

    def _reconcile(self, key: JobKey) -> None:
        if not all(informer.is_current for informer in self.informers):
            self._queue.add(key, _BATCH_SECONDS)
            return
        # The pods are read first, so that none has started in an attempt which the workloads do not show yet.
        tasks = self.jobs.tasks(key)
        workloads = self.jobs.cached(key)
        if any(workload.quota_wait for workload in workloads):  # the quota may have gone while no replica ran
            self._turns.wake(key.namespace)
        try:
            self._update(key, tasks, workloads)
        finally:
            self._services.reconcile(key, valid_members(current_run(workloads)))
        if not key.kind and any(map(tick_of, workloads)):
            self._end_skipped(key)

    def _end_skipped(self, key: JobKey) -> None:
        in_namespace = self.jobs.in_namespace(key.namespace)
        runs = {other: run for other, run in in_namespace.items() if other.name == key.name and not other.kind}
        for workload, ending in skipped(runs, self.jobs.tasks, time.time()):
            with ignoring(404, 409):
                end_job(self._client, workload, ending)
                self._events.say(workload.ref, workload.uid, keys.JOB_ENDED, ending.message)

    def _update(self, key: JobKey, tasks: list[Task], workloads: Sequence[Workload]) -> None:
        job, steps, work = self._due(key, tasks, workloads)
        if steps.has_writes or any(is_unwritten(*entry) for entry in work):
            if steps.is_new and restarts.rests_on_absence(job):
                tasks = self.jobs.live_tasks(key)
            first = [workload.ref for workload in holders(job.run)[:1]]
            job, steps, work = self._due(key, tasks, self.jobs.confirmed(key, first))
        if steps.has_writes:
            self._queue.add(key, _RETRY_SECONDS)
            if not self._lifecycle.carry_out(job, steps):
                self._queue.add(key)
        if steps.again_at < math.inf:
            self._queue.add(key, steps.again_at - job.now)
        self._update_tasks(key, work, job.now)

    def _update_tasks(self, key: JobKey, work: Work, now: float) -> None:
        actions = {task.uid: action for task, action in work}

        def write(task: Task) -> None:
            carry_out(self._client, self._events, task, actions[task.uid], now)

        unwritten: defaultdict[str, list[Task]] = defaultdict(list)  # by what is to be said, and gates under ""
        for task, action in work:
            if is_unwritten(task, action):
                unwritten["" if isinstance(action, Start) else action.message].append(task)
        if unwritten:
            self._queue.add(key, WATCH_SECONDS)
        for said in sorted(unwritten):
            if not self._writes.make(said, unwritten[said], write):
                self._queue.add(key)
                return
        for entry in work:
            if not is_unwritten(*entry):  # the pod's Event may have to be repeated
                carry_out(self._client, self._events, *entry, now)
        if work:
            self._queue.add(key, REPEAT_SECONDS)

    def _due(self, key: JobKey, tasks: list[Task], workloads: Sequence[Workload]) -> tuple[ObservedJob, Steps, Work]:
        job = ObservedJob(current_run(workloads), tasks, self._nodes.is_down, time.time())
        cluster = assemble(job.run, self._cluster_domain)
        steps = steps_for(job) if has_lifecycle(job, cluster) else Steps(job.status)
        work: Work = []
        for task in tasks:
            action = due(task, job.members.get(task.owner), cluster, job.status.attempt, steps.hold)
            is_brief = action is not None and is_passing(task, action, job.now)
            if is_brief:
                self._queue.add(key, task.created + GATED_SECONDS - job.now)
            # A restart gates every pod, and saying so at once would only slow it down.
            if action and not (is_brief and action is steps.hold):
                work.append((task, action))
        if job.status.ending:
            return job, steps, work
        notices = [(task, said) for task in tasks if (said := stranded(task, job.members.get(task.owner), cluster))]
        return job, steps, work + self._once_lasting(key, notices)

    def _once_lasting(self, key: JobKey, notices: Sequence[tuple[Task, Condition]]) -> Work:
        if not notices:
            self._stranded_since.pop(key, None)
            return []
        now = time.monotonic()
        if (wait := self._stranded_since.setdefault(key, now) + _STRANDED_SECONDS - now) > 0:
            self._queue.add(key, wait)
            return []
        return list(notices)

    def _see_change(self, key: JobKey) -> None:
        self._queue.add(key, _BATCH_SECONDS)
        self.quotas.see_change(key.namespace)

    def _see_down(self, node: str) -> None:
        for key in self.jobs.on_node(node):
            self._queue.add(key, _BATCH_SECONDS)
