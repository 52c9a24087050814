"""The workloads that an applied object is, or will make."""

import dataclasses
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from msgspec import field
from msgspec.structs import replace

from webhook.model import keys, names, workloads
from webhook.model.meta import Json, Meta, Object, Wire, typed
from webhook.model.pods import Named, Pod
from webhook.model.refusal import Refusal, bad_value
from webhook.model.workloads import Controller, Replica, Workload

MAX_TASKS = 10_000  # well past what fits in a TF_CONFIG; it keeps a huge `replicas` from costing anything
# These two keep a JobSet's check inside /validate's timeout. Real ones have a few entries, of one job.
_MAX_ENTRIES = 1000
_MAX_JOBS = 64


class Applied(NamedTuple):
    workload: Workload
    wrappers: tuple[Meta, ...]  # the metadata around the pod template, where keys get put by mistake
    concurrency_policy: str = ""  # of a CronJob


class _CronSpec(Wire, frozen=True):
    job_template: Controller = Controller()
    concurrency_policy: str = "Allow"


class CronJob(Object, frozen=True):
    spec: _CronSpec = _CronSpec()


class _Entry(Wire, frozen=True):
    name: str = ""
    replicas: int = 1
    template: Controller = Controller()
    depends_on: tuple[Named, ...] = ()

    @property
    def job(self) -> str | None:
        return self.template.spec.template.metadata.labels.get(keys.JOB)


class _Network(Wire, frozen=True):
    subdomain: str = ""
    enable_dns_hostnames: bool = field(default=True, name="enableDNSHostnames")


class _Startup(Wire, frozen=True):
    startup_policy_order: str = ""


class _JobSetSpec(Wire, frozen=True):
    replicated_jobs: tuple[_Entry, ...] = ()
    network: _Network = _Network()
    startup_policy: _Startup = _Startup()
    suspend: bool = False


class JobSet(Object, frozen=True):
    spec: _JobSetSpec = _JobSetSpec()


def workloads_in(kind: str, raw: Json) -> list[Applied]:
    """Empty for a kind that makes no pods."""
    if kind == workloads.POD:
        return [Applied(workloads.from_pod(typed(raw, Pod)), ())]
    if kind in workloads.CONTROLLERS:
        source = typed(raw, Controller)
        return [Applied(workloads.CONTROLLERS[kind](source), (source.metadata,))]
    if kind == "DaemonSet":
        source = typed(raw, Controller)
        if keys.JOB in source.spec.template.metadata.labels:
            raise Refusal(f"{keys.JOB}: a DaemonSet has no fixed size: use a StatefulSet or an Indexed Job")
        return [Applied(workloads.from_deployment(source), (source.metadata,))]
    if kind == "CronJob":
        cron = typed(raw, CronJob)
        job = cron.spec.job_template
        workload = workloads.from_job(replace(job, metadata=cron.metadata))
        return [Applied(workload, (cron.metadata, job.metadata), cron.spec.concurrency_policy)]
    if kind == "JobSet":
        jobset = typed(raw, JobSet)
        _check_size(jobset.spec.replicated_jobs)
        entries = zip(jobset.spec.replicated_jobs, _awaited(jobset.spec), strict=True)
        return [applied for entry, awaits in entries for applied in _jobs_of(jobset, entry, awaits)]
    return []


def by_template(applied: Iterable[Applied]) -> list[list[Applied]]:
    """The Jobs of a JobSet's entry share one template, which need be looked at only once."""
    return [list(alike) for _, alike in groupby(applied, lambda made: id(made.workload.template))]


def _check_size(entries: tuple[_Entry, ...]) -> None:
    for count, limit, what in (
        (len(entries), _MAX_ENTRIES, "entries"),
        (sum(max(0, entry.replicas) for entry in entries), MAX_TASKS, "Jobs"),
        (len({entry.job for entry in entries} - {None}), _MAX_JOBS, f"values of {keys.JOB}"),
    ):
        if count > limit:
            raise Refusal(f"spec.replicatedJobs: closeknit takes at most {limit} {what} in one JobSet, not {count}")
    for entry in entries:
        if len(entry.name) > names.LONGEST_LABEL:
            raise bad_value("spec.replicatedJobs.name", entry.name, f"at most {names.LONGEST_LABEL} characters")


def _jobs_of(jobset: JobSet, entry: _Entry, awaits: str) -> list[Applied]:
    """The Jobs that JobSet's controller makes for one entry, with its defaults."""
    meta = jobset.metadata
    job = entry.template
    template = job.spec.template
    network = jobset.spec.network
    subdomain = (network.subdomain or meta.name) if network.enable_dns_hostnames else template.spec.subdomain
    labelled = replace(template.metadata, labels=template.metadata.labels | {workloads.JOBSET_NAME: meta.name})
    spec = replace(
        job.spec,
        completion_mode=job.spec.completion_mode or "Indexed",
        template=replace(template, metadata=labelled, spec=replace(template.spec, subdomain=subdomain)),
    )
    # The Jobs differ only in name and number, so the template is read once.
    model, stem = workloads.from_job(Controller(meta, spec)), f"{meta.name}-{entry.name}"
    jobs = []
    for number in range(entry.replicas):
        ref, replica = model.ref._replace(name=f"{stem}-{number}"), Replica(stem, number, entry.replicas)
        jobs.append(Applied(dataclasses.replace(model, ref=ref, replica=replica, awaits=awaits), (meta, job.metadata)))
    return jobs


def _awaited(spec: _JobSetSpec) -> list[str]:
    """For each JobSet entry, the first earlier entry of the same job that must start before it is created, or ""."""
    in_order = spec.startup_policy.startup_policy_order == "InOrder"
    earlier: dict[str | None, list[str]] = {}
    awaited = []
    for entry in spec.replicated_jobs:
        named = {other.name for other in entry.depends_on}
        of_its_job = earlier.setdefault(entry.job, [])
        awaited.append(next((name for name in of_its_job if in_order or name in named), ""))
        of_its_job.append(entry.name)
    return awaited
