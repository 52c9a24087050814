"""The workloads that an applied object is, or will make."""

from collections.abc import Callable, Iterable
from itertools import groupby

from webhook.model.meta import Json, typed
from webhook.model.pods import Pod
from webhook.model.workloads import CONTROLLERS, LEADER_WORKER_SET, POD, Controller, from_pod
from webhook.model.workloads.cron_job import CronJob, in_cron_job
from webhook.model.workloads.daemon_set import in_daemon_set
from webhook.model.workloads.job_set import JobSet, in_job_set
from webhook.model.workloads.leader_worker_set import in_leader_worker_set
from webhook.model.workloads.workload import MAX_TASKS, Applied

__all__ = ["MAX_TASKS", "Applied", "CronJob", "JobSet", "by_template", "workloads_in"]

_OTHER_KINDS: dict[str, Callable[[Json], list[Applied]]] = {
    "CronJob": in_cron_job,
    "DaemonSet": in_daemon_set,
    "JobSet": in_job_set,
    LEADER_WORKER_SET: in_leader_worker_set,
}


def workloads_in(kind: str, raw: Json) -> list[Applied]:
    """Empty for a kind that makes no pods."""
    if kind == POD:
        return [Applied(from_pod(typed(raw, Pod)), ())]
    if kind in CONTROLLERS:
        source = typed(raw, Controller)
        workload = CONTROLLERS[kind](source)
        # A LeaderWorkerSet is judged as a whole, and not by the StatefulSets that it makes.
        return [] if workload.is_in_group else [Applied(workload, (source.metadata,))]
    if kind in _OTHER_KINDS:
        return _OTHER_KINDS[kind](raw)
    return []


def by_template(applied: Iterable[Applied]) -> list[list[Applied]]:
    """The Jobs of a JobSet's entry share one template, which need be looked at only once."""
    return [list(alike) for _, alike in groupby(applied, lambda made: id(made.workload.template))]
