"""PersistentVolumeClaims and PersistentVolumes, as far as they decide where a pod can run."""

from webhook.model.meta import Object, Wire
from webhook.model.selectors import NodeSelector


class ClaimSpec(Wire, frozen=True):
    volume_name: str = ""


class VolumeClaim(Object, frozen=True):
    spec: ClaimSpec = ClaimSpec()


class VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class VolumeSpec(Wire, frozen=True):
    node_affinity: VolumeAffinity = VolumeAffinity()


class PersistentVolume(Object, frozen=True):
    spec: VolumeSpec = VolumeSpec()
