"""The largest manifests that `plan` takes."""

from collections.abc import Mapping

from webhook.model.manifests import MAX_TASKS
from webhook.model.routing import has_opted_in
from webhook.model.workloads import Workload
from webhook.views.plan.schema import Checked

# These are admitted or planned one by one, each with a look at all the others. The limits keep that to seconds.
_MAX_JOBS = 1000
_MAX_ORDERED_TASKS = 1000
_MAX_LONE_PODS = 2000
_MAX_DEPTH = 100  # a template is copied by recursion; a real one is some 20 deep


def check_shape(made: Checked) -> None:
    """Raises Refusal for a manifest that is too much even to turn into workloads."""
    if _is_too_deep(made.raw, 0):
        raise made.document.refusal("it is nested too deeply")
    if made.kind == "JobSet" and sum(entry.replicas for entry in made.value.spec.replicated_jobs) > MAX_TASKS:
        raise made.document.refusal(f"plan takes at most {MAX_TASKS} Jobs of one JobSet")


def exceeded_limit(new_pods: Mapping[Workload, int]) -> str | None:
    """`new_pods` has each workload of one manifest, and how many pods it lacks."""
    if sum(new_pods.values()) > MAX_TASKS:
        return f"{MAX_TASKS} pods of one workload"
    ours = {workload: count for workload, count in new_pods.items() if count and has_opted_in(workload.template, ())}
    if len(ours) > _MAX_JOBS:
        return f"{_MAX_JOBS} Jobs of a JobSet that closeknit places"
    if sum(count for workload, count in ours.items() if workload.job and workload.ordered) > _MAX_ORDERED_TASKS:
        return f"{_MAX_ORDERED_TASKS} tasks of an OrderedReady StatefulSet: set podManagementPolicy to Parallel"
    if sum(count for workload, count in ours.items() if not workload.job) > _MAX_LONE_PODS:
        return f"{_MAX_LONE_PODS} pods of a workload that is in no job: try it with fewer replicas"
    return None


def _is_too_deep(value: object, depth: int) -> bool:
    if depth > _MAX_DEPTH:
        return True
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, list) and any(_is_too_deep(item, depth + 1) for item in value)
