"""Checks of the delay-bound pods: that their bounds hold and are measured, and that they have backup room."""

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.workloads import STATEFUL_SET
from webhook.placement.pods import PodInfo
from webhook.scheduling.failover.needs import is_entitled
from webhook.scheduling.failover.violations import violations
from webhook.scheduling.probing.unmeasured import unmeasured_bounds
from webhook.views.delays import has_extender
from webhook.views.doctor.findings import FAULT, OK, SKIPPED, WARNING, Verdict
from webhook.views.words import natural, some

_MOST_NAMED = 10
_EXPLAIN = "`closeknit explain -n NAMESPACE pod/NAME`"


def bounds(snapshot: ClusterState) -> list[Verdict]:
    if hidden := sorted(snapshot.unread & {"Node", "NodeDelay", "Pod", "Service"}):
        return [Verdict(SKIPPED, f"You may not list all {hidden[0]}s.")]
    if not snapshot.has_settings:
        return [Verdict(SKIPPED, "You may not read closeknit's settings.")]
    pods = _delay_bound(snapshot)
    running = [pod for pod in pods if snapshot.cache.is_up(pod.node)]
    unknown, broken = unmeasured_bounds(snapshot.cache, pods), _broken(snapshot, running)
    verdicts = []
    if broken:
        fix = f"Mend the link or the anchor, or delete the pod to place it again. {keys.MOVE_AFTER} does that for you."
        verdicts.append(Verdict(FAULT, f"Outside their bounds: {some(broken, _MOST_NAMED)}.", fix))
    if unknown:
        named = (f"{_name(pod)} ({unknown[pod.uid]})" for pod in pods if pod.uid in unknown)
        fix = (
            "A new anchor takes about a minute. Otherwise check the agents on both nodes, or declare the delay. "
            "`closeknit delays` shows what is known."
        )
        verdicts.append(Verdict(WARNING, f"These bounds are not measured: {some(named, _MOST_NAMED)}.", fix))
    if lost := _on_failed_nodes(snapshot):
        fix = f"Bring the node back. {_EXPLAIN} says whether the pod is replaced, and when."
        verdicts.append(Verdict(WARNING, f"On a node that is down: {some(lost, _MOST_NAMED)}.", fix))
    if not running:
        return verdicts or [Verdict(OK, "No running pod has one.")]
    return verdicts or [Verdict(OK, f"They hold for all running pods that have one: {len(running)}.")]


def backups(snapshot: ClusterState) -> list[Verdict]:
    if "Pod" in snapshot.unread:
        return [Verdict(SKIPPED, "You may not list all Pods.")]
    wanting = [pod for pod in _delay_bound(snapshot) if snapshot.cache.is_up(pod.node) and is_entitled(pod)]
    if wanting and not has_extender(snapshot):
        text = f"No extender runs, so nothing arranges backup room or fails over the pods that want it: {len(wanting)}."
        return [Verdict(WARNING, text, "See the check `scheduler`.")]
    if not wanting:
        return [Verdict(OK, "No running pod wants any.")]
    lacking = []
    for pod in wanting:
        said = pod.spec.backed_up
        if said is None or said.status != "True":
            lacking.append(f"{_name(pod)} ({said.reason if said else 'Arranging'})")
    if lacking:
        text = f"{len(lacking)} of {len(wanting)} that want backup room have none: {some(lacking, _MOST_NAMED)}."
        fix = f'{_EXPLAIN} gives the cause. A pod that needs none can say {keys.BACKUP}: "false".'
        return [Verdict(WARNING, text, fix)]
    return [Verdict(OK, f"All pods that want backup room have it: {len(wanting)}.")]


def _delay_bound(snapshot: ClusterState) -> list[PodInfo]:
    pods = (pod for pod in snapshot.pod_infos if pod.scheduling and not (pod.finished or pod.terminating))
    return sorted((pod for pod in pods if pod.spec.intent.bounds), key=lambda pod: (pod.namespace, natural(pod.name)))


def _on_failed_nodes(snapshot: ClusterState) -> list[str]:
    """A StatefulSet's pod counts even while it terminates, since it holds up its own replacement."""
    cache = snapshot.cache
    pods = (pod for pod in snapshot.pod_infos if pod.scheduling and pod.spec.intent.bounds and not pod.finished)
    lost = (pod for pod in pods if pod.node in cache.nodes and not cache.is_up(pod.node))
    unreplaced = (pod for pod in lost if not pod.terminating or pod.controller == STATEFUL_SET)
    return sorted((f"{_name(pod)} ({pod.node})" for pod in unreplaced), key=natural)


def _broken(snapshot: ClusterState, running: list[PodInfo]) -> list[str]:
    """By the delays themselves, since a pod's condition is out of date while the extender is down."""
    found, _ = violations(snapshot.cache, running)
    return [
        f"{_name(pod)} ({violation.bound}: {violation.message.rpartition(': ')[2].rstrip('.')})"
        for pod in running
        if (violation := found.get(pod.uid)) and violation.record().status == "False"
    ]


def _name(pod: PodInfo) -> str:
    return f"{pod.namespace}/{pod.name}"
