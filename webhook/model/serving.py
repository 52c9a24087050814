"""Model-serving deployments, as Arena labels them, with its old keys and its new."""

from collections.abc import Mapping

from msgspec import field
from msgspec.structs import replace

from webhook.model import keys
from webhook.model.meta import Condition, Object, Wire
from webhook.model.pods import Named, Pod
from webhook.model.refusal import Refusal, quoted
from webhook.model.selectors import LabelSelector
from webhook.model.workloads import DEPLOYMENT, LEADER_WORKER_SET
from webhook.model.workloads.leader_worker_set import LeaderWorkerSet
from webhook.model.workloads.owners import LWS_NAME

UNKNOWN_TYPE = "Unknown"

# The name that Arena shows, to its other spellings: shorthand first, then labels and the charts' names.
TYPES = {
    "Tensorflow": ("tf", "tf-serving", "tfserving", "tensorflow-serving"),
    "Tensorrt": ("trt", "trt-serving", "trtserving", "tensorrt-serving"),
    "Triton": ("triton", "triton-serving", "tritoninferenceserver"),
    "Custom": ("custom", "custom-serving"),
    "KFServing": ("kfserving", "kf", "kfs", "kf-serving"),
    "KServe": ("kserve",),
    "Seldon": ("seldon", "seldon-serving"),
    "Distributed": ("distributed", "distributed-serving"),
}
_SPELLINGS = {spelling: shown for shown, others in TYPES.items() for spelling in (shown.lower(), *others)}


def serving_name(labels: Mapping[str, str]) -> str | None:
    """Arena's early charts had only `serviceName`. With no other sign of Arena, that label could be anyone's."""
    if name := labels.get("servingName"):
        return name
    is_arenas = serving_version(labels) or serving_type(labels) != UNKNOWN_TYPE
    return (labels.get("serviceName") or None) if is_arenas else None


def serving_version(labels: Mapping[str, str]) -> str:
    return labels.get("servingVersion") or labels.get("serviceVersion") or ""


def serving_type(labels: Mapping[str, str]) -> str:
    """An unknown type is shown as it is labelled. Arena's early charts had no type label, only `app`."""
    if label := labels.get("servingType"):
        return _SPELLINGS.get(label.lower(), label)
    return _SPELLINGS.get(labels.get("app", ""), UNKNOWN_TYPE)


def type_named(text: str) -> str:
    if shown := _SPELLINGS.get(text.strip().lower()):
        return shown
    raise Refusal(f"{quoted(text)} is not a serving type: expected {', '.join(names[0] for names in TYPES.values())}")


class _DeploymentSpec(Wire, frozen=True):
    replicas: int = 1
    selector: LabelSelector = LabelSelector()
    template: Pod = Pod()


class _DeploymentStatus(Wire, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    conditions: tuple[Condition, ...] = ()


class Deployment(Object, frozen=True):
    spec: _DeploymentSpec = _DeploymentSpec()
    status: _DeploymentStatus = _DeploymentStatus()
    kind: str = DEPLOYMENT

    @property
    def labels(self) -> dict[str, str]:
        """Some charts put a key on the pods only, and some on the Deployment only."""
        return self.spec.template.metadata.labels | self.metadata.labels


class _GroupsStatus(Wire, frozen=True):
    replicas: int = 0
    updated_replicas: int = 0
    ready_replicas: int = 0


class Groups(LeaderWorkerSet, frozen=True):
    status: _GroupsStatus = _GroupsStatus()

    def as_deployment(self) -> Deployment:
        """Each group is a replica, and its leader is the pod that serves. A job needs no label of Arena's."""
        meta, template, status = self.metadata, self.leader_template, self.status
        labels = template.metadata.labels | meta.labels
        if keys.JOB in labels and serving_name(labels) is None:
            meta = replace(meta, labels=meta.labels | {"servingName": meta.name})
        return Deployment(
            meta,
            _DeploymentSpec(self.spec.replicas, LabelSelector({LWS_NAME: meta.name}), template),
            _DeploymentStatus(status.replicas, status.updated_replicas, status.ready_replicas),
            LEADER_WORKER_SET,
        )


class FrontPort(Named, frozen=True):
    port: int = 0
    node_port: int = 0


class _FrontSpec(Wire, frozen=True):
    cluster_ip: str = field(default="", name="clusterIP")
    selector: dict[str, str] = {}
    ports: tuple[FrontPort, ...] = ()


class _Ingress(Wire, frozen=True):
    ip: str = ""
    hostname: str = ""


class _Balancer(Wire, frozen=True):
    ingress: tuple[_Ingress, ...] = ()


class _FrontStatus(Wire, frozen=True):
    load_balancer: _Balancer = _Balancer()


class Front(Object, frozen=True):
    """A Service, as its clients see it."""

    spec: _FrontSpec = _FrontSpec()
    status: _FrontStatus = _FrontStatus()

    @property
    def outer_address(self) -> str | None:
        return next(filter(None, (entry.ip or entry.hostname for entry in self.status.load_balancer.ingress)), None)

    @property
    def address(self) -> str:
        if self.spec.cluster_ip in ("", "None"):
            return f"{self.metadata.name}.{self.metadata.namespace}.svc"
        return self.outer_address or self.spec.cluster_ip
