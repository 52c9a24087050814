"""Why a pod is on its node, and whether all is well with it there."""

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.bounds import milliseconds
from webhook.model.pods import Pod
from webhook.model.resources import described
from webhook.model.words import counted
from webhook.model.workloads import is_replaceable
from webhook.placement.levels import domain_name
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.training.crashes import crashes_of
from webhook.views.distances import Distances
from webhook.views.explain.edits import edit
from webhook.views.explain.report import Explanation
from webhook.views.pod_causes import lost_node
from webhook.views.shortage import least_short, shortage
from webhook.views.words import ms


def explain_placed(said: Explanation, snapshot: ClusterState, pod: Pod, info: PodInfo | None) -> None:
    cache = snapshot.cache
    node = said.node = pod.spec.node_name
    said.state = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase if pod.finished else "Placed"
    said.domains = {step.level: step.value for step in cache.topology.place(node)}
    if lost := lost_node(snapshot, pod):
        _lost(said, pod, lost)
    elif pod.spec.scheduler_name != keys.SCHEDULER:
        said.why = f"It named its node, or {pod.spec.scheduler_name} chose it. closeknit had no say."
    elif info is None or info.scheduling is None or pod.finished:
        crash = min(crashes_of(pod), default=None) if pod.status.phase == "Failed" else None
        said.why = f"It {crash.cause if crash else 'has ended'}, and takes no capacity."
    elif not cache.nodes:
        said.why = "closeknit placed it."
    else:
        said.why = " ".join(filter(None, (_packing(said, cache, info), _bounds(said, snapshot, info)))) or (
            "It has no job and no delay bound, so kube-scheduler chose among the nodes that fit it, cloud nodes first."
        )
        _backup(said, cache, pod, info)


def _lost(said: Explanation, pod: Pod, lost: str) -> None:
    said.reason, said.why = "NodeLost", f"{lost} The pod may no longer be running."
    said.changes.append(f"Bring node {said.node} back.")
    if is_replaceable(pod.metadata):
        said.changes.append(
            f"If the node is off for good, have the pod replaced now: kubectl taint node {said.node} "
            "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute"
        )


def _packing(said: Explanation, cache: ClusterCache, pod: PodInfo) -> str | None:
    if pod.job is None:
        return None
    nodes = [other.node for other in cache.bound_in(pod.namespace).values() if other.job == pod.job]
    levels = cache.topology.levels
    paths = {cache.topology.path(node) for node in nodes}
    said.spans = {level: len({path[:depth] for path in paths}) for depth, level in enumerate(levels, 1)}
    shared = [level for level in levels if said.spans[level] == 1 and level in (*said.domains, "node")]
    split = [level for level in levels if said.spans[level] > 1][:1]
    parts = [f"in {level} {domain_name(said.domains.get(level, pod.node))}" for level in shared[-1:]]
    parts += [f"across {counted(said.spans[level], level)}" for level in split]
    rule = f" {keys.WITHIN} keeps it in one {level}." if (level := pod.spec.intent.within) else ""
    if group := pod.spec.task_group:
        rule += f" {keys.GROUP_WITHIN} keeps this task's group in one {group.level}."
    return f"Its job has {counted(len(nodes), 'pod')} {', '.join(parts)}, packed into what was free then.{rule}"


def _bounds(said: Explanation, snapshot: ClusterState, pod: PodInfo) -> str | None:
    cache = snapshot.cache
    said.delays = Distances(cache).of(pod)
    if not snapshot.has_settings and any(distance.delay_ms is None for distance in said.delays):
        return "Its bounds cannot be checked without closeknit's settings."
    if broken := [distance for distance in said.delays if not distance.holds]:
        said.reason = "DelayBoundBroken"
        others = sorted((delay, node) for node, delay in _usable(cache, pod).items())
        if others and pod.job is None:
            again = "Delete the pod" if pod.is_replaceable else "Delete the pod and create it again"
            said.changes.append(f"{again}: node {others[0][1]} is within its bounds and has capacity.")
        said.changes += [
            edit(pod, f"Raise the bound on {d.anchor} to {ms(d.delay_ms)} to accept the delay.")
            for d in broken
            if d.delay_ms
        ]
        return f"Its bound on {broken[0].anchor} no longer holds. closeknit does not move a running pod for that."
    reach = cache.reach(pod)
    if reach is None:
        return None
    usable = cache.admitting(pod.spec.node_rules).intersection(reach)
    return f"Its bounds allow {len(usable)} of the {counted(len(cache.nodes), 'node')}, and the nearest that fits wins."


def _usable(cache: ClusterCache, pod: PodInfo) -> dict[str, int]:
    admitting = cache.admitting(pod.spec.node_rules)
    return {n: delay for n, delay in (cache.reach(pod) or {}).items() if n in admitting and not _lack(cache, pod, n)}


def _lack(cache: ClusterCache, pod: PodInfo, node: str) -> dict[str, int]:
    return shortage(pod.request, cache.usage.free(node))


def _backup(said: Explanation, cache: ClusterCache, pod: Pod, info: PodInfo) -> None:
    condition, intent = pod.condition(keys.BACKUP_CONDITION), info.spec.intent
    if condition is None:
        if intent.anchored and info.job is None and not info.is_replaceable:
            said.backup = "None: no controller would replace this pod on another node."
        elif intent.anchored and info.job is None and not intent.wants_backup(info.request):
            said.backup = f'None: it is off for this pod. Set {keys.BACKUP}: "true" to turn it on.'
        return
    said.backup = condition.message
    if condition.reason != "NoBackup":
        return
    others = cache.admitting(info.spec.node_rules) - {info.node}
    if full := [node for node in others.intersection(cache.reach(info) or ()) if _lack(cache, info, node)]:
        node = least_short(info.request, full, cache.usage.free)
        said.changes.append(f"For backup room, free {described(_lack(cache, info, node)) or 'a slot'} on node {node}.")
    for bound in intent.anchored if len(intent.anchored) == 1 else ():
        delays = cache.nearest(bound, info).within()
        beyond = [(delays[n], n) for n in others if delays.get(n, 0) > bound.limit and not _lack(cache, info, n)]
        for delay, node in sorted(beyond)[:1]:
            text = f"For backup room, raise the bound on {bound.anchor} to {milliseconds(delay)}: node {node} would do."
            said.changes.append(edit(info, text))
