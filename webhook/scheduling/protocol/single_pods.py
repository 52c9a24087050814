"""Nodes and victims for a pod that has no job. kube-scheduler chooses among them, so its own scoring has a say."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.fit import FitProblem
from webhook.scheduling.planner.preemption import is_daemon, is_exempt, other_victims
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
    if contested.isdisjoint(passed):
        return FilterResponse(passed, refused), None
    # Where capacity is reserved for others, the next pod must see this one. So such a node is passed alone, or not.
    best = min(passed, key=lambda node: (problem.penalty(node), node in contested, node))
    chosen = {best} if best in contested else set(passed) - contested
    refused |= {node: Reason.PlannedElsewhere for node in passed if node not in chosen}
    return FilterResponse([node for node in passed if node in chosen], refused), best if best in contested else None


def choose_victims(snapshot: Snapshot, pod: PodInfo, offered: Mapping[str, Victims]) -> Choice | None:
    """One node is chosen here, as kube-scheduler would choose it, so that it can be reserved and guarded."""
    cache, contested, choices = snapshot.cache, snapshot.contested, []
    for node in FitProblem(cache, [pod]).permitted(pod, frozenset(offered)):
        offer = offered[node]
        victims = tuple(other for other in cache.usage.bound(node) if other.uid in offer.uids)
        if others := other_victims(pod, node, victims, snapshot):
            victims, offer = others, Victims(tuple(victim.uid for victim in others), 0)
        if not offer.uids or any(is_exempt(cache, victim) for victim in victims):
            continue
        if node not in contested or snapshot.without(victims).has_capacity(pod, node):
            choices.append(Choice(node, victims, offer))
    return min(choices, key=_harm, default=None)


def _harm(choice: Choice) -> tuple[int, bool, int, int, str]:
    priority = max((victim.priority for victim in choice.victims), default=0)
    has_daemon = any(map(is_daemon, choice.victims))
    return choice.offer.budget_violations, has_daemon, priority, len(choice.victims), choice.node
