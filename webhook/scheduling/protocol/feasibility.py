"""Learns from kube-scheduler's candidates. It knows rules that we do not: volumes, spread, affinity between pods."""

from collections.abc import Set
from dataclasses import replace

from webhook.model.resources import add, fits
from webhook.placement.pods import PodInfo, PodSignature
from webhook.placement.rules.clashes import clash
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import FilterResult, Hold, PodGroup

# kube-scheduler's cache can be this far behind ours, and a guard of its own may hide the room from it.
_TAKEOVER_GRACE = 3.0
_CACHE_LAG = 3.0
_SAME_ATTEMPT = 1.0


def learn_from_filter(cache: ClusterCache, group: PodGroup, pod: PodInfo, candidates: Set[str], now: float) -> bool:
    """Returns whether anything new was learnt."""
    admitting = cache.admitting(pod.spec.node_rules)
    refused = _with_room(cache, group, pod, admitting - candidates) - _being_cleared(group, now)
    unforeseen = frozenset(node for node in candidates - admitting if node in cache.nodes)
    old = group.filter_results.get(pod.spec.signature) or FilterResult(now, pod.uid)
    group.filter_results[pod.spec.signature] = replace(old, at=now, uid=pod.uid, refused=refused, unforeseen=unforeseen)
    if any(hold.node in refused and hold.pod.spec.signature == pod.spec.signature for hold in group.open_holds):
        group.broken = True
    return (refused, unforeseen) != (old.refused, old.unforeseen)


def learn_from_preempt(cache: ClusterCache, group: PodGroup, pod: PodInfo, offered: Set[str], now: float) -> bool:
    """`offered` are the nodes on which the pod would fit after evictions."""
    signature = pod.spec.signature
    seen = group.filter_results.get(signature)
    # With no candidate at all, kube-scheduler skips the filter call.
    filtered = seen is not None and seen.uid == pod.uid and now - seen.at < _SAME_ATTEMPT
    changed = not filtered and learn_from_filter(cache, group, pod, frozenset(), now)
    seen = group.filter_results[signature]
    others = cache.admitting(pod.spec.node_rules) - offered
    hopeless = others - _with_room(cache, group, pod, others)
    group.filter_results[signature] = replace(
        seen, uid="", refused=seen.refused - offered, refused_even_emptied=hopeless, offered_emptied=frozenset(offered)
    )
    begun = group.preemption is not None and not group.unchecked
    if not begun and any(hold.node in hopeless and hold.pod.spec.signature == signature for hold in group.open_holds):
        group.broken = True
    return changed or hopeless != seen.refused_even_emptied


def vouched_for(cache: ClusterCache, group: PodGroup) -> set[PodSignature]:
    """The held shapes whose nodes kube-scheduler offered last time. While they are full, it will not call again."""
    holds = [hold for hold in group.open_holds if not hold.is_future]

    def was_offered(hold: Hold) -> bool:
        seen = group.filter_results.get(hold.pod.spec.signature)
        if seen is None or hold.node in seen.offered_emptied:
            return seen is not None
        return hold.node not in seen.refused and bool(_with_room(cache, group, hold.pod, {hold.node}))

    distinct = {(hold.pod.spec.signature, hold.node): hold for hold in holds}
    return {signature for signature, _ in distinct} - {
        signature for (signature, _), hold in distinct.items() if not was_offered(hold)
    }


def explain_refusal(group: PodGroup, node: str, now: float) -> bool:
    """A pod has landed on the node. If kube-scheduler has just refused that node, it only knew of the pod sooner."""
    explained = [seen for seen in group.filter_results.values() if node in seen.refused and now < seen.at + _CACHE_LAG]
    for seen in explained:
        seen.refused -= {node}
    return bool(explained)


def is_displacing(group: PodGroup, now: float) -> bool:
    """kube-scheduler withholds the nodes of an early plan until it has seen that plan's nominations go."""
    return now < group.displaced_at + _CACHE_LAG


def _with_room(cache: ClusterCache, group: PodGroup, pod: PodInfo, nodes: Set[str]) -> frozenset[str]:
    """The nodes that should have room in kube-scheduler's eyes: it sees the group's nominations, not its holds."""
    unseen: dict[str, dict[str, int]] = {}
    for hold in group.open_holds:
        add(unseen.setdefault(hold.node, dict(cache.usage.free(hold.node))), hold.pod.request)
    nominated: dict[str, PodInfo] = {}
    for other in group.unbound.values():
        own, written = group.holds.get(other.uid), group.written.get(other.uid)
        if other.uid != pod.uid and not (own and own.assumed_at is not None):
            for node in {other.nominated, written.nominated if written else ""} - {""}:
                add(unseen.setdefault(node, dict(cache.usage.free(node))), other.request, -1)
                nominated[node] = other

    def is_clear(node: str) -> bool:
        if node in nominated and clash(pod, nominated[node]):
            return False
        return all(_is_open_hold(group, other) for other in cache.usage.clashing(pod, node))

    roomy = (nodes - unseen.keys()) & cache.usage.slots(pod.request).keys()
    return frozenset(filter(is_clear, roomy | {n for n in nodes & unseen.keys() if fits(pod.request, unseen[n])}))


def _is_open_hold(group: PodGroup, pod: PodInfo) -> bool:
    return pod.uid in group.holds and group.holds[pod.uid].assumed_at is None


def _being_cleared(group: PodGroup, now: float) -> set[str]:
    cleared_at = group.preemption.cleared_at if group.preemption else None
    over = (
        group.preemption is None or group.unchecked or (cleared_at is not None and now > cleared_at + _TAKEOVER_GRACE)
    )
    return set() if over and not is_displacing(group, now) else {hold.node for hold in group.holds.values()}
