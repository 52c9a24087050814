"""A StatefulSet: a task for each ordinal."""

from webhook.model import keys, kueue
from webhook.model.workloads.controller import Controller
from webhook.model.workloads.owners import STATEFUL_SET
from webhook.model.workloads.workload import Rollout, Workload, identity, with_status


def from_stateful_set(source: Controller) -> Workload:
    spec = source.spec
    workload = Workload(
        *identity(STATEFUL_SET, source.metadata),
        template=spec.template,
        size=spec.replicas,
        wanted=spec.replicas,
        indexed=True,
        first_ordinal=spec.ordinals.start,
        subdomain=spec.service_name,
        ordered=spec.pod_management_policy != "Parallel",
        rollout=_rollout(source),
        revision=source.status.update_revision,
        owner_uid=source.metadata.controller.uid if source.metadata.controller else "",
        quota_wait=source.metadata.annotations.get(keys.QUOTA_WAIT, ""),
        queue=kueue.queue_of(source.metadata),
    )
    return with_status(workload, source.metadata)


def _rollout(source: Controller) -> Rollout | None:
    strategy, status = source.spec.update_strategy, source.status
    is_current = status.update_revision and status.observed_generation == source.metadata.generation
    if strategy.type != "RollingUpdate" or not is_current:
        return None
    # With no rollingUpdate field, the controller keeps the old template for the pods whose turn has not come.
    partition = strategy.rolling_update.partition if strategy.rolling_update else 0
    return Rollout(status.update_revision, source.spec.ordinals.start + partition, strategy.rolling_update is not None)
