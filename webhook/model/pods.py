"""Pods and pod templates."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import field

from webhook.model.meta import Condition, Object, Wire
from webhook.model.quantity import Quantity
from webhook.model.selectors import LabelSelector, NodeSelector

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Present(Wire, frozen=True):
    """A field that matters only by being there."""


class Named(Wire, frozen=True):
    name: str = ""


class EnvVar(Named, frozen=True):
    value: str = ""
    value_from: Present | None = None


class Port(Named, frozen=True):
    container_port: int = 0
    host_port: int = 0
    host_ip: str = field(default="", name="hostIP")
    protocol: str = "TCP"


class ClaimUse(Named, frozen=True):
    request: str = ""  # empty for all of the claim's


class Requirements(Wire, frozen=True):
    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}
    claims: tuple[ClaimUse, ...] = ()


class Container(Named, frozen=True):
    env: tuple[EnvVar, ...] = ()
    ports: tuple[Port, ...] = ()
    resources: Requirements = Requirements()
    restart_policy: str = ""
    readiness_probe: Present | None = None
    startup_probe: Present | None = None
    termination_message_policy: str = "File"

    def variable(self, name: str) -> EnvVar | None:
        """The last of a name wins."""
        return next((variable for variable in reversed(self.env) if variable.name == name), None)


class Toleration(Wire, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None


class PodTerm(Wire, frozen=True):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    # The API server merges these two into the selector. They are declared so that a manifest's are checked.
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()

    @property
    def reads_namespace_labels(self) -> bool:
        """Of a namespace, closeknit knows only the name."""
        return self.namespace_selector is not None and not self.namespace_selector.keys <= {_NAMESPACE_NAME}

    def selects(self, home: str, namespace: str, labels: Mapping[str, str], *, if_unknown: bool) -> bool:
        """`home` is its own pod's namespace. `if_unknown` answers for a namespace's labels."""
        if self.label_selector is None or not self.label_selector.matches(labels):
            return False
        if self.namespace_selector is None:
            return namespace in (self.namespaces or (home,))
        if namespace in self.namespaces:
            return True
        if self.reads_namespace_labels:
            return if_unknown
        return self.namespace_selector.matches({_NAMESPACE_NAME: namespace})


class NodeAffinity(Wire, frozen=True):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)


class _Namespaces(Wire, frozen=True):
    namespaces: tuple[str, ...] = ()
    namespace_selector: Present | None = None


class _Preference(Wire, frozen=True):
    pod_affinity_term: _Namespaces = _Namespaces()


class PodAffinity(Wire, frozen=True):
    required: tuple[PodTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[_Preference, ...] = field(default=(), name=_PREFERRED)

    @property
    def crosses_namespaces(self) -> bool:
        terms: list[PodTerm | _Namespaces] = [*self.required, *(each.pod_affinity_term for each in self.preferred)]
        return any(term.namespaces or term.namespace_selector is not None for term in terms)


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire, frozen=True):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int = 1
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class ClaimSource(Wire, frozen=True):
    claim_name: str = ""


class Volume(Named, frozen=True):
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None
    aws_elastic_block_store: Present | None = None
    azure_disk: Present | None = None
    cinder: Present | None = None
    fc: Present | None = None
    gce_persistent_disk: Present | None = None
    iscsi: Present | None = None
    portworx_volume: Present | None = None
    rbd: Present | None = None
    vsphere_volume: Present | None = None

    @property
    def is_inline_disk(self) -> bool:
        """Whether it names a disk directly, so that no object says which nodes can attach it."""
        of_clouds = (self.aws_elastic_block_store, self.azure_disk, self.cinder, self.gce_persistent_disk)
        return any((*of_clouds, self.fc, self.iscsi, self.portworx_volume, self.rbd, self.vsphere_volume))


def claim_names(volumes: Iterable[Volume]) -> list[str]:
    """The PersistentVolumeClaims that they name. An ephemeral volume names none."""
    return [volume.persistent_volume_claim.claim_name for volume in volumes if volume.persistent_volume_claim]


class PodResourceClaim(Named, frozen=True):
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Wire, frozen=True):
    pod_group_name: str = ""


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements = Requirements()
    overhead: dict[str, Quantity] = {}
    hostname: str = ""
    subdomain: str = ""
    host_network: bool = False
    dns_policy: str = "ClusterFirst"
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Named, ...] = ()
    priority: int = 0
    preemption_policy: str = ""
    priority_class_name: str = ""
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    termination_grace_period_seconds: int = 30
    restart_policy: str = "Always"
    active_deadline_seconds: int | None = None

    @property
    def pod_group_name(self) -> str:
        return self.scheduling_group.pod_group_name if self.scheduling_group else ""

    @property
    def sidecars(self) -> tuple[Container, ...]:
        return tuple(container for container in self.init_containers if container.restart_policy == "Always")

    @property
    def host_ports(self) -> list[Port]:
        ports = (port for container in self.containers + self.sidecars for port in container.ports)
        return [port for port in ports if port.host_port or self.host_network]

    @property
    def hard_spreads(self) -> tuple[Spread, ...]:
        return tuple(each for each in self.topology_spread_constraints if each.when_unsatisfiable == "DoNotSchedule")

    @property
    def has_probe(self) -> bool:
        """Whether readiness waits for the program, which may itself be waiting for its peers."""
        return any(container.readiness_probe or container.startup_probe for container in self.containers)

    def has_gate(self, name: str) -> bool:
        return any(gate.name == name for gate in self.scheduling_gates)


class Terminated(Wire, frozen=True):
    finished_at: datetime | None = None
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    signal: int = 0


class ContainerState(Wire, frozen=True):
    terminated: Terminated | None = None


class ContainerStatus(Named, frozen=True):
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()
    restart_count: int = 0
    resources: Requirements | None = None
    allocated_resources: dict[str, Quantity] = {}


class PodClaimStatus(Named, frozen=True):
    resource_claim_name: str = ""


class PodStatus(Wire, frozen=True):
    phase: str = ""
    reason: str = ""
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[PodClaimStatus, ...] = ()
    extended_resource_claim_status: Present | None = None


class Pod(Object, frozen=True):
    """Also stands for a pod template, which has the same shape."""

    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def is_live(self) -> bool:
        return not self.finished and self.metadata.deletion_timestamp is None

    @property
    def container_ends(self) -> list[Terminated]:
        return [status.state.terminated for status in self.status.container_statuses if status.state.terminated]

    @property
    def is_exiting(self) -> bool:
        """Whether it is about to finish by itself. A kubelet reports the phase only once it has stopped the rest."""
        return self.spec.restart_policy == "Never" and 0 < len(self.container_ends) == len(self.spec.containers)

    @property
    def disruption(self) -> str:
        """Why Kubernetes is about to end the pod, if it is."""
        target = self.condition("DisruptionTarget")
        return target.reason or target.type if target and target.status == "True" else ""

    def condition(self, kind: str) -> Condition | None:
        for condition in self.status.conditions:
            if condition.type == kind:
                return condition
        return None
