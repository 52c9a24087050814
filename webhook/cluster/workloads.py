"""Watches the workloads that belong to a job."""

from collections.abc import Callable
from functools import partial

from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.model.workloads import CONTROLLERS, Controller, Workload


def workload_informers(
    client: Client, on_change: Callable[[Workload | None, Workload | None], None]
) -> list[Informer[Controller, Workload]]:
    # The job label is on the pod template, which no selector can see, so all are watched and few are kept.
    return [Informer(client, kind, Controller, partial(_if_in_job, kind), on_change) for kind in CONTROLLERS]


def _if_in_job(kind: str, source: Controller) -> Workload | None:
    workload = CONTROLLERS[kind](source)
    return workload if workload.job else None
