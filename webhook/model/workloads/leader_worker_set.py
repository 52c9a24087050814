"""A LeaderWorkerSet, each of whose groups is a job of two workloads: its leader, and its workers' StatefulSet.

One StatefulSet holds every group's leader, so it is split into a workload for each. The workers' StatefulSet may be
made long after the leader, and until then the leader carries a likeness of it. The StatefulSets say which groups there
are, as only they show a rollout's surge. The LeaderWorkerSet says what the workers will be like.
"""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys, names
from webhook.model.meta import Json, Meta, Object, Wire, typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.workloads.owners import (
    LEADER,
    LEADER_WORKER_SET,
    LWS_NAME,
    LWS_PREFIX,
    LWS_WORKER_INDEX,
    STATEFUL_SET,
    Ref,
    is_leader,
)
from webhook.model.workloads.workload import MAX_TASKS, Applied, Rollout, Workload

SIZE = LWS_PREFIX + "size"
SUBDOMAIN_POLICY = LWS_PREFIX + "subdomainPolicy"
UNIQUE_SUBDOMAIN = "UniquePerReplica"
EXCLUSIVE_TOPOLOGY = LWS_PREFIX + "exclusive-topology"
GROUP_KEY = LWS_PREFIX + "group-key"
SUBGROUP_KEY = LWS_PREFIX + "subgroup-key"
SUBGROUP_SIZE = LWS_PREFIX + "subgroup-size"
SUBGROUP_POLICY = LWS_PREFIX + "subgroup-policy-type"
_MAX_GROUPS = 1000  # each is a job, with or without pods
AGE_STEP = 1e-6  # seconds between the groups' ages, so that they queue in order


class _Subgroups(Wire, frozen=True):
    sub_group_size: int = 0
    sub_group_policy_type: str = "LeaderWorker"


class _Group(Wire, frozen=True):
    leader_template: Pod | None = None
    worker_template: Pod = Pod()
    size: int = 1
    sub_group_policy: _Subgroups | None = None


class _Network(Wire, frozen=True):
    subdomain_policy: str = "Shared"


class _Spec(Wire, frozen=True):
    replicas: int = 1
    leader_worker_template: _Group = _Group()
    startup_policy: str = "LeaderCreated"
    network_config: _Network = _Network()


class LeaderWorkerSet(Object, frozen=True):
    spec: _Spec = _Spec()

    @property
    def added_annotations(self) -> dict[str, str]:
        """Those that its controller adds to the leader's template. The workers' gets all that concern them."""
        group = self.spec.leader_worker_template
        added = {SIZE: str(group.size)}
        if self.spec.network_config.subdomain_policy == UNIQUE_SUBDOMAIN:
            added[SUBDOMAIN_POLICY] = UNIQUE_SUBDOMAIN
        if subgroups := group.sub_group_policy:
            added[SUBGROUP_SIZE] = str(subgroups.sub_group_size)
            added[SUBGROUP_POLICY] = subgroups.sub_group_policy_type
        return added

    @property
    def leader_template(self) -> Pod:
        group = self.spec.leader_worker_template
        return self._completed(group.leader_template or group.worker_template, {LWS_WORKER_INDEX: "0"})

    @property
    def worker_template(self) -> Pod:
        return self._completed(self.spec.leader_worker_template.worker_template, {})

    def _completed(self, template: Pod, labels: dict[str, str]) -> Pod:
        meta = template.metadata
        labels = meta.labels | labels | {LWS_NAME: self.metadata.name}
        return Pod(Meta(labels=labels, annotations=meta.annotations | self.added_annotations), template.spec)


class Workers(NamedTuple):
    """What only the LeaderWorkerSet tells."""

    of: Ref  # the leaders' StatefulSet
    template: Pod
    are_late: bool  # they are made only once their leader has a node, or is ready


def workers_of(source: LeaderWorkerSet) -> Workers | None:
    """None if its leaders have no job."""
    meta = source.metadata
    if keys.JOB not in source.leader_template.metadata.labels:
        return None
    are_late = source.spec.startup_policy == "LeaderReady" or EXCLUSIVE_TOPOLOGY in meta.annotations
    return Workers(Ref(STATEFUL_SET, meta.namespace, meta.name), source.worker_template, are_late)


def holds_leaders(workload: Workload) -> bool:
    return workload.ref.kind == STATEFUL_SET and is_leader(workload.template.metadata)


def split(leaders: Workload, workers: Workers | None) -> list[Workload]:
    """The leader of each group. With no `workers`, those are taken to be like it, and late."""
    return [_leader(leaders, workers, number) for number in range(_groups(leaders))]


def split_all(workloads: Iterable[Workload], sets: Iterable[LeaderWorkerSet]) -> list[Workload]:
    known = {workers.of: workers for source in sets if (workers := workers_of(source))}
    found = []
    for workload in workloads:
        found += split(workload, known.get(workload.ref)) if holds_leaders(workload) else [workload]
    return found


def as_made(leader: Workload, pod: Meta) -> Workload:
    """In a rollout, a leader can be made again from the old template, and its workers then follow that too."""
    return _with_workers(leader, pod, leader.workers.template if leader.workers else _without_index(leader.template))


def group_number(ref: Ref) -> int | None:
    return names.whole_number(ref.name.rpartition("-")[2])


def index_in_group(meta: Meta) -> int | None:
    """0 for a leader, and None for a pod of anything else. A worker's label may not be there yet, but its name is."""
    if LWS_NAME not in meta.labels:
        return None
    if meta.labels.get(LWS_WORKER_INDEX) == "0":
        return 0
    return names.whole_number(meta.name.rpartition("-")[2])


def check_limits(groups: int, size: int) -> None:
    if groups > _most_groups(size):
        raise Refusal(
            f"closeknit takes at most {_MAX_GROUPS} groups and {MAX_TASKS} pods in one {LEADER_WORKER_SET}, "
            f"not {groups} of size {size}"
        )


def check_leader(pod: Meta) -> None:
    check_limits((names.whole_number(pod.name.rpartition("-")[2]) or 0) + 1, size_of(pod))


def check_same_job(leader: Workload) -> None:
    if leader.workers and leader.workers.job != leader.job:
        raise Refusal(
            f'{keys.JOB}: "" must be on both leaderTemplate and workerTemplate, with the same {keys.RUN} if they have '
            "one, or a leader would start without its workers"
        )


def size_of(meta: Meta) -> int:
    return names.whole_number(meta.annotations.get(SIZE, "")) or 1


def in_leader_worker_set(raw: Json) -> list[Applied]:
    """The groups differ only in their names, so the last, which has the longest, stands for all."""
    source = typed(raw, LeaderWorkerSet)
    meta, spec, template = source.metadata, source.spec, source.leader_template
    if keys.JOB in template.metadata.labels:
        check_limits(max(1, spec.replicas), spec.leader_worker_template.size)
    ref = Ref(STATEFUL_SET, meta.namespace, meta.name or meta.generate_name)
    leaders = Workload(ref, meta.uid, meta.created, False, template, spec.replicas, spec.replicas, subdomain=ref.name)
    leader = _leader(leaders, Workers(ref, source.worker_template, are_late=False), max(0, spec.replicas - 1))
    check_same_job(leader)
    return [Applied(workload, (meta,), copies=spec.replicas) for workload in (leader, leader.workers) if workload]


def _groups(leaders: Workload) -> int:
    """`kubectl scale` passes no webhook of ours."""
    return min(leaders.size, _most_groups(size_of(leaders.template.metadata)))


def _most_groups(size: int) -> int:
    return min(_MAX_GROUPS, MAX_TASKS // max(1, size))


def _leader(leaders: Workload, workers: Workers | None, number: int) -> Workload:
    rollout = leaders.rollout
    is_updated = rollout is not None and number >= rollout.first_ordinal
    leader = dataclasses.replace(
        leaders,
        ref=Ref(LEADER, leaders.ref.namespace, f"{leaders.ref.name}-{number}"),
        created=leaders.created + number * AGE_STEP,
        size=1,
        wanted=1,
        indexed=False,
        leader_first=workers is None or workers.are_late,
        rollout=Rollout(rollout.revision, 0, rollout.updates_deleted) if rollout and is_updated else None,
    )
    template = workers.template if workers else _without_index(leaders.template)
    return _with_workers(leader, leaders.template.metadata, template)


def _with_workers(leader: Workload, meta: Meta, template: Pod) -> Workload:
    """`meta` is the leader's, on which the controller has written the group's size and subdomain."""
    is_unique = meta.annotations.get(SUBDOMAIN_POLICY) == UNIQUE_SUBDOMAIN
    subdomain, count = leader.ref.name if is_unique else leader.ref.stored.name, size_of(meta) - 1
    workers = Workload(
        leader.ref._replace(kind=STATEFUL_SET),
        uid="",
        created=leader.created,
        deleting=False,
        template=template,
        size=count,
        wanted=count,
        indexed=True,
        first_ordinal=1,
        subdomain=subdomain,
        is_expected=True,
    )
    return dataclasses.replace(leader, subdomain=subdomain, workers=workers if count else None)


def _without_index(template: Pod) -> Pod:
    labels = {key: value for key, value in template.metadata.labels.items() if key != LWS_WORKER_INDEX}
    return replace(template, metadata=replace(template.metadata, labels=labels))
