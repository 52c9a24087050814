"""A complete job as it was last seen, for the decisions about its restarts and its end."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from webhook.model.job_status import JobStatus
from webhook.model.refusal import Refusal
from webhook.model.roles import EVALUATOR
from webhook.model.workloads import DEPLOYMENT, JOB, POD, Ref, Workload
from webhook.training.members import Member, Policy, valid_members
from webhook.training.tasks import Task


@dataclass(frozen=True)
class ObservedJob:
    run: Sequence[Workload]
    pods: Sequence[Task]  # of any run
    is_down: Callable[[str], bool]  # takes a node's name
    now: float

    @cached_property
    def members(self) -> dict[Ref, Member]:
        return {workload.ref: member for workload, member in valid_members(self.run)}

    @property
    def policy(self) -> Policy:
        """The workloads of a complete job agree on it."""
        return next(iter(self.members.values())).policy

    @cached_property
    def status(self) -> JobStatus:
        return stored_status(self.run)

    @cached_property
    def tasks(self) -> list[Task]:
        """The pods that the run's workloads declare, and not those that a namesake or a scale-down has left."""
        uids, found = {workload.ref: workload.uid for workload in self.run}, []
        for task in self.pods:
            if task.owner in uids and (task.owner.kind in (POD, DEPLOYMENT) or task.owner_uid == uids[task.owner]):
                with suppress(Refusal):
                    self.members[task.owner].index_of(task.ordinal)
                    found.append(task)
        return found

    @cached_property
    def training(self) -> list[Workload]:
        """An evaluator only reads what the others save, so it has no part in their restarts."""
        return [workload for workload in self.run if self.members[workload.ref].role != EVALUATOR]

    def name_of(self, task: Task) -> str:
        member = self.members[task.owner]
        return f"{member.role} {member.index_of(task.ordinal)} (pod {task.ref.name})"


def holders(run: Sequence[Workload]) -> list[Workload]:
    """The workloads that store the status. A StatefulSet may serve many runs, so it does only in a job with no Job."""
    controllers = sorted((workload for workload in run if workload.ref.kind != POD), key=lambda each: each.ref)
    return [workload for workload in controllers if workload.ref.kind == JOB] or controllers


def newest_creation(run: Sequence[Workload]) -> float:
    """Of the workloads that run once."""
    created = (workload.created for workload in run if workload.ref.kind in (JOB, POD))
    return max(filter(math.isfinite, created), default=0.0)


def stored_status(run: Sequence[Workload]) -> JobStatus:
    """An ending no longer holds once a Job has joined, or the workloads that it stopped are all scaled up again."""
    copies = [(workload, workload.status) for workload in holders(run) if workload.status]
    status = max((status for _, status in copies), key=lambda status: status.serial, default=JobStatus())
    if status.ending is None:
        return status
    is_stopped = any(workload.ref.kind == JOB or workload.suspended for workload, _ in copies)
    if is_stopped and newest_creation(run) <= status.ending.newest:
        return status
    return JobStatus(status.serial, status.attempt + 1)
