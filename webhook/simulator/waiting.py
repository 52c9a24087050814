"""Why a simulated pod has no node."""

from webhook.model import keys
from webhook.model.pods import Pod
from webhook.scheduling.waits import Reason
from webhook.simulator.simulation import Simulation

_NO_NODES = "No Node was given: add the output of kubectl get nodes,pods -A -o yaml, or use --live."


def why_waiting(simulation: Simulation, pod: Pod) -> str:
    if pod.spec.scheduling_gates:
        return f"The pod waits for its scheduling gate {pod.spec.scheduling_gates[0].name} to be removed."
    if not simulation.cache.nodes:
        return _NO_NODES
    planned = pod.condition(keys.PLACEMENT_CONDITION)
    kube, info = simulation.kube, simulation.api.infos[pod.metadata.uid]
    if planned and planned.status == "False":
        # The extender would point to kube-scheduler's Event, and a plan has none.
        is_ruled_out = planned.reason == Reason.Unconfirmed.name and not kube.candidates(info, pod)
        if not is_ruled_out:
            return planned.message
    return kube.why_not(info, pod)
