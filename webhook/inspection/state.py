"""A cluster at one moment, as far as the user may read it."""

import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from webhook.cluster.client import Client
from webhook.inspection.devices import read_devices
from webhook.inspection.events import read_refusals
from webhook.inspection.installation import Installation, read_installation
from webhook.inspection.reader import Reader
from webhook.inspection.volumes import Claim, read_claims
from webhook.model.delay_table import DelayTable
from webhook.model.listed_pods import ListedPod
from webhook.model.measurements import NodeDelay, Report
from webhook.model.meta import Object
from webhook.model.objects import Node, Service
from webhook.model.pods import Pod
from webhook.model.resources import Resources, effective_request, total
from webhook.model.routing import has_opted_in
from webhook.model.workloads import CONTROLLERS, LEADER_WORKER_SET, POD, Controller, JobKey, Ref, Workload, job_of
from webhook.model.workloads.leader_worker_set import LeaderWorkerSet, holds_leaders, may_hold_leaders, split_all
from webhook.placement.devices.index import DeviceIndex
from webhook.placement.devices.objects import DeviceObjectInfo
from webhook.placement.nodes import node_info
from webhook.placement.pods import PodInfo, claimed_by, pod_info
from webhook.scheduling.cache.cache import ClusterCache
from webhook.scheduling.settings import Settings


class _PriorityClass(Object, frozen=True):
    value: int = 0
    global_default: bool = False


@dataclass(frozen=True)
class ClusterState:
    now: float
    nodes: Sequence[Node] = ()
    pods: Sequence[ListedPod] = ()
    workloads: Sequence[Workload] = ()  # the controllers that belong to a job
    services: Sequence[Service] = ()
    reports: Sequence[Report] = ()
    device_objects: Sequence[DeviceObjectInfo] = ()
    settings: Settings = field(default_factory=Settings)
    installation: Installation = field(default_factory=Installation)
    notes: Sequence[str] = ()  # what could not be read, for the user
    unread: frozenset[str] = frozenset()  # the kinds concerned
    failures: Mapping[Ref, str] = field(default_factory=dict)  # why a Job or a pod failed
    # These three are read only `with_causes`, and only as far as the user may.
    refusals: Mapping[Ref, str] = field(default_factory=dict)  # why a workload cannot create a pod
    claims: Mapping[tuple[str, str], Claim] = field(default_factory=dict)  # of pods that wait
    priorities: Mapping[str, int] = field(default_factory=dict)  # by PriorityClass, and under "" for none

    @property
    def has_settings(self) -> bool:
        """Otherwise the defaults stand in, so a level or a delay that seems to be missing may not be."""
        return "ConfigMap" not in self.unread

    @cached_property
    def pod_infos(self) -> list[PodInfo]:
        return [self._devices.pod(info) for info in self._uncounted]

    def info_of(self, pod: Pod) -> PodInfo | None:
        info = pod_info(pod)
        return self._devices.pod(info) if info else None

    def request_of(self, pod: Pod, namespace: str) -> Resources:
        """With the devices that it claims. It may be a template."""
        request = effective_request(pod)
        claimed = claimed_by(pod, request)
        if claimed is None:
            return request
        beyond = self._devices.beyond_request(pod.metadata.uid, pod.spec.node_name)
        return self._devices.without_subsets(total([self._devices.request(namespace, claimed), beyond]))

    @cached_property
    def _uncounted(self) -> list[PodInfo]:
        return [info for pod in self.pods if (info := pod_info(pod))]

    @cached_property
    def _devices(self) -> DeviceIndex:
        return DeviceIndex(self.device_objects, self._uncounted)

    @cached_property
    def job_names(self) -> dict[JobKey, str]:
        """Unique in a namespace: NAME, or NAME@RUN where several jobs have that name."""
        found = (*(workload.job for workload in self.workloads), *(job_of(pod.metadata) for pod in self.pods))
        jobs = {job for job in found if job}
        namesakes = Counter(job.namespaced_name for job in jobs)
        return {job: full_name(job) if namesakes[job.namespaced_name] > 1 else job.name for job in jobs}

    def jobs_named(self, name: str, namespace: str = "") -> list[JobKey]:
        """NAME@RUN also finds a job that has its name to itself."""
        in_scope = (job for job in self.job_names if namespace in ("", job.namespace))
        return [job for job in in_scope if name in (job.name, full_name(job))]

    def title_of(self, job: JobKey) -> str:
        return f"{job.namespace}/{self.job_names[job]}"

    @cached_property
    def cache(self) -> ClusterCache:
        cache = ClusterCache(self.settings, self._devices)
        for node in self.nodes:
            cache.set_node(node.metadata.name, self._devices.node(node_info(node)))
        for pod in self.pod_infos:
            if pod.node and not pod.finished:
                cache.move_pod(None, pod)
        for service in self.services:
            cache.anchors.set_selector(service.metadata.namespace, service.metadata.name, service.spec.selector)
        # If the user may not list nodes, every node looks deleted, and the cache would keep stale measurements.
        for report in self.reports if self.nodes else ():
            cache.delays.set_report(report.node, report, 0, self.now)
        return cache


def full_name(job: JobKey) -> str:
    return f"{job.name}@{'@'.join(filter(None, (job.kind, job.run)))}"


def read_state(
    client: Client,
    *,
    namespace: str = "",
    levels: tuple[str, ...] = (),
    delays: DelayTable | None = None,
    needs: Sequence[str] = (),
    skips: Collection[str] = (),
    pod_label: str = "",
    with_causes: bool = False,
) -> ClusterState:
    """Reads one namespace, or else all, falling back to the client's own. `levels` and `delays` override.

    A forbidden kind becomes a note, or an ApiError if the caller `needs` it. Kinds in `skips` are not read.
    `with_causes` adds what it takes to say why a job waits.
    """
    reader = Reader(client, needs, skips)
    installation, settings = read_installation(reader)
    own = "" if namespace else client.namespace
    nodes = reader.want("Node", Node, loss="domains, capacity and delays are unknown")
    pods = reader.want(
        "Pod", ListedPod, namespace, own, query={"labelSelector": pod_label}, loss="those pods are left out"
    )
    controllers = [
        (workload(source), source)
        for kind, workload in CONTROLLERS.items()
        for source in reader.want(kind, Controller, namespace, own, loss="their jobs may be incomplete")
    ]
    of_jobs, sets = [workload for workload, _ in controllers if workload.job or may_hold_leaders(workload)], []
    if any(map(holds_leaders, of_jobs)):
        loss = "workers that do not exist yet are taken to be like their leader"
        sets = reader.want(LEADER_WORKER_SET, LeaderWorkerSet, namespace, own, loss=loss)
    services = reader.want("Service", Service, namespace, own, loss="service/ anchors may be unknown")
    measured = reader.want("NodeDelay", NodeDelay, loss="measured delays are unknown")
    state = ClusterState(
        now=time.time(),
        nodes=nodes,
        pods=pods,
        workloads=split_all(of_jobs, sets, pods),
        services=services,
        reports=[Report.of(resource) for resource in measured],
        device_objects=read_devices(reader, pods, namespace or own),
        settings=replace(settings, levels=levels or settings.levels, delays=delays or settings.delays),
        installation=installation,
        notes=reader.notes,
        unread=frozenset(reader.unread),
        failures=failures_of(controllers, pods),
    )
    return _with_causes(state, reader) if with_causes else state


def _with_causes(state: ClusterState, reader: Reader) -> ClusterState:
    waiting = [pod for pod in state.pods if pod.is_live and not pod.spec.node_name and has_opted_in(pod)]
    # A pod shows the value of its class, and to a user who may not read classes nothing else does.
    priorities = {pod.spec.priority_class_name: pod.spec.priority for pod in state.pods}
    if state.workloads and (classes := reader.peek("PriorityClass", _PriorityClass)) is not None:
        priorities = {each.metadata.name: each.value for each in classes}
        priorities[""] = min((each.value for each in classes if each.global_default), default=0)
    refusals, claims = read_refusals(reader, state.workloads, state.pods), read_claims(reader, waiting)
    return replace(state, refusals=refusals, claims=claims, priorities=priorities, unread=frozenset(reader.unread))


def failures_of(controllers: Sequence[tuple[Workload, Controller]], pods: Sequence[ListedPod]) -> dict[Ref, str]:
    return {
        workload.ref: condition.message or condition.reason
        for workload, source in controllers
        for condition in source.status.conditions
        if (condition.type, condition.status) == ("Failed", "True")
    } | {
        Ref(POD, pod.metadata.namespace, pod.metadata.name): pod.status.reason or "a container ended with an error"
        for pod in pods
        if pod.status.phase == "Failed"
    }
