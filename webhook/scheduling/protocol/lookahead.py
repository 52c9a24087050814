"""Plans the jobs that are next in kube-scheduler's queue, so that they are nominated before it reaches them.

A plan normally waits for a pass over all nodes to confirm it. But when such a pass has just offered exactly the nodes
that we foresaw, it has also answered for other jobs whose pods follow the same rules.
"""

from typing import NamedTuple

from webhook.placement.pods import PodInfo, PodSignature
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.members import Batch, batch_of
from webhook.scheduling.queue import Waitlist

_TRUST_SECONDS = 5.0
_GROWING_SECONDS = 2.0  # a job that has gained a pod this lately is about to be whole
MAX_PODS_AHEAD = 160  # about a second's work for kube-scheduler. Other schedulers can take room that is held for long
_MAX_JOBS_AT_ONCE = 8


class _Kind(NamedTuple):
    """What kube-scheduler's candidates depend on, for a pod whose rules we know."""

    signature: PodSignature
    scheduler: str
    priority: int  # decides whose nominations it must respect


class Lookahead:
    def __init__(self, waitlist: Waitlist) -> None:
        self._waitlist = waitlist
        self._cache = waitlist.cache
        self._trusted: dict[_Kind, float] = {}

    def learn(self, group: PodGroup, pod: PodInfo, now: float) -> None:
        """After a call about the pod."""
        seen = group.filter_results.get(pod.spec.signature)
        if seen is None or (seen.at, seen.uid) != (now, pod.uid):
            return  # no pass over all nodes was looked at
        if seen.is_as_foreseen and self._cache.is_predictable(pod):
            self._trusted[_kind(pod)] = now + _TRUST_SECONDS
        else:
            self._trusted.pop(_kind(pod), None)

    def forget(self) -> None:
        self._trusted.clear()

    def plan_ahead(self, now: float) -> None:
        """Goes in turn, and stops at the first group that has to wait for its own call: none may be overtaken."""
        self._trusted = {kind: until for kind, until in self._trusted.items() if now < until}
        waitlist = self._waitlist
        if not self._trusted:
            return
        for group in waitlist.active:
            self._confirm(group, now)
        ahead = sum(len(group.open_holds) for group in waitlist.active)
        unplanned = [group for group in waitlist.active if not group.holds and any(group.pending)]
        planned = 0
        for group in sorted(unplanned, key=lambda group: group.rank):
            is_whole = group.whole if group.asked else isinstance(batch_of(group), Batch)
            if not is_whole and now < group.grew_at + _GROWING_SECONDS:
                return
            if group.asked or not is_whole:
                continue  # it has had its turn, or its own call would not give it one either
            ahead += len(group.unbound)
            if ahead > MAX_PODS_AHEAD or planned == _MAX_JOBS_AT_ONCE or not self._is_vouched_for(group):
                return
            group.asked = group.is_early = True
            waitlist.touch(group, now)
            waitlist.decide_now(group, now)
            if not self._confirm(group, now):
                self.forget()  # room is short, and who gets it is not a matter for haste
                return
            planned += 1

    def _confirm(self, group: PodGroup, now: float) -> bool:
        """Only a whole plan that evicts nobody, and that kube-scheduler has given no cause to doubt."""
        if group.confirmed or not group.holds or group.wait or group.preemption or group.broken or group.failures:
            return False
        if not all(seen.is_as_foreseen for seen in group.filter_results.values()) or not self._is_vouched_for(group):
            return False
        for signature in {pod.spec.signature for pod in group.pending}:
            self._waitlist.confirm(group, signature, now)
        return True

    def _is_vouched_for(self, group: PodGroup) -> bool:
        return group.is_job and all(
            _kind(pod) in self._trusted and self._cache.is_predictable(pod) for pod in group.pending
        )


def _kind(pod: PodInfo) -> _Kind:
    return _Kind(pod.spec.signature, pod.scheduler, pod.priority)
