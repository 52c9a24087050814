"""The guards that keep some capacity from other schedulers' pods."""

from collections.abc import Iterable, Iterator

from webhook.model import keys
from webhook.model.resources import Resources
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Guard, GuardedCapacity
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Replacement, VacatedCapacity

# Labels that a pod's successor has too, and that another workload's pods are unlikely to have.
_TELLING_LABELS = ("statefulset.kubernetes.io/pod-name", "app", "app.kubernetes.io/name")
_REVISION_LABELS = ("pod-template-hash", "controller-revision-hash")


def guards_for(cache: ClusterCache, guarded: GuardedCapacity) -> set[Guard]:
    devices: dict[str, set[str]] = {}
    for (node, _), amount in guarded.items():
        if cache.allocates(node, amount):
            devices.setdefault(node, set()).update(cache.devices.of_same_classes(node, amount))
    bound = {guard for node in devices if (guard := _bound_guard(cache, node, devices[node]))}
    # In a shared scheduler the bound guard closes the node, and a nominated one would hide it from our own pods.
    closed = set() if cache.settings.dedicated else {guard.node for guard in bound}
    return bound | {
        Guard(node, scheduler, priority_class, tuple(sorted(cache.devices.as_claim(amount, node)[0].items())))
        for (node, priority_class), amount in guarded.items()
        if node not in closed
        for scheduler in cache.other_schedulers
    }


def for_late_worker(cache: ClusterCache, node: str, request: Resources) -> Resources:
    """What to guard. The wait may take an hour, so no device is guarded on a node that has some to spare."""
    devices, free = cache.nodes[node].devices if node in cache.nodes else frozenset(), cache.usage.free(node)
    if any(free.get(resource, 0) <= 0 for resource in devices.intersection(request)):
        return request
    return {resource: units for resource, units in request.items() if resource not in devices}


def _bound_guard(cache: ClusterCache, node: str, devices: Iterable[str]) -> Guard | None:
    """Its anti-affinity spares jobs' pods, and others by a label. None if a pod that it is for has no label."""
    admits = set()
    for pod in _awaited(cache, node):
        if not pod.labels:
            return None
        if keys.JOB not in pod.labels:
            lasting = min(pod.labels, key=lambda key: (key in _REVISION_LABELS, key))
            key = next((key for key in _TELLING_LABELS if key in pod.labels), lasting)
            admits.add((key, pod.labels[key]))
    # The devices are part of its name, so it is replaced when an upgrade adds or removes the policy.
    listed = tuple(sorted(devices)) if cache.settings.device_policy else ()
    return Guard(node, "every scheduler", keys.GUARD_CLASS, (), tuple(sorted(admits)), listed)


def _awaited(cache: ClusterCache, node: str) -> Iterator[PodInfo]:
    yield from cache.usage.planned(node)
    if cache.reservations.is_withholding(node):
        for rows in (cache.reservations.all(Replacement), cache.reservations.all(VacatedCapacity)):
            yield from (row.pod for row in rows if row.node == node)
