"""What placement keeps of a pod: little for most, more for one that has opted in."""

import re
import sys
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from webhook.model import keys, names
from webhook.model.devices import CLASS_PREFIX
from webhook.model.groups import Grouping, grouping_of
from webhook.model.intent import Intent, intent_of
from webhook.model.limits import check_limits, check_pod_terms
from webhook.model.pods import Affinity, Pod, PodAffinity, PodSpec, PodTerm, Spread, Toleration, Volume, claim_names
from webhook.model.records import Record, read_record
from webhook.model.refusal import Refusal
from webhook.model.resources import Resources, effective_request
from webhook.model.roles import ROLES
from webhook.model.routing import has_opted_in
from webhook.model.selectors import LabelSelector, NodeSelector
from webhook.model.workloads import (
    JOB,
    JOBSET_PREFIX,
    POD,
    JobKey,
    Ref,
    Workload,
    from_pod,
    is_replaceable,
    job_of,
    ordinal_of,
    owner_of,
)

HOSTNAME = "kubernetes.io/hostname"
ANY_ADDRESS = "0.0.0.0"
HostPorts = Mapping[str, frozenset[str]]  # such as "80/TCP", to the node's addresses that it is taken on

_NO_PORTS: HostPorts = {}
# It selects every pod in no known domain, so no node counts as certain until kube-scheduler has offered it.
_UNREAD_ANTI_AFFINITY = PodAffinity((PodTerm(LabelSelector()),))
_BIND_ERROR = re.compile(r"(binding rejected: )?running (Pre)?Bind plugin")  # kube-scheduler's wording
# With one of these errors kube-scheduler looks at no node, and so never calls the extender.
_CLAIM_ERROR = re.compile(
    r'(?<=nodes are available: )((persistentvolume(claim)?|resourceclaim(\.resource\.k8s\.io)?) "[^"]+" '
    r"(not found|is being deleted)|pod has unbound immediate PersistentVolumeClaims)"
)
NO_DEVICES = "cannot allocate all claims"


class NodeRules(msgspec.Struct, frozen=True):
    """The rules that look at a node alone."""

    selector: tuple[tuple[str, str], ...]
    affinity: NodeSelector | None
    tolerations: tuple[Toleration, ...]


class PodSignature(NamedTuple):
    """Pods with one signature fit the same nodes."""

    rules: bytes
    claims: tuple[str, ...]  # volumes and devices tie a pod to nodes in ways that only kube-scheduler knows


class TaskGroup(NamedTuple):
    """The tasks that `group-within` keeps in one domain."""

    level: str
    workload: str
    size: int | None
    number: int


class PodClaim(NamedTuple):
    name: str  # of the ResourceClaim, once it exists
    template: str  # empty if the pod names a claim, which other pods may share


class Claimed(NamedTuple):
    """A pod's claims, and what it asks for without them. `DeviceIndex` adds the two."""

    claims: tuple[PodClaim, ...]
    request: Resources
    signature: PodSignature | None


class SchedulingSpec(msgspec.Struct, frozen=True, gc=False):
    intent: Intent
    fault: str | None  # why its keys cannot be read; the webhook would have refused it
    family: Ref  # its workload, or a controller of any other kind
    grouping: Grouping | None
    affinity: tuple[PodTerm, ...]  # required pod affinity
    together: bool  # that affinity selects the pod's own labels, so the first such pod may go anywhere
    spreads: tuple[Spread, ...]  # its hard topology spread constraints
    volumes: tuple[Volume, ...]  # those that not every node may be able to mount
    unmodelled_devices: tuple[str, ...]  # what its claims ask for that only kube-scheduler can judge
    signature: PodSignature
    node_rules: NodeRules
    rank: tuple[int, int, int, int, str]  # role, first index, JobSet replica, ordinal and name
    follows_pods: bool  # it has required pod affinity, wide anti-affinity or spread: its nodes change as pods land
    preempts: bool
    gated: bool
    tried: bool  # kube-scheduler has failed to place it
    bind_error: str  # why its last binding failed, if that is how its last attempt ended
    claim_error: str  # why kube-scheduler last found one of its claims unusable
    missing_claim: str  # the template from which its ResourceClaim has yet to be made
    lacks_devices: bool  # kube-scheduler has found a node that would do, but for its devices
    digest: str | None  # of the view of its job that it was given
    count: int | None  # of the tasks in its role, as it was told
    peer_evicted_at: int  # when the extender evicted a task of its job, or 0
    has_crashed: bool  # its kubelet is about to report it as failed
    planned: Record | None
    backed_up: Record | None
    replacement: Record | None
    within_bounds: Record | None
    broken_at: float | None  # when `within_bounds` became false, if it is

    @property
    def ordinal(self) -> int:
        return self.rank[3]

    @property
    def task_group(self) -> TaskGroup | None:
        level, grouping = self.intent.group_within, self.grouping
        if level is None or grouping is None:
            return None
        number = grouping.number(self.ordinal)
        return None if number is None else TaskGroup(level, grouping.workload, grouping.size, number)

    @property
    def needs_other_pod(self) -> bool:
        """Whether its affinity rules out every node until a pod that it selects is bound."""
        return bool(self.affinity) and not self.together

    @property
    def awaits_pods(self) -> bool:
        """Whether it may fit nowhere until other pods have landed."""
        return bool(self.spreads) or self.needs_other_pod

    @property
    def is_predictable(self) -> bool:
        """Whether we know all of its own rules."""
        return not self.signature.claims and not self.follows_pods


class PodInfo(msgspec.Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    labels: Mapping[str, str]
    owner: Ref
    controller: str  # the kind of its controller, if it has one
    is_replaceable: bool  # its controller would make another, on any node
    created: float
    node: str
    nominated: str
    bound_at: float
    terminating: bool
    finished: bool
    grace: int
    request: Resources
    ports: HostPorts
    host_anti_affinity: tuple[PodTerm, ...]  # required anti-affinity, per node
    domain_anti_affinity: tuple[PodTerm, ...]  # and per any wider domain
    scheduler: str
    priority: int
    priority_class: str
    scheduling: SchedulingSpec | None
    workload: Workload | None  # a job's bare pod is its own
    job: JobKey | None = None
    controller_name: str = ""
    is_ready: bool = False
    is_preempted: bool = False  # a scheduler is deleting it for a pod of higher priority
    is_untracked: bool = False  # the extender has removed its Job's finalizer
    claimed: Claimed | None = None

    @property
    def is_counted_by_job(self) -> bool:
        """Whether its eviction would cost a Job a failure, and closeknit may spare the Job that."""
        return self.owner.kind == JOB and (self.job is not None or self.scheduler == keys.SCHEDULER)

    @property
    def anti_affinity(self) -> tuple[PodTerm, ...]:
        return self.host_anti_affinity + self.domain_anti_affinity

    @property
    def claim_names(self) -> list[str]:
        """Kubernetes names the claim of an ephemeral volume after the pod."""
        volumes = self.spec.volumes
        return claim_names(volumes) + [f"{self.name}-{volume.name}" for volume in volumes if volume.ephemeral]

    @property
    def spread_labels(self) -> tuple[str | None, ...]:
        """Its values for its constraints' `matchLabelKeys`. Pods with one signature may differ in these."""
        return tuple(self.labels.get(key) for spread in self.spec.spreads for key in spread.match_label_keys)

    @property
    def ref(self) -> Ref:
        return Ref(POD, self.namespace, self.name)

    @property
    def spec(self) -> SchedulingSpec:
        assert self.scheduling is not None
        return self.scheduling


def pod_info(pod: Pod) -> PodInfo | None:
    """None for a pod that takes no capacity and that placement has no other use for."""
    meta, spec = pod.metadata, pod.spec
    owner = owner_of(meta)
    workload = from_pod(pod) if owner.kind == POD and keys.JOB in meta.labels else None
    opted_in = has_opted_in(pod)
    ours = meta.labels.get(keys.MANAGED_BY) == keys.MANAGER
    is_untracked = keys.UNTRACKED in meta.annotations and owner.kind == JOB and pod.status.phase != "Failed"
    has_node = spec.node_name or pod.status.nominated_node_name
    if not ours and ((pod.finished and not (workload or is_untracked)) or not (has_node or opted_in)):
        return None
    request = shared_request(tuple(effective_request(pod).items()))
    ports = _host_ports(spec)
    readable = _within_limits(pod) if opted_in or spec.affinity.pod_anti_affinity.required else pod
    host_anti_affinity = tuple(
        term for term in readable.spec.affinity.pod_anti_affinity.required if term.topology_key == HOSTNAME
    )
    scheduled, ready = pod.condition("PodScheduled"), pod.condition("Ready")
    bound_at = scheduled.last_transition_time if scheduled and spec.node_name else None
    scheduling = _scheduling_spec(pod, readable, owner, (request, ports, host_anti_affinity)) if opted_in else None
    return PodInfo(
        uid=meta.uid or f"{meta.namespace}/{meta.name}",
        namespace=sys.intern(meta.namespace),
        name=meta.name,
        labels=_shared_labels(tuple(meta.labels.items())),
        owner=owner,
        controller=sys.intern(meta.controller.kind) if meta.controller else "",
        is_replaceable=is_replaceable(meta),
        created=meta.created,
        node=sys.intern(spec.node_name),
        nominated=pod.status.nominated_node_name,
        bound_at=bound_at.timestamp() if bound_at else meta.created,
        terminating=meta.deletion_timestamp is not None,
        finished=pod.finished,
        grace=spec.termination_grace_period_seconds,
        request=request,
        ports=ports,
        host_anti_affinity=host_anti_affinity,
        domain_anti_affinity=_domain_anti_affinity(readable.spec),
        scheduler=sys.intern(spec.scheduler_name),
        priority=spec.priority,
        priority_class=sys.intern(spec.priority_class_name),
        scheduling=scheduling,
        workload=workload,
        job=job_of(meta, owner),
        controller_name=sys.intern(meta.controller.name) if meta.controller else "",
        is_ready=ready is not None and ready.status == "True",
        is_preempted=pod.disruption == "PreemptionByScheduler",
        is_untracked=is_untracked,
        claimed=claimed_by(pod, request, scheduling.signature if scheduling else None),
    )


def claimed_by(pod: Pod, request: Resources, signature: PodSignature | None = None) -> Claimed | None:
    if not pod.spec.resource_claims and not any(resource.startswith(CLASS_PREFIX) for resource in request):
        return None
    made = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
    claims = (
        PodClaim(claim.resource_claim_name or made.get(claim.name, ""), sys.intern(claim.resource_claim_template_name))
        for claim in pod.spec.resource_claims
    )
    return Claimed(tuple(claims), request, signature)


def node_rules(pod: Pod) -> NodeRules:
    spec = pod.spec
    return NodeRules(tuple(spec.node_selector.items()), spec.affinity.node_affinity.required, spec.tolerations)


def _domain_anti_affinity(spec: PodSpec) -> tuple[PodTerm, ...]:
    """Its required anti-affinity over domains wider than a node."""
    return tuple(term for term in spec.affinity.pod_anti_affinity.required if term.topology_key != HOSTNAME)


def _scheduling_spec(pod: Pod, readable: Pod, owner: Ref, footprint: object) -> SchedulingSpec:
    meta, spec = pod.metadata, readable.spec
    try:
        intent, fault = intent_of(pod), None
    except Refusal as refusal:
        intent, fault = Intent(), str(refusal)
    rules, affinity, wider = node_rules(readable), spec.affinity.pod_affinity.required, _domain_anti_affinity(spec)
    selected = [term.selects(meta.namespace, meta.namespace, meta.labels, if_unknown=True) for term in affinity]
    together = bool(selected) and all(selected)
    spreads = spec.hard_spreads
    controller = meta.controller if owner.kind == POD else None
    alike = (
        intent.role,
        intent.within,
        intent.group_within,
        intent.group_size,
        affinity,
        together,
        wider,
        spreads,
        intent.all_or_nothing,
        intent.bounds,
        rules,
        footprint,
    )
    scheduled = pod.condition("PodScheduled")
    replica = meta.labels.get(JOBSET_PREFIX + "job-index", "")
    return SchedulingSpec(
        intent=intent,
        fault=fault,
        family=Ref(controller.kind, meta.namespace, controller.name) if controller else owner,
        grouping=grouping_of(meta, owner, intent),
        affinity=affinity,
        together=together,
        spreads=spreads,
        volumes=tuple(
            each for each in spec.volumes if each.persistent_volume_claim or each.ephemeral or each.is_inline_disk
        ),
        unmodelled_devices=(),
        signature=PodSignature(msgspec.json.encode(alike, order="sorted"), _claims(pod)),
        node_rules=rules,
        rank=(
            ROLES.index(intent.role),
            intent.first_index,
            int(replica) if replica.isdecimal() else 0,
            ordinal_of(meta, owner.kind) or 0,
            meta.name,
        ),
        follows_pods=bool(affinity or wider or spreads),
        preempts=spec.preemption_policy != "Never",
        gated=bool(spec.scheduling_gates),
        tried=scheduled is not None and scheduled.reason in ("Unschedulable", "SchedulerError"),
        bind_error=scheduled.message if scheduled and _BIND_ERROR.match(scheduled.message) else "",
        claim_error=found[0] if scheduled and (found := _CLAIM_ERROR.search(scheduled.message)) else "",
        missing_claim=missing_claim(pod),
        lacks_devices=scheduled is not None and NO_DEVICES in scheduled.message,
        digest=meta.annotations.get(keys.CLUSTER_DIGEST),
        count=_count(pod),
        has_crashed=pod.is_exiting and any(end.exit_code for end in pod.container_ends),
        peer_evicted_at=names.whole_number(meta.annotations.get(keys.PEER_EVICTED, "")) or 0,
        planned=read_record(pod, keys.PLACEMENT_CONDITION),
        backed_up=read_record(pod, keys.BACKUP_CONDITION),
        replacement=read_record(pod, keys.REPLACEMENT_CONDITION),
        within_bounds=read_record(pod, keys.BOUNDS_CONDITION),
        broken_at=_broken_at(pod),
    )


def _broken_at(pod: Pod) -> float | None:
    said = pod.condition(keys.BOUNDS_CONDITION)
    if said is None or said.status != "False" or said.last_transition_time is None:
        return None
    return said.last_transition_time.timestamp()


def _count(pod: Pod) -> int | None:
    variables = (container.variable("POD_COUNT") for container in pod.spec.containers)
    given = next((variable.value for variable in variables if variable), "")
    return names.whole_number(given or pod.metadata.annotations.get(keys.POD_COUNT, ""))


def missing_claim(pod: Pod) -> str:
    made = {status.name for status in pod.status.resource_claim_statuses}
    templates = (claim.resource_claim_template_name for claim in pod.spec.resource_claims if claim.name not in made)
    return next(filter(None, templates), "")


def _claims(pod: Pod) -> tuple[str, ...]:
    shared = claim_names(pod.spec.volumes)
    own = any(volume.ephemeral for volume in pod.spec.volumes)
    return (*shared, f"of {pod.metadata.name}") if own else tuple(shared)


def _host_ports(spec: PodSpec) -> HostPorts:
    addresses: dict[str, set[str]] = {}
    for port in spec.host_ports:
        name = f"{port.host_port or port.container_port}/{port.protocol or 'TCP'}"
        addresses.setdefault(sys.intern(name), set()).add(port.host_ip or ANY_ADDRESS)
    return {name: frozenset(found) for name, found in addresses.items()} or _NO_PORTS


def _within_limits(pod: Pod) -> Pod:
    """A pod that the webhook did not check may have rules too large to look at. kube-scheduler still keeps them."""
    spec = pod.spec
    try:
        check_limits(spec)
        return pod
    except Refusal:
        anti_affinity = spec.affinity.pod_anti_affinity
    try:
        check_pod_terms(anti_affinity.required)
    except Refusal:
        anti_affinity = _UNREAD_ANTI_AFFINITY
    affinity = Affinity(pod_anti_affinity=anti_affinity)
    return replace(pod, spec=replace(spec, node_selector={}, affinity=affinity, tolerations=()))


@lru_cache(maxsize=4096)
def shared_request(amounts: tuple[tuple[str, int], ...]) -> Resources:
    """Replicas share one request."""
    return dict(amounts)


@lru_cache(maxsize=256)  # a list names a workload's replicas one after another
def _shared_labels(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {sys.intern(key): sys.intern(value) for key, value in labels}
