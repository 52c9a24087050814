"""The simulated extender: the real scheduler and executor, on a clock that the caller moves."""

import dataclasses

from webhook.extender.executor import Executor
from webhook.placement.nodes import node_info
from webhook.scheduling.scheduler import Scheduler
from webhook.scheduling.settings import Settings
from webhook.simulator.api import ApiServer
from webhook.simulator.world import World


@dataclasses.dataclass
class SimulatedClock:
    epoch: float  # the wall time at monotonic zero. Changing it steps the wall clock
    elapsed: float = 0.0

    def monotonic(self) -> float:
        return self.elapsed

    def time(self) -> float:
        return self.epoch + self.elapsed


class Replica:
    """One extender process, with no threads. It starts as a standby that has listed everything."""

    def __init__(self, world: World, api: ApiServer, settings: Settings, clock: SimulatedClock) -> None:
        self.scheduler = scheduler = Scheduler(settings, clock)
        self.executor = Executor(api, scheduler, clock, "pause", lambda: self.has_lease, confirm_lease=lambda: None)
        self.has_lease = False
        for each in (*world.devices, *api.templates.values()):
            scheduler.see_device_object(None, each)
        api.template_watchers.append(scheduler.see_device_object)
        for node in world.nodes.values():
            scheduler.see_node(None, node_info(node))
        for workload in world.workloads.values():
            if workload.job:
                # An evicted pod comes back here as it was, so replacing outdated ones would never end.
                scheduler.see_workload(None, dataclasses.replace(workload, rollout=None))
        for (namespace, name), service in world.services.items():
            scheduler.see_service(namespace, name, service)
        for (namespace, name), budget in world.budgets.items():
            scheduler.see_budget(namespace, name, budget)
        for (namespace, name), claim in world.storage.claims.items():
            scheduler.see_claim(namespace, name, claim)
        for name, volume in world.storage.volumes.items():
            scheduler.see_volume(name, volume)
        for name, report in world.reports.items():
            scheduler.see_node_delay(name, report)
        for pod in api.infos.values():
            scheduler.see_pod(None, pod)

    def take_lease(self) -> None:
        self.scheduler.resume()
        self.has_lease = True

    def decide(self) -> None:
        """Leaves the actions that are due in the executor's queues."""
        if self.has_lease:
            while self.scheduler.step():
                pass
            self.executor.collect()
        else:
            self.scheduler.stand_by()
        self.scheduler.check_invariants()
