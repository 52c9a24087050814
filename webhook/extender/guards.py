"""Puts guards in place. The watch says which are there, so nothing is remembered here."""

import threading

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client, ignoring
from webhook.extender.own_pods import guard_pod, owners
from webhook.model.workloads import POD
from webhook.scheduling.actions import Guard
from webhook.scheduling.scheduler import Scheduler


class Guards:
    def __init__(self, client: Client, scheduler: Scheduler, image: str) -> None:
        self._client = client
        self._scheduler = scheduler
        self._image = image
        self._lock = threading.Lock()

    def place(self, guard: Guard) -> None:
        """Raises ApiError. A refusal also calls off the evictions that needed the guard."""
        try:
            with self._lock:
                self._nominate_or_create(guard)
        except ApiError as error:
            if error.is_final:
                self._scheduler.guard_refused(guard, str(error).replace(guard.name, "guard"))
            raise

    def _nominate_or_create(self, guard: Guard) -> None:
        """Nominating comes first, because a full quota refuses even a pod that exists already."""
        status = kinds.path(POD, self._client.namespace, guard.name, "status")
        nomination = {"status": {"nominatedNodeName": guard.node}}
        with ignoring(404):
            self._client.patch(status, nomination, MERGE)
            return
        with ignoring(409):
            pod = guard_pod(guard, self._image, owners(self._client))
            self._client.create(kinds.path(POD, self._client.namespace), pod)
        self._client.patch(status, nomination, MERGE)
