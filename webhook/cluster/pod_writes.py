"""Writes to pods. Each names the pod's UID, because a StatefulSet reuses names."""

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, STRATEGIC, ApiError, Client, ignoring, timestamp
from webhook.model import keys
from webhook.model.meta import Condition, Json
from webhook.model.workloads import Ref


def patch_pod(client: Client, pod: Ref, uid: str | None, patch: Json, subresource: str = "") -> None:
    """Does nothing if that pod is gone."""
    body = patch | {"metadata": {"uid": uid, **patch.get("metadata", {})}} if uid else patch
    # A strategic merge costs the API server more, and only lists need one.
    merges_lists = "spec" in patch or "conditions" in patch.get("status", {})
    merges_lists = merges_lists or any(field.endswith("finalizers") for field in patch.get("metadata", ()))
    try:
        client.patch(
            kinds.path("Pod", pod.namespace, pod.name, subresource), body, STRATEGIC if merges_lists else MERGE
        )
    except ApiError as error:
        if not error.is_gone:
            raise


def condition_patch(new: Condition, old: Condition | None) -> Json:
    entry = {"type": new.type, "status": new.status, "reason": new.reason, "message": new.message}
    if old is None or old.status != new.status:
        entry["lastTransitionTime"] = timestamp()
    return {"conditions": [entry]}


def set_tracked(client: Client, pod: Ref, uid: str, *, is_tracked: bool, annotations: Json | None = None) -> None:
    """Whether the pod's Job will count how it ends. The Job controller does the same before it deletes a pod itself."""
    field = "finalizers" if is_tracked else "$deleteFromPrimitiveList/finalizers"
    meta = {field: [keys.JOB_TRACKING]} | ({"annotations": annotations} if annotations else {})
    try:
        patch_pod(client, pod, uid, {"metadata": meta}, "status")
    except ApiError as error:
        if "is being deleted" not in str(error):  # such a pod takes no new finalizer, and needs none
            raise


def delete_pod(client: Client, pod: Ref, uid: str, *, by_force: bool = False) -> None:
    options = {"preconditions": {"uid": uid}} | ({"gracePeriodSeconds": 0} if by_force else {})
    with ignoring(409):
        client.delete(kinds.path("Pod", pod.namespace, pod.name), options)


def bind(client: Client, pod: Ref, uid: str, node: str, *, dry_run: bool = False) -> None:
    """Raises ApiError: 404 or 409 if that pod is gone, or has a node already."""
    binding = {"metadata": {"name": pod.name, "uid": uid}, "target": {"kind": "Node", "name": node}}
    client.create(kinds.path("Pod", pod.namespace, pod.name, "binding"), binding, dry_run=dry_run)


def evict(client: Client, pod: Ref, uid: str, *, dry_run: bool = False) -> None:
    """Through the Eviction API, which answers 429 where a disruption budget forbids it."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    with ignoring(404, 409):
        client.create(kinds.path("Pod", pod.namespace, pod.name, "eviction"), eviction, dry_run=dry_run)
