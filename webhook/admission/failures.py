"""/mutate, for the write that reports a pod as failed: keeps its Job from counting a failure that is not its own.

The Job controller counts only a pod that has its finalizer. Removing that afterwards is a race, which a cascade of
crashes loses, and seven failures end a Job with the default backoffLimit.
"""

from webhook.admission.patching import Patch
from webhook.admission.review import Answer, Request
from webhook.model import keys, names
from webhook.model.meta import typed
from webhook.model.pods import Pod
from webhook.training.crashes import crashes_of, follows_eviction


def excuse_failure(request: Request) -> Answer:
    if request.object is None:
        return Answer()
    pod, patch = typed(request.object, Pod), Patch(request.object)
    if keys.JOB_TRACKING in pod.metadata.finalizers and _is_excused(pod):
        patch.set(("metadata", "finalizers"), [name for name in pod.metadata.finalizers if name != keys.JOB_TRACKING])
    return Answer(patch.operations)


def _is_excused(pod: Pod) -> bool:
    meta, has_failed = pod.metadata, pod.status.phase == "Failed"
    if keys.JOB not in meta.labels:
        return False
    if keys.ATTEMPT in meta.annotations:  # closeknit counts the job's crashes itself
        return has_failed or (bool(pod.disruption) and not pod.finished)
    evicted_at = names.whole_number(meta.annotations.get(keys.PEER_EVICTED, ""))
    return has_failed and any(follows_eviction(crash, evicted_at) for crash in crashes_of(pod))
