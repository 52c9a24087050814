"""A JobSet, as the Jobs that it makes."""

import dataclasses

from msgspec import field
from msgspec.structs import replace

from webhook.model import keys, names
from webhook.model.meta import Json, Object, Wire, typed
from webhook.model.pods import Named
from webhook.model.refusal import Refusal, bad_value
from webhook.model.workloads.controller import Controller
from webhook.model.workloads.job import from_job
from webhook.model.workloads.owners import JOBSET_NAME
from webhook.model.workloads.workload import MAX_TASKS, Applied, Replica

# These two keep a JobSet's check inside /validate's timeout. Real ones have a few entries, of one job.
_MAX_ENTRIES = 1000
_MAX_JOBS = 64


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


def in_job_set(raw: Json) -> list[Applied]:
    jobset = typed(raw, JobSet)
    _check_size(jobset.spec.replicated_jobs)
    entries = zip(jobset.spec.replicated_jobs, _awaited(jobset.spec), strict=True)
    return [applied for entry, awaits in entries for applied in _jobs_of(jobset, entry, awaits)]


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
    labelled = replace(template.metadata, labels=template.metadata.labels | {JOBSET_NAME: meta.name})
    spec = replace(
        job.spec,
        completion_mode=job.spec.completion_mode or "Indexed",
        template=replace(template, metadata=labelled, spec=replace(template.spec, subdomain=subdomain)),
    )
    # The Jobs differ only in name and number, so the template is read once.
    model, stem = from_job(Controller(meta, spec)), f"{meta.name}-{entry.name}"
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
