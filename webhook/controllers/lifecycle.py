"""Carries out the steps of a job's restart or end."""

import logging

from msgspec.structs import replace

from webhook.cluster.client import Client, ignoring
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import delete_pod, set_tracked
from webhook.cluster.workload_writes import end_job, store_status
from webhook.controllers.sharing import PodWrites
from webhook.model import keys
from webhook.model.job_status import JobStatus
from webhook.model.workloads import JOB, Workload
from webhook.training.lifecycle import Steps, resumed_status
from webhook.training.observed import ObservedJob, holders
from webhook.training.restarts import max_restarts, where_to_look
from webhook.training.tasks import Task

log = logging.getLogger(__name__)


class Lifecycle:
    def __init__(self, client: Client, events: Events, writes: PodWrites) -> None:
        self._writes = writes
        self._client = client
        self._events = events

    def carry_out(self, job: ObservedJob, steps: Steps) -> bool:
        """Returns False if pods are left for another pass. Otherwise a watch brings the job back for its next step."""
        client, writes, status = self._client, self._writes, steps.status
        if steps.is_new:
            if store_status(client, holders(job.run)[0], status):
                self._announce(job, status)
            return True
        if not writes.make("untrack", steps.untrack, lambda t: set_tracked(client, t.ref, t.uid, is_tracked=False)):
            return False
        for workload in steps.end:
            self._end(job, workload, status)
        has_stopped = writes.make("delete", steps.stop, lambda task: delete_pod(client, task.ref, task.uid))
        has_forced = writes.make("force", steps.force, self._force)
        for workload in steps.resume:
            store_status(client, workload, resumed_status(status), workload.size if workload.suspended else None)
        for workload in steps.copy_to:
            store_status(client, workload, status)
        return has_stopped and has_forced

    def _force(self, task: Task) -> None:
        delete_pod(self._client, task.ref, task.uid, by_force=True)
        text = f"Its node {task.node} is down." if task.deleted_at else "It crashed after a peer was evicted."
        self._events.say(task.ref, task.uid, "ForceDeleted", f"Deleted by force. {text}", warning=False)

    def _end(self, job: ObservedJob, workload: Workload, status: JobStatus) -> None:
        assert status.ending is not None
        if workload.ref.kind == JOB:
            with ignoring(404, 409):
                end_job(self._client, workload, status.ending)
        elif store_status(self._client, workload, replace(status, replicas=workload.size), replicas=0):
            text = f"Scaled to zero, because its job has ended. {status.ending.message}"
            self._events.say(workload.ref, workload.uid, keys.JOB_ENDED, text, warning=not status.ending.succeeded)

    def _announce(self, job: ObservedJob, new: JobStatus) -> None:
        old, limit = job.status, max_restarts(job)
        if new.ending:
            outcome = "succeeded" if new.ending.succeeded else "failed"
            text = f"The job has {outcome}. {new.ending.message}"
            reason, is_warning = keys.JOB_ENDED, not new.ending.succeeded
        elif new.restarts > old.restarts:
            allowed = "" if limit is None else f" ({keys.MAX_RESTARTS} is {limit})"
            text = f"{new.cause} This is crash {new.restarts}{allowed}, and all tasks are stopped. {where_to_look(job)}"
            reason, is_warning = "JobRestarting", True
        elif new.restarts < old.restarts or new.attempt > old.attempt:
            text = f"{new.cause} All tasks start again. This is not counted as a crash."
            reason, is_warning = "JobRestarting", False
        else:
            return
        key = job.run[0].job
        log.info("job %s: %s", key and key.namespaced_name, text)
        for workload in holders(job.run):
            self._events.say(workload.ref, workload.uid, reason, text, warning=is_warning)
