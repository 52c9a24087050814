"""Which of a job's workloads count, once its name has been used again or a task has been retried."""

from collections import defaultdict
from collections.abc import Iterable
from operator import attrgetter

from webhook.model.layout import Layout
from webhook.model.refusal import Refusal
from webhook.model.workloads import Workload
from webhook.training.assembly import assemble
from webhook.training.members import member_of


def current_run(workloads: Iterable[Workload]) -> list[Workload]:
    """Takes the workloads of one JobKey. If that has a run, it does not matter when they came."""
    present = sorted((workload for workload in workloads if not workload.deleting), key=attrgetter("ref"))
    if present and present[-1].workers:  # a leader sorts before its workers' StatefulSet, which does not exist yet
        return [*present, present[-1].workers]
    if present and (job := present[0].job) and job.run:
        return _without_replaced(present)
    by_tick: defaultdict[str, list[Workload]] = defaultdict(list)
    for workload in present:
        by_tick[workload.implied_run if workload.is_cron else ""].append(workload)
    shared = by_tick.pop("", [])
    # A shared workload can be in only one cluster at a time, so the ticks take turns.
    *earlier, last = [by_tick[tick] for tick in sorted(by_tick)] or [[]]
    for jobs in earlier:
        if not all(each.finished for each in jobs):
            run = _latest([*shared, *jobs])
            if isinstance(assemble(run), Layout):
                return run
    return _latest([*shared, *last])


def has_to_share(new: Workload, without_run: Iterable[Workload]) -> bool:
    """Whether a Job has to stay with the workloads of its name that have no run, and so cannot get its implied one.

    It does for one that serves every run, such as a StatefulSet of parameter servers, and for one of its own run.
    """
    for other in without_run:
        serves_all = not (other.finished or other.is_cron or other.implied_run)
        if not other.deleting and (serves_all or other.implied_run == new.implied_run):
            return True
    return False


def _latest(workloads: list[Workload]) -> list[Workload]:
    """No task starts before its job is complete, so a workload that ended before the newest came is an old run's."""
    present = sorted(workloads, key=attrgetter("ref"))
    if not any(workload.finished for workload in present):
        return present
    newest = max(present, key=attrgetter("created"))
    taken = _unfinished_tasks(present)
    is_rerun = any(_tasks(workload) & taken for workload in present if workload.finished)

    def is_over(workload: Workload) -> bool:
        if not workload.finished or (workload.implied_run and workload.implied_run == newest.implied_run):
            return False
        if workload.finished_at is None:
            return is_rerun and workload.created < newest.created
        # Timestamps are whole seconds, and a script can start a run in the second that the last one ended.
        return workload.finished_at <= newest.created and (is_rerun or workload.created < newest.created)

    return _without_replaced([workload for workload in present if not is_over(workload)])


def _without_replaced(present: list[Workload]) -> list[Workload]:
    """Drops each finished workload whose tasks a later one has, or that has none, as a pod whose Job is gone."""
    finished = [workload for workload in present if workload.finished]
    if not finished:
        return present
    taken, dropped = _unfinished_tasks(present), set()
    for workload in sorted(finished, key=attrgetter("created"), reverse=True):
        tasks = _tasks(workload)
        if not tasks or tasks & taken:
            dropped.add(workload.ref)
        else:
            taken |= tasks
    return [workload for workload in present if workload.ref not in dropped]


def _unfinished_tasks(workloads: Iterable[Workload]) -> set[tuple[str, int]]:
    return {task for workload in workloads if not workload.finished for task in _tasks(workload)}


def _tasks(workload: Workload) -> set[tuple[str, int]]:
    try:
        member = member_of(workload)
    except Refusal:
        return set()
    return {(member.role, index) for index in member.indexes}
