"""Applies the manifests in order, as kubectl would, and has their pods made and admitted."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.manifests import MAX_TASKS
from webhook.model.meta import Json, Meta, typed
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal
from webhook.model.resources import effective_request
from webhook.model.workloads import (
    CONTROLLERS,
    DAEMON_SET,
    DEPLOYMENT,
    JOB,
    POD,
    STATEFUL_SET,
    Controller,
    JobKey,
    Ref,
    Workload,
    from_pod,
)
from webhook.model.workloads import owner_of as workload_of
from webhook.model.workloads.leader_worker_set import AGE_STEP, LeaderWorkerSet, group_number, holds_leaders, split_all
from webhook.model.workloads.owners import LWS_NAME, LWS_WORKER_INDEX
from webhook.placement.nodes import node_info
from webhook.simulator import controllers, defaults
from webhook.simulator.admission import LocalWebhook
from webhook.simulator.limits import check_shape
from webhook.simulator.schema import Checked
from webhook.simulator.world import World, is_stored, key_of


class Jobs:
    """The webhook's view of the workloads, which here is never behind."""

    def __init__(self) -> None:
        self._by_job: defaultdict[JobKey, dict[Ref, Workload]] = defaultdict(dict)

    def put(self, old: Workload | None, new: Workload | None) -> None:
        if old and old.job:
            self._by_job[old.job].pop(old.ref, None)
        if new and new.job:
            self._by_job[new.job][new.ref] = new

    def confirmed(self, job: JobKey, first: Iterable[Ref] = ()) -> list[Workload]:
        return list(self._by_job[job].values())

    recent = confirmed

    def in_namespace(self, namespace: str) -> dict[JobKey, list[Workload]]:
        return {job: self.confirmed(job) for job in self._by_job if job.namespace == namespace}

    def expect(self, job: JobKey, ref: Ref) -> None:
        """There is no watch to wait for."""


@dataclass(eq=False)
class Entry:
    """A pod that the plan follows."""

    pod: Pod
    raw: Json | None = None  # for a new pod
    is_listed: bool = True
    obstacle: str | None = None  # why it will not exist
    after: "Entry | None" = None  # it is made only when that one runs


@dataclass(frozen=True)
class _Maker:
    source: Checked
    kind: str
    raw: Json
    workload: Workload
    obstacle: str | None


class Applier:
    def __init__(self, world: World, webhook: LocalWebhook) -> None:
        self._world = world
        self._webhook = webhook
        self.jobs = Jobs()
        self._entries: list[Entry] = []
        self._listed: set[Ref] = set()
        self._owned: defaultdict[Ref, list[Pod]] = defaultdict(list)
        for pod in sorted(world.pods.values(), key=lambda pod: pod.metadata.created):
            if pod.metadata.deletion_timestamp is None:
                self._owned[_owner(pod.metadata)].append(pod)
                if keys.JOB in pod.metadata.labels and workload_of(pod.metadata).kind == POD:
                    self.jobs.put(None, from_pod(pod))
        if not world.knows_all_classes:
            world.classes = defaults.classes_shown_by(world.pods.values()) | world.classes
        self._sets = [made.value for made in world.applied if isinstance(made.value, LeaderWorkerSet)]
        # The pods get new UIDs here, so workers cannot be matched to their leader by that.
        stored = (dataclasses.replace(workload, owner_uid="") for workload in world.workloads.values())
        world.workloads = {workload.ref: workload for workload in split_all(stored, self._sets)}
        for workload in world.workloads.values():
            self.jobs.put(None, workload)

    def run(self) -> list[Entry]:
        """Every pod that stays or is new. The world's workloads are brought up to date."""
        start = datetime.now(UTC)
        makers: dict[tuple[str, Ref], _Maker] = {}
        for position, made in enumerate(self._world.applied):
            check_shape(made)
            created = start + timedelta(milliseconds=position)
            if made.kind == POD:
                self._apply_pod(made, created)
            else:
                own = self._within_limits(list(self._apply_workload(made, created)))
                makers |= {(maker.kind, maker.workload.ref): maker for maker in own}
        for maker in makers.values():
            self._make_pods(maker, start)
        existing = [
            Entry(pod, is_listed=owner in self._listed or key_of(pod.metadata) in self._world.filed)
            for owner, pods in self._owned.items()
            for pod in pods
        ]
        return existing + sorted(self._entries, key=lambda entry: entry.pod.metadata.created)

    def _apply_pod(self, made: Checked, created: datetime) -> None:
        ref = _owner(made.value.metadata)
        if self._owned.get(ref):
            self._listed.add(ref)
            self._world.notes.append(f"{ref} exists already, and stays as it is")
            return
        entry = self._admit(made, made.raw, created, self._validate(made))
        entry.is_listed = entry.obstacle is not None or not entry.pod.spec.node_name
        if entry.obstacle is None:
            self.jobs.put(None, from_pod(entry.pod))

    def _apply_workload(self, made: Checked, created: datetime) -> Iterable[_Maker]:
        # With --live, a cluster's copy in a file is one that has been edited, to be applied again.
        is_applied = self._world.is_live or not is_stored(made)
        refusal = self._validate(made) if is_applied else None
        if isinstance(made.value, LeaderWorkerSet) and is_applied and refusal is None:
            self._drop_surplus_groups(made.value)
        for kind, raw in controllers.children(made.kind, made.raw):
            if kind == JOB and made.kind != JOB and refusal is None:
                self._set_run(raw)
            whole = CONTROLLERS.get(kind, CONTROLLERS[DEPLOYMENT])(typed(raw, Controller))
            ref = whole.ref._replace(kind=kind)
            whole = dataclasses.replace(whole, ref=ref, uid=str(ref), owner_uid="", created=created.timestamp())
            if whole.is_in_group and not holds_leaders(whole):  # workers are listed after their leader
                whole = dataclasses.replace(whole, created=whole.created + (group_number(ref) or 0) * AGE_STEP)
            for workload in split_all([whole], self._sets) if holds_leaders(whole) else [whole]:
                old = self._world.workloads.get(workload.ref)
                if old and not is_applied:
                    yield _Maker(made, kind, raw, old, refusal)
                    continue
                new = self._updated(old, workload) if old and refusal is None else workload
                if refusal is None and kind in CONTROLLERS:
                    self._world.workloads[new.ref] = new
                    self.jobs.put(old, new)
                yield _Maker(made, kind, raw, new, refusal)

    def _drop_surplus_groups(self, source: LeaderWorkerSet) -> None:
        """Those that a scale-down removes, and all the workers if the size is now 1."""
        meta, spec = source.metadata, source.spec
        for ref, workload in list(self._world.workloads.items()):
            if ref.namespace != meta.namespace or workload.template.metadata.labels.get(LWS_NAME) != meta.name:
                continue
            is_workers = LWS_WORKER_INDEX not in workload.template.metadata.labels
            if (group_number(ref) or 0) >= spec.replicas or (is_workers and spec.leader_worker_template.size == 1):
                del self._world.workloads[ref]
                self._owned.pop(ref, None)
                self.jobs.put(workload, None)

    def _set_run(self, job: Json) -> None:
        """For a Job that a CronJob or a JobSet makes. One that exists keeps the run that it has."""
        old = self._world.workloads.get(Ref(JOB, job["metadata"]["namespace"], job["metadata"]["name"]))
        if old is None:
            self._webhook.mutate(job | {"kind": JOB}, self.jobs)
        elif old.job and old.job.run:
            meta = job["spec"]["template"].setdefault("metadata", {})
            meta["annotations"] = meta.get("annotations", {}) | {keys.RUN: old.job.run}

    def _within_limits(self, makers: list[_Maker]) -> list[_Maker]:
        """Takes those of one manifest."""
        if sum(maker.workload.wanted for maker in makers) <= MAX_TASKS:
            return makers
        first = makers[0]
        if first.obstacle is None:
            raise first.source.document.refusal(f"plan takes at most {MAX_TASKS} pods of one workload")
        # The webhook's refusal is the answer, and one pod is enough to carry it.
        return [dataclasses.replace(first, workload=dataclasses.replace(first.workload, wanted=1))]

    def _updated(self, old: Workload, new: Workload) -> Workload:
        changed = _essence(old.template) != _essence(new.template)
        if old.ref.kind == JOB and (changed or old.finished or old.size != new.size):
            self._world.notes.append(f"{old.ref} exists already, and a Job cannot be changed or rerun: delete it first")
            return old
        if changed and self._owned[old.ref]:
            self._owned[old.ref] = []
            self._world.notes.append(f"{old.ref} has a new pod template, so it is planned as if its pods had gone")
        wanted = old.wanted if old.ref.kind == JOB and old.parallelism == new.parallelism else new.wanted
        return dataclasses.replace(new, created=old.created, wanted=wanted, deleting=old.deleting)

    def _make_pods(self, maker: _Maker, start: datetime) -> None:
        workload, obstacle = maker.workload, maker.obstacle
        created = datetime.fromtimestamp(workload.created, UTC) if workload.created < float("inf") else start
        first = len(self._entries)
        for raw in self._pods_of(maker):
            entry = self._admit(maker.source, raw, max(created, start), obstacle)
            if maker.kind == STATEFUL_SET:
                for name, claim in controllers.claim_templates(maker.raw).items():
                    key = workload.ref.namespace, f"{name}-{entry.pod.metadata.name}"
                    self._world.storage.claims.setdefault(key, claim)
            if workload.suspended:
                entry.obstacle = entry.obstacle or f"{workload.ref} is suspended, so it makes no pods."
            elif workload.ordered and len(self._entries) > first + 1 and not entry.pod.spec.node_name:
                entry.after = self._entries[-2]

    def _pods_of(self, maker: _Maker) -> Iterable[Json]:
        kind, workload = maker.kind, maker.workload
        if maker.obstacle:
            shown = dataclasses.replace(workload, wanted=max(1, workload.wanted))
            return controllers.missing_pods(kind, maker.raw, shown, ())
        self._listed.add(workload.ref)
        present = self._owned[workload.ref]
        if kind == DAEMON_SET:
            return controllers.daemon_pods(maker.raw, map(node_info, self._world.nodes.values()), present)
        running = [pod for pod in present if not pod.finished]
        kept = [pod for position, pod in enumerate(running) if not controllers.is_surplus(pod, workload, position)]
        self._owned[workload.ref] = present = kept + [pod for pod in present if pod.finished]
        if (placed := sum(bool(pod.spec.node_name) for pod in kept)) and not is_stored(maker.source):
            self._world.notes.append(f"{workload.ref} has {placed} of its pods on nodes already")
        return () if workload.deleting else controllers.missing_pods(kind, maker.raw, workload, present)

    def _validate(self, made: Checked) -> str | None:
        try:
            self._warn(made, self._webhook.validate(made.raw, self.jobs))
        except Refusal as refusal:
            return _refused(made, str(refusal))
        return None

    def _admit(self, source: Checked, raw: Json, created: datetime, obstacle: str | None) -> Entry:
        world, spec, namespace = self._world, raw["spec"], raw["metadata"]["namespace"]
        defaults.set_requests(spec, (found for key, found in world.limit_ranges.items() if key[0] == namespace))
        written = {"spec": {"tolerations": spec.get("tolerations", [])}}  # all that the webhook reads of the template
        defaults.set_tolerations(spec)
        if not defaults.set_priority(spec, world.classes):
            fault = f"there is no PriorityClass {spec['priorityClassName']}"
            if world.knows_all_classes:
                obstacle = obstacle or _refused(source, fault)
            else:
                world.notes.append(f"{fault} in what was read, so its priority is taken to be 0")
        if obstacle is None:
            try:
                self._warn(source, self._webhook.mutate(raw, self.jobs, lambda _: typed(written, Pod), world.devices))
            except Refusal as refusal:
                obstacle = _refused(source, str(refusal))
        defaults.merge_label_keys(raw)
        pod = typed(raw, Pod)
        meta = replace(pod.metadata, uid=f"new-{len(self._entries):06}", creation_timestamp=created)
        self._entries.append(Entry(replace(pod, metadata=meta), raw, obstacle=obstacle))
        return self._entries[-1]

    def _warn(self, made: Checked, warnings: list[str]) -> None:
        self._world.warnings += [f"{made.kind} {made.value.metadata.name}: {warning}" for warning in warnings]


def _refused(made: Checked, cause: str) -> str:
    return f"Refused: {made.kind} {made.value.metadata.name} ({made.document.where()}): {cause}"


def _owner(meta: Meta) -> Ref:
    owner, controller = workload_of(meta), meta.controller
    if owner.kind == POD and controller and controller.kind in (DAEMON_SET, "ReplicaSet"):
        return Ref(controller.kind, meta.namespace, controller.name)
    return owner


def _essence(template: Pod) -> object:
    """What placement reads of a template, in a form that the API server's defaults do not alter."""
    meta, spec = template.metadata, template.spec
    ours = (keys.PREFIX, keys.EDGE_DELAY_PREFIX)
    asked = {key: value for key, value in (meta.labels | meta.annotations).items() if key.startswith(ours)}
    rules = (spec.node_selector, spec.affinity, spec.tolerations, spec.scheduler_name, spec.priority_class_name)
    return asked, rules, effective_request(template)
