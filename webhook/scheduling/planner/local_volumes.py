"""Counts each node's free local volumes as a resource, for a job whose claims have no provisioner and are not bound.

kube-scheduler checks one pod at a time, and a claim that it has bound stays on its node.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from webhook.model.volumes import ClaimSpec
from webhook.placement.pods import HOSTNAME, PodInfo
from webhook.scheduling.cache.snapshot import Snapshot
from webhook.scheduling.cache.volumes import VolumeIndex

_MAX_SHAPES = 16  # claims that differ. Each costs a look at every volume, so the rest are left to kube-scheduler


class LocalVolumes:
    """Each set of volumes that suits a claim is one resource. A claim takes from its set and its supersets."""

    def __init__(self, index: VolumeIndex, pods: Sequence[PodInfo]) -> None:
        self._index, self._uids = index, {pod.uid for pod in pods}
        self._suiting: dict[str, frozenset[str]] = {}
        self._needs: dict[str, Counter[str]] = {}
        claims = {pod.uid: dict(self._claims(pod)) for pod in pods if pod.job} if index.static_classes else {}
        users = Counter(name for own in claims.values() for name in own)
        wanted = {uid: [spec for name, spec in own.items() if users[name] == 1] for uid, own in claims.items()}
        shapes = {repr(spec): spec for specs in wanted.values() for spec in specs}
        for shape, spec in islice(shapes.items(), _MAX_SHAPES):
            suiting = [volume for volume in index.volumes.values() if volume.is_free_for(spec)]
            if all(volume.listed(HOSTNAME) for volume in suiting):  # others are left to kube-scheduler
                self._suiting[shape] = frozenset(volume.metadata.name for volume in suiting)
        for uid, specs in wanted.items():
            own = [self._suiting[repr(spec)] for spec in specs if repr(spec) in self._suiting]
            self._needs[uid] = Counter(shape for one in own for shape, other in self._suiting.items() if one <= other)
        self.classes = sorted({s.storage_class_name or "" for specs in wanted.values() for s in specs if self._suiting})

    def request(self, alike: Sequence[PodInfo]) -> Mapping[str, int]:
        return min((self._needs.get(pod.uid, Counter()) for pod in alike), key=Counter.total)

    def free(self, snapshot: Snapshot) -> dict[str, Counter[str]]:
        """By node, after the pods that are planned there have taken the smallest that suit them."""
        volumes, nodes = self._index.volumes, snapshot.cache.nodes
        on_host: dict[str | None, set[str]] = {}
        for name in frozenset[str]().union(*self._suiting.values()):
            for hostname in volumes[name].listed(HOSTNAME):
                on_host.setdefault(hostname, set()).add(name)
        left = {name: on_host.get(node.labels.get(HOSTNAME), set()) for name, node in nodes.items()}
        others = [(pod, node) for pod, node in snapshot.planned if pod.uid not in self._uids and node in left]
        taking = {(pod.namespace, name): (spec, node) for pod, node in others for name, spec in self._claims(pod)}
        for spec, node in taking.values():
            if suiting := [name for name in left[node] if volumes[name].is_free_for(spec)]:
                left[node].remove(min(suiting, key=lambda name: (volumes[name].size, name)))
        return {node: Counter({s: len(left[node] & names) for s, names in self._suiting.items()}) for node in left}

    def _claims(self, pod: PodInfo) -> Iterator[tuple[str, ClaimSpec]]:
        """Those that have yet to get a volume. A pod to come is a copy of a sibling, with that one's claim names."""
        for name in pod.claim_names:
            claim = self._index.claims.get((pod.namespace, name))
            stem, _, ordinal = name.rpartition("-")
            if claim and not pod.spec.signature.claims and ordinal.isdecimal() and stem.endswith(f"-{pod.owner.name}"):
                name = f"{stem}-{pod.spec.ordinal}"
            if claim and self._index.awaits_volume(pod.namespace, name, claim):
                yield name, claim.spec
