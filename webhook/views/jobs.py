"""Each job with its tasks: how far it has come, where it lies, and whether its TF_CONFIG still holds."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from math import isfinite

from webhook.inspection.state import ClusterState
from webhook.model import keys, roles
from webhook.model.intent import Intent, intent_of
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import Condition
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.workloads import CONTROLLERS, JobKey, Ref, Workload
from webhook.placement.distances import diameter
from webhook.training.assembly import Conflict, Unsettled, assemble
from webhook.training.members import valid_members
from webhook.training.reachability import service_faults
from webhook.training.runs import current_run
from webhook.training.tasks import Task, due, stranded, task_of
from webhook.training.tf_config import TaskCluster
from webhook.views.pod_rows import PodRow, pod_row
from webhook.views.view import View
from webhook.views.words import bound_text, natural

_DOMAIN = re.compile(r'\.svc\.([a-z0-9.-]+):[0-9]+"')


class TaskView(View, frozen=True):
    role: str
    index: int | None
    address: str | None
    ready: bool
    tf_config: str | None  # Current, OutOfDate or Missing; None unless its pod is past the gate and has not ended
    pod: PodRow | None


class RoleView(View, frozen=True):
    role: str
    desired: int
    ready: int


class JobView(View, frozen=True):
    namespace: str
    name: str
    state: str
    reason: str | None
    desired: int
    ready: int
    roles: list[RoleView]
    within: list[str]
    max_delay: list[str]
    domains: dict[str, list[str]]  # by level, coarse to fine
    worst_delay_ms: float | None
    tf_config: str | None
    tf_config_reason: str | None
    workloads: list[str]
    created: datetime | None
    tasks: list[TaskView]


def jobs(snapshot: ClusterState) -> list[JobView]:
    workloads: defaultdict[JobKey, list[Workload]] = defaultdict(list)
    pods: defaultdict[JobKey, list[tuple[Task, ListedPod]]] = defaultdict(list)
    for workload in snapshot.workloads:
        if workload.job:
            workloads[workload.job].append(workload)
    for pod in snapshot.pods:
        if keys.JOB in pod.metadata.labels:
            task = task_of(pod)
            pods[task.job].append((task, pod))
            workloads[task.job] += [task.workload] if task.workload else []
    order = sorted(workloads, key=lambda key: (key.namespace, natural(key.name)))
    return [_Job(snapshot, key, workloads[key], pods[key]).view() for key in order]


def name_faults(snapshot: ClusterState, run: Sequence[Workload]) -> list[str]:
    """The faults of Services that keep a job's tasks from reaching each other, though the pods look healthy."""
    if sum(workload.size for workload in run) < 2:
        return []
    services = {(service.metadata.namespace, service.metadata.name): service for service in snapshot.services}
    return [f"{fault}." for fault in service_faults(run, services, has_all="Service" not in snapshot.unread)]


class _Job:
    def __init__(
        self, snapshot: ClusterState, key: JobKey, workloads: list[Workload], pods: list[tuple[Task, ListedPod]]
    ) -> None:
        self._snapshot, self._key = snapshot, key
        self._run = current_run(workloads)
        earlier = {workload.ref for workload in workloads if workload.finished} - {w.ref for w in self._run}
        self._pods = [(task, pod) for task, pod in pods if task.live or task.owner not in earlier]
        self._live = [pod for task, pod in pods if task.live]
        self._domain = _cluster_domain(snapshot, [pod for _, pod in pods])
        self._members = {member.ref: member for _, member in valid_members(self._run)}
        job = assemble(self._run, self._domain)
        unseen = not isinstance(job, TaskCluster) and snapshot.unread & {*CONTROLLERS, "Pod"}
        # None if the missing part of the job may be one that the user cannot read. The view then relies on the pods.
        self._job: TaskCluster | Unsettled | None = None if unseen else job

    def view(self) -> JobView:
        tasks = self._tasks()
        by_role = {role: [task for task in tasks if task.role == role] for role in roles.ROLES}
        intents = list(_intents([workload.template for workload in self._run] or self._live))
        declared = {role: count or 0 for intent in intents for role, count in intent.roles or ()}
        counts = [
            RoleView(role, max(len(own), declared.get(role, 0)), sum(task.ready for task in own))
            for role, own in by_role.items()
            if own or declared.get(role)
        ]
        nodes = sorted({pod.spec.node_name for pod in self._live} - {""})
        worst = diameter(self._snapshot.cache.delays, nodes) if nodes else None
        state, reason = self._state(tasks)
        notices = [notice for task, _ in self._pods if (notice := self._notice(task))]
        current = "Current" if any(task.tf_config for task in tasks) else None
        born = min([w.created for w in self._run] + [pod.metadata.created for _, pod in self._pods], default=None)
        return JobView(
            namespace=self._key.namespace,
            name=self._key.name,
            state=state,
            reason=reason,
            desired=sum(count.desired for count in counts),
            ready=sum(count.ready for count in counts),
            roles=counts,
            within=sorted({intent.within for intent in intents if intent.within}),
            max_delay=sorted({bound_text(bound) for intent in intents for bound in intent.bounds}),
            domains=self._domains(nodes),
            worst_delay_ms=None if worst is None else worst / 1000,
            tf_config=notices[0].reason if notices else current,
            tf_config_reason=notices[0].message if notices else None,
            workloads=[f"{workload.ref.kind}/{workload.ref.name}" for workload in self._run],
            created=datetime.fromtimestamp(born, UTC) if born is not None and isfinite(born) else None,
            tasks=tasks,
        )

    def _tasks(self) -> list[TaskView]:
        """One for each declared task, with its best pod, and one for each pod that is no declared task."""
        found: dict[tuple[Ref, int | None], TaskView] = {
            (member.ref, index): TaskView(member.role, index, member.address(index, self._domain), False, None, None)
            for member in self._members.values()
            for index in member.indexes
        }
        for task, pod in sorted(self._pods, key=lambda pair: (pair[0].live, pair[1].metadata.created)):
            member, index = self._members.get(task.owner), None
            with suppress(Refusal):
                index = member.index_of(task.ordinal) if member else None
            if member and index is not None:
                key, role, address = (member.ref, index), member.role, found[member.ref, index].address
            elif self._members and not task.live and self._job is not None:
                continue  # an ended pod that no workload declares
            else:
                (role, index), address = _identity(task, pod), None
                key = (task.ref, -1) if index is None else (task.owner, index)
            notice = self._notice(task)
            config = notice.reason if notice else "Current" if task.live and not task.gated else None
            found[key] = TaskView(role, index, address, task.live and pod.holds("Ready"), config, pod_row(pod))
        return sorted(found.values(), key=lambda task: (roles.ROLES.index(task.role), task.index or 0))

    def _notice(self, task: Task) -> Condition | None:
        """What the webhook says of a pod's TF_CONFIG, or would say if it were up."""
        member = self._members.get(task.owner)
        said = None if self._job is None else due(task, member, self._job) or stranded(task, member, self._job)
        if said is None and task.live and not isinstance(self._job, TaskCluster):
            said = task.condition
        return said if isinstance(said, Condition) and said.reason in ("Missing", "OutOfDate") else None

    def _state(self, tasks: Sequence[TaskView]) -> tuple[str, str | None]:
        if ending := self._ending():
            return ending
        if self._job is not None and not isinstance(self._job, TaskCluster):
            return "Invalid" if isinstance(self._job, Conflict) else "Incomplete", _sentence(self._job.message)
        if any(workload.suspended for workload in self._run):
            return "Suspended", None
        if not tasks:
            return "Stopped", "Its workloads are scaled to zero."
        unplaced = [pod for pod in self._live if not pod.spec.node_name]
        if unplaced:
            return "Waiting", next(filter(None, map(_wait, unplaced)), None)
        unready = [task for task in tasks if not task.ready and not (task.pod and task.pod.status == "Completed")]
        # A kubelet fails pods for too many reasons, such as OutOfcpu, to list them, so go by the phase.
        failed = {pod.metadata.name for _, pod in self._pods if pod.status.phase == "Failed"}
        if failing := [task for task in unready if task.pod and (task.pod.is_failing or task.pod.name in failed)]:
            return "Degraded", _why_unready(failing[0])
        if not self._live:
            return "Waiting", "It has no pod yet."
        if unready:
            return "Starting", _why_unready(unready[0])
        return "Running", next(iter(name_faults(self._snapshot, self._run)), None)

    def _ending(self) -> tuple[str, str | None] | None:
        if not self._run and self._job is not None:
            return "Terminating" if not self._live else "Incomplete", "It has no workload."
        failures = self._snapshot.failures
        if failed := next((w.ref for w in self._run if w.finished and w.ref in failures), None):
            return "Failed", f"{failed} failed: {failures[failed]}"
        # Parameter servers, and often an evaluator, run until they are deleted.
        helpers = {ref for ref, member in self._members.items() if member.role in (roles.PS, roles.EVALUATOR)}
        training = [workload for workload in self._run if workload.ref not in helpers]
        if training and all(workload.finished for workload in training):
            left = [str(workload.ref) for workload in self._run if not workload.finished]
            return "Succeeded", f"Still running: {', '.join(left)}." if left else None
        return None

    def _domains(self, nodes: Sequence[str]) -> dict[str, list[str]]:
        """A level counts only if every one of the nodes has it."""
        topology, spanned = self._snapshot.cache.topology, {}
        for level in topology.levels[:-1]:
            paths = [topology.domains(level).get(node) for node in nodes]
            if nodes and all(paths):
                spanned[level] = sorted({"/".join(path or ()) for path in paths}, key=natural)
        return spanned | ({"node": sorted(nodes, key=natural)} if nodes else {})


def _cluster_domain(snapshot: ClusterState, pods: Sequence[ListedPod]) -> str:
    """A user who may not read the webhook's settings can still see the domain in a pod's TF_CONFIG."""
    if snapshot.installation.cluster_domain is not None:
        return snapshot.installation.cluster_domain
    for pod in sorted(pods, key=lambda pod: -pod.metadata.created):
        if keys.CLUSTER_DIGEST in pod.metadata.annotations:
            values = [found.value for container in pod.spec.containers if (found := container.variable("TF_CONFIG"))]
            if text := pod.metadata.annotations.get(keys.TF_CONFIG, "") + "".join(values):
                return match[1] if (match := _DOMAIN.search(text)) else ""
    return ""


def _intents(pods: Sequence[Pod]) -> Iterator[Intent]:
    for pod in pods:
        with suppress(Refusal):
            yield intent_of(pod)


def _identity(task: Task, pod: Pod) -> tuple[str, int | None]:
    """The annotation is the pod owner's to edit, so it may hold anything."""
    role, index = task.identity or ("", "")
    if role in roles.ROLES and re.fullmatch("[0-9]{1,9}", index):
        return role, int(index)
    return next((intent.role for intent in _intents([pod])), roles.WORKER), None


def _wait(pod: Pod) -> str | None:
    said = (pod.condition(kind) for kind in (keys.PLACEMENT_CONDITION, keys.TF_CONFIG_CONDITION, "PodScheduled"))
    return next((condition.message for condition in said if condition and condition.status == "False"), None)


def _why_unready(task: TaskView) -> str:
    name = task.role if task.index is None else f"{task.role} {task.index}"
    return f"Task {name} is not ready: {task.pod.status}." if task.pod else f"Task {name} has no pod yet."


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:]}."
