"""Decides what becomes of a group that is ready: a plan, by the gentlest means that works, or a wait."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field

from webhook.model.resources import Resources, add
from webhook.model.workloads import Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.diagnosis import explain
from webhook.scheduling.planner.fit import FitProblem, Nodes
from webhook.scheduling.planner.migration import plan_migration
from webhook.scheduling.planner.preemption import displace, preempt
from webhook.scheduling.podgroup.group import PodGroup, Preemption, PreemptionKind
from webhook.scheduling.podgroup.members import Batch
from webhook.scheduling.waits import Wait


@dataclass(frozen=True)
class Circumstances:
    snapshot: Snapshot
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
    preemption: Preemption | None = None
    wait: Wait | None = None  # for the pods that have no node
    claim: dict[str, Resources] = field(default_factory=dict)


def decide(group: PodGroup, batch: Batch, given: Circumstances) -> Decision:
    snapshot = given.snapshot
    required = [*batch.required, *batch.futures]
    everyone = [*required, *batch.optional]
    problem = FitProblem(snapshot.cache, [*everyone, *batch.expected], group.placed, group.filter_results)

    if decision := _resumed(group, problem, everyone, snapshot) or _at_spot(problem, everyone, given):
        return decision
    if nodes := problem.place([*everyone, *batch.expected], snapshot):
        return Decision({pod.uid: nodes[pod.uid] for pod in everyone})
    # The pods to come count too, or the first would settle the job in the smallest domain that holds it.
    if batch.optional and (nodes := _as_many_as_fit(problem, required, [*batch.optional, *batch.expected], snapshot)):
        placed = {pod.uid: nodes[pod.uid] for pod in everyone if pod.uid in nodes}
        return Decision(placed, wait=explain(problem, everyone, snapshot) if len(placed) < len(everyone) else None)

    needed = required or batch.optional
    terminating = [pod for pod in snapshot.cache.terminating.values() if snapshot.cache.is_up(pod.node)]
    terminating = [pod for pod in terminating if pod.uid not in snapshot.cache.stuck]
    soon = problem.place(needed, snapshot.without(terminating)) if terminating else None
    decision = (
        _awaited(group, problem, needed, terminating, given) if soon else _by_taking(group, problem, needed, given)
    )
    if decision:
        return decision
    # kube-scheduler never asks about a pod whose volume is missing, say. That must not idle the cluster.
    if not all(pod.spec.is_predictable or pod.spec.signature in group.filter_results for pod in batch.required):
        return Decision(wait=explain(problem, needed, snapshot))
    if soon is None and (overtakers := list(given.overtakers())):
        soon = problem.place(needed, snapshot.without(terminating, overtakers))
    return Decision(wait=explain(problem, needed, snapshot), claim=summed(needed, soon or {}))


def _resumed(group: PodGroup, problem: FitProblem, pods: Sequence[PodInfo], snapshot: Snapshot) -> Decision | None:
    """A takeover that has begun goes on if it can, so that its evictions are not wasted."""
    preemption = group.preemption
    if preemption is None:
        return None
    present = [victim for victim in preemption.victims if victim.uid in snapshot.cache.bound_in(victim.namespace)]
    goes_on = preemption.has_begun(snapshot.cache.is_staying) and snapshot.cache.stuck.isdisjoint(
        pod.uid for pod in present
    )
    nodes = problem.place(pods, snapshot.without(present)) if goes_on else None
    return Decision(nodes, preemption) if nodes else None


def _at_spot(problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    if given.spot is None:
        return None
    barred = {signature: set(nodes) - {given.spot} for signature, nodes in problem.allowed.items()}
    if nodes := problem.place(pods, given.snapshot, barred=barred):
        return Decision(nodes, Preemption(PreemptionKind.HANDOVER, ()))
    placeholders = list(problem.cache.placeholders.get(given.spot, {}).values())
    found = displace(problem, pods, given.snapshot, placeholders, barred)
    return Decision(found[0], Preemption(PreemptionKind.HANDOVER, found[1])) if found else None


def _awaited(
    group: PodGroup, problem: FitProblem, pods: Sequence[PodInfo], terminating: Sequence[PodInfo], given: Circumstances
) -> Decision | None:
    """Room that is being left is guarded if we could have had it cleared, as an earlier extender may have."""
    if group.is_job:
        priority = min(pod.priority for pod in pods)
        may_preempt = given.may_preempt and all(pod.spec.preempts for pod in pods)
        means, victims = (
            PreemptionKind.PRIORITY,
            [pod for pod in terminating if may_preempt and pod.priority < priority],
        )
    else:
        moved = (pod for pod in terminating if pod.uid in given.being_moved and pods[0].spec.intent.bounds)
        means, victims = PreemptionKind.HANDOVER, [pod for pod in moved if pod.namespace == pods[0].namespace]
    found = displace(problem, pods, given.snapshot, victims)
    return Decision(found[0], Preemption(means, found[1], is_ours=False)) if found else None


def _by_taking(group: PodGroup, problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    cache, snapshot = problem.cache, given.snapshot
    delay_bound = any(pod.spec.intent.bounds for pod in pods)
    placeholders = [pod for on_node in cache.placeholders.values() for pod in on_node.values()] if delay_bound else []
    if found := displace(problem, pods, snapshot, placeholders):
        return Decision(found[0], Preemption(PreemptionKind.HANDOVER, found[1]))
    may_preempt = given.may_preempt and group.is_job and all(map(cache.outranks_any, pods))
    if may_preempt and (found := preempt(problem, pods, snapshot, given.others_victims())):
        return Decision(found[0], Preemption(PreemptionKind.PRIORITY, found[1]))
    if (
        given.may_move
        and delay_bound
        and not group.is_job
        and (room := plan_migration(problem, pods[0], snapshot, given.resting))
    ):
        victims = (*(victim for victim, _ in room.moves), *room.placeholders)
        return Decision({pods[0].uid: room.node}, Preemption(PreemptionKind.HANDOVER, victims, room.moves))
    return None


def _as_many_as_fit(
    problem: FitProblem, required: list[PodInfo], optional: list[PodInfo], snapshot: Snapshot
) -> Nodes | None:
    best = problem.place(required, snapshot) if required else {}
    chosen = list(required)
    for signature in dict.fromkeys(pod.spec.signature for pod in optional) if best is not None else ():
        alike = [pod for pod in optional if pod.spec.signature == signature]
        fits, too_many = 0, len(alike) + 1
        while too_many - fits > 1:
            middle = (fits + too_many) // 2
            if nodes := problem.place([*chosen, *alike[:middle]], snapshot):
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
