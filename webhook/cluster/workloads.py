"""Watches and reads the workloads that belong to a job."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from webhook.cluster import kinds
from webhook.cluster.client import Client
from webhook.cluster.informer import Informer
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.workloads import CONTROLLERS, LEADER_WORKER_SET, POD, STATEFUL_SET, Controller, Ref, Workload
from webhook.model.workloads.leader_worker_set import (
    LeaderWorkerSet,
    Workers,
    holds_leaders,
    leader_of,
    leader_pod,
    leader_refs,
    may_hold_leaders,
    split,
    workers_of,
)
from webhook.model.workloads.owners import LEADER, LWS_WORKER_INDEX

OnChange = Callable[[Workload | None, Workload | None], None]
OnOrdinals = Callable[[Ref, range | None], None]


class _StatefulSet(NamedTuple):
    ref: Ref
    ordinals: range | None  # None while it is being deleted, as it then makes no more pods
    workload: Workload | None  # if it is in a job, or its groups may be


def workload_informers(
    client: Client, on_change: OnChange, on_ordinals: OnOrdinals = lambda *_: None
) -> list[Informer[Any, Any]]:
    """`on_ordinals` hears of every StatefulSet, in a job or not."""
    leaders = Leaders(on_change)

    def see_stateful_set(old: _StatefulSet | None, new: _StatefulSet | None) -> None:
        if changed := new or old:
            on_ordinals(changed.ref, new.ordinals if new else None)
        before, after = old.workload if old else None, new.workload if new else None
        if before != after:
            leaders.see_workload(before, after)

    others = (kind for kind in CONTROLLERS if kind != STATEFUL_SET)
    # The job label is on the pod template, which no selector can see, so all are watched and few are kept.
    return [
        *(Informer(client, kind, Controller, partial(_if_in_job, kind), leaders.see_workload) for kind in others),
        Informer(client, STATEFUL_SET, Controller, _stateful_set, see_stateful_set),
        Informer(client, POD, Pod, leader_pod, leaders.see_pod, label=f"{keys.JOB},{LWS_WORKER_INDEX}=0"),
        # RBAC forbids even a kind that is not installed, and other jobs must not wait for that.
        Informer(
            client,
            LEADER_WORKER_SET,
            LeaderWorkerSet,
            workers_of,
            leaders.see_workers,
            optional=True,
            may_be_forbidden=True,
        ),
    ]


def read_controller(client: Client, ref: Ref) -> list[Workload]:
    """The workload that it is, or the leaders that it holds."""
    source = client.find(kinds.path(*ref), Controller)
    if source is None:
        return []
    workload = CONTROLLERS[ref.kind](source)
    if not holds_leaders(workload):
        return [workload]
    return split(workload, _read_workers(client, ref))


def read_leader(client: Client, ref: Ref) -> Workload | None:
    source = client.find(kinds.path(*ref.stored), Controller)
    leaders = CONTROLLERS[STATEFUL_SET](source) if source else None
    if leaders is None or not may_hold_leaders(leaders):
        return None
    pod = client.find(kinds.path(POD, ref.namespace, ref.name), Pod)
    return leader_of(leaders, _read_workers(client, ref.stored), ref, leader_pod(pod) if pod else None)


def read_template(client: Client, ref: Ref) -> Pod | None:
    source = client.find(kinds.path(*ref), Controller) if ref.kind in CONTROLLERS else None
    return source.spec.template if source else None


def _read_workers(client: Client, leaders: Ref) -> Workers | None:
    source = client.find(kinds.path(LEADER_WORKER_SET, leaders.namespace, leaders.name), LeaderWorkerSet)
    return workers_of(source) if source else None


def _if_in_job(kind: str, source: Controller) -> Workload | None:
    workload = CONTROLLERS[kind](source)
    return workload if workload.job or may_hold_leaders(workload) else None


def _stateful_set(source: Controller) -> _StatefulSet:
    meta, first = source.metadata, source.spec.ordinals.start
    ordinals = None if meta.deletion_timestamp else range(first, first + source.spec.replicas)
    return _StatefulSet(Ref(STATEFUL_SET, meta.namespace, meta.name), ordinals, _if_in_job(STATEFUL_SET, source))


class Leaders:
    """Joins a LeaderWorkerSet, its leaders' StatefulSet and their pods, and reports a workload for each leader."""

    def __init__(self, on_change: OnChange) -> None:
        self._on_change = on_change
        self._lock = threading.Lock()
        self._sets: dict[Ref, Workload] = {}  # by the StatefulSet
        self._workers: dict[Ref, Workers] = {}  # by the StatefulSet
        self._pods: dict[Ref, Pod] = {}  # by the leader
        self._reported: dict[Ref, Workload] = {}  # by the leader

    def see_workload(self, old: Workload | None, new: Workload | None) -> None:
        if old and may_hold_leaders(old):
            if not (new and may_hold_leaders(new)):
                self._set(self._sets, old.ref, None)
            old = None
        if new and may_hold_leaders(new):
            self._set(self._sets, new.ref, new)
            new = None
        if old or new:
            self._on_change(old, new)

    def see_workers(self, old: Workers | None, new: Workers | None) -> None:
        if changed := new or old:
            self._set(self._workers, changed.of, new)

    def see_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old != new and (changed := new or old):
            self._set(self._pods, Ref(LEADER, changed.metadata.namespace, changed.metadata.name), new)

    def _set(self, store: dict[Ref, Any], ref: Ref, value: Workload | Workers | Pod | None) -> None:
        with self._lock:
            before = self._concerned(ref)
            if value:
                store[ref] = value
            else:
                del store[ref]
            for leader in max(before, self._concerned(ref), key=len):
                self._report(leader)

    def _concerned(self, ref: Ref) -> list[Ref]:
        if ref.kind == LEADER:
            return [ref]
        return leader_refs(self._sets[ref]) if ref in self._sets else []

    def _report(self, ref: Ref) -> None:
        leaders, workers = self._sets.get(ref.stored), self._workers.get(ref.stored)
        old, new = self._reported.pop(ref, None), None
        # The other watch may be behind, and a guess at the workers could bind a leader whose workers do not fit.
        if leaders and (workers or not leaders.owner_uid):
            new = leader_of(leaders, workers, ref, self._pods.get(ref))
        if new:
            self._reported[ref] = new
        if old != new:
            self._on_change(old, new)
