"""A Deployment, whose pods have no index."""

from webhook.model import keys, kueue
from webhook.model.workloads.controller import Controller
from webhook.model.workloads.owners import DEPLOYMENT
from webhook.model.workloads.workload import Workload, identity, with_status


def from_deployment(source: Controller) -> Workload:
    spec = source.spec
    workload = Workload(
        *identity(DEPLOYMENT, source.metadata),
        template=spec.template,
        size=spec.replicas,
        wanted=spec.replicas,
        subdomain=spec.template.spec.subdomain,
        rolling=spec.strategy.type != "Recreate",
        quota_wait=source.metadata.annotations.get(keys.QUOTA_WAIT, ""),
        queue=kueue.queue_of(source.metadata),
    )
    return with_status(workload, source.metadata)
