"""ResourceQuotas, and what they charge for a pod. This follows pkg/quota/v1/evaluator/core/pods.go in Kubernetes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Object, Wire
from webhook.model.pods import Container, Pod, PodSpec, Requirements
from webhook.model.quantity import Quantity, nanos, scheduler_units, written
from webhook.model.resources import Resources, effective_request
from webhook.model.selectors import Requirement
from webhook.model.workloads import JOB, POD, STATEFUL_SET, Ref, owner_of

_STORED_PODS = "count/pods"  # unlike `pods`, it counts those that have finished
_COMPUTE = ("cpu", "memory", "ephemeral-storage")
_MANDATORY = ("cpu", "memory")  # a quota on one of these refuses a pod that leaves it out


class _Scope(Wire, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire, frozen=True):
    match_expressions: tuple[_Scope, ...] = ()


class _Spec(Wire, frozen=True):
    hard: dict[str, Quantity] = {}
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _Status(Wire, frozen=True):
    hard: dict[str, Quantity] = {}
    used: dict[str, Quantity] = {}


class ResourceQuota(Object, frozen=True):
    spec: _Spec = _Spec()
    status: _Status = _Status()

    @property
    def limits_pods(self) -> bool:
        return any(map(_charged_as, self.spec.hard))


class Charge(NamedTuple):
    """All that a quota reads of a pod."""

    amounts: tuple[tuple[str, int], ...]
    scopes: frozenset[str]
    priority_class: str
    unspecified: frozenset[str]  # the mandatory requests and limits that some container leaves out

    def once_finished(self) -> "Charge":
        return self._replace(amounts=((_STORED_PODS, 1),))


@dataclass(frozen=True, slots=True)
class ChargedPod:
    """Any pod of a namespace, whether or not it has opted in."""

    ref: Ref
    uid: str
    owner: Ref
    owner_uid: str  # empty unless the pod names its workload itself
    revision: str  # of a StatefulSet's template
    charge: Charge
    is_task: bool
    has_node: bool
    finished: bool
    deleting: bool
    charged_until: float  # a pod that is stuck in Terminating is charged for twice its grace period
    is_untracked: bool  # a Job's pod that has lost the Job's finalizer, and is not owed it back by the extender


class Limits:
    """A namespace's quotas as one table. Each key is a quota's name, a space, and one of its resources."""

    def __init__(self, quotas: Iterable[ResourceQuota]) -> None:
        self._quotas = sorted(quotas, key=lambda quota: quota.metadata.name)
        self._costs: dict[Charge, Resources] = {}
        self._covers: dict[Charge, list[tuple[str, str]]] = {}
        self.hard: dict[str, int] = {}
        # The API server goes by a quota's status, which follows its spec and its pods after a moment.
        self.enforced: dict[str, int] = {}
        self.counted: dict[str, int] = {}
        for quota in self._quotas:
            self.hard |= _table(quota, quota.spec.hard)
            self.enforced |= _table(quota, quota.status.hard)
            self.counted |= _table(quota, quota.status.used)

    def cost(self, charge: Charge) -> Resources:
        if charge not in self._costs:
            amounts = dict(charge.amounts)
            self._costs[charge] = {key: amounts[name] for key, name in self._covering(charge) if name in amounts}
        return self._costs[charge]

    def unspecified(self, charge: Charge) -> str | None:
        """A limit that refuses the pod for not saying how much of it each container takes."""
        return next((key for key, name in self._covering(charge) if name in charge.unspecified), None)

    def _covering(self, charge: Charge) -> list[tuple[str, str]]:
        if charge not in self._covers:
            quotas = (quota for quota in self._quotas if _is_in_scope(charge, quota.spec))
            named = ((quota, name) for quota in quotas for name in sorted(quota.spec.hard))
            self._covers[charge] = [(_key(quota, name), _charged_as(name)) for quota, name in named]
        return self._covers[charge]


def quota_and_resource(key: str) -> tuple[str, str]:
    quota, _, resource = key.partition(" ")
    return quota, resource


def quantity_of(key: str, units: int) -> str:
    return written(_plain(quota_and_resource(key)[1]), units)


def charge_of(pod: Pod) -> Charge:
    """For a pod that has its defaults, while it has not finished."""
    spec, affinity = pod.spec, pod.spec.affinity
    amounts = {f"requests.{name}": units for name, units in effective_request(pod).items() if name != "pods"}
    amounts |= {f"limits.{name}": units for name, units in _effective_limits(spec).items() if name in _COMPUTE}
    everything = [spec.resources, *(container.resources for container in spec.containers + spec.init_containers)]
    stated = (each.get(name, 0) for own in everything for each in (own.requests, own.limits) for name in _MANDATORY)
    scopes = {
        "NotTerminating" if spec.active_deadline_seconds is None else "Terminating",
        "NotBestEffort" if any(map(nanos, stated)) else "BestEffort",
    }
    if affinity.pod_affinity.crosses_namespaces or affinity.pod_anti_affinity.crosses_namespaces:
        scopes.add("CrossNamespacePodAffinity")
    listed = (*sorted(amounts.items()), ("pods", 1), (_STORED_PODS, 1))
    return Charge(listed, frozenset(scopes), spec.priority_class_name, _unspecified(spec))


def charged_pod(pod: Pod) -> ChargedPod:
    meta, owner, charge = pod.metadata, owner_of(pod.metadata), charge_of(pod)
    deleted = meta.deletion_timestamp
    is_tracked = keys.JOB_TRACKING in meta.finalizers or keys.UNTRACKED in meta.annotations
    return ChargedPod(
        ref=Ref(POD, meta.namespace, meta.name),
        uid=meta.uid,
        owner=owner,
        owner_uid=meta.controller.uid if meta.controller and owner.kind in (JOB, STATEFUL_SET) else "",
        revision=meta.labels.get("controller-revision-hash", ""),
        charge=charge.once_finished() if pod.finished else charge,
        is_task=keys.JOB in meta.labels,
        has_node=bool(pod.spec.node_name),
        finished=pod.finished,
        deleting=deleted is not None,
        charged_until=deleted.timestamp() + meta.deletion_grace_period_seconds if deleted else math.inf,
        is_untracked=owner.kind == JOB and not is_tracked,
    )


def _effective_limits(spec: PodSpec) -> Resources:
    """Limits add up as requests do, but overhead is added only to a limit that is there."""

    def asking_for_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=Requirements(each.resources.limits)) for each in containers)

    alike = PodSpec(
        asking_for_limits(spec.containers), asking_for_limits(spec.init_containers), Requirements(spec.resources.limits)
    )
    limits = effective_request(Pod(spec=alike))
    if overhead := {name: amount for name, amount in spec.overhead.items() if name in limits}:
        return effective_request(Pod(spec=replace(alike, overhead=overhead)))
    return limits


def _unspecified(spec: PodSpec) -> frozenset[str]:
    if spec.resources.requests or spec.resources.limits:
        return frozenset()
    found = set()
    for own in (container.resources for container in spec.containers + spec.init_containers):
        found |= {f"requests.{name}" for name in _MANDATORY if name not in own.requests}
        found |= {f"limits.{name}" for name in _MANDATORY if name not in own.limits}
    return frozenset(found)


def _is_in_scope(charge: Charge, spec: _Spec) -> bool:
    for scope in (*map(_Scope, spec.scopes), *spec.scope_selector.match_expressions):
        if scope.scope_name == "PriorityClass":
            labels = {scope.scope_name: charge.priority_class} if charge.priority_class else {}
            if not Requirement(scope.scope_name, scope.operator, scope.values).matches(labels):
                return False
        elif scope.scope_name not in charge.scopes:
            return False
    return True


def _charged_as(resource: str) -> str:
    """The amount of a Charge that a quota's resource limits. Empty if it has nothing to do with pods."""
    plain = _plain(resource)
    if resource in ("pods", _STORED_PODS):
        return resource
    if resource.startswith("limits."):
        return resource if plain in _COMPUTE else ""
    is_extended = resource.startswith("requests.") and "/" in plain
    return f"requests.{plain}" if plain in _COMPUTE or plain.startswith("hugepages-") or is_extended else ""


def _plain(resource: str) -> str:
    return resource.removeprefix("requests.").removeprefix("limits.")


def _key(quota: ResourceQuota, resource: str) -> str:
    return f"{quota.metadata.name} {resource}"


def _table(quota: ResourceQuota, quantities: Mapping[str, Quantity]) -> dict[str, int]:
    listed = ((name, amount) for name, amount in sorted(quantities.items()) if _charged_as(name))
    return {_key(quota, name): scheduler_units(_plain(name), nanos(amount)) for name, amount in listed}
