"""What a job asks of its namespace's quotas, going by its workloads alone."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from webhook.model.defaults import LimitRange, PriorityClass, with_defaults
from webhook.model.intent import all_or_nothing
from webhook.model.job_status import JobStatus
from webhook.model.layout import Layout
from webhook.model.quotas import Charge, charge_of
from webhook.model.workloads import JOB, LEADER, POD, JobKey, Workload
from webhook.training.assembly import assemble_once
from webhook.training.observed import stored_status
from webhook.training.runs import current_run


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
    name: str  # for messages
    parts: tuple[Part, ...]
    priority: int
    created: float
    unready: str  # why the job would not start even with all its pods
    has_run: bool


def demands_of(
    job: JobKey, workloads: Collection[Workload], ranges: Collection[LimitRange], classes: Mapping[str, PriorityClass]
) -> list[Demand]:
    """A job that is over makes none. Workloads that wait for its current run to end make a demand of their own."""

    def demand(name: str, run: Sequence[Workload], unready: str, status: JobStatus) -> Demand:
        pods = [with_defaults(workload.template, ranges, classes) for workload in run]
        is_finishing = any(map(_is_finishing, run))
        parts = []
        for workload, pod in zip(run, pods, strict=True):
            is_idle = workload.suspended or not workload.wanted
            wanted = 0 if is_idle or workload.ref.kind == POD else workload.wanted
            is_ending = is_idle or status.ending is not None or (is_finishing and workload.ref.kind == JOB)
            parts.append(Part(workload, wanted, charge_of(pod), all_or_nothing(pod) is False, is_ending))
        priority = max(pod.spec.priority for pod in pods)
        # A LeaderWorkerSet's group must not lose its place when its turn brings its workers' StatefulSet.
        created = run[0].created if run[0].ref.kind == LEADER else max(workload.created for workload in run)
        has_run = status.attempt > 0 or any(workload.succeeded for workload in run)
        return Demand(job, name, tuple(parts), priority, created, unready, has_run)

    run, demands = current_run(workloads), []
    if not all(workload.finished for workload in run):
        status = stored_status(run)
        demands.append(demand(f"job {job}", run, "it has ended" if status.ending else _unready(run), status))
    current = {workload.ref for workload in run}
    if others := [each for each in workloads if not (each.ref in current or each.finished or each.deleting)]:
        demands.append(demand(f"another run of job {job}", others, "it is not the job's current run", JobStatus()))
    return demands


def _is_finishing(workload: Workload) -> bool:
    has_no_more_tasks = workload.succeeded > 0 and workload.wanted < (workload.parallelism or 0)
    return bool(workload.outcome) or has_no_more_tasks


def _unready(run: Sequence[Workload]) -> str:
    for workload in run:
        if workload.suspended and all_or_nothing(workload.template) is not False:
            return f"{workload.ref} is suspended"
    job = assemble_once(run, "")
    return "" if isinstance(job, Layout) else job.message
