"""/mutate, for kube-scheduler's FailedScheduling Events.

kube-scheduler tries a job's first pod before the last one exists, and reports every attempt that binds nothing as a
Warning. If all that the pod waits for is such a passing step of closeknit's, the Event is stored as Normal.
"""

from webhook.admission.patching import Patch
from webhook.admission.review import Answer, Request
from webhook.model import keys


def soften_event(request: Request) -> Answer:
    event = request.object or {}
    patch, note = Patch(event), str(event.get("note", ""))
    if event.get("reportingController") == keys.SCHEDULER and any(step in note for step in keys.PASSING_STEPS):
        patch.set(("type",), "Normal")
    return Answer(patch.operations)
