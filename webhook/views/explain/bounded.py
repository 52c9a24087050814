"""For a placed pod with delay bounds: whether they hold, whether it is backed up, and what to do if not."""

import math

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.bounds import PEERS, Bound, milliseconds
from webhook.model.pods import Pod
from webhook.model.records import BACKUP_UNAVAILABLE
from webhook.model.resources import described
from webhook.model.words import counted
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.planner.migration import bounds_hold
from webhook.views import anchors
from webhook.views.delays import has_extender
from webhook.views.distances import Distance, Distances
from webhook.views.explain.edits import edit
from webhook.views.explain.no_anchor import anchor_advice
from webhook.views.explain.report import Explanation
from webhook.views.explain.unmeasured import delay_advice, for_unknown_delays
from webhook.views.shortage import least_short, shortage
from webhook.views.words import age, bound_text, ms, natural

_MOST_TRIED = 64  # nodes, since each try looks at every pod in the namespace


def explain_bounds(said: Explanation, snapshot: ClusterState, pod: Pod, info: PodInfo) -> str | None:
    """Returns the sentences for `why`."""
    cache = snapshot.cache
    said.delays = Distances(cache).of(info)
    if not snapshot.has_settings and any(distance.delay_ms is None for distance in said.delays):
        return "Its bounds cannot be checked without closeknit's settings."
    for bound in info.spec.intent.anchored:
        if anchors.has_ready_anchor(cache, info, bound) is False:
            said.warnings.append(f"No anchor pod within {bound_text(bound)} is Ready, so its traffic may go farther.")
    broken, unknown = [], []
    for bound, distance in zip(info.spec.intent.bounds, said.delays, strict=True):
        has_anchor = bound.kind == PEERS or bool(cache.anchors.nodes(bound, info))
        if has_anchor and distance.delay_ms is None:
            unknown.append(bound)
        elif not distance.holds:
            broken.append((bound, distance))
    if broken:
        said.reason = "DelayBoundBroken"
        said.changes += _mending(snapshot, info, broken)
    said.changes += [_measuring(snapshot, info, bound) for bound in unknown]
    if broken:
        bound, distance = broken[0]
        cause = ": it has no pod on a working node" if distance.delay_ms is None else ""
        return f"Its bound on {bound.anchor} no longer holds{cause}. {_move(snapshot, pod, info)}"
    if unknown:
        said.reason = anchors.NOT_MEASURED
        return f"Its delay to {unknown[0].anchor} is unknown, so its bound may or may not hold."
    reach = cache.reach(info)
    if reach is None:
        return None
    usable = cache.admitting(info.spec.node_rules).intersection(reach)
    return f"Its bounds allow {len(usable)} of the {counted(len(cache.nodes), 'node')}, and the nearest that fits wins."


def explain_backup(said: Explanation, snapshot: ClusterState, info: PodInfo) -> None:
    cache, record, intent = snapshot.cache, info.spec.backed_up, info.spec.intent
    if record is None:
        if intent.anchored and info.job is None:
            said.backup = _no_record(snapshot, info)
        return
    said.backup = record.message
    if record.reason == BACKUP_UNAVAILABLE:
        said.changes.append(_regaining(cache, record.node))
    elif record.reason == "NoBackup":
        said.changes += _for_backup_room(snapshot, info, record.message)


def _mending(snapshot: ClusterState, pod: PodInfo, broken: list[tuple[Bound, Distance]]) -> list[str]:
    changes, record = [], pod.spec.within_bounds
    if record and "disruption budget" in record.message:
        changes.append(f"Let its disruption budget allow the move. To see it: kubectl get pdb -n {pod.namespace}")
    if pod.job is None and not pod.terminating and (node := _refuge(snapshot.cache, pod)):
        again = "Delete the pod" if pod.is_replaceable else "Delete the pod and create it again"
        is_harmless = bounds_hold(snapshot.cache, [(pod, node)])
        harm = "" if is_harmless else " That would break the bounds of pods that are anchored to it."
        if pod.is_replaceable or not pod.controller:
            changes.append(f"{again}: node {node} is within its bounds and has capacity.{harm}")
        if is_harmless and pod.is_replaceable and pod.spec.intent.movable and pod.spec.intent.move_after is None:
            changes.append(edit(pod, f"Set {keys.MOVE_AFTER}, such as to 60s, to have such a pod moved for you."))
    for bound, distance in broken:
        if distance.delay_ms is None:
            changes += anchor_advice(snapshot, pod, bound)
        else:
            text = f"Raise the bound on {bound.anchor} to {ms(distance.delay_ms)} to accept the delay."
            changes.append(edit(pod, text))
    return changes


def _measuring(snapshot: ClusterState, pod: PodInfo, bound: Bound) -> str:
    if bound.kind == PEERS:
        return "Make the delays between its job's nodes known. To see which are not: closeknit delays"
    return delay_advice(snapshot, pod, bound, [pod.node])


def _move(snapshot: ClusterState, pod: Pod, info: PodInfo) -> str:
    after, condition, room = info.spec.intent.move_after, pod.condition(keys.BOUNDS_CONDITION), info.spec.replacement
    if room and room.status == "True":
        return f"It is being moved to node {room.node}."
    if after is None:
        return "closeknit does not move a running pod for that" + ("." if info.job else f" without {keys.MOVE_AFTER}.")
    if condition is None or condition.status != "False" or condition.last_transition_time is None:
        return f"It is due to be moved once that has lasted {age(after)}."
    left = condition.last_transition_time.timestamp() + after - snapshot.now
    if left > 0:
        return f"It is due to be moved in {age(math.ceil(left))}, if it has somewhere to go."
    return f"Its move has been due for {age(-left)}. {condition.message}"


def _refuge(cache: ClusterCache, pod: PodInfo) -> str | None:
    """The nearest node that a replacement could have, first of those that keep its dependents' bounds.

    Its own backup room is not in its way.
    """
    record, admitting = pod.spec.backed_up, cache.admitting(pod.spec.node_rules)
    backup = record.node if record and record.status == "True" else None
    reach = {node: delay for node, delay in (cache.reach(pod) or {}).items() if node in admitting and cache.is_up(node)}
    usable = [
        node for node in reach if node == backup or (cache.is_predictable(pod) and _has_capacity(cache, pod, node))
    ]
    usable.sort(key=lambda node: (reach[node], natural(node)))
    harmless = (node for node in usable[:_MOST_TRIED] if bounds_hold(cache, [(pod, node)]))
    return next(harmless, usable[0] if usable else None)


def _has_capacity(cache: ClusterCache, pod: PodInfo, node: str) -> bool:
    return not shortage(pod.request, cache.usage.free(node)) and not any(cache.usage.clashing(pod, node))


def _no_record(snapshot: ClusterState, pod: PodInfo) -> str | None:
    if not pod.is_replaceable:
        return "None: no controller would replace this pod on another node."
    if not pod.spec.intent.wants_backup(pod.request):
        return f'None: it is off for this pod. Set {keys.BACKUP}: "true" to turn it on.'
    return "None yet." if has_extender(snapshot) else "None: closeknit's extender is not running."


def _regaining(cache: ClusterCache, node: str) -> str:
    if not cache.is_up(node):
        return f"To be backed up again, bring node {node} back."
    if cache.nodes[node].cordoned:
        return f"To be backed up again: kubectl uncordon {node}"
    return f"To be backed up again, remove that cause. For the delays to its backup node: closeknit delays {node}"


def _for_backup_room(snapshot: ClusterState, pod: PodInfo, cause: str) -> list[str]:
    cache = snapshot.cache
    if "cap on backup room" in cause:
        return ["For backup room, have the chart's backup.capPerNamespace raised, or turn backups off for other pods."]
    if "no placeholder could be put" in cause:
        return [f"For backup room, remove what refuses the placeholder in namespace {cache.settings.namespace}."]
    if "nothing is kept for it" in cause:
        return [f"For backup room, give the pod that it depends on a {keys.MAX_DELAY} too, or keep the two apart."]
    if "runs on the same node" in cause:
        return [f"For backup room, get the pod that it depends on backed up. See: closeknit delays -n {pod.namespace}"]
    if "within its bounds" not in cause:
        return [edit(pod, f'Remove that cause, or set {keys.BACKUP}: "false" to do without backup room.')]
    # No node can be named without all pods, or for a pod whose volumes, affinity or spread may rule it out.
    if "Pod" in snapshot.unread or not cache.is_predictable(pod):
        return ["For backup room, free or add another node that it may use within its bounds."]
    others = {node for node in cache.admitting(pod.spec.node_rules) - {pod.node} if cache.is_up(node)}
    near, changes = others.intersection(cache.reach(pod) or ()), []
    if full := [node for node in near if shortage(pod.request, cache.usage.free(node))]:
        node = least_short(pod.request, full, cache.usage.free)
        lacking = described(shortage(pod.request, cache.usage.free(node)))
        changes.append(f"For backup room, free {lacking or 'a slot'} on node {node}.")
    changes += for_unknown_delays(snapshot, pod, (node for node in others if _has_capacity(cache, pod, node)))
    if len(pod.spec.intent.anchored) == 1:
        (bound,) = pod.spec.intent.anchored
        delays = cache.nearest(bound, pod).within()
        beyond = [(delays[n], n) for n in others if delays.get(n, 0) > bound.limit and _has_capacity(cache, pod, n)]
        if beyond:
            delay, node = min(beyond)
            text = f"For backup room, raise the bound on {bound.anchor} to {milliseconds(delay)}: node {node} would do."
            changes.append(edit(pod, text))
    return changes or ["For backup room, add another node that it may use within its bounds."]
