"""Whether kube-scheduler may be kept waiting while a job's pods arrive.

Each pod that it tries before the job is complete costs a pass over all nodes, and a write, for nothing. But the
pods that arrive during the wait stay in its queue, and any other pod that comes has to wait for a pass for each.
"""

from webhook.model.pods import claim_names
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import PendingPlaceholder
from webhook.scheduling.podgroup.group import Phase, PodGroup
from webhook.scheduling.podgroup.state import PodGroups

_GROWING_SECONDS = 5.0  # a busy controller pauses for seconds between its batches of pods
_MAX_BACKLOG = 32  # pods
_MAX_BACKLOG_WITH_CLAIMS = 256  # each new claim has kube-scheduler try the refused pods again, so far more is saved


def may_await_pods(cache: ClusterCache, groups: PodGroups, group: PodGroup, pod: PodInfo) -> bool:
    """Only while no other pod needs kube-scheduler, which we can know only of a scheduler that serves us alone."""
    is_growing = group.phase is Phase.INCOMPLETE and cache.now < group.grew_at + _GROWING_SECONDS
    if not is_growing or not cache.settings.dedicated:
        return False
    makes_claims = pod.claimed is not None and any(claim.template for claim in pod.claimed.claims)
    if len(group.unbound) > (_MAX_BACKLOG_WITH_CLAIMS if makes_claims else _MAX_BACKLOG):
        return False
    if cache.reservations.all(PendingPlaceholder) or groups.with_refused_nodes.keys() - {group}:
        return False
    return not any(_needs_attempt(cache, other) for other in groups.waiting)


def _needs_attempt(cache: ClusterCache, group: PodGroup) -> bool:
    if group.phase is Phase.INCOMPLETE:
        return any(_may_have_its_claims(cache, pod) for pod in group.pending if pod.spec.claim_error)
    if group.phase is Phase.UNSCHEDULABLE and not group.state.untried:
        return not all(pod.spec.tried for pod in group.pending)  # an autoscaler sees a pod only once it has been tried
    return any(group.pending)


def _may_have_its_claims(cache: ClusterCache, pod: PodInfo) -> bool:
    """If so, only another attempt can show that kube-scheduler's complaint about a claim is over."""
    return all((pod.namespace, name) in cache.volumes.claims for name in claim_names(pod.spec.volumes))
