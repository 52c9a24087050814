"""Writes what is due for one of a job's pods."""

from webhook.cluster.client import Client, ignoring
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import condition_patch, patch_pod
from webhook.model import keys
from webhook.model.meta import Condition
from webhook.training.tasks import Start, Task

_EVENT_REASONS = {"Missing": "TFConfigMissing", "OutOfDate": "TFConfigOutOfDate"}
_HARMLESS = ("Restarting", keys.JOB_ENDED)
GATED_SECONDS = 6.0


def is_unwritten(task: Task, action: Start | Condition) -> bool:
    return isinstance(action, Start) or not action.says_same_as(task.condition)


def is_passing(task: Task, action: Start | Condition, now: float) -> bool:
    """Whether a pod has been gated too briefly to be worth an Event. Most gates are lifted within moments."""
    return task.gated and isinstance(action, Condition) and task.created - 1 <= now < task.created + GATED_SECONDS


def carry_out(client: Client, events: Events, task: Task, action: Start | Condition, now: float) -> None:
    if isinstance(action, Start):
        # One patch, so that the pod cannot start without its values. The version keeps a slower replica from
        # rewriting those of a pod that has started.
        patch = {
            "metadata": {"annotations": action.annotations(task), "resourceVersion": task.version},
            "spec": {"schedulingGates": [{"name": keys.GATE, "$patch": "delete"}]},
        }
        with ignoring(409):  # the pod has changed, which brings its job back to the queue
            patch_pod(client, task.ref, task.uid, patch)
        return
    if is_unwritten(task, action):
        patch_pod(client, task.ref, task.uid, {"status": condition_patch(action, task.condition)}, "status")
    if action.status != "True" and not is_passing(task, action, now):
        reason = _EVENT_REASONS.get(action.reason, action.reason)
        events.say(task.ref, task.uid, reason, action.message, warning=action.reason not in _HARMLESS)
