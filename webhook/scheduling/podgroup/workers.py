"""The workers of a LeaderWorkerSet's group, for as long as only their leader exists."""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Meta, OwnerReference
from webhook.model.pods import Affinity, Pod, PodAffinity, PodTerm, Toleration
from webhook.model.resources import effective_request
from webhook.model.roles import WORKER
from webhook.model.workloads import LEADER_WORKER_SET, JobKey, Ref, Workload
from webhook.model.workloads.leader_worker_set import GROUP_KEY, SUBGROUP_KEY
from webhook.placement.devices.index import DeviceIndex
from webhook.placement.pods import PodInfo, pod_info
from webhook.scheduling.podgroup.group import PodGroup

T = TypeVar("T")


def has_late_workers(group: PodGroup) -> bool:
    """Whether they are made only once their leader has a node, or is ready."""
    is_of_set = isinstance(group.key, JobKey) and group.key.kind == LEADER_WORKER_SET
    return is_of_set and any(each.leader_first for each in group.workloads.values())


def awaits_workers(group: PodGroup) -> bool:
    """Whether its leader has a node, and other schedulers have to leave the workers' nodes alone."""
    return has_late_workers(group) and bool(group.plan) and len(group.pods) > len(group.unbound)


def are_left_over(workers: Workload, present: list[PodInfo], leader: PodInfo) -> bool:
    """Whether they are an earlier leader's. They are about to be deleted, and the next ones may need other nodes."""
    return bool(present) if workers.is_expected else workers.owner_uid not in ("", leader.uid)


def count_of(workers: Workload, leader: PodInfo) -> int:
    """In a rollout, a leader of the old template gets workers of the old size."""
    if workers.is_expected and leader.spec.count and leader.spec.intent.role == WORKER:
        return min(workers.wanted, leader.spec.count - 1)
    return workers.wanted


def workers_to_come(leader: Workload) -> PodInfo | None:
    """A sample of the leader's workers, if they claim devices and are planned before any of them exists."""
    workers = leader.workers
    if not (leader.leader_first and workers and workers.template.spec.resource_claims):
        return None
    meta = replace(_meta(workers.template, workers.ref), uid=f"workers of {workers.ref.namespace}/{workers.ref}")
    return pod_info(Pod(meta, replace(workers.template.spec, scheduler_name=keys.SCHEDULER)))


def sample_worker(workers: Workload, leader_template: Pod, leader: PodInfo, devices: DeviceIndex) -> PodInfo:
    """The leader shows best what admission will make of them, if their templates ask for the same."""
    worker = devices.pod(_admitted(workers.template, workers.ref, leader_template, leader))
    twin = devices.pod(_admitted(leader_template, workers.ref, leader_template, leader))
    if worker.spec.signature.rules == twin.spec.signature.rules and not any(map(_is_of_subgroup, leader.spec.affinity)):
        return replace(leader, owner=workers.ref)
    return worker


def _admitted(template: Pod, owner: Ref, leader_template: Pod, leader: PodInfo) -> PodInfo:
    """A pod of the template, with the rules that admission has added to the leader's."""
    own, written = template.spec, leader_template.spec
    # Many clusters taint their GPU nodes, and have ExtendedResourceToleration admit the pods that ask for GPUs.
    implied = [Toleration(name, "Exists", effect="NoSchedule") for name in effective_request(template) if "/" in name]
    tolerations = (*own.tolerations, *_added(leader.spec.node_rules.tolerations, written.tolerations), *implied)
    # These keep the group in one domain of its exclusive-topology, and others out of it.
    near = _of_group(_added(leader.spec.affinity, written.affinity.pod_affinity.required))
    anti_affinity = (*leader.host_anti_affinity, *leader.domain_anti_affinity)
    apart = _of_group(_added(anti_affinity, written.affinity.pod_anti_affinity.required))
    spec = replace(
        own,
        scheduler_name=leader.scheduler,
        priority=leader.priority,
        priority_class_name=leader.priority_class,
        tolerations=tolerations,
        scheduling_gates=(),
        affinity=Affinity(
            own.affinity.node_affinity,
            PodAffinity(own.affinity.pod_affinity.required + near),
            PodAffinity(own.affinity.pod_anti_affinity.required + apart),
        ),
    )
    labels = template.metadata.labels | {GROUP_KEY: leader.labels.get(GROUP_KEY, "")}
    meta = replace(_meta(template, owner), labels=labels)
    made = pod_info(Pod(meta, spec))
    assert made is not None
    return replace(made, created=leader.created)


def _meta(template: Pod, owner: Ref) -> Meta:
    controller = OwnerReference(owner.api_version, owner.kind, owner.name, controller=True)
    return replace(template.metadata, name=f"{owner.name}-1", namespace=owner.namespace, owner_references=(controller,))


def _added(present: Iterable[T], written: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(each for each in present if each not in written)


def _of_group(terms: Iterable[PodTerm]) -> tuple[PodTerm, ...]:
    return tuple(term for term in terms if not _is_of_subgroup(term))


def _is_of_subgroup(term: PodTerm) -> bool:
    return term.label_selector is not None and SUBGROUP_KEY in term.label_selector.keys
