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
    resting: Collection[Ref] = ()
    overtakers: Callable[[], Iterable[tuple[PodInfo, str]]] = tuple  # pods that got room while this group waited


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
    for pods in ([*everyone, *batch.expected], everyone) if batch.expected else (everyone,):
        if nodes := fitting.place(pods, view):
            return Decision({pod.uid: nodes[pod.uid] for pod in everyone})
    if batch.optional and (nodes := _as_many_as_fit(fitting, required, batch.optional, view)):
        return Decision(nodes, wait=explain(fitting, everyone, view))

    needed = required or batch.optional
    leaving = [pod for pod in view.site.leaving.values() if view.site.is_up(pod.node)]
    soon = fitting.place(needed, view.without(leaving)) if leaving else None
    if soon is None and (decision := _by_taking(group, fitting, needed, given)):
        return decision
    if soon is None and (overtakers := list(given.overtakers())):
        soon = fitting.place(needed, view.without(leaving, overtakers))
    return Decision(wait=explain(fitting, needed, view), claim=_summed(needed, soon or {}))


def _resumed(group: Group, fitting: Fitting, pods: Sequence[PodInfo], view: View) -> Decision | None:
    """A takeover that has begun goes on if it can, so that its evictions are not wasted."""
    takeover = group.takeover
    if takeover is None:
        return None
    present = [victim for victim in takeover.victims if victim.uid in view.site.bound_in(victim.namespace)]
    nodes = fitting.place(pods, view.without(present)) if takeover.has_begun(view.site.is_staying) else None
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


def _by_taking(group: Group, fitting: Fitting, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    site, view = fitting.site, given.view
    delay_bound = any(pod.asked.intent.bounds for pod in pods)
    placeholders = [pod for on_node in site.placeholders.values() for pod in on_node.values()] if delay_bound else []
    if found := displace(fitting, pods, view, placeholders):
        return Decision(found[0], Takeover(Means.HANDOVER, found[1]))
    may_preempt = given.may_preempt and group.is_job and all(map(site.outranks_any, pods))
    if may_preempt and (found := preempt(fitting, pods, view)):
        return Decision(found[0], Takeover(Means.PRIORITY, found[1]))
    if (
        given.may_move
        and delay_bound
        and not group.is_job
        and (room := make_room(fitting, pods[0], view, given.resting))
    ):
        victims = tuple(victim for victim, _ in room.moves)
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


def _summed(pods: Sequence[PodInfo], nodes: Nodes) -> dict[str, Resources]:
    by_node: dict[str, dict[str, int]] = {}
    for pod in pods if nodes else ():
        add(by_node.setdefault(nodes[pod.uid], {}), pod.request)
    return dict(by_node)
