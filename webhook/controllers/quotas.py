"""Keeps the line at each namespace's quotas moving. Every replica does the same, idempotently.

A controller whose pod was refused backs off, a StatefulSet's for up to 17 minutes. Any write to its workload makes it
try again at once. So the annotation that says why a workload waits also starts it, by being removed.
"""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import delete_pod, set_tracked
from webhook.cluster.queue import WorkQueue
from webhook.cluster.workload_writes import store_quota_wait
from webhook.controllers.job_cache import Jobs
from webhook.controllers.quota_cache import Quotas
from webhook.model.quotas import ChargedPod
from webhook.model.workloads import JOB, Ref, Workload
from webhook.training.quota.notes import SETTLE_SECONDS, Notes
from webhook.training.quota.recounts import Recounts
from webhook.training.quota.turns import Release, Turns

log = logging.getLogger(__name__)

_BATCH_SECONDS = 0.1
_SHARE_OF_CPU = 0.1  # that one busy namespace with a long line may take from /mutate
_RECHECK_SECONDS = 5.0  # no watch reports that a job has stalled
_WRITES_PER_PASS = 20  # when a job ends, the reason of every job behind it changes
_WRITERS = 6


class QuotaController:
    def __init__(self, client: Client, events: Events, jobs: Jobs) -> None:
        self._client = client
        self._events = events
        self._jobs = jobs
        self._notes: dict[str, Notes] = {}
        self._recounts: dict[str, Recounts] = {}
        self._pauses: dict[str, float] = {}
        self._queue: WorkQueue[str] = WorkQueue("quota", self._reconcile)
        self.quotas = Quotas(client, jobs, self.wake)

    def start(self) -> None:
        self._queue.start(workers=2)

    def wake(self, namespace: str) -> None:
        self._queue.add(namespace, self._pauses.get(namespace, _BATCH_SECONDS))

    def _reconcile(self, namespace: str) -> None:
        is_current = all(informer.is_current for informer in (*self._jobs.informers, *self.quotas.informers))
        began = time.thread_time()
        seen = self.quotas.turns(namespace) if is_current else None
        self._pauses.pop(namespace, None)
        if (pause := (time.thread_time() - began) / _SHARE_OF_CPU) > _BATCH_SECONDS:
            self._pauses[namespace] = pause
        if seen is None:
            self.wake(namespace)
            return
        turns, pods = seen
        workloads = {each.ref: each for job in self._jobs.in_namespace(namespace).values() for each in job}
        notes, recounts = self._notes.pop(namespace, None) or Notes(), self._recounts.pop(namespace, None) or Recounts()
        if turns.allowed or turns.refused:
            self._notes[namespace] = notes
            self._queue.add(namespace, SETTLE_SECONDS if turns.recounts else _RECHECK_SECONDS)
        if turns.allowed:
            self._recounts[namespace] = recounts
        miscounted = recounts.due(turns.recounts, time.monotonic())
        try:
            if turns.releases or miscounted or _half_released(pods, workloads):
                live, pods = self.quotas.confirmed(namespace)
                releases = [*live.releases, *(live.recounts[job] for job in miscounted if job in live.recounts)]
                self._release(releases, pods, workloads)
        finally:
            self._write_notes(namespace, notes, turns, list(workloads.values()))

    def _write_notes(self, namespace: str, notes: Notes, turns: Turns, workloads: Sequence[Workload]) -> None:
        due = notes.due(turns, workloads, self.quotas.take_refusals(namespace), time.monotonic())
        if notes.is_settling or due:
            self._queue.add(namespace, SETTLE_SECONDS)
        if due:
            with ThreadPoolExecutor(_WRITERS) as writers:
                list(writers.map(lambda write: store_quota_wait(self._client, *write), due[:_WRITES_PER_PASS]))

    def _release(self, releases: Sequence[Release], pods: Sequence[ChargedPod], workloads: dict[Ref, Workload]) -> None:
        doomed = [*(pod for release in releases for pod in release.pods), *_half_released(pods, workloads)]
        with ThreadPoolExecutor(_WRITERS) as writers:
            list(writers.map(self._delete, {pod.uid: pod for pod in doomed}.values()))
        for release in releases:
            text = f"Deleted pods that had no node, because {release.reason}."
            text += " They are created again when the job is first in line."
            log.info("job %s: %s", release.job.namespaced_name, text)
            for owner in {pod.owner for pod in release.pods} & workloads.keys():
                self._events.say(owner, workloads[owner].uid, "QuotaReleased", text, warning=False)

    def _delete(self, pod: ChargedPod) -> None:
        is_counted = pod.owner.kind == JOB
        if is_counted:
            set_tracked(self._client, pod.ref, pod.uid, is_tracked=False)
        try:
            delete_pod(self._client, pod.ref, pod.uid)
        except ApiError as error:
            if is_counted and error.is_final:  # it has just got a node, so it stays, and its Job must see it end
                set_tracked(self._client, pod.ref, pod.uid, is_tracked=True)
            raise


def _half_released(pods: Sequence[ChargedPod], workloads: dict[Ref, Workload]) -> list[ChargedPod]:
    """Those that a replica did not get to delete. If one ran, its Job would never learn that it had succeeded."""
    waiting = (pod for pod in pods if not (pod.has_node or pod.finished or pod.deleting))
    untracked = (pod for pod in waiting if pod.is_untracked and pod.owner in workloads)
    return [pod for pod in untracked if pod.owner_uid == workloads[pod.owner].uid]
