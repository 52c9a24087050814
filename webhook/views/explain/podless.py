"""What to do about a job that lacks pods."""

from webhook.model import keys
from webhook.model.resources import described
from webhook.model.words import counted
from webhook.training.assembly import Disagreement
from webhook.views.jobs.members import Job
from webhook.views.jobs.states import FAILED_CREATE, NO_POD, QUOTA, missing_pods
from webhook.views.words import some


def advice_for(job: Job, reason: str) -> list[str]:
    """`reason` is the job's state, or why it waits."""
    namespace, cause = job.key.namespace, missing_pods(job)
    if reason == QUOTA or (reason == FAILED_CREATE and cause and "quota" in cause.message):
        amounts = described(job.requests)
        needs = counted(job.requests.get("pods", 0), "pod") + (f" with {amounts} in all" if amounts else "")
        return [
            f"The job needs {needs}. If that is over the quota, have it raised, and else wait for its other users. "
            f"To see the quota: kubectl describe quota -n {namespace}"
        ]
    if reason == FAILED_CREATE:
        return ["Remove the cause of that refusal. The controller tries again by itself."]
    if reason == NO_POD:
        return ["If this lasts, see the Events of its workloads, and run closeknit doctor."]
    if reason == "Suspended":
        return ["Set spec.suspend to false, unless a queue such as Kueue has suspended it and will resume it."]
    return completing(job) if reason == "Incomplete" else []


def completing(job: Job | None) -> list[str]:
    if job and isinstance(job.cluster, Disagreement):
        return ["Correct that key on the pod templates, and recreate the workloads that you change."]
    if job is None or not job.earlier or job.key.run:
        return [f"Apply the rest of the job. If {keys.ROLES} is wrong, correct it and recreate the workloads."]
    return [
        f"Recreate the workloads that had finished before this one came: {some(map(str, sorted(job.earlier)))}.",
        f'Or run it alone, with {keys.JOB}: "" and no {keys.ROLES}. Only a job with a {keys.RUN} can retry one part.',
    ]
