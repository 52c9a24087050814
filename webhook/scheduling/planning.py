"""Decides what becomes of a group that is ready: a plan, by the gentlest means that works, or a wait."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from webhook.model.resources import Resources, add
from webhook.model.workloads import Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.fitting import Fitting, Nodes
from webhook.scheduling.group import Group, Means, Takeover
from webhook.scheduling.moves import make_room
from webhook.scheduling.preemption import displace, preempt
from webhook.scheduling.readiness import Batch
from webhook.scheduling.shortfall import explain
from webhook.scheduling.view import View
from webhook.scheduling.waits import Wait


@dataclass(frozen=True)
class Circumstances:
    view: View
    spot: str | None = None  # the node that is kept for this pod
    may_preempt: bool = False
    may_move: bool = False
    being_moved: Collection[str] = ()
    resting: Collection[Ref] = ()
    overtakers: Callable[[], Iterable[tuple[PodInfo, str]]] = tuple  # pods that got room while this group waited
    others_victims: Callable[[], Sequence[PodInfo]] = tuple


@dataclass(frozen=True)
class Decision:
    nodes: Nodes = field(default_factory=dict)
    takeover: Takeover | None = None
    wait: Wait | None = None  # for the pods that have no node
    claim: dict[str, Resources] = field(default_factory=dict)


def decide(group: Group, batch: Batch, given: Circumstances) -> Decision:
    view = given.view
    required = [*batch.required, *batch.futures]
    everyone = [*required, *batch.optional]
    fitting = Fitting(view.site, [*everyone, *batch.expected], group.placed, group.evidence)

    if decision := _resumed(group, fitting, everyone, view) or _at_spot(fitting, everyone, given):
        return decision
    if nodes := fitting.place([*everyone, *batch.expected], view):
        return Decision({pod.uid: nodes[pod.uid] for pod in everyone})
    # The pods to come count too, or the first would settle the job in the smallest domain that holds it.
    if batch.optional and (nodes := _as_many_as_fit(fitting, required, [*batch.optional, *batch.expected], view)):
        placed = {pod.uid: nodes[pod.uid] for pod in everyone if pod.uid in nodes}
        return Decision(placed, wait=explain(fitting, everyone, view) if len(placed) < len(everyone) else None)

    needed = required or batch.optional
    leaving = [pod for pod in view.site.leaving.values() if view.site.is_up(pod.node)]
    leaving = [pod for pod in leaving if pod.uid not in view.site.stuck]
    soon = fitting.place(needed, view.without(leaving)) if leaving else None
    decision = _awaited(group, fitting, needed, leaving, given) if soon else _by_taking(group, fitting, needed, given)
    if decision:
        return decision
    # kube-scheduler never asks about a pod whose volume is missing, say. That must not idle the cluster.
    if not all(pod.asked.is_foreseeable or pod.asked.shape in group.evidence for pod in batch.required):
        return Decision(wait=explain(fitting, needed, view))
    if soon is None and (overtakers := list(given.overtakers())):
        soon = fitting.place(needed, view.without(leaving, overtakers))
    return Decision(wait=explain(fitting, needed, view), claim=summed(needed, soon or {}))


def _resumed(group: Group, fitting: Fitting, pods: Sequence[PodInfo], view: View) -> Decision | None:
    """A takeover that has begun goes on if it can, so that its evictions are not wasted."""
    takeover = group.takeover
    if takeover is None:
        return None
    present = [victim for victim in takeover.victims if victim.uid in view.site.bound_in(victim.namespace)]
    goes_on = takeover.has_begun(view.site.is_staying) and view.site.stuck.isdisjoint(pod.uid for pod in present)
    nodes = fitting.place(pods, view.without(present)) if goes_on else None
    return Decision(nodes, takeover) if nodes else None


def _at_spot(fitting: Fitting, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    if given.spot is None:
        return None
    barred = {shape: set(nodes) - {given.spot} for shape, nodes in fitting.allowed.items()}
    if nodes := fitting.place(pods, given.view, barred=barred):
        return Decision(nodes, Takeover(Means.HANDOVER, ()))
    placeholders = list(fitting.site.placeholders.get(given.spot, {}).values())
    found = displace(fitting, pods, given.view, placeholders, barred)
    return Decision(found[0], Takeover(Means.HANDOVER, found[1])) if found else None


def _awaited(
    group: Group, fitting: Fitting, pods: Sequence[PodInfo], leaving: Sequence[PodInfo], given: Circumstances
) -> Decision | None:
    """Room that is being left is guarded if we could have had it cleared, as an earlier extender may have."""
    if group.is_job:
        priority = min(pod.priority for pod in pods)
        may_preempt = given.may_preempt and all(pod.asked.preempts for pod in pods)
        means, victims = Means.PRIORITY, [pod for pod in leaving if may_preempt and pod.priority < priority]
    else:
        moved = (pod for pod in leaving if pod.uid in given.being_moved and pods[0].asked.intent.bounds)
        means, victims = Means.HANDOVER, [pod for pod in moved if pod.namespace == pods[0].namespace]
    found = displace(fitting, pods, given.view, victims)
    return Decision(found[0], Takeover(means, found[1], is_ours=False)) if found else None


def _by_taking(group: Group, fitting: Fitting, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    site, view = fitting.site, given.view
    delay_bound = any(pod.asked.intent.bounds for pod in pods)
    placeholders = [pod for on_node in site.placeholders.values() for pod in on_node.values()] if delay_bound else []
    if found := displace(fitting, pods, view, placeholders):
        return Decision(found[0], Takeover(Means.HANDOVER, found[1]))
    may_preempt = given.may_preempt and group.is_job and all(map(site.outranks_any, pods))
    if may_preempt and (found := preempt(fitting, pods, view, given.others_victims())):
        return Decision(found[0], Takeover(Means.PRIORITY, found[1]))
    if (
        given.may_move
        and delay_bound
        and not group.is_job
        and (room := make_room(fitting, pods[0], view, given.resting))
    ):
        victims = (*(victim for victim, _ in room.moves), *room.placeholders)
        return Decision({pods[0].uid: room.node}, Takeover(Means.HANDOVER, victims, room.moves))
    return None


def _as_many_as_fit(fitting: Fitting, required: list[PodInfo], optional: list[PodInfo], view: View) -> Nodes | None:
    best = fitting.place(required, view) if required else {}
    chosen = list(required)
    for shape in dict.fromkeys(pod.asked.shape for pod in optional) if best is not None else ():
        alike = [pod for pod in optional if pod.asked.shape == shape]
        fits, too_many = 0, len(alike) + 1
        while too_many - fits > 1:
            middle = (fits + too_many) // 2
            if nodes := fitting.place([*chosen, *alike[:middle]], view):
                best, fits = nodes, middle
            else:
                too_many = middle
        chosen += alike[:fits]
    return best


def summed(pods: Sequence[PodInfo], nodes: Nodes) -> dict[str, Resources]:
    by_node: dict[str, dict[str, int]] = {}
    for pod in filter(lambda pod: pod.uid in nodes, pods):
        add(by_node.setdefault(nodes[pod.uid], {}), pod.request)
    return dict(by_node)
