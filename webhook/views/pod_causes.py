"""What keeps one pod from running, as its status and its node tell it."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple

from webhook.inspection.state import ClusterState
from webhook.model import keys
from webhook.model.pods import Pod, claim_names
from webhook.placement.pods import missing_claim
from webhook.scheduling.waits import Reason
from webhook.views.words import some

_TIME = re.compile(r"by ([0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:]{8}) UTC")


class Cause(NamedTuple):
    reason: str  # a fixed word
    message: str


class GivingBack(NamedTuple):
    at: datetime | None
    message: str


def wait_of(pod: Pod) -> Cause | None:
    """For a pod with no node. None if nothing has looked at it yet."""
    planned, gate, scheduled = (
        condition if condition and condition.status == "False" else None
        for condition in map(pod.condition, (keys.PLACEMENT_CONDITION, keys.TF_CONFIG_CONDITION, "PodScheduled"))
    )
    if pod.spec.scheduling_gates:
        told = (gate if pod.spec.has_gate(keys.GATE) else None) or scheduled
    else:
        told = planned or scheduled
    if told is None:
        return _no_claim(pod)
    # The extender cannot tell why kube-scheduler withholds a node, or never asks about the pod.
    if told is planned and scheduled and scheduled.reason == "Unschedulable":
        theirs = scheduled.message.partition(" preemption: ")[0].removesuffix(" no new claims to deallocate,")
        is_unexplained = told.reason == Reason.Unconfirmed.name and f"{keys.SCHEDULER}: " not in theirs
        their_cause = theirs.split("nodes are available: ")[-1].partition(". ")[0].removesuffix(".")
        if (is_unexplained or "volume" in theirs.lower()) and their_cause not in told.message:
            return Cause(told.reason, f"{told.message} kube-scheduler says: {theirs}")
    return Cause(told.reason, told.message)


def _no_claim(pod: Pod) -> Cause | None:
    """kube-scheduler does not try a pod that lacks a claim, and so writes no reason on it."""
    template = missing_claim(pod)
    text = f"Pod {pod.metadata.name} has no ResourceClaim from the template {template} yet."
    advice = "If that lasts, the template may not exist, or a quota may refuse the claim."
    return Cause(Reason.Unconfirmed.name, f"{text} {advice}") if template else None


def no_volume(snapshot: ClusterState, pods: Iterable[Pod]) -> Cause | None:
    wanted = dict.fromkeys((pod.metadata.namespace, name) for pod in pods for name in claim_names(pod.spec.volumes))
    missing = [key[1] for key in wanted if key in snapshot.claims and not snapshot.claims[key].exists]
    return Cause("NoVolume", f"There is no PersistentVolumeClaim {some(missing)}.") if missing else None


def lost_node(snapshot: ClusterState, pod: Pod) -> str | None:
    """A sentence, if the pod has not ended and its node is down or gone."""
    node, cache = pod.spec.node_name, snapshot.cache
    if not node or pod.finished:
        return None
    if snapshot.nodes:
        if node not in cache.nodes:
            return f"Node {node} no longer exists."
        return f"Node {node} is down." if node in cache.down else None
    return seems_lost(pod)


def seems_lost(pod: Pod) -> str | None:
    """The same from the pod alone, for whoever does not read nodes."""
    node = pod.spec.node_name
    # A kubelet gives a reason when a pod is not ready, and the node lifecycle controller gives none.
    ready, containers = pod.condition("Ready"), pod.condition("ContainersReady")
    if ready and containers and (ready.status, ready.reason, containers.status) == ("False", "", "True"):
        return f"Node {node} seems to be down: Kubernetes has marked the pod as not ready, and its kubelet has not."
    return None


def giving_back(pod: Pod) -> GivingBack | None:
    """One bound pod of a job says that the job is going to release its nodes."""
    condition = pod.condition(keys.PLACEMENT_CONDITION)
    if condition is None or condition.reason != keys.GIVING_BACK or not pod.is_live:
        return None
    message = condition.message.removeprefix(f"Planned on node {pod.spec.node_name}. ")
    found = _TIME.search(message)
    try:
        return GivingBack(datetime.fromisoformat(found[1]).replace(tzinfo=UTC) if found else None, message)
    except ValueError:
        return GivingBack(None, message)
