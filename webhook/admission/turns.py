"""/mutate, for a job's pod under a ResourceQuota: refuses it while its job is in line. A gated pod would use quota."""

from typing import Protocol

from webhook.admission.review import Request
from webhook.model import keys
from webhook.model.meta import Object, typed
from webhook.model.refusal import Refusal
from webhook.model.workloads import POD, Ref, owner_of
from webhook.model.workloads.owners import is_in_group


class TurnSource(Protocol):
    def has_quota(self, namespace: str) -> bool: ...

    def refusal(self, workload: Ref) -> str | None: ...

    def exists(self, pod: Ref) -> bool: ...


def check_turn(request: Request, turns: TurnSource) -> None:
    if not turns.has_quota(request.namespace) or request.object is None:
        return
    if request.object_kind != POD or request.operation != "CREATE" or request.sub_resource:
        return
    meta = typed(request.in_namespace(request.object), Object).metadata
    owner = owner_of(meta)
    # Nobody would make a bare pod again when its turn came.
    if keys.JOB not in meta.labels or owner.kind == POD:
        return
    if reason := turns.refusal(owner):
        raise Refusal(reason)
    # A StatefulSet may ask twice for one name, and the quota would count both for minutes. Deleting a pending pod
    # has the quota counted again, but a group whose leader runs before its workers exist has no pending pod.
    if is_in_group(meta, owner) and turns.exists(Ref(POD, meta.namespace, meta.name)):
        raise Refusal(f"pod {meta.name} exists already")
