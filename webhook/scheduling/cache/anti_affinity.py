"""Bound pods whose anti-affinity reaches beyond their node. Only kube-scheduler knows where that leaves a pod."""

from functools import lru_cache

from webhook.model.selectors import LabelSelector
from webhook.placement.pods import PodInfo


def anti_affinity_selectors(pod: PodInfo) -> list[LabelSelector]:
    """Namespaces are not looked at, so these may select too much."""
    return [term.label_selector for term in pod.domain_anti_affinity if term.label_selector]


class AntiAffinityIndex:
    def __init__(self) -> None:
        self._selectors: dict[str, list[LabelSelector]] = {}
        self._keys: set[str] | None = None
        self._selects = lru_cache(maxsize=512)(self._scan)

    def see(self, uid: str, pod: PodInfo | None) -> None:
        old, new = self._selectors.pop(uid, []), anti_affinity_selectors(pod) if pod else []
        if new:
            self._selectors[uid] = new
        if new != old:
            self._keys = None
            self._selects.cache_clear()

    def concerns(self, pod: PodInfo) -> bool:
        """Siblings seldom differ in a label that a selector reads, so they share one scan."""
        if self._keys is None:
            self._keys = {key for selectors in self._selectors.values() for each in selectors for key in each.keys}
        return self._selects(frozenset(label for label in pod.labels.items() if label[0] in self._keys))

    def _scan(self, labels: frozenset[tuple[str, str]]) -> bool:
        read = dict(labels)
        return any(each.matches(read) for selectors in self._selectors.values() for each in selectors)
