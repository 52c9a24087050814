"""Makes the evictions that one pod group needs.

The scheduler is asked again before each eviction, and the API server is asked whether the pod that it is for could
still be bound. Dry runs before the first one find the refusals that would make the others useless.
"""

from collections.abc import Callable, Sequence

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import bind, evict
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Eviction, GroupKey
from webhook.scheduling.scheduler import Scheduler

_BUDGET_EXCEEDED = 429
_GONE_OR_BOUND = (404, 409)


class Evictor:
    def __init__(self, client: Client, scheduler: Scheduler, events: Events, may_act: Callable[[], bool]) -> None:
        self._client = client
        self._scheduler = scheduler
        self._events = events
        self._may_act = may_act

    def run(self, key: GroupKey) -> None:
        """Raises ApiError if some eviction should be tried again."""
        victims, bindings = self._scheduler.evictions(key)
        failure = None
        for position, eviction in enumerate(victims):
            checks = (bindings, victims) if position == 0 else (bindings[:1], ())
            if not self._may_act() or (bindings and not self._would_succeed(key, *checks)):
                break
            if not self._scheduler.begin_eviction(key, eviction.pod.uid):
                break
            try:
                evict(self._client, eviction.pod.ref, eviction.pod.uid)
            except ApiError as error:
                failure = ApiError(error.status, f"evicting pod {eviction.pod.name}: {error}", error.retry_after)
                if bindings:
                    break  # the other victims would leave for nothing
                continue
            self._events.say(eviction.pod.ref, eviction.pod.uid, eviction.reason, eviction.message, warning=False)
        if failure:
            raise failure

    def can_bind(self, key: GroupKey, pod: PodInfo, node: str) -> bool:
        try:
            bind(self._client, pod.ref, pod.uid, node, dry_run=True)
        except ApiError as error:
            if error.status in _GONE_OR_BOUND:
                return False
            if not error.is_final:
                raise
            self._scheduler.preemption_refused(key, f"pod {pod.name} could not be bound afterwards: {error}")
            return False
        return True

    def _would_succeed(
        self, key: GroupKey, bindings: Sequence[tuple[PodInfo, str]], victims: Sequence[Eviction]
    ) -> bool:
        """One pod speaks for its workload."""
        for pod, node in {pod.owner: (pod, node) for pod, node in bindings}.values():
            if not self.can_bind(key, pod, node):
                return False
        for victim in {eviction.pod.owner: eviction.pod for eviction in victims}.values():
            try:
                evict(self._client, victim.ref, victim.uid, dry_run=True)
            except ApiError as error:
                if not error.is_final and error.status != _BUDGET_EXCEEDED:
                    raise
                self._scheduler.preemption_refused(key, f"a pod on node {victim.node} cannot be evicted: {error}")
                return False
        return True
