"""Why a pod is on its node, and whether all is well with it there."""

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.words import counted
from webhook.placement.levels import domain_name
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.training.crashes import crashes_of
from webhook.views.explain.bounded import explain_backup, explain_bounds
from webhook.views.explain.report import Explanation
from webhook.views.lost_pods import outlook, remedies
from webhook.views.pod_causes import lost_node


def explain_placed(said: Explanation, snapshot: ClusterState, pod: Pod, info: PodInfo | None) -> None:
    cache = snapshot.cache
    node = said.node = pod.spec.node_name
    said.state = "Terminating" if pod.metadata.deletion_timestamp else pod.status.phase if pod.finished else "Placed"
    said.domains = {step.level: step.value for step in cache.topology.place(node)}
    if lost := lost_node(snapshot, pod):
        said.reason, said.why = "NodeLost", f"{lost} The pod may no longer be running."
        said.replacement, said.replacement_at = outlook(snapshot, pod)
        said.changes += remedies(snapshot, pod)
    elif pod.spec.scheduler_name != keys.SCHEDULER:
        said.why = f"It named its node, or {pod.spec.scheduler_name} chose it. closeknit had no say."
    elif info is None or info.scheduling is None or pod.finished:
        crash = min(crashes_of(pod), default=None) if pod.status.phase == "Failed" else None
        said.why = f"It {crash.cause if crash else 'has ended'}, and takes no capacity."
    elif not cache.nodes:
        said.why = "closeknit placed it."
        said.backup = info.spec.backed_up.message if info.spec.backed_up else None
    else:
        parts = _packing(said, cache, info), explain_bounds(said, snapshot, pod, info)
        said.why = " ".join(filter(None, parts)) or (
            "It has no job and no delay bound, so kube-scheduler chose among the nodes that fit it, cloud nodes first."
        )
        explain_backup(said, snapshot, info)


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
