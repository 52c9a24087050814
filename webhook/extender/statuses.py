"""Writes plans, waits and notices to pods. Everything goes through pods/status, so a pod's spec is out of reach."""

import time
from collections.abc import Callable

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import condition_patch, patch_pod
from webhook.cluster.queue import WorkQueue
from webhook.model import keys
from webhook.model.meta import Json
from webhook.model.records import ANNOTATION_OF
from webhook.scheduling.actions import StatusKey, StatusUpdate
from webhook.scheduling.scheduler import Scheduler

_WRITERS = 4
_HEAD_START_PODS = 32  # of each job
_HEAD_START_SECONDS = 0.25


class Statuses:
    def __init__(self, client: Client, scheduler: Scheduler, events: Events, may_act: Callable[[], bool]) -> None:
        self._may_act = may_act
        self._client = client
        self._scheduler = scheduler
        self._events = events
        self._queue: WorkQueue[StatusKey] = WorkQueue("status", self._write)

    def start(self) -> None:
        self._queue.start(workers=_WRITERS)

    def collect(self) -> None:
        for key in self._scheduler.take_stale_statuses():
            self._queue.add(key)

    def record(self, uid: str) -> None:
        """For a plan that a binding depends on. Raises ApiError unless it is written."""
        self._queue.run_now((uid, keys.PLACEMENT_CONDITION))
        if not self._may_act():
            raise ApiError(0, "another extender has taken over")

    def give_head_start(self) -> None:
        """Waits a moment for the next pods' nominations, or kube-scheduler would overtake the writes."""
        self.collect()
        self._queue.hurry(self._scheduler.unwritten_nominations(_HEAD_START_PODS), _HEAD_START_SECONDS)

    def _write(self, key: StatusKey) -> None:
        update = self._scheduler.status_update(key)
        if update is None or not self._may_act():  # if it acts again, it starts from what the pods say
            return
        pod, patch = update.pod, status_patch(update)
        try:
            if patch:
                patch_pod(self._client, pod.ref, pod.uid, patch, "status")
        except ApiError as error:
            # From 1.35 a pod that has just been bound cannot be nominated. It still needs its condition.
            if "nominatedNodeName" not in str(error) or update.nominated is None:
                raise
            patch_pod(self._client, pod.ref, pod.uid, status_patch(update._replace(nominated=None)), "status")
        if event := update.event:
            self._events.say(pod.ref, pod.uid, event.reason, event.message, warning=event.is_warning)
        self._scheduler.status_written(update)


def status_patch(update: StatusUpdate) -> Json:
    status: Json = {}
    annotations: Json = {}
    if new := update.record:
        old = update.replaces
        status = condition_patch(new.condition, old.condition if old else None)
        if new.node or (old and old.node):
            annotations[ANNOTATION_OF[new.type]] = new.node or None
    if update.nominated is not None:
        status["nominatedNodeName"] = update.nominated or None
    # kube-scheduler does not retry a pod because our state has changed, but does when an annotation has.
    if update.wakes:
        annotations[keys.RETRY] = f"{time.time():.3f}"
    return ({"status": status} if status else {}) | ({"metadata": {"annotations": annotations}} if annotations else {})
