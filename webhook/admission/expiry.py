"""/validate, when Kubernetes removes a Job whose ttlSecondsAfterFinished is over: keeps it while its job runs.

Only the Job declares its tasks, so without it no pod of the job could start again. The TTL controller tries again
after a refusal. The chart sends nobody else's deletions here.
"""

from webhook.admission.inputs import JobSource
from webhook.admission.review import Request
from webhook.model import roles
from webhook.model.layout import Layout
from webhook.model.meta import typed
from webhook.model.refusal import Refusal
from webhook.model.workloads import JOB, POD, Controller, Workload, from_job
from webhook.training.assembly import assemble
from webhook.training.members import Member, member_of
from webhook.training.observed import stored_status
from webhook.training.runs import current_run


def check_expiry(request: Request, jobs: JobSource) -> None:
    if request.old_object is None:
        return
    expired = from_job(typed(request.in_namespace(request.old_object), Controller))
    if expired.job is None:
        return
    run = current_run(jobs.confirmed(expired.job, (expired.ref,)))
    if all(each.ref != expired.ref for each in run) or not isinstance(assemble(run), Layout):
        return
    others = [each for each in run if each.ref != expired.ref]
    if stored_status(others).ending:  # closeknit can stop the rest without this Job
        return
    for other in others:
        was_stopped = other.status is not None and other.status.ending is not None
        if other.wanted and not was_stopped and _needs(other, member_of(expired)):
            raise Refusal(f"job {expired.job} needs {expired.ref} until {other.ref} has finished")


def _needs(other: Workload, expired: Member) -> bool:
    """A workload that nothing will ever stop must not keep the Job for good."""
    if expired.policy.ends_with:  # closeknit stops them all, but only while it can see that the job has ended
        return True
    if member_of(other).role == roles.PS:
        return False
    # Other kinds never finish either. They are taken to be done once a Job that trains with them is.
    return other.ref.kind in (JOB, POD) or expired.role == roles.EVALUATOR
