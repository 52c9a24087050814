"""The volume claims of pods that wait. The extender never reads them: kube-scheduler applies their rules."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.inspection.reader import Reader
from webhook.model.meta import Object, Wire
from webhook.model.pods import Pod
from webhook.model.selectors import NodeSelector


class _ClaimSpec(Wire, frozen=True):
    volume_name: str = ""


class _StoredClaim(Object, frozen=True):
    spec: _ClaimSpec = _ClaimSpec()


class _VolumeAffinity(Wire, frozen=True):
    required: NodeSelector | None = None


class _VolumeSpec(Wire, frozen=True):
    node_affinity: _VolumeAffinity = _VolumeAffinity()


class _Volume(Object, frozen=True):
    spec: _VolumeSpec = _VolumeSpec()


class Claim(NamedTuple):
    exists: bool = True
    volume: str = ""
    nodes: NodeSelector | None = None  # those that can mount it, if the volume could be read and says so


def claim_names(pod: Pod) -> list[str]:
    return [volume.persistent_volume_claim.claim_name for volume in pod.spec.volumes if volume.persistent_volume_claim]


def read_claims(reader: Reader, pods: Sequence[Pod]) -> dict[tuple[str, str], Claim]:
    """By namespace and name. A claim that the user may not read is left out."""
    wanted = {(pod.metadata.namespace, name) for pod in pods for name in claim_names(pod)}
    bound_to: dict[str, dict[str, str]] = {}
    for namespace in sorted({namespace for namespace, _ in wanted}):
        if (stored := reader.peek("PersistentVolumeClaim", _StoredClaim, namespace)) is not None:
            bound_to[namespace] = {claim.metadata.name: claim.spec.volume_name for claim in stored}
    volumes = reader.peek("PersistentVolume", _Volume) if any(bound_to.values()) else None
    if any(bound_to.values()) and volumes is None:
        reader.unread.add("PersistentVolume")
    affinities = {volume.metadata.name: volume.spec.node_affinity.required for volume in volumes or ()}
    claims = {}
    for namespace, name in wanted:
        if namespace in bound_to:
            volume = bound_to[namespace].get(name)
            claims[namespace, name] = Claim(False) if volume is None else Claim(True, volume, affinities.get(volume))
    return claims
