"""Which pods a StatefulSet would replace. It makes no replacement while the old pod exists, however long that is."""

from webhook.model import names
from webhook.model.workloads import STATEFUL_SET, Ref
from webhook.placement.pods import PodInfo


class StatefulSets:
    def __init__(self) -> None:
        self.is_watched = False  # otherwise, as in `plan`, one that was not read may exist all the same
        self._ordinals: dict[Ref, range] = {}

    def see(self, ref: Ref, ordinals: range | None) -> None:
        self._ordinals.pop(ref, None)
        if ordinals is not None:
            self._ordinals[ref] = ordinals

    def awaits(self, pod: PodInfo) -> bool:
        """Whether a StatefulSet will replace the pod once it is gone."""
        if pod.owner.kind != STATEFUL_SET:
            return False
        ordinal = names.whole_number(pod.name.rpartition("-")[2])
        return not self.is_watched or (ordinal is not None and ordinal in self._ordinals.get(pod.owner, ()))
