"""Fills a plan's world from a cluster. It only reads."""

from webhook.cluster.client import Client
from webhook.inspection.reader import Reader
from webhook.inspection.state import ClusterState
from webhook.model.defaults import LimitRange, PriorityClass
from webhook.model.objects import DisruptionBudget
from webhook.model.quotas import ResourceQuota
from webhook.model.volumes import PersistentVolume, VolumeClaim
from webhook.model.workloads import CONTROLLERS, LEADER_WORKER_SET, STATEFUL_SET, Controller
from webhook.simulator.world import World, key_of


def fill(world: World, client: Client, snapshot: ClusterState) -> None:
    """What the files have put in the world overrides the cluster's copy, except for workloads, which get applied."""
    world.now, world.is_live, world.unread = snapshot.now, True, snapshot.unread
    world.nodes = {node.metadata.name: node for node in snapshot.nodes} | world.nodes
    world.pods = {**{key_of(pod.metadata): pod for pod in snapshot.pods}, **world.pods}
    world.services = {key_of(service.metadata): service for service in snapshot.services} | world.services
    world.reports = {report.node: report for report in snapshot.reports} | world.reports
    world.devices = [*snapshot.device_objects, *world.devices]

    reader = Reader(client)
    budgets = reader.want("PodDisruptionBudget", DisruptionBudget, "", client.namespace, loss="they are not considered")
    world.budgets = {key_of(budget.metadata): budget for budget in budgets} | world.budgets
    classes = reader.want("PriorityClass", PriorityClass, loss="new pods are taken to have priority 0")
    world.classes = {found.metadata.name: found for found in classes} | world.classes
    world.knows_all_classes = "PriorityClass" not in reader.unread
    applied = {(made.kind, made.value.metadata.namespace) for made in world.applied}
    for namespace in sorted({namespace for _, namespace in applied}):
        ranges = reader.want("LimitRange", LimitRange, namespace, loss="their default requests are left out")
        world.limit_ranges = {key_of(found.metadata): found for found in ranges} | world.limit_ranges
        quotas = reader.want("ResourceQuota", ResourceQuota, namespace, loss="they are not considered")
        world.quotas = {key_of(found.metadata): found for found in quotas} | world.quotas
    _read_storage(world, reader, {client.namespace, *(namespace for _, namespace in applied)})
    # The snapshot has only the workloads of jobs.
    for applied_kind, namespace in applied:
        kind = STATEFUL_SET if applied_kind == LEADER_WORKER_SET else applied_kind
        if kind in CONTROLLERS:
            workloads = map(CONTROLLERS[kind], reader.peek(kind, Controller, namespace) or ())
            world.workloads |= {workload.ref: workload for workload in workloads if not workload.job}
    world.workloads |= {workload.ref: workload for workload in snapshot.workloads}
    world.notes += [*snapshot.notes, *reader.notes]


def _read_storage(world: World, reader: Reader, namespaces: set[str]) -> None:
    """`namespaces` are read if not all may be. What stays unknown is noted for the pods that it concerns."""
    storage, claims = world.storage, reader.peek("PersistentVolumeClaim", VolumeClaim)
    if claims is not None:
        storage.listed = namespaces | {namespace for namespace, _ in world.pods}
    else:
        claims = []
        for namespace in sorted(namespaces):
            if (own := reader.peek("PersistentVolumeClaim", VolumeClaim, namespace)) is not None:
                storage.listed.add(namespace)
                claims += own
    filed: list[VolumeClaim | PersistentVolume] = [*storage.claims.values(), *storage.volumes.values()]
    volumes = reader.peek("PersistentVolume", PersistentVolume) if claims or filed else None
    for found in (claims, volumes or (), filed):
        for made in found:
            storage.add(made)
