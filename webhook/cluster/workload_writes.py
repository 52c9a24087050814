"""Writes to a job's workloads. Each names the version that it has just read, so it is lost to any other writer's."""

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client, timestamp
from webhook.model import keys
from webhook.model.job_status import Ending, JobStatus, written_status
from webhook.model.meta import Json
from webhook.model.workloads import CONTROLLERS, JOB, Controller, Workload

_CONFLICT = 409
_INVALID = 422
_TRIES = 5  # a controller writes its own status all the while


def store_status(client: Client, workload: Workload, status: JobStatus, replicas: int | None = None) -> bool:
    """Returns False if the workload is gone, or its status or size has changed since it was seen."""
    # A Job's status subresource takes annotations, and gives no access to its spec.
    path = kinds.path(*workload.ref, "status" if workload.ref.kind == JOB else "")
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


def end_job(client: Client, workload: Workload, ending: Ending) -> None:
    """The Job controller takes it from there: it deletes the pods, and then marks the Job Complete or Failed."""
    path, meta = kinds.path(*workload.ref, "status"), {"uid": workload.uid}

    def condition(kind: str) -> Json:
        said = {"reason": keys.JOB_ENDED, "message": ending.message, "lastTransitionTime": timestamp()}
        return {"conditions": [{"type": kind, "status": "True", **said}]}

    try:
        interim = "SuccessCriteriaMet" if ending.succeeded else "FailureTarget"
        client.patch(path, {"metadata": meta, "status": condition(interim)})
    except ApiError as error:
        if error.status != _INVALID or "without SuccessPolicy" not in str(error):
            raise
        # Kubernetes 1.30 has no interim condition for a success, and lets the final one be set.
        complete = condition("Complete") | {"completionTime": timestamp(), "active": 0, "ready": 0}
        client.patch(path, {"metadata": meta, "status": complete})


def _standing(workload: Workload) -> object:
    return workload.uid, workload.status, workload.size, workload.suspended
