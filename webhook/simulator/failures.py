"""What would become of the delay-bound pods and the jobs of a settled cluster, if one node were lost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Literal

import msgspec

from webhook.model.records import Record
from webhook.model.workloads import POD, STATEFUL_SET, JobKey
from webhook.placement.pods import PodInfo
from webhook.simulator.api import unmodelled_devices
from webhook.simulator.applying import Entry
from webhook.simulator.forks import CAN_FORK, each_in_a_fork
from webhook.simulator.node_loss import ONCE_DELETED, lose, restarts_with_job
from webhook.simulator.simulation import Simulation
from webhook.simulator.surroundings import Surroundings
from webhook.simulator.waiting import why_waiting
from webhook.views.distances import Distance, Distances
from webhook.views.words import ms, natural

_WORTH_FORKING = 20  # nodes

PodOutcome = Literal["RunsAgain", "Waits", "Gone", "Unknown", "BoundBroken", "BoundRestored"]
JobOutcome = Literal["TaskReplaced", "Restarts", "GivesBack", "Waits", "Fails"]


class _Fate(msgspec.Struct, rename="camel", kw_only=True):
    namespace: str
    name: str
    reason: str | None = None
    after_seconds: int | None = None  # from when the node is marked unreachable
    needs_node_deleted: bool = False


class PodFate(_Fate, kw_only=True):
    outcome: PodOutcome
    was_on: str
    backed_up: bool
    node: str | None = None
    delays: list[Distance] = []

    @property
    def is_well(self) -> bool:
        return self.outcome in ("RunsAgain", "BoundRestored")

    @property
    def breaks_promise(self) -> bool:
        return self.backed_up and self.outcome in ("Waits", "Gone")


class TaskFate(msgspec.Struct, rename="camel"):
    name: str
    was_on: str
    node: str | None


class JobFate(_Fate, kw_only=True):
    outcome: JobOutcome
    runs_again: bool
    tasks: list[TaskFate]  # those that stop


class Failure(msgspec.Struct):
    node: str
    pods: list[PodFate]
    jobs: list[JobFate]


class Failures:
    """Each node is lost in a copy of the cluster, so the answers do not depend on one another."""

    def __init__(self, settled: Simulation, claimed: Set[str]) -> None:
        """`claimed` are the UIDs of pods that count as backed up, whatever the settled cluster says of them."""
        self._settled, self._claimed = settled, claimed
        cache, distances = settled.cache, Distances(settled.cache)
        self._watched = _watched_in(settled)
        # By node: the pods whose bounds hold, and rest on an anchor's pod there. A node stands for a place, up or down.
        self._dependants: defaultdict[str, set[str]] = defaultdict(set)
        for pod in self._watched.values():
            bounds = [each for each in pod.spec.intent.anchored if not cache.anchors.names_node(each, pod.namespace)]
            if bounds and cache.is_up(pod.node) and all(distance.holds for distance in distances.of(pod)):
                for bound in bounds:
                    near = (n for delay, n in cache.nearest(bound, pod).ranking(pod.node) if delay <= bound.limit)
                    for node in near:
                        self._dependants[node].add(pod.uid)

    @property
    def nodes(self) -> list[str]:
        """Those that hold a delay-bound pod, a task, or the anchor of either."""
        holding = {pod.node for pod in self._watched.values()} | self._dependants.keys()
        return sorted(holding & self._settled.cache.nodes.keys(), key=natural)

    def of(self, node: str) -> Failure:
        return self._failure(self._settled.copy(dormant=set()), node)

    def of_each(self) -> Iterator[Failure]:
        """For `nodes`. The extender works only on each one's surroundings."""
        surroundings = Surroundings(self._settled)
        is_forking = CAN_FORK and len(self.nodes) >= _WORTH_FORKING
        shared = self._settled.copy(surroundings.all) if is_forking else None

        def failure_of(node: str) -> Failure:
            simulation = shared or self._settled.copy(surroundings.all)
            dependants = (self._watched[uid] for uid in self._dependants.get(node, ()))
            simulation.rouse(sorted(surroundings.of(node, dependants)))
            failure = self._failure(simulation, node)
            # A pod whose own backup room fails it may yet take some that is far away.
            return self.of(node) if any(pod.breaks_promise for pod in failure.pods) else failure

        return each_in_a_fork(failure_of, self.nodes) if is_forking else map(failure_of, self.nodes)

    def _failure(self, simulation: Simulation, node: str) -> Failure:
        simulation.run()
        loss = _Loss(simulation, node, self._dependants)
        pods = [loss.pod_fate(pod, is_claimed=pod.uid in self._claimed) for pod in loss.touched_pods()]
        pods.sort(key=lambda fate: (fate.was_on != node, fate.namespace, natural(fate.name)))
        return Failure(node, pods, [loss.job_fate(job, tasks) for job, tasks in sorted(loss.touched_jobs().items())])


class _Loss:
    def __init__(self, simulation: Simulation, node: str, dependants: Mapping[str, Set[str]]) -> None:
        self._simulation, self._node = simulation, node
        # What becomes of the pods of a node that is down already is not this loss's doing.
        self._watched = watched = {
            uid: pod
            for uid, pod in _watched_in(simulation).items()
            if pod.node == node or simulation.cache.is_up(pod.node)
        }
        self._entries = {uid: simulation.entries[uid] for uid in watched}
        self._queued = [
            (pod, simulation.entries[uid])
            for uid, pod in simulation.kube.pending.items()
            if pod.scheduling and not simulation.is_own(pod)
        ]
        self._well_at: dict[str, float] = {}  # by UID: when the pod ran again, or its bounds held again
        self._cut_off = {uid for uid in watched.keys() & dependants.get(node, ()) if self._relies_on_node(watched[uid])}
        for seconds in lose(simulation, node, [watched[uid] for uid in self._cut_off]):
            self._count_queued_replicas()
            self._note_recoveries(seconds)
        # A replacement may have preempted somebody's anchor.
        for departure in simulation.departures:
            others = watched.keys() & dependants.get(departure.pod.spec.node_name, ())
            self._cut_off.update(uid for uid in others if not self._is_well(uid))

    def touched_pods(self) -> list[PodInfo]:
        stopped = {uid for uid in self._stopped() if self._watched[uid].job is None}
        cut_off = self._cut_off.difference(self._stopped())
        return [self._watched[uid] for uid in stopped | cut_off]

    def touched_jobs(self) -> dict[JobKey, list[PodInfo]]:
        jobs = defaultdict(list)
        for uid in self._stopped():
            if job := self._watched[uid].job:
                jobs[job].append(self._watched[uid])
        return jobs

    def pod_fate(self, pod: PodInfo, *, is_claimed: bool) -> PodFate:
        entry, node = self._entries[pod.uid], self._node_of(pod.uid)
        fate = PodFate(
            namespace=pod.namespace,
            name=pod.name,
            outcome="RunsAgain",
            was_on=pod.node,
            backed_up=is_claimed or is_backed_up(pod.spec.backed_up),
            node=node,
        )
        if node is None:
            fate.outcome, fate.reason = "Waits" if pod.is_replaceable else "Gone", self._why_not(pod, entry)
            return fate
        fate.delays = self._distances(entry)
        if broken := next((distance for distance in fate.delays if not distance.holds), None):
            fate.outcome, fate.reason = "BoundBroken", _why_broken(broken)
            return fate
        if entry.pod.metadata.uid == pod.uid:
            fate.outcome = "BoundRestored"
        elif doubt := self._doubt(entry):
            fate.outcome, fate.reason = "Unknown", doubt
        self._set_time(fate, [pod])
        return fate

    def job_fate(self, job: JobKey, stopped: list[PodInfo]) -> JobFate:
        stopped = sorted(stopped, key=lambda pod: pod.spec.rank)
        tasks = [TaskFate(pod.name, pod.node, self._node_of(pod.uid)) for pod in stopped]
        waiting = [pod for pod in stopped if self._node_of(pod.uid) is None]
        fate = JobFate(
            namespace=job.namespace, name=job.name, outcome="TaskReplaced", runs_again=not waiting, tasks=tasks
        )
        if waiting:
            first = min(waiting, key=lambda pod: pod.is_replaceable)
            fate.reason = self._why_not(first, self._entries[first.uid])
        if failing := next((pod for pod in stopped if pod.node == self._node and self._fails_its_job(pod)), None):
            fate.outcome, fate.runs_again = "Fails", False
            fate.reason = f"{failing.owner} has a backoffLimit of 0, and counts the lost pod as a failure."
            fate.tasks = [TaskFate(pod.name, pod.node, None) for pod in stopped if pod.owner == failing.owner]
        elif any(map(restarts_with_job, stopped)):
            fate.outcome = "Restarts"
        elif any(self._simulation.api.reasons.get(pod.uid) == "GaveBackRoom" for pod in stopped):
            fate.outcome = "GivesBack"
        elif waiting:
            fate.outcome = "Waits"
        if fate.runs_again:
            fate.reason = next(filter(None, (self._doubt(self._entries[pod.uid]) for pod in stopped)), None)
            self._set_time(fate, stopped)
        return fate

    def _stopped(self) -> list[str]:
        """The watched pods that were on the node, or have been evicted since."""
        api = self._simulation.api
        return [uid for uid in self._entries if self._watched[uid].node == self._node or uid not in api.pods]

    def _relies_on_node(self, pod: PodInfo) -> bool:
        cache = self._simulation.cache
        for bound in pod.spec.intent.anchored:
            delay = cache.nearest(bound, pod).get(pod.node, without=self._node)
            if not cache.anchors.names_node(bound, pod.namespace) and (delay is None or delay > bound.limit):
                return True
        return False

    def _count_queued_replicas(self) -> None:
        """A replica that was waiting already may get the backup room. It then stands for the replacement."""
        for uid in self._stopped():
            pod = self._watched[uid]
            if pod.job or pod.owner.kind == STATEFUL_SET or self._node_of(uid):
                continue
            for queued, entry in self._queued:
                if queued.spec.family == pod.spec.family and entry.pod.spec.node_name:
                    self._entries[uid] = entry
                    self._queued.remove((queued, entry))
                    break

    def _note_recoveries(self, seconds: float) -> None:
        for uid in self._cut_off.union(self._stopped()):
            if self._is_well(uid):
                self._well_at.setdefault(uid, max(seconds, self._moved_after(uid)))
            else:
                self._well_at.pop(uid, None)

    def _moved_after(self, uid: str) -> float:
        """A move that is due soon after some other step is made in the same run."""
        has_moved = uid in self._cut_off and self._simulation.api.reasons.get(uid) == "Moved"
        return (self._watched[uid].spec.intent.move_after or 0) if has_moved else 0

    def _is_well(self, uid: str) -> bool:
        return bool(self._node_of(uid)) and all(distance.holds for distance in self._distances(self._entries[uid]))

    def _node_of(self, uid: str) -> str | None:
        """Of the pod, or of the one that has replaced it."""
        node = self._entries[uid].pod.spec.node_name
        return None if node in ("", self._node) else node

    def _distances(self, entry: Entry) -> list[Distance]:
        return Distances(self._simulation.cache).of(self._simulation.api.infos[entry.pod.metadata.uid])

    def _set_time(self, fate: _Fate, pods: Iterable[PodInfo]) -> None:
        times = [self._well_at.get(pod.uid) for pod in pods]
        fate.needs_node_deleted = ONCE_DELETED in times
        if not fate.needs_node_deleted and None not in times:
            fate.after_seconds = int(max(filter(None, times), default=0))

    def _why_not(self, pod: PodInfo, entry: Entry) -> str:
        if pod.job and pod.owner.kind != POD and pod.owner not in self._simulation.world.workloads:
            return (
                f"{pod.owner} was not read, so its task cannot be planned: "
                "add the output of kubectl get statefulsets,deployments,jobs -A -o yaml."
            )
        if pod.is_replaceable:
            own = (each for each in self._simulation.departures if each.replacement is entry)
            evictions = [each.cause for each in own if each.pod.spec.node_name != self._node and not pod.job]
            return " ".join([*evictions[-1:], why_waiting(self._simulation, entry.pod)]).lstrip()
        if pod.controller:
            return f"A {pod.controller}'s pod runs on its own node only."
        return "It has no controller, so nothing replaces it."

    def _doubt(self, entry: Entry) -> str | None:
        if names := self._simulation.world.storage.unjudged(entry.pod):
            return (
                f"It runs again only if its volume {names[0]} can be mounted there. "
                "No PersistentVolume that is bound to it was read."
            )
        if unmodelled_devices(self._simulation.api.devices, entry.pod):
            return "It runs again only if that node has a device for its resource claim."
        return None

    def _fails_its_job(self, pod: PodInfo) -> bool:
        workload = self._simulation.world.workloads.get(pod.owner)
        return workload is not None and workload.backoff_limit == 0 and not pod.spec.intent.has_attempt


def _watched_in(simulation: Simulation) -> dict[str, PodInfo]:
    """The delay-bound pods and the tasks that have a node, by UID."""
    placed = (pod for pod in simulation.api.infos.values() if pod.node and pod.scheduling and not pod.finished)
    return {pod.uid: pod for pod in placed if pod.job or pod.spec.intent.bounds}


def is_backed_up(record: Record | None) -> bool:
    return record is not None and record.status == "True"


def _why_broken(distance: Distance) -> str:
    bound = f"It is not within {ms(distance.limit_ms)} of {distance.anchor}"
    if distance.delay_ms is None:
        return f"{bound}, which has no running pod at a known delay."
    return f"{bound}, which is then {ms(distance.delay_ms)} away."
