"""Chooses which pods must leave so that a whole group fits."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cache

from webhook.model.objects import DisruptionBudget
from webhook.model.resources import Resources, add, less, total
from webhook.placement.packing import slots
from webhook.placement.pods import PodInfo, Shape
from webhook.placement.rules.clashes import clash
from webhook.scheduling.fitting import Fitting, Nodes
from webhook.scheduling.site import Site
from webhook.scheduling.view import View

Displacement = tuple[Nodes, tuple[PodInfo, ...]]

_MAX_BUDGET_ROUNDS = 8


def preempt(fitting: Fitting, pods: Sequence[PodInfo], view: View, doomed: Sequence[PodInfo]) -> Displacement | None:
    """A DaemonSet's pod can run nowhere else, so it is taken only if no other pods will do.

    `doomed` are other groups' victims, which have the first call on their disruption budgets.
    """
    site, priority = fitting.site, min(pod.priority for pod in pods)
    lower = [
        other
        for node in frozenset().union(*fitting.allowed.values())
        for other in site.room.bound(node)
        if other.priority < priority and (other.job is None or other.job != pods[0].job) and is_evictable(site, other)
    ]
    others = [other for other in lower if not is_daemon(other)]
    found = _among(fitting, pods, view, others, doomed)
    return found if found or len(others) == len(lower) else _among(fitting, pods, view, lower, doomed)


def other_victims(pod: PodInfo, node: str, offered: Sequence[PodInfo], view: View) -> tuple[PodInfo, ...]:
    """For a lone pod: victims to take in place of kube-scheduler's, if it chose some that should be spared."""
    site = view.site
    if not any(is_daemon(other) or is_exempt(site, other) for other in offered) or not site.is_foreseeable(pod):
        return ()
    lower = [other for other in site.room.bound(node) if other.priority < pod.priority and is_evictable(site, other)]
    victims = _must_leave([pod], lower, view.without(lower).free(node))
    if not view.without(victims).has_room(pod, node) or exceeds_budget(site, victims):
        return ()
    return tuple(sorted(victims, key=lambda victim: -victim.priority))


def _among(
    fitting: Fitting, pods: Sequence[PodInfo], view: View, lower: Sequence[PodInfo], doomed: Sequence[PodInfo]
) -> Displacement | None:
    """Takes from the lowest priorities that suffice, and never past a disruption budget."""
    site = fitting.site
    barred = {
        shape: {node for node in seen.refused_even_emptied if not view.has_room(fitting.samples[shape], node)}
        for shape, seen in fitting.evidence.items()
        if shape in fitting.samples
    }

    @cache
    def up_to(highest: int, tasks: bool = True) -> Displacement | None:
        candidates = [o for o in lower if o.leaving or (o.priority <= highest and (tasks or o.job is None))]
        for _ in range(_MAX_BUDGET_ROUNDS):
            found = displace(fitting, pods, view, candidates, barred)
            protected = _past_budget(site, found[1], candidates, doomed) if found else None
            if not protected:
                return found
            candidates = [other for other in candidates if other.uid not in protected]
        return None

    tiers = sorted({other.priority for other in lower})
    if not tiers or up_to(tiers[-1]) is None:
        return None
    highest = tiers[bisect_left(tiers[:-1], True, key=lambda tier: up_to(tier) is not None)]
    found = up_to(highest)
    # Evicting one task stops a whole job, which is worse than a looser fit for this one.
    return (up_to(highest, tasks=False) or found) if found and any(victim.job for victim in found[1]) else found


def displace(
    fitting: Fitting,
    pods: Sequence[PodInfo],
    view: View,
    candidates: Sequence[PodInfo],
    barred: dict[Shape, set[str]] | None = None,
) -> Displacement | None:
    """Places the pods as if the candidates were gone, then spares all that can stay."""
    by_node: dict[str, list[PodInfo]] = {}
    for other in candidates:
        by_node.setdefault(other.node, []).append(other)
    emptied = view.without(candidates)

    def cost(node: str) -> int:
        incoming = [pods[-1]] * max(1, min(len(pods), slots(emptied.free(node), pods[-1].request)))
        return sum(_harm(victim) for victim in victims(incoming, node))

    def victims(incoming: Sequence[PodInfo], node: str) -> list[PodInfo]:
        return _must_leave(incoming, by_node[node], emptied.free(node)) if node in by_node else []

    nodes = fitting.place(pods, emptied, barred=barred, cost=cost) if candidates else None
    if nodes is None:
        return None
    arriving: dict[str, list[PodInfo]] = {}
    for pod in pods:
        arriving.setdefault(nodes[pod.uid], []).append(pod)
    return nodes, tuple(victim for node, incoming in arriving.items() for victim in victims(incoming, node))


def is_daemon(pod: PodInfo) -> bool:
    return pod.controller == "DaemonSet" and not pod.leaving


def is_exempt(site: Site, pod: PodInfo) -> bool:
    """closeknit's own servers are needed to finish the preemption, and evicting a static pod does not stop it."""
    return not pod.leaving and (site.is_server(pod) or pod.controller == "Node")


def is_evictable(site: Site, pod: PodInfo) -> bool:
    if pod.leaving:
        return pod.uid not in site.stuck
    if is_exempt(site, pod):
        return False
    budgets = _budgets_of(site, pod)
    # The Eviction API refuses a pod that has two budgets.
    return not budgets or (len(budgets) == 1 and budgets[0].status.disruptions_allowed > 0)


def exceeds_budget(site: Site, victims: Sequence[PodInfo], doomed: Sequence[PodInfo] = ()) -> bool:
    return bool(_past_budget(site, victims, victims, doomed))


def _harm(victim: PodInfo) -> int:
    """Evicting one task stops a whole job."""
    if victim.leaving:
        return 0
    if is_daemon(victim):
        return 16
    return 4 if victim.job else 1


def _must_leave(incoming: Sequence[PodInfo], candidates: Iterable[PodInfo], free: Resources) -> list[PodInfo]:
    needed = total(pod.request for pod in incoming)
    spare = less(free, needed)
    samples = {pod.asked.shape: pod for pod in incoming}.values()
    leaving = []
    for other in sorted(candidates, key=_spared_first):
        stays = all(amount <= spare[resource] for resource, amount in other.request.items() if resource in needed)
        if stays and not any(clash(pod, other) for pod in samples):
            add(spare, other.request, -1)
        else:
            leaving.append(other)
    return leaving


def _spared_first(pod: PodInfo) -> tuple[bool, bool, int, bool, float, str]:
    return pod.leaving, not is_daemon(pod), -pod.priority, pod.job is None, pod.created, pod.name


def _past_budget(
    site: Site, victims: Sequence[PodInfo], candidates: Sequence[PodInfo], doomed: Sequence[PodInfo]
) -> set[str]:
    """For each budget that the victims exceed, all of its candidates but as many victims as it allows."""
    own = {victim.uid for victim in victims}
    others = (other for other in doomed if other.uid not in own)
    spent = Counter((other.namespace, budget.metadata.name) for other in others for budget in _budgets_of(site, other))
    exceeded, allowed = set(), set()
    for victim in victims:
        for budget in () if victim.leaving else _budgets_of(site, victim):
            key = (victim.namespace, budget.metadata.name)
            spent[key] += 1
            if spent[key] <= budget.status.disruptions_allowed:
                allowed.add(victim.uid)
            else:
                exceeded.add(key)
    return {
        other.uid
        for other in (candidates if exceeded else ())
        if not other.leaving and other.uid not in allowed
        if any((other.namespace, budget.metadata.name) in exceeded for budget in _budgets_of(site, other))
    }


def _budgets_of(site: Site, pod: PodInfo) -> list[DisruptionBudget]:
    budgets = site.budgets.get(pod.namespace, {}).values()
    return [budget for budget in budgets if budget.spec.selector and budget.spec.selector.matches(pod.labels)]
