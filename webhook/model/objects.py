"""The other Kubernetes objects that closeknit reads."""

from urllib.parse import urlsplit

from msgspec import field

from webhook.model.meta import Condition, Meta, Object, Wire
from webhook.model.quantity import Quantity
from webhook.model.selectors import LabelSelector

_DOWN_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", "node.kubernetes.io/out-of-service")


class Taint(Wire, frozen=True):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeSpec(Wire, frozen=True):
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class NodeStatus(Wire, frozen=True):
    allocatable: dict[str, Quantity] = {}
    capacity: dict[str, Quantity] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Object, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()

    @property
    def is_down(self) -> bool:
        unready = any(condition.type == "Ready" and condition.status != "True" for condition in self.status.conditions)
        hard = (taint for taint in self.spec.taints if taint.effect != "PreferNoSchedule")
        return unready or any(taint.key in _DOWN_TAINTS for taint in hard)


class ServicePort(Wire, frozen=True):
    name: str = ""
    port: int = 0
    target_port: int | str = 0


class ServiceSpec(Wire, frozen=True):
    cluster_ip: str = field(default="", name="clusterIP")
    selector: dict[str, str] = {}
    ports: tuple[ServicePort, ...] = ()
    publish_not_ready_addresses: bool = False


class Service(Object, frozen=True):
    spec: ServiceSpec = ServiceSpec()


class BudgetSpec(Wire, frozen=True):
    selector: LabelSelector | None = None


class BudgetStatus(Wire, frozen=True):
    disruptions_allowed: int = 0


class DisruptionBudget(Object, frozen=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()


class ClientConfig(Wire, frozen=True):
    ca_bundle: bytes = b""
    service: Meta | None = None
    url: str = ""

    @property
    def host(self) -> str | None:
        return f"{self.service.name}.{self.service.namespace}.svc" if self.service else urlsplit(self.url).hostname


class Hook(Wire, frozen=True):
    name: str = ""
    client_config: ClientConfig = ClientConfig()


class WebhookConfiguration(Object, frozen=True):
    webhooks: tuple[Hook, ...] = ()

    @property
    def namespace(self) -> str | None:
        """Of the webhook's Service. None if the API server calls a URL."""
        services = (hook.client_config.service for hook in self.webhooks)
        return next((service.namespace for service in services if service), None)
