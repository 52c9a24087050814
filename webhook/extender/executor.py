"""Carries out the ledger's orders about closeknit's own pods and bindings, on one thread and always in one sequence."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from webhook.cluster import kinds
from webhook.cluster.client import ApiError, Client, ignoring
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import bind
from webhook.cluster.queue import WorkQueue
from webhook.extender.evictions import Evictor
from webhook.extender.guards import Guards
from webhook.extender.own_pods import owners, placeholder_pod
from webhook.model.workloads import POD
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Actions, Placeholder
from webhook.scheduling.podgroup.group import group_key
from webhook.scheduling.scheduler import Scheduler

log = logging.getLogger(__name__)

_KEY = "orders"


class Executor:
    def __init__(
        self, client: Client, scheduler: Scheduler, events: Events, image: str, may_act: Callable[[], bool]
    ) -> None:
        self._client = client
        self._scheduler = scheduler
        self._image = image
        self._may_act = may_act
        self._guards = Guards(client, scheduler, image)
        self.evictor = Evictor(client, scheduler, events, may_act)
        self._queue: WorkQueue[str] = WorkQueue("errands", lambda _: self.run())
        self._queued = Actions()
        self._done: set[str] = set()  # orders stand until the watch shows their effect

    def start(self) -> None:
        self._queue.start(workers=1)
        self.evictor.start()

    def collect(self) -> None:
        actions = self._scheduler.actions()
        self.evictor.collect(actions.evictions)
        actions = replace(actions, evictions={})
        if actions != self._queued:
            self._queued = actions
            self._queue.add(_KEY)

    def prepare_preemption(self, pod: PodInfo, node: str) -> bool:
        """Whether kube-scheduler may evict for a lone pod: it can be bound there, and the room is guarded."""
        if not self.evictor.can_bind(group_key(pod), pod, node):
            return False
        for guard in self._scheduler.actions().missing_guards:
            if guard.node == node:
                self._guards.place(guard)
        return True

    def run(self) -> None:
        if not self._may_act():
            self._queued = Actions()
            return
        actions = self._scheduler.actions()
        self._place_guards(actions)
        executor: dict[str, Callable[[], None]] = {
            **{f"remove {pod.uid}": partial(self._remove, pod.name) for pod in actions.removals},
            **{f"add {order.name}": partial(self._add, order) for order in actions.additions},
            **{f"bind {pod.uid}": partial(self._bind, pod, node) for pod, node in actions.bindings},
        }
        self._done &= executor.keys()
        failure = None
        for name in (name for name in executor if name not in self._done):
            if not self._may_act():
                self._queued = Actions()
                return
            try:
                executor[name]()
                self._done.add(name)
            except ApiError as error:  # one refusal must not hold up the rest
                failure = ApiError(error.status, f"{name}: {error}")
        for name in actions.surplus_guards:
            self._remove(name)
        if failure:
            raise failure

    def _place_guards(self, actions: Actions) -> None:
        """A replacement still gets its backup room if the guard is refused: that evicts nobody."""
        for guard in sorted(actions.missing_guards):
            try:
                self._guards.place(guard)
            except ApiError as error:
                if not error.is_final:
                    raise
                log.error("the room on %s is not guarded against %s: %s", guard.node, guard.scheduler, error)

    def _remove(self, name: str) -> None:
        self._client.delete(self._path(name))

    def _add(self, placeholder: Placeholder) -> None:
        try:
            with ignoring(409):
                self._client.create(self._path(), placeholder_pod(placeholder, self._image, owners(self._client)))
        except ApiError as error:
            if not error.is_final:
                raise
            self._scheduler.placeholder_refused(placeholder.name, str(error))

    def _bind(self, pod: PodInfo, node: str) -> None:
        with ignoring(404, 409):
            bind(self._client, pod.ref, pod.uid, node)

    def _path(self, name: str = "") -> str:
        return kinds.path(POD, self._client.namespace, name)
