"""What a file in `frameworks/` fills in, and the values of a layout that it can pass on."""

from collections.abc import Callable, Mapping, Sequence
from typing import ClassVar, NamedTuple

from webhook.model import keys, roles
from webhook.model.layout import Layout
from webhook.model.pods import Container

# The GPUs that a container gets from claims, or None if that is known only on its node.
GpuCount = Callable[[Container], int | None]


def no_claims(_: Container) -> int:
    return 0


class Value(NamedTuple):
    """Something that is known only once the job is complete. A pod that is older reads it from the annotation."""

    annotation: str  # starts with keys.VALUE_PREFIX, which the webhook's admission policy lets it write
    of: Callable[[Layout, str, int], object]  # takes a task's role and index; None leaves the variable out
    if_left_out: str = ""  # for a pod that has the variable already


COUNT = Value(keys.POD_COUNT, lambda layout, role, _: layout.count(role))
RANK = Value(keys.VALUE_PREFIX + "rank", Layout.rank)
SIZE = Value(keys.VALUE_PREFIX + "size", lambda layout, *_: layout.size)
LEADER_HOST = Value(keys.VALUE_PREFIX + "leader-host", lambda layout, *_: layout.leader.host)
LEADER_PORT = Value(keys.VALUE_PREFIX + "leader-port", lambda layout, *_: layout.leader.port)
LEADER_ADDRESS = Value(keys.VALUE_PREFIX + "leader-address", lambda layout, *_: layout.leader)


class Framework:
    roles: tuple[str, ...] = (roles.CHIEF, roles.WORKER)
    restarts_job = False  # whether its tasks cannot go on once one of them has failed
    default_port: int | None = None
    port_names: tuple[str, ...] = ()  # a container port with such a name is the task's, in place of the default
    variables: ClassVar[Mapping[str, Value]] = {}

    def variables_for(
        self, containers: Sequence[Container], claimed: GpuCount = no_claims
    ) -> Mapping[str, Value | str]:
        """Those of `variables` that suit a task with these containers, and any that depend on them alone."""
        return self.variables

    def port(self, containers: Sequence[Container]) -> int | None:
        for name in self.port_names:
            for container in containers:
                for port in container.ports:
                    if port.name == name:
                        return port.container_port
        return self.default_port

    def view(self, layout: Layout, role: str) -> str:
        """All that a task's variables say of the other tasks. A running pod is out of date once this changes."""
        return " ".join([str(layout.leader), *(f"{each}={layout.count(each)}" for each in layout.addresses)])

    def fault(self, layout: Layout, workload: str, containers: int) -> str | None:
        """Why the job cannot run. `workload` is the one in which the most containers get the variables."""
        return None
