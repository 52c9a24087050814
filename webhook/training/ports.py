"""The port on which a task listens."""

from webhook.model import keys
from webhook.model.frameworks import FRAMEWORKS
from webhook.model.intent import Intent, own_containers
from webhook.model.meta import Json
from webhook.model.pods import Pod

_EVERY_ADDRESS = ("", "0.0.0.0")


def task_port(template: Pod, intent: Intent) -> int | None:
    return intent.port or FRAMEWORKS[intent.framework].port(own_containers(template))


def missing_host_port(pod: Pod, number: int | None) -> Json | None:
    """The port that a hostNetwork task still has to declare. Schedulers keep pods apart only by declared ports."""
    if number is None or not pod.spec.host_network:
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
