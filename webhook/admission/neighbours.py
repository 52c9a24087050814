"""Kueue and Kubernetes' own PodGroups, which can also choose a pod's node.

A conflict with them is told to the user at apply. It is never a reason to refuse a controller: a pod with a hard rule
goes to closeknit's scheduler whoever else has a say, and waits there if the rule cannot be kept.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Protocol

from webhook.cluster.client import ApiError
from webhook.model import keys, kueue
from webhook.model.intent import all_or_nothing
from webhook.model.manifests import Applied
from webhook.model.native_groups import GroupSpec, NativeGroup
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.workloads import Workload

log = logging.getLogger(__name__)


class Neighbours(Protocol):
    def assigns_topology(self, namespace: str, queue: str) -> bool: ...

    def pod_group(self, namespace: str, name: str) -> NativeGroup | None: ...

    def scheduler_of_group(self, namespace: str, name: str) -> str | None: ...


def stays_with_queue(workload: Workload, neighbours: Neighbours) -> bool:
    """closeknit plans an OrderedReady StatefulSet from its first pod, which Kueue's topology ties to one node."""
    return workload.ordered and neighbours.assigns_topology(workload.ref.namespace, workload.queue)


def stays_with_group(pod: Pod, neighbours: Neighbours) -> bool:
    """Whether a pod is left to the scheduler that it names, for its PodGroup's sake."""
    namespace, name, owner = pod.metadata.namespace, pod.spec.pod_group_name, pod.metadata.controller
    if not name:
        return False
    group = neighbours.pod_group(namespace, name)
    # Kubernetes refuses a group whose pods differ in scheduler, so the first pod decides for the rest.
    # A Job makes its own group before its first pod, and shares it with nobody.
    is_own = group and owner and any(other.uid == owner.uid for other in group.metadata.owner_references)
    if not is_own and (scheduler := neighbours.scheduler_of_group(namespace, name)):
        return scheduler != keys.SCHEDULER
    return group is not None and group.spec.has_topology


def asked_of(applied: Applied) -> object:
    """What a workload asks of the neighbours. An update that changes none of it is not checked again."""
    template = applied.workload.template
    return _queue(applied), template.spec.pod_group_name, _asks_kueue(template)


def check_neighbours(applied: Applied, rules: Sequence[str], neighbours: Neighbours | None) -> Iterator[str]:
    """Yields warnings. `rules` are the hard ones. With no `neighbours`, only the manifest itself is read."""
    workload = applied.workload
    if rules and _asks_kueue(workload.template):
        raise _conflict(rules, "Kueue places the pod by topology")
    if workload.native_group:
        yield from _check_group(workload, "the Job's spec.scheduling", workload.native_group, rules)
    if neighbours is None:
        return
    try:
        yield from _check_named_group(workload, rules, neighbours)
        yield from _check_queue(applied, rules, neighbours)
    except ApiError as error:
        log.warning("could not read the queue or the PodGroup of %s: %s", workload.ref, error)
        yield f"closeknit could not check whether Kueue or a PodGroup places these pods by topology: {error}"


def queued_apart(own: Sequence[Workload], run: Sequence[Workload]) -> list[str]:
    """Kueue admits a JobSet or a LeaderWorkerSet's group as one, and any other workload by itself."""
    refs = {workload.ref for workload in own}
    other = next((each for each in run if each.queue and each.ref not in refs and not each.replica), None)
    if other is None or not own[0].queue:
        return []
    return [
        f"Kueue admits {own[0].ref} and {other.ref} separately, so one can hold the quota that the other waits for: "
        f"make the job one JobSet, or keep the label {kueue.QUEUE_NAME} on only one of its workloads"
    ]


def _check_named_group(workload: Workload, rules: Sequence[str], neighbours: Neighbours) -> Iterator[str]:
    namespace, name = workload.ref.namespace, workload.template.spec.pod_group_name
    if not name:
        return
    who, group = f"PodGroup {quoted(name)}", neighbours.pod_group(namespace, name)
    if group is None:
        yield f"{who} does not exist yet, so closeknit cannot tell whether it has a topology: create it first"
    else:
        yield from _check_group(workload, who, group.spec, rules)
    is_left = group is not None and group.spec.has_topology
    scheduler = None if is_left else neighbours.scheduler_of_group(namespace, name)
    if scheduler not in (None, keys.SCHEDULER):
        outcome = "Kubernetes will schedule no more of them" if rules else "closeknit will not place these either"
        yield (
            f"{who} has pods of the scheduler {scheduler}, and all its pods must have the same one, so {outcome}: "
            f"give those pods schedulerName: {keys.SCHEDULER}, or use another PodGroup"
        )


def _check_group(workload: Workload, who: str, group: GroupSpec, rules: Sequence[str]) -> Iterator[str]:
    if group.has_topology and rules:
        raise _conflict(rules, f"{who} places the pod by topology")
    if group.has_topology:
        yield f"{who} places these pods by topology, so closeknit gives them only their variables"
    if workload.job is None or not group.min_count or all_or_nothing(workload.template) is False:
        return
    is_whole_job = not (
        keys.ROLES in workload.template.metadata.annotations or workload.replica or workload.is_in_group
    )
    if group.min_count < workload.size:
        yield f"{who} has minCount {group.min_count}, but its {workload.size} tasks need each other: make them equal"
    elif group.min_count > workload.size and is_whole_job and not group.has_topology:
        yield (
            f"{who} has minCount {group.min_count}, but the job has only {workload.size} of those pods: the others "
            f"need schedulerName: {keys.SCHEDULER}, because all of a PodGroup's pods must have the same scheduler"
        )


def _check_queue(applied: Applied, rules: Sequence[str], neighbours: Neighbours) -> Iterator[str]:
    """It warns and does not refuse, because the queue is someone else's and can change."""
    workload, queue = applied.workload, _queue(applied)
    if not queue or kueue.asks_for_topology(workload.template):
        return
    if not neighbours.assigns_topology(workload.ref.namespace, queue):
        return
    cause = f"Kueue will choose these pods' nodes, because every flavor of the queue {quoted(queue)} has a topologyName"
    effect = f"If its choice breaks {rules[0]}, they wait" if rules else "So closeknit will not choose them"
    yield f"{cause}. {effect}: use a queue that has a flavor with no topologyName"
    if rules and workload.ordered and workload.size > 1:
        yield "OrderedReady hangs when Kueue chooses each pod's node: set podManagementPolicy: Parallel"


def _conflict(rules: Sequence[str], cause: str) -> Refusal:
    return Refusal(f"{rules[0]} cannot be enforced, because {cause}: remove one or the other")


def _asks_kueue(template: Pod) -> bool:
    """Kueue adds such an annotation itself when it assigns a topology unasked."""
    return kueue.asks_for_topology(template) and not kueue.has_assigned_topology(template)


def _queue(applied: Applied) -> str:
    return kueue.queue_of(*applied.wrappers, applied.workload.template.metadata)
