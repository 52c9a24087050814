"""Which workloads belong to the current run of a job whose name has been used before."""

from collections.abc import Iterable

from webhook.model.refusal import Refusal
from webhook.model.workloads import Workload
from webhook.training.members import member_of


def current_run(workloads: Iterable[Workload]) -> list[Workload]:
    """No task starts before its job is complete. So one that ended before the newest workload came is an old run's."""
    present = sorted((workload for workload in workloads if not workload.deleting), key=lambda workload: workload.ref)
    if not any(workload.finished for workload in present):
        return present
    newest = max(workload.created for workload in present)
    taken = {task for workload in present if not workload.finished for task in _tasks(workload)}
    return [
        workload
        for workload in present
        if not workload.finished or not (_ended_before(workload, newest) or taken.intersection(_tasks(workload)))
    ]


def _ended_before(workload: Workload, moment: float) -> bool:
    # Timestamps are whole seconds, and a script can start a run in the second that the last one ended.
    return workload.finished_at is not None and workload.created < moment and workload.finished_at <= moment


def _tasks(workload: Workload) -> list[tuple[str, int]]:
    try:
        member = member_of(workload)
    except Refusal:
        return []
    return [(member.role, index) for index in member.indexes]
