"""Carries out the ledger's orders, on one thread and always in the same sequence."""

import logging
from collections.abc import Callable
from functools import partial

from webhook.cluster import kinds
from webhook.cluster.client import ApiError, Client, ignoring
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import evict, patch_pod
from webhook.cluster.queue import WorkQueue
from webhook.extender.own_pods import guard_pod, placeholder_pod
from webhook.model import keys
from webhook.model.meta import Json, Object
from webhook.model.workloads import POD, Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.ledger import Ledger
from webhook.scheduling.orders import Eviction, Guard, Orders, Placeholder

log = logging.getLogger(__name__)

_KEY = "orders"


class Errands:
    def __init__(self, client: Client, ledger: Ledger, events: Events, image: str, may_act: Callable[[], bool]) -> None:
        self._client = client
        self._ledger = ledger
        self._events = events
        self._image = image
        self._may_act = may_act
        self._queue: WorkQueue[str] = WorkQueue("errands", self._run)
        self._queued = Orders()
        self._guards: set[str] = set()
        self._done: set[str] = set()  # orders stand until the watch shows their effect

    def start(self) -> None:
        self._queue.start(workers=1)

    def collect(self) -> None:
        orders = self._ledger.orders()
        if orders != self._queued:
            self._queued = orders
            self._queue.add(_KEY)

    def run_now(self) -> None:
        self._queue.run_now(_KEY)

    def _run(self, _key: str) -> None:
        if not self._may_act():
            self._queued = Orders()
            return
        orders = self._ledger.orders()
        for guard in sorted(orders.guards):
            if guard.name not in self._guards:
                self._place(guard)
        errands: dict[str, Callable[[], None]] = {
            **{f"evict {order.pod.uid}": partial(self._evict, order) for order in orders.evictions},
            **{f"remove {pod.uid}": partial(self._remove, pod.name) for pod in orders.removals},
            **{f"add {order.name}": partial(self._add, order) for order in orders.additions},
            **{f"bind {pod.uid}": partial(self._bind, pod, node) for pod, node in orders.bindings},
        }
        self._done &= errands.keys()
        failure = None
        for name in (name for name in errands if name not in self._done):
            if not self._may_act():
                self._queued = Orders()
                return
            try:
                errands[name]()
                self._done.add(name)
            except ApiError as error:  # one pod's disruption budget must not hold up the rest
                failure = ApiError(error.status, f"{name}: {error}")
        for name in (self._guards | orders.guards_seen) - {guard.name for guard in orders.guards}:
            self._guards.discard(name)
            self._remove(name)
        if failure:
            raise failure

    def _place(self, guard: Guard) -> None:
        try:
            with ignoring(409):
                self._client.create(self._path(), guard_pod(guard, self._image, self._owners()))
            ref = Ref(POD, self._client.namespace, guard.name)
            patch_pod(self._client, ref, None, {"status": {"nominatedNodeName": guard.node}}, "status")
        except ApiError as error:
            if not error.is_final:
                raise
            log.error("the room on %s is not guarded against %s: %s", guard.node, guard.scheduler, error)
        self._guards.add(guard.name)

    def _evict(self, order: Eviction) -> None:
        evict(self._client, order.pod.ref, order.pod.uid)
        self._events.say(order.pod.ref, order.pod.uid, order.reason, order.message, warning=False)

    def _remove(self, name: str) -> None:
        self._client.delete(self._path(name))

    def _add(self, placeholder: Placeholder) -> None:
        try:
            with ignoring(409):
                self._client.create(self._path(), placeholder_pod(placeholder, self._image, self._owners()))
        except ApiError as error:
            if not error.is_final:
                raise
            self._ledger.placeholder_refused(placeholder.name, str(error))

    def _bind(self, pod: PodInfo, node: str) -> None:
        binding = {"metadata": {"name": pod.name, "uid": pod.uid}, "target": {"kind": "Node", "name": node}}
        with ignoring(404, 409):
            self._client.create(kinds.path(POD, pod.namespace, pod.name, "binding"), binding)

    def _owners(self) -> list[Json]:
        """With a controller, a pod does not block a drain. With this one, it goes when the chart does."""
        owner = self._client.find(kinds.path("PriorityClass", name=keys.PLACEHOLDER_CLASS), Object)
        reference = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "controller": True}
        return [reference | {"name": owner.metadata.name, "uid": owner.metadata.uid}] if owner else []

    def _path(self, name: str = "") -> str:
        return kinds.path(POD, self._client.namespace, name)
