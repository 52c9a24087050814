"""Whether kube-scheduler may be kept waiting while a job's pods arrive.

Each pod that it tries before the job is complete costs a pass over all nodes, and a write, for nothing.
"""

from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import PendingPlaceholder
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.state import PodGroups

_GROWING_SECONDS = 5.0  # a busy controller pauses for seconds between its batches of pods


def may_await_pods(cache: ClusterCache, groups: PodGroups, group: PodGroup) -> bool:
    """Only while no other pod needs kube-scheduler, which we can know only of a scheduler that serves us alone."""
    is_growing = group.phase is Phase.INCOMPLETE and cache.now < group.grew_at + _GROWING_SECONDS
    if not is_growing or not cache.settings.dedicated:
        return False
    if cache.reservations.all(PendingPlaceholder) or groups.with_refused_nodes.keys() - {group}:
        return False
    return not any(map(_needs_attempt, groups.waiting))


def _needs_attempt(group: PodGroup) -> bool:
    if group.phase is Phase.INCOMPLETE:
        return False
    if group.phase is Phase.UNSCHEDULABLE:  # an autoscaler sees a pod only once it has been tried
        return not all(pod.spec.tried for pod in group.pending)
    return any(group.pending)
