"""Stands in for the quota plugin and the webhook's line of jobs: finds the new pods that a quota keeps out."""

import dataclasses
from collections import defaultdict
from collections.abc import Sequence

from webhook.model.defaults import with_defaults
from webhook.model.quotas import ChargedPod, Limits, charged_pod, quantity_of, quota_and_resource
from webhook.model.resources import add, lacking
from webhook.model.workloads import POD
from webhook.simulator.applying import Entry, Jobs
from webhook.simulator.world import World
from webhook.training.quota.demands import demands_of
from webhook.training.quota.ledger import Ledger
from webhook.training.quota.turns import Turns, take_turns


def apply_quotas(world: World, jobs: Jobs, entries: Sequence[Entry]) -> None:
    """Takes the new pods in the order in which they are made."""
    by_namespace: defaultdict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if entry.obstacle is None:
            by_namespace[entry.pod.metadata.namespace].append(entry)
    for name in sorted({namespace for namespace, _ in world.quotas} & by_namespace.keys()):
        namespace = _Namespace(world, name, jobs, [entry for entry in by_namespace[name] if entry.raw is None])
        for entry in by_namespace[name]:
            if entry.raw is not None:
                entry.obstacle = namespace.admit(entry)


class _Namespace:
    def __init__(self, world: World, name: str, jobs: Jobs, existing: Sequence[Entry]) -> None:
        self._world = world
        self._ranges = [found for key, found in world.limit_ranges.items() if key[0] == name]
        self._limits = Limits(quota for key, quota in world.quotas.items() if key[0] == name)
        demands = (demands_of(job, run, self._ranges, world.classes) for job, run in jobs.in_namespace(name).items())
        self._demands = [demand for of_job in demands for demand in of_job]
        # The workloads that are applied here get new UIDs.
        self._pods = [dataclasses.replace(charged_pod(entry.pod), owner_uid="") for entry in existing]
        self._turns: Turns | None = None
        self._unread: dict[str, int] = {}
        read: dict[str, int] = {}
        if "Pod" in world.unread or not world.is_live:  # a saved quota may come without the pods that use it
            for pod in (pod for key, pod in world.pods.items() if key[0] == name):
                add(read, self._limits.cost(charged_pod(pod).charge))
            counted = {key: units for key, units in self._limits.counted.items() if key in self._limits.hard}
            self._unread = lacking(counted, read)
        self._used = dict(self._unread)
        for charged in self._pods:
            add(self._used, self._limits.cost(charged.charge))

    def admit(self, entry: Entry) -> str | None:
        """Returns why the pod will not exist."""
        pod = charged_pod(with_defaults(entry.pod, self._ranges, self._world.classes))
        if key := self._limits.unspecified(pod.charge):
            quota, resource = quota_and_resource(key)
            return f"Refused by ResourceQuota {quota}: each container must specify {resource}."
        waits_in_line = pod.is_task and pod.owner.kind != POD
        if reason := self._out_of_turn(pod) if waits_in_line else self._exceeded(pod):
            return reason
        if not waits_in_line:
            self._turns = None
        self._pods.append(pod)
        add(self._used, self._limits.cost(pod.charge))
        return None

    def _out_of_turn(self, pod: ChargedPod) -> str | None:
        if self._turns is None or self._turns.allowed.get(pod.owner) == 0:
            self._turns = take_turns(self._ledger())
        if pod.owner in self._turns.allowed:
            self._turns.allowed[pod.owner] -= 1
        return self._turns.refused.get(pod.owner)

    def _exceeded(self, pod: ChargedPod) -> str | None:
        hard = self._limits.hard
        for key, units in self._limits.cost(pod.charge).items():
            if self._used.get(key, 0) + units > hard[key]:
                quota, resource = quota_and_resource(key)
                return (
                    f"Refused by ResourceQuota {quota}: the pod needs {resource} {quantity_of(key, units)}, "
                    f"and {quantity_of(key, self._used.get(key, 0))} of {quantity_of(key, hard[key])} is used."
                )
        return None

    def _ledger(self) -> Ledger:
        ledger = Ledger(self._limits, self._demands, self._pods, self._world.now)
        ledger.take("pods that were not read", self._unread)
        return ledger
