"""A CronJob, as the Job that it makes at each scheduled time."""

from msgspec.structs import replace

from webhook.model.meta import Json, Object, Wire, typed
from webhook.model.workloads.controller import Controller
from webhook.model.workloads.job import from_job
from webhook.model.workloads.workload import Applied


class _CronSpec(Wire, frozen=True):
    job_template: Controller = Controller()
    concurrency_policy: str = "Allow"


class CronJob(Object, frozen=True):
    spec: _CronSpec = _CronSpec()


def in_cron_job(raw: Json) -> list[Applied]:
    cron = typed(raw, CronJob)
    job = cron.spec.job_template
    workload = from_job(replace(job, metadata=cron.metadata))
    return [Applied(workload, (cron.metadata, job.metadata), cron.spec.concurrency_policy)]
