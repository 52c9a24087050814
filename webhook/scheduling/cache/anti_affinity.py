"""The required anti-affinity of bound pods, which also keeps other pods away from them."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from webhook.model.pods import PodTerm
from webhook.model.selectors import Label, LabelSelector
from webhook.placement.pods import PodInfo


class SharedTerm(NamedTuple):
    """One anti-affinity term, and the bound pods of one namespace that have it."""

    key: bytes
    home: str
    term: PodTerm
    pods: dict[str, PodInfo]


def anti_affinity_selectors(pod: PodInfo) -> list[LabelSelector]:
    """Of the terms that reach beyond its node. Namespaces are not looked at, so these may select too much."""
    return [term.label_selector for term in pod.domain_anti_affinity if term.label_selector]


def term_key(home: str, term: PodTerm) -> bytes:
    return msgspec.json.encode((home, term))


class AntiAffinityIndex:
    def __init__(self) -> None:
        self._selectors: dict[str, list[LabelSelector]] = {}
        self._keys: set[str] | None = None
        self._selects = lru_cache(maxsize=512)(self._scan)
        self._pods: dict[str, PodInfo] = {}
        self._terms: dict[Label | None, dict[bytes, SharedTerm]] = {}  # by a label that they need, if there is one

    def see(self, uid: str, pod: PodInfo | None) -> None:
        old, new = self._selectors.pop(uid, []), anti_affinity_selectors(pod) if pod else []
        if new:
            self._selectors[uid] = new
        if new != old:
            self._keys = None
            self._selects.cache_clear()
        if before := self._pods.pop(uid, None):
            self._remove_terms(before)
        if pod and pod.anti_affinity:
            self._pods[uid] = pod
            for (label, key), term in _entries(pod).items():
                terms = self._terms.setdefault(label, {})
                terms.setdefault(key, SharedTerm(key, pod.namespace, term, {})).pods[uid] = pod

    def concerns(self, pod: PodInfo) -> bool:
        """Whether a term that reaches beyond its node may select the pod.

        Siblings seldom differ in a label that a selector reads, so they share one scan.
        """
        if self._keys is None:
            self._keys = {key for selectors in self._selectors.values() for each in selectors for key in each.keys}
        return self._selects(frozenset(label for label in pod.labels.items() if label[0] in self._keys))

    def selecting(self, pod: PodInfo) -> Iterator[SharedTerm]:
        """The terms that select the pod, or that may, for all that we know of its namespace."""
        for label in (None, *pod.labels.items()) if self._terms else ():
            for shared in self._terms.get(label, {}).values():
                if shared.term.selects(shared.home, pod.namespace, pod.labels, if_unknown=True):
                    yield shared

    def _scan(self, labels: frozenset[tuple[str, str]]) -> bool:
        read = dict(labels)
        return any(each.matches(read) for selectors in self._selectors.values() for each in selectors)

    def _remove_terms(self, pod: PodInfo) -> None:
        for label, key in _entries(pod):
            terms = self._terms[label]
            del terms[key].pods[pod.uid]
            if not terms[key].pods:
                del terms[key]
            if not terms:
                del self._terms[label]


def _entries(pod: PodInfo) -> dict[tuple[Label | None, bytes], PodTerm]:
    found: dict[tuple[Label | None, bytes], PodTerm] = {}
    for term in pod.anti_affinity:
        if term.label_selector is not None:
            key, labels = term_key(pod.namespace, term), term.label_selector.needed_labels
            for label in labels or (None,):
                found[label, key] = term
    return found
