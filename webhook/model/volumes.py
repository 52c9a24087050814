"""PersistentVolumeClaims and PersistentVolumes, as far as they decide where a pod can run."""

from collections.abc import Mapping
from typing import Self

from msgspec.structs import replace

from webhook.model.meta import Meta, Object, Wire
from webhook.model.selectors import NodeSelector

# The labels by which kube-scheduler keeps a volume in its zone. A node may have the second in place of the first.
ZONE_LABELS = {
    "failure-domain.beta.kubernetes.io/region": "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone": "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region": "topology.kubernetes.io/region",
    "topology.kubernetes.io/zone": "topology.kubernetes.io/zone",
}
ZONE_SEPARATOR = "__"  # in the label of a volume that spans zones


class ClaimSpec(Wire, frozen=True):
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()


class ClaimStatus(Wire, frozen=True):
    phase: str = ""


class VolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()
    status: ClaimStatus = ClaimStatus()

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


class VolumeSpec(Wire, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()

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

    def slim(self) -> Self:
        return replace(self, metadata=Meta(name=self.metadata.name, labels=self.zone_labels))
