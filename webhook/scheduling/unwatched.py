"""Nodes and pods that kube-scheduler has sent and no watch has shown. Its cache may be ahead of ours for a while."""

from collections.abc import Iterable

from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.clock import Deadlines
from webhook.scheduling.device_handlers import DeviceHandlers

_SECONDS = 30.0
_MAX_TOMBSTONES = 4096


class UnwatchedObjects:
    def __init__(self, cache: ClusterCache, handlers: DeviceHandlers) -> None:
        self._cache = cache
        self._handlers = handlers
        self._nodes: Deadlines[str] = Deadlines()
        self._pods: Deadlines[str] = Deadlines()
        self._tombstones: dict[str, None] = {}  # deleted pods, which kube-scheduler may still ask about

    def has_pod(self, uid: str) -> bool:
        return uid in self._pods

    def watched_node(self, name: str) -> None:
        self._nodes.discard(name)

    def watched_pod(self, pod: PodInfo, *, is_deleted: bool) -> None:
        self._pods.discard(pod.uid)
        if is_deleted and pod.scheduling:
            self._tombstones[pod.uid] = None
            if len(self._tombstones) > _MAX_TOMBSTONES:
                del self._tombstones[next(iter(self._tombstones))]

    def add_nodes(self, nodes: Iterable[NodeInfo]) -> None:
        for node in nodes:
            if node.name not in self._cache.nodes or node.name in self._nodes:
                self._nodes.set(node.name, self._cache.now + _SECONDS)
                self._handlers.node(node.name, node)

    def add_pod(self, pod: PodInfo) -> PodInfo | None:
        """Returns the pod as the cache then has it. None if the watch has shown it deleted."""
        known = self._handlers.pods.get(pod.uid)
        if known is None and pod.uid in self._tombstones:
            return None
        if known is None or pod.uid in self._pods:
            self._pods.set(pod.uid, self._cache.now + _SECONDS)
        elif known.scheduling and not known.spec.gated:
            return known
        self._handlers.pod(pod.uid, pod)
        return self._handlers.pods[pod.uid]

    def expire(self) -> None:
        for name in self._nodes.pop_due(self._cache.now):
            self._handlers.node(name, None)
        for uid in self._pods.pop_due(self._cache.now):
            self._handlers.pod(uid, None)
