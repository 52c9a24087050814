"""Nodes and victims for a pod that has no job. kube-scheduler chooses among them, so its own scoring has a say."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from webhook.model.workloads import JobKey
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.budgets import Budgets, restarts_job
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.preemption import is_evictable, is_exempt
from webhook.scheduling.planner.sparing import cheapest_to_leave
from webhook.scheduling.planner.work import Costs, is_daemon, is_task
from webhook.scheduling.protocol.responses import FilterResponse, Victims
from webhook.scheduling.waits import Reason


class Choice(NamedTuple):
    node: str
    victims: tuple[PodInfo, ...]
    offer: Victims


def choose_node(snapshot: Snapshot, pod: PodInfo, nodes: Sequence[str]) -> tuple[FilterResponse, str | None]:
    """Passes every node that keeps the pod's rules. Also returns the node to assume, if the choice cannot be open."""
    problem, contested = FitProblem(snapshot.cache, [pod]), snapshot.contested
    permitted = problem.permitted(pod, frozenset(nodes))
    broken_rule = Reason.OutOfBounds if pod.spec.intent.bounds else Reason.NoNode
    refused = {node: broken_rule for node in nodes if node not in permitted}
    refused |= {node: Reason.RoomKept for node in contested & permitted if not snapshot.has_capacity(pod, node)}
    # kube-scheduler may see a task go before we do, and the task's capacity is for its replacement.
    for node in permitted - problem.slots(pod.spec.signature, snapshot).keys():
        tasks = [other for other in snapshot.cache.usage.bound(node) if other.job]
        if tasks and not snapshot.has_capacity(pod, node) and snapshot.without(tasks).has_capacity(pod, node):
            refused[node] = Reason.RoomKept
    passed = [node for node in nodes if node not in refused]
    preferences = problem.preferences
    most_kept = max(map(preferences.kept.__getitem__, passed), default=0) if preferences.kept else 0
    is_divided = 0 < most_kept < preferences.at_stake
    if contested.isdisjoint(passed) and not is_divided:
        return FilterResponse(passed, refused), None
    # The next pod must see this one where capacity is reserved for others, or where it must go to the dependents that
    # this one leaves out. So such a node is passed alone, or not at all.
    best = min(passed, key=lambda node: (problem.penalty(node), node in contested, node))
    is_assumed = is_divided or best in contested
    chosen = {best} if is_assumed else set(passed) - contested
    refused |= {node: Reason.PlannedElsewhere for node in passed if node not in chosen}
    return FilterResponse([node for node in passed if node in chosen], refused), best if is_assumed else None


def choose_victims(
    snapshot: Snapshot, pod: PodInfo, offered: Mapping[str, Victims], is_broken: Callable[[JobKey], bool]
) -> Choice | None:
    """One node is chosen here, so that it can be reserved and guarded: the one where the least work stops."""
    cache, contested, choices = snapshot.cache, snapshot.contested, []
    nodes = FitProblem(cache, [pod]).permitted(pod, frozenset(offered))
    costs = Costs(cache, (other for node in nodes for other in cache.usage.bound(node)), is_broken)
    budgets, doubtful = Budgets(cache), []

    def harm(choice: Choice) -> tuple[int, int, str]:
        return choice.offer.budget_violations, costs.of(choice.victims), choice.node

    for node in (node for node in nodes if offered[node].uids):
        offer = offered[node]
        own = Choice(node, tuple(other for other in cache.usage.bound(node) if other.uid in offer.uids), offer)
        has_exempt = any(is_exempt(cache, victim) for victim in own.victims)
        # kube-scheduler keeps a budget if it can, but does not know that a task may take its whole job with it.
        is_allowed = not has_exempt and not any(map(restarts_job, budgets.refused(own.victims)))
        if is_allowed and (node not in contested or snapshot.without(own.victims).has_capacity(pod, node)):
            choices.append(own)
        if has_exempt or any(is_task(victim) or is_daemon(victim) for victim in own.victims):
            doubtful.append(own)
    best = min(choices, key=harm, default=None)
    for own in doubtful:
        least = min(costs.of_unit[costs.unit[other.uid]] for other in cache.usage.bound(own.node))
        could_win = best is None or (0, least, own.node) < harm(best)
        if could_win and (other := _other_victims(snapshot, pod, own, costs, budgets)):
            best = min(best or other, other, key=harm)
    return best


def _other_victims(snapshot: Snapshot, pod: PodInfo, own: Choice, costs: Costs, budgets: Budgets) -> Choice | None:
    """Victims to take in place of kube-scheduler's, which knows nothing of jobs, DaemonSets or closeknit's servers."""
    cache, node = snapshot.cache, own.node
    lower = [other for other in cache.usage.bound(node) if other.priority < pod.priority]
    if len(lower) == len(own.victims) or not cache.is_predictable(pod):
        return None
    lower = [other for other in lower if is_evictable(cache, other) and not budgets.refused([other])]
    emptied = snapshot.without(lower)
    if not emptied.has_capacity(pod, node):
        return None
    victims = cheapest_to_leave([pod], lower, emptied.free(node), costs, costs.of_unit.__getitem__)
    if not victims or budgets.refused(victims):
        return None
    victims.sort(key=lambda victim: -victim.priority)
    return Choice(node, tuple(victims), Victims(tuple(victim.uid for victim in victims), 0))
