"""The webhook's view of ResourceQuotas, and of the line of jobs that wait for them.

What other pods hold cannot be told from a quota's status, which runs ahead of new pods and behind old ones. So all the
pods of a namespace are watched, but only while it has both a quota and a job.
"""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from webhook.cluster import kinds, listing
from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.controllers.job_cache import Jobs, read_workloads
from webhook.model import names
from webhook.model.defaults import LimitRange, PriorityClass
from webhook.model.meta import Object
from webhook.model.pods import Pod
from webhook.model.quotas import ChargedPod, Limits, ResourceQuota, charged_pod
from webhook.model.workloads import POD, JobKey, Ref, Workload
from webhook.training.quota.demands import Demand, demands_of
from webhook.training.quota.ledger import Ledger
from webhook.training.quota.stalls import Stalls
from webhook.training.quota.turns import Turns, take_turns

_FIRST_LIST_SECONDS = 1.0  # a pod that cannot be judged by then is admitted, and the controller puts that right
_BURST_SECONDS = 0.25  # a burst of pods shares one decision for this long
# A job whose pods turned out larger than its template must not get its turn back by losing them.
_DEPARTED_SECONDS = 60.0


class _Namespace:
    """One that has a quota and a job."""

    def __init__(self, client: Client, name: str, on_change: Callable[[str], None]) -> None:
        self.name = name
        self.stalls = Stalls()
        self.deciding = threading.Lock()
        self.demands: dict[JobKey, tuple[object, list[Demand]]] = {}  # each with what it was made from
        self.turns = Turns()
        self.decided_at = 0.0
        self.is_stale = True
        self._on_change = on_change
        self._lock = threading.Lock()
        self._pods: dict[str, ChargedPod] = {}
        self._departed: dict[Ref, tuple[ChargedPod, float]] = {}
        self.informer = Informer(client, POD, Pod, charged_pod, self._set_pod, namespace=name)
        self.informer.start()

    def pods(self) -> list[ChargedPod]:
        with self._lock:
            return list(self._pods.values())

    def departed(self) -> list[ChargedPod]:
        with self._lock:
            now = time.monotonic()
            self._departed = {ref: entry for ref, entry in self._departed.items() if now < entry[1]}
            return [pod for pod, _ in self._departed.values()]

    def _set_pod(self, old: ChargedPod | None, new: ChargedPod | None) -> None:
        with self._lock:
            if new:
                self._pods[new.uid] = new
            elif old:
                del self._pods[old.uid]
                if old.is_task and not old.finished:
                    self._departed[old.owner] = old, time.monotonic() + _DEPARTED_SECONDS
        self._on_change(self.name)


class Quotas:
    def __init__(self, client: Client, jobs: Jobs, on_change: Callable[[str], None]) -> None:
        self._client = client
        self._jobs = jobs
        self._on_change = on_change
        self._lock = threading.Lock()
        # By namespace and name. An inner dict is replaced and never edited, so it can be read without the lock.
        self._quotas: dict[str, dict[str, ResourceQuota]] = {}
        self._ranges: dict[str, dict[str, LimitRange]] = {}
        self._classes: dict[str, dict[str, PriorityClass]] = {}
        self._watched: dict[str, _Namespace] = {}
        self._refusals: dict[str, dict[Ref, str]] = {}
        self.informers: list[Informer[Any, Any]] = [
            Informer(client, "ResourceQuota", ResourceQuota, _if_on_pods, partial(self._set, self._quotas)),
            Informer(client, "LimitRange", LimitRange, LimitRange.slim, partial(self._set, self._ranges)),
            Informer(client, "PriorityClass", PriorityClass, PriorityClass.slim, partial(self._set, self._classes)),
        ]

    def has_quota(self, namespace: str) -> bool:
        return namespace in self._quotas

    def see_change(self, namespace: str) -> None:
        if watched := self._watched.get(namespace):
            watched.is_stale = True
        if watched or self.has_quota(namespace):
            self._on_change(namespace)

    def refusal(self, workload: Ref) -> str | None:
        """For /mutate: why the workload may not make a pod now."""
        watched = self._watch(workload.namespace)
        deadline = time.monotonic() + _FIRST_LIST_SECONDS
        while watched.informer.age is None and time.monotonic() < deadline:
            time.sleep(0.005)
        if not watched.informer.is_current:
            return None
        with watched.deciding:
            is_known = workload in watched.turns.allowed or workload in watched.turns.refused
            if watched.is_stale and not (is_known and time.monotonic() < watched.decided_at + _BURST_SECONDS):
                self._decide(watched)
            turns = watched.turns
        if workload not in turns.allowed and workload not in turns.refused:
            turns = self._with_newcomer(watched, workload) or turns
        if reason := turns.refused.get(workload):
            with self._lock:
                self._refusals.setdefault(workload.namespace, {})[workload] = reason
            self._on_change(workload.namespace)
        return reason

    def exists(self, pod: Ref) -> bool:
        return names.is_dns_name(pod.name) and self._client.find(kinds.path(*pod), Object) is not None

    def take_refusals(self, namespace: str) -> dict[Ref, str]:
        """Those that this replica has given since the last call."""
        with self._lock:
            return self._refusals.pop(namespace, {})

    def turns(self, namespace: str) -> tuple[Turns, list[ChargedPod]] | None:
        """For the controller, which so starts and stops the watch of the namespace's pods. None until it is current."""
        workloads = self._jobs.in_namespace(namespace).values()
        if not self.has_quota(namespace) or all(workload.finished for job in workloads for workload in job):
            with self._lock:
                if stopped := self._watched.pop(namespace, None):
                    stopped.informer.stop()
            return Turns(), []
        watched = self._watch(namespace)
        if not watched.informer.is_current:
            return None
        with watched.deciding:
            self._decide(watched)
            stalled = watched.stalls.jobs
            watched.stalls.observe(watched.turns.expected, time.monotonic())
            if watched.stalls.jobs != stalled:
                self._decide(watched)
            return watched.turns, watched.pods()

    def confirmed(self, namespace: str) -> tuple[Turns, list[ChargedPod]]:
        """From the pods as they are now, for a decision to delete some."""
        watched = self._watch(namespace)
        pods = list(map(charged_pod, listing.objects(self._client, kinds.path(POD, namespace), {}, Pod)))
        with watched.deciding:
            return self._take_turns(watched, self._jobs.in_namespace(namespace), pods), pods

    def _watch(self, namespace: str) -> _Namespace:
        with self._lock:
            if namespace not in self._watched:
                self._watched[namespace] = _Namespace(self._client, namespace, self.see_change)
                self._on_change(namespace)  # so that the watch is stopped again, whatever becomes of the job
            return self._watched[namespace]

    def _decide(self, watched: _Namespace) -> None:
        watched.is_stale = False  # first, so that a change meanwhile is not lost
        watched.turns = self._take_turns(watched, self._jobs.in_namespace(watched.name), watched.pods())
        watched.decided_at = time.monotonic()

    def _with_newcomer(self, watched: _Namespace, ref: Ref) -> Turns | None:
        """A controller can ask for a pod before the watch has brought its workload, or the edit that calls for it."""
        # A LeaderWorkerSet's leader comes with all the others, some of which are ahead of it.
        live = read_workloads(self._client, ref.stored)
        jobs, is_news = self._jobs.in_namespace(watched.name), False
        for workload in live:
            if workload.job and workload not in (known := jobs.get(workload.job, ())):
                jobs[workload.job] = (workload, *(other for other in known if other.ref != workload.ref))
                is_news = True
        if not is_news:
            return None
        with watched.deciding:
            return self._take_turns(watched, jobs, watched.pods())

    def _take_turns(
        self, watched: _Namespace, jobs: Mapping[JobKey, Sequence[Workload]], pods: Sequence[ChargedPod]
    ) -> Turns:
        ranges, classes = self._ranges.get(watched.name, {}), self._classes.get("", {})
        before, watched.demands = watched.demands, {}
        for job, workloads in jobs.items():
            inputs = workloads, ranges, classes
            is_known = job in before and before[job][0] == inputs
            made = before[job][1] if is_known else demands_of(job, workloads, ranges.values(), classes)
            watched.demands[job] = inputs, made
        limits = Limits(self._quotas.get(watched.name, {}).values())
        demands = [demand for _, made in watched.demands.values() for demand in made]
        return take_turns(Ledger(limits, demands, pods, time.time(), watched.departed()), watched.stalls.jobs)

    def _set(self, store: dict[str, dict[str, Any]], old: Object | None, new: Object | None) -> None:
        changed = new or old
        assert changed is not None
        namespace, name = changed.metadata.namespace, changed.metadata.name
        others = {key: item for key, item in store.get(namespace, {}).items() if key != name}
        if new or others:
            store[namespace] = others | ({name: new} if new else {})
        else:
            del store[namespace]
        for concerned in [namespace] if namespace else list(self._watched):
            self.see_change(concerned)


def _if_on_pods(quota: ResourceQuota) -> ResourceQuota | None:
    return quota.slim() if quota.limits_pods else None
