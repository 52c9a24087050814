"""A job's tasks, each with the pod that stands for it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from webhook.model import roles
from webhook.model.intent import Intent, intent_of
from webhook.model.layout import Layout
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import Condition
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.workloads import Ref
from webhook.training.members import Member
from webhook.training.tasks import Task, due, stranded
from webhook.views.jobs.members import Job
from webhook.views.pod_rows import PodRow, pod_row
from webhook.views.view import View


class TaskView(View, frozen=True):
    role: str
    index: int | None
    rank: int | None  # None until the job is complete
    address: str | None
    ready: bool
    tf_config: str | None  # Current, OutOfDate or Missing; None unless its pod is past the gate and has not ended
    pod: PodRow | None

    @property
    def title(self) -> str:
        return self.role if self.index is None else f"{self.role} {self.index}"


def tasks_of(job: Job) -> list[TaskView]:
    """One for each declared task, with its best pod, and one for each pod that is no declared task."""
    found: dict[tuple[Ref, int | None], TaskView] = {
        (member.ref, index): _declared(job, member, index)
        for member in job.members.values()
        for index in member.indexes
    }
    for task, pod in sorted(job.pods, key=_precedence):
        member, index = job.members.get(task.owner), None
        with suppress(Refusal):
            index = member.index_of(task.ordinal) if member else None
        if member and index is not None:
            key = (member.ref, index)
            role, rank, address = member.role, found[key].rank, found[key].address
        elif job.members and not task.live and job.cluster is not None:
            continue  # an ended pod that no workload declares
        else:
            (role, index), rank, address = _identity(task, pod), None, None
            key = (task.ref, -1) if index is None else (task.owner, index)
        notice = notice_of(job, task)
        config = notice.reason if notice else "Current" if task.live and not task.gated else None
        found[key] = TaskView(role, index, rank, address, task.live and pod.holds("Ready"), config, pod_row(pod))
    return sorted(found.values(), key=lambda task: (roles.ROLES.index(task.role), task.index or 0))


def notice_of(job: Job, task: Task) -> Condition | None:
    """What the webhook says of a pod's variables, or would say if it were up."""
    member = job.members.get(task.owner)
    said = None if job.cluster is None else due(task, member, job.cluster) or stranded(task, member, job.cluster)
    if said is None and task.live and not isinstance(job.cluster, Layout):
        said = task.condition
    return said if isinstance(said, Condition) and said.reason in ("Missing", "OutOfDate") else None


def intents_of(pods: Sequence[Pod]) -> Iterator[Intent]:
    for pod in pods:
        with suppress(Refusal):
            yield intent_of(pod)


def _declared(job: Job, member: Member, index: int) -> TaskView:
    rank = job.cluster.rank(member.role, index) if isinstance(job.cluster, Layout) else None
    return TaskView(member.role, index, rank, str(member.address(index, job.domain)), False, None, None)


def _precedence(pair: tuple[Task, ListedPod]) -> tuple[bool, int, float, bool]:
    """The last one wins. Timestamps are whole seconds, and a failed pod can be replaced within one."""
    task, _ = pair
    return task.live, task.attempt or 0, task.created, task.succeeded


def _identity(task: Task, pod: Pod) -> tuple[str, int | None]:
    """The annotation is the pod owner's to edit, so it may hold anything."""
    role, index = task.identity or ("", "")
    if role in roles.ROLES and re.fullmatch("[0-9]{1,9}", index):
        return role, int(index)
    return next((intent.role for intent in intents_of([pod])), roles.WORKER), None
