"""TF_CONFIG, which lists every task."""

import json
from collections.abc import Mapping, Sequence
from typing import ClassVar

from webhook.model import keys
from webhook.model.framework import Framework, Value
from webhook.model.layout import Layout
from webhook.model.pods import Container
from webhook.model.roles import EVALUATOR, ROLES

# Linux limits one environment string to 32 pages, counting "TF_CONFIG=" and the final NUL.
MAX_LENGTH = 32 * 4096 - len("TF_CONFIG=") - 1
# Each container has a copy of its own, and etcd stores an object of 1.5 MiB at most.
MAX_LENGTH_IN_POD = 2**20
_TENSORBOARD_PORT = 6006


def tf_config(layout: Layout, role: str, index: int) -> str | None:
    """None for a job of one task, which TensorFlow runs better without. It reads {} in the same way."""
    if layout.size == 1:
        return None
    return f'{{"cluster": {layout.view(role)}, "task": {{"type": "{role}", "index": {index}}}}}'


class TensorFlow(Framework):
    roles = ROLES
    default_port = 2222
    port_names = ("tfjob-port", "tensorflow")
    variables: ClassVar[Mapping[str, Value]] = {"TF_CONFIG": Value(keys.TF_CONFIG, tf_config, if_left_out="{}")}

    def port(self, containers: Sequence[Container]) -> int | None:
        is_named = any(port.name in self.port_names for container in containers for port in container.ports)
        # A bare pod is its own template, and by now it may hold the port that we declared.
        ports = [port for container in containers[:1] for port in container.ports if port.name != keys.HOST_PORT_NAME]
        if not is_named and len(ports) == 1 and not ports[0].name and ports[0].container_port != _TENSORBOARD_PORT:
            return ports[0].container_port
        return super().port(containers)

    def view(self, layout: Layout, role: str) -> str:
        # With parameter servers, a chief hangs on a listed evaluator that is not serving.
        listed = (each for each in layout.addresses if each != EVALUATOR or role == EVALUATOR)
        return json.dumps({each: list(map(str, layout.addresses[each])) for each in listed})

    def fault(self, layout: Layout, workload: str, containers: int) -> str | None:
        length = max(len(tf_config(layout, role, layout.count(role) - 1) or "") for role in layout.addresses)
        if length > MAX_LENGTH:
            return (
                f"TF_CONFIG for {layout.size} tasks is too long for exec ({length} bytes; the limit is {MAX_LENGTH}): "
                "use fewer tasks or shorter names"
            )
        if containers * length > MAX_LENGTH_IN_POD:
            return (
                f"{containers} containers of {workload} would each get a TF_CONFIG of {length} bytes, and a pod's "
                f"limit is {MAX_LENGTH_IN_POD} in all: name those that need it in {keys.CONTAINERS}"
            )
        return None


FRAMEWORK = TensorFlow()
