"""A job's workloads and pods, gathered from a cluster's state."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.framework import LEADER_HOST
from webhook.model.layout import Layout
from webhook.model.listed_pods import ListedPod
from webhook.model.meta import Condition
from webhook.model.pods import Pod
from webhook.model.resources import Resources, add, total
from webhook.model.workloads import CONTROLLERS, JobKey, Ref, Workload, job_of
from webhook.scheduling.podgroup.group import PodGroup
from webhook.training.assembly import Unsettled, assemble
from webhook.training.lifecycle import has_lifecycle, steps_for
from webhook.training.members import valid_members
from webhook.training.observed import ObservedJob
from webhook.training.runs import current_run
from webhook.training.tasks import Task, task_of
from webhook.views.words import natural

_DOMAIN = re.compile(r"\.svc\.([a-z0-9.-]+)")


class Job:
    def __init__(
        self, snapshot: ClusterState, key: JobKey, workloads: list[Workload], pods: list[tuple[Task, ListedPod]]
    ) -> None:
        self.snapshot, self.key = snapshot, key
        self.run = current_run(workloads)
        self.earlier = {workload.ref for workload in workloads if workload.finished} - {w.ref for w in self.run}
        self.pods = [(task, pod) for task, pod in pods if task.live or task.owner not in self.earlier]
        self.live = [pod for task, pod in pods if task.live]
        self.domain = _cluster_domain(snapshot, [pod for _, pod in pods])
        self.members = {member.ref: member for _, member in valid_members(self.run)}
        cluster = assemble(self.run, self.domain)
        unseen = not isinstance(cluster, Layout) and snapshot.unread & {*CONTROLLERS, "Pod"}
        # None if the missing part of the job may be one that the user cannot read. The view then relies on the pods.
        self.cluster: Layout | Unsettled | None = None if unseen else cluster
        observed = ObservedJob(self.run, [task for task, _ in pods], snapshot.cache.down.__contains__, snapshot.now)
        self.observed = observed if has_lifecycle(observed, cluster) else None

    @cached_property
    def group(self) -> PodGroup:
        """As the extender has it, but for its plan."""
        group = PodGroup(self.key, 0, self.snapshot.cache.reservations)
        for _, pod in self.pods:
            if not pod.finished and (info := self.snapshot.info_of(pod)) and info.scheduling:
                group.set_pod(info, now=0)
        for workload in self.run:
            group.set_workload(workload)
        return group

    @cached_property
    def hold(self) -> Condition | None:
        """Why the webhook lifts none of its gates, if that is because the job restarts or has ended."""
        steps = steps_for(self.observed) if self.observed else None
        # The gates are also held for a moment while the first attempt is recorded.
        return steps.hold if steps and not (steps.is_new and steps.status.tasks and not steps.status.ending) else None

    @property
    def templates(self) -> Sequence[Pod]:
        return [workload.template for workload in self.run] or self.live

    @cached_property
    def priority(self) -> int | None:
        """Only a pod has the figure. None if there is no pod, and the user may not read the PriorityClass."""
        if pods := self.live or [pod for _, pod in self.pods]:
            return max(pod.spec.priority for pod in pods)
        values = [self.snapshot.priorities.get(template.spec.priority_class_name) for template in self.templates]
        return max((value for value in values if value is not None), default=None)

    @cached_property
    def holding(self) -> dict[Ref, dict[str, int]]:
        """What each workload's pods take on their nodes."""
        amounts: dict[Ref, dict[str, int]] = {}
        for task, pod in self.pods:
            if task.node and not task.finished:
                add(amounts.setdefault(task.owner, {}), self._request(pod))
        return amounts

    @cached_property
    def requests(self) -> Resources:
        """What all of its tasks take together."""
        if not self.run:
            return total(map(self._request, self.live))
        return self._amount({workload.ref: workload.size for workload in self.run})

    @cached_property
    def lacking(self) -> Resources:
        """What the tasks that have no node need. Its `pods` is their number."""
        counts = Counter({workload.ref: workload.wanted for workload in self.run})
        counts.subtract(task.owner for task, _ in self.pods if task.live and task.node)
        unplaced = Counter(task.owner for task, _ in self.pods if task.live and not task.node)
        return self._amount(counts | unplaced)

    @cached_property
    def short(self) -> list[Workload]:
        """The workloads that lack pods."""
        live = Counter(task.owner for task, _ in self.pods if task.live)
        return [workload for workload in self.run if live[workload.ref] < workload.wanted and not workload.suspended]

    def _amount(self, counts: dict[Ref, int]) -> Resources:
        """A pod shows what admission adds to a template, such as a sidecar."""
        samples: dict[Ref, Pod] = {workload.ref: workload.template for workload in self.run}
        samples |= {task.owner: pod for task, pod in self.pods if task.live}
        amount: dict[str, int] = {}
        for ref, count in counts.items():
            if count:
                add(amount, self._request(samples[ref]), count)
        return amount

    def _request(self, pod: Pod) -> Resources:
        return self.snapshot.request_of(pod, self.key.namespace)


def gather(snapshot: ClusterState, only: JobKey | None = None) -> list[Job]:
    """By namespace and name, and then oldest first."""
    workloads: defaultdict[JobKey, list[Workload]] = defaultdict(list)
    pods: defaultdict[JobKey, list[tuple[Task, ListedPod]]] = defaultdict(list)
    for workload in snapshot.workloads:
        if workload.job:
            workloads[workload.job].append(workload)
    for pod in snapshot.pods:
        if (job := job_of(pod.metadata)) and only in (None, job):
            task = task_of(pod)
            pods[task.job].append((task, pod))
            workloads[task.job] += [task.workload] if task.workload else []

    def order(key: JobKey) -> tuple[object, ...]:
        return key.namespace, natural(key.name), min((each.created for each in workloads[key]), default=0.0), key

    chosen = [key for key in workloads if only in (None, key)]
    return [Job(snapshot, key, workloads[key], pods[key]) for key in sorted(chosen, key=order)]


def _cluster_domain(snapshot: ClusterState, pods: Sequence[ListedPod]) -> str:
    """A user who may not read the webhook's settings can still see the domain in a pod's variables."""
    if snapshot.installation.cluster_domain is not None:
        return snapshot.installation.cluster_domain
    for pod in sorted(pods, key=lambda pod: -pod.metadata.created):
        if keys.CLUSTER_DIGEST in pod.metadata.annotations:
            values = [pod.metadata.annotations.get(key, "") for key in (keys.TF_CONFIG, LEADER_HOST.annotation)]
            for container in pod.spec.containers:
                values += [each.value for each in container.env if each.name in ("TF_CONFIG", "JOB_LEADER")]
            if text := " ".join(values).strip():
                return match[1] if (match := _DOMAIN.search(text)) else ""
    return ""
