"""What a job asks of its namespace's quotas, going by its workloads alone."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from webhook.model.defaults import LimitRange, PriorityClass, with_defaults
from webhook.model.intent import all_or_nothing
from webhook.model.quotas import Charge, charge_of
from webhook.model.workloads import JOB, POD, JobKey, Workload
from webhook.training.assembly import assemble_once
from webhook.training.observed import stored_status
from webhook.training.runs import current_run
from webhook.training.tf_config import TaskCluster


@dataclass(frozen=True)
class Part:
    workload: Workload
    wanted: int  # pods that its controller would make now, if it had none
    charge: Charge  # for one of them
    is_optional: bool  # its pods start one by one
    is_ending: bool  # its pods are about to go, or to finish


@dataclass(frozen=True)
class Demand:
    job: JobKey
    parts: tuple[Part, ...]
    priority: int
    created: float
    unready: str  # why the job would not start even with all its pods
    has_run: bool


def demand_of(
    job: JobKey, workloads: Iterable[Workload], ranges: Collection[LimitRange], classes: Mapping[str, PriorityClass]
) -> Demand | None:
    """None for a job that is over."""
    run = current_run(workloads)
    if all(workload.finished for workload in run):
        return None
    status = stored_status(run)
    is_finishing = any(map(_is_finishing, run))
    pods = [with_defaults(workload.template, ranges, classes) for workload in run]
    parts = []
    for workload, pod in zip(run, pods, strict=True):
        is_idle = workload.suspended or not workload.wanted
        wanted = 0 if is_idle or workload.ref.kind == POD else workload.wanted
        is_ending = is_idle or status.ending is not None or (is_finishing and workload.ref.kind == JOB)
        parts.append(Part(workload, wanted, charge_of(pod), all_or_nothing(pod) is False, is_ending))
    return Demand(
        job,
        tuple(parts),
        priority=max(pod.spec.priority for pod in pods),
        created=max(workload.created for workload in run),
        unready="it has ended" if status.ending else _unready(run, parts),
        has_run=status.attempt > 0 or any(workload.succeeded for workload in run),
    )


def _is_finishing(workload: Workload) -> bool:
    has_no_more_tasks = workload.succeeded > 0 and workload.wanted < (workload.parallelism or 0)
    return bool(workload.outcome) or has_no_more_tasks


def _unready(run: list[Workload], parts: list[Part]) -> str:
    for part in parts:
        if part.workload.suspended and not part.is_optional:
            return f"{part.workload.ref} is suspended"
    job = assemble_once(run, "")
    return "" if isinstance(job, TaskCluster) else job.message
