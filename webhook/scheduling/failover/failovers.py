"""Deletes a pod from a failed node ahead of Kubernetes, but only while its replacement would start at once."""

from webhook.model.workloads import STATEFUL_SET
from webhook.scheduling.actions import Eviction
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Replacement
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.rules import ReplacementRules


class Failovers:
    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._replacements = replacements
        # By UID and backup node: since when the one has been lost and the other there. A site's nodes recover one by
        # one, so the time for which both were down does not count.
        self._since: dict[tuple[str, str], float] = {}

    def reconcile(self) -> None:
        lost = ((row.name, row.node) for row in self._replacements.all() if self._is_lost(row))
        self._since = {key: self._since.get(key, self._cache.now) for key in lost}

    def evictions(self) -> list[Eviction]:
        cache, rules, evictions = self._cache, ReplacementRules(self._cache), []
        for row in self._replacements.all():
            since, pod = self._since.get((row.name, row.node)), row.pod
            is_due = since is not None and cache.now >= since + (pod.spec.intent.failover_after or 0)
            if is_due and self._is_lost(row) and self._would_start(row, rules):
                text = (
                    f"Deleted, because node {pod.node} has failed. Room for a replacement is kept on node {row.node}."
                )
                evictions.append(Eviction(pod, "FailedOver", text, ignores_budgets=True))
        return evictions

    def _is_lost(self, row: Replacement) -> bool:
        """The node controller withholds its NoExecute taint when too many nodes fail at once, and so do we."""
        cache, pod = self._cache, row.pod
        # A StatefulSet makes no replacement while the old pod exists.
        if row.is_move or pod.spec.intent.failover_after is None or pod.owner.kind == STATEFUL_SET:
            return False
        node = cache.nodes.get(pod.node)
        is_evicting = node is None or (node.down and any(taint.effect == "NoExecute" for taint in node.taints))
        return is_evicting and cache.is_staying(pod) and cache.is_up(row.node)

    def _would_start(self, row: Replacement, rules: ReplacementRules) -> bool:
        """An anchor that failed with the pod has to be back first, so a chain fails over from its head."""
        cache, pod = self._cache, row.pod
        if row.node not in cache.admitting(pod.spec.node_rules) or row.node not in (cache.reach(pod) or ()):
            return False
        if not self._replacements.is_secured(pod.uid):
            return False
        admitted = rules.admitted(pod, frozenset([row.node]))
        neighbours = cache.bound_in(pod.namespace)
        is_alone = any(
            all(uid in neighbours and uid not in cache.terminating for uid in c.uids) for c in admitted.companions
        )
        return bool(admitted.nodes) and not is_alone
