"""Decides what becomes of a batch of pods: a plan, by the gentlest means that works, or a wait."""

from collections.abc import Sequence

from webhook.model.resources import Resources, add
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.diagnosis import diagnose
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.inputs import Batch, Circumstances, Decision, Nodes, Preemption, PreemptionKind
from webhook.scheduling.planner.migration import plan_migration
from webhook.scheduling.planner.preemption import could_preempt, displace, preempt
from webhook.scheduling.planner.task_groups import TaskGroups

_PREEMPTION_IS_OFF = "preemption is turned off (the chart's scheduler.preemption)"


def decide(batch: Batch, given: Circumstances) -> Decision:
    snapshot, cache = given.snapshot, given.snapshot.cache
    required = [*batch.required, *batch.futures]
    everyone = [*required, *batch.optional]
    problem = FitProblem(cache, [*everyone, *batch.expected], given.placed, given.filter_results)

    # 1. Capacity that is being cleared for these pods, or is reserved for them.
    if decision := _resumed(problem, everyone, given) or _on_reserved_node(problem, everyone, given):
        return decision
    # 2. Free capacity. The pods to come count, or the first would settle the job in the smallest domain that holds it.
    if nodes := problem.place([*everyone, *batch.expected], snapshot):
        is_hidden = given.vacated_node in nodes.values() and not cache.settings.dedicated  # by its own guard pod
        handover = Preemption(PreemptionKind.HANDOVER, ()) if is_hidden else None
        return Decision({pod.uid: nodes[pod.uid] for pod in everyone}, handover)
    if batch.regrouped and (nodes := _beside_old_pods(problem, everyone, batch.regrouped, snapshot)):
        return Decision(nodes)
    extra = [*batch.optional, *batch.expected]
    if extra and (nodes := _as_many_as_fit(problem, required, extra, snapshot)):
        placed = {pod.uid: nodes[pod.uid] for pod in everyone if pod.uid in nodes}
        return Decision(placed, wait=diagnose(problem, everyone, snapshot) if len(placed) < len(everyone) else None)

    # 3. Capacity that terminating pods will free, and failing that, capacity that victims would.
    needed = required or batch.optional
    terminating = [pod for pod in cache.terminating.values() if cache.is_up(pod.node) and pod.uid not in cache.stuck]
    soon = problem.place(needed, snapshot.without(terminating)) if terminating else None
    is_off = cache.settings.no_preemption
    outranks = needed[0].job is not None and not is_off and all(map(cache.outranks_any, needed))
    preempting = min(pod.priority for pod in needed) if outranks else None
    is_beyond_preemption = outranks and problem.shortfall(needed, preempting) > 0
    if soon:
        taken = _after_terminating(problem, needed, terminating, given)
        # A restarted pod does not wait out its predecessor's grace period, whose capacity then becomes backup room.
        if taken is None and given.vacated_node:
            taken = _in_backup_room(problem, needed, given)
    else:
        taken = _with_victims(problem, needed, given, may_preempt=outranks and not is_beyond_preemption)
    if taken:
        return taken
    wait = diagnose(problem, needed, snapshot)
    if is_off and not soon and all(map(cache.outranks_any, needed)) and could_preempt(problem, needed, snapshot):
        wait = wait._replace(preemption_refusal=_PREEMPTION_IS_OFF)

    # 4. A wait. If only later groups' pods are in the way, their capacity is reserved for this one as they end.
    overtakers = list(given.overtakers())
    placeholders = cache.placeholders_on(cache.placeholders)
    shortfall = problem.shortfall(
        required, preempting, [*overtakers, *((p, p.node) for p in (*terminating, *placeholders))]
    )
    if not all(pod.spec.is_predictable or pod.spec.signature in given.filter_results for pod in batch.required):
        soon = None  # kube-scheduler never asks about a pod whose volume is missing, and that must not idle nodes
    elif soon is None and overtakers and not shortfall:
        soon = problem.place(needed, snapshot.without(terminating, overtakers))
    return Decision(
        wait=wait,
        starved_of=summed(needed, soon or {}),
        shortfall=shortfall,
        is_beyond_preemption=is_beyond_preemption and bool(required),  # one optional pod may still fit
    )


def _resumed(problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    """A preemption that has begun goes on if it can, so that its evictions are not wasted."""
    if given.begun is None:
        return None
    present = [victim for victim in given.begun.victims if problem.cache.is_bound(victim)]
    if any(victim.uid in problem.cache.stuck for victim in present):
        return None
    nodes = problem.place(pods, given.snapshot.without(present))
    return Decision(nodes, given.begun) if nodes else None


def _on_reserved_node(problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    if given.reserved_node is None:
        return None
    barred = {signature: set(nodes) - {given.reserved_node} for signature, nodes in problem.allowed.items()}
    if nodes := problem.place(pods, given.snapshot, barred=barred):
        return Decision(nodes, Preemption(PreemptionKind.HANDOVER, ()))
    placeholders = problem.cache.placeholders_on([given.reserved_node])
    found = displace(problem, pods, given.snapshot, placeholders, barred)
    return Decision(found.nodes, Preemption(PreemptionKind.HANDOVER, found.victims)) if found else None


def _beside_old_pods(
    problem: FitProblem, pods: Sequence[PodInfo], regrouped: Sequence[tuple[PodInfo, str]], snapshot: Snapshot
) -> Nodes | None:
    """In the domain that has most of the group's old pods, as each of those frees a node for its replacement."""
    old = TaskGroups(problem.cache.topology, pods, regrouped)
    barred = {
        pod.spec.signature: problem.allowed[pod.spec.signature].difference(old.nodes_for([pod]) or ())
        for pod in pods
        if old.pinned_domain(pod)
    }
    return problem.place(pods, snapshot, barred=barred) if barred else None


def _after_terminating(
    problem: FitProblem, pods: Sequence[PodInfo], terminating: Sequence[PodInfo], given: Circumstances
) -> Decision | None:
    """Treats terminating pods that we could have evicted as our victims: we may have evicted them before a restart."""
    if pods[0].job:
        priority = min(pod.priority for pod in pods)
        may_preempt = given.may_preempt and all(pod.spec.preempts for pod in pods)
        may_preempt = may_preempt and not problem.cache.settings.no_preemption
        kind, victims = PreemptionKind.PRIORITY, [pod for pod in terminating if may_preempt and pod.priority < priority]
    else:
        moved = (pod for pod in terminating if pod.uid in given.being_moved and pods[0].spec.intent.bounds)
        kind, victims = PreemptionKind.HANDOVER, [pod for pod in moved if pod.namespace == pods[0].namespace]
    found = displace(problem, pods, given.snapshot, victims)
    return Decision(found.nodes, Preemption(kind, found.victims, is_ours=False)) if found else None


def _with_victims(
    problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances, *, may_preempt: bool
) -> Decision | None:
    """Placeholders go first, then pods of lower priority, then pods that can be moved."""
    is_delay_bound = any(pod.spec.intent.bounds for pod in pods)
    # Other pods preempt a placeholder as they do any pod, in the order of priority.
    if (is_delay_bound or problem.cache.settings.no_preemption) and (taken := _in_backup_room(problem, pods, given)):
        return taken
    if may_preempt and given.may_preempt and (found := preempt(problem, pods, given)):
        return Decision(found.nodes, Preemption(PreemptionKind.PRIORITY, found.victims))
    if not given.may_move or not is_delay_bound or pods[0].job:
        return None
    migration = plan_migration(
        problem, pods[0], given.snapshot.sparing(given.backup_room_of_others()), given.lately_moved
    )
    if migration is None:
        return None
    victims = (*(victim for victim, _ in migration.moves), *migration.placeholders)
    return Decision({pods[0].uid: migration.node}, Preemption(PreemptionKind.HANDOVER, victims, migration.moves))


def _in_backup_room(problem: FitProblem, pods: Sequence[PodInfo], given: Circumstances) -> Decision | None:
    placeholders = problem.cache.placeholders_on(problem.cache.placeholders)
    if not placeholders:
        return None
    found = displace(problem, pods, given.snapshot.sparing(given.backup_room_of_others()), placeholders)
    return Decision(found.nodes, Preemption(PreemptionKind.HANDOVER, found.victims)) if found else None


def _as_many_as_fit(
    problem: FitProblem, required: list[PodInfo], optional: list[PodInfo], snapshot: Snapshot
) -> Nodes | None:
    best = problem.place(required, snapshot) if required else {}
    if best is None:
        return None
    chosen = list(required)
    for signature in dict.fromkeys(pod.spec.signature for pod in optional):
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
    for pod in pods:
        if pod.uid in nodes:
            add(by_node.setdefault(nodes[pod.uid], {}), pod.request)
    return dict(by_node)
