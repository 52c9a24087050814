"""Stands in for kube-scheduler's filters on volumes. A claim that is not bound, or not known, rules out no node."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from webhook.model.pods import Pod, claim_names
from webhook.model.volumes import ClaimSpec, PersistentVolume, VolumeClaim
from webhook.placement.nodes import NodeInfo


@dataclass
class Storage:
    claims: dict[tuple[str, str], VolumeClaim] = field(default_factory=dict)  # by namespace and name
    volumes: dict[str, PersistentVolume] = field(default_factory=dict)
    listed: set[str] = field(default_factory=set)  # the namespaces that have no other claims
    assumed: set[str] = field(default_factory=set)  # the volumes that were not read, and that the extender is given

    def add(self, made: VolumeClaim | PersistentVolume) -> None:
        meta = made.metadata
        if isinstance(made, PersistentVolume):
            self.volumes[meta.name] = made
        elif made.spec.volume_name or (meta.namespace, meta.name) not in self.claims:  # applying it does not unbind it
            self.claims[meta.namespace, meta.name] = made

    def assume_mountable(self, pod: Pod) -> None:
        """For a pod that reads as backed up. The real extender has seen its volumes, and keeps its backup room."""
        namespace = pod.metadata.namespace
        for name in claim_names(pod.spec.volumes):
            if namespace not in self.listed:
                self.claims.setdefault((namespace, name), VolumeClaim(spec=ClaimSpec(f"{namespace}/{name}")))
            claim = self.claims.get((namespace, name))
            if claim and claim.is_bound and claim.spec.volume_name not in self.volumes:
                self.volumes[claim.spec.volume_name] = PersistentVolume()
                self.assumed.add(claim.spec.volume_name)

    def why_no_node(self, pod: Pod, others: Iterable[Pod]) -> str | None:
        """What keeps the pod off every node."""
        namespace = pod.metadata.namespace
        exclusive = set()
        for name in claim_names(pod.spec.volumes):
            claim = self.claims.get((namespace, name))
            if claim is None and namespace in self.listed:
                return f"Its volume claim {name} does not exist."
            if claim and claim.metadata.deletion_timestamp:
                return f"Its volume claim {name} is being deleted."
            if claim and "ReadWriteOncePod" in claim.spec.access_modes:
                exclusive.add(name)
        for other in others if exclusive else ():
            is_user = other.spec.node_name and not other.finished and other.metadata.namespace == namespace
            if is_user and (taken := exclusive.intersection(claim_names(other.spec.volumes))):
                return f"Its volume claim {min(taken)} is ReadWriteOncePod, and pod {other.metadata.name} has it."
        return None

    def can_mount(self, pod: Pod, node: NodeInfo) -> bool:
        volumes = (self._volume_of(pod, name) for name in claim_names(pod.spec.volumes))
        return all(volume.reaches(node.name, node.labels) for volume in volumes if volume)

    def unjudged(self, pod: Pod) -> list[str]:
        """The names of the pod's volumes of which nothing that was read says where they can be mounted."""
        names = [volume.name for volume in pod.spec.volumes if volume.ephemeral or volume.is_inline_disk]
        return names + [name for name in claim_names(pod.spec.volumes) if self._volume_of(pod, name) is None]

    def _volume_of(self, pod: Pod, name: str) -> PersistentVolume | None:
        claim = self.claims.get((pod.metadata.namespace, name))
        if claim is None or claim.spec.volume_name in self.assumed:
            return None
        return self.volumes.get(claim.spec.volume_name)
