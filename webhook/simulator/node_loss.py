"""Loses one node of a simulated cluster, and plays what Kubernetes and the webhook then do to its pods."""

import math
from collections.abc import Iterator

from webhook.model.objects import Taint
from webhook.model.pods import Pod
from webhook.model.workloads import LEADER_WORKER_SET
from webhook.placement.nodes import NodeInfo
from webhook.placement.pods import NodeRules, PodInfo
from webhook.placement.rules import taints
from webhook.simulator.defaults import DEFAULT_TOLERANCE, UNREACHABLE
from webhook.simulator.simulation import Simulation

_EVICTING = Taint(UNREACHABLE, "", "NoExecute")
ONCE_DELETED = math.inf  # as a time: when somebody deletes the Node, or taints it out-of-service


def lose(simulation: Simulation, node: str) -> Iterator[float]:
    """Yields each time that the cluster is at rest again, in seconds since the node was marked unreachable."""
    api = simulation.api
    held = [pod for pod in simulation.kube.usage.bound(node) if not simulation.is_own(pod)]
    evicted_at = {pod.uid: _tolerance(api.pods[pod.uid]) for pod in held}
    failovers = (pod.spec.intent.failover_after for pod in held if pod.scheduling)
    times = {*evicted_at.values(), *(seconds for seconds in failovers if seconds is not None)}
    start = simulation.clock.elapsed
    simulation.cut_off(node, (Taint(UNREACHABLE, "", "NoSchedule"), _EVICTING))
    simulation.run()
    for seconds in sorted(times - {ONCE_DELETED}):
        if all(simulation.has_left(pod.uid) for pod in held if pod.is_replaceable) and seconds != min(times):
            break
        simulation.wait(start + seconds - simulation.clock.elapsed)
        for pod in held:
            if evicted_at[pod.uid] == seconds:
                _stop(simulation, pod)
        simulation.run()
        yield seconds
    if not all(simulation.has_left(pod.uid) for pod in held if pod.is_replaceable):
        for pod in held:
            _stop(simulation, pod)
        simulation.silent_nodes.discard(node)
        simulation.run()
        yield ONCE_DELETED


def restarts_with_job(pod: PodInfo) -> bool:
    """A LeaderWorkerSet is taken to have its default restart policy."""
    return pod.job is not None and (pod.spec.intent.has_attempt or pod.job.kind == LEADER_WORKER_SET)


def _stop(simulation: Simulation, pod: PodInfo) -> None:
    api = simulation.api
    if pod.uid not in api.pods or simulation.has_left(pod.uid):
        return
    api.terminate(pod.uid)
    if restarts_with_job(pod):
        for peer in list(api.infos.values()):
            if peer.job == pod.job and peer.node and not peer.finished and restarts_with_job(peer):
                api.terminate(peer.uid)
                if peer.spec.intent.has_attempt:  # the webhook deletes it by force, if its node is down
                    simulation.forced.add(peer.uid)


def _tolerance(pod: Pod) -> float:
    """The taint manager goes by the first toleration that matches. A pod written by hand lacks the default one."""
    for toleration in pod.spec.tolerations:
        if not taints.why_not(NodeRules((), None, (toleration,)), NodeInfo("", {}, (_EVICTING,), {})):
            seconds = toleration.toleration_seconds
            return ONCE_DELETED if seconds is None else max(0, seconds)
    return DEFAULT_TOLERANCE
