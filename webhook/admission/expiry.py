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
from webhook.model.workloads import JOB, POD, Controller, from_job
from webhook.training.assembly import assemble
from webhook.training.members import member_of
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
    is_evaluator = member_of(expired).role == roles.EVALUATOR
    for other in run:
        is_over = other.finished or (other.status is not None and other.status.ending is not None)
        # Other kinds never finish, so they are taken to be done when the Jobs that train are.
        trains = other.ref.kind in (JOB, POD) or (is_evaluator and member_of(other).role != roles.PS)
        if other.ref != expired.ref and other.wanted and trains and not is_over:
            raise Refusal(f"job {expired.job} needs {expired.ref} until {other.ref} has finished")
