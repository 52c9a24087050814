"""Writes to a job's workloads."""

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client, timestamp
from webhook.model import keys
from webhook.model.job_status import Ending, JobStatus, written_status
from webhook.model.meta import Json
from webhook.model.workloads import CONTROLLERS, DEPLOYMENT, JOB, Controller, Workload

_CONFLICT = 409
_INVALID = 422
_TRIES = 5  # a controller writes its own status all the while


def store_status(client: Client, workload: Workload, status: JobStatus, replicas: int | None = None) -> bool:
    """Returns False if the workload is gone, or its status or size has changed since it was seen.

    The write names the version that was just read, so it is lost to any other writer's.
    """
    path = _annotations_path(workload)
    for _ in range(_TRIES):
        source = client.find(kinds.path(*workload.ref), Controller)
        live = CONTROLLERS[workload.ref.kind](source) if source else None
        if source is None or live is None or _standing(live) != _standing(workload):
            return False
        annotations = {keys.JOB_STATUS: written_status(status, workload.uid)}
        patch: Json = {"metadata": {"resourceVersion": source.metadata.resource_version, "annotations": annotations}}
        if replicas is not None:
            patch["spec"] = {"replicas": replicas}
        try:
            client.patch(path, patch, MERGE)
            return True
        except ApiError as error:
            if error.status != _CONFLICT:
                raise
    raise ApiError(_CONFLICT, f"{workload.ref} keeps changing")


def store_quota_wait(client: Client, workload: Workload, text: str) -> None:
    """Does nothing if the workload is gone."""
    # A Deployment passes a changed annotation on to its ReplicaSet, which makes the pods, but not a removed one.
    value = text if text or workload.ref.kind == DEPLOYMENT else None
    meta = {"uid": workload.uid, "annotations": {keys.QUOTA_WAIT: value}}
    try:
        client.patch(_annotations_path(workload), {"metadata": meta}, MERGE)
    except ApiError as error:
        if not error.is_gone:
            raise


def end_job(client: Client, workload: Workload, ending: Ending) -> None:
    """The Job controller takes it from there: it deletes the pods, and then marks the Job Complete or Failed."""
    path, meta = kinds.path(*workload.ref, "status"), {"uid": workload.uid}

    def condition(kind: str) -> Json:
        said = {"reason": keys.JOB_ENDED, "message": ending.message, "lastTransitionTime": timestamp()}
        # A Job that has always been suspended has no startTime, and the API server lets none finish without one.
        started = {"startTime": timestamp()} if workload.suspended else {}
        return {"conditions": [{"type": kind, "status": "True", **said}], **started}

    try:
        interim = "SuccessCriteriaMet" if ending.succeeded else "FailureTarget"
        client.patch(path, {"metadata": meta, "status": condition(interim)})
    except ApiError as error:
        if error.status != _INVALID or "without SuccessPolicy" not in str(error):
            raise
        # Kubernetes 1.30 has no interim condition for a success, and lets the final one be set.
        complete = condition("Complete") | {"completionTime": timestamp(), "active": 0, "ready": 0}
        client.patch(path, {"metadata": meta, "status": complete})


def _annotations_path(workload: Workload) -> str:
    """A Job's status subresource takes annotations, and gives no access to its spec."""
    return kinds.path(*workload.ref, "status" if workload.ref.kind == JOB else "")


def _standing(workload: Workload) -> object:
    return workload.uid, workload.status, workload.size, workload.suspended
