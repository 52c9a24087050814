"""The cluster that a plan starts from, and the objects to be applied to it."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from webhook.inputs.documents import Document
from webhook.model import devices
from webhook.model.defaults import LimitRange, PriorityClass
from webhook.model.measurements import Report
from webhook.model.meta import Meta
from webhook.model.objects import DisruptionBudget, Node, Service
from webhook.model.pods import Pod
from webhook.model.quotas import ResourceQuota
from webhook.model.workloads import CONTROLLERS, POD, Ref, Workload
from webhook.placement.devices.objects import DeviceObjectInfo, device_object_info
from webhook.placement.pods import HOSTNAME
from webhook.simulator.schema import Checked, checked, is_relevant
from webhook.simulator.volumes import Storage

Key = tuple[str, str]  # namespace and name

_KUBELET_MAX_PODS = 110
# Nobody expects pods of these.
_INERT_KINDS = ("ConfigMap", "Secret", "Namespace", "ServiceAccount", "Ingress", "NetworkPolicy", "Role", "Binding")


@dataclass
class World:
    now: float
    is_live: bool = False
    nodes: dict[str, Node] = field(default_factory=dict)
    pods: dict[Key, Pod] = field(default_factory=dict)
    workloads: dict[Ref, Workload] = field(default_factory=dict)
    services: dict[Key, Service] = field(default_factory=dict)
    budgets: dict[Key, DisruptionBudget] = field(default_factory=dict)
    reports: dict[str, Report] = field(default_factory=dict)
    classes: dict[str, PriorityClass] = field(default_factory=dict)
    limit_ranges: dict[Key, LimitRange] = field(default_factory=dict)
    quotas: dict[Key, ResourceQuota] = field(default_factory=dict)
    storage: Storage = field(default_factory=Storage)
    devices: list[DeviceObjectInfo] = field(default_factory=list)  # of two with one name the later counts
    knows_all_classes: bool = False
    unread: frozenset[str] = frozenset()  # the kinds that the user may not list in full
    filed: set[Key] = field(default_factory=set)  # the existing pods that came from a file
    applied: list[Checked] = field(default_factory=list)  # what makes pods, in the order of the files
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def add(self, objects: Iterable[Checked]) -> None:
        """Of two objects with one name the later counts, and a manifest counts as later than a cluster's copy."""
        applied = {}
        for made in _stored_first(objects):
            if made.kind in devices.KINDS:
                self.devices.append(device_object_info(made.value))
            elif not self._keep(made):
                applied[made.kind, key_of(made.value.metadata)] = made
        self.applied = list(applied.values())

    def _keep(self, made: Checked) -> bool:
        """Returns False for an object whose pods have yet to be made."""
        value, meta = made.value, made.value.metadata
        match made.kind:
            case "Node":
                self.nodes[meta.name] = value if meta.uid else _as_registered(value)
            case "NodeDelay":
                self.reports[meta.name] = Report.of(value)
            case "PriorityClass":
                self.classes[meta.name] = value
            case "Service":
                self.services[key_of(meta)] = value
            case "PodDisruptionBudget":
                self.budgets[key_of(meta)] = value
            case "PersistentVolumeClaim" | "PersistentVolume":
                self.storage.add(value)
            case "LimitRange":
                self.limit_ranges[key_of(meta)] = value
            case "ResourceQuota":
                self.quotas[key_of(meta)] = value
            case "Pod" if is_stored(made):
                uid = f"{meta.uid} {meta.namespace}/{meta.name}"  # a pod that was copied by hand keeps the old UID
                self.pods[key_of(meta)] = replace(value, metadata=replace(meta, uid=uid))
                self.filed.add(key_of(meta))
            case kind if is_stored(made):
                if kind in CONTROLLERS:
                    workload = CONTROLLERS[kind](value)
                    self.workloads.setdefault(workload.ref, workload)
                # What these have made is in the cluster's output by itself.
                return kind in ("CronJob", "DaemonSet") or (kind == "ReplicaSet" and meta.controller is not None)
            case _:
                return False
        return True


def key_of(meta: Meta) -> Key:
    return meta.namespace, meta.name


def is_stored(made: Checked) -> bool:
    """Whether it was printed from a cluster."""
    meta = made.value.metadata
    ran = made.kind == POD and (made.value.status.phase or meta.controller or not made.value.spec.containers)
    return bool(meta.uid or meta.creation_timestamp or ran)


def read_objects(documents: Iterable[Document], namespace: str, world: World) -> Iterator[Checked]:
    """Raises Refusal for one that the API server could not read."""
    others = Counter[str]()
    for document in documents:
        if is_relevant(document):
            yield checked(document, namespace, world.warnings)
        elif not document.kind.endswith(_INERT_KINDS):
            others[document.kind] += 1
    if others:
        listed = ", ".join(f"{count} {kind}" for kind, count in others.items())
        world.notes.append(f"left out, with any pods that they would make: {listed}")


def _stored_first(objects: Iterable[Checked]) -> Iterator[Checked]:
    """Only the manifests are held back, so that a dump's objects can be let go one by one."""
    manifests = []
    for made in objects:
        if is_stored(made):
            yield made
        else:
            manifests.append(made)
    yield from manifests


def _as_registered(node: Node) -> Node:
    """A node that was written by hand gets what a kubelet would add."""
    meta, status = node.metadata, node.status
    return replace(
        node,
        metadata=replace(meta, labels={HOSTNAME: meta.name} | meta.labels),
        status=replace(status, allocatable={"pods": _KUBELET_MAX_PODS, **(status.allocatable or status.capacity)}),
    )
