"""The jobs that wait for nodes, in the order in which the extender takes them."""

from collections import Counter
from collections.abc import Hashable
from datetime import UTC, datetime
from math import isfinite

from webhook.inspection.state import ClusterState
from webhook.model.resources import gpus
from webhook.scheduling.podgroup.members import batch_of
from webhook.scheduling.waits import LACK_OF_CAPACITY, Wait
from webhook.views.groups import GroupRule, group_rules
from webhook.views.held_room import held_room
from webhook.views.jobs.members import Job, gather
from webhook.views.jobs.states import NO_POD, State, cause_of_wait, state_of
from webhook.views.jobs.tasks import intents_of, tasks_of
from webhook.views.obstacles import Holder, Obstacles
from webhook.views.pod_causes import Cause
from webhook.views.view import View
from webhook.views.words import some

_IN_LINE = ("Waiting", "Restarting")
_ASIDE = ("Suspended", "Incomplete", "Invalid")  # no free capacity would start these
_FOR_ROOM = tuple(reason.name for reason in LACK_OF_CAPACITY)


class QueuedJob(View, frozen=True):
    position: int | None  # from 1, among all the jobs that the user may read. None if it is not in line yet
    namespace: str
    name: str
    run: str | None
    unique_name: str
    priority: int | None
    created: datetime | None
    pods: int  # those that lack a node, which this and the next two are about
    gpus: int
    requests: dict[str, int]
    within: list[str]
    groups: list[GroupRule]
    reason: str
    message: str
    holders: list[Holder]


def queue(snapshot: ClusterState, namespace: str = "") -> list[QueuedJob]:
    """The positions count the jobs of other namespaces too."""
    states = ((job, state_of(job, tasks_of(job))) for job in gather(snapshot) if job.lacking)
    waiting = [(job, state) for job, state in states if state.name in (*_IN_LINE, *_ASIDE)]
    # The extender breaks a tie by which job it saw first, and that is stored nowhere.
    waiting.sort(key=lambda pair: (pair[1].name in _ASIDE, -(pair[0].priority or 0), pair[0].group.rank[1]))
    finder = _HolderFinder(snapshot)
    return [
        _entry(job, state, position, finder)
        for position, (job, state) in enumerate(waiting, 1)
        if namespace in ("", job.key.namespace)
    ]


class _HolderFinder:
    """A backlog is mostly jobs of a few shapes, and each search looks at every node."""

    def __init__(self, snapshot: ClusterState) -> None:
        self._snapshot = snapshot
        self._held = held_room(snapshot)
        self._found: dict[Hashable, list[Holder]] = {}

    def of(self, job: Job) -> list[Holder]:
        # Without every namespace's pods, nodes would look emptier than they are.
        if not self._snapshot.nodes or "Pod" in self._snapshot.unread:
            return []
        batch = batch_of(self._snapshot.cache, job.group)
        if isinstance(batch, Wait) or not batch.pods:
            return []
        pods, placed = [*batch.required, *batch.futures] or batch.optional[:1], job.group.placed
        is_plain = not placed and all(pod.spec.is_predictable and not pod.spec.intent.bounds for pod in pods)
        is_plain = is_plain and not any(pod.nominated or pod.host_anti_affinity for pod in pods)
        groups = tuple(Counter(pod.spec.task_group for pod in pods).values())
        shape = (tuple(pod.spec.signature for pod in pods), groups) if is_plain else job
        if shape not in self._found:
            self._found[shape] = Obstacles(self._snapshot, self._held, pods, placed).holders()
        return self._found[shape]


def _entry(job: Job, state: State, position: int, finder: _HolderFinder) -> QueuedJob:
    cause, since = _cause(job, state), job.group.rank[1]
    return QueuedJob(
        position=position if state.name in _IN_LINE else None,
        namespace=job.key.namespace,
        name=job.key.name,
        run=job.key.run or None,
        unique_name=job.snapshot.job_names[job.key],
        priority=job.priority,
        created=datetime.fromtimestamp(since, UTC) if isfinite(since) else None,
        pods=job.lacking["pods"],
        gpus=gpus(job.lacking),
        requests={name: units for name, units in job.lacking.items() if name != "pods"},
        within=sorted({intent.within for intent in intents_of(job.templates) if intent.within}),
        groups=group_rules(intents_of(job.templates)),
        reason=cause.reason,
        message=cause.message,
        holders=finder.of(job) if cause.reason in _FOR_ROOM else [],
    )


def _cause(job: Job, state: State) -> Cause:
    if state.name == "Suspended":
        return Cause(state.name, f"Suspended: {some(str(each.ref) for each in job.run if each.suspended)}.")
    if state.name != "Waiting":
        return Cause(state.name, state.reason or "")
    if cause := cause_of_wait(job):
        return Cause(cause.reason, state.reason or cause.message)
    if not job.live:
        return Cause(NO_POD, "It has no pod yet.")
    if any(pod.nominated or pod.spec.planned for pod in job.group.unbound.values()):
        return Cause("Planned", "Its nodes are chosen, and kube-scheduler is about to bind its pods.")
    return Cause("NotTried", "closeknit's scheduler has not tried its pods yet.")
