"""Fills a plan's world from a cluster. It only reads."""

from collections.abc import Sequence

from webhook.cluster.client import Client
from webhook.inspection.reader import Reader
from webhook.inspection.state import ClusterState
from webhook.model.workloads import CONTROLLERS, Controller
from webhook.simulator.defaults import LimitRange, PriorityClass
from webhook.simulator.schema import Checked
from webhook.simulator.world import World, key_of


def fill(world: World, client: Client, snapshot: ClusterState, objects: Sequence[Checked]) -> None:
    world.now, world.is_live = snapshot.now, True
    world.nodes = {node.metadata.name: node for node in snapshot.nodes}
    world.pods = {key_of(pod.metadata): pod for pod in snapshot.pods}
    world.workloads = {workload.ref: workload for workload in snapshot.workloads}
    world.services = {key_of(service.metadata): service for service in snapshot.services}
    world.budgets = {key_of(budget.metadata): budget for budget in snapshot.budgets}
    world.reports = {report.node: report for report in snapshot.reports}

    reader = Reader(client)
    classes = reader.want("PriorityClass", PriorityClass, loss="new pods are taken to have priority 0")
    world.classes = {found.metadata.name: found for found in classes}
    world.knows_all_classes = "PriorityClass" not in reader.unread
    for namespace in sorted({made.value.metadata.namespace for made in objects} - {""}):
        ranges = reader.want("LimitRange", LimitRange, namespace, loss="their default requests are left out")
        world.limit_ranges |= {key_of(found.metadata): found for found in ranges}
    # The snapshot has only the workloads of jobs.
    for kind, namespace in {(made.kind, made.value.metadata.namespace) for made in objects if made.kind in CONTROLLERS}:
        for workload in map(CONTROLLERS[kind], reader.peek(kind, Controller, namespace) or ()):
            world.workloads.setdefault(workload.ref, workload)
    world.notes += [*snapshot.notes, *reader.notes]
