"""A job's unbound pods whose workload has a newer template.

A rollout replaces the next pod only once the last one is ready, and a job starts only when all of its pods fit. If the
old template is what does not fit, each would wait for the other.
"""

from collections.abc import Iterator

from webhook.model.workloads import DEPLOYMENT, Ref, Rollout, Workload
from webhook.placement.pods import PodInfo
from webhook.scheduling.podgroup.group import PodGroup

_REVISION = "controller-revision-hash"


def outdated_pods(group: PodGroup) -> list[PodInfo]:
    """The pods to evict, because their StatefulSet then makes them again from the new template."""
    return [pod for pod, rollout in _of_old_revision(group) if rollout.updates_deleted]


def superseded_pods(group: PodGroup) -> list[PodInfo]:
    """The pods to leave out of the plan: only their controller can replace them, once a newer pod is ready."""
    newest: dict[Ref, PodInfo] = {}
    for pod in group.pods.values():
        if not pod.terminating and (pod.owner not in newest or pod.created >= newest[pod.owner].created):
            newest[pod.owner] = pod
    surged = [pod for pod in _waiting(group) if pod.owner.kind == DEPLOYMENT and pod.uid != newest[pod.owner].uid]
    # A pod that fits wherever its replacement would may as well start with the others.
    return surged + [
        pod
        for pod, rollout in _of_old_revision(group)
        if newest[pod.owner].labels.get(_REVISION) == rollout.revision and _needs(pod) != _needs(newest[pod.owner])
    ]


def is_rolling_out(group: PodGroup, workload: Workload) -> bool:
    """Whether a running pod of a StatefulSet would come back with another template."""
    revisions = {pod.labels.get(_REVISION) for pod in group.pods.values() if pod.owner == workload.ref and pod.node}
    return bool(workload.revision and revisions - {None, workload.revision})


def _of_old_revision(group: PodGroup) -> Iterator[tuple[PodInfo, Rollout]]:
    rollouts = {workload.ref: workload.rollout for workload in group.workloads.values() if workload.rollout}
    if not rollouts:
        return
    for pod in _waiting(group):
        rollout = rollouts.get(pod.owner)
        if rollout is None or pod.spec.ordinal < rollout.first_ordinal:
            continue
        if pod.labels.get(_REVISION, rollout.revision) != rollout.revision:
            yield pod, rollout


def _waiting(group: PodGroup) -> Iterator[PodInfo]:
    """The pods that wait for us, with no binding on its way."""
    for pod in group.unbound.values():
        if pod.scheduler in group.schedulers and not group.is_assumed(pod.uid):
            yield pod


def _needs(pod: PodInfo) -> object:
    """What decides where the pod fits. Each pod has claims of its own, which carry its name."""
    signature = pod.spec.signature
    return signature.rules, pod.spec.fault, [claim.removesuffix(pod.name) for claim in signature.claims]
