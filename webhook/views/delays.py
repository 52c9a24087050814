"""The round trips that placement goes by, each with its source and age, and the pods that depend on them."""

import csv
import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import combinations

from msgspec.structs import replace

from webhook.inspection.state import ClusterState
from webhook.model.bounds import Bound
from webhook.model.pods import Pod
from webhook.placement.delays import labelled_pairs
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.failover.needs import is_entitled
from webhook.views import anchors
from webhook.views.lost_pods import holds_up_replacement, outlook
from webhook.views.pod_causes import lost_node, wait_of
from webhook.views.view import View
from webhook.views.words import bound_text, natural

MEASURED, SILENT, STALE = "measured", "silent", "stale"
NOT_KEPT_UP = "closeknit's extender is not running, so what pods say of their backups and bounds may be out of date"


class Pair(View, frozen=True, gc=False):
    nodes: tuple[str, str]
    ms: float | None  # None where the source is silent or stale
    source: str  # measured, label, table, silent or stale
    age_seconds: int | None  # of the older of the two agents' reports


class BoundView(View, frozen=True):
    bound: str
    ms: float | None
    holds: bool | None  # None while the pod has no node, or the nodes or settings cannot be read
    reason: str | None = None  # Holds, TooFar, NoAnchor or NotMeasured
    anchor_pod: str | None = None  # the one that the delay is to
    anchor_ready: bool | None = None  # a Ready pod of the anchor is within the bound

    @property
    def is_broken(self) -> bool:
        return self.reason in (anchors.TOO_FAR, anchors.NO_ANCHOR)


class BoundPod(View, frozen=True):
    namespace: str
    name: str
    node: str | None
    bounds: list[BoundView]
    backup: str | None  # the reason of its condition; None for a pod that gets none
    backup_node: str | None  # only while it is backed up
    backup_reason: str | None
    backed_up: bool = False
    within_bounds: str | None = None  # the reason of that condition
    within_bounds_reason: str | None = None  # and its message
    wait_reason: str | None = None
    replacement: str | None = None  # whether and when, for a pod on a node that is down
    replacement_at: datetime | None = None

    @property
    def trouble(self) -> str:
        """Sentences on all that is not as it should be."""
        found = [self.replacement, self.wait_reason]
        if self.within_bounds != anchors.HOLDS:
            found.append(self.within_bounds_reason)
        for bound in self.bounds:
            if bound.anchor_ready is False:
                found.append(f"No anchor pod within {bound.bound} is Ready.")
        if not self.backed_up:
            found.append(self.backup_reason)
        return " ".join(filter(None, found))


def has_extender(snapshot: ClusterState) -> bool:
    """True unless it can be seen that none runs."""
    installed = snapshot.installation
    return installed.has_scheduler and (installed.pods is None or bool(installed.running("extender")))


def is_backed_up(pod: PodInfo) -> bool:
    return pod.spec.backed_up is not None and pod.spec.backed_up.status == "True"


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
        elif state := probed(snapshot, one, other):
            source, age = state
            ms = delay.microseconds / 1000 if delay else None
            found.append(Pair((one, other), ms, MEASURED if delay else source, age))
    return found


def places(snapshot: ClusterState) -> list[str]:
    """The nodes in the order of the tree, and any deleted node that a bound still names."""
    cache = snapshot.cache
    named = {
        bound.name
        for pod in snapshot.pod_infos
        if pod.scheduling
        for bound in pod.scheduling.intent.anchored
        if cache.anchors.names_node(bound, pod.namespace)
    }

    def position(node: str) -> tuple[bool, Sequence[object], Sequence[object]]:
        place = cache.topology.place(node)
        return not place, [natural(step.value) for step in place], natural(node)

    return sorted({*cache.nodes, *named}, key=position)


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
    """A pod that is terminating is left out, unless it is on a lost node and holds up its own replacement."""
    infos = {
        (pod.namespace, pod.name): pod for pod in snapshot.pod_infos if pod.scheduling and pod.spec.intent.anchored
    }
    found, is_kept_up = [], has_extender(snapshot)
    for pod in snapshot.pods:
        if (info := infos.get((pod.metadata.namespace, pod.metadata.name))) is None:
            continue
        lost = lost_node(snapshot, pod)
        if lost and (pod.is_live or holds_up_replacement(pod)):
            told = outlook(snapshot, pod)
            bounds = [BoundView(bound_text(bound), None, None) for bound in info.spec.intent.anchored]
            row = BoundPod(info.namespace, info.name, info.node, bounds, None, None, None)
            found.append(replace(row, replacement=f"{lost} {told.message}", replacement_at=told.at))
        elif pod.is_live:
            found.append(_bound_pod(snapshot, pod, info, is_kept_up=is_kept_up))
    return sorted(found, key=lambda pod: (pod.namespace, natural(pod.name)))


def caveats(snapshot: ClusterState, pods: Iterable[BoundPod]) -> list[str]:
    has_claims = any(pod.backup or pod.within_bounds for pod in pods)
    return [NOT_KEPT_UP] if has_claims and not has_extender(snapshot) else []


def _candidates(cache: ClusterCache, names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Only a declared table can cover all pairs, and a large cluster has millions."""
    if cache.settings.delays:
        return combinations(names, 2)
    rank = {name: position for position, name in enumerate(names)}
    read = ((node, peer) for node, report in cache.delays.reports.items() for peer in report.peers)
    ranked = {
        (min(rank[one], rank[other]), max(rank[one], rank[other]))
        for one, other in (*read, *labelled_pairs(cache.nodes.values()))
        if one != other and one in rank and other in rank
    }
    return ((names[one], names[other]) for one, other in sorted(ranked))


def probed(snapshot: ClusterState, one: str, other: str) -> tuple[str, int] | None:
    """The state to show if the pair has no measured delay, and the reports' age. None if no agent probes the pair."""
    readings = snapshot.cache.delays
    ways = [(a, b) for a, b in ((one, other), (other, one)) if a in readings.reports and b in readings.reports[a].peers]
    counting = [(a, b) for a, b in ways if b in readings.measured.get(a, ())]
    if not ways:
        return None
    oldest = min(readings.reports[a].measured_at for a, _ in counting or ways)
    return SILENT if counting else STALE, max(0, int(snapshot.now - oldest))


def _bound_pod(snapshot: ClusterState, source: Pod, pod: PodInfo, *, is_kept_up: bool) -> BoundPod:
    backup, within = pod.spec.backed_up, pod.spec.within_bounds
    arranging = "Arranging" if pod.node and is_entitled(pod) and is_kept_up else None
    wait = None if pod.node else wait_of(source)
    return BoundPod(
        namespace=pod.namespace,
        name=pod.name,
        node=pod.node or None,
        bounds=[_bound(snapshot, pod, bound) for bound in pod.spec.intent.anchored],
        backup=backup.reason if backup else arranging,
        backup_node=(backup.node or None) if backup and is_backed_up(pod) else None,
        backup_reason=backup.message if backup else None,
        backed_up=is_backed_up(pod),
        within_bounds=within.reason if within else None,
        within_bounds_reason=within.message if within else None,
        wait_reason=wait.message if wait else None,
    )


def _bound(snapshot: ClusterState, pod: PodInfo, bound: Bound) -> BoundView:
    cache = snapshot.cache
    delay = cache.nearest(bound, pod).get(pod.node)
    if pod.node not in cache.nodes or (delay is None and not snapshot.has_settings):
        return BoundView(bound_text(bound), None, None)
    reason, anchor = anchors.standing(cache, pod, bound), anchors.nearest_pod(cache, pod, bound)
    return BoundView(
        bound=bound_text(bound),
        ms=None if delay is None else delay / 1000,
        holds=reason == anchors.HOLDS,
        reason=reason,
        anchor_pod=anchor.name if anchor else None,
        anchor_ready=anchors.has_ready_anchor(cache, pod, bound),
    )
