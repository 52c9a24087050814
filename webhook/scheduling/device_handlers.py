"""Passes nodes and pods on with their devices counted, and again when a DRA object changes the count."""

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.workloads import Workload
from webhook.placement.devices.objects import DeviceObjectInfo
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.event_handlers import EventHandlers
from webhook.scheduling.podgroup.workers import workers_to_come


class DeviceHandlers:
    def __init__(self, cache: ClusterCache, handlers: EventHandlers) -> None:
        self._cache = cache
        self._devices = cache.devices
        self._handlers = handlers
        self.pods = handlers.pods

    def node(self, name: str, node: NodeInfo | None) -> None:
        self._handlers.node(name, self._devices.set_node(name, node))

    def pod(self, uid: str, pod: PodInfo | None) -> None:
        if pod and self._cache.is_ours(pod, keys.GUARD):
            pod = replace(pod, host_anti_affinity=())  # it lets in whatever we plan there, so it is no rule for us
        counted = self._devices.set_pod(uid, pod)
        if pod and pod.claimed:
            self._pass_on_changes()  # the nodes must have a new selector's devices before the pod asks for them
        self._handlers.pod(uid, counted)

    def workload(self, old: Workload | None, new: Workload | None) -> None:
        for workload, present in ((old, None), (new, new)):
            if workload and (workers := workers_to_come(workload)):
                self._devices.set_sample(workers.uid, workers if present else None)
        self._pass_on_changes()
        self._handlers.workload(old, new)

    def device_object(self, old: DeviceObjectInfo | None, new: DeviceObjectInfo | None) -> None:
        self._devices.set_object(old, new)
        self._pass_on_changes()

    def _pass_on_changes(self) -> None:
        nodes, pods = self._devices.take_changed()
        for node in nodes:
            self._handlers.node(node.name, node)
        for pod in pods:
            self._handlers.pod(pod.uid, pod)
