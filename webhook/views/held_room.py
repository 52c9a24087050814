"""Capacity that no bound pod uses, but that is held for pods to come, as far as the cluster's objects show it."""

import re
from collections import defaultdict
from typing import NamedTuple

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.resources import Resources, add, lacking, largest, less, total
from webhook.model.workloads import POD, JobKey
from webhook.placement.pods import PodInfo
from webhook.scheduling.podgroup.status import planned_node
from webhook.scheduling.waits import Reason

GUARDED = "a preemption or a restart"  # a guard does not say whom it is for
_AWAITED_NODE = re.compile(r"Planned on node (\S+)\.$")


class Hold(NamedTuple):
    holder: str
    request: Resources
    owner: JobKey | str | None = None  # the job, or the UID of a pod that has none. None for a guard


def holder_of(snapshot: ClusterState, pod: PodInfo) -> str:
    """The pod's job, or else its workload."""
    if snapshot.cache.is_ours(pod, keys.PLACEHOLDER):
        return "backup room"
    if pod.job:
        return f"job {snapshot.title_of(pod.job)}"
    return f"{'pod' if pod.owner.kind == POD else pod.owner.kind} {pod.namespace}/{pod.owner.name}"


def held_room(snapshot: ClusterState) -> dict[str, list[Hold]]:
    """By node. While victims are still there, only the part that is free already counts."""
    cache = snapshot.cache
    planned: defaultdict[str, list[Hold]] = defaultdict(list)
    guarded: defaultdict[str, dict[str, dict[str, int]]] = defaultdict(dict)
    for pod in snapshot.pod_infos:
        if pod.node or pod.terminating or pod.finished or (node := _node_held_for(pod)) not in cache.nodes:
            continue
        if cache.is_ours(pod, keys.GUARD):
            add(guarded[node].setdefault(pod.scheduler, {}), pod.request)
        else:
            planned[node].append(Hold(holder_of(snapshot, pod), pod.request, pod.job or pod.uid))
    held = {}
    for node in planned.keys() | guarded.keys():
        # Each other scheduler has a guard of its own for the same capacity, which the planned pods want too.
        beyond = lacking(largest(guarded[node].values()), total(hold.request for hold in planned[node]))
        if holds := _within(cache.usage.free(node), [*planned[node], Hold(GUARDED, beyond)]):
            held[node] = holds
    return held


def _node_held_for(pod: PodInfo) -> str:
    record = pod.scheduling.planned if pod.scheduling else None
    if record and record.reason == Reason.MakingRoom.name and (awaited := _AWAITED_NODE.search(record.message)):
        return awaited[1]
    return planned_node(record) or pod.nominated


def _within(free: Resources, holds: list[Hold]) -> list[Hold]:
    kept = []
    for hold in holds:
        part = {name: min(units, free[name]) for name, units in hold.request.items() if free.get(name, 0) > 0}
        if part and (part.keys() != {"pods"} or hold.request.keys() == {"pods"}):
            kept.append(hold._replace(request=part))
            free = less(free, part)
    return kept
