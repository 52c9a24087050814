"""The largest manifests that `plan` takes."""

from webhook.model.manifests import MAX_TASKS
from webhook.model.refusal import Refusal
from webhook.model.workloads import LEADER_WORKER_SET
from webhook.model.workloads.leader_worker_set import check_limits
from webhook.simulator.schema import Checked

_MAX_DEPTH = 100  # a template is copied by recursion; a real one is some 20 deep


def check_shape(made: Checked) -> None:
    """Raises Refusal for a manifest that is too much even to turn into workloads."""
    if _is_too_deep(made.raw, 0):
        raise made.document.refusal("it is nested too deeply")
    if made.kind == "JobSet" and sum(entry.replicas for entry in made.value.spec.replicated_jobs) > MAX_TASKS:
        raise made.document.refusal(f"plan takes at most {MAX_TASKS} Jobs of one JobSet")
    if made.kind == LEADER_WORKER_SET:
        try:
            check_limits(max(1, made.value.spec.replicas), made.value.spec.leader_worker_template.size)
        except Refusal as refusal:
            raise made.document.refusal(str(refusal)) from None


def _is_too_deep(value: object, depth: int) -> bool:
    if depth > _MAX_DEPTH:
        return True
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and any(_is_too_deep(item, depth + 1) for item in value)
