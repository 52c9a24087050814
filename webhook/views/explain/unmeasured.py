"""Why the delay from a node to an anchor is unknown, and how to make it known."""

from collections.abc import Iterable

from webhook.inspection.state import ClusterState
from webhook.model.bounds import Bound
from webhook.placement.pods import PodInfo
from webhook.views.delays import STALE, probed
from webhook.views.words import age, natural


def delay_advice(snapshot: ClusterState, pod: PodInfo, bound: Bound, nodes: Iterable[str]) -> str:
    """`nodes` have no known delay to the anchor."""
    anchors = snapshot.cache.anchors.nodes(bound, pod)
    for node in sorted(nodes, key=natural):
        for anchor in sorted(anchors.intersection(snapshot.cache.delays.partners.get(node, ())), key=natural):
            state, seconds = probed(snapshot, node, anchor) or (None, 0)
            if state == STALE:
                return (
                    f"Get the agents to report again: the delay from node {node} to {bound.anchor} was last measured "
                    f"{age(seconds)} ago, and is too old to count. To see what is wrong with them: closeknit doctor"
                )
            if state:
                return f"Mend the path from node {node} to node {anchor} of {bound.anchor}: its probes get no answer."
    return (
        f"Make the delays to {bound.anchor} known: run the agent on the nodes, or declare them in a table. "
        "If the agent runs, closeknit doctor says what it does not measure."
    )


def for_unknown_delays(snapshot: ClusterState, pod: PodInfo, nodes: Iterable[str]) -> list[str]:
    """`nodes` have capacity. Those count that are at an unknown delay, and were not last measured out of bounds."""
    cache, unknown = snapshot.cache, dict[Bound, str]()
    bounds = [bound for bound in pod.spec.intent.anchored if cache.anchors.nodes(bound, pod)]
    for node in sorted(nodes, key=natural):
        delays = {bound: cache.nearest(bound, pod).get(node) for bound in bounds}
        lapsed = [bound for bound in bounds if delays[bound] is None and _may_be_within(snapshot, pod, bound, node)]
        if all(bound in lapsed if delay is None else delay <= bound.limit for bound, delay in delays.items()):
            for bound in lapsed:
                unknown.setdefault(bound, node)
    return [delay_advice(snapshot, pod, bound, [node]) for bound, node in unknown.items()]


def _may_be_within(snapshot: ClusterState, pod: PodInfo, bound: Bound, node: str) -> bool:
    cache = snapshot.cache
    distances = cache.nearest(bound, pod)
    partners = distances.nodes.intersection(cache.delays.partners.get(node, ()))
    if not partners:  # it was never probed, which is worth mending if no other node was either
        return bound.limit > 0 and distances.within().keys() <= distances.nodes
    reports = cache.delays.reports
    ways = (way for anchor in partners for way in ((node, anchor), (anchor, node)))
    readings = (reports[one].peers.get(other) for one, other in ways if one in reports)
    return any((reading.microseconds or 0) <= bound.limit for reading in readings if reading)
