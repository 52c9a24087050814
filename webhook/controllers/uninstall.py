"""Pods that wait for a part of closeknit that has been uninstalled, and conditions that nothing keeps true any longer.

A pod that waits cannot be repaired: its scheduler is fixed, and without its gate a task would have empty variables.
"""

import time
from collections.abc import Iterator

from webhook.cluster import kinds, listing
from webhook.cluster.client import Client
from webhook.cluster.pod_writes import evict, patch_pod
from webhook.model import keys
from webhook.model.meta import Condition, Object
from webhook.model.pods import Pod
from webhook.model.records import ANNOTATION_OF
from webhook.model.workloads import POD, Ref

_KEPT_UP = (keys.BACKUP_CONDITION, keys.REPLACEMENT_CONDITION, keys.BOUNDS_CONDITION)
_OPTED_IN = ({"fieldSelector": f"spec.schedulerName={keys.SCHEDULER}"}, {"labelSelector": keys.JOB})
_EXTENDERS = {"labelSelector": f"{keys.OWN_PODS},{keys.COMPONENT}=scheduler"}
_STOP_SECONDS = 60  # twice an extender's grace period. One that is on a dead node never goes
_POLL_SECONDS = 0.5

_FAILED = {
    "phase": "Failed",
    "reason": "CloseknitUninstalled",
    "message": "This pod was waiting for closeknit, which has been uninstalled. Delete it and create it again.",
}


def stranded_pods(client: Client) -> list[Pod]:
    no_webhook = _is_gone(client, "MutatingWebhookConfiguration", keys.NAME)
    no_scheduler = _has_no_scheduler(client)
    waiting = listing.objects(client, kinds.path(POD), {"fieldSelector": "spec.nodeName=,status.phase=Pending"}, Pod)
    return [
        pod
        for pod in waiting
        if (no_webhook and pod.spec.has_gate(keys.GATE)) or (no_scheduler and pod.spec.scheduler_name == keys.SCHEDULER)
    ]


def end_pod(client: Client, pod: Pod) -> str:
    """Returns what was done. A pod with no controller is kept, since it may be the only copy of its manifest."""
    ref = Ref(POD, pod.metadata.namespace, pod.metadata.name)
    if pod.metadata.controller:
        evict(client, ref, pod.metadata.uid)
        return "evicted"
    patch_pod(client, ref, pod.metadata.uid, {"status": _FAILED}, "status")
    return "marked Failed"


def remove_conditions(client: Client) -> Iterator[tuple[Pod, list[str]]]:
    """Yields each pod with the conditions that it has lost. An extender that is stopping may write them once more."""
    deadline = time.monotonic() + _STOP_SECONDS
    was_running = _extender_runs(client)
    yield from _remove_once(client)
    if was_running and _has_no_scheduler(client):
        while _extender_runs(client) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        yield from _remove_once(client)


def _abandoned(pod: Pod) -> list[str]:
    """Those that say what the extender goes on doing. That a pod was planned on its node stays true."""
    return [each.type for each in pod.status.conditions if each.type in _KEPT_UP or _gives_back(each)]


def _gives_back(condition: Condition) -> bool:
    return (condition.type, condition.reason) == (keys.PLACEMENT_CONDITION, keys.GIVING_BACK)


def _remove_once(client: Client) -> Iterator[tuple[Pod, list[str]]]:
    if not _has_no_scheduler(client):
        return
    for query in _OPTED_IN:
        for pod in listing.objects(client, kinds.path(POD), query, Pod):
            if types := _abandoned(pod):
                patch = {
                    "metadata": {"annotations": {ANNOTATION_OF[each]: None for each in types if each in ANNOTATION_OF}},
                    "status": {"conditions": [{"type": each, "$patch": "delete"} for each in types]},
                }
                ref = Ref(POD, pod.metadata.namespace, pod.metadata.name)
                patch_pod(client, ref, pod.metadata.uid, patch, "status")
                yield pod, types


def _extender_runs(client: Client) -> bool:
    pods = listing.objects(client, kinds.path(POD), _EXTENDERS, Pod)
    return any(pod.spec.node_name and not pod.finished for pod in pods)


def _has_no_scheduler(client: Client) -> bool:
    return _is_gone(client, "PriorityClass", keys.PLACEHOLDER_CLASS)


def _is_gone(client: Client, kind: str, name: str) -> bool:
    found = client.find(kinds.path(kind, name=name), Object)
    return found is None or found.metadata.deletion_timestamp is not None
