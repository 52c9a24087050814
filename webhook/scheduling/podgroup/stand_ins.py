"""Stand-ins: pending pods that show a node autoscaler the pods that a job has yet to make.

An OrderedReady StatefulSet, or a leader, gets its other pods only once the first has a node, and the first gets no
node until all would fit. An autoscaler that saw only the first would never add enough.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from webhook.model import keys, names
from webhook.model.defaults import BUILT_IN_CLASSES
from webhook.placement.pods import PodInfo
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.podgroup.group import PodGroup
from webhook.scheduling.podgroup.members import future_uid
from webhook.scheduling.waits import LACK_OF_CAPACITY, Reason

MAX_PER_NAMESPACE = 1000  # no tenant's quota counts them, and kube-scheduler tries each again and again
PAUSE_SECONDS = 300.0
_NEEDS_NODES = (*LACK_OF_CAPACITY, Reason.NoNode)


def stand_ins_for(cache: ClusterCache, group: PodGroup, futures: Sequence[PodInfo]) -> dict[str, PodInfo]:
    """The pods to come, by their stand-ins' names. Stand-ins outlast the wait, or the new nodes would look idle."""
    if not futures or len(futures) > MAX_PER_NAMESPACE or cache.now < group.state.stand_ins_from:
        return {}
    needs_nodes = group.wait is not None and group.wait.reason in _NEEDS_NODES
    if not (needs_nodes or group.state.stand_ins or _name(futures[-1]) in cache.guards.names):  # as after a restart
        return {}
    existing = {future_uid(pod.owner, pod.spec.ordinal) for pod in group.unbound.values()}
    return {_name(pod): pod for pod in futures if pod.uid not in existing}


def priority_class_of(future: PodInfo) -> str:
    """At a job's own priority they would be tried ahead of real pods. One that is lower may forbid a scale-up."""
    is_lower = future.priority < BUILT_IN_CLASSES[keys.STAND_IN_CLASS].value
    return future.priority_class if is_lower else keys.STAND_IN_CLASS


def within_limit(groups: Iterable[PodGroup]) -> dict[str, PodInfo]:
    """A job gets all of its stand-ins or none, since nodes for some of them would be of no use."""
    chosen: dict[str, PodInfo] = {}
    counts: Counter[str] = Counter()
    for group in sorted((group for group in groups if group.state.stand_ins), key=lambda group: group.rank):
        wanted = group.state.stand_ins
        namespace = next(iter(wanted.values())).namespace
        if counts[namespace] + len(wanted) <= MAX_PER_NAMESPACE:
            counts[namespace] += len(wanted)
            chosen |= wanted
    return chosen


def _name(pod: PodInfo) -> str:
    """The name survives a restart of the extender, and changes with the pod's template."""
    return "stand-in-" + names.digest((pod.uid, priority_class_of(pod), pod.spec.signature.rules))
