"""Carries out the scheduler's actions. Each has its own key in a work queue, and so its own backoff.

A key says only that its action may be due. The action is looked up when its turn comes.
"""

import logging
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import NamedTuple

from webhook.cluster.client import ApiError, Client, ignoring
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import bind
from webhook.cluster.queue import WorkQueue
from webhook.extender.evictions import Evictor
from webhook.extender.own_pod_writes import OwnPodWrites
from webhook.extender.statuses import write_status
from webhook.model import keys
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Guard, StatusKey
from webhook.scheduling.clock import Clock
from webhook.scheduling.podgroup.group import group_key
from webhook.scheduling.scheduler import Scheduler

log = logging.getLogger(__name__)

_WATCH_SECONDS = 1.0  # an action stands until the watch shows its effect, and is not repeated sooner than this
_PAUSED_SECONDS = 5.0  # the scheduler names a status update only once, so its key is kept while we may not act
# A lookup lists all actions, which takes 20 ms with 1,000 guards. So it is reused for this many times what it took.
_REUSE = 4
# Nothing says when another scheduler restarts, so a guard that lasts is touched this often, or at this rate if slower.
_TOUCH_SECONDS, _TOUCHES_PER_SECOND = 10.0, 5.0
_GUARD, _TOUCH, _EVICT, _STAND_IN = "place guard pod", "touch guard pod", "evict for", "stand-in"

Key = tuple[str, Hashable]  # a verb and its object


class _Action(NamedTuple):
    run: Callable[[], object]
    guards: Sequence[Guard] = ()  # it frees capacity on their node, so they come first
    period: float = 0.0  # if any, it waits this long each time, the first too


class Executor:
    def __init__(
        self,
        client: Client,
        scheduler: Scheduler,
        clock: Clock,
        image: str,
        may_act: Callable[[], bool],
        confirm_lease: Callable[[], None],
    ) -> None:
        self._client = client
        self._scheduler = scheduler
        self._clock = clock
        self._may_act = may_act
        self._confirm_lease = confirm_lease
        self._events = Events(client)
        self._evictor = Evictor(client, scheduler, clock, self._events, may_act)
        self._own_pods = OwnPodWrites(client, scheduler, image)
        self._actions: dict[Key, _Action] = {}
        self._fresh_until = -math.inf
        # Each queue has its own workers, so a large job's statuses or evictions do not delay a failover.
        self.statuses: WorkQueue[StatusKey] = WorkQueue("status", self._write_status, clock.monotonic)
        self.pods: WorkQueue[Key] = WorkQueue("pods", self._reconcile, clock.monotonic)
        self.evictions: WorkQueue[Key] = WorkQueue("evictions", self._reconcile, clock.monotonic)
        self.stand_ins: WorkQueue[Key] = WorkQueue("stand-ins", self._reconcile, clock.monotonic)

    def start(self) -> None:
        self.statuses.start(workers=4)
        self.pods.start(workers=2)
        self.evictions.start(workers=2)
        self.stand_ins.start(workers=1)

    def collect(self) -> None:
        for key, action in self._look_up().items():
            if action.period:
                self._queue_of(key).add(key, action.period)
            else:
                self._queue_of(key).ensure(key)
        self.collect_statuses()

    def collect_statuses(self) -> None:
        for key in self._scheduler.take_stale_statuses():
            self.statuses.add(key)

    def record_plan(self, pod: PodInfo) -> None:
        """For a plan that a binding depends on. Raises ApiError unless it is written."""
        self.statuses.run_now((pod.uid, keys.PLACEMENT_CONDITION))
        if not self._may_act():
            raise ApiError(0, "another extender has taken over")

    def give_head_start(self, pods: int, seconds: float) -> None:
        """Waits a moment for the next pods' nominations, or kube-scheduler would overtake the writes."""
        self.collect_statuses()
        self.statuses.hurry(self._scheduler.unwritten_nominations(pods), seconds)

    def prepare_preemption(self, pod: PodInfo, node: str) -> bool:
        """Whether kube-scheduler may evict for a pod with no job: it can be bound there, and the node is guarded."""
        if not self._evictor.can_bind(group_key(pod), pod, node):
            return False
        for guard in self._scheduler.actions().missing_guards:
            if guard.node == node:
                self._place_now(guard)
        if self._may_act():
            self._evictor.prepare(self._scheduler.victims_of(group_key(pod)))
        return self._may_act()

    def _look_up(self) -> dict[Key, _Action]:
        """The scheduler itself withholds a group's evictions until the watch shows its guards."""
        started, actions, own = self._clock.monotonic(), self._scheduler.actions(), self._own_pods
        due: dict[Key, _Action] = {}
        missing: defaultdict[str, list[Guard]] = defaultdict(list)
        for guard in sorted(actions.missing_guards):
            due[_GUARD, guard.name] = _Action(partial(self._place, guard))
            missing[guard.node].append(guard)
        due |= self._touches(actions.guards - actions.missing_guards)
        for group in actions.evictions:
            due[_EVICT, group] = _Action(partial(self._evictor.run, group))
        for uid in actions.failover_evictions:
            may_create = partial(own.create_placeholder, dry_run=True)
            due["stop", uid] = _Action(partial(self._evictor.run_for_failover, uid, may_create))
        for pod in actions.removals:
            due["delete", pod.name] = _Action(partial(own.delete, pod.name), missing[pod.node])
        for placeholder in actions.additions:
            due["create", placeholder.name] = _Action(partial(own.create_placeholder, placeholder))
        for pod, node in actions.bindings:
            due["bind", pod.uid] = _Action(partial(self._bind, pod, node))
        for pod in actions.untracked:
            due["track", pod.uid] = _Action(partial(self._evictor.track_again, pod))
        for stand_in in actions.missing_stand_ins:
            due[_STAND_IN, stand_in.name] = _Action(partial(own.create_stand_in, stand_in))
        for name in actions.surplus_stand_ins:
            due[_STAND_IN, name] = _Action(partial(own.delete, name))
        awaiting_binding = {node for _, node in actions.bindings}
        for name, node in actions.surplus_guards.items():
            if node not in awaiting_binding:
                due["delete", name] = _Action(partial(self._delete_guard, name), missing[node])
        now = self._clock.monotonic()
        self._actions, self._fresh_until = due, now + _REUSE * (now - started)
        return due

    def _touches(self, placed: set[Guard]) -> dict[Key, _Action]:
        names = sorted(guard.name for guard in placed if guard.admits is None)  # a bound guard needs no nomination
        period = max(_TOUCH_SECONDS, len(names) / _TOUCHES_PER_SECOND)
        return {(_TOUCH, name): _Action(partial(self._touch, name), period=period) for name in names}

    def _reconcile(self, key: Key) -> None:
        if self._action_for(key) is None:
            return
        # The action may be the answer to something that the Lease's next holder has done, and will answer too.
        self._confirm_lease()
        if (action := self._action_for(key)) is None:  # the read may have taken seconds
            return
        for guard in action.guards:
            try:
                self._place_now(guard)
            except ApiError as error:
                if not error.is_final:  # a replacement still gets its backup room after a refusal: that evicts nobody
                    raise
                log.error("the capacity on node %s is not guarded against %s: %s", guard.node, guard.scheduler, error)
        if self._may_act():
            action.run()
            self._queue_of(key).add(key, action.period or _WATCH_SECONDS)

    def _action_for(self, key: Key) -> _Action | None:
        actions = self._actions if self._clock.monotonic() <= self._fresh_until else self._look_up()
        return actions.get(key)

    def _queue_of(self, key: Key) -> WorkQueue[Key]:
        return {_EVICT: self.evictions, _STAND_IN: self.stand_ins, _TOUCH: self.stand_ins}.get(key[0], self.pods)

    def _place_now(self, guard: Guard) -> None:
        with self.pods.holding((_GUARD, guard.name)):
            if self._may_act():
                self._place(guard)

    def _place(self, guard: Guard) -> None:
        self._own_pods.place_guard(guard)
        self._scheduler.set_guard_deleted(guard.name, is_deleted=False)

    def _touch(self, name: str) -> None:
        self._own_pods.touch_guard(name, self._clock.time())

    def _delete_guard(self, name: str) -> None:
        with self.pods.holding((_GUARD, name)):
            self._scheduler.set_guard_deleted(name, is_deleted=True)
            self._own_pods.delete(name)

    def _bind(self, pod: PodInfo, node: str) -> None:
        with ignoring(404, 409):
            bind(self._client, pod.ref, pod.uid, node)

    def _write_status(self, key: StatusKey) -> None:
        update = self._scheduler.status_update(key)
        if update and self._may_act():
            write_status(self._client, self._events, update, self._clock.time())
            self._scheduler.status_written(update)
        elif update:
            self.statuses.add(key, _PAUSED_SECONDS)
