"""A LeaderWorkerSet, each of whose groups is a job of two workloads: its leader, and its workers' StatefulSet.

One StatefulSet holds every group's leader, so it is split into a workload for each. The workers' StatefulSet may be
made long after the leader, and until then the leader carries a likeness of it. The StatefulSets say which groups there
are, as only they show a rollout's surge. The LeaderWorkerSet says what the workers will be like.

Both hold only the newest templates. So until an update reaches a group, its leader's pod says what job it is.
"""

import dataclasses
from collections.abc import Collection, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys, names
from webhook.model.meta import Json, Meta, Object, Wire, typed
from webhook.model.pods import Pod, PodSpec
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
    owner_of,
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
_OF_THE_JOB = (keys.JOB, keys.ROLE, keys.RUN, keys.FRAMEWORK, keys.ROLES)  # a group's pods must agree on these
_OF_ONE_TEMPLATE = (keys.ROLE, keys.CONTAINERS, keys.OWN_CONTAINERS)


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


def workers_of(source: LeaderWorkerSet) -> Workers:
    meta = source.metadata
    are_late = source.spec.startup_policy == "LeaderReady" or EXCLUSIVE_TOPOLOGY in meta.annotations
    return Workers(Ref(STATEFUL_SET, meta.namespace, meta.name), source.worker_template, are_late)


def holds_leaders(workload: Workload) -> bool:
    return workload.ref.kind == STATEFUL_SET and is_leader(workload.template.metadata)


def may_hold_leaders(workload: Workload) -> bool:
    """With or without the job label, since groups can still have a label that an update has removed."""
    labels = workload.template.metadata.labels
    return workload.ref.kind == STATEFUL_SET and LWS_NAME in labels and labels.get(LWS_WORKER_INDEX) == "0"


def leader_pod(pod: Pod) -> Pod | None:
    """What a job's leader shows of the template that it was made from. None for any other pod."""
    meta, spec = pod.metadata, pod.spec
    if owner_of(meta).kind != LEADER:
        return None
    kept = (*keys.USER_ANNOTATIONS, keys.OWN_CONTAINERS, SIZE, SUBDOMAIN_POLICY)
    annotations = {key: value for key, value in meta.annotations.items() if key in kept}
    return Pod(
        Meta(name=meta.name, namespace=meta.namespace, labels=meta.labels, annotations=annotations),
        PodSpec(spec.containers, spec.init_containers),
    )


def leader_of(leaders: Workload, workers: Workers | None, ref: Ref, pod: Pod | None) -> Workload | None:
    """One group's leader, if there is such a group and it is a job. `pod` comes from `leader_pod`."""
    number = group_number(ref)
    if number is None or number >= _groups(leaders) or ref != _leader_ref(leaders, number):
        return None
    leader = _leader(leaders, workers, number)
    if pod is not None and _is_another_job(leader, pod):
        return _as_before_update(leader, pod)
    return leader if leader.job else None


def leader_refs(leaders: Workload) -> list[Ref]:
    return [_leader_ref(leaders, number) for number in range(_groups(leaders))]


def split(leaders: Workload, workers: Workers | None) -> list[Workload]:
    """The leader of each group. With no `workers`, those are taken to be like it, and late."""
    return [_leader(leaders, workers, number) for number in range(_groups(leaders))]


def split_all(
    workloads: Iterable[Workload], sets: Iterable[LeaderWorkerSet], pods: Iterable[Pod] = ()
) -> list[Workload]:
    known = {workers.of: workers for workers in map(workers_of, sets)}
    running = {owner_of(pod.metadata): kept for pod in pods if (kept := leader_pod(pod))}
    found: list[Workload] = []
    for workload in workloads:
        if may_hold_leaders(workload):
            workers, refs = known.get(workload.ref), leader_refs(workload)
            found += filter(None, (leader_of(workload, workers, ref, running.get(ref)) for ref in refs))
        else:
            found.append(workload)
    return found


def as_made(leader: Workload | None, pod: Pod) -> Workload:
    """In a rollout, a leader can be made again from the old template, and its workers then follow that too.

    `leader` is None if the newest template is not in the pod's job.
    """
    meta = pod.metadata
    if leader is None or _is_another_job(leader, pod):
        uid = meta.controller.uid if meta.controller else ""
        return _as_before_update(Workload(owner_of(meta), uid, meta.created, False, pod, size=1, wanted=1), pod)
    return _with_workers(leader, meta, _workers_template(leader))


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


def _leader_ref(leaders: Workload, number: int) -> Ref:
    return Ref(LEADER, leaders.ref.namespace, f"{leaders.ref.name}-{number}")


def _leader(leaders: Workload, workers: Workers | None, number: int) -> Workload:
    rollout = leaders.rollout
    is_updated = rollout is not None and number >= rollout.first_ordinal
    leader = dataclasses.replace(
        leaders,
        ref=_leader_ref(leaders, number),
        created=leaders.created + number * AGE_STEP,
        size=1,
        wanted=1,
        indexed=False,
        leader_first=workers is None or workers.are_late,
        rollout=Rollout(rollout.revision, 0, rollout.updates_deleted) if rollout and is_updated else None,
    )
    template = workers.template if workers else _without_index(leaders.template)
    return _with_workers(leader, leaders.template.metadata, template)


def _is_another_job(leader: Workload, pod: Pod) -> bool:
    newest, own = (meta.labels | meta.annotations for meta in (leader.template.metadata, pod.metadata))
    return any(newest.get(key) != own.get(key) for key in _OF_THE_JOB)


def _as_before_update(leader: Workload, pod: Pod) -> Workload:
    """The workers to come keep their newest spec, as in any update, but they are in their leader's job."""
    spec = replace(leader.template.spec, containers=pod.spec.containers, init_containers=pod.spec.init_containers)
    own = Pod(_with_keys_of(pod.metadata, leader.template.metadata), spec)
    workers = _workers_template(leader)
    workers = Pod(_with_keys_of(pod.metadata, workers.metadata, but=_OF_ONE_TEMPLATE), workers.spec)
    return _with_workers(dataclasses.replace(leader, template=own), pod.metadata, workers)


def _with_keys_of(source: Meta, meta: Meta, but: Collection[str] = ()) -> Meta:
    """Has closeknit's labels and annotations from `source` in place of its own."""

    def merged(theirs: dict[str, str], own: dict[str, str]) -> dict[str, str]:
        taken = {key: value for key, value in theirs.items() if key.startswith(keys.PREFIX) and key not in but}
        return {key: value for key, value in own.items() if not key.startswith(keys.PREFIX)} | taken

    return Meta(labels=merged(source.labels, meta.labels), annotations=merged(source.annotations, meta.annotations))


def _workers_template(leader: Workload) -> Pod:
    return leader.workers.template if leader.workers else _without_index(leader.template)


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
