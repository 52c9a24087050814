"""A job's restarts and its end, which the webhook stores in an annotation of the job's workloads."""

from typing import Annotated

import msgspec
from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Meta, Wire

_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
_Time = Annotated[float, msgspec.Meta(ge=0, lt=2**35)]


class Ending(Wire, frozen=True):
    succeeded: bool
    message: str
    at: _Time
    newest: _Time  # when the job's newest workload was created. A later one starts the job again


class JobStatus(Wire, frozen=True, omit_defaults=True):
    serial: _Count = 0  # of a job's copies, the highest counts
    attempt: _Count = 0  # each restart begins a new one, whatever its cause
    tasks: _Count = 0  # the job's size when all of the attempt's pods had nodes, and 0 until then
    restarts: _Count = 0  # those that a crash caused
    quick_restarts: _Count = 0  # of those, the ones since an attempt last ran for long
    restarted_at: _Time = 0.0
    cause: str = ""  # why the last attempt ended
    is_counted: bool = False  # that cause is among the `restarts`
    log: str = ""  # the last lines of the container that crashed first, if its template asks for them
    ending: Ending | None = None
    replicas: _Count = 0  # of a workload that the ending has scaled to zero
    uid: str = ""  # of the workload, since a saved manifest takes the annotation with it

    def changed(self, **fields: object) -> "JobStatus":
        return replace(self, serial=self.serial + 1, **fields)


def read_status(meta: Meta) -> JobStatus | None:
    """A tenant can edit the annotation, which then misleads only about that tenant's own job."""
    if keys.JOB_STATUS not in meta.annotations:
        return None
    try:
        status = msgspec.json.decode(meta.annotations[keys.JOB_STATUS], type=JobStatus)
    except (msgspec.DecodeError, RecursionError):
        return None
    return status if status.uid == meta.uid else None


def written_status(status: JobStatus, uid: str) -> str:
    return msgspec.json.encode(replace(status, uid=uid)).decode()
