"""Loses one node of a simulated cluster, and plays what Kubernetes and the webhook then do to its pods."""

import math
from collections.abc import Iterable, Iterator

from webhook.model.objects import Taint
from webhook.model.pods import Pod
from webhook.model.workloads import LEADER_WORKER_SET, job_of
from webhook.placement.pods import PodInfo
from webhook.placement.rules.taints import tolerates
from webhook.simulator.defaults import DEFAULT_TOLERANCE, UNREACHABLE
from webhook.simulator.simulation import Simulation

_EVICTING = Taint(UNREACHABLE, "", "NoExecute")
ONCE_DELETED = math.inf  # as a time: when somebody deletes the Node, or taints it out-of-service


def lose(simulation: Simulation, node: str, dependants: Iterable[PodInfo]) -> Iterator[float]:
    """Yields each time that the cluster is at rest again, in seconds since the node was marked unreachable.

    `dependants` lose a bound with the node, and may ask to be moved.
    """
    api = simulation.api
    held = [pod for pod in simulation.kube.usage.bound(node) if not simulation.is_own(pod)]
    evicted_at = {pod.uid: _tolerance(api.pods[pod.uid]) for pod in held}
    ours = (pod for pod in held if pod.scheduling)
    failovers = {pod.uid: after for pod in ours if (after := pod.spec.intent.failover_after) is not None}
    moves = [pod.spec.intent.move_after for pod in dependants if pod.spec.intent.move_after is not None]
    times = {*evicted_at.values(), *moves, *failovers.values()}
    replaceable = [simulation.entries[pod.uid] for pod in held if pod.is_replaceable]
    start = simulation.clock.elapsed
    api.not_due = set(failovers)  # each run moves the clock on by 10 s or more, which may be past the next time
    simulation.cut_off(node, (Taint(UNREACHABLE, "", "NoSchedule"), _EVICTING))
    simulation.run()
    for seconds in sorted(times - {ONCE_DELETED}):
        simulation.wait(start + seconds - simulation.clock.elapsed)
        api.not_due = {uid for uid, due in failovers.items() if due > seconds}
        for pod in held:
            if evicted_at[pod.uid] == seconds:
                _stop(simulation, pod)
        simulation.run()
        yield seconds
        is_replaced = all(entry.pod.spec.node_name not in ("", node) for entry in replaceable)
        if is_replaced and seconds >= max(moves, default=0):
            return
    if _release_nodes(simulation):
        yield max(times - {ONCE_DELETED}, default=0) + simulation.cache.settings.give_back_after
    # What is left may wait for an old pod to go: for its name, its volume claim, or its anti-affinity.
    for pod in held:
        _stop(simulation, pod)
    simulation.silent_nodes.discard(node)
    simulation.run()
    _release_nodes(simulation)
    yield ONCE_DELETED


def restarts_with_job(pod: PodInfo) -> bool:
    """A LeaderWorkerSet is taken to have its default restart policy."""
    return pod.job is not None and (pod.spec.intent.has_attempt or pod.job.kind == LEADER_WORKER_SET)


def _release_nodes(simulation: Simulation) -> bool:
    """If a job has some of its tasks on nodes while a replacement waits, lets its time run out."""
    tasks = [pod for pod in simulation.api.infos.values() if pod.job and not (pod.terminating or pod.finished)]
    replaced = {job_of(departure.pod.metadata) for departure in simulation.departures}
    if not replaced & {pod.job for pod in tasks if pod.node} & {pod.job for pod in tasks if not pod.node}:
        return False
    simulation.wait(simulation.cache.settings.give_back_after)
    simulation.run()
    return True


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
        if tolerates(toleration, _EVICTING):
            seconds = toleration.toleration_seconds
            return ONCE_DELETED if seconds is None else max(0, seconds)
    return DEFAULT_TOLERANCE
