"""The volume claims and volumes that the watches show."""

from collections.abc import Iterable

from webhook.model.volumes import PersistentVolume, VolumeClaim


class VolumeIndex:
    def __init__(self) -> None:
        self.claims: dict[tuple[str, str], VolumeClaim] = {}
        self.volumes: dict[str, PersistentVolume] = {}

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
        if volume:
            self.volumes[name] = volume
        return old != volume
