"""PersistentVolumeClaims and PersistentVolumes, as far as they decide where a pod can run."""

from collections.abc import Mapping
from typing import Self

from msgspec.structs import replace

from webhook.model.meta import Meta, Object, Wire
from webhook.model.quantity import Quantity, nanos
from webhook.model.selectors import LabelSelector, NodeSelector

# The labels by which kube-scheduler keeps a volume in its zone. A node may have the second in place of the first.
ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
}
ZONE_SEPARATOR = "__"  # in the label of a volume that spans zones


class StorageClass(Object, frozen=True):
    provisioner: str = ""
    volume_binding_mode: str = ""

    @property
    def is_static(self) -> bool:
        """Whether kube-scheduler chooses each claim's volume, among those that exist."""
        return (self.provisioner, self.volume_binding_mode) == ("kubernetes.io/no-provisioner", "WaitForFirstConsumer")


class ClaimResources(Wire, frozen=True):
    requests: dict[str, Quantity] = {}


class ClaimSpec(Wire, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_mode: str = "Filesystem"
    resources: ClaimResources = ClaimResources()
    selector: LabelSelector | None = None


class Status(Wire, frozen=True):
    phase: str = ""


class VolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: Status = Status()

    @property
    def is_bound(self) -> bool:
        """A manifest has no phase, and is taken at its word."""
        return bool(self.spec.volume_name) and self.status.phase in ("", "Bound")

    def slim(self) -> Self:
        meta = self.metadata
        kept = Meta(name=meta.name, namespace=meta.namespace, deletion_timestamp=meta.deletion_timestamp)
        return replace(self, metadata=kept)


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class ClaimRef(Wire, frozen=True):
    namespace: str = ""
    name: str = ""


class VolumeSpec(Wire, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()
    access_modes: tuple[str, ...] = ()
    storage_class_name: str | None = None
    volume_mode: str = "Filesystem"
    capacity: dict[str, Quantity] = {}
    claim_ref: ClaimRef | None = None


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
    status: Status = Status()

    @property
    def zone_labels(self) -> dict[str, str]:
        return {key: value for key, value in self.metadata.labels.items() if key in ZONE_LABELS}

    def reaches(self, node: str, labels: Mapping[str, str]) -> bool:
        required = self.spec.node_affinity.required
        if required and not required.matches(node, labels):
            return False
        if labels.keys().isdisjoint(ZONE_LABELS):  # it is taken to be in a cluster of one zone
            return True
        return all(
            labels.get(key, labels.get(ZONE_LABELS[key])) in zones.split(ZONE_SEPARATOR)
            for key, zones in self.zone_labels.items()
        )

    @property
    def size(self) -> int:
        return nanos(self.spec.capacity.get("storage", 0))

    def listed(self, label: str) -> tuple[str, ...]:
        """The values of the node label that its node affinity allows. Empty unless it simply lists them."""
        required = self.spec.node_affinity.required
        terms = required.node_selector_terms if required else ()
        rules = terms[0].match_expressions if len(terms) == 1 else ()
        return next((rule.values for rule in rules if (rule.key, rule.operator) == (label, "In")), ())

    def is_free_for(self, claim: ClaimSpec) -> bool:
        spec = self.spec
        return (
            not (spec.claim_ref or self.metadata.deletion_timestamp)
            and (spec.storage_class_name, spec.volume_mode) == (claim.storage_class_name, claim.volume_mode)
            and set(claim.access_modes) <= set(spec.access_modes)
            and self.size >= nanos(claim.resources.requests.get("storage", 0))
            and (claim.selector is None or claim.selector.matches(self.metadata.labels))
        )

    def slim(self) -> Self:
        meta = self.metadata
        labels = self.zone_labels if self.spec.claim_ref else meta.labels
        return replace(self, metadata=Meta(name=meta.name, labels=labels, deletion_timestamp=meta.deletion_timestamp))
