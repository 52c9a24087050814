"""/mutate, for a new Job: gives it its run, and keeps its default backoffLimit from ending a job that restarts."""

from contextlib import suppress

from webhook.admission.inputs import JobSource
from webhook.admission.patching import Patch
from webhook.admission.review import Answer
from webhook.model import keys
from webhook.model.refusal import Refusal
from webhook.model.workloads import JobKey, Workload
from webhook.training.members import member_of
from webhook.training.runs import has_to_share

_NO_LIMIT = 2**31 - 1  # what Kubernetes itself gives a Job that has backoffLimitPerIndex


def admit_job(patch: Patch, new: Workload, jobs: JobSource) -> Answer:
    if key := new.job:
        _set_run(patch, new, key, jobs)
        _lift_backoff_limit(patch, new)
    return Answer(patch.operations)


def _set_run(patch: Patch, new: Workload, key: JobKey, jobs: JobSource) -> None:
    """Writes a CronJob's or a JobSet's run into the pod template, so that the Job and its pods agree on it."""
    if not new.implied_run or keys.RUN in new.template.metadata.annotations:
        return
    # The first Job of a run decides for the rest.
    if not has_to_share(new, jobs.confirmed(key)) or jobs.confirmed(key._replace(run=new.implied_run)):
        patch.set(("spec", "template", "metadata", "annotations", keys.RUN), new.implied_run)


def _lift_backoff_limit(patch: Patch, new: Workload) -> None:
    """closeknit counts such a job's crashes itself, but the Job still counts the pods that end while it is down.

    `podReplacementPolicy: Failed` would only put that off until the pod has ended. And a drained task that exits with 0
    would then complete its index, and never run again.
    """
    with suppress(Refusal):  # /validate reports it
        if new.backoff_limit is None and member_of(new).has_attempts:
            patch.set(("spec", "backoffLimit"), _NO_LIMIT)
