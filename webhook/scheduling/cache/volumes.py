"""The volume claims and volumes that the watches show."""

from collections.abc import Iterable

from webhook.model.volumes import ClaimRef, PersistentVolume, VolumeClaim


class VolumeIndex:
    def __init__(self) -> None:
        self.claims: dict[tuple[str, str], VolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}
        self.static_classes: set[str] = set()
        self._given: dict[ClaimRef, str] = {}  # a volume names its claim before the claim names the volume

    def awaits_volume(self, namespace: str, name: str, like: VolumeClaim) -> bool:
        """Whether the claim will take a free volume. If it does not exist yet, it will be made `like` another."""
        claim = self.claims.get((namespace, name))
        is_given = ClaimRef(namespace, name) in self._given or (claim and claim.spec.volume_name)
        return not is_given and like.spec.storage_class_name in self.static_classes

    def bound_to(self, namespace: str, names: Iterable[str]) -> list[PersistentVolume]:
        """The volumes of those of the claims that have one."""
        claims = (claim for name in names if (claim := self.claims.get((namespace, name))) and claim.is_bound)
        return [self.volumes[claim.spec.volume_name] for claim in claims if claim.spec.volume_name in self.volumes]

    def set_claim(self, namespace: str, name: str, claim: VolumeClaim | None) -> bool:
        """Returns whether a running pod's volumes may now reach other nodes, as `set_volume` does."""
        old = self.claims.pop((namespace, name), None)
        if claim:
            self.claims[namespace, name] = claim
        return old != claim

    def set_volume(self, name: str, volume: PersistentVolume | None) -> bool:
        old = self.volumes.pop(name, None)
        if old and old.spec.claim_ref and self._given.get(old.spec.claim_ref) == name:
            del self._given[old.spec.claim_ref]
        if volume:
            self.volumes[name] = volume
        if volume and volume.spec.claim_ref and volume.status.phase not in ("Released", "Failed"):
            self._given[volume.spec.claim_ref] = name
        return old != volume
