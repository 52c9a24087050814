"""The volume claims of pods that wait."""

from collections.abc import Sequence
from typing import NamedTuple

from webhook.inspection.reader import Reader
from webhook.model.pods import Pod, claim_names
from webhook.model.selectors import NodeSelector
from webhook.model.volumes import PersistentVolume, VolumeClaim


class Claim(NamedTuple):
    exists: bool = True
    volume: str = ""
    nodes: NodeSelector | None = None  # those that can mount it, if the volume could be read and says so


def read_claims(reader: Reader, pods: Sequence[Pod]) -> dict[tuple[str, str], Claim]:
    """By namespace and name. A claim that the user may not read is left out."""
    wanted = {(pod.metadata.namespace, name) for pod in pods for name in claim_names(pod.spec.volumes)}
    bound_to: dict[str, dict[str, str]] = {}
    for namespace in sorted({namespace for namespace, _ in wanted}):
        if (stored := reader.peek("PersistentVolumeClaim", VolumeClaim, namespace)) is not None:
            bound_to[namespace] = {claim.metadata.name: claim.spec.volume_name for claim in stored}
    volumes = reader.peek("PersistentVolume", PersistentVolume) if any(bound_to.values()) else None
    if any(bound_to.values()) and volumes is None:
        reader.unread.add("PersistentVolume")
    affinities = {volume.metadata.name: volume.spec.node_affinity.required for volume in volumes or ()}
    claims = {}
    for namespace, name in wanted:
        if namespace in bound_to:
            volume = bound_to[namespace].get(name)
            claims[namespace, name] = Claim(False) if volume is None else Claim(True, volume, affinities.get(volume))
    return claims
