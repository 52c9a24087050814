"""Passes nodes and pods on with their devices counted, and again when a DRA object changes the count."""

from webhook.placement.devices.index import DeviceIndex
from webhook.placement.devices.objects import DeviceObjectInfo
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.event_handlers import EventHandlers


class DeviceHandlers:
    def __init__(self, devices: DeviceIndex, handlers: EventHandlers) -> None:
        self._devices = devices
        self._handlers = handlers
        self.pods = handlers.pods

    def node(self, name: str, node: NodeInfo | None) -> None:
        self._handlers.node(name, self._devices.set_node(name, node))

    def pod(self, uid: str, pod: PodInfo | None) -> None:
        counted = self._devices.set_pod(uid, pod)
        if pod and pod.claimed:
            self._pass_on_changes()  # the nodes must have a new selector's devices before the pod asks for them
        self._handlers.pod(uid, counted)

    def device_object(self, old: DeviceObjectInfo | None, new: DeviceObjectInfo | None) -> None:
        self._devices.set_object(old, new)
        self._pass_on_changes()

    def _pass_on_changes(self) -> None:
        nodes, pods = self._devices.take_changed()
        for node in nodes:
            self._handlers.node(node.name, node)
        for pod in pods:
            self._handlers.pod(pod.uid, pod)
