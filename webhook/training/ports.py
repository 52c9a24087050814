"""The port on which a task listens."""

from webhook.model import keys
from webhook.model.intent import Intent, own_containers
from webhook.model.meta import Json
from webhook.model.pods import Pod

DEFAULT_PORT = 2222
_PORT_NAMES = ("tfjob-port", "tensorflow")
_TENSORBOARD_PORT = 6006
_EVERY_ADDRESS = ("", "0.0.0.0")


def task_port(template: Pod, intent: Intent) -> int:
    if intent.port:
        return intent.port
    containers = own_containers(template)
    for name in _PORT_NAMES:
        for container in containers:
            for port in container.ports:
                if port.name == name:
                    return port.container_port
    # A bare pod is its own template, and by now it may hold the port that we declared.
    ports = [port for container in containers[:1] for port in container.ports if port.name != keys.HOST_PORT_NAME]
    if len(ports) == 1 and not ports[0].name and ports[0].container_port != _TENSORBOARD_PORT:
        return ports[0].container_port
    return DEFAULT_PORT


def missing_host_port(pod: Pod, number: int) -> Json | None:
    """The port that a hostNetwork task still has to declare. Schedulers keep pods apart only by declared ports."""
    if not pod.spec.host_network:
        return None
    # A sidecar's ports do not count, as older schedulers overlook them.
    declared = [port for container in pod.spec.containers for port in container.ports]
    for port in declared:
        if port.container_port == number and port.protocol == "TCP" and port.host_ip in _EVERY_ADDRESS:
            return None
    entry: Json = {"containerPort": number, "hostPort": number, "protocol": "TCP"}
    if not any(port.name == keys.HOST_PORT_NAME for port in declared):
        entry["name"] = keys.HOST_PORT_NAME
    return entry
