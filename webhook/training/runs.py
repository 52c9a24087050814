"""Which workloads belong to the current run of a job whose name has been used before."""

from collections.abc import Iterable

from webhook.model.refusal import Refusal
from webhook.model.workloads import Workload
from webhook.training.members import member_of


def current_run(workloads: Iterable[Workload]) -> list[Workload]:
    """No task starts before its job is complete, so a workload that ended before the newest came is an old run's."""
    present = sorted((workload for workload in workloads if not workload.deleting), key=lambda workload: workload.ref)
    # A finished workload that provides no task, such as a pod that its deleted Job left behind, is dropped.
    finished = {workload.ref: _tasks(workload) for workload in present if workload.finished}
    if not finished:
        return present
    newest = max(workload.created for workload in present)
    taken = {task for workload in present if not workload.finished for task in _tasks(workload)}
    is_rerun = any(tasks & taken for tasks in finished.values())

    def is_over(workload: Workload) -> bool:
        if not finished[workload.ref] or finished[workload.ref] & taken:
            return True
        if workload.finished_at is None:
            return is_rerun and workload.created < newest
        # Timestamps are whole seconds, and a script can start a run in the second that the last one ended.
        return workload.finished_at <= newest and (is_rerun or workload.created < newest)

    return [workload for workload in present if not (workload.finished and is_over(workload))]


def _tasks(workload: Workload) -> set[tuple[str, int]]:
    try:
        member = member_of(workload)
    except Refusal:
        return set()
    return {(member.role, index) for index in member.indexes}
