"""Makes the evictions that a pod group, a failover or backup room needs.

The scheduler is asked again before each eviction, and the API server is asked whether the pod that it is for could
still be bound. Dry runs before the first one find the refusals that would make the others useless.

An eviction must cost a Job nothing. So the victim loses the finalizer by which its Job would count it, and the job's
other pods, which may crash without it, are marked for the webhook to do the same.
"""

from collections.abc import Callable, Sequence

from webhook.cluster.client import ApiError, Client
from webhook.cluster.events import Events
from webhook.cluster.pod_writes import bind, delete_pod, evict, patch_pod, set_tracked
from webhook.model import keys
from webhook.model.workloads import JobKey, Ref
from webhook.placement.pods import PodInfo
from webhook.scheduling.actions import Eviction, GroupKey, Placeholder
from webhook.scheduling.clock import Clock
from webhook.scheduling.scheduler import Scheduler

_BUDGET_EXCEEDED = 429
_GONE_OR_BOUND = (404, 409)
_MARK_SECONDS = 30  # an eviction that is tried again does not mark the peers again within this time


class Evictor:
    def __init__(
        self, client: Client, scheduler: Scheduler, clock: Clock, events: Events, may_act: Callable[[], bool]
    ) -> None:
        self._client = client
        self._clock = clock
        self._scheduler = scheduler
        self._events = events
        self._may_act = may_act

    def run(self, key: GroupKey) -> None:
        """Raises ApiError if some eviction should be tried again."""
        victims, bindings = self._scheduler.evictions(key)
        failure, marked = None, set[JobKey]()
        for position, eviction in enumerate(victims):
            checks = (bindings, victims) if position == 0 else (bindings[:1], ())
            if not self._may_act() or (bindings and not self._would_succeed(key, *checks)):
                break
            if not self._scheduler.begin_eviction(key, eviction.pod.uid):
                break
            try:
                if not bindings and eviction.pod.node:  # a budget may refuse it for hours, with no harm done
                    evict(self._client, eviction.pod.ref, eviction.pod.uid, dry_run=True)
                if eviction.pod.node and eviction.pod.job and eviction.pod.job not in marked:
                    self._mark_peers([eviction.pod])
                    marked.add(eviction.pod.job)
                self._evict(eviction.pod)
            except ApiError as error:
                failure = ApiError(error.status, f"evicting pod {eviction.pod.name}: {error}", error.retry_after)
                if bindings:
                    break  # the other victims would leave for nothing
                continue
            self._events.say(eviction.pod.ref, eviction.pod.uid, eviction.reason, eviction.message, warning=False)
        if failure:
            raise failure

    def run_for_failover(self, uid: str, may_create: Callable[[Placeholder], bool]) -> None:
        """Makes an eviction that is for no pending pod. Raises ApiError."""
        eviction = self._scheduler.failover_eviction(uid)
        if eviction is None or (eviction.makes_way_for and not may_create(eviction.makes_way_for)):
            return
        pod = eviction.pod
        if pod.job:
            evict(self._client, pod.ref, pod.uid, dry_run=True)
            self._mark_peers([pod])
        if self._may_act():
            self._evict(pod, delete_pod if eviction.ignores_budgets else evict)
            self._events.say(pod.ref, pod.uid, eviction.reason, eviction.message, warning=False)

    def prepare(self, victims: Sequence[PodInfo]) -> None:
        """For victims that kube-scheduler is about to delete."""
        self._mark_peers(victims)
        for victim in victims:
            if victim.is_counted_by_job and not victim.terminating:
                self._set_tracked(victim, is_tracked=False)

    def track_again(self, pod: PodInfo) -> None:
        self._set_tracked(pod, is_tracked=True)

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

    def _evict(self, pod: PodInfo, stop: Callable[[Client, Ref, str], None] = evict) -> None:
        if pod.is_counted_by_job:
            self._set_tracked(pod, is_tracked=False)
        try:
            stop(self._client, pod.ref, pod.uid)
        except ApiError:
            if pod.is_counted_by_job:
                self.track_again(pod)
            raise

    def _set_tracked(self, pod: PodInfo, *, is_tracked: bool) -> None:
        owed = {keys.UNTRACKED: None if is_tracked else "true"}
        set_tracked(self._client, pod.ref, pod.uid, is_tracked=is_tracked, annotations=owed)

    def _mark_peers(self, victims: Sequence[PodInfo]) -> None:
        now = int(self._clock.time())
        patch = {"metadata": {"annotations": {keys.PEER_EVICTED: str(now)}}}
        for pod in self._scheduler.peers_of(victims):
            if not pod.spec.intent.restarts_job and pod.spec.peer_evicted_at < now - _MARK_SECONDS:
                patch_pod(self._client, pod.ref, pod.uid, patch, "status")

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
