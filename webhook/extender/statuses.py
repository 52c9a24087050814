"""Writes plans, waits and notices to pods. Everything goes through pods/status, so a pod's spec is out of reach."""

import time
from collections.abc import Callable

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import condition_patch, patch_pod
from webhook.cluster.queue import WorkQueue
from webhook.model import keys
from webhook.model.meta import Json
from webhook.scheduling.failover.controller import Notice
from webhook.scheduling.scheduler import Scheduler, Write
from webhook.scheduling.waits import Reason

_HARMLESS = (Reason.MakingRoom.name, Reason.WaitingForPods.name)
_WRITERS = 4
_HEAD_START_PODS = 32  # of each job
_HEAD_START_SECONDS = 0.25


class Statuses:
    def __init__(self, client: Client, scheduler: Scheduler, events: Events, may_act: Callable[[], bool]) -> None:
        self._may_act = may_act
        self._client = client
        self._scheduler = scheduler
        self._events = events
        self._notices: dict[tuple[str, str], Notice] = {}
        self._reports: WorkQueue[str] = WorkQueue("report", self._write_report)
        self._notice_queue: WorkQueue[tuple[str, str]] = WorkQueue("notice", self._write_notice)

    def start(self) -> None:
        self._reports.start(workers=_WRITERS)
        self._notice_queue.start(workers=1)

    def collect(self) -> None:
        self._collect_reports()
        for key, notice in self._scheduler.take_notices().items():
            self._notices[key] = notice
            self._notice_queue.add(key)

    def record(self, uid: str) -> None:
        """For a report that a binding depends on. Raises ApiError unless it is written."""
        self._reports.run_now(uid)
        if not self._may_act():
            raise ApiError(0, "another extender has taken over")

    def give_head_start(self) -> None:
        """Waits a moment for the next pods' nominations, or kube-scheduler would overtake the writes."""
        self._collect_reports()
        self._reports.hurry(self._scheduler.unwritten_nominations(_HEAD_START_PODS), _HEAD_START_SECONDS)

    def _collect_reports(self) -> None:
        for uid in self._scheduler.take_unwritten():
            self._reports.add(uid)

    def _write_report(self, uid: str) -> None:
        write = self._scheduler.next_write(uid)
        if write is None or not self._may_act():  # if it acts again, it starts from what the pods say
            return
        pod, old, new = write
        patch = _report_patch(write)
        try:
            patch_pod(self._client, pod.ref, pod.uid, patch, "status")
        except ApiError as error:
            # From 1.35 a pod that has just been bound cannot be nominated. It still needs its condition.
            if "nominatedNodeName" not in str(error) or "nominatedNodeName" not in patch["status"]:
                raise
            del patch["status"]["nominatedNodeName"]
            patch_pod(self._client, pod.ref, pod.uid, patch, "status")
        if new.condition and new.condition != old.condition and new.condition.status == "False":
            reason = new.condition.reason
            self._events.say(pod.ref, pod.uid, reason, new.condition.message, warning=reason not in _HARMLESS)
        self._scheduler.wrote(write)

    def _write_notice(self, key: tuple[str, str]) -> None:
        notice = self._notices.pop(key, None)
        if notice is None or not self._may_act():
            return
        pod, condition, replaces, event = notice
        try:
            if condition:
                patch_pod(self._client, pod.ref, pod.uid, {"status": condition_patch(condition, replaces)}, "status")
            if event:
                self._events.say(pod.ref, pod.uid, *event)
        except ApiError:
            self._notices.setdefault(key, notice)
            raise


def _report_patch(write: Write) -> Json:
    pod, old, new = write
    status = condition_patch(new.condition, old.condition) if new.condition and new.condition != old.condition else {}
    if not pod.node and (new.nominated or old.nominated != new.nominated):
        status["nominatedNodeName"] = new.nominated or None
    patch: Json = {"status": status}
    # kube-scheduler does not retry a pod because our state has changed, but does when an annotation has.
    if new.attempt != old.attempt or (new.nominated != old.nominated and pod.spec.tried):
        patch["metadata"] = {"annotations": {keys.RETRY: f"{time.time():.3f}"}}
    return patch
