"""/mutate, for a job's pod under a ResourceQuota: refuses it out of turn. A gate would not do, as it uses quota."""

from typing import Protocol

from webhook.admission.review import Request
from webhook.model import keys
from webhook.model.meta import Object, typed
from webhook.model.refusal import Refusal
from webhook.model.workloads import POD, Ref, owner_of


class TurnSource(Protocol):
    def has_quota(self, namespace: str) -> bool: ...

    def refusal(self, workload: Ref) -> str | None: ...


def check_turn(request: Request, turns: TurnSource) -> None:
    if not turns.has_quota(request.namespace) or request.object is None:
        return
    if request.object_kind != POD or request.operation != "CREATE" or request.sub_resource:
        return
    meta = typed(request.in_namespace(request.object), Object).metadata
    owner = owner_of(meta)
    # Nobody would make a bare pod again when its turn came.
    if keys.JOB in meta.labels and owner.kind != POD and (reason := turns.refusal(owner)):
        raise Refusal(reason)
