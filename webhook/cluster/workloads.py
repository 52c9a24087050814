"""Watches and reads the workloads that belong to a job."""

from collections.abc import Callable
from functools import partial

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.model import names
from webhook.model.pods import Pod
from webhook.model.workloads import CONTROLLERS, POD, Controller, Ref, Workload
from webhook.training.tasks import bare_workload


def workload_informers(
    client: Client, on_change: Callable[[Workload | None, Workload | None], None]
) -> list[Informer[Controller, Workload]]:
    # The job label is on the pod template, which no selector can see, so all are watched and few are kept.
    return [Informer(client, kind, Controller, partial(_if_in_job, kind), on_change) for kind in CONTROLLERS]


def read_workload(client: Client, ref: Ref) -> Workload | None:
    if not names.is_dns_name(ref.name):  # no workload has such a name, and an empty one would list them all
        return None
    path = kinds.path(*ref)
    if ref.kind == POD:
        pod = client.find(path, Pod)
        return None if pod is None else bare_workload(pod)
    source = client.find(path, Controller)
    return None if source is None else CONTROLLERS[ref.kind](source)


def _if_in_job(kind: str, source: Controller) -> Workload | None:
    workload = CONTROLLERS[kind](source)
    return workload if workload.job else None
