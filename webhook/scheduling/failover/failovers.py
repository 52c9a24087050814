"""Deletes a pod from a failed node ahead of Kubernetes, but only while its replacement would start at once."""

from webhook.model.workloads import STATEFUL_SET
from webhook.scheduling.actions import Eviction
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.cache.reservations import Replacement
from webhook.scheduling.failover.replacements import Replacements
from webhook.scheduling.failover.rules import ReplacementRules

# A site that was cut off comes back node by node. Kubernetes takes this long to call a silent node failed.
_RECOVERY_SECONDS = 50.0


class Failovers:
    def __init__(self, cache: ClusterCache, replacements: Replacements) -> None:
        self._cache = cache
        self._replacements = replacements
        self._since: dict[tuple[str, str], float] = {}  # by UID and backup node: the one lost, and the other there
        self._recovering: dict[str, tuple[float, set[str]]] = {}  # by node: until when which others may follow it

    def note_recovered(self, node: str) -> None:
        for _, others in self._recovering.values():
            others.discard(node)
        self._recovering[node] = self._cache.now + _RECOVERY_SECONDS, set(self._cache.down)

    def reconcile(self) -> None:
        now = self._cache.now
        self._recovering = {node: entry for node, entry in self._recovering.items() if now < entry[0]}
        before, self._since = self._since, {}
        for row in filter(self._is_lost, self._replacements.all()):
            until, others = self._recovering.get(row.node, (now, ()))
            self._since[row.name, row.node] = before.get((row.name, row.node), until if row.pod.node in others else now)

    def evictions(self) -> list[Eviction]:
        rows = self._replacements.all()
        if not rows:
            return []
        cache, rules, evictions = self._cache, ReplacementRules(self._cache), []
        for row in rows:
            since, pod = self._since.get((row.name, row.node)), row.pod
            is_due = since is not None and cache.now >= since + (pod.spec.intent.failover_after or 0)
            if is_due and self._is_lost(row) and self._would_start(row, rules):
                text = f"Deleted, because node {pod.node} has failed."
                text += f" Capacity for a replacement is reserved on node {row.node}."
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
