"""Backup room and guards that keep a pod off a node. Its scheduler reports them only as a lack of capacity."""

from collections.abc import Iterable
from typing import NamedTuple

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.resources import less, total
from webhook.placement.pods import PodInfo
from webhook.views.explain.edits import edit
from webhook.views.held_room import holder_of
from webhook.views.obstacles import Holder
from webhook.views.shortage import shortage
from webhook.views.words import natural, some


class KeptOut(NamedTuple):
    message: str
    holders: list[Holder]
    changes: list[str]


def kept_out(snapshot: ClusterState, pod: Pod, info: PodInfo, nodes: Iterable[str]) -> KeptOut | None:
    """None unless the pod fits none of the nodes, and would fit one with no placeholder or guard on it."""
    cache = snapshot.cache
    preempting = None if pod.spec.preemption_policy == "Never" else info.priority

    def stays(other: PodInfo) -> bool:
        return preempting is None or other.priority >= preempting

    guards: dict[str, list[PodInfo]] = {}
    for other in snapshot.pod_infos:
        is_its_own = other.scheduler == pod.spec.scheduler_name and other.priority >= info.priority
        if is_its_own and not other.terminating and cache.is_ours(other, keys.GUARD):
            guards.setdefault(other.nominated, []).append(other)
    blocked = {}
    for node in sorted(nodes, key=natural):
        placeholders = list(filter(stays, cache.placeholders.get(node, {}).values()))
        clashing = {other.uid for other in cache.usage.clashing(info, node) if stays(other)}
        free = cache.usage.free(node, preempting)
        if not clashing and not shortage(info.request, less(free, total(g.request for g in guards.get(node, ())))):
            return None
        cleared = total([free, *(other.request for other in placeholders)])
        if not shortage(info.request, cleared) and clashing <= {other.uid for other in placeholders}:
            blocked[node] = placeholders if clashing or shortage(info.request, free) else []
    if not blocked:
        return None
    # Prefer a node with only a guard, which soon goes by itself, and then the backup room of the lowest priority.
    node = min(blocked, key=lambda node: (bool(blocked[node]), max((p.priority for p in blocked[node]), default=0)))
    if not blocked[node]:
        return KeptOut(
            f"Node {node} has capacity for it, but a guard pod holds it for a pod that closeknit expects there.",
            [_holder("a guard pod", guards[node], info, planned=True)],
            [
                "Wait: the guard pod is removed once that pod has its node, or the capacity is released. "
                f"{_how_to_list(snapshot)}"
            ],
        )
    return _by_backup_room(snapshot, info, node, blocked[node], may_preempt=preempting is not None)


def _by_backup_room(
    snapshot: ClusterState, pod: PodInfo, node: str, placeholders: list[PodInfo], *, may_preempt: bool
) -> KeptOut:
    holder = _holder(holder_of(snapshot, placeholders[0]), placeholders, pod, planned=False)
    priority = max(other.priority for other in placeholders)
    covered = some(sorted({holder_of(snapshot, other) for other in snapshot.pod_infos if _has_room(other, node)}))
    message = f"Node {node} would have capacity for it, but for backup room of priority {priority}"
    message += f" that is kept for {covered}." if covered else "."
    kind = "a PriorityClass" if may_preempt else "a PriorityClass that may preempt, and is"
    changes = [
        edit(pod, f"Give it {kind} above {priority}: it then takes that capacity. Its priority is {pod.priority}.")
    ]
    if covered:
        changes.append(f'Have that backup room released, with {keys.BACKUP}: "false" on the pods of {covered}.')
    return KeptOut(message, [holder], changes)


def _has_room(pod: PodInfo, node: str) -> bool:
    records = (pod.spec.backed_up, pod.spec.replacement) if pod.scheduling else ()
    return any(record and record.node == node for record in records)


def _holder(name: str, pods: list[PodInfo], waiting: PodInfo, *, planned: bool) -> Holder:
    amounts = total(other.request for other in pods)
    return Holder(name, planned, 1, {key: amounts[key] for key in amounts if key in waiting.request and key != "pods"})


def _how_to_list(snapshot: ClusterState) -> str:
    selector = f"{keys.COMPONENT}={keys.GUARD}"
    return f"To list guard pods: kubectl get pods -n {snapshot.settings.namespace} -o wide -l {selector}"
