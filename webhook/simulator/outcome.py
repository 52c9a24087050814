"""Makes a plan, from a world to what is printed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import msgspec

from webhook.model import keys
from webhook.model.pods import Pod
from webhook.model.records import read_record
from webhook.model.workloads import JobKey, job_of
from webhook.placement.levels import Place, domain_name
from webhook.scheduling.settings import Settings
from webhook.simulator.admission import LocalWebhook
from webhook.simulator.applying import Applier, Entry
from webhook.simulator.caveats import caveats
from webhook.simulator.environment import environment
from webhook.simulator.failures import Failure, Failures, is_backed_up
from webhook.simulator.quotas import apply_quotas
from webhook.simulator.simulation import Simulation
from webhook.simulator.starting import start_jobs
from webhook.simulator.waiting import why_waiting
from webhook.simulator.world import World
from webhook.views.distances import Distance, Distances


class Backup(msgspec.Struct):
    node: str | None
    reason: str | None


class PlannedPod(msgspec.Struct, omit_defaults=True):
    namespace: str
    name: str
    env: dict[str, str]
    node: str | None
    reason: str | None
    delays: list[Distance] = []
    backup: Backup | None = None


class Evicted(msgspec.Struct):
    namespace: str
    name: str
    node: str
    reason: str
    replacement: str | None  # the node of the pod that its controller makes instead


class Plan(msgspec.Struct, omit_defaults=True):
    pods: list[PlannedPod]
    evictions: list[Evicted] = []
    failures: list[Failure] | None = None  # only if they were asked for


@dataclass(frozen=True)
class Outcome:
    plan: Plan
    jobs: list[JobKey | None]  # for each of the plan's pods
    places: dict[str, dict[str, str]]  # node to level to domain
    notes: list[str]
    warnings: list[str]
    failures: Callable[[], Failures]


def make_plan(world: World, webhook: LocalWebhook, settings: Settings, cluster_domain: str) -> Outcome:
    applier = Applier(world, webhook)
    entries = applier.run()
    apply_quotas(world, applier.jobs, entries)
    gated = start_jobs(world, applier.jobs, entries, cluster_domain)
    asking = [e for e in entries if e.is_listed and (e.raw or not (e.pod.spec.node_name or e.pod.finished))]
    covered = [entry.pod for entry in entries if is_backed_up(read_record(entry.pod, keys.BACKUP_CONDITION))]
    for pod in covered:
        world.storage.assume_mountable(pod)
    # New pods may take backup room. With no new pod, each condition is believed, so that a false one is found out.
    claimed = set() if any(entry.raw for entry in entries) else {pod.metadata.uid for pod in covered}
    simulation = Simulation(world, entries, settings)
    simulation.run()

    listed = [entry for entry in asking if entry.pod.metadata.labels.get(keys.MANAGED_BY) != keys.MANAGER]
    cache, reasons = simulation.cache, _reasons(simulation, listed, gated)
    distances = Distances(cache)
    pods = []
    for entry in listed:
        pod, reason = entry.pod, reasons.get(entry)
        planned = PlannedPod(pod.metadata.namespace, pod.metadata.name, environment(pod, entry.raw), None, reason)
        if reason is None:
            planned.node, planned.backup = pod.spec.node_name, _backup(pod)
            planned.delays = distances.of(simulation.api.infos[pod.metadata.uid])
        pods.append(planned)
    evictions = [
        Evicted(pod.metadata.namespace, pod.metadata.name, pod.spec.node_name, cause, _node_of(replacement))
        for pod, cause, replacement in simulation.departures
    ]
    return Outcome(
        Plan(pods, evictions),
        [job_of(entry.pod.metadata) for entry in listed],
        {pod.node: _domains(cache.topology.place(pod.node)) for pod in pods if pod.node},
        list(dict.fromkeys([*world.notes, *(caveats(cache, world.storage, listed) if cache.nodes else ())])),
        list(dict.fromkeys(world.warnings)),
        partial(Failures, simulation, claimed),
    )


def _domains(place: Place) -> dict[str, str]:
    return {step.level: domain_name(step.value) for step in place}


def _reasons(simulation: Simulation, entries: list[Entry], gated: dict[str, str]) -> dict[Entry, str]:
    reasons: dict[Entry, str] = {}
    for entry in entries:
        pod = entry.pod
        if entry.obstacle:
            reasons[entry] = entry.obstacle
        elif entry.after:  # it is not made while the one before it waits
            reasons[entry] = reasons[entry.after]
        elif not pod.spec.node_name:
            reasons[entry] = gated.get(pod.metadata.uid) or why_waiting(simulation, pod)
    return reasons


def _backup(pod: Pod) -> Backup | None:
    record = read_record(pod, keys.BACKUP_CONDITION)
    if record is None:
        return None
    return Backup(record.node, None) if is_backed_up(record) else Backup(None, record.message)


def _node_of(entry: Entry | None) -> str | None:
    return (entry and entry.pod.spec.node_name) or None
