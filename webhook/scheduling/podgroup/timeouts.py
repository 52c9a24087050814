"""What the passing of time does to a group. Each rule returns whether it changed anything."""

from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.holds import Holds
from webhook.scheduling.podgroup.group import PodGroup, Refused
from webhook.scheduling.podgroup.members import is_stranded
from webhook.scheduling.waits import Reason, Wait

_UNCONFIRMED_SECONDS = 15.0  # kube-scheduler's longest backoff is 10
_LAG_SECONDS = 0.5  # a refusal that we cannot explain is often a binding that our watch has yet to show
_HOLD_SECONDS = 60.0
FUTURE_SECONDS = 300.0  # the pod before has to pull its image and become ready
_MAX_GRACE_SECONDS = 600.0
_VOLUME_BINDING_SECONDS = 630.0  # kube-scheduler waits up to 600 for volumes between choosing a node and binding
_FIRST_REST_SECONDS = 10.0
_MAX_REST_SECONDS = 600.0
_MAX_RETRY_SECONDS = 60.0


def note_progress(group: PodGroup, now: float) -> None:
    """A plan was made, confirmed, cleared or partly bound: its clocks start again."""
    group.progress_at, group.retries, group.retry_at = now, 0, None


def note_refusal(group: PodGroup, cause: str, now: float, *, is_binding: bool) -> None:
    rest = min(_MAX_REST_SECONDS, _FIRST_REST_SECONDS * 2 ** min(group.failures, 10))
    group.refused = Refused(cause.rstrip("."), now + rest, is_binding)
    group.failures += 1


def is_binding_hopeless(group: PodGroup, now: float) -> bool:
    """For a group one of whose bindings has just failed. One that is bound in part has more to lose by giving up."""
    is_partly_bound = any(pod.node for pod in group.pods.values())
    return now > group.progress_at + (_HOLD_SECONDS if is_partly_bound else _UNCONFIRMED_SECONDS)


def expire_refusal(group: PodGroup, now: float) -> bool:
    if group.refused is None or now < group.refused.until:
        return False
    group.refused = None
    return True


def clear_takeover(group: PodGroup, cache: ClusterCache, now: float) -> bool:
    preemption = group.preemption
    if preemption is None or preemption.cleared_at is not None or group.unchecked:
        return False
    if any(victim.uid in cache.bound_in(victim.namespace) for victim in preemption.victims):
        return False
    preemption.cleared_at = now
    group.attempt += 1
    note_progress(group, now)
    return True


def expire_holds(group: PodGroup, holds: Holds, now: float) -> bool:
    lapsed = [
        uid
        for uid, hold in group.holds.items()
        if hold.assumed_at is not None
        and now > hold.assumed_at + (_VOLUME_BINDING_SECONDS if hold.pod.spec.signature.claims else _HOLD_SECONDS)
    ]
    for uid in lapsed:
        holds.drop(group, uid)
    if not group.open_holds or now < group.progress_at + _patience(group):
        return bool(lapsed)
    if not all(hold.is_future for hold in group.open_holds):
        group.doubted = group.unchecked
        group.not_before = now + min(_MAX_REST_SECONDS, _UNCONFIRMED_SECONDS * 2 ** min(group.failures, 10))
        group.preempt_from = max(group.preempt_from, group.not_before)
        group.failures += 1
        group.wait = _why_expired(group)
    holds.drop_open(group)
    return True


def retry(group: PodGroup, now: float) -> bool:
    """kube-scheduler may have missed a change, or refused nodes for a cause that has passed without an event."""
    held = group.may_bind or group.unchecked
    idle = any(not hold.is_future for hold in group.open_holds) and bool(held)
    if not idle and not (group.wait and any(seen.refused for seen in group.filter_results.values())):
        group.retry_at = None
    elif group.retry_at is None:
        group.retry_at = now + min(_MAX_RETRY_SECONDS, 2.0 ** min(group.retries + 1, 10))
    elif now >= group.retry_at:
        group.attempt, group.retries, group.retry_at = group.attempt + 1, group.retries + 1, None
        return True
    return False


def give_back(group: PodGroup, after: float, now: float) -> bool:
    if not group.is_job or group.giving_back or group.has_inherited:  # inherited plans may yet be bound
        return False
    if group.stranded_since is None:
        group.stranded_since = now if group.wait and is_stranded(group) else None
    elif now >= group.stranded_since + after and group.wait and not group.preemption:
        group.stranded_since = None
        if is_stranded(group):
            group.giving_back = {pod.uid for pod, _ in group.placed if pod.node and pod.is_replaceable}
            group.gave_back = True
    return bool(group.giving_back)


def show_wait(group: PodGroup, now: float) -> bool:
    """Most waits for siblings are over in a moment, and figures change often, so neither is written at once."""
    wait, shown = group.wait, group.shown
    if wait == shown:
        return False
    if wait and any(seen.refused and now < seen.at + _LAG_SECONDS for seen in group.filter_results.values()):
        return False
    if wait and shown is None and wait.reason is Reason.WaitingForPods and group.show_at == 0:
        group.show_at = now + 2
    fresh = wait is None or (
        wait.reason is not Reason.WaitingForPods and (shown is None or shown.reason != wait.reason)
    )
    if not fresh and now < group.show_at:
        return False
    group.shown, group.show_at = wait, now + 3 + len(group.unbound) / 10
    return True


def _patience(group: PodGroup) -> float:
    preemption = group.preemption
    if all(hold.is_future for hold in group.open_holds):
        return FUTURE_SECONDS
    if group.unchecked or not group.is_firm:
        return _UNCONFIRMED_SECONDS
    if preemption and preemption.cleared_at is None:
        return _HOLD_SECONDS + min(_MAX_GRACE_SECONDS, max((victim.grace for victim in preemption.victims), default=0))
    return _HOLD_SECONDS if group.confirmed else _UNCONFIRMED_SECONDS


def _why_expired(group: PodGroup) -> Wait:
    if group.preemption and group.preemption.cleared_at is None and not group.unchecked:
        return Wait(Reason.MakingRoom, "The pods that were to make room did not leave in time.")
    pods = [hold.pod for hold in group.open_holds if not hold.is_future]
    pod = next((pod for pod in pods if pod.spec.signature in group.doubted), pods[0])
    text = f"There is room, but kube-scheduler does not place pod {pod.name}: see that pod's FailedScheduling event."
    return group.wait if group.wait and not group.whole else Wait(Reason.Unconfirmed, text)
