"""A DaemonSet, whose pods can have bounds but no job."""

from webhook.model import keys
from webhook.model.meta import Json, typed
from webhook.model.refusal import Refusal
from webhook.model.workloads.controller import Controller
from webhook.model.workloads.deployment import from_deployment
from webhook.model.workloads.workload import Applied


def in_daemon_set(raw: Json) -> list[Applied]:
    source = typed(raw, Controller)
    if keys.JOB in source.spec.template.metadata.labels:
        raise Refusal(f"{keys.JOB}: a DaemonSet has no fixed size: use a StatefulSet or an Indexed Job")
    return [Applied(from_deployment(source), (source.metadata,))]
