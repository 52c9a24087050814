"""On one node: which pods must leave for others to fit, and which can stay."""

from collections.abc import Callable, Iterable, Sequence

from webhook.model.resources import Resources, total
from webhook.placement.pods import PodInfo
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.planner.work import Costs, Unit, is_daemon


class Pool:
    """The pods that may be victims, and the capacity that there would be without them."""

    def __init__(self, snapshot: Snapshot, pods: Sequence[PodInfo]) -> None:
        self.pods = pods
        self.emptied = snapshot.without(pods)
        self.on_node: dict[str, list[PodInfo]] = {}
        for pod in pods:
            self.on_node.setdefault(pod.node, []).append(pod)

    def must_leave(self, incoming: Sequence[PodInfo], node: str) -> list[PodInfo]:
        candidates = [[pod] for pod in sorted(self.on_node.get(node, ()), key=_spared_first)]
        return _not_spared(incoming, candidates, _spare(incoming, self.emptied.free(node)))


def cheapest_to_leave(
    incoming: Sequence[PodInfo],
    candidates: Sequence[PodInfo],
    free: Resources,
    costs: Costs,
    price: Callable[[Unit], int],
) -> list[PodInfo]:
    """Spares whole jobs and lone pods, the most expensive first, and then what it can of the jobs that are hit.

    `free` is what the node would have with every candidate gone.
    """
    spare = _spare(incoming, free)
    if not any(_can_stay(pod.request, spare) for pod in candidates):
        return list(candidates)
    units: dict[Unit, list[PodInfo]] = {}
    for pod in candidates:
        units.setdefault(costs.unit[pod.uid], []).append(pod)
    hit = _not_spared(incoming, [units[unit] for unit in sorted(units, key=price, reverse=True)], spare)
    return hit if len(units) == len(candidates) else _not_spared(incoming, [[pod] for pod in hit], spare)


def _spare(incoming: Sequence[PodInfo], free: Resources) -> dict[str, int]:
    needed = incoming[0].request if len(incoming) == 1 else total(pod.request for pod in incoming)
    return {resource: free.get(resource, 0) - amount for resource, amount in needed.items()}


def _not_spared(incoming: Sequence[PodInfo], groups: Iterable[list[PodInfo]], spare: dict[str, int]) -> list[PodInfo]:
    """Each group stays whole if it still fits, and is then taken from `spare`."""
    samples = {pod.spec.signature: pod for pod in incoming}.values()
    victims = []
    for group in groups:
        held = group[0].request if len(group) == 1 else total(pod.request for pod in group)
        if _can_stay(held, spare) and not any(clash(pod, other) for pod in samples for other in group):
            for resource in spare:
                spare[resource] -= held.get(resource, 0)
        else:
            victims += group
    return victims


def _can_stay(held: Resources, spare: Resources) -> bool:
    # This runs for every pod in the cluster, and a plain loop is twice as fast as all().
    for resource, amount in spare.items():  # noqa: SIM110
        if resource in held and held[resource] > amount:
            return False
    return True


def _spared_first(pod: PodInfo) -> tuple[bool, bool, int, bool, float, str]:
    return pod.terminating, not is_daemon(pod), -pod.priority, pod.job is None, pod.created, pod.name
