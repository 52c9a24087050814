"""The watches that feed the scheduler."""

from collections.abc import Callable
from typing import Any, TypeVar

from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.cluster.workloads import workload_informers
from webhook.model import devices
from webhook.model.measurements import NodeDelay, Report
from webhook.model.meta import Object
from webhook.model.objects import DisruptionBudget, Node, Service
from webhook.model.pods import Pod
from webhook.model.volumes import PersistentVolume, StorageClass, VolumeClaim
from webhook.placement.devices.objects import device_object_info
from webhook.placement.nodes import node_info
from webhook.placement.pods import pod_info
from webhook.scheduling.scheduler import Scheduler

T = TypeVar("T", bound=Object)


def informers(client: Client, scheduler: Scheduler) -> list[Informer[Any, Any]]:
    def see_report(old: Report | None, new: Report | None) -> None:
        if report := new or old:
            scheduler.see_node_delay(report.node, new)

    def see_volume(old: PersistentVolume | None, new: PersistentVolume | None) -> None:
        if volume := new or old:
            scheduler.see_volume(volume.metadata.name, new)

    scheduler.cache.stateful_sets.is_watched = True
    see_claim: Callable[[VolumeClaim | None, VolumeClaim | None], None] = _by_name(scheduler.see_claim)
    see_class: Callable[[StorageClass | None, StorageClass | None], None] = _by_name(scheduler.see_storage_class)
    return [
        Informer(client, "Node", Node, node_info, scheduler.see_node),
        Informer(client, "Pod", Pod, pod_info, scheduler.see_pod),
        *workload_informers(client, scheduler.see_workload, scheduler.see_stateful_set),
        Informer(
            client, "PodDisruptionBudget", DisruptionBudget, DisruptionBudget.slim, _by_name(scheduler.see_budget)
        ),
        Informer(client, "Service", Service, Service.slim, _by_name(scheduler.see_service)),
        Informer(client, "NodeDelay", NodeDelay, Report.of, see_report, optional=True),
        # Without these two a pod with a claim gets no backup room, which is no reason to place no pod at all.
        Informer(client, "PersistentVolumeClaim", VolumeClaim, VolumeClaim.slim, see_claim, may_be_forbidden=True),
        Informer(
            client, "PersistentVolume", PersistentVolume, PersistentVolume.slim, see_volume, may_be_forbidden=True
        ),
        Informer(client, "StorageClass", StorageClass, StorageClass.slim, see_class, may_be_forbidden=True),
        *(
            Informer(
                client,
                kind,
                source,
                device_object_info,
                scheduler.see_device_object,
                optional=True,
                absent_seconds=30,  # unlike a CRD, a built-in kind comes only with a new control plane
                may_be_forbidden=True,
            )
            for kind, source in devices.KINDS.items()
        ),
    ]


def _by_name(see: Callable[[str, str, T | None], None]) -> Callable[[T | None, T | None], None]:
    def on_change(old: T | None, new: T | None) -> None:
        if changed := new or old:
            see(changed.metadata.namespace, changed.metadata.name, new)

    return on_change
