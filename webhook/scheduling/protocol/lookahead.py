"""Plans the jobs that are next in kube-scheduler's queue, so that they are nominated before it reaches them.

A plan normally waits for a pass over all nodes to confirm it. But when such a pass has just offered exactly the
predicted nodes, it has also answered for other jobs whose pods follow the same rules.
"""

from typing import NamedTuple

from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cycle.cycle import SchedulingCycle
from webhook.scheduling.planner.inputs import Batch
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.members import batch_of
from webhook.scheduling.podgroup.state import PodGroups

_TRUST_SECONDS = 5.0
_GROWING_SECONDS = 2.0  # a job that has gained a pod this lately is about to be complete
MAX_PODS_AHEAD = 160  # about a second's work for kube-scheduler. Other schedulers can take nodes that wait for longer
_MAX_JOBS_AT_ONCE = 8


class _Kind(NamedTuple):
    """What kube-scheduler's candidates depend on, for a pod whose rules are all known."""

    signature: PodSignature
    scheduler: str
    priority: int  # decides whose nominations the pod must respect


class Lookahead:
    def __init__(self, cache: ClusterCache, groups: PodGroups, cycle: SchedulingCycle) -> None:
        self._cache = cache
        self._groups = groups
        self._cycle = cycle
        self._trusted: dict[_Kind, float] = {}

    def learn(self, group: PodGroup, pod: PodInfo) -> None:
        """After a call about the pod."""
        result = group.state.filter_results.get(pod.spec.signature)
        if result is None or (result.at, result.uid) != (self._cache.now, pod.uid):
            return  # the call's nodes were not looked at
        if result.is_as_predicted and self._cache.is_predictable(pod):
            self._trusted[_kind(pod)] = self._cache.now + _TRUST_SECONDS
        else:
            self._trusted.pop(_kind(pod), None)

    def forget(self) -> None:
        self._trusted.clear()

    def plan_ahead(self) -> None:
        """Goes in queue order, and stops at the first group that must wait for its own call: none is overtaken."""
        now, in_phase = self._cache.now, self._groups.in_phase
        self._trusted = {kind: until for kind, until in self._trusted.items() if now < until}
        if not self._trusted:
            return
        planned = [*in_phase[Phase.RESERVED], *in_phase[Phase.PREEMPTING], *in_phase[Phase.BINDING]]
        for group in planned:
            self._confirm(group)
        pods_ahead, jobs = sum(len(group.unassumed) for group in planned), 0
        unplanned = (each for each in (*in_phase[Phase.PENDING], *in_phase[Phase.INCOMPLETE]) if not each.plan)
        for group in sorted((group for group in unplanned if any(group.pending)), key=lambda group: group.rank):
            is_attempted = group.state.is_attempted
            is_complete = group.state.is_complete if is_attempted else isinstance(batch_of(self._cache, group), Batch)
            if not is_complete and now < group.grew_at + _GROWING_SECONDS:
                return
            if is_attempted or not is_complete:
                continue  # the group has had its turn, or its own call would not give it one either
            pods_ahead += len(group.unbound)
            if pods_ahead > MAX_PODS_AHEAD or jobs == _MAX_JOBS_AT_ONCE or not self._is_trusted(group):
                return
            self._groups.speculate(group)
            self._cycle.run_through(group)
            if not self._confirm(group):
                self.forget()  # this job did not fit, so stop planning ahead until kube-scheduler calls again
                return
            jobs += 1

    def _confirm(self, group: PodGroup) -> bool:
        """Confirms only a whole plan that has no victims, and that kube-scheduler has given no cause to doubt."""
        state = group.state
        if state.assignment.confirmed or not group.plan or group.wait or group.preemption:
            return False
        if state.is_invalid or state.failures or not self._is_trusted(group):
            return False
        if not all(result.is_as_predicted for result in state.filter_results.values()):
            return False
        self._groups.confirm(group, {pod.spec.signature for pod in group.pending})
        return True

    def _is_trusted(self, group: PodGroup) -> bool:
        pods = group.pending
        return group.is_job and all(_kind(pod) in self._trusted and self._cache.is_predictable(pod) for pod in pods)


def _kind(pod: PodInfo) -> _Kind:
    return _Kind(pod.spec.signature, pod.scheduler, pod.priority)
