"""torchrun takes its flags' defaults from the PET_ variables. `init_process_group` and Lightning read the others."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from webhook.model.framework import LEADER_HOST, LEADER_PORT, RANK, SIZE, Framework, GpuCount, Value, no_claims
from webhook.model.names import whole_number
from webhook.model.pods import Container
from webhook.model.resources import amounts_of, gpus

_PROCESSES = "PET_NPROC_PER_NODE"
_AUTO = "auto"  # torchrun then counts the GPUs that it sees
# The rendezvous is static, since c10d would rank the tasks by their names and not by where they lie.
_FOR_PODS = {
    "MASTER_ADDR": LEADER_HOST,
    "MASTER_PORT": LEADER_PORT,
    "NODE_RANK": RANK,
    "PET_MASTER_ADDR": LEADER_HOST,
    "PET_MASTER_PORT": LEADER_PORT,
    "PET_NNODES": SIZE,
    "PET_NODE_RANK": RANK,
}
# These count processes, and Lightning starts none of its own where LOCAL_RANK is set.
_FOR_ONE_PROCESS = {"RANK": RANK, "WORLD_SIZE": SIZE}


class PyTorch(Framework):
    restarts_job = True
    default_port = 29500
    port_names = ("pytorchjob-port",)
    variables: ClassVar[Mapping[str, Value]] = _FOR_PODS | _FOR_ONE_PROCESS

    def variables_for(
        self, containers: Sequence[Container], claimed: GpuCount = no_claims
    ) -> Mapping[str, Value | str]:
        processes = _processes(containers, claimed)
        if processes == 1:
            return {**_FOR_PODS, _PROCESSES: "1", **_FOR_ONE_PROCESS, "LOCAL_RANK": "0"}
        return {**_FOR_PODS, _PROCESSES: str(processes)}


def _processes(containers: Sequence[Container], claimed: GpuCount) -> int | str:
    given = [own.value for container in containers if (own := container.variable(_PROCESSES))]
    for value in given:
        if number := whole_number(value):
            return number
        if value == _AUTO:
            return _AUTO
    requests = (amounts_of(each.resources.limits | each.resources.requests) for each in containers)
    requested = max(map(gpus, requests), default=0)
    if requested or given:
        return max(1, requested)
    counts = [claimed(container) for container in containers]
    return _AUTO if None in counts else max([1, *filter(None, counts)])


FRAMEWORK = PyTorch()
