"""Pods that wait for a part of closeknit that has been uninstalled.

They cannot be repaired: a pod's scheduler is fixed, and without its gate a task would start with empty variables.
"""

from webhook.cluster import kinds, listing
from webhook.cluster.client import Client
from webhook.cluster.pod_writes import evict, patch_pod
from webhook.model import keys
from webhook.model.meta import Object
from webhook.model.pods import Pod
from webhook.model.workloads import POD, Ref

_FAILED = {
    "phase": "Failed",
    "reason": "CloseknitUninstalled",
    "message": "This pod was waiting for closeknit, which has been uninstalled. Delete it and create it again.",
}


def stranded_pods(client: Client) -> list[Pod]:
    no_webhook = _is_gone(client, "MutatingWebhookConfiguration", keys.NAME)
    no_scheduler = _is_gone(client, "PriorityClass", keys.PLACEHOLDER_CLASS)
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


def _is_gone(client: Client, kind: str, name: str) -> bool:
    found = client.find(kinds.path(kind, name=name), Object)
    return found is None or found.metadata.deletion_timestamp is not None
