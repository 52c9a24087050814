"""Live reads of Kueue's queues and of native PodGroups. Only a workload or a pod that names one causes any."""

import threading
import time
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from webhook.cluster import kinds, listing
from webhook.cluster.client import Client, ignoring
from webhook.model import names
from webhook.model.kueue import ClusterQueue, LocalQueue, ResourceFlavor
from webhook.model.meta import Object
from webhook.model.native_groups import NativeGroup
from webhook.model.pods import Pod

T = TypeVar("T", bound=Object)

_MAX_FLAVORS = 8  # a queue may have 256. If the first few all have a topology, the rest are taken to have one too
_MAX_PARENTS = 4  # Kubernetes nests groups no deeper
_BURST_SECONDS = 2.0


class LiveNeighbours:
    def __init__(self, client: Client, clock: Callable[[], float] = time.monotonic) -> None:
        self._client = client
        self._clock = clock
        self._lock = threading.Lock()
        self._schedulers: dict[tuple[str, str], tuple[str, float]] = {}

    def assigns_topology(self, namespace: str, queue: str) -> bool:
        """Kueue does so unasked only if every flavor of the queue has a topology."""
        local = self._find("LocalQueue", LocalQueue, namespace, queue)
        shared = self._find("ClusterQueue", ClusterQueue, "", local.spec.cluster_queue) if local else None
        if shared is None or not shared.flavors:
            return False
        flavors = (self._find("ResourceFlavor", ResourceFlavor, "", name) for name in shared.flavors[:_MAX_FLAVORS])
        return all(flavor and flavor.spec.topology_name for flavor in flavors)

    def pod_group(self, namespace: str, name: str) -> NativeGroup | None:
        """With the topology of the nearest group around it, if it has none itself."""
        group = outer = self._find("PodGroup", NativeGroup, namespace, name)
        for _ in range(_MAX_PARENTS):
            if outer and not outer.spec.has_topology:
                parent = outer.spec.parent_composite_pod_group_name
                outer = self._find("CompositePodGroup", NativeGroup, namespace, parent)
        if group is None or outer is None:
            return group
        return replace(group, spec=replace(group.spec, scheduling_constraints=outer.spec.scheduling_constraints))

    def scheduler_of_group(self, namespace: str, name: str) -> str | None:
        """The scheduler of the PodGroup's existing pods. No selector finds them, so the answer is briefly cached."""
        key, now = (namespace, name), self._clock()
        with self._lock:
            self._schedulers = {other: entry for other, entry in self._schedulers.items() if now < entry[1]}
            if key in self._schedulers:
                return self._schedulers[key][0]
        for pod in listing.objects(self._client, kinds.path("Pod", namespace), {}, Pod):
            if pod.is_live and pod.spec.pod_group_name == name:
                with self._lock:
                    self._schedulers[key] = pod.spec.scheduler_name, self._clock() + _BURST_SECONDS
                return pod.spec.scheduler_name
        return None

    def _find(self, kind: str, source: type[T], namespace: str, name: str) -> T | None:
        if not names.is_dns_name(name):
            return None
        with ignoring(403):  # a ClusterRole that does not allow the read must not stop admission
            for path in kinds.paths(kind, namespace, name):
                if found := self._client.find(path, source):
                    return found
        return None
