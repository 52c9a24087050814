"""The round trips that placement goes by, each with its source and age, and the pods that depend on them."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import combinations

from webhook.inspection.state import ClusterState
from webhook.model.bounds import Bound
from webhook.placement.delays import labelled_pairs
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.needs import is_entitled
from webhook.views.view import View
from webhook.views.words import bound_text, natural

MEASURED, SILENT, STALE = "measured", "silent", "stale"


class Pair(View, frozen=True, gc=False):
    nodes: tuple[str, str]
    ms: float | None  # None where the source is silent or stale
    source: str  # measured, label, table, silent or stale
    age_seconds: int | None  # of the older of the two agents' reports


class BoundView(View, frozen=True):
    bound: str
    ms: float | None
    holds: bool | None  # None while the pod has no node, or the nodes or settings cannot be read


class BoundPod(View, frozen=True):
    namespace: str
    name: str
    node: str | None
    bounds: list[BoundView]
    backup: str | None  # Covered, Arranging or NoBackup; None for a pod that gets none
    backup_node: str | None
    backup_reason: str | None


def pairs(snapshot: ClusterState, only: Collection[str] = ()) -> list[Pair]:
    """Every pair of nodes of which anything is known; given `only`, those with an end in it."""
    cache, names = snapshot.cache, places(snapshot)
    found = []
    for one, other in _candidates(cache, names):
        if only and one not in only and other not in only:
            continue
        delay = cache.delays.sourced(one, other)
        if delay and delay.source != MEASURED:
            found.append(Pair((one, other), delay.microseconds / 1000, delay.source, None))
        elif probed := _probed(snapshot, one, other):
            source, age = probed
            ms = delay.microseconds / 1000 if delay else None
            found.append(Pair((one, other), ms, MEASURED if delay else source, age))
    return found


def places(snapshot: ClusterState) -> list[str]:
    """The nodes in the order of the tree, and any deleted node that a bound still names."""
    cache = snapshot.cache
    anchors = {
        bound.name
        for pod in snapshot.pod_infos
        if pod.scheduling
        for bound in pod.scheduling.intent.anchored
        if cache.anchors.names_node(bound, pod.namespace)
    }

    def position(node: str) -> tuple[bool, Sequence[object], Sequence[object]]:
        place = cache.topology.place(node)
        return not place, [natural(step.value) for step in place], natural(node)

    return sorted({*cache.nodes, *anchors}, key=position)


def as_csv(found: Iterable[Pair], order: Sequence[str]) -> str:
    """The matrix that --delays reads, exact to the microsecond. An unknown delay is a blank."""
    known = {pair.nodes: f"{Decimal(str(pair.ms)).normalize():f}" for pair in found if pair.ms is not None}
    named = {name for nodes in known for name in nodes}
    names = [name for name in order if name in named]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["node", *names])
    for row in names:
        writer.writerow([row, *("0" if row == c else known.get((row, c)) or known.get((c, row), "") for c in names)])
    return text.getvalue()


def bound_pods(snapshot: ClusterState) -> list[BoundPod]:
    chosen = (
        pod
        for pod in snapshot.pod_infos
        if pod.scheduling and pod.scheduling.intent.anchored and not (pod.finished or pod.terminating)
    )
    return [_bound_pod(snapshot, pod) for pod in sorted(chosen, key=lambda p: (p.namespace, natural(p.name)))]


def _candidates(cache: ClusterCache, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Only a declared table can cover all pairs, and a large cluster has millions."""
    if cache.settings.delays:
        return combinations(names, 2)
    rank = {name: position for position, name in enumerate(names)}
    probed = ((node, peer) for node, report in cache.delays.reports.items() for peer in report.peers)
    ranked = {
        (min(rank[one], rank[other]), max(rank[one], rank[other]))
        for one, other in (*probed, *labelled_pairs(cache.nodes.values()))
        if one != other and one in rank and other in rank
    }
    return ((names[one], names[other]) for one, other in sorted(ranked))


def _probed(snapshot: ClusterState, one: str, other: str) -> tuple[str, int] | None:
    """The state to show if the pair has no measured delay, and the reports' age. None if no agent probes the pair."""
    readings = snapshot.cache.delays
    ways = [(a, b) for a, b in ((one, other), (other, one)) if a in readings.reports and b in readings.reports[a].peers]
    counting = [(a, b) for a, b in ways if b in readings.measured.get(a, ())]
    if not ways:
        return None
    oldest = min(readings.reports[a].measured_at for a, _ in counting or ways)
    return SILENT if counting else STALE, max(0, int(snapshot.now - oldest))


def _bound_pod(snapshot: ClusterState, pod: PodInfo) -> BoundPod:
    said = pod.spec.backed_up
    waiting = "Arranging" if pod.node and is_entitled(pod) else None
    return BoundPod(
        namespace=pod.namespace,
        name=pod.name,
        node=pod.node or None,
        bounds=[_bound(snapshot, pod, bound) for bound in pod.spec.intent.anchored],
        backup=said.reason if said else waiting,
        backup_node=(said and said.node) or None,
        backup_reason=said.message if said else None,
    )


def _bound(snapshot: ClusterState, pod: PodInfo, bound: Bound) -> BoundView:
    delay = snapshot.cache.nearest(bound, pod).get(pod.node)
    if pod.node not in snapshot.cache.nodes or (delay is None and not snapshot.has_settings):
        return BoundView(bound_text(bound), None, None)
    return BoundView(
        bound_text(bound), None if delay is None else delay / 1000, delay is not None and delay <= bound.limit
    )
