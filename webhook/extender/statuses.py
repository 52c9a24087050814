"""Writes plans, waits and notices to pods. Everything goes through pods/status, so a pod's spec is out of reach."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import condition_patch, patch_pod
from webhook.cluster.queue import WorkQueue
from webhook.model import keys
from webhook.model.meta import Json
from webhook.placement.pods import PodInfo
from webhook.scheduling.ledger import Ledger, Write
from webhook.scheduling.upkeep import Notice
from webhook.scheduling.waits import Reason

_PASSING = (Reason.MakingRoom.name, Reason.WaitingForPods.name)
_WRITERS = 4
_MAX_AHEAD = 32
_MAX_AHEAD_SECONDS = 0.25


class Statuses:
    def __init__(self, client: Client, ledger: Ledger, events: Events, may_act: Callable[[], bool]) -> None:
        self._may_act = may_act
        self._client = client
        self._ledger = ledger
        self._events = events
        self._notices: dict[tuple[str, str], Notice] = {}
        self._reports: WorkQueue[str] = WorkQueue("report", self._write_report)
        self._notice_queue: WorkQueue[tuple[str, str]] = WorkQueue("notice", self._write_notice)
        self._ahead = ThreadPoolExecutor(_WRITERS)

    def start(self) -> None:
        self._reports.start(workers=_WRITERS)
        self._notice_queue.start(workers=1)

    def collect(self) -> None:
        for uid in self._ledger.take_unwritten():
            self._reports.add(uid)
        for key, notice in self._ledger.take_notices().items():
            self._notices[key] = notice
            self._notice_queue.add(key)

    def record(self, uid: str) -> None:
        """For a report that a binding depends on. Raises ApiError unless it is written."""
        self._reports.run_now(uid)
        if not self._may_act():
            raise ApiError(0, "another extender has taken over")

    def nominate_siblings(self, pod: PodInfo) -> None:
        """Gives the writes a head start. Whatever fails or is late here is left to the queue."""
        uids = self._ledger.unwritten_beside(pod)[:_MAX_AHEAD]
        writes = [self._ahead.submit(self._reports.run_now, uid) for uid in uids]
        wait(writes[: max(_WRITERS, len(writes) - _WRITERS)], _MAX_AHEAD_SECONDS)  # the last few will be in time

    def _write_report(self, uid: str) -> None:
        write = self._ledger.next_write(uid)
        if write is None or not self._may_act():  # if it acts again, it starts from what the pods say
            return
        pod, old, new = write
        try:
            patch_pod(self._client, pod.ref, pod.uid, _report_patch(write), "status")
        except ApiError as error:
            if "nominatedNodeName" not in str(error):  # later versions forbid nominating a pod that has been bound
                raise
        if new.condition and new.condition != old.condition and new.condition.status == "False":
            reason = new.condition.reason
            self._events.say(pod.ref, pod.uid, reason, new.condition.message, warning=reason not in _PASSING)
        self._ledger.wrote(write)

    def _write_notice(self, key: tuple[str, str]) -> None:
        notice = self._notices.pop(key, None)
        if notice is None or not self._may_act():
            return
        pod, condition, event = notice
        try:
            if condition:
                status = condition_patch(
                    condition, pod.asked.backed_up if key[1] == "backup" else pod.asked.replacement
                )
                patch_pod(self._client, pod.ref, pod.uid, {"status": status}, "status")
            if event:
                self._events.say(pod.ref, pod.uid, *event)
        except ApiError:
            self._notices.setdefault(key, notice)
            raise


def _report_patch(write: Write) -> Json:
    pod, old, new = write
    status = condition_patch(new.condition, old.condition) if new.condition and new.condition != old.condition else {}
    if new.nominated or old.nominated != new.nominated:
        status["nominatedNodeName"] = new.nominated or None
    patch: Json = {"status": status}
    # kube-scheduler does not retry a pod because our state has changed, but does when an annotation has.
    if new.attempt != old.attempt or (new.nominated != old.nominated and pod.asked.tried):
        patch["metadata"] = {"annotations": {keys.RETRY: f"{time.time():.3f}"}}
    return patch
