"""Makes a job's own headless Service, and reports on those that its user named."""

import threading
import time
from collections.abc import Callable

from webhook.cluster import kinds
from webhook.cluster.client import MERGE, ApiError, Client, ignoring
from webhook.cluster.events import REPEAT_SECONDS, Events
from webhook.cluster.informer import Informer
from webhook.model import keys
from webhook.model.meta import Json
from webhook.model.objects import Service
from webhook.model.workloads import JobKey, Workload
from webhook.training.members import Member
from webhook.training.reachability import service_fault

# A Service often comes a moment after its workload, from the same file.
_GRACE_SECONDS = 3.0


class Services:
    def __init__(self, client: Client, events: Events, requeue: Callable[[JobKey, float], None]) -> None:
        self._client = client
        self._events = events
        self._requeue = requeue
        self._lock = threading.Lock()
        self._services: dict[tuple[str, str], Service] = {}
        self._names_used: dict[str, dict[JobKey, set[str]]] = {}
        self.informer = Informer(client, "Service", Service, Service.slim, self._set)

    def reconcile(self, job: JobKey, members: list[tuple[Workload, Member]]) -> None:
        with self._lock:
            used = self._names_used.setdefault(job.namespace, {})
            used[job] = {member.reached_through for _, member in members}
            if not members:
                del used[job]
            if not used:
                del self._names_used[job.namespace]
        users = [workload for workload, member in members if member.uses_our_service]
        if users:
            self._provide(job, users)
        run = [workload for workload, _ in members]
        for workload, member in members:
            name = member.reached_through
            service = self._services.get((job.namespace, name))
            just_made = service is None and bool(users) and name == job.service
            if workload.wanted and not just_made:
                self._report(job, workload, service_fault(workload, member, service, run))

    def _provide(self, job: JobKey, users: list[Workload]) -> None:
        """Owner references delete the Service with the job. A user's Service of the same name is left alone."""
        name = job.service
        existing = self._services.get((job.namespace, name))
        owners = [
            {"apiVersion": user.ref.api_version, "kind": user.ref.kind, "name": user.ref.name, "uid": user.uid}
            for user in users
        ]
        if existing is None:
            self._create(job, owners, users[0])
            return
        is_ours = existing.metadata.labels.get(keys.MANAGED_BY) == keys.MANAGER
        if is_ours and {user.uid for user in users} - {owner.uid for owner in existing.metadata.owner_references}:
            meta = {"ownerReferences": owners, "resourceVersion": existing.metadata.resource_version}
            with ignoring(404, 409):  # the watch will report the change, which requeues the job
                self._client.patch(kinds.path("Service", job.namespace, name), {"metadata": meta}, MERGE)

    def _create(self, job: JobKey, owners: list[Json], user: Workload) -> None:
        name, selector = job.service, dict([job.selector])
        service = {
            "metadata": {
                "name": name,
                "labels": {
                    keys.MANAGED_BY: keys.MANAGER,
                    keys.JOB: user.template.metadata.labels[keys.JOB],
                    **selector,
                },
                "ownerReferences": owners,
            },
            "spec": {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector},
        }
        try:
            with ignoring(409):
                self._client.create(kinds.path("Service", job.namespace), service)
        except ApiError as error:
            if error.is_final:
                message = f"Service {name} could not be made, so the tasks' names do not resolve: {error}"
                self._events.say(user.ref, user.uid, "ServiceUnusable", message)
            raise

    def _report(self, job: JobKey, workload: Workload, fault: str | None) -> None:
        if fault is None:
            return
        grace = workload.created + _GRACE_SECONDS - time.time()
        if 0 < grace <= _GRACE_SECONDS:
            self._requeue(job, grace)
        else:
            self._events.say(workload.ref, workload.uid, "ServiceUnusable", fault)
            self._requeue(job, REPEAT_SECONDS)

    def _set(self, old: Service | None, new: Service | None) -> None:
        changed = new or old
        assert changed is not None
        meta = changed.metadata
        with self._lock:
            key = (meta.namespace, meta.name)
            if new is not None:
                self._services[key] = new
            else:
                del self._services[key]
            jobs = [job for job, names in self._names_used.get(meta.namespace, {}).items() if meta.name in names]
        for job in jobs:
            self._requeue(job, 0.1)
