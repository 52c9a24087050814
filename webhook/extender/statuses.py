"""Writes plans, waits and notices to pods. Everything goes through pods/status, so a pod's spec is out of reach."""

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import condition_patch, patch_pod
from webhook.model import keys
from webhook.model.meta import Json
from webhook.model.records import ANNOTATION_OF
from webhook.scheduling.actions import StatusUpdate


def write_status(client: Client, events: Events, update: StatusUpdate, wall_time: float) -> None:
    pod, patch = update.pod, _patch(update, wall_time)
    try:
        if patch:
            patch_pod(client, pod.ref, pod.uid, patch, "status")
    except ApiError as error:
        # From 1.35 a pod that has just been bound cannot be nominated. It still needs its condition.
        if "nominatedNodeName" not in str(error) or update.nominated is None:
            raise
        patch_pod(client, pod.ref, pod.uid, _patch(update._replace(nominated=None), wall_time), "status")
    if event := update.event:
        events.say(pod.ref, pod.uid, event.reason, event.message, warning=event.is_warning)


def _patch(update: StatusUpdate, wall_time: float) -> Json:
    status: Json = {}
    annotations: Json = {}
    if new := update.record:
        old = update.replaces
        status = condition_patch(new.condition, old.condition if old else None)
        if new.node or (old and old.node):
            annotations[ANNOTATION_OF[new.type]] = new.node or None
    if update.nominated is not None:
        status["nominatedNodeName"] = update.nominated or None
    # kube-scheduler does not retry a pod because our state has changed, but does when an annotation has.
    if update.wakes:
        annotations[keys.RETRY] = f"{wall_time:.3f}"
    return ({"status": status} if status else {}) | ({"metadata": {"annotations": annotations}} if annotations else {})
