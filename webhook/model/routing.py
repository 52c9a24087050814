"""Who has opted in, and which scheduler places them."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from webhook.model import keys, kueue
from webhook.model.intent import all_or_nothing, reads_edge_labels
from webhook.model.pods import Pod
from webhook.model.refusal import Refusal

_NO_CHOICE = ("", "default-scheduler")  # as a schedulerName


def has_opted_in(pod: Pod, aliases: Collection[str] = ()) -> bool:
    return keys.JOB in pod.metadata.labels or keys.MAX_DELAY in pod.metadata.annotations or _names_us(pod, aliases)


def routed(
    pod: Pod,
    aliases: Collection[str],
    has_scheduler: bool = True,
    is_left: Callable[[Pod], bool] = lambda _: False,
) -> Pod:
    """A new pod or a template as it will reach its scheduler. Raises Refusal for a rule that nobody would enforce.

    `is_left` tells whether the pod's queue or PodGroup places it. It is asked last, because it may read the cluster.
    """
    if not has_opted_in(pod, aliases):
        return pod
    unserved = None if has_scheduler or _names_us(pod, aliases) else "closeknit is installed without its scheduler"
    rules = hard_rules(pod, aliases)
    if reason := _placed_by_another(pod, aliases) or unserved:
        if rules:
            raise Refusal(f"{rules[0]} cannot be enforced, because {reason}: remove one or the other")
        return pod
    # Kueue's choice is a nodeSelector and a PodGroup's is a set of nodes, so a hard rule can be kept inside either.
    may_be_left = not rules and not _names_us(pod, aliases)
    if may_be_left and (kueue.asks_for_topology(pod) or kueue.has_assigned_topology(pod) or is_left(pod)):
        return pod
    meta = pod.metadata
    if _edge_labels(pod) and not _names_us(pod, aliases):
        meta = replace(meta, annotations=meta.annotations | {keys.ROUTED: "true"})
    return replace(pod, metadata=meta, spec=replace(pod.spec, scheduler_name=keys.SCHEDULER))


def hard_rules(pod: Pod, aliases: Collection[str]) -> list[str]:
    rules = [key for key in (keys.WITHIN, keys.GROUP_WITHIN, keys.MAX_DELAY) if key in pod.metadata.annotations]
    if all_or_nothing(pod):
        rules.append(keys.ALL_OR_NOTHING)
    if _names_us(pod, aliases):
        rules += _edge_labels(pod)
    return rules


def unread_edge_labels(pod: Pod) -> list[str]:
    """A remark for each `delay_` label that a routed pod's author may believe to be a bound."""
    if reads_edge_labels(pod) or pod.spec.scheduler_name not in (*_NO_CHOICE, keys.SCHEDULER):
        return []
    return [
        f"{key} is ignored: set schedulerName: {keys.SCHEDULER}, or use the annotation {keys.MAX_DELAY}"
        for key in _edge_labels(pod)
    ]


def _names_us(pod: Pod, aliases: Collection[str]) -> bool:
    return pod.spec.scheduler_name == keys.SCHEDULER or pod.spec.scheduler_name in aliases


def _edge_labels(pod: Pod) -> list[str]:
    return [key for key in pod.metadata.labels if key.startswith(keys.EDGE_DELAY_PREFIX)]


def _placed_by_another(pod: Pod, aliases: Collection[str]) -> str | None:
    if pod.spec.node_name:
        return "the pod names its node in spec.nodeName"
    if pod.spec.scheduler_name not in _NO_CHOICE and not _names_us(pod, aliases):
        return f"the pod names the scheduler {pod.spec.scheduler_name}"
    return None
